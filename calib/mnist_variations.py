"""The diversity paper's Table 2: train on plain digits, and test on rotated and cluttered ones."""

from functools import partial
from pathlib import Path

from edgeosr.train.paper_networks import create_lenet5, create_sphereface10
from papers import experiment
from papers.datasets import load_split
from papers.experiment import Scores, format_mean_and_std, get_column, is_significant
from papers.fitting import Schedule, create_diversity_paper_schedule, fit
from papers.variations import create_mnist_variations

TRAINING_DIGITS = 10_000
# The network, its diversity layer, and the schedule and test digits that two cores can afford.
NETWORKS = {
    "lenet5": (create_lenet5, "conv1", Schedule(1500, 64, 0.003), 10_000),
    "sphereface10": (create_sphereface10, "conv2", Schedule(312, 32, 0.001), 1000),
}
VARIATIONS = ("basic", "rot", "rand", "bg-img", "bg-rot")
# Fang et al., Table 2, in the order of SETS. It has no basic figure for LeNet5.
PUBLISHED_SCORES = {
    "none": ("- 39.48 68.91 68.28 27.10", "96.77 37.60 33.63 60.84 23.17"),
    "pfdl": ("- 39.32 71.25 68.48 27.17", "96.80 37.62 34.07 61.04 23.21"),
    "dfdl": ("- 37.98 47.03 63.09 23.88", "96.79 37.67 33.79 61.07 23.17"),
    "ordl": ("- 39.91 68.92 69.90 28.00", "96.74 37.24 34.40 60.89 22.94"),
    "ardl": ("- 40.40 74.69 68.73 27.74", "96.80 37.63 34.00 60.82 23.10"),
    "pfdl,ordl": ("- 40.03 73.64 69.28 27.78", "96.77 37.61 34.41 61.14 23.99"),
    "pfdl,ardl": ("- 40.63 74.68 69.87 27.26", "96.80 37.68 34.10 60.89 23.19"),
}


def print_network(name: str, results: dict[str, list[Scores]]) -> None:
    def format_cell(losses: str, test: str, paper: str) -> str:
        accuracies = get_column(results[losses], test)
        mark = "*" if is_significant(accuracies - get_column(results["none"], test)) else ""
        return f"{format_mean_and_std(accuracies, 1)}{mark}" + (
            f" ({paper})" if paper != "-" else ""
        )

    network_index = list(NETWORKS).index(name)
    rows = [
        [
            losses,
            *map(
                partial(format_cell, losses),
                VARIATIONS,
                PUBLISHED_SCORES[losses][network_index].split(),
            ),
        ]
        for losses in PUBLISHED_SCORES
    ]
    experiment.print_table([name, *VARIATIONS], rows)


def main() -> None:
    parser = experiment.create_parser(__doc__, full="the paper's 28,000 steps of SGD", trials=3)
    parser.add_argument("--scenes", type=Path, help="background images (default: grocery/train)")
    args = parser.parse_args()
    training = load_split(args.data, "mnist", "train").shuffle(0)[:TRAINING_DIGITS]
    digits = load_split(args.data, "mnist", "test").shuffle(0)
    tests = create_mnist_variations(digits, args.scenes or args.data / "grocery" / "train")
    work_directory = args.work / f"mnist-variations{'-full' * args.full}"

    def measure(name: str, losses: str, seed: int, checkpoint: Path) -> Scores:
        network, layer, schedule, max_count = NETWORKS[name]
        if args.full:
            schedule, max_count = create_diversity_paper_schedule(128), len(digits)
        backbone = partial(network, 28, channels=1)
        model = fit(backbone, training, schedule, checkpoint, seed=seed, losses=losses, layer=layer)
        return {
            test: model.compute_accuracy(test_set[:max_count]) for test, test_set in tests.items()
        }

    for name in NETWORKS:
        results = {
            losses: experiment.run_trials(
                work_directory / f"{name}-{losses}", args.trials, partial(measure, name, losses)
            )
            for losses in PUBLISHED_SCORES
        }
        print_network(name, results)
    print("\nAccuracy in percent (the paper's). *: differs from none by more than the noise.")


if __name__ == "__main__":
    experiment.run_script(main)
