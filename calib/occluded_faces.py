"""The diversity paper's Table 4: train on unoccluded faces, and test on faces with sunglasses.

The CMU faces stand in for the paper's AR faces, so only the difference can be compared.
"""

from functools import partial
from pathlib import Path

from edgeosr.train.paper_networks import create_sphereface10
from papers import experiment
from papers.datasets import load_split
from papers.experiment import Scores
from papers.fitting import Schedule, create_diversity_paper_schedule, fit
from papers.variations import crop_heads

PUBLISHED_SCORES = {"none": 40.20, "dfdl": 42.02}


def main() -> None:
    args = experiment.create_parser(
        __doc__, full="the paper's 28,000 steps of SGD", trials=3
    ).parse_args()
    unoccluded, occluded = (
        crop_heads(load_split(args.data, "cmu_faces", split)) for split in ("train", "test")
    )
    backbone = partial(create_sphereface10, 32, channels=1)
    schedule = create_diversity_paper_schedule(16) if args.full else Schedule(300, 16, 0.001)

    def measure(losses: str, seed: int, checkpoint: Path) -> Scores:
        model = fit(
            backbone, unoccluded, schedule, checkpoint, seed=seed, losses=losses, layer="conv2"
        )
        return {"sunglasses": model.compute_accuracy(occluded)}

    work_directory = args.work / f"occluded-faces{'-full' * args.full}"
    experiment.print_comparison(work_directory, args.trials, measure, PUBLISHED_SCORES)


if __name__ == "__main__":
    experiment.run_script(main)
