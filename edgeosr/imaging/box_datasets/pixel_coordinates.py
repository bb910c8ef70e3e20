"""Converting the pixel coordinates of COCO and Pascal VOC to fractions of the upright image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image

from edgeosr.errors import InputError

_ASPECT_RATIO_TOLERANCE = 0.02
# For each EXIF orientation that swaps the axes: whether x and y are mirrored after the swap.
_MIRRORED_AXES = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


@dataclass(frozen=True)
class PixelCoordinates:
    """The coordinate system of one image's annotations.

    Attributes:
        width: The width of the image as annotated.
        height: Its height.
        orientation: The EXIF orientation that the annotation tool did not apply, or 1.
    """

    width: float
    height: float
    orientation: int = 1

    def normalize_box(self, box: Sequence[float]) -> list[float]:
        """Return left, top, right and bottom in fractions of the upright image."""
        xs, ys = [x / self.width for x in box[::2]], [y / self.height for y in box[1::2]]
        if mirrored_axes := _MIRRORED_AXES.get(self.orientation):
            xs, ys = (
                [1 - values[1], 1 - values[0]] if is_mirrored else values
                for values, is_mirrored in zip((ys, xs), mirrored_axes, strict=True)
            )
        return [xs[0], ys[0], xs[1], ys[1]]


def read_coordinates(image_path: Path, size: Sequence[float], location: str) -> PixelCoordinates:
    """Compare the annotated width and height `size`, which may be 0, with the image's header.

    Raises:
        InputError: The annotations are for an image of another shape.
    """
    has_size = min(size) > 0
    try:
        with Image.open(image_path) as image:
            # Pillow's PNG plugin would decode the pixels to search for trailing metadata.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            is_swapped = orientation in _MIRRORED_AXES
            width, height = image.size[::-1] if is_swapped else image.size
    except Exception:
        # Pillow raises almost any exception type. Decoding reports the file later.
        if has_size:
            return PixelCoordinates(size[0], size[1])
        raise InputError(
            f"{location}: {image_path} is not a readable image. Save it again as JPEG or PNG."
        ) from None
    if not has_size:
        return PixelCoordinates(width, height)
    if math.isclose(size[0] / size[1], width / height, rel_tol=_ASPECT_RATIO_TOLERANCE):
        return PixelCoordinates(size[0], size[1])
    if is_swapped and math.isclose(
        size[1] / size[0], width / height, rel_tol=_ASPECT_RATIO_TOLERANCE
    ):
        return PixelCoordinates(size[0], size[1], orientation)
    raise InputError(
        f"{location}: the annotated size is {size[0]:g}x{size[1]:g}, but {image_path} is "
        f"{width}x{height}. Export the images and their annotations together again."
    )
