"""The locator's part of `train`."""

from pathlib import Path

from edgeosr.errors import EdgeOSRError
from edgeosr.imaging.box_datasets import LabeledBox
from edgeosr.progress import log
from edgeosr.train.checkpoints import save_network
from edgeosr.train.dataset import Dataset
from edgeosr.train.locator.network import Trunk
from edgeosr.train.locator.selection import train_locator
from edgeosr.train.options import TrainOptions
from edgeosr.train.run import LOCATOR_WEIGHTS_FILE


def add_trained_locator(run_directory: Path, dataset: Dataset, options: TrainOptions) -> int | None:
    """Save a locator for the boxes of `dataset` if one is worthwhile, and return its input size."""
    if not dataset.boxes:
        return None
    if options.epochs == 0 or not options.pretrained:
        log.info("Using the label-free locator: none is trained with --epochs 0 or --from-scratch.")
        return None
    try:
        Trunk(pretrained=True)
    except EdgeOSRError as error:
        log.warning("Using the label-free locator, because none can be trained. %s", error)
        return None
    annotations: dict[Path, list[LabeledBox]] = {path: [] for path in dataset.empty_images} | {
        path: items for path, items in dataset.boxes.items() if path not in dataset.held_out
    }
    network, reason = train_locator(annotations, options.seed)
    log.info("%s", reason)
    if network is None:
        return None
    save_network(run_directory / LOCATOR_WEIGHTS_FILE, network)
    return network.size
