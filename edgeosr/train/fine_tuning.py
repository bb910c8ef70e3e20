"""Training a `Network` on a run's images."""

from pathlib import Path

import numpy as np

from edgeosr.train.distributed import DistributedContext
from edgeosr.train.image_set import ImageSet
from edgeosr.train.loop import run_training_loop
from edgeosr.train.network import Network
from edgeosr.train.objective import ClassificationObjective
from edgeosr.train.options import TrainOptions


def fine_tune(
    network: Network,
    images: ImageSet,
    rows: np.ndarray,
    options: TrainOptions,
    checkpoint_path: Path,
    context: DistributedContext,
) -> None:
    """Train `network` in place on `rows` of `images`, resuming from `checkpoint_path` if any."""
    run_training_loop(
        ClassificationObjective(network, images, options).to(network.device),
        rows,
        epoch_count=options.recipe.epochs if options.epochs is None else options.epochs,
        batch_size=options.batch_size,
        seed=options.seed,
        checkpoint_path=checkpoint_path,
        context=context,
    )
