"""Cost at a typical size and at ten times that. A tiny network exposes the other costs."""

import shutil
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from edgeosr import Recognizer
from edgeosr.bundle.inbox import MAX_INBOX_SIZE, Inbox
from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.dataset_directories import list_labeled_images
from papers.splits import link_images
from speed.inputs import Inputs
from speed.timing import CLI_CODE, Comparison, measure_frame_times, run_python


def measure_many_images(inputs: Inputs) -> Iterator[Comparison]:
    labeled_paths, costs_by_command = (
        list(list_labeled_images(inputs.data / "cifar10" / "train", ()).items()),
        {},
    )
    for count in (50_000, 5_000):
        labels_by_path = dict(labeled_paths[:: len(labeled_paths) // count])
        data = inputs.get_or_create(f"cifar10-{count}", partial(link_images, labels_by_path))
        shutil.rmtree(out := data.with_name("made"), ignore_errors=True)
        tiny_network_flags, bundle = (
            ("--backbone", "lenet5", "--size", 16, "--epochs", 1),
            out / "bundle",
        )
        for argv in (
            ("train", data, "--out", out / "run", *tiny_network_flags),
            ("export", out / "run", "--out", bundle, "--engine", "fp32"),
            ("predict", data, "--bundle", bundle),
            ("eval", data, "--bundle", bundle, "--report", out / "report.html"),
        ):
            costs_by_command.setdefault(argv[0], []).append(_measure_command(*argv))
    for name, costs in costs_by_command.items():
        yield from _compare_costs(f"`{name}`, 50,000 images", "5,000", costs)


def measure_full_inbox(inputs: Inputs) -> Iterator[Comparison]:
    bundle, costs = inputs.copy_to_temporary(inputs.bundle), []
    model, jpeg = (
        Recognizer.open(bundle).manifest.model_sha256,
        encode_image(np.zeros((8, 8, 3), "u1")),
    )
    features = np.random.default_rng(0).normal(size=(MAX_INBOX_SIZE, 512))
    for part in np.split(features, [MAX_INBOX_SIZE // 10]):
        for feature in part:
            Inbox(bundle).add(jpeg, feature, model, 0, MAX_INBOX_SIZE)
        costs.insert(0, _measure_command("inbox", "list", "--bundle", bundle))
    yield from _compare_costs("`inbox list`, 5,000 crops", "500", costs)


def measure_large_frames(inputs: Inputs) -> Iterator[Comparison]:
    predict, times = Recognizer.open(inputs.bundle).predict, []
    for size in ((3840, 2160), (1280, 720)):
        times += measure_frame_times({"ours": predict}, inputs.create_frames(8, size)).values()
    yield Comparison("a 4K frame", "720p", *times, "ms")


def _measure_command(*argv: object) -> tuple[float, float]:
    start = time.perf_counter()
    memory = run_python(CLI_CODE, *argv)
    return time.perf_counter() - start, memory


def _compare_costs(
    large: str, small: str, costs: list[tuple[float, float]]
) -> Iterator[Comparison]:
    for unit, values in zip(("s", "MB"), zip(*costs, strict=True), strict=True):
        yield Comparison(large, small, *values, unit)
