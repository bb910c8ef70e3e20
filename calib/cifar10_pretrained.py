"""The center-loss paper's CIFAR-10 trials, through `train` and `export` from pretrained weights."""

from pathlib import Path

from edgeosr import Recognizer
from edgeosr.export.from_run import export_run
from edgeosr.recognition.evaluation import evaluate_dataset
from edgeosr.train.options import TrainOptions
from edgeosr.train.trainer import train
from papers import experiment
from papers.experiment import Scores, format_mean_and_std, get_column
from papers.splits import link_classes, read_known_classes

PUBLISHED_SCORES = 0.715


def main() -> None:
    full_help = (
        "all images at the default size and epochs, and not 600 a class, 128 px and 3 epochs"
    )
    parser = experiment.create_parser(__doc__, full=full_help, trials=5)
    default_backbone = TrainOptions().recipe.backbone
    parser.add_argument("--backbone", default=default_backbone, help="default: %(default)s")
    args = parser.parse_args()
    size, epochs, max_count = (None, None, None) if args.full else (128, 3, 600)
    options, cifar = TrainOptions(args.backbone, size, epochs), args.data / "cifar10"
    work_directory = args.work / f"cifar10-pretrained{'-full' * args.full}"

    class_names = [directory.name for directory in (cifar / "test").iterdir() if directory.is_dir()]
    test = link_classes(cifar / "test", class_names, work_directory / "test", max_count)

    def measure(trial: int, checkpoint: Path) -> Scores:
        known = read_known_classes(args.data, "cifar10", trial)
        image_directory = link_classes(
            cifar / "train", known, work_directory / f"known-{trial}", max_count
        )
        # Named after the classes, so that two trials with the same ones are trained once.
        run = train(image_directory, checkpoint.with_name("-".join([*known, "run"])), options)
        with Recognizer.open(export_run(run, checkpoint.with_suffix(".bundle"))) as recognizer:
            return vars(evaluate_dataset(recognizer, test).metrics)

    trial_scores = experiment.run_trials(
        work_directory / args.backbone / "trial", args.trials, measure
    )
    metrics = ("macro_f1", "auroc", "closed_set_accuracy", "false_reject_rate")
    experiment.print_table(
        ["cifar10", "paper", "macro-F1", "AUROC", "accuracy", "false rejects"],
        [
            [
                args.backbone,
                str(PUBLISHED_SCORES),
                *(format_mean_and_std(get_column(trial_scores, metric), 3) for metric in metrics),
            ]
        ],
    )


if __name__ == "__main__":
    experiment.run_script(main)
