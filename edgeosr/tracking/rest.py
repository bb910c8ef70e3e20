"""Detecting that a track has come to rest. Distances are squared distances between signatures."""

from collections import deque
from statistics import median

import numpy as np

from edgeosr.tracking.observations import compute_distance

# Signatures this far apart show another item, or one that moved by about a sixth of the crop.
DISPLACEMENT_DISTANCE = 1.1
# Camera shake stays below this distance.
_MAX_JITTER_DISTANCE = 0.5
# A window is at rest if its largest step is at most this fraction of the steps before it.
_MAX_RESIDUAL_MOTION_RATIO = 0.15
# A step of this size is a cut or a fast belt, not a dropped frame of a slow one.
_ABRUPT_STEP = 0.3
_UNRELATED_DISTANCE = 2.0
# The drift of a window is at most this multiple of what jitter alone would cause.
_MAX_DRIFT_RATIO = 4.0
# Approximately the level of sensor and codec noise.
_MIN_STEP = 0.001
# An item that enters slowly moves little in one window, so it is observed for this many.
SLOW_ENTRY_WINDOWS = 3


class RestDetector:
    """Keeps the latest signatures of one track.

    Args:
        window_size: The number of frames for which an item must rest.
    """

    def __init__(self, window_size: int) -> None:
        history_size = SLOW_ENTRY_WINDOWS * window_size + 1
        self._signatures: deque[np.ndarray] = deque(maxlen=history_size)
        self._steps: deque[float] = deque(maxlen=history_size)

    def add_signature(self, signature: np.ndarray) -> None:
        """Record the next frame. The start of a source counts as a cut."""
        history = self._signatures
        step = compute_distance(history[-1], signature) if history else _UNRELATED_DISTANCE
        self._steps.append(step)
        history.append(signature)

    def is_displaced(self, reference: np.ndarray) -> bool:
        """Return True if the last frame shows another position or item than `reference`."""
        distance = compute_distance(reference, self._signatures[-1])
        # A repetitive texture stays similar to itself, but not from one frame to the next.
        is_moving_fast = min(distance, self._steps[-1]) > _MAX_JITTER_DISTANCE
        return distance >= DISPLACEMENT_DISTANCE or is_moving_fast

    def has_stopped(self, frame_count: int) -> bool:
        """Return True if the last `frame_count` frames move far less than those before them."""
        if not 1 < frame_count <= len(self._signatures):
            return False
        steps = list(self._steps)
        largest_step = max(steps[1 - frame_count :])
        earlier_steps = steps[: 1 - frame_count][-frame_count:]
        is_abrupt = max(earlier_steps) >= _ABRUPT_STEP
        earlier_step = max(earlier_steps) if is_abrupt else median(earlier_steps)
        if earlier_step < _MIN_STEP or largest_step > _MAX_RESIDUAL_MOTION_RATIO * earlier_step:
            return False
        return self._is_without_drift(frame_count, largest_step)

    def is_stationary(self, frame_count: int) -> bool:
        """Return True if the last `frame_count` frames jitter around one position."""
        if not 1 < frame_count <= len(self._signatures):
            return False
        steps = list(self._steps)[1 - frame_count :]
        is_jitter = max(steps) <= _MAX_JITTER_DISTANCE
        return is_jitter and self._is_without_drift(frame_count, median(steps))

    def _is_without_drift(self, frame_count: int, step: float) -> bool:
        """Compare the halves of a window. Jitter leaves their means `step / half_size` apart."""
        signatures, half_size = list(self._signatures)[-frame_count:], frame_count // 2
        halves = signatures[:half_size], signatures[-half_size:]
        drift = compute_distance(*(np.mean(half, axis=0) for half in halves))
        return drift <= _MAX_DRIFT_RATIO * max(step, _MIN_STEP) / half_size
