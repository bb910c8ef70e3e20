import io
from contextlib import suppress

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from edgeosr import InputError
from edgeosr.imaging.codec import decode_image, encode_image
from edgeosr.imaging.image_files import decode_crop, read_image
from edgeosr.imaging.preprocessing import Preprocessing, preprocess_frame
from edgeosr.imaging.regions import Region


def encode_with_pillow(pixels, mode, image_format, rotated=False, **options):
    image, stream = Image.fromarray(np.ascontiguousarray(pixels[..., ::-1])), io.BytesIO()
    image = image.quantize() if mode == "P" else image.convert(mode)
    if rotated:
        image, options["exif"] = image.rotate(90, expand=True), Image.Exif()
        options["exif"][0x112] = 6
    image.save(
        stream, image_format, **({} if image_format == "TIFF" else {"quality": 95, **options})
    )
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        pytest.param("a.png", lambda bgr: encode_image(bgr.astype(np.uint16) * 257), id="16-bit"),
        pytest.param(
            "a.tif", lambda bgr: encode_image(bgr.astype(np.uint16) * 257, ".tif"), id="16-bit TIFF"
        ),
        pytest.param(
            "a.jpg", lambda bgr: encode_with_pillow(bgr, "RGB", "JPEG", rotated=True), id="rotated"
        ),
        pytest.param(
            "a.png",
            lambda bgr: encode_with_pillow(bgr, "RGBA", "PNG", rotated=True),
            id="rotated alpha",
        ),
        pytest.param("a.png", lambda bgr: encode_with_pillow(bgr, "P", "PNG"), id="palette"),
        pytest.param("a.jpg", lambda bgr: encode_with_pillow(bgr, "CMYK", "JPEG"), id="CMYK"),
        pytest.param("a.tif", lambda bgr: encode_with_pillow(bgr, "CMYK", "TIFF"), id="CMYK TIFF"),
        pytest.param("a.webp", lambda bgr: encode_with_pillow(bgr, "RGB", "WEBP"), id="WebP"),
        pytest.param(
            "a.jpg",
            lambda bgr: encode_with_pillow(bgr, "RGB", "JPEG", progressive=True),
            id="progressive",
        ),
        pytest.param("äpfel 林檎.PNG", encode_image, id="non-ASCII name"),
        pytest.param("a.jpg", encode_image, id="wrong suffix"),
    ],
)
def test_common_encodings_decode_to_same_pixels(tmp_path, frames, name, encode):
    pixels = frames["nut"][0]
    (tmp_path / name).write_bytes(encode(pixels))
    assert np.abs(read_image(tmp_path / name).astype(int) - pixels).mean() < 2.5


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)], ids=["8-bit", "16-bit"])
def test_grayscale_decodes_to_three_equal_channels(frames, scale):
    gray = frames["nut"][0][..., 0]
    data = encode_image(gray.astype(scale.dtype) * scale)
    assert np.array_equal(decode_image(data, ""), np.dstack([gray] * 3))


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_transparency_is_composited_over_white(image_format):
    pixels = np.uint8([[[10, 20, 30, 255], [10, 20, 30, 0], [100, 100, 100, 51]]])
    Image.fromarray(pixels).save(stream := io.BytesIO(), image_format)
    assert decode_image(stream.getvalue(), "").tolist() == [[[30, 20, 10], [255] * 3, [224] * 3]]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".tif"])
def test_truncated_file_is_rejected(frames, suffix):
    data = encode_image(frames["nut"][0], suffix)
    with pytest.raises(InputError, match="half is not a readable image"):
        decode_image(data[: len(data) // 2], "half")


def test_heic_error_names_format():
    with pytest.raises(InputError, match="is a HEIC image"):
        decode_image(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "a.jpg")


@pytest.mark.parametrize("box", [(0, 0, 1, 1), (0.4, 0.4, 0.55, 0.6)])
def test_reduced_jpeg_decoding_gives_same_model_input(frames, box):
    data = encode_with_pillow(
        cv2.resize(frames["nut"][0], (4000, 3000)), "RGB", "JPEG", rotated=True
    )
    preprocessing, region = Preprocessing(224), Region("part", box)
    assert decode_image(data, "", min_side=336).shape == (375, 500, 3)
    actual = preprocess_frame(decode_crop(data, "", preprocessing, region), preprocessing)
    expected = preprocess_frame(region.crop_frame(decode_image(data, "")), preprocessing)
    assert np.abs(actual.astype(int) - expected).mean() < 1


@pytest.mark.filterwarnings("ignore")
def test_corrupt_exif_raises_only_input_error():
    data = encode_with_pillow(np.zeros((8, 8, 3), np.uint8), "RGBA", "PNG", rotated=True)
    image, exif = Image.new("RGBA", (8, 8), (9, 9, 9, 9)), Image.open(io.BytesIO(data)).info["exif"]
    for index in range(6, len(exif)):
        image.save(stream := io.BytesIO(), "WEBP", exif=exif[:index] + b"\x07" + exif[index + 1 :])
        with suppress(InputError):
            assert decode_image(stream.getvalue(), "").shape == (8, 8, 3)


def test_png_with_large_text_chunk_is_decoded():
    (png_info := PngImagePlugin.PngInfo()).add_text("history", "x" * 2**21, zip=True)
    pixels = np.full((8, 8, 3), 9, np.uint8)
    assert np.array_equal(
        decode_image(encode_with_pillow(pixels, "RGB", "PNG", pnginfo=png_info), ""), pixels
    )
