"""Compare losses on your own images, and print the `edgeosr train` command to use.

Each trial leaves a quarter of your classes out as unknowns, trains on the rest with each loss, and
evaluates clean and corrupted held-out images. The metric is OSCR, which counts both wrong labels
and accepted unknowns.
"""

import argparse
import shlex
from functools import partial
from pathlib import Path

import numpy as np

from corruptions import corrupt_frames
from edgeosr import InputError, OpenSetClassifier
from edgeosr.imaging.image_files import read_crop, read_valid_files
from edgeosr.openset.metrics import compute_metrics
from edgeosr.openset.samples import select_capped_rows
from edgeosr.openset.vectors import subsample_evenly
from edgeosr.train.checkpoints import load_network
from edgeosr.train.dataset import Dataset
from edgeosr.train.distributed import get_best_device
from edgeosr.train.image_set import ImageSet
from edgeosr.train.options import TrainOptions
from edgeosr.train.run import Run
from edgeosr.train.trainer import train
from papers import experiment
from papers.experiment import (
    Scores,
    format_difference,
    format_mean_and_std,
    get_column,
    is_significant,
)
from papers.splits import link_images

DEFAULT_LOSS = "center"
CANDIDATES = ("none", "arcface", "center,cosface", "center,pfdl,ardl", "center,dfdl,ordl")
FOLD_COUNT = 4
MAX_TEST_IMAGES = 1000


def evaluate_run(directory: Path, unknown_paths: list[Path]) -> Scores:
    run = Run.read(directory)
    network = load_network(directory, run).to(get_best_device())
    held_out = np.array(run.folds) == 0
    if not held_out.any():
        raise InputError("No image could be held out. Add more varied images to DATA.")
    with ImageSet(directory, run.preprocessing) as image_set:
        rows = select_capped_rows(image_set.labels, held_out)
        fit_rows, test_rows = (
            rows[~held_out[rows]],
            subsample_evenly(rows[held_out[rows]], MAX_TEST_IMAGES),
        )
        features = network.infer(image_set.iter_crops(fit_rows, "Fitting")).features
        classifier = OpenSetClassifier.fit(features, image_set.labels[fit_rows])
        frames, true_labels = (
            list(image_set.iter_crops(test_rows, "Reading")),
            list(image_set.labels[test_rows]),
        )
    read = partial(read_crop, preprocessing=run.preprocessing)
    paths = subsample_evenly(np.array(unknown_paths), MAX_TEST_IMAGES).tolist()
    frames += [crop for _, crop in read_valid_files(paths, read, "Reading")]
    true_labels += [None] * (len(frames) - len(true_labels))
    scores = {
        kind: compute_metrics(true_labels, classifier.predict(network.infer(inputs).features)).oscr
        for kind, inputs in (("clean", frames), ("corrupted", corrupt_frames(frames)))
    }
    return scores | {"both": np.mean(list(scores.values())), "kept": float(run.is_fine_tuned)}


def recommend_loss(results: dict[str, list[Scores]]) -> str:
    """Print the table, and return the loss with the best significant gain, or the default."""
    gains = {
        loss_name: get_column(results[loss_name], "both")
        - get_column(results[DEFAULT_LOSS], "both")
        for loss_name in results
    }
    rows = [
        [
            losses,
            *(
                format_mean_and_std(get_column(trial_scores, kind), 3)
                for kind in ("clean", "corrupted")
            ),
            "" if losses == DEFAULT_LOSS else format_difference(gains[losses], 3),
            f"{get_column(trial_scores, 'kept').sum():.0f} of {len(trial_scores)}",
        ]
        for losses, trial_scores in results.items()
    ]
    header = ["--loss", "clean", "corrupted", f"against {DEFAULT_LOSS}", "training kept"]
    experiment.print_table(header, rows)
    winners = [losses for losses, gain in gains.items() if gain.mean() > 0 and is_significant(gain)]
    return max(winners, key=lambda losses: gains[losses].mean(), default=DEFAULT_LOSS)


def parse_arguments() -> argparse.Namespace:
    parser = experiment.create_parser(
        __doc__, trials=FOLD_COUNT, data="one subdirectory for each class"
    )
    parser.add_argument("--losses", nargs="+", default=CANDIDATES, help="default: %(default)s")
    parser.add_argument("--backbone", help="as for `edgeosr train`")
    parser.add_argument("--size", type=int, help="as for `edgeosr train`")
    parser.add_argument("--epochs", type=int, help="as for `edgeosr train`")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    overrides = {key: vars(args)[key] for key in ("backbone", "size", "epochs") if vars(args)[key]}
    flags = [argument for key, value in overrides.items() for argument in (f"--{key}", str(value))]
    options = {
        losses: TrainOptions(losses=tuple(set(losses.split(",")) - {"none"}), **overrides)
        for losses in (DEFAULT_LOSS, *args.losses)
    }
    dataset = Dataset.from_directory(args.data, None, own_model=False)
    classes = sorted(set(dataset.images.values()))
    if len(classes) < 3:
        raise InputError(
            f"DATA needs 3 or more classes; got {len(classes)}. Keep the default loss."
        )
    # Keyed by the images and options, so that a change to either invalidates the cached scores.
    name = "-".join([dataset.compute_fingerprint()[:12], *flags]).replace("/", "-")
    work_directory, fold_count = args.work / f"choose-losses-{name}", min(FOLD_COUNT, len(classes))

    def measure_loss(losses: str, trial: int, checkpoint: Path) -> Scores:
        unknown_classes = np.random.default_rng(trial // fold_count).permutation(classes)[
            trial % fold_count :: fold_count
        ]
        known = {path: name for path, name in dataset.images.items() if name not in unknown_classes}
        directory = link_images(known, work_directory / f"known-{trial}")
        run = train(directory, checkpoint.with_suffix(".run"), options[losses])
        return evaluate_run(run, [path for path in dataset.images if path not in known])

    results = {
        losses: experiment.run_trials(
            work_directory / losses, args.trials, partial(measure_loss, losses)
        )
        for losses in options
    }
    argv = ["edgeosr", "train", str(args.data), *flags, "--loss", recommend_loss(results)]
    print(f"\n{shlex.join(argv)}")


if __name__ == "__main__":
    experiment.run_script(main)
