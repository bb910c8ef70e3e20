"""Classify the boxes of your own detector. This example detects blobs on a plain background."""

import argparse

import cv2
import numpy as np

from edgeosr import Recognizer, Source

MIN_CONTRAST = 50
MIN_AREA_FRACTION = 0.01
# Pad each box, to match the margin around items in the training images.
MARGIN = 0.3


def detect_boxes(frame: np.ndarray) -> np.ndarray:
    """Return (n, 4) boxes: left, top, right and bottom in pixels. Put your detector here."""
    background = np.median(frame[::8, ::8], axis=(0, 1))
    foreground = (np.abs(frame - background).max(axis=2) > MIN_CONTRAST).astype(np.uint8)
    blobs = cv2.connectedComponentsWithStats(foreground)[2][1:]
    is_large = blobs[:, 4] >= MIN_AREA_FRACTION * foreground.size
    blobs = blobs[is_large & (blobs[:, 2] < 0.9 * frame.shape[1])]
    corners, sizes = blobs[:, :2], blobs[:, 2:4]
    return np.hstack([corners - MARGIN * sizes, corners + (1 + MARGIN) * sizes])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bundle")
parser.add_argument("source", help="a camera's number, a video, a directory or a URL")
args = parser.parse_args()

with Recognizer.open(args.bundle) as recognizer, Source(args.source) as source:
    for frame in source:
        if frame.pixels is not None:
            boxes = detect_boxes(frame.pixels)
            for box, prediction in zip(
                boxes, recognizer.predict_boxes(frame.pixels, boxes), strict=True
            ):
                print(
                    frame.index,
                    box.round().astype(int).tolist(),
                    prediction.label or prediction.state,
                )
