"""API routes for registration, background learning and the inbox."""

import secrets
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Response
from fastapi.responses import JSONResponse

from edgeosr.bundle.inbox import Inbox
from edgeosr.console.data_urls import encode_data_url
from edgeosr.console.item_capture import CaptureStore, capture_first_items, capture_track
from edgeosr.console.schemas import (
    BackgroundCounts,
    BackgroundRequest,
    ConfirmationRequest,
    ConfirmationResponse,
    CropsRequest,
    ItemCaptureRequest,
    ItemCaptureResponse,
    RegisterCropsRequest,
    RegistrationRequest,
    RegistrationResponse,
    SelectedFrames,
)
from edgeosr.console.state import ConsoleState
from edgeosr.errors import InputError
from edgeosr.imaging.frame_selection import (
    DEFAULT_BACKGROUND_FRAME_COUNT,
    DEFAULT_ITEM_FRAME_COUNT,
    select_region,
)
from edgeosr.imaging.preprocessing import get_input_window
from edgeosr.imaging.regions import WHOLE_FRAME
from edgeosr.names import normalize_class_name
from edgeosr.pipeline.discovery import list_inbox_groups, register_crops
from edgeosr.pipeline.track_views import TrackViewSelector
from edgeosr.recognition.frame_sampling import EvenFrameSampler
from edgeosr.recognition.item_selection import SingleItemSelector
from edgeosr.recognition.registration import Registration
from edgeosr.tracking.regions import get_regions

_MAX_PENDING_CONFIRMATIONS = 4
_THUMBNAIL_SIDE = 160
_REGISTRATION_ROUTE_OPTIONS: dict[str, Any] = {
    "response_model": RegistrationResponse,
    "responses": {409: {"model": ConfirmationResponse}},
}

RegisterFunction = Callable[..., Registration]


class _ConfirmationRequiredError(Exception):
    def __init__(self, plan: Registration) -> None:
        self.plan = plan


