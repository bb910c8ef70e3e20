"""Time a ResNet-34 training step with each diversity loss on its first convolution."""

import argparse
import time
from collections import defaultdict

import numpy as np
import timm
import torch

from edgeosr.train.losses import LayerDiversity
from edgeosr.train.options import DIVERSITY_LOSSES
from papers import experiment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=32, help="default: %(default)s")
    parser.add_argument("--size", type=int, default=224, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    args = parser.parse_args()
    model = timm.create_model("resnet34").to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.randn(args.batch_size, args.size, args.size, 3).permute(0, 3, 1, 2)
    labels = torch.arange(args.batch_size)

    def time_step(losses: list[str]) -> float:
        start = time.perf_counter()
        with LayerDiversity(model, losses).measure() as terms:
            logits = model(images)
        optimizer.zero_grad()
        (torch.nn.functional.cross_entropy(logits, labels) + sum(terms)).backward()
        optimizer.step()
        return time.perf_counter() - start

    time_step(list(DIVERSITY_LOSSES))
    seconds = defaultdict(list)
    for _ in range(args.rounds):
        for name in ("none", *DIVERSITY_LOSSES):
            seconds[name].append(time_step([name] * (name != "none")))
    medians = {name: np.median(durations) for name, durations in seconds.items()}
    rows = [
        [name, f"{median:.2f}", f"{median / medians['none'] - 1:+.0%}"]
        for name, median in medians.items()
    ]
    experiment.print_table(["loss", "seconds a step", "added"], rows)


if __name__ == "__main__":
    experiment.run_script(main)
