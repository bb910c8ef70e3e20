"""The `train` command."""

import argparse
import os
from pathlib import Path

from edgeosr.cli.arguments import Commands, add_command
from edgeosr.cli.own_model import add_own_model_options, build_model_input, has_model_options
from edgeosr.cli.terminal import suggest_command
from edgeosr.errors import InputError
from edgeosr.imaging.box_datasets import read_box_dataset
from edgeosr.imaging.dataset_directories import TRAIN_SPLITS, require_class_directories
from edgeosr.progress import log
from edgeosr.train.options import (
    LOSSES,
    PAPER_BACKBONES,
    TrainOptions,
)
from edgeosr.train.presets import PRESETS

_PRESET_HELP = " (default: the preset's)"
_DEFAULT_HELP = " (default: %(default)s)"


def add_commands(commands: Commands) -> None:
    defaults = TrainOptions()
    parser = add_command(commands, "train", train_model)
    parser.set_defaults(interrupt_message="Stopped. Run the same command again to resume.")
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="one subdirectory of images per class, or YOLO, COCO or Pascal VOC boxes",
    )
    parser.add_argument("--out", type=Path, metavar="RUN", help="default: DATA's name + .run")
    parser.add_argument(
        "--locate",
        action=argparse.BooleanOptionalAction,
        help="find the items in each image and classify each one (default: if clearly better)",
    )
    parser.add_argument(
        "--preset",
        choices=PRESETS,
        default=defaults.preset,
        help="accurate makes fewer errors, and is slower to train and to run",
    )
    parser.add_argument(
        "--backbone",
        help=f"a timm or torchvision name, or {', '.join(PAPER_BACKBONES)}" + _PRESET_HELP,
    )
    parser.add_argument(
        "--loss",
        default=",".join(defaults.losses),
        help=f"any of {','.join(LOSSES)}, or none" + _DEFAULT_HELP,
    )
    parser.add_argument(
        "--diversity-layer",
        metavar="NAME",
        help="the convolution or block for diversity losses (default: the first convolution)",
    )
    parser.add_argument("--epochs", type=int, help="0 trains nothing" + _PRESET_HELP)
    parser.add_argument("--size", type=int, help="input side in pixels" + _PRESET_HELP)
    parser.add_argument(
        "--batch-size",
        type=int,
        default=defaults.batch_size,
        help="images per step" + _DEFAULT_HELP,
    )
    parser.add_argument(
        "--seed", type=int, default=defaults.seed, help="random seed" + _DEFAULT_HELP
    )
    parser.add_argument("--from-scratch", action="store_true", help="start from random weights")
    add_own_model_options(parser).add_argument(
        "--weights", metavar="FILE", help="a checkpoint of the backbone to start from"
    )


def train_model(args: argparse.Namespace) -> None:
    """Train on a directory of images."""
    losses = {name.strip().lower() for name in args.loss.split(",")} - {"none"}
    # --stretch alone applies to any backbone, and describes no checkpoint.
    has_model_input = bool(args.weights) or has_model_options(args, ignored="stretch")
    options = TrainOptions(
        preset=args.preset,
        locate=args.locate,
        backbone=args.backbone,
        size=args.size,
        epochs=args.epochs,
        losses=tuple(losses),
        diversity_layer=args.diversity_layer,
        batch_size=args.batch_size,
        pretrained=not args.from_scratch,
        seed=args.seed,
        weights=args.weights,
        model_input=build_model_input(args) if has_model_input else None,
        stretch=bool(args.stretch) and not has_model_input,
    )
    # Report an invalid directory before importing torch, which takes seconds.
    try:
        require_class_directories(args.data)
    except InputError:
        if read_box_dataset(args.data, TRAIN_SPLITS) is None:
            raise
    from edgeosr.train import trainer

    run_directory = trainer.train(args.data, args.out, options, args.held_out)
    if os.environ.get("RANK", "0") == "0":
        log.info("Wrote %s.", run_directory)
        suggest_command("export", run_directory)
