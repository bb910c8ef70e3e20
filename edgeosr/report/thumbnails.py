"""The report's images, as JPEG data URLs."""

import base64

import cv2
import numpy as np

from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.image_files import read_crop, read_image
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import Preprocessing, extract_crop
from edgeosr.recognition.evaluation import Evaluation
from edgeosr.report.error_analysis import LocalizationError

_CROP_SIZE, _FRAME_SIDE, _JPEG_QUALITY = (160, 160), 400, 80
_MISSED_BGR, _EXTRA_BGR = (0, 140, 255), (255, 110, 0)


def encode_sample(evaluation: Evaluation, preprocessing: Preprocessing, row: int) -> str:
    """Return the model's crop of the sample `row`."""
    path = evaluation.paths[row]
    if evaluation.boxes is None:
        crop = read_crop(path, preprocessing)
    else:
        (item_crop,) = crop_items(read_image(path), evaluation.boxes[[row]], preprocessing)
        crop = extract_crop(item_crop, preprocessing)
    return _encode_data_url(cv2.resize(crop, _CROP_SIZE, interpolation=cv2.INTER_AREA))


def encode_boxes(error: LocalizationError) -> str:
    """Return the image of `error` with its unmatched boxes."""
    frame = read_image(error.path)
    scale = _FRAME_SIDE / max(frame.shape[:2])
    size = [max(1, round(scale * side)) for side in frame.shape[1::-1]]
    thumbnail = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
    for boxes, color in ((error.missed_boxes, _MISSED_BGR), (error.extra_boxes, _EXTRA_BGR)):
        for box in np.round(scale * boxes).astype(int).tolist():
            cv2.rectangle(thumbnail, box[:2], box[2:], color, 2)
    return _encode_data_url(thumbnail)


def _encode_data_url(pixels: np.ndarray) -> str:
    jpeg = encode_image(pixels, ".jpg", _JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
