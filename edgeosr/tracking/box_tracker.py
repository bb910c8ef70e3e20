"""A tracker for the boxes of items on a belt, tray or shelf in front of a fixed camera.

No library fits the device: `trackers` installs a second OpenCV, Norfair pins NumPy 1, BoxMOT needs
torch, and supervision needs Matplotlib and PyAV. Their trackers also model independent targets,
whereas items share the belt's motion, are cut by the border and merge into one box.
"""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from edgeosr.errors import InputError
from edgeosr.tracking.association import NO_SHIFT, Association
from edgeosr.tracking.belt_motion import compute_median_vector, have_same_velocity
from edgeosr.tracking.box_geometry import Vector, compute_area, compute_iou
from edgeosr.tracking.box_matching import BoxMatcher
from edgeosr.tracking.box_track import BoxTrack, Origin
from edgeosr.tracking.detections import create_detections

# Speeds below this fraction of the frame's longer side per frame may be the jitter of the boxes.
_REST_SPEED_FRACTION = 0.002
# A detection with this IoU with another is the same item, reported twice.
_DUPLICATE_IOU = 0.7
# A fragment is an item if it is detected separately in this fraction of all frames, including those
# before the split, or has moved by this fraction of its side relative to its parent.
_MIN_FRAGMENT_HIT_RATIO, _MIN_SEPARATION_SIDES = 0.4, 0.5
# A parent with less than this fraction of its recent area has lost the fragment's part.
_MAX_SPLIT_AREA_RATIO = 0.85
# Durations, in multiples of `window_size`.
_MISSED_WINDOWS = 4  # An established track ends after this long without a detection.
_FRAGMENT_WINDOWS = 2  # A fragment needs this many detections.
_CUT_WINDOWS = 4  # A track that is never whole needs this many detections.
# Bounds the memory and the time per frame when a locator reports noise.
_MAX_TRACK_COUNT = 1000


