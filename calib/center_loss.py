"""The center-loss paper's Table 2, from scratch: each rule, with and without center loss."""

from functools import partial
from pathlib import Path

import numpy as np
import timm
from torch import nn

from papers import experiment
from papers.datasets import load_split
from papers.experiment import Scores, format_difference, format_mean_and_std, get_column
from papers.fitting import Schedule, create_shift_augmentation, fit
from papers.open_set import (
    OPENMAX,
    OUR_RULE,
    PAPER_RULE,
    RECALIBRATED,
    SOFTMAX,
    evaluate_rules,
)
from papers.splits import read_known_classes

HELD_OUT_COUNT = 1000
# A multiple of the feature dimension, so that each class's covariance has full rank.
MAX_GAUSSIAN_SAMPLES = 15_000
# The network's width and the steps that two cores can afford.
BUDGETS = {"mnist": (16, 2000), "svhn": (32, 3000), "cifar10": (32, 3000)}
# Kanaoka et al., Table 2. Its baselines have no center loss.
PUBLISHED_SCORES = {
    (SOFTMAX, "none"): {"mnist": 0.768, "svhn": 0.725, "cifar10": 0.600},
    (OPENMAX, "none"): {"mnist": 0.798, "svhn": 0.737, "cifar10": 0.623},
    (PAPER_RULE, "center"): {"mnist": 0.901, "svhn": 0.780, "cifar10": 0.715},
}


def create_small_network(channels: int, width: int) -> nn.Module:
    """Return a network of six convolutions and a 512-d feature layer."""

    def create_block(
        in_channels: int, out_channels: int, kernel: int = 3, *, pool: bool = False
    ) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2, bias=False),
            nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
        )

    layers = []
    for out_channels in (width, 2 * width, 4 * width):
        layers += [
            create_block(channels, out_channels, pool=True),
            create_block(out_channels, out_channels),
        ]
        channels = out_channels
    return nn.Sequential(
        *layers, create_block(channels, 512, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )


def print_results(name: str, results: dict[str, list[Scores]]) -> None:
    rows = []
    for rule in (SOFTMAX, OPENMAX, PAPER_RULE, RECALIBRATED, OUR_RULE):
        for losses, trial_scores in results.items():
            f1, auroc, rejects = (
                get_column(trial_scores, f"{rule}: {metric}")
                for metric in ("macro_f1", "auroc", "false_reject_rate")
            )
            paper = (
                f"{PUBLISHED_SCORES[rule, losses][name]:.3f}"
                if (rule, losses) in PUBLISHED_SCORES
                else ""
            )
            cells = format_mean_and_std(f1, 3), f"{auroc.mean():.3f}", f"{rejects.mean():.1%}"
            rows.append([rule, losses, paper, *cells])
    experiment.print_table([name, "loss", "paper", "macro-F1", "AUROC", "false rejects"], rows)
    print()
    for rule in (PAPER_RULE, OUR_RULE):
        baseline, centered = (
            get_column(trial_scores, f"{rule}: macro_f1") for trial_scores in results.values()
        )
        print(f"Center loss, with {rule}: {format_difference(centered - baseline, 3)}.")


def main() -> None:
    parser = experiment.create_parser(
        __doc__, full="the paper's ResNet-34 and 300 epochs", trials=5
    )
    parser.add_argument("set", choices=BUDGETS)
    args = parser.parse_args()
    training, test = (load_split(args.data, args.set, split) for split in ("train", "test"))
    channels, (width, steps) = training.images.shape[3], BUDGETS[args.set]

    def measure(losses: str, trial: int, checkpoint: Path) -> Scores:
        is_known = np.isin(training.labels, read_known_classes(args.data, args.set, trial))
        known = training[is_known].shuffle(trial)
        held_out, training_subset = known[:HELD_OUT_COUNT], known[HELD_OUT_COUNT:]
        backbone, schedule = (
            partial(create_small_network, channels, width),
            Schedule(steps, 64, 0.004),
        )
        if args.full:
            backbone = partial(timm.create_model, "resnet34", num_classes=0, in_chans=channels)
            schedule = Schedule(300 * (len(training_subset) // 128), 128, 0.001)
        model = fit(
            backbone,
            training_subset,
            schedule,
            checkpoint,
            seed=trial,
            losses=losses,
            augment=create_shift_augmentation(2, mirror=args.set == "cifar10"),
            synthetic_classes=args.set == "mnist" and not args.full,
        )
        gaussian_subset = training_subset if args.full else training_subset[:MAX_GAUSSIAN_SAMPLES]
        return evaluate_rules(model, gaussian_subset, held_out, test)

    work_directory = args.work / f"center-loss-{args.set}{'-full' * args.full}"
    results = {
        losses: experiment.run_trials(
            work_directory / losses, args.trials, partial(measure, losses)
        )
        for losses in ("none", "center")
    }
    print_results(args.set, results)


if __name__ == "__main__":
    experiment.run_script(main)
