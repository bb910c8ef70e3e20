"""The assignment of the detections of one frame to tracks."""

import math
from collections.abc import Collection

from edgeosr.tracking.belt_motion import PeerMotion, compute_median_vector, vote_for_shift
from edgeosr.tracking.box_geometry import (
    Vector,
    compute_area,
    compute_coverage,
    intersect_boxes,
    shift_box,
)
from edgeosr.tracking.box_matching import BoxMatcher, Candidate, assign_greedily
from edgeosr.tracking.box_track import BoxTrack
from edgeosr.tracking.detections import Detection
from edgeosr.tracking.occlusion import (
    align_group,
    find_covered_tracks,
    find_group_shift,
    is_occlusion,
    update_cover,
)

# A strong match confirms the predicted motion. A weak one is accepted if nothing else is left.
_STRONG_SIMILARITY, _WEAK_SIMILARITY = 0.55, 0.15
# Boxes with this similarity differ only by jitter.
_STATIC_SIMILARITY = 0.8
# A common shift is searched for if the predicted motion matches less than this fraction of tracks.
_MIN_MATCHED_FRACTION = 0.5
# Below this fraction of its last speed, the belt has stopped and is expected to resume that speed.
_STOPPED_SPEED_FRACTION = 0.25
# A detection with this fraction of its area inside a track's box may be a part of that item.
_MIN_FRAGMENT_COVERAGE = 0.7
# A cover that is attached to a track for this multiple of `window_size` is the item's new box.
_ADOPTION_WINDOWS = 3
# After this multiple of `window_size` in one position, any velocity of a track is jitter.
_REST_WINDOWS = 4

NO_SHIFT = (0.0, 0.0)


