"""Whole commands, each from the start of its process."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from edgeosr.engines.onnx_runtime import resolve_thread_count
from edgeosr.train.checkpoints import load_network
from edgeosr.train.distributed import join_process_group
from edgeosr.train.fine_tuning import fine_tune
from edgeosr.train.image_set import ImageSet
from edgeosr.train.memory import retain_freed_memory
from edgeosr.train.network import move_to_best_device
from edgeosr.train.options import TrainOptions
from edgeosr.train.run import Run
from papers.splits import link_images
from recognition.peer import train_plain_network
from speed import peers
from speed.inputs import FULL_HD, Inputs
from speed.timing import CLI_CODE, Comparison, run_edgeosr, run_python, time_interleaved

_PEER_CODE = """
import sys, cv2
from pathlib import Path
from speed import peers
decide = peers.{}
for path in Path(sys.argv[1]).iterdir():
    decide(cv2.imread(path))
"""
_LARGE_IMAGE_COUNT, _TRAINING_IMAGE_COUNT = 100, 320


def measure_large_images(inputs: Inputs) -> Iterator[Comparison]:
    directory, model = (
        inputs.get_image_directory(_LARGE_IMAGE_COUNT, (4000, 3000)),
        str(inputs.get_tuned_model()),
    )
    tuned = (
        f"create_hand_tuned_pipeline({model!r}, {name!r}, 48, {resolve_thread_count()})"
        for name in peers.ENGINES
    )
    ours, *peer_times = time_interleaved(
        partial(run_edgeosr, "predict", directory, "--bundle", inputs.bundle),
        *(partial(run_python, _PEER_CODE.format(pipeline), directory) for pipeline in tuned),
    )
    operation = f"`predict` on {_LARGE_IMAGE_COUNT} JPEGs of 12 megapixels"
    yield Comparison(operation, "hand-tuned, with `cv2.imread`", ours, min(peer_times), "s", 3)


def measure_startup(inputs: Inputs) -> Iterator[Comparison]:
    directory, memory = inputs.get_image_directory(1, FULL_HD), {}
    peer = _PEER_CODE.format(f"create_pytorch_ood_pipeline(48, {resolve_thread_count()})")
    times = time_interleaved(
        lambda: memory.update(
            ours=run_python(CLI_CODE, "predict", directory, "--bundle", inputs.bundle)
        ),
        lambda: memory.update(peer=run_python(peer, directory)),
    )
    yield Comparison("process start to first decision", "PyTorch with pytorch-ood", *times, "s", 10)
    yield Comparison("peak memory", "PyTorch with pytorch-ood", *memory.values(), "MB", 5)


def measure_registration(inputs: Inputs) -> Iterator[Comparison]:
    directory, bundle = (
        inputs.get_image_directory(10, FULL_HD),
        inputs.copy_to_temporary(inputs.get_synthetic_bundle(1000)),
    )
    names = iter("abcde")
    times = time_interleaved(
        lambda: run_edgeosr("register-class", next(names), directory, "--yes", "--bundle", bundle),
        partial(run_edgeosr, "predict", directory, "--bundle", bundle),
        rounds=5,
    )
    operation = "`register-class`, 10 images, 1,000 classes stored"
    yield Comparison(operation, "`predict` on them", *times, "s", 1 / 2)


def measure_training(inputs: Inputs) -> Iterator[Comparison]:
    directory = inputs.get_trained_path("default.run")
    run, files = Run.read(directory), sorted(inputs.trial.train.glob("*/*"))
    rows = np.linspace(0, len(files) - 1, _TRAINING_IMAGE_COUNT, dtype=int)

    def train_one_epoch() -> None:
        network = move_to_best_device(load_network(directory, run))
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            ImageSet(directory, network.preprocessing) as image_set,
            retain_freed_memory(),
            join_process_group() as context,
        ):
            fine_tune(
                network,
                image_set,
                rows,
                TrainOptions(epochs=1),
                Path(temporary_directory, "state"),
                context,
            )

    labels_by_path = {files[row]: files[row].parent.name for row in rows}
    data = inputs.get_or_create("training", partial(link_images, labels_by_path))
    plain = partial(train_plain_network, run.backbone, data, run.preprocessing.size, 1)
    operation = f"`train`, an epoch of {_TRAINING_IMAGE_COUNT} images"
    yield Comparison(
        operation,
        "a plain PyTorch loop",
        *time_interleaved(train_one_epoch, plain, rounds=1),
        "s",
        2,
    )
