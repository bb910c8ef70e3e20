"""The `predict` command."""

import argparse
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeosr.cli.arguments import (
    Commands,
    add_command,
    add_json_option,
    add_recognizer_options,
    open_recognizer,
)
from edgeosr.cli.terminal import describe_prediction, print_json
from edgeosr.errors import InputError
from edgeosr.imaging.image_files import (
    decode_crop,
    expand_image_paths,
    read_file,
    read_files,
    read_image,
)
from edgeosr.openset.predictions import FAULT, Prediction
from edgeosr.pipeline.scenes import PREDICTION_KEYS, encode_item
from edgeosr.progress import format_count, log
from edgeosr.recognition.locating import describe_frame
from edgeosr.recognition.recognizer import Recognizer

_BATCH_SIZE = 32


class _Result(NamedTuple):
    """The result for one image. `items` has each box with its prediction, if there is a locator."""

    path: Path
    prediction: Prediction
    error: InputError | None = None
    items: list[tuple[np.ndarray, Prediction]] | None = None


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "predict", predict_images)
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="images or directories")
    add_recognizer_options(parser)
    add_json_option(parser)


def predict_images(args: argparse.Namespace) -> int:
    """Classify the item or items in each image, or report them as unknown."""
    paths = expand_image_paths(args.paths)
    exit_status = 0
    with open_recognizer(args) as recognizer:
        is_locating = recognizer.manifest.preprocessing.locate
        for result in (_predict_items if is_locating else _predict_frames)(paths, recognizer):
            if args.json:
                print_json(_encode_result(result))
            if result.error:
                log.error("error: %s", result.error)
                exit_status = 1
            elif not args.json:
                print(_describe_result(result))
        if not exit_status:
            log.info(
                "Classified %s with %s.", format_count(len(paths), "image"), recognizer.backend
            )
    return exit_status


def _encode_result(result: _Result) -> dict[str, Any]:
    record = {"path": str(result.path), **PREDICTION_KEYS.encode(result.prediction)}
    if result.items is not None:
        record["items"] = [encode_item(*item) for item in result.items]
    return record


def _describe_result(result: _Result) -> str:
    lines = [
        f"{result.path}: {describe_prediction(prediction)} at {','.join(f'{x:.0f}' for x in box)}"
        for box, prediction in result.items or ()
    ]
    return "\n".join(lines) or f"{result.path}: {describe_prediction(result.prediction)}"


def _predict_items(paths: Sequence[Path], recognizer: Recognizer) -> Iterator[_Result]:
    # One image at a time: unlike crops, whole photographs are too large to read ahead.
    for path in paths:
        try:
            frame = read_image(path)
        except InputError as error:
            yield _Result(path, FAULT, error, [])
            continue
        prediction, items = describe_frame(recognizer.model, frame)
        yield _Result(path, prediction, items=items)


def _predict_frames(paths: Sequence[Path], recognizer: Recognizer) -> Iterator[_Result]:
    preprocessing = recognizer.manifest.preprocessing

    def read_image_crop(path: Path) -> np.ndarray:
        return decode_crop(read_file(path), path, preprocessing)

    return _predict_in_batches(read_files(paths, read_image_crop), recognizer)


def _predict_in_batches(
    crops: Iterator[tuple[Path, np.ndarray | InputError]], recognizer: Recognizer
) -> Iterator[_Result]:
    while batch := list(islice(crops, _BATCH_SIZE)):
        readable_crops = {path: crop for path, crop in batch if isinstance(crop, np.ndarray)}
        try:
            predictions = dict(
                zip(readable_crops, recognizer.predict_batch(readable_crops.values()), strict=True)
            )
        except InputError:
            # Retry one at a time, to yield the earlier results and name the invalid image.
            predictions = {}
        for path, crop in batch:
            if isinstance(crop, InputError):
                yield _Result(path, FAULT, crop)
                continue
            try:
                yield _Result(path, predictions.get(path) or recognizer.predict(crop))
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
