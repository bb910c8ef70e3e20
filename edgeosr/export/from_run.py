"""Exporting a run of `edgeosr train`."""

from pathlib import Path

import numpy as np

from edgeosr.errors import EdgeOSRError
from edgeosr.export.bundling import resolve_destination
from edgeosr.export.locator import convert_locator
from edgeosr.export.options import ExportOptions
from edgeosr.export.pipeline import SourceModel, export_source_model
from edgeosr.export.torch_graph import convert_to_onnx
from edgeosr.openset.folds import NEVER_HELD_OUT
from edgeosr.progress import log
from edgeosr.train.checkpoints import load_locator, load_network
from edgeosr.train.image_set import ImageSet
from edgeosr.train.run import Run
from edgeosr.train.torch_engine import TorchEngine


def export_run(
    run_directory: Path, out: Path | None = None, options: ExportOptions | None = None
) -> Path:
    """Export a run, and return the bundle directory.

    Args:
        run_directory: The directory that `train` returned.
        out: The bundle directory. The default is named after the run, in the working directory. An
            existing bundle is replaced, and its registered classes are migrated.
        options: The default is `ExportOptions()`.

    Raises:
        EdgeOSRError: The run is unfinished or damaged, or the exported model fails a check.
    """
    run_directory = Path(run_directory)
    run = Run.read(run_directory)
    if run.outcome is None:
        raise EdgeOSRError(
            f"{run_directory} is unfinished. Repeat its `edgeosr train` command to resume."
        )
    bundle = resolve_destination(out, run_directory)
    network = load_network(run_directory, run)
    log.info("Converting to ONNX.")
    graph = convert_to_onnx(network, network.size)
    source = SourceModel(
        run.backbone,
        graph,
        TorchEngine(network),
        run.classes,
        run.compute_weights_hash(run_directory),
        convert_locator(load_locator(run_directory, run.locator_size))
        if run.locator_size
        else None,
        run.locator_size,
    )
    folds = np.array(run.folds)
    if run.is_fine_tuned:
        # The network was trained on the other folds, so they cannot calibrate the threshold.
        folds[folds != 0] = NEVER_HELD_OUT
    with ImageSet(run_directory, run.preprocessing) as images:
        export_source_model(source, images, folds, bundle, options or ExportOptions())
    return bundle
