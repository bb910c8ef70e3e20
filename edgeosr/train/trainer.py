"""`train`: from a dataset directory to a run directory."""

import itertools
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.files import is_absent_or_empty, write_atomically
from edgeosr.openset.samples import select_capped_rows
from edgeosr.openset.validation import validate_open_set
from edgeosr.progress import format_count, log
from edgeosr.train.backbones import create_initial_backbone
from edgeosr.train.checkpoints import load_network, save_network
from edgeosr.train.dataset import Dataset
from edgeosr.train.distributed import DistributedContext, join_process_group
from edgeosr.train.fine_tuning import fine_tune
from edgeosr.train.framing import select_framing
from edgeosr.train.image_set import ImageSet, store_images
from edgeosr.train.locator_stage import add_trained_locator
from edgeosr.train.losses.diversity import find_convolutions
from edgeosr.train.memory import retain_freed_memory
from edgeosr.train.network import Network, move_to_best_device
from edgeosr.train.options import TrainOptions
from edgeosr.train.run import (
    CHECKPOINT_FILE,
    INITIAL_WEIGHTS_FILE,
    RUN_FILE,
    TRAINED_WEIGHTS_FILE,
    Outcome,
    Run,
    is_run,
)
from edgeosr.train.selection import MIN_HELD_OUT_IMAGES, AcceptanceCriterion, interpolate_weights


def train(
    data: Path,
    out: Path | None = None,
    options: TrainOptions | None = None,
    held_out: Path | None = None,
) -> Path:
    """Train a network on `data`, and return the run directory.

    A call with the same images and options resumes an interrupted run. No other run is overwritten.
    Under `torchrun`, call this in every process, with a run directory that all of them can read.

    Args:
        data: A directory with one subdirectory of images per class, or a YOLO, COCO or Pascal
            VOC dataset.
        out: The run directory. The default is named after `data`, in the working directory.
        options: The default is `TrainOptions()`.
        held_out: Images for calibrating the threshold, in the layout of `data`. By default, groups
            of near-duplicates are held out from `data`. Required with `options.weights`.

    Raises:
        InputError: The dataset is invalid, or `out` exists and is not this run.
    """
    options, data = options or TrainOptions(), Path(data)
    with retain_freed_memory(), join_process_group() as context:
        if not context.is_primary:
            return _run_worker(context)
        dataset = Dataset.from_directory(
            data, held_out and Path(held_out), own_model=bool(options.weights)
        )
        weights_path = Path(options.weights) if options.weights else None
        fingerprint = dataset.compute_fingerprint(weights_path)
        run_directory = _resolve_run_directory(data, out and Path(out), options, fingerprint)
        if is_absent_or_empty(run_directory):
            _initialize_run(run_directory, dataset, options, fingerprint)
        _complete_run(run_directory, context)
        context.broadcast_run(run_directory, finished=True)
    return run_directory


def _resolve_run_directory(
    data: Path, out: Path | None, options: TrainOptions, fingerprint: str
) -> Path:
    """Return a directory that is absent, is empty, or holds a run of `options` and this dataset."""

    def is_usable(directory: Path) -> bool:
        if not is_run(directory):
            return is_absent_or_empty(directory)
        with suppress(EdgeOSRError):
            run = Run.read(directory)
            return (run.options, run.fingerprint) == (options, fingerprint)
        return False

    if out is None:
        name = data.resolve().name
        numbered_paths = (Path(f"{name}.run-{index}") for index in itertools.count(2))
        return next(filter(is_usable, itertools.chain([Path(f"{name}.run")], numbered_paths)))
    if not is_usable(out):
        cause = "holds a run of other images or options" if is_run(out) else "is not a run"
        raise InputError(f"{out} exists and {cause}. Choose another --out, or delete it first.")
    return out


def _initialize_run(
    run_directory: Path, dataset: Dataset, options: TrainOptions, fingerprint: str
) -> None:
    """Write an unfinished run with the images, their folds and the initial weights."""
    torch.manual_seed(options.seed)
    backbone = create_initial_backbone(options)
    if options.diversity_layer is not None:
        # Reject an invalid layer name before the images are read.
        find_convolutions(backbone.module, options.diversity_layer)
    network = move_to_best_device(Network(backbone, len(dataset.classes)))
    preprocessing = select_framing(network, dataset, options)
    with write_atomically(run_directory) as staging_directory:
        staging_directory.mkdir()
        store_images(staging_directory, dataset, preprocessing)
        with ImageSet(staging_directory, preprocessing) as images:
            log.info(
                "%s of %s; %s at %d pixels, on the %s.",
                format_count(len(images), "item" if preprocessing.locate else "image"),
                format_count(len(images.classes), "class"),
                backbone.name,
                network.size,
                "CPU" if network.device.type == "cpu" else "GPU",
            )
            crops = images.iter_crops(np.arange(len(images)), "Grouping near-duplicates")
            features = network.infer(crops).features
            folds = images.assign_folds(features, options.seed)
            rows = select_capped_rows(images.labels, folds == 0)
            validation_features = features[rows]
            if preprocessing.locate and options.epochs != 0:
                validation_features = network.infer(images.iter_validation_crops(rows)).features
        network.fit_classifier(features, images.class_indices)
        save_network(staging_directory / INITIAL_WEIGHTS_FILE, network)
        Run(
            options=options,
            backbone=backbone.name,
            preprocessing=preprocessing,
            classes=images.classes,
            fingerprint=fingerprint,
            initial_metrics=validate_open_set(
                validation_features, images.labels[rows], folds[rows] == 0, images.get_sizes(rows)
            ),
            outcome=None,
            folds=folds.tolist(),
            locator_size=add_trained_locator(staging_directory, dataset, options)
            if preprocessing.locate
            else None,
        ).write(staging_directory)


