"""The state of one item's box from frame to frame."""

import math
from dataclasses import dataclass

from edgeosr.tracking.box_geometry import (
    Box,
    Vector,
    compute_area,
    compute_center,
    measure_shift,
    shift_box,
)
from edgeosr.tracking.detections import Detection

# The weight of one frame's measurement in the velocity: it halves the jitter of the boxes.
_VELOCITY_GAIN = 0.5
# A side that changes by more than this fraction in one frame shows a split, a merge or an error.
_MAX_SIDE_CHANGE = 0.15
# An item that has moved by this fraction of its side is not at rest, whatever the jitter.
_MAX_REST_SIDES = 0.2
# With a half-life of 23 frames, an item is still expected at its full size after a partial box.
_AREA_DECAY = 0.97


@dataclass(frozen=True)
class Origin:
    """The start of a track inside the box of `parent`.

    Attributes:
        parent_travel: The parent's `travel` at that time.
        joint_count: The number of whole detections in which both had been one box.
    """

    parent: "BoxTrack"
    parent_travel: Vector
    joint_count: int


@dataclass(eq=False, slots=True)
class BoxTrack:
    """One item, or a candidate for one.

    Attributes:
        box: The estimated extent in the current frame, which may lie outside the frame.
        open_edges: For each edge, True if it was never seen, so that `box` is a lower bound.
        detection: The last detection that was assigned to the track.
        velocity: In pixels per frame.
        travel: The net displacement in pixels since the first detection.
        detected_travel: `travel` at the last detection.
        first_cut_edges: Those of the first detection.
        recent_area: The decaying maximum of the area of `box`.
        age: The number of updates, including the first.
        hit_count: The number of detections.
        whole_count: The number of detections that did not touch the border.
        stable_count: The number of consecutive whole detections of the same size.
        rest_count: The detections since it last moved away from `rest_center`.
        rest_center: The centre of `box` at that time.
        belt_count: Until it is established, the detections that moved at the belt's velocity.
        missed_count: The updates since the last detection that nothing accounts for.
        unseen_count: All updates since the last detection.
        hidden_count: Those of them in which something other than tracked items covered the box.
        cover: The covering box relative to `box`, and for how many updates that was constant.
        group: The tracks, including this one, that last filled one detection together.
        origin: Set while the track is a fragment, which may be a part of another item.
        split_count: The number of its fragments that turned out to be separate items.
        is_established: True once the track is evidence of a separate item, so that a box that
            covers it is an occlusion.
        is_occluded: True if no detection in the current frame shows all of the item and only it.
        is_absorbed: True if it was last seen to become a part of another track's detection.
        is_in_view: False if `box` is outside the frame.
    """

    track_id: int
    box: Box
    open_edges: list[bool]
    detection: Detection
    velocity: Vector
    first_cut_edges: list[bool]
    travel: Vector = (0.0, 0.0)
    detected_travel: Vector = (0.0, 0.0)
    recent_area: float = 0.0
    age: int = 0
    hit_count: int = 0
    whole_count: int = 0
    stable_count: int = 0
    rest_count: int = 0
    rest_center: Vector = (0.0, 0.0)
    belt_count: int = 0
    missed_count: int = 0
    unseen_count: int = 0
    hidden_count: int = 0
    cover: tuple[Box, int] | None = None
    group: "list[BoxTrack] | None" = None
    origin: Origin | None = None
    split_count: int = 0
    is_established: bool = False
    is_occluded: bool = False
    is_absorbed: bool = False
    is_in_view: bool = True

    @classmethod
    def from_detection(cls, track_id: int, detection: Detection, velocity: Vector) -> "BoxTrack":
        box, cut_edges, _ = detection
        track = cls(track_id, box, cut_edges, detection, velocity, cut_edges, hit_count=1)
        track.whole_count = track.stable_count = int(track.is_whole)
        track.recent_area, track.rest_center = compute_area(box), compute_center(box)
        return track

    @property
    def is_whole(self) -> bool:
        """Whether the current frame shows the whole item and nothing else in its box."""
        return not (self.unseen_count or self.is_occluded or True in self.detection.cut_edges)

    @property
    def speed(self) -> float:
        return math.hypot(*self.velocity)

    def measure_shift(self, detection: Detection, expected: Vector) -> Vector:
        """Return the translation from `box` to `detection`, by the edges that both show."""
        hidden_edges = detection.cut_edges
        if True in self.open_edges:
            hidden_edges = [a or b for a, b in zip(hidden_edges, self.open_edges, strict=True)]
        return measure_shift(self.box, detection.box, hidden_edges, expected)

    def add_detection(self, detection: Detection, expected: Vector, elapsed_frames: int) -> Vector:
        """Move to `detection`, which matched at the shift `expected`. Return the measured shift."""
        x, y = shift = self.measure_shift(detection, expected)
        # After a gap, the residual has accumulated over all of its frames.
        gain = (_VELOCITY_GAIN if self.hit_count > 1 else 1.0) / (self.unseen_count + 1)
        self.velocity = (
            (expected[0] + gain * (x - expected[0])) / elapsed_frames,
            (expected[1] + gain * (y - expected[1])) / elapsed_frames,
        )
        self.travel = self.detected_travel = self.travel[0] + x, self.travel[1] + y
        old_box, box = self.box, detection.box
        if True in detection.cut_edges:
            self._extend_cut_edges(detection, shift)
            self.stable_count = 0
        else:
            width, height = box[2] - box[0], box[3] - box[1]
            is_stable = (
                abs(old_box[2] - old_box[0] - width) <= _MAX_SIDE_CHANGE * width
                and abs(old_box[3] - old_box[1] - height) <= _MAX_SIDE_CHANGE * height
            )
            self.stable_count = self.stable_count + 1 if is_stable else 1
            self.whole_count += 1
            self.box, self.open_edges = box, detection.cut_edges
        area = (self.box[2] - self.box[0]) * (self.box[3] - self.box[1])
        self.recent_area = max(area, _AREA_DECAY * self.recent_area)
        self.rest_count += 1
        self._detect_motion()
        self.detection, self.cover, self.group = detection, None, None
        self.hit_count += 1
        self.missed_count = self.unseen_count = self.hidden_count = 0
        self.is_absorbed, self.is_in_view = False, True
        return shift

    def coast(self, shift: Vector, velocity: Vector) -> None:
        """Move by `shift` without a detection."""
        self.box, self.velocity = shift_box(self.box, shift), velocity
        self.travel = self.travel[0] + shift[0], self.travel[1] + shift[1]
        self.unseen_count += 1
        if self.is_in_view:
            self._detect_motion()

    def _detect_motion(self) -> None:
        center = compute_center(self.box)
        if math.dist(center, self.rest_center) > _MAX_REST_SIDES * math.sqrt(self.recent_area):
            self.rest_count, self.rest_center = 0, center

    def _extend_cut_edges(self, detection: Detection, shift: Vector) -> None:
        """Take the box of `detection`, but keep the known extent beyond the border."""
        predicted_box, box, open_edges = shift_box(self.box, shift), list(detection.box), []
        for edge, is_cut in enumerate(detection.cut_edges):
            overhang = (predicted_box[edge] - box[edge]) * (1 if edge >= 2 else -1)
            side = box[edge % 2 + 2] - box[edge % 2]
            is_known = not self.open_edges[edge] and overhang >= -_MAX_SIDE_CHANGE * side
            if is_cut and is_known and overhang > 0:
                box[edge] = predicted_box[edge]
            open_edges.append(is_cut and not is_known)
        self.box, self.open_edges = box, open_edges
