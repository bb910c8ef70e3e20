"""The result types of recognition."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from edgeosr.errors import InputError

State = Literal["known", "unknown", "empty", "fault"]


@dataclass(frozen=True)
class Prediction:
    """The prediction for one frame.

    Attributes:
        state: "known", "unknown", "empty" for the learned background, or "fault" for a frame with
            no usable image.
        label: The class; None unless the state is "known".
        nearest: The most similar class, also for an unknown item; None if nothing was classified:
            for a fault, a frame in which a locator found no item, or a pending item.
        unknown_score: Higher is more likely unknown; one scale for all classes. None if
            `nearest` is None.
    """

    state: State
    label: str | None
    nearest: str | None
    unknown_score: float | None


FAULT = Prediction("fault", None, None, None)
# A locator found no item, so nothing was classified.
EMPTY = Prediction("empty", None, None, None)


@dataclass(frozen=True, eq=False)
class Predictions:
    """The predictions for n frames, as aligned arrays. Index or iterate it for `Prediction`s.

    Attributes:
        nearest: (n,) class names; None for a fault.
        unknown_score: (n,) scores; NaN for a fault.
        threshold: Scores above it are unknown.
        empty: (n,) True where the frame shows the background.
        boxes: (n, 4) left, top, right and bottom in pixels, if the rows are located items.
    """

    nearest: np.ndarray
    unknown_score: np.ndarray
    threshold: float
    empty: np.ndarray = field(default_factory=lambda: np.array(False))
    boxes: np.ndarray | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "empty", self.empty | np.zeros(self.nearest.shape, dtype=bool))
        if self.nearest.ndim != 1 or self.unknown_score.shape != self.nearest.shape:
            raise InputError(
                "nearest and unknown_score must both have shape (n,); "
                f"got {self.nearest.shape} and {self.unknown_score.shape}."
            )

    @property
    def known(self) -> np.ndarray:
        """(n,) True where the state is "known"."""
        return (self.unknown_score <= self.threshold) & ~self.empty

    @property
    def fault(self) -> np.ndarray:
        """(n,) True where the state is "fault"."""
        return np.isnan(self.unknown_score) & ~self.empty

    @property
    def label(self) -> np.ndarray:
        """(n,) class names; None unless known."""
        return np.where(self.known, self.nearest, np.array(None))

    def with_faults(self, mask: np.ndarray) -> "Predictions":
        """Return a copy in which the rows of the (n,) `mask` are faults."""
        nearest = np.where(mask, np.array(None), self.nearest)
        scores = np.where(mask, np.nan, self.unknown_score)
        return Predictions(nearest, scores, self.threshold, self.empty & ~mask, self.boxes)

    def __len__(self) -> int:
        return len(self.nearest)

    def __getitem__(self, index: int) -> Prediction:
        nearest, score = self.nearest[index], float(self.unknown_score[index])
        if nearest is None:
            return EMPTY if self.empty[index] else FAULT
        if self.empty[index]:
            return Prediction("empty", None, nearest, score)
        if score <= self.threshold:
            return Prediction("known", nearest, nearest, score)
        return Prediction("unknown", None, nearest, score)

    def __iter__(self) -> Iterator[Prediction]:
        return (self[index] for index in range(len(self)))
