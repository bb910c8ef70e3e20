"""Read-only API routes: health, status, live view and prediction."""

import asyncio
import time

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from edgeosr.console.data_urls import encode_data_url
from edgeosr.console.schemas import (
    ClassTotal,
    HealthResponse,
    ItemView,
    LocatedItem,
    OutputStatus,
    PredictionResponse,
    RegionView,
    SourceStatus,
    StateCounts,
    StatusResponse,
    ViewResponse,
)
from edgeosr.console.state import ConsoleState
from edgeosr.errors import InputError
from edgeosr.imaging.codec import decode_image
from edgeosr.imaging.image_files import decode_crop
from edgeosr.pipeline.scenes import PREDICTION_KEYS, encode_item
from edgeosr.recognition.locating import describe_frame
from edgeosr.recognition.recognizer import Recognizer
from edgeosr.tracking.regions import get_input_box
from edgeosr.video.sources.matching import find_source_key

_MAX_FRAME_SIDE = 960
_HISTORY_SECONDS = 3600
_IMAGE_REQUEST_BODY = {
    "requestBody": {
        "required": True,
        "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}},
    }
}


def create_router(state: ConsoleState) -> APIRouter:
    """Return the read-only routes."""
    router, recognizer = APIRouter(tags=["monitoring"]), state.recognizer
    # Decode one image at a time: a small file can expand to a lot of the camera loop's memory.
    decode_lock = asyncio.Lock()

    @router.get("/health", responses={503: {"model": HealthResponse}})
    async def get_health(response: Response) -> HealthResponse:
        """Return 200 if every source is live, else 503. No token is required."""
        healthy = all(state.get_condition(source) == "live" for source in state.sources.values())
        response.status_code = 200 if healthy else 503
        return HealthResponse(healthy=healthy)

    @router.get("/status")
    def get_status() -> StatusResponse:
        model = recognizer.model
        return StatusResponse(
            bundle=recognizer.bundle.name,
            backend=model.embedder.engine.name,
            revision="-".join(map(str, model.store_version)),
            threshold=model.decider.calibration.threshold,
            false_reject=model.decider.calibration.false_reject,
            has_empty_state=model.revision.has_empty_state,
            has_locator=model.manifest.preprocessing.locate,
            inbox_kept=state.discovery.stored_count if state.discovery else None,
            sources=[
                SourceStatus(name=name, condition=state.get_condition(source))
                for name, source in state.sources.items()
            ],
            outputs=[OutputStatus.model_validate(output) for output in state.outputs],
            events=state.statistics.get_recent_events(),
            counts=[
                StateCounts(time=start, known=states["known"], unknown=states["unknown"])
                for start, states in state.statistics.get_buckets()
                if start > time.time() - _HISTORY_SECONDS
            ],
            totals=[
                ClassTotal(label=label, count=count)
                for label, count in state.statistics.get_totals().most_common()
            ],
        )

    @router.get("/view")
    def get_view(source: str | None = None) -> ViewResponse:
        """Return a source's latest frame, with the smoothed prediction for each region."""
        selected_source, model = state.get_source(source), recognizer.model
        scene, regions_by_source = state.display_scene(selected_source), model.revision.regions
        source_key = find_source_key(selected_source.name, regions_by_source)
        stored_regions = regions_by_source[source_key] if source_key else ()
        pixels = scene.frame.pixels if scene else None
        frame_size = selected_source.size if pixels is None else (pixels.shape[1], pixels.shape[0])
        decisions = scene.decisions if scene else ()
        regions = [
            RegionView(
                name=decision.region.name,
                seen=decision.region.box
                if decision.has_locator
                else get_input_box(decision.region, frame_size, model.manifest.preprocessing),
                is_stored=not selected_source.regions and decision.region in stored_regions,
                answer=decision.prediction,
                is_pending=decision.is_pending,
                needs_background=decision.needs_background,
            )
            for decision in decisions
        ]
        items = [
            ItemView(
                track_id=item.track_id,
                region=decision.region.name,
                is_pending=item.is_pending,
                **encode_item(item.box, item.prediction),
            )
            for decision in decisions
            for item in decision.items
        ]
        return ViewResponse(
            picture=None if pixels is None else encode_data_url(pixels, _MAX_FRAME_SIDE),
            fps=scene.fps if scene else 0,
            frame_size=frame_size,
            has_locator=any(decision.has_locator for decision in decisions),
            items=items,
            regions=regions,
            regions_are_fixed=bool(selected_source.regions),
        )

    @router.post("/predict", openapi_extra=_IMAGE_REQUEST_BODY, response_model_exclude_unset=True)
    async def predict_image(request: Request) -> PredictionResponse:
        """Classify the image in the request body, without storing it."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise InputError(
                "The body is not an image. Send a JPEG or PNG file itself, not in a form."
            )
        preprocessing, body = recognizer.manifest.preprocessing, await request.body()
        async with decode_lock:
            if preprocessing.locate:
                return await run_in_threadpool(_predict_items, recognizer, body)
            crop = await run_in_threadpool(decode_crop, body, "The body", preprocessing)
        prediction = await run_in_threadpool(recognizer.predict, crop)
        return PredictionResponse(**PREDICTION_KEYS.encode(prediction))

    return router


def _predict_items(recognizer: Recognizer, body: bytes) -> PredictionResponse:
    prediction, items = describe_frame(recognizer.model, decode_image(body, "The body"))
    return PredictionResponse(
        **PREDICTION_KEYS.encode(prediction),
        items=[LocatedItem(**encode_item(*item)) for item in items],
    )
