"""Your own camera loop: print each change of what is in view."""

import argparse

import cv2

from edgeosr import Recognizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bundle")
parser.add_argument("source", help="a camera's number, or a video file")
args = parser.parse_args()

camera = cv2.VideoCapture(int(args.source) if args.source.isdecimal() else args.source)
if not camera.isOpened():
    raise SystemExit(f"Cannot open the source {args.source}.")
with Recognizer.open(args.bundle) as recognizer:
    last_label = None
    while (frame := camera.read()[1]) is not None:
        prediction = recognizer.predict(frame)
        label = prediction.label or prediction.state
        if label != last_label:
            print(last_label := label)
