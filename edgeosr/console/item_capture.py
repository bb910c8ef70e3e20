"""Capturing the views of located items from the running camera loop."""

import secrets
import threading
from collections.abc import Iterable
from itertools import chain

import numpy as np

from edgeosr.console.state import ConsoleState
from edgeosr.errors import InputError
from edgeosr.imaging.frame_selection import DEFAULT_ITEM_FRAME_COUNT
from edgeosr.pipeline.scenes import Scene
from edgeosr.pipeline.track_views import TrackViewSelector
from edgeosr.recognition.model import LoadedModel
from edgeosr.tracking.box_geometry import Box
from edgeosr.video.sources import Source

_MAX_STORED_CAPTURES = 8


class CaptureStore:
    """Retains the latest captures until they are named. It is thread-safe."""

    def __init__(self) -> None:
        self._captures: dict[str, TrackViewSelector] = {}
        self._lock = threading.Lock()

    def add_capture(self, capture: TrackViewSelector) -> str:
        """Store `capture` and return its ID."""
        capture_id = secrets.token_hex(8)
        with self._lock:
            self._captures[capture_id] = capture
            if len(self._captures) > _MAX_STORED_CAPTURES:
                del self._captures[next(iter(self._captures))]
        return capture_id

    def get_capture(self, capture_id: str, model: LoadedModel) -> TrackViewSelector:
        """Return the capture `capture_id`. Raise `InputError` unless it is valid for `model`."""
        with self._lock:
            capture = self._captures.get(capture_id)
        if capture is None or capture.preprocessing != model.manifest.preprocessing:
            raise InputError("The capture has expired. Select the item again.")
        return capture


def capture_track(
    state: ConsoleState, source: Source, track_id: int, seconds: float
) -> TrackViewSelector:
    """Select views of the item `track_id` for up to `seconds`.

    If it is no longer whole in view, its view in a frame that was just displayed is used.

    Raises:
        InputError: The bundle locates no items, or no frame showed the whole item.
    """
    if not state.recognizer.manifest.preprocessing.locate:
        raise InputError("track_id needs a bundle that locates items. Train with --locate.")

    def find_box(scene: Scene) -> dict[int, Box]:
        return {key: box for key, box in _get_whole_boxes(scene).items() if key == track_id}

    scenes: Iterable[Scene] = state.iterate_scenes(source, seconds)
    recent_scenes = [*state.get_displayed_scenes(source), *filter(None, [state.get_scene(source)])]
    if whole_scenes := list(filter(find_box, recent_scenes)):
        scenes = chain(whole_scenes[-1:], scenes)
    selector = _select_views(state, ((scene, find_box(scene)) for scene in scenes))
    if not selector.frames:
        raise InputError(
            f"Item {track_id} was not whole in view. Select an item that is clear of the border "
            "and not covered."
        )
    return selector


def capture_first_items(
    state: ConsoleState, source: Source, region_name: str, seconds: float
) -> TrackViewSelector:
    """Select views of the items that are in the region `region_name` now, or arrive first.

    Raises:
        InputError: No whole item was in view, or different items were.
    """
    scenes = state.iterate_scenes(source, seconds)
    selector = _select_views(
        state, ((scene, _get_whole_boxes(scene, region_name)) for scene in scenes)
    )
    if not selector.frames:
        raise InputError("No whole item was in view. Check the light and the region.")
    selector.require_one_kind(source.name)
    return selector


def _select_views(
    state: ConsoleState, scenes: Iterable[tuple[Scene, dict[int, Box]]]
) -> TrackViewSelector:
    selector = TrackViewSelector(state.recognizer.model, DEFAULT_ITEM_FRAME_COUNT, first_only=True)
    for scene, boxes in scenes:
        assert isinstance(scene.frame.pixels, np.ndarray)
        selector.add_boxes(scene.frame.pixels, boxes)
        if selector.is_finished:
            break
    return selector


def _get_whole_boxes(scene: Scene, region_name: str | None = None) -> dict[int, Box]:
    return {
        item.track_id: item.box
        for decision in scene.decisions
        if region_name in (None, decision.region.name)
        for item in decision.items
        if item.is_whole
    }
