"""The speed of `run` on a 1080p belt with 10 items in view, against a peer and against decoding.

The peer is OpenCV's MOG2 background subtraction on a reduced frame, and ResNet-18 in INT8 on every
box, with the faster of its engines. Its weights are random, which does not change its time.

Run from the project's root, with the image sets in EDGEOSR_DATA and a locating bundle:

    PYTHONPATH=calib:runtime python -m items.speed BUNDLE
"""

import argparse
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from edgeosr import Recognizer, Source, Steadiness
from edgeosr.files import write_atomically
from edgeosr.pipeline.item_stages import ItemStages, classify_views
from edgeosr.video.sources import Frame
from items.rendered_belt import load_sprites, render_belt, write_h264
from speed.peers import ENGINES, Pipeline, create_hand_tuned_pipeline
from speed.timing import run_edgeosr

_PEER_SCALE = 4
# Half the area of the smallest item, in pixels of the reduced frame.
_PEER_MIN_AREA = 300
_ROUND_COUNT = 3
# Each pipeline takes this many frames at a time, so that the machine's load affects all equally.
_BLOCK_FRAMES = 30


class SubtractionPeer:
    """Classifies every foreground region of every frame.

    Attributes:
        box_count: The number of boxes classified so far.
    """

    def __init__(self, classify: Pipeline) -> None:
        self._classify, self._subtractor = classify, cv2.createBackgroundSubtractorMOG2()
        self.box_count = 0

    def __call__(self, frame: Frame) -> None:
        image = cv2.resize(frame.pixels, None, fx=1 / _PEER_SCALE, fy=1 / _PEER_SCALE)
        is_foreground = (self._subtractor.apply(image) == 255).view(np.uint8)
        mask = cv2.morphologyEx(is_foreground, cv2.MORPH_OPEN, None)
        for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            if cv2.contourArea(contour) >= _PEER_MIN_AREA:
                left, top, width, height = (_PEER_SCALE * x for x in cv2.boundingRect(contour))
                self._classify(frame.pixels[top : top + height, left : left + width])
                self.box_count += 1


def create_item_pipeline(recognizer: Recognizer, source: Source) -> Callable[[Frame], object]:
    """Return the camera loop's work for one decoded frame."""
    stages, model = ItemStages(source, Steadiness(), None, None), recognizer.model
    return lambda frame: stages.process_frame(
        frame, classify_views(stages.crop_views(frame, model), model)
    )


def prepare_inputs(args: argparse.Namespace, fruits: Path) -> tuple[Path, Path]:
    """Return the video and the peer's model, which are created once in `args.work`."""
    args.work.mkdir(parents=True, exist_ok=True)
    video, model = args.work / f"belt-{args.frames}.mp4", args.work / "resnet18-int8.onnx"
    if not video.exists():
        sprites = load_sprites(fruits)
        frames = render_belt(
            sprites, frame_size=(1920, 1080), item_count=args.frames, start_empty=False
        )
        write_h264((frame.image for frame in islice(frames, args.frames)), args.work / "new.mp4")
        (args.work / "new.mp4").rename(video)
    if not model.exists():
        from speed.peer_models import quantize_resnet18

        with write_atomically(model) as temporary_path:
            quantize_resnet18({}, sorted(fruits.glob("*/*"))[::100], temporary_path)
    return video, model


def report_processing(args: argparse.Namespace, video: Path, peer_model: Path) -> None:
    """Print the time per frame without decoding."""
    with Recognizer.open(args.bundle, threads=args.threads) as recognizer, Source(video) as source:
        class_count = len(recognizer.classes)
        peers = {
            f"peer, {engine}": SubtractionPeer(
                create_hand_tuned_pipeline(peer_model, engine, class_count, args.threads)
            )
            for engine in ENGINES
        }
        pipelines = {"edgeosr": create_item_pipeline(recognizer, source), **peers}
        seconds, frames, frame_count = Counter(), iter(source), 0
        while block := list(islice(frames, _BLOCK_FRAMES)):
            frame_count += len(block)
            for name, process_frame in pipelines.items():
                # The decoder fills its queue, and the last engine's threads stop spinning.
                time.sleep(0.1)
                start = time.perf_counter()
                for frame in block:
                    process_frame(frame)
                seconds[name] += time.perf_counter() - start
    for name in pipelines:
        boxes = f", {peers[name].box_count / frame_count:.1f} boxes" if name in peers else ""
        print(f"{name:20} {1000 * seconds[name] / frame_count:6.2f} ms a frame{boxes}")
    ratio = min(seconds[name] for name in peers) / seconds["edgeosr"]
    print(f"frame rate without decoding: {ratio:.1f} times the peer's (target: at least 5)")


def report_total(args: argparse.Namespace, video: Path) -> None:
    """Print the time per frame of `edgeosr run` and of decoding alone, both without start-up."""
    times = np.empty((_ROUND_COUNT, 2))
    for row in times:
        capture, frame_count, start = cv2.VideoCapture(str(video)), 0, time.perf_counter()
        while capture.read()[0]:
            frame_count += 1
        row[0] = 1000 * (time.perf_counter() - start) / frame_count
        log = run_edgeosr("run", "--bundle", args.bundle, "--source", video, "--no-window")
        row[1] = 1000 / float(re.findall(r"frames at (\d+) a second", log)[0])
    decoding, total = np.median(times, axis=0)
    print(f"{'decoding alone':20} {decoding:6.2f} ms a frame")
    print(f"{'edgeosr run':20} {total:6.2f} ms a frame")
    print(f"time in all: {total / decoding:.2f} times that of decoding (target: at most 1.5)")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the camera loop on a 1080p belt.")
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--threads", type=int, default=2, help="for each network, without decoding")
    parser.add_argument("--work", type=Path, default=Path("experiments/items"))
    args = parser.parse_args()
    if "EDGEOSR_DATA" not in os.environ:
        parser.error("set EDGEOSR_DATA to the directory that contains fruits")
    video, peer_model = prepare_inputs(args, Path(os.environ["EDGEOSR_DATA"]) / "fruits/train")
    cv2.setNumThreads(1)
    report_processing(args, video, peer_model)
    report_total(args, video)


if __name__ == "__main__":
    main()
