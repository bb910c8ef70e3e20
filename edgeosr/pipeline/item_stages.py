"""The stages for one source with a locator: locate, track, crop, vote, emit."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from edgeosr.events.event import Event
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import is_black
from edgeosr.imaging.regions import Region
from edgeosr.openset.predictions import EMPTY, FAULT, Prediction
from edgeosr.openset.vectors import normalize_rows
from edgeosr.pipeline.discovery import Discovery
from edgeosr.pipeline.event_creation import create_event
from edgeosr.pipeline.scenes import Decision
from edgeosr.progress import log
from edgeosr.recognition.locating import Locator
from edgeosr.recognition.model import LoadedModel
from edgeosr.tracking.box_geometry import Box, compute_area
from edgeosr.tracking.item_state import ItemTransition
from edgeosr.tracking.item_voting import ItemCounter, TrackedItem
from edgeosr.tracking.locators import create_video_locator, have_same_locator
from edgeosr.tracking.observations import Observation
from edgeosr.tracking.regions import get_regions, have_same_classes
from edgeosr.tracking.smoothing import Steadiness, TransitionType
from edgeosr.tracking.view_voting import ViewRequest
from edgeosr.video.sources import Frame, Source

ViewResult = tuple[Prediction, np.ndarray]


def classify_views(crops: Sequence[np.ndarray], model: LoadedModel) -> list[ViewResult]:
    """Return the prediction and the unit feature of each of `crops`, inferred in batches."""
    if not crops:
        return []
    predictions, features = model.predict_with_features(crops)
    return list(zip(predictions, normalize_rows(features), strict=True))


class ItemStages:
    """Turns the frames of one source into decisions with items, and into events.

    For each frame, call `crop_views` and then `process_frame`. The caller classifies the crops in
    between, so that it can batch those of several sources.

    Args:
        locator: Replaces the bundle's own.
    """

    def __init__(
        self,
        source: Source,
        steadiness: Steadiness,
        discovery: Discovery | None,
        locator: Locator | None,
    ) -> None:
        self._source, self._discovery = source, discovery
        self._locator, self._has_custom_locator = locator, locator is not None
        self._counter = ItemCounter(
            steadiness.frames, departures=steadiness.departures, find_region=self._find_region
        )
        self._model: LoadedModel | None = None
        self._regions: tuple[Region, ...] = ()
        self._frame_size = source.size
        self._requests: list[ViewRequest] = []
        self._min_fault_frames, self._fault_frames = steadiness.min_item_frames, 0
        self._is_faulted = False
        if steadiness.gap is not None or steadiness.every_frame:
            log.warning("The settings gap and every_frame have no effect on located items.")

    def crop_views(self, frame: Frame, model: LoadedModel) -> list[np.ndarray]:
        """Locate and track the items in `frame`, and return the crops that must be classified."""
        self._use_model(model)
        assert self._locator is not None
        if frame.pixels is None or is_black(frame.pixels):
            # A missing frame is a fault at once; one black frame may be a passing shadow.
            self._fault_frames += self._min_fault_frames if frame.pixels is None else 1
            self._requests = self._counter.close() if self._has_fault_state_changed() else []
        else:
            self._fault_frames = 0
            self._frame_size = frame.pixels.shape[1], frame.pixels.shape[0]
            boxes = self._locator(frame.pixels)
            self._requests = self._counter.request_views(
                frame.pixels, frame.index, frame.time, boxes
            )
        return list(map(self._crop_view, self._requests))

    def process_frame(
        self, frame: Frame, results: Iterable[ViewResult]
    ) -> tuple[list[Decision], list[Event]]:
        """Return the decisions and events of `frame`, given the results for its crops."""
        events = self._add_results(frame, list(results))
        decisions = self._create_decisions()
        if self._has_fault_state_changed():
            self._is_faulted = not self._is_faulted
            event_type: TransitionType = "fault" if self._is_faulted else "recovered"
            status_events = [
                self._create_status_event(event_type, decision, frame) for decision in decisions
            ]
            events = events + status_events if self._is_faulted else status_events + events
        return decisions, events

    def close_votes(self, last_frame: Frame) -> list[Event]:
        """Return the events of the items that are still undecided."""
        if self._model is None:
            return []
        self._requests = self._counter.close()
        crops = list(map(self._crop_view, self._requests))
        return self._add_results(last_frame, classify_views(crops, self._model))

    def _use_model(self, model: LoadedModel) -> None:
        if model is self._model:
            return
        previous_model, self._model = self._model, model
        self._regions = get_regions(self._source, model)
        is_locator_current = previous_model and have_same_locator(previous_model, model)
        if not (self._has_custom_locator or is_locator_current):
            self._locator = create_video_locator(model)
        if previous_model and not have_same_classes(previous_model, model):
            self._counter.invalidate_labels()

    def _has_fault_state_changed(self) -> bool:
        return self._is_faulted != (self._fault_frames >= self._min_fault_frames)

    def _find_region(self, box: Box) -> str | None:
        """Return the name of the first region that contains the center of `box`."""
        width, height = self._frame_size
        x, y = (box[0] + box[2]) / (2 * width), (box[1] + box[3]) / (2 * height)
        for region in self._regions:
            left, top, right, bottom = region.box
            if left <= x <= right and top <= y <= bottom:
                return region.name
        return None

    def _crop_view(self, view: ViewRequest) -> np.ndarray:
        assert self._model
        return crop_items(view.frame, [view.box], self._model.manifest.preprocessing)[0]

    def _add_results(self, frame: Frame, results: Sequence[ViewResult]) -> list[Event]:
        assert self._model
        requests, self._requests = self._requests, []
        transitions = self._counter.add_results(
            requests,
            (prediction for prediction, _ in results),
            (feature for _, feature in results),
            self._model.decider.calibration.threshold,
        )
        for transition in transitions:
            self._add_to_inbox(transition)
        return [self._create_item_event(transition, frame) for transition in transitions]

    def _add_to_inbox(self, transition: ItemTransition) -> None:
        assert self._model
        view, result = transition.view, transition.observation
        if self._discovery and view and result.prediction.state == "unknown":
            self._discovery.submit_crop(self._crop_view(view).copy(), result.feature, self._model)

    def _create_item_event(self, transition: ItemTransition, frame: Frame) -> Event:
        assert self._model
        assert transition.region is not None
        return create_event(
            transition.event_type,
            transition.observation,
            self._source,
            transition.region,
            frame,
            self._model,
            track_id=transition.track_id,
            box=transition.box,
        )

    def _create_status_event(
        self, event_type: TransitionType, decision: Decision, frame: Frame
    ) -> Event:
        assert self._model
        result = Observation(frame.index, frame.time, decision.raw, np.empty(0), np.empty(0))
        return create_event(
            event_type, result, self._source, decision.region.name, frame, self._model
        )

    def _create_decisions(self) -> list[Decision]:
        if self._fault_frames:
            return [Decision(region, FAULT, FAULT, has_locator=True) for region in self._regions]
        items: dict[str | None, list[TrackedItem]] = {region.name: [] for region in self._regions}
        for item in sorted(self._counter.items, key=lambda item: -compute_area(item.box)):
            if item.region in items:
                items[item.region].append(item)
            elif region_name := self._find_region(item.box):
                # The region for which the item counted has been removed since.
                items[region_name].append(replace(item, region=region_name))
        return [_create_decision(region, tuple(items[region.name])) for region in self._regions]


def _create_decision(region: Region, items: tuple[TrackedItem, ...]) -> Decision:
    prediction, is_pending = (items[0].prediction, items[0].is_pending) if items else (EMPTY, False)
    return Decision(region, prediction, prediction, is_pending, items=items, has_locator=True)
