"""Image decoding and encoding, shared by training, registration and prediction."""

import io

import cv2
import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from edgeosr.errors import InputError
from edgeosr.progress import log

MAX_IMAGE_PIXELS = 120_000_000
MAX_STORED_SIDE = 4096

_MAX_STORED_PIXELS = MAX_STORED_SIDE**2
_FLAGS_BY_REDUCTION_FACTOR = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}
_JPEG_END_MARKER = b"\xff\xd9"
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
# Image editors store their edit history in PNG text chunks that exceed Pillow's limit of 1 MB.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


def decode_image(
    data: bytes, name: object, min_side: float = np.inf, max_pixels: int = MAX_IMAGE_PIXELS
) -> np.ndarray:
    """Decode an image file, apply its EXIF orientation and composite transparency over white.

    Args:
        data: The content of the file.
        name: The image's name in error messages.
        min_side: A JPEG is decoded at reduced resolution if both sides stay at least this long.
        max_pixels: A larger image is rejected from its header, before pixels are allocated.

    Returns:
        A (height, width, 3) BGR uint8 array.

    Raises:
        InputError: The image is too large, corrupt or in an unsupported format.
    """
    try:
        image = Image.open(stream := io.BytesIO(data))
        if image.width * image.height > max_pixels:
            raise Image.DecompressionBombError
        is_jpeg = image.format in ("JPEG", "MPO")
        # OpenCV 4 would fill the missing rows of a truncated JPEG with gray.
        if is_jpeg and data.rfind(_JPEG_END_MARKER) < stream.tell():
            raise EOFError
        flags = _select_jpeg_flags(min(image.size), min_side) if is_jpeg else cv2.IMREAD_COLOR
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if pixels is not None:
            # Pillow would clip 16-bit grayscale (modes "I...") to white.
            has_alpha = image.has_transparency_data and not image.mode.startswith("I")
            return _composite_over_white(image) if has_alpha else pixels
    except Image.DecompressionBombError:
        raise InputError(
            f"{name} has over {max_pixels // 10**6} megapixels. Reduce its resolution."
        ) from None
    except Exception as error:
        # Pillow's parsers raise almost any exception type for a corrupt file.
        log.debug("%s: %r", name, error)
    if data[4:11] in _HEIC_BRANDS:
        raise InputError(
            f"{name} is a HEIC image. Convert it to JPEG, for example with `heif-convert`, or set "
            "the iPhone's camera format to Most Compatible."
        )
    raise InputError(f"{name} is not a readable image. Save it again as JPEG or PNG.")


def decode_stored_crop(data: bytes) -> np.ndarray:
    """Decode a crop from a bundle or a pack to a (height, width, 3) BGR uint8 array."""
    try:
        return decode_image(data, "crop", max_pixels=_MAX_STORED_PIXELS)
    except InputError:
        raise InputError(
            "A stored image is damaged. Copy the whole bundle or pack again."
        ) from None


def encode_image(
    pixels: np.ndarray, suffix: str = ".png", jpeg_quality: int | None = None
) -> bytes:
    """Encode BGR `pixels` in the file format of `suffix`."""
    options = [] if jpeg_quality is None else [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality]
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def _select_jpeg_flags(side: int, min_side: float) -> int:
    """Return the `cv2.imdecode` flags of the largest reduction that keeps `side` >= `min_side`."""
    for factor, flags in _FLAGS_BY_REDUCTION_FACTOR.items():
        if side >= factor * min_side:
            return flags
    return cv2.IMREAD_COLOR


def _composite_over_white(image: Image.Image) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    blended = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return cv2.cvtColor(np.asarray(blended), cv2.COLOR_RGBA2BGR)
