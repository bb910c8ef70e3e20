"""Similarity of tracks and detections, and the assignment of one to the other."""

import math
from collections.abc import Iterable

import numpy as np

from edgeosr.tracking.box_geometry import Box, Vector, compute_iou, intersect_boxes, shift_box
from edgeosr.tracking.box_track import BoxTrack
from edgeosr.tracking.detections import Detection

# Boxes grow by this fraction of the frame's longer side before they are compared, so that the IoU
# of small items and of slivers at the border tolerates an error of a few pixels.
_PADDING_FRACTION = 0.005
# The colour weight falls linearly to its minimum at this BGR distance. The minimum is high enough
# for an item to keep its track, by position alone, when the light is switched.
_MAX_COLOR_DISTANCE, _MIN_COLOR_WEIGHT = 120.0, 0.4
# With left and top negated, a larger value is further outwards for all four edges.
_OUTWARD_SIGNS = np.array([-1.0, -1.0, 1.0, 1.0])

Candidate = tuple[float, BoxTrack, int, Vector]
"""A similarity, a track, the index of a detection, and the track's shift that gave it."""


class BoxMatcher:
    """Compares shifted tracks with the `detections` of one frame of `frame_size` (width, height).

    The similarity is the IoU inside the frame, times a weight for the colour. An open edge of a
    track extends as far as the detection does.
    """

    def __init__(self, detections: list[Detection], frame_size: tuple[int, int]) -> None:
        self.detections = detections
        self.frame_box = (0.0, 0.0, float(frame_size[0]), float(frame_size[1]))
        self._padding = _PADDING_FRACTION * max(frame_size)

    def compute_similarity(self, track: BoxTrack, shift: Vector, index: int) -> float:
        """Return the similarity, from 0 to 1, of the shifted `track` and detection `index`."""
        detection, padding = self.detections[index], self._padding
        box, other = shift_box(track.box, shift), detection.box
        if True in track.open_edges:
            for edge, extend in enumerate((min, min, max, max)):
                if track.open_edges[edge]:
                    box[edge] = extend(box[edge], other[edge])
        box = intersect_boxes(box, self.frame_box)
        iou = compute_iou(
            (box[0] - padding, box[1] - padding, box[2] + padding, box[3] + padding),
            (other[0] - padding, other[1] - padding, other[2] + padding, other[3] + padding),
        )
        return iou and iou * _compute_color_weight(track, detection)

    def find_nearby(self, box: Box, indices: Iterable[int]) -> list[int]:
        """Return those of `indices` whose detections overlap `box` if both are padded."""
        margin = 2 * self._padding
        left, top, right, bottom = (
            box[0] - margin,
            box[1] - margin,
            box[2] + margin,
            box[3] + margin,
        )
        return [
            index
            for index in indices
            if (other := self.detections[index].box)[0] < right
            and other[2] > left
            and other[1] < bottom
            and other[3] > top
        ]

    def find_candidates(
        self, shifts: dict[BoxTrack, Vector], min_similarity: float
    ) -> list[Candidate]:
        """Return all pairs whose `compute_similarity` is at least `min_similarity`, vectorised."""
        if not shifts or not self.detections:
            return []
        tracks = list(shifts)
        values: list[float] = []
        for track, shift in shifts.items():
            values += shift_box(track.box, shift)
            values += track.open_edges
        rows = np.array(values).reshape(-1, 8).T[:, :, None]  # (8, tracks, 1)
        signs = _OUTWARD_SIGNS[:, None, None]
        detected = np.array([detection.box for detection in self.detections]).T[:, None] * signs
        predicted = np.minimum(rows[:4] * signs, np.array(self.frame_box)[:, None, None])
        predicted = np.where(rows[4:], np.maximum(predicted, detected), predicted)
        shared_area = self._compute_areas(np.minimum(predicted, detected))
        total_area = self._compute_areas(predicted) + self._compute_areas(detected)
        ious = shared_area / (total_area - shared_area)
        is_close = ious >= min_similarity
        track_indices, detection_indices = is_close.nonzero()
        candidates = []
        for iou, row, index in zip(
            ious[is_close].tolist(), track_indices.tolist(), detection_indices.tolist(), strict=True
        ):
            track = tracks[row]
            similarity = iou * _compute_color_weight(track, self.detections[index])
            if similarity >= min_similarity:
                candidates.append((similarity, track, index, shifts[track]))
        return candidates

    def _compute_areas(self, outward_edges: np.ndarray) -> np.ndarray:
        sides = np.maximum(outward_edges[:2] + outward_edges[2:] + 2 * self._padding, 0)
        return sides[0] * sides[1]


def assign_greedily(candidates: Iterable[Candidate]) -> dict[BoxTrack, Candidate]:
    """Return a one-to-one assignment, by falling similarity and with established tracks first."""
    matches: dict[BoxTrack, Candidate] = {}
    used_indices = set()
    for candidate in sorted(candidates, key=_get_priority, reverse=True):
        _, track, index, _ = candidate
        if track not in matches and index not in used_indices:
            matches[track] = candidate
            used_indices.add(index)
    return matches


def _get_priority(candidate: Candidate) -> tuple[bool, float]:
    return candidate[1].is_established, candidate[0]


def _compute_color_weight(track: BoxTrack, detection: Detection) -> float:
    distance = math.dist(track.detection.color, detection.color)
    if distance >= _MAX_COLOR_DISTANCE:
        return _MIN_COLOR_WEIGHT
    return 1 - (1 - _MIN_COLOR_WEIGHT) * distance / _MAX_COLOR_DISTANCE