class Association:
    """Moves every track exactly once: call `match_strongly`, then `match_remaining`.

    Attributes:
        free_indices: The detections that no track accounts for yet.
    """

    def __init__(
        self,
        matcher: BoxMatcher,
        tracks: list[BoxTrack],
        elapsed_frames: int,
        rest_speed: float,
        window_size: int,
    ) -> None:
        self.matcher = matcher
        self.free_indices = set(range(len(matcher.detections)))
        self._elapsed_frames, self._rest_speed = elapsed_frames, rest_speed
        self._window_size = window_size
        self._peers = PeerMotion(rest_speed)
        self._owners: dict[int, BoxTrack] = {}
        # The expected shift of each track that has not been moved yet.
        self._shifts = {
            track: (track.velocity[0] * elapsed_frames, track.velocity[1] * elapsed_frames)
            for track in tracks
        }
        self._old_boxes = {track: track.box for track in tracks if track.is_in_view}
        self._old_travels = {track: track.travel for track in self._old_boxes}

    def match_strongly(self, belt_velocity: Vector | None) -> None:
        """Match the tracks in view by their own velocity or, if that fails, by a common shift."""
        shifts = {track: self._shifts[track] for track in self._old_boxes}
        matches = assign_greedily(self.matcher.find_candidates(shifts, _STRONG_SIMILARITY))
        if static_matches := self._match_static_frame(matches):
            matches = static_matches
        elif len(matches) < min(len(shifts), len(self.matcher.detections)):
            # New tracks follow the others' vote, and then have their own, for another lane.
            new_tracks = [track for track in shifts if track.hit_count == 1]
            for tracks in (list(shifts), new_tracks):
                self._apply_common_shift(tracks, matches, belt_velocity or NO_SHIFT)
        for _, track, index, shift in matches.values():
            old_velocity, is_peer = track.velocity, track.whole_count and not track.unseen_count
            measured_shift = self._assign(track, index, shift)
            if is_peer and track.hit_count > 2:
                self._peers.add_shift(old_velocity, measured_shift)

    def match_remaining(self) -> None:
        """Move each remaining track to a weak match, under a cover, or along with its peers."""
        visible_shifts, has_peers = {}, set()
        for track, shift in self._shifts.items():
            if (peer_shift := self._peers.find_shift(track.velocity)) is not None:
                self._shifts[track] = shift = peer_shift
                has_peers.add(track)
            elif self._is_still(track):
                self._shifts[track] = shift = NO_SHIFT
            elif track.group:
                group = [other for other in track.group if other in self._shifts]
                shift = find_group_shift(self.matcher, group, shift, self.free_indices)
                self._shifts[track] = shift
            box = shift_box(track.box, shift)
            track.is_in_view = compute_area(intersect_boxes(box, self.matcher.frame_box)) > 0
            track.is_occluded = False
            if track.is_in_view:
                visible_shifts[track] = shift
        covered_tracks = find_covered_tracks(self.matcher, visible_shifts, self.free_indices)
        for index, tracks in covered_tracks.items():
            self._resolve_cover(index, tracks)
        if self.free_indices:
            self._match_weakly(has_peers)
        for index, tracks in covered_tracks.items():
            for track in tracks:
                track.is_absorbed |= track in self._shifts and index in self._owners
        for track in list(self._shifts):
            self._coast(track, self._shifts[track])
            # While its peers show where the belt is, an item out of view is not missing.
            track.missed_count += track.is_in_view or track not in has_peers

    def find_parent(self, index: int) -> BoxTrack | None:
        """Return a track that would contain detection `index` if its size had not changed."""
        box = self.matcher.detections[index].box
        for track, old_box in self._old_boxes.items():
            (x, y), (old_x, old_y) = track.travel, self._old_travels[track]
            moved_box = shift_box(old_box, (x - old_x, y - old_y))
            if track.hit_count > 1 and compute_coverage(box, moved_box) >= _MIN_FRAGMENT_COVERAGE:
                return track
        return None

    def _match_static_frame(
        self, matches: dict[BoxTrack, Candidate]
    ) -> dict[BoxTrack, Candidate] | None:
        """Return matches with no shift if `matches` moves tracks far although no box has moved.

        Identical parts on a stopped belt also match a shift of one pitch, which would count them
        again and again.
        """
        is_fast = any(x * x + y * y > t.recent_area for _, t, _, (x, y) in matches.values())
        if not is_fast or self._elapsed_frames > 1:
            return None
        shifts = dict.fromkeys(self._old_boxes, NO_SHIFT)
        static_matches = assign_greedily(self.matcher.find_candidates(shifts, _STATIC_SIMILARITY))
        return static_matches if len(static_matches) >= len(matches) else None

    def _apply_common_shift(
        self, tracks: list[BoxTrack], matches: dict[BoxTrack, Candidate], belt_velocity: Vector
    ) -> None:
        """Replace the `matches` of `tracks` if most have none and a common shift does better."""
        # Matched items at rest, such as clutter beside the belt, say nothing about the belt.
        tracks = [t for t in tracks if not (t in matches and self._is_still(t))]
        voters = [t for t in tracks if t.unseen_count <= 1 and self._stays_in_view(t)]
        voters = [track for track in voters if track.hit_count > 1] or voters
        matched_count = sum(track in matches for track in voters)
        if matched_count >= _MIN_MATCHED_FRACTION * len(voters):
            return
        used_indices = {matches[track][2] for track in matches.keys() - set(tracks)}
        indices = self.free_indices - used_indices
        x, y = compute_median_vector([track.velocity for track in voters])
        if math.hypot(x, y) <= _STOPPED_SPEED_FRACTION * math.hypot(*belt_velocity):
            x, y = belt_velocity
        elapsed = self._elapsed_frames
        min_support = sum(matches[track][0] for track in voters if track in matches)
        shift = vote_for_shift(
            self.matcher, voters, indices, (x * elapsed, y * elapsed), elapsed, min_support
        )
        if shift is None:
            return
        candidates = self.matcher.find_candidates(dict.fromkeys(tracks, shift), _STRONG_SIMILARITY)
        for track in tracks:
            matches.pop(track, None)
        matches |= assign_greedily(c for c in candidates if c[2] in indices)

    def _is_still(self, track: BoxTrack) -> bool:
        has_rested = track.rest_count >= _REST_WINDOWS * self._window_size
        return has_rested or track.speed <= self._rest_speed

    def _stays_in_view(self, track: BoxTrack) -> bool:
        return (
            compute_coverage(shift_box(track.box, self._shifts[track]), self.matcher.frame_box) > 0
        )

    def _resolve_cover(self, index: int, tracks: list[BoxTrack]) -> None:
        """Let `tracks` coast under detection `index` if it shows more than one item."""
        detection, owner = self.matcher.detections[index], self._owners.get(index)
        # A track that was missing before the cover came is no evidence of a second item.
        items = [t for t in tracks if t.is_established and t.missed_count <= self._window_size]
        has_item_owner = bool(owner and owner.is_established and owner.whole_count)
        if not items or not (has_item_owner or is_occlusion(detection, items)):
            return
        correction = None
        if owner:
            owner.is_occluded = True
            correction = NO_SHIFT if has_item_owner else None
        elif len(items) > 1 and all(track.whole_count for track in items):
            correction = self._align_tracks(detection, items)
        largest = max(items, key=lambda track: compute_area(track.box))
        if owner is None and correction is None:
            attached_count = largest.cover[1] if largest.cover else 0
            if attached_count >= _ADOPTION_WINDOWS * self._window_size:
                self._assign(largest, index, self._shifts[largest])
                for track in tracks:
                    track.is_established = track is largest
                return
        x, y = correction or NO_SHIFT
        for track in tracks:
            shift = self._shifts[track]
            self._coast(track, (shift[0] + x, shift[1] + y))
            track.is_occluded = True
            track.hidden_count += correction is None
            if track in items:
                track.missed_count = 0
                track.group = items if correction and not owner else None
        if correction is None:
            update_cover(largest, detection)
        else:
            largest.cover = None
        if owner is None:
            self.free_indices.remove(index)

    def _align_tracks(self, detection: Detection, tracks: list[BoxTrack]) -> Vector | None:
        """Return the correction of their shifts that aligns `tracks` with their joint box."""
        # Touching items move as one. Separate estimates would let their boxes drift apart.
        common_shift = compute_median_vector([self._shifts[track] for track in tracks])
        for shifts in (dict.fromkeys(tracks, common_shift), self._shifts):
            boxes = [shift_box(track.box, shifts[track]) for track in tracks]
            if correction := align_group(detection, boxes, self.matcher.frame_box):
                self._shifts |= shifts
                return correction
        return None

    def _match_weakly(self, has_peers: Collection[BoxTrack]) -> None:
        candidates = []
        for track, shift in self._shifts.items():
            hypotheses = []
            if track.is_in_view or track in self._old_boxes:
                hypotheses.append((shift, _WEAK_SIMILARITY))
            # The item may have stopped where it was last seen. If its lane has moved on, it is
            # more likely that the next item is there.
            if track not in has_peers:
                hypotheses.append(
                    (track.measure_shift(track.detection, NO_SHIFT), _WEAK_SIMILARITY)
                )
            elif track.is_in_view and not track.unseen_count:
                hypotheses.append((NO_SHIFT, _STRONG_SIMILARITY))
            for shift, min_similarity in hypotheses:
                box = shift_box(track.box, shift)
                for index in self.matcher.find_nearby(box, self.free_indices):
                    similarity = self.matcher.compute_similarity(track, shift, index)
                    if similarity >= min_similarity:
                        candidates.append((similarity, track, index, shift))
        for _, track, index, shift in assign_greedily(candidates).values():
            if track.unseen_count and shift != self._shifts[track]:
                track.coast(shift, NO_SHIFT)
                shift = NO_SHIFT
            self._assign(track, index, shift)

    def _assign(self, track: BoxTrack, index: int, shift: Vector) -> Vector:
        del self._shifts[track]
        self.free_indices.remove(index)
        self._owners[index], track.is_occluded = track, False
        return track.add_detection(self.matcher.detections[index], shift, self._elapsed_frames)

    def _coast(self, track: BoxTrack, shift: Vector) -> None:
        del self._shifts[track]
        track.coast(shift, (shift[0] / self._elapsed_frames, shift[1] / self._elapsed_frames))
