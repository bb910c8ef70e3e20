"""Verifying a bundle's engine against images and against the run that it was exported from."""

import importlib.util
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from edgeosr.bundle.stored_model import StoredModel
from edgeosr.engines.base import Engine
from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.imaging.image_files import read_crop, read_valid_files
from edgeosr.progress import log
from edgeosr.train.run import Run, is_run


def find_source_run(stored_model: StoredModel, requested_directory: Path | None) -> Path | None:
    """Return the run directory whose weights are in the bundle, or None.

    Args:
        stored_model: The bundle's model.
        requested_directory: The run to check. If None, the working directory is searched,
            provided that torch is installed.

    Raises:
        InputError: The bundle was not exported from `requested_directory`.
    """

    def has_same_weights(run_directory: Path) -> bool:
        try:
            weights_sha256 = Run.read(run_directory).compute_weights_hash(run_directory)
        except (EdgeOSRError, OSError):
            if requested_directory:
                raise
            return False
        return weights_sha256 == stored_model.manifest.weights_sha256

    if requested_directory and not has_same_weights(requested_directory):
        raise InputError(
            f"{stored_model.bundle} was not exported from {requested_directory}. Set --run to "
            "the run that it was exported from."
        )
    if requested_directory or not importlib.util.find_spec("torch"):
        return requested_directory
    if run_directory := next(filter(has_same_weights, filter(is_run, Path().iterdir())), None):
        log.info("Using the run %s.", run_directory)
    return run_directory


def load_reference_engine(run_directory: Path) -> Engine:
    """Return the run's PyTorch network as an engine."""
    from edgeosr.train.checkpoints import load_network
    from edgeosr.train.torch_engine import TorchEngine

    return TorchEngine(load_network(run_directory, Run.read(run_directory)))


def iter_verification_crops(
    stored_model: StoredModel, image_paths: Sequence[Path], run_directory: Path | None
) -> Iterator[np.ndarray]:
    """Yield the crops of `image_paths` or, if it is empty, of the run's held-out images."""
    read_image_crop = partial(read_crop, preprocessing=stored_model.manifest.preprocessing)
    yield from (crop for _, crop in read_valid_files(image_paths, read_image_crop, "Comparing"))
    if run_directory and not image_paths:
        from edgeosr.train.image_set import ImageSet

        run = Run.read(run_directory)
        with ImageSet(run_directory, run.preprocessing) as images:
            yield from images.iter_crops(np.flatnonzero(np.array(run.folds) == 0), "Comparing")
