"""The diversity paper's Table 3: VGG16 on CIFAR-10, tested with a fifth of each image noise."""

from functools import partial
from pathlib import Path

from edgeosr.train.paper_networks import create_vgg16
from papers import experiment
from papers.datasets import load_split
from papers.experiment import Scores
from papers.fitting import Schedule, create_diversity_paper_schedule, create_shift_augmentation, fit
from papers.variations import add_noise_blocks

PUBLISHED_SCORES = {"none": 56.25, "dfdl,ardl": 59.52}


def main() -> None:
    full_help = "the paper's 28,000 steps of SGD, and not 1,200 of Adam at a quarter of the width"
    args = experiment.create_parser(__doc__, full=full_help, trials=3).parse_args()
    training, clean = (load_split(args.data, "cifar10", split) for split in ("train", "test"))
    occluded = add_noise_blocks(clean, 0.2)
    backbone = partial(create_vgg16, 32, width=64 if args.full else 16)
    schedule = create_diversity_paper_schedule(128) if args.full else Schedule(1200, 64, 0.003)
    augment = create_shift_augmentation(2, mirror=True)

    def measure(losses: str, seed: int, checkpoint: Path) -> Scores:
        model = fit(
            backbone, training, schedule, checkpoint, seed=seed, losses=losses, augment=augment
        )
        return {
            "clean": model.compute_accuracy(clean),
            "noise blocks": model.compute_accuracy(occluded),
        }

    work_directory = args.work / f"noise-blocks{'-full' * args.full}"
    experiment.print_comparison(work_directory, args.trials, measure, PUBLISHED_SCORES)


if __name__ == "__main__":
    experiment.run_script(main)
