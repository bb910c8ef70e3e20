"""The motion that items share: voting for a common shift, and coasting with other tracks."""

import math
from collections.abc import Collection, Sequence
from statistics import median

import numpy as np

from edgeosr.tracking.box_geometry import (
    Vector,
    compute_area,
    compute_center,
    compute_coverage,
    shift_box,
)
from edgeosr.tracking.box_matching import BoxMatcher
from edgeosr.tracking.box_track import BoxTrack

# (multiple of the expected shift, prior cost): no change, a stop, one dropped frame that the source
# did not report, a reversal, and more dropped frames. A cost of 1 cancels one perfect vote.
_SHIFT_PRIORS = ((1, 0.0), (0, 0.05), (2, 0.1), (-1, 0.15), (3, 0.2), (4, 0.25))
# A track that coasted through a reversal is twice its shift ahead already.
_MISSED_REVERSAL_PRIOR = (-3, 0.3)
# A shift that is this many item sides away from all of those costs 1.
_UNIT_COST_SIDES = 2.0
# The cost of a shift by which a new item would have been in view one frame earlier.
_INTERIOR_ENTRY_COST = 0.25
# Two good votes outweigh any prior, and one never outweighs the maximum.
_MAX_COST = 1.2
# An item must be seen twice to have a velocity, so it cannot move further than this per frame.
_MAX_SHIFT_FRACTION = 0.5
# Evenly spaced identical items support several shifts almost equally. The prior decides among
# those with this fraction of the best support.
_MIN_RELATIVE_SUPPORT = 0.4
# Votes agree if they differ by less than this fraction of an item's side.
_AGREEMENT_SIDES = 0.25
_MIN_VOTE_SIMILARITY = 0.3
# These bound the cost of a vote, which is quadratic in the number of pairs.
_MAX_VOTER_COUNT, _MAX_PAIR_COUNT = 16, 400
# Velocities are the same if they differ by less than this fraction, as perspective and jitter do.
_RELATIVE_VELOCITY_TOLERANCE = 0.35


def vote_for_shift(
    matcher: BoxMatcher,
    voters: Sequence[BoxTrack],
    indices: Collection[int],
    expected: Vector,
    elapsed_frames: int,
    min_support: float,
) -> Vector | None:
    """Return the shift that best maps `voters` to the detections at `indices`.

    Each similar pair of a track and a detection votes for its own shift.

    Args:
        expected: The shift if the belt has kept its velocity, or resumed it after a stop.
        min_support: The result is None unless its votes, less its prior cost, exceed this.
    """
    voters = voters[:_MAX_VOTER_COUNT]
    side = median(math.sqrt(compute_area(track.box)) for track in voters)
    frame_side = max(matcher.frame_box)
    has_velocity = any(track.hit_count > 1 for track in voters)
    unit_distance = _UNIT_COST_SIDES * side * elapsed_frames if has_velocity else 2 * frame_side
    # This voter is the least likely to have come in through the border.
    frame_center = compute_center(matcher.frame_box)
    central_box = min(voters, key=lambda t: math.dist(compute_center(t.box), frame_center)).box
    pairs = []
    for track in voters:
        priors = (*_SHIFT_PRIORS, _MISSED_REVERSAL_PRIOR) if track.unseen_count else _SHIFT_PRIORS
        for index in indices:
            detection = matcher.detections[index]
            x, y = shift = track.measure_shift(detection, expected)
            if math.hypot(x, y) > _MAX_SHIFT_FRACTION * frame_side * elapsed_frames:
                continue
            similarity = matcher.compute_similarity(track, shift, index)
            if similarity >= _MIN_VOTE_SIMILARITY:
                # A sliver at the border matches a part of any item.
                visible_fraction = min(1.0, compute_area(detection.box) / compute_area(track.box))
                cost = min(
                    prior + math.hypot(x - k * expected[0], y - k * expected[1]) / unit_distance
                    for k, prior in priors
                )
                if not has_velocity:
                    old_box = shift_box(central_box, (-x, -y))
                    cost += _INTERIOR_ENTRY_COST * compute_coverage(old_box, matcher.frame_box)
                pairs.append((cost, similarity * visible_fraction, x, y))
    if not pairs:
        return None
    costs, weights, xs, ys = np.array(sorted(pairs)[:_MAX_PAIR_COUNT]).T
    agreements = np.hypot(xs - xs[:, None], ys - ys[:, None]) <= _AGREEMENT_SIDES * side
    supports = agreements @ weights
    best = int(np.argmax(supports >= _MIN_RELATIVE_SUPPORT * supports.max()))
    if supports[best] - min(costs[best], _MAX_COST) <= min_support:
        return None
    vote_weights = agreements[best] * weights / supports[best]
    return float(vote_weights @ xs), float(vote_weights @ ys)


def have_same_velocity(first: Vector, second: Vector) -> bool:
    return math.dist(first, second) <= _RELATIVE_VELOCITY_TOLERANCE * math.hypot(*first)


def compute_median_vector(vectors: Sequence[Vector]) -> Vector:
    xs, ys = zip(*vectors, strict=True)
    return median(xs), median(ys)


class PeerMotion:
    """The motion of the detected tracks in one frame, from which that of the others is inferred.

    A track's peers are those that had its velocity before this frame. So an undetected item stops
    and reverses with its own lane, and a resting one is not moved by a belt next to it.
    """

    def __init__(self, rest_speed: float) -> None:
        self._rest_speed = rest_speed
        self._old_velocities: list[Vector] = []
        self._shifts: list[Vector] = []
        self._cache: list[tuple[Vector, Vector | None]] = []

    def add_shift(self, old_velocity: Vector, shift: Vector) -> None:
        self._old_velocities.append(old_velocity)
        self._shifts.append(shift)
        self._cache.clear()

    def find_shift(self, velocity: Vector) -> Vector | None:
        """Return the median shift of the peers of a track with `velocity`; None without peers."""
        for cached_velocity, cached_shift in self._cache:
            if math.dist(velocity, cached_velocity) <= self._rest_speed:
                return cached_shift
        tolerance = self._rest_speed + _RELATIVE_VELOCITY_TOLERANCE * math.hypot(*velocity)
        shifts = [
            shift
            for old_velocity, shift in zip(self._old_velocities, self._shifts, strict=True)
            if math.dist(velocity, old_velocity) <= tolerance
        ]
        result = compute_median_vector(shifts) if shifts else None
        self._cache.append((velocity, result))
        return result
