"""Draw the diversity paper's Figures 3 and 5 for LeNet5: filter similarity, and Grad-CAM."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from edgeosr.progress import log
from edgeosr.train.losses.pairs import average_over_pairs, compute_pairwise_cosines
from edgeosr.train.paper_networks import create_lenet5
from mnist_variations import NETWORKS, TRAINING_DIGITS
from papers import experiment
from papers.datasets import LabeledImages, load_split
from papers.fitting import Classifier, fit

TITLES = {"none": "no diversity loss", "dfdl,ordl": "dFDL + oRDL"}
DIGITS = ("1", "8", "3", "5")


def plot_filter_similarity(models: dict[str, Classifier]) -> Figure:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    for axes, (losses, model) in zip(figure.subplots(1, 2), models.items(), strict=True):
        similarity = compute_pairwise_cosines(
            model.backbone.conv1.weight.detach().cpu().flatten(1)
        ).abs()
        image = axes.imshow(similarity, cmap="Blues", vmin=0, vmax=1)
        for (row, column), value in np.ndenumerate(similarity.numpy()):
            text_color = "white" if value > 0.6 else "black"
            axes.text(
                column, row, f"{value:.2f}", ha="center", va="center", color=text_color, size=8
            )
        axes.set(
            title=f"{TITLES[losses]}: mean {average_over_pairs(similarity):.2f}", xlabel="filter"
        )
    figure.colorbar(image, label="|cosine| between first-layer filters")
    return figure


def compute_grad_cam(model: Classifier, digit: LabeledImages) -> np.ndarray:
    """Return the first layer's activations, weighted by their mean gradient for the top class."""
    activations = []
    with model.backbone.conv1.register_forward_hook(lambda *call: activations.append(call[2])):
        logits = model(digit.images)[1]
    [gradient] = torch.autograd.grad(logits.max(), activations)
    heatmap = (gradient.mean(dim=(2, 3), keepdim=True) * activations[0].relu()).sum(dim=1).relu()
    return heatmap[0].detach().cpu().numpy()


def plot_grad_cams(models: dict[str, Classifier], digits: LabeledImages) -> Figure:
    figure = Figure(figsize=(8, 6), layout="constrained")
    grid = figure.subplots(1 + len(models), len(DIGITS), subplot_kw={"xticks": [], "yticks": []})
    for column, name in zip(grid.T, DIGITS, strict=True):
        digit = digits[digits.labels == name][:1]
        column[0].imshow(digit.images[0], cmap="gray")
        for axes, model in zip(column[1:], models.values(), strict=True):
            axes.imshow(compute_grad_cam(model, digit), cmap="inferno")
    for axes, title in zip(grid[:, 0], ["input", *TITLES.values()], strict=True):
        axes.set_ylabel(title)
    return figure


def main() -> None:
    parser = experiment.create_parser(__doc__)
    parser.add_argument("--out", type=Path, default=Path(), help="the images' directory")
    args = parser.parse_args()
    digits = load_split(args.data, "mnist", "train").shuffle(0)
    training_subset, schedule = digits[:TRAINING_DIGITS], NETWORKS["lenet5"][2]
    backbone, work_directory = partial(create_lenet5, 28, channels=1), args.work / "figures"
    models = {
        losses: fit(
            backbone,
            training_subset,
            schedule,
            work_directory / f"{losses}.safetensors",
            seed=0,
            losses=losses,
        )
        for losses in TITLES
    }
    args.out.mkdir(parents=True, exist_ok=True)
    plot_filter_similarity(models).savefig(args.out / "filter-similarity.png")
    plot_grad_cams(models, digits[::-1]).savefig(args.out / "grad-cam.png")
    log.info("Wrote filter-similarity.png and grad-cam.png to %s.", args.out.resolve())


if __name__ == "__main__":
    experiment.run_script(main)
