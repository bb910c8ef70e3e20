"""The camera loop: decisions for each frame of some sources, and events for each item."""

import threading
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, islice

from edgeosr.errors import InputError
from edgeosr.events.outputs import Output
from edgeosr.pipeline.discovery import Discovery
from edgeosr.pipeline.scenes import Scene
from edgeosr.pipeline.source_pipeline import SourcePipeline
from edgeosr.recognition.locating import Locator
from edgeosr.recognition.model import LoadedModel
from edgeosr.recognition.recognizer import Recognizer
from edgeosr.tracking.smoothing import Steadiness
from edgeosr.video.sources import Frame, FrameBatch, Source, schedule_frames

_SourceFrame = tuple[Source, Frame | None]


def watch(
    recognizer: Recognizer,
    *sources: Source,
    outputs: Sequence[Output] = (),
    steadiness: Steadiness | None = None,
    discovery: Discovery | None = None,
    stop: threading.Event | None = None,
    locator: Locator | None = None,
) -> Generator[Scene, None, None]:
    """Yield a scene for each frame, until all sources end or `stop` is set.

    Every event also goes to `outputs`. However the loop ends, `break` and exceptions included,
    they get the events of the items that were still undecided.

    `locator` replaces the bundle's own, and works with any bundle. It is called with each frame of
    each source, which it must not modify, and returns (n, 4) left, top, right and bottom in pixels.
    """
    if locator is not None and not callable(locator):
        raise InputError(f"locator must be callable; got {type(locator).__name__}.")
    names = [source.name for source in sources]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two sources are named {duplicates[0]!r}. Assign each a unique name.")
    steadiness = steadiness or Steadiness()
    pipelines = {
        source: SourcePipeline(source, steadiness, discovery, locator) for source in sources
    }

    def dispatch_events(scene: Scene) -> Scene:
        for event in scene.events:
            for output in outputs:
                output.emit(event)
        return scene

    try:
        batches = (
            _process_batch(batch, pipelines, recognizer, locator)
            for batch in schedule_frames(sources)
        )
        for scene in (scene for scenes in batches for scene in scenes):
            yield dispatch_events(scene)
            if stop and stop.is_set():
                break
    finally:
        last_scenes = filter(None, (pipeline.close_votes() for pipeline in pipelines.values()))
        dispatched_scenes = list(map(dispatch_events, last_scenes))
    yield from dispatched_scenes


def _process_batch(
    batch: FrameBatch,
    pipelines: dict[Source, SourcePipeline],
    recognizer: Recognizer,
    locator: Locator | None,
) -> Iterator[Scene]:
    """Decide the frames in order, each with the model that is current when its turn comes."""
    consumed_frames, processed_count = iter(batch), 0
    while frames := batch.ready[processed_count:]:
        model = recognizer.model
        has_locator = locator is not None or model.manifest.preprocessing.locate
        for source, _ in frames:
            pipelines[source].select_stages(has_locator=has_locator)
        process_frames = _process_items if has_locator else _process_regions
        for scene in process_frames(frames, consumed_frames, pipelines, model):
            processed_count += 1
            if scene:
                yield scene
            # A tracker cannot repeat a frame, so a round of located items ends with its model.
            if not has_locator and recognizer.model is not model:
                break


def _process_regions(
    frames: Sequence[_SourceFrame],
    consumed_frames: Iterator[_SourceFrame],
    pipelines: dict[Source, SourcePipeline],
    model: LoadedModel,
) -> Iterator[Scene | None]:
    """Yield a result for each of `frames`, while the network runs ahead on the later ones.

    `consumed_frames` yields the same frames, and consumes each from its source.
    """
    frame_crops = [
        pipelines[source].region_stages.crop_tracks(frame, model) for source, frame in frames
    ]
    outputs = model.embedder.engine.infer_stream(
        crop.model_input for crops in frame_crops for crop in crops.values() if crop.has_changed
    )
    for crops, (source, frame) in zip(frame_crops, consumed_frames, strict=True):
        pipeline = pipelines[source]
        if frame is None:
            yield pipeline.close_votes()
            continue
        for crop in crops.values():
            crop.outputs = next(outputs) if crop.has_changed else None
        yield pipeline.create_scene(
            frame, *pipeline.region_stages.process_frame(frame, crops, model)
        )


def _process_items(
    frames: Sequence[_SourceFrame],
    consumed_frames: Iterator[_SourceFrame],
    pipelines: dict[Source, SourcePipeline],
    model: LoadedModel,
) -> Iterator[Scene | None]:
    """Yield a result for the first of `frames` of each source, with all views in one batch.

    The views that a source's next frame needs depend on these results, so it cannot run ahead.
    """
    from edgeosr.pipeline.item_stages import classify_views

    frame_crops = {}
    for source, frame in frames:
        if source in frame_crops:
            break
        frame_crops[source] = (
            pipelines[source].item_stages.crop_views(frame, model) if frame else []
        )
    results = iter(classify_views(list(chain(*frame_crops.values())), model))
    for crops, (source, frame) in zip(frame_crops.values(), consumed_frames, strict=False):
        pipeline = pipelines[source]
        if frame is None:
            yield pipeline.close_votes()
            continue
        yield pipeline.create_scene(
            frame, *pipeline.item_stages.process_frame(frame, islice(results, len(crops)))
        )