def _complete_run(run_directory: Path, context: DistributedContext) -> None:
    """Train the run unless it is finished, and record the outcome."""
    run = Run.read(run_directory)
    if run.outcome:
        log.info("%s is already trained on these images with these options.", run_directory)
        # `export` defaults to the most recently modified run.
        (run_directory / RUN_FILE).touch()
        return
    with ImageSet(run_directory, run.preprocessing) as images:
        outcome = _train_and_select(run_directory, run, images, context)
    replace(run, outcome=outcome).write(run_directory)
    (run_directory / CHECKPOINT_FILE).unlink(missing_ok=True)
    log.info("%s", outcome.reason)


def _run_worker(context: DistributedContext) -> Path:
    """On a rank other than 0, train if rank 0 requests it, and return the run directory."""
    run_directory, finished = context.receive_run()
    if finished:
        return run_directory
    if not is_run(run_directory):
        raise InputError(
            f"Rank {context.rank} cannot read {run_directory}. Set --out to a shared directory."
        )
    run = Run.read(run_directory)
    with ImageSet(run_directory, run.preprocessing) as images:
        network = move_to_best_device(load_network(run_directory, run))
        _train_network(network, run_directory, run, images, context)
    return context.receive_run()[0]


def _train_network(
    network: Network, run_directory: Path, run: Run, images: ImageSet, context: DistributedContext
) -> None:
    """Train `network` on all folds but 0. Rank 0 first starts the other ranks."""
    rows = np.flatnonzero(np.array(run.folds) != 0)
    if context.is_primary:
        log.info("Holding out %s for the threshold.", format_count(run.folds.count(0), "image"))
        context.broadcast_run(run_directory, finished=False)
    fine_tune(network, images, rows, run.options, run_directory / CHECKPOINT_FILE, context)


def _train_and_select(
    run_directory: Path, run: Run, images: ImageSet, context: DistributedContext
) -> Outcome:
    """Train the network, and save it unless the pretrained one is preferable on held-out images."""
    options, is_held_out = run.options, np.array(run.folds) == 0
    if options.epochs == 0:
        return Outcome(False, "Kept the pretrained backbone as it is.")
    network = move_to_best_device(load_network(run_directory, run))
    if not options.pretrained:
        _train_network(network, run_directory, run, images, context)
        save_network(run_directory / TRAINED_WEIGHTS_FILE, network)
        return Outcome(True, "Trained from random weights.")
    if is_held_out.sum() < MIN_HELD_OUT_IMAGES or not run.initial_metrics:
        return _keep_pretrained("too few classes or images to validate fine-tuning")
    criterion = AcceptanceCriterion.from_baseline(run.initial_metrics, len(run.classes))
    baseline = f"held-out {criterion.metric_name} {criterion.baseline:.3f}"
    if options.epochs is None and not criterion.is_attainable:
        return _keep_pretrained(f"it leaves training nothing to gain ({baseline})")
    _train_network(network, run_directory, run, images, context)
    interpolate_weights(network, load_network(run_directory, run), len(run.classes))
    rows = select_capped_rows(images.labels, is_held_out)
    features = network.infer(images.iter_validation_crops(rows)).features
    metrics = validate_open_set(
        features, images.labels[rows], is_held_out[rows], images.get_sizes(rows)
    )
    if metrics is None:
        return _keep_pretrained("training gave all classes the same appearance")
    comparison = f"{baseline} before, {criterion.get_metric(metrics):.3f} after"
    if not criterion.is_met_by(metrics):
        return _keep_pretrained(f"training gave no clear gain ({comparison})")
    save_network(run_directory / TRAINED_WEIGHTS_FILE, network)
    return Outcome(True, f"Kept the fine-tuned network ({comparison}).")


def _keep_pretrained(reason: str) -> Outcome:
    return Outcome(False, f"Kept the pretrained backbone: {reason}.")
