"""Regions of interest."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgeosr.errors import InputError
from edgeosr.names import get_name_key, normalize_name

MAX_REGIONS = 64

_MIN_SIDE_FRACTION = 0.01


@dataclass(frozen=True)
class Region:
    """A rectangle in a source's frames that is classified independently.

    Attributes:
        name: The region's name in events and decisions.
        box: Left, top, right and bottom as fractions of the frame, independent of resolution.
    """

    name: str
    box: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", normalize_name(self.name, "region"))
        object.__setattr__(self, "box", tuple(map(float, self.box)))
        starts, ends = np.array(self.box[:2]), np.array(self.box[2:])
        if len(self.box) != 4 or not all(
            (starts >= 0) & (ends - starts >= _MIN_SIDE_FRACTION) & (ends <= 1)
        ):
            raise InputError(
                f"The region {self.name!r} needs its left, top, right and bottom as fractions of "
                f"the frame from 0 to 1, such as 0.1,0.2,0.5,0.9; got {self.box}."
            )

    def crop_frame(self, pixels: np.ndarray) -> np.ndarray:
        """Return this region of the frame `pixels`, as an array view of at least one pixel."""
        height, width = pixels.shape[:2]
        left, top, right, bottom = np.round(np.multiply(self.box, (width, height) * 2)).astype(int)
        left, top = min(left, width - 1), min(top, height - 1)
        return pixels[top : max(bottom, top + 1), left : max(right, left + 1)]


WHOLE_FRAME = Region("center", (0, 0, 1, 1))


def validate_regions(regions: Iterable[Region]) -> tuple[Region, ...]:
    """Return one source's `regions`. Raise `InputError` for too many, or for a duplicate name."""
    regions = tuple(regions)
    if len(regions) > MAX_REGIONS:
        raise InputError(f"A source can have at most {MAX_REGIONS} regions; got {len(regions)}.")
    keys = [get_name_key(region.name) for region in regions]
    for region, key in zip(regions, keys, strict=True):
        if keys.count(key) > 1:
            raise InputError(f"Two regions are named {region.name!r}. Rename one.")
    return regions