def create_router(state: ConsoleState) -> APIRouter:
    """Return the routes, which share one queue of pending confirmations."""
    router, recognizer = APIRouter(tags=["registration"]), state.recognizer
    inbox, captures = Inbox(recognizer.bundle), CaptureStore()
    pending_confirmations: deque[tuple[str, RegisterFunction, SelectedFrames, Registration]] = (
        deque(maxlen=_MAX_PENDING_CONFIRMATIONS)
    )
    pending_lock = threading.Lock()

    def register_or_request_confirmation(
        register: RegisterFunction,
        selection: SelectedFrames,
        confirmed_plan: Registration | None = None,
    ) -> RegistrationResponse | Response:
        try:
            result = register(
                confirm=lambda plan: plan == confirmed_plan or _require_confirmation(plan)
            )
            return _create_response(result, selection)
        except _ConfirmationRequiredError as error:
            plan, ticket = error.plan, secrets.token_hex(8)
        with pending_lock:
            pending_confirmations.append((ticket, register, selection, plan))
        response = ConfirmationResponse(
            detail=plan.describe_confusions(),
            confusions=list(plan.confusions),
            ticket=ticket,
            **vars(selection),
        )
        return JSONResponse(response.model_dump(), 409)

    @router.post("/teach", **_REGISTRATION_ROUTE_OPTIONS)
    def register_from_camera(request: RegistrationRequest) -> RegistrationResponse | Response:
        """Capture for `seconds`, and register sharp, varied frames of the item in view."""
        name, source = normalize_class_name(request.name), state.get_source(request.source)
        model = recognizer.model
        selector: SingleItemSelector | TrackViewSelector
        if request.capture_id is not None:
            selector = captures.get_capture(request.capture_id, model)
        elif request.track_id is not None:
            selector = capture_track(state, source, request.track_id, request.seconds)
        else:
            region = select_region(get_regions(source, model), request.region)
            if model.manifest.preprocessing.locate:
                selector = capture_first_items(state, source, region.name, request.seconds)
            else:
                selector = SingleItemSelector(model, DEFAULT_ITEM_FRAME_COUNT)
                state.collect_frames(source, {region: selector}, request.seconds)
        return register_or_request_confirmation(
            partial(recognizer.register_crops, name, selector.frames), _describe_selection(selector)
        )

    @router.post("/items/capture")
    def capture_item(request: ItemCaptureRequest) -> ItemCaptureResponse:
        """Select views of one located item for up to `seconds`, without changing the bundle."""
        source = state.get_source(request.source)
        selector = capture_track(state, source, request.track_id, request.seconds)
        return ItemCaptureResponse(
            capture_id=captures.add_capture(selector), **vars(_describe_selection(selector))
        )

    @router.post("/confirm", **_REGISTRATION_ROUTE_OPTIONS)
    def confirm_registration(request: ConfirmationRequest) -> RegistrationResponse | Response:
        """Register despite the confusions. If they have changed, respond with 409 again."""
        with pending_lock:
            pending = next(
                (entry for entry in pending_confirmations if entry[0] == request.ticket), None
            )
            if pending is None:
                raise InputError("The confirmation ticket has expired. Teach the item again.")
            pending_confirmations.remove(pending)
        return register_or_request_confirmation(*pending[1:])

    @router.post("/empty/learn", status_code=204, responses={200: {"model": BackgroundCounts}})
    def learn_background(request: BackgroundRequest) -> Response:
        """Capture for `seconds`, and learn the frames of all regions as background."""
        source, model = state.get_source(request.source), recognizer.model
        preprocessing = model.manifest.preprocessing
        regions = (WHOLE_FRAME,) if preprocessing.locate else get_regions(source, model)
        samplers = {
            region: EvenFrameSampler(DEFAULT_BACKGROUND_FRAME_COUNT, preprocessing)
            for region in regions
        }
        state.collect_frames(source, samplers, request.seconds)
        frames = {region: sampler.frames for region, sampler in samplers.items() if sampler.frames}
        result = recognizer.learn_empty(frames, max_views=DEFAULT_BACKGROUND_FRAME_COUNT)
        if not request.return_counts:
            return Response(status_code=204)
        counts = BackgroundCounts.model_validate(result, from_attributes=True)
        return JSONResponse(counts.model_dump())

    @router.get("/inbox")
    def list_groups() -> list[list[int]]:
        """Return the crop IDs of each candidate class, the largest group first."""
        return list_inbox_groups(recognizer)

    @router.get("/inbox/{crop}.jpg", response_class=Response)
    def get_crop_image(crop: Annotated[int, Path(ge=0, lt=2**62)]) -> Response:
        return Response(inbox.read_jpegs([crop])[0], media_type="image/jpeg")

    @router.post("/inbox/register", **_REGISTRATION_ROUTE_OPTIONS)
    def register_inbox_crops(request: RegisterCropsRequest) -> RegistrationResponse | Response:
        return register_or_request_confirmation(
            partial(register_crops, recognizer, request.name, request.crops), SelectedFrames()
        )

    @router.post("/inbox/discard", status_code=204)
    def discard_crops(request: CropsRequest) -> None:
        inbox.discard(request.crops)

    return router


def _describe_selection(selector: SingleItemSelector | TrackViewSelector) -> SelectedFrames:
    crops = (frame[get_input_window(frame, selector.preprocessing)] for frame in selector.frames)
    return SelectedFrames(
        crops=[encode_data_url(crop, _THUMBNAIL_SIDE) for crop in crops],
        excluded_frames=selector.excluded_count,
    )


def _require_confirmation(plan: Registration) -> bool:
    raise _ConfirmationRequiredError(plan)


def _create_response(registration: Registration, selection: SelectedFrames) -> RegistrationResponse:
    return RegistrationResponse.model_validate(registration, from_attributes=True).model_copy(
        update=vars(selection)
    )
