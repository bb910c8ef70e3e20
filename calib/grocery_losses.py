"""Train the default backbone on the grocery images with each loss, export it, and test it.

This reads the test images: use it to report. To choose a loss, run choose_losses.py.
"""

from functools import partial
from pathlib import Path

from corruptions import corrupt_frames
from edgeosr import Recognizer
from edgeosr.export.from_run import export_run
from edgeosr.imaging.dataset_directories import list_labeled_images
from edgeosr.imaging.image_files import read_crop
from edgeosr.openset.metrics import compute_metrics
from edgeosr.train.options import DIVERSITY_LOSSES, MARGIN_LOSSES, TrainOptions
from edgeosr.train.run import Run
from edgeosr.train.trainer import train
from papers import experiment
from papers.experiment import Scores, format_mean_and_std, get_column
from papers.splits import link_classes, read_known_classes

EPOCHS = TrainOptions().recipe.epochs
LOSSES = ("center", "none", *MARGIN_LOSSES, *(f"center,{name}" for name in DIVERSITY_LOSSES))
METRICS = ("clean AUROC", "corrupted AUROC", "clean accuracy", "corrupted accuracy")


def main() -> None:
    full_help = f"{EPOCHS} epochs and all test images, and not half of each"
    args = experiment.create_parser(__doc__, full=full_help, trials=1).parse_args()
    work_directory, step = args.work / f"grocery-losses{'-full' * args.full}", 1 if args.full else 2
    test = list(list_labeled_images(args.data / "grocery" / "test", ()).items())[::step]

    def measure_loss(losses: str, trial: int, checkpoint: Path) -> Scores:
        known = read_known_classes(args.data, "grocery", trial)
        image_directory = link_classes(
            args.data / "grocery" / "train", known, work_directory / f"known-{trial}"
        )
        names = tuple(set(losses.split(",")) - {"none"})
        options = TrainOptions(epochs=EPOCHS // step, losses=names)
        run = train(image_directory, checkpoint.with_suffix(".run"), options)
        true_labels = [name if name in known else None for _, name in test]
        scores = {"kept": float(Run.read(run).is_fine_tuned)}
        with Recognizer.open(export_run(run, checkpoint.with_suffix(".bundle"))) as recognizer:
            crops = [read_crop(path, recognizer.manifest.preprocessing) for path, _ in test]
            for kind, frames in (("clean", crops), ("corrupted", corrupt_frames(crops))):
                metrics = compute_metrics(true_labels, recognizer.predict_batch(frames))
                scores[f"{kind} AUROC"] = metrics.auroc
                scores[f"{kind} accuracy"] = metrics.closed_set_accuracy
        return scores

    rows = []
    for losses in LOSSES:
        trial_scores = experiment.run_trials(
            work_directory / losses, args.trials, partial(measure_loss, losses)
        )
        note = "" if get_column(trial_scores, "kept").all() else " (training was not kept)"
        rows.append(
            [
                losses + note,
                *(format_mean_and_std(get_column(trial_scores, metric), 3) for metric in METRICS),
            ]
        )
    experiment.print_table(["--loss", *METRICS], rows)


if __name__ == "__main__":
    experiment.run_script(main)
