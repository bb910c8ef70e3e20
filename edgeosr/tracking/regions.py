"""The state that the camera loop keeps for each track. A fixed region is one track."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgeosr.imaging.preprocessing import (
    Preprocessing,
    extract_crop,
    get_input_window,
    preprocess_frame,
)
from edgeosr.imaging.regions import WHOLE_FRAME, Region
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.recognition.model import LoadedModel
from edgeosr.tracking.background_gate import BackgroundGate
from edgeosr.tracking.motion import MotionDetector, compute_signature, make_thumbnail
from edgeosr.tracking.observations import Observation
from edgeosr.tracking.smoothing import PredictionSmoother, Steadiness
from edgeosr.video.sources import Source

# A new region sees the item of an old one if they share this fraction of the smaller one's area.
_MIN_SHARED_AREA = 0.5
# The empty scene of one input window is valid for another with this intersection over union.
_MIN_BACKGROUND_IOU = 0.9


@dataclass(eq=False)
class Track:
    """One region of one source, from frame to frame.

    Attributes:
        background_gate: None unless the bundle's empty state was learned for other regions only.
        observation: That of the last frame for which the network ran.
    """

    region: Region
    smoother: PredictionSmoother
    motion_detector: MotionDetector | None = None
    background_gate: BackgroundGate | None = None
    observation: Observation | None = None


class TrackCrop:
    """A track's pixels in one frame, which are resized only if the network needs them.

    Attributes:
        has_changed: False if the track's last observation is valid for this frame too.
        outputs: The network's, if it has run ahead.
    """

    def __init__(self, track: Track, frame: np.ndarray, preprocessing: Preprocessing) -> None:
        self._pixels, self._preprocessing = track.region.crop_frame(frame), preprocessing
        self._thumbnail = make_thumbnail(
            self._pixels[get_input_window(self._pixels, preprocessing)]
        )
        detector = track.motion_detector
        self.has_changed = detector is None or detector.has_changed(self._thumbnail)
        self.outputs: ModelOutputs | None = None

    @cached_property
    def crop(self) -> np.ndarray:
        return extract_crop(self._pixels, self._preprocessing)

    @cached_property
    def model_input(self) -> np.ndarray:
        return preprocess_frame(self.crop, self._preprocessing)

    @property
    def signature(self) -> np.ndarray:
        return compute_signature(self._thumbnail)


def get_regions(source: Source, model: LoadedModel) -> tuple[Region, ...]:
    stored = model.revision.regions
    return source.regions or stored.get(source.resolve_regions_key(stored)) or (WHOLE_FRAME,)


class RegionTracker:
    """Keeps one track for each region of a source, through changes of the bundle."""

    def __init__(self, source: Source, steadiness: Steadiness) -> None:
        self._source, self._steadiness = source, steadiness
        self.tracks: list[Track] = []
        self.model: LoadedModel | None = None

    def use_model(self, model: LoadedModel) -> None:
        """Match the tracks to the regions, classes and empty state of `model`."""
        if model is self.model:
            return
        previous_model, self.model = self.model, model
        existing = {track.region: track for track in self.tracks}
        self.tracks = [
            existing.get(region) or self._create_track(region, existing.values())
            for region in get_regions(self._source, model)
        ]
        for track in self.tracks:
            track.motion_detector = None if self._steadiness.every_frame else MotionDetector()
            track.background_gate = self._select_background_gate(track, model)
            if previous_model and not have_same_classes(previous_model, model):
                has_new_network = model.embedder != previous_model.embedder
                track.smoother.invalidate_labels(has_new_network=has_new_network)

    def _create_track(self, region: Region, previous_tracks: Iterable[Track]) -> Track:
        reported_labels = set()
        for track in previous_tracks:
            shared_area, *areas = self._measure_overlap(region, track.region)
            if shared_area >= _MIN_SHARED_AREA * min(areas):
                reported_labels |= track.smoother.reported_labels
        return Track(region, PredictionSmoother(self._steadiness, reported_labels))

    def _select_background_gate(self, track: Track, model: LoadedModel) -> BackgroundGate | None:
        if model.decider.background is None:
            return None
        for box in model.revision.background_boxes:
            shared_area, *areas = self._measure_overlap(track.region, replace(WHOLE_FRAME, box=box))
            if shared_area >= _MIN_BACKGROUND_IOU * (sum(areas) - shared_area):
                return None
        return track.background_gate or BackgroundGate(self._source.name, track.region.name)

    def _measure_overlap(self, first: Region, second: Region) -> tuple[float, float, float]:
        """Return the area that the regions' input windows share, and the area of each."""
        assert self.model
        preprocessing = self.model.manifest.preprocessing
        boxes = np.array(
            [get_input_box(region, self._source.size, preprocessing) for region in (first, second)]
        )
        shared_sides = np.maximum(boxes[:, 2:].min(axis=0) - boxes[:, :2].max(axis=0), 0)
        first_area, second_area = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        return float(shared_sides.prod()), first_area, second_area


def get_input_box(
    region: Region, frame_size: tuple[int, int], preprocessing: Preprocessing
) -> tuple[float, ...]:
    """Return the part of `region` that the model sees, as fractions of the frame."""
    rows, columns = get_input_window(
        region.crop_frame(np.empty((*frame_size[::-1], 0))), preprocessing
    )
    offsets = np.divide((columns.start, rows.start, columns.stop, rows.stop), frame_size * 2)
    return tuple((offsets + region.box[:2] * 2).tolist())


def have_same_classes(first: LoadedModel, second: LoadedModel) -> bool:
    """Return whether the labels that `first` has decided are valid for `second`."""
    return (
        first.embedder == second.embedder
        and first.revision.classes == second.revision.classes
        and first.revision.calibration == second.revision.calibration
    )
