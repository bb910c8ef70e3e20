"""Detections that cover tracks: touching items in one box, a hand, or an item that has grown."""

import math
from collections.abc import Container, Iterable, Sequence

from edgeosr.tracking.box_geometry import (
    Box,
    Vector,
    compute_area,
    compute_coverage,
    compute_iou,
    enclose_boxes,
    intersect_boxes,
    measure_shift,
    shift_box,
)
from edgeosr.tracking.box_matching import BoxMatcher
from edgeosr.tracking.box_track import BoxTrack
from edgeosr.tracking.detections import Detection

# A detection covers a track if it contains this fraction of the track's visible area.
_MIN_COVERAGE = 0.65
# A detection with this multiple of a track's area contains something else too.
_MIN_COVER_AREA_RATIO = 1.6
# A detection holds only the covered tracks if it has this IoU with the box that encloses them,
# and its edges are within this fraction of the smallest track's side after alignment.
_MIN_GROUP_IOU, _MAX_EDGE_ERROR = 0.6, 0.25
# The belt may have kept its velocity, stopped or reversed, or a frame may have been dropped.
_GROUP_SHIFT_FACTORS = (1, 0, -1, 2)
# A cover is attached to a track while its edges stay within this fraction of the track's side.
_MAX_COVER_DRIFT = 0.15


def find_covered_tracks(
    matcher: BoxMatcher, shifts: dict[BoxTrack, Vector], free_indices: Container[int]
) -> dict[int, list[BoxTrack]]:
    """Return the shifted tracks that each detection covers, by the index of the detection.

    Boxes of neighbours overlap, so detections at `free_indices`, which have no track, come first.
    """
    covered_tracks: dict[int, list[BoxTrack]] = {}
    for track, shift in shifts.items():
        box = intersect_boxes(shift_box(track.box, shift), matcher.frame_box)
        nearby_indices = matcher.find_nearby(box, range(len(matcher.detections)))
        for indices in ([i for i in nearby_indices if i in free_indices], nearby_indices):
            coverage, index = max(
                ((compute_coverage(box, matcher.detections[i].box), i) for i in indices),
                default=(0.0, 0),
            )
            if coverage >= _MIN_COVERAGE:
                covered_tracks.setdefault(index, []).append(track)
                break
    return covered_tracks


def is_occlusion(detection: Detection, established_tracks: list[BoxTrack]) -> bool:
    """Return whether `detection` shows more than one of the `established_tracks` in it."""
    if len(established_tracks) != 1:
        return bool(established_tracks)
    [track] = established_tracks
    is_larger = compute_area(detection.box) > _MIN_COVER_AREA_RATIO * track.recent_area
    return is_larger and True not in track.open_edges


def align_group(detection: Detection, boxes: Sequence[Box], frame_box: Box) -> Vector | None:
    """Return the shift that aligns `boxes` with `detection`; None if it holds something else."""
    group_box = enclose_boxes(boxes)
    shift = measure_shift(group_box, detection.box, detection.cut_edges, (0.0, 0.0))
    aligned_box = intersect_boxes(shift_box(group_box, shift), frame_box)
    max_error = _MAX_EDGE_ERROR * min(math.sqrt(compute_area(box)) for box in boxes)
    errors = [abs(a - b) for a, b in zip(aligned_box, detection.box, strict=True)]
    is_near = compute_iou(intersect_boxes(group_box, frame_box), detection.box) >= _MIN_GROUP_IOU
    return shift if is_near and max(errors) <= max_error else None


def find_group_shift(
    matcher: BoxMatcher, group: list[BoxTrack], expected: Vector, free_indices: Iterable[int]
) -> Vector:
    """Return the multiple of `expected` that best maps the joint box of `group` to a detection."""
    group_box = enclose_boxes(track.box for track in group)
    best_iou, best_shift = _MIN_GROUP_IOU, expected
    for factor in _GROUP_SHIFT_FACTORS:
        shift = factor * expected[0], factor * expected[1]
        box = intersect_boxes(shift_box(group_box, shift), matcher.frame_box)
        for index in matcher.find_nearby(box, free_indices):
            if (iou := compute_iou(box, matcher.detections[index].box)) > best_iou:
                best_iou, best_shift = iou, shift
    return best_shift


def update_cover(track: BoxTrack, detection: Detection) -> int:
    """Return for how many updates the whole `detection` has been attached to `track`."""
    if True in detection.cut_edges:
        track.cover = None
        return 0
    offsets = [new - old for new, old in zip(detection.box, track.box, strict=True)]
    max_drift = _MAX_COVER_DRIFT * math.sqrt(compute_area(track.box))
    first_offsets, count = track.cover or (offsets, 0)
    if any(abs(a - b) > max_drift for a, b in zip(offsets, first_offsets, strict=True)):
        first_offsets, count = offsets, 0
    track.cover = first_offsets, count + 1
    return count + 1