class BoxTracker:
    """Gives each item one `track_id`, from boxes of any locator.

    Args:
        window_size: Scales all durations that are counted in frames.

    Attributes:
        tracks: All tracks, oldest first, including tentative ones and those that are out of view.
        frame_size: The width and height of the last frame.
        min_hit_count: The number of detections below which a track is noise.
    """

    def __init__(self, window_size: int = 5) -> None:
        if window_size < 1:
            raise InputError(f"window_size must be at least 1; got {window_size}.")
        self.tracks: list[BoxTrack] = []
        self.frame_size = (0, 0)
        self.min_hit_count = math.ceil(0.6 * window_size)
        self._window_size = window_size
        self._track_ids = itertools.count(1)
        # The last velocity of the moving whole items, which a new track starts with.
        self._belt_velocity: Vector | None = None

    def update(
        self, boxes: ArrayLike, frame: np.ndarray, elapsed_frames: int = 1
    ) -> list[BoxTrack]:
        """Advance by one frame and return `tracks`. A change of the frame size ends all tracks.

        Args:
            boxes: (n, 4) left, top, right and bottom in pixels. They are clipped to the frame.
            frame: (height, width, 3) uint8 BGR.
            elapsed_frames: 1 plus the number of frames that were dropped before this one.

        Raises:
            InputError: An argument is malformed. The tracks are then unchanged.
        """
        if elapsed_frames < 1:
            raise InputError(f"elapsed_frames must be at least 1; got {elapsed_frames}.")
        detections = create_detections(boxes, frame)
        if self.frame_size != (frame_size := (frame.shape[1], frame.shape[0])):
            self.frame_size, self.tracks, self._belt_velocity = frame_size, [], None
        association = Association(
            BoxMatcher(detections, frame_size),
            self.tracks,
            elapsed_frames,
            _REST_SPEED_FRACTION * max(frame_size),
            self._window_size,
        )
        association.match_strongly(self._belt_velocity)
        association.match_remaining()
        self._belt_velocity = self._measure_belt_velocity() or self._belt_velocity
        for track in [track for track in self.tracks if self._has_ended(track)]:
            self.tracks.remove(track)
            # Other tracks may refer to this one, and must not retain a chain of ended tracks.
            track.group = None
            track.origin, track.is_absorbed = None, track.is_absorbed or bool(track.origin)
        self._start_tracks(association)
        for track in self.tracks:
            track.age += 1
            if not (track.is_established or track.unseen_count):
                self._update_confidence(track)
        return list(self.tracks)

    def is_at_rest(self, track: BoxTrack) -> bool:
        """Return whether `track` has not moved for `window_size` detections, or not at all."""
        return track.rest_count >= min(self._window_size, track.hit_count - 1)

    def renew_track_id(self, track: BoxTrack) -> None:
        """Give `track` an unused `track_id`, because another item has replaced its item."""
        track.track_id = next(self._track_ids)

    def end_moving_tracks(self) -> None:
        """End the tracks whose position is unknown after an interruption of unknown duration."""
        self.tracks = [t for t in self.tracks if t.is_in_view and self.is_at_rest(t)]

    def _measure_belt_velocity(self) -> Vector | None:
        velocities = [
            track.velocity
            for track in self.tracks
            if track.stable_count > 1 and not (track.unseen_count or track.rest_count)
        ]
        return compute_median_vector(velocities) if velocities else None

    def _has_ended(self, track: BoxTrack) -> bool:
        if not track.unseen_count:
            return False
        if track.is_established:
            max_missed_count = _MISSED_WINDOWS * self._window_size
        else:
            max_missed_count = min(2 * track.hit_count, _MISSED_WINDOWS * self._window_size)
        # An item that is more than one frame away would come back with too large an error.
        (width, height), box = self.frame_size, track.box
        is_near = box[2] > -width and box[0] < 2 * width and box[3] > -height
        return track.missed_count > max_missed_count or not (is_near and box[1] < 2 * height)

    def _start_tracks(self, association: Association) -> None:
        detections = association.matcher.detections
        for index in sorted(association.free_indices)[: _MAX_TRACK_COUNT - len(self.tracks)]:
            detection = detections[index]
            if any(
                compute_iou(detection.box, track.box) >= _DUPLICATE_IOU
                for track in self.tracks
                if not track.unseen_count
            ):
                continue
            parent = association.find_parent(index)
            velocity = parent.velocity if parent else self._belt_velocity or NO_SHIFT
            track = BoxTrack.from_detection(next(self._track_ids), detection, velocity)
            if parent:
                has_shrunk = compute_area(parent.box) < _MAX_SPLIT_AREA_RATIO * parent.recent_area
                joint_count = parent.whole_count if has_shrunk else 0
                track.origin = Origin(parent, parent.travel, joint_count)
            self.tracks.append(track)

    def _is_separate_item(self, fragment: BoxTrack, origin: Origin) -> bool:
        """Return whether `fragment` has moved away from its parent, or is mostly detected apart."""
        # On a fast belt, a fragment reaches the border before it has many detections.
        is_leaving = True in fragment.detection.cut_edges
        has_all_views = is_leaving and fragment.whole_count >= self.min_hit_count
        if fragment.hit_count < _FRAGMENT_WINDOWS * self._window_size and not has_all_views:
            return False
        parent_travel = np.subtract(origin.parent.travel, origin.parent_travel).tolist()
        min_distance = _MIN_SEPARATION_SIDES * math.sqrt(compute_area(fragment.box))
        return (
            fragment.hit_count >= _MIN_FRAGMENT_HIT_RATIO * (fragment.age + origin.joint_count)
            or math.dist(fragment.travel, parent_travel) >= min_distance
            or origin.parent not in self.tracks
        )

    def _update_confidence(self, track: BoxTrack) -> None:
        if self._belt_velocity and track.hit_count > 1:
            track.belt_count += have_same_velocity(self._belt_velocity, track.velocity)
        if track.origin and self._is_separate_item(track, track.origin):
            track.origin.parent.split_count += 1
            track.origin = None
        elif track.origin and track.origin.joint_count:
            track.origin.parent.is_occluded = True
        track.is_established = track.origin is None and (
            track.whole_count >= self.min_hit_count
            or track.hit_count >= _CUT_WINDOWS * self._window_size
        )
