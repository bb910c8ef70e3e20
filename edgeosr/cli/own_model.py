"""The options that describe a user's own model, for `train` and `export`."""

import argparse
from dataclasses import asdict
from pathlib import Path

from edgeosr.errors import InputError
from edgeosr.train.model_input import CHANNEL_ORDERS, PRESETS, ModelInput

_REQUIRED_OPTIONS = ("mean", "std", "channels")
_OPTIONAL_OPTIONS = ("crop", "stretch")


def add_own_model_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("your own model")
    group.add_argument(
        "--held-out", type=Path, metavar="DATA", help="images that it was not trained on"
    )
    group.add_argument(
        "--preprocess", choices=PRESETS, help="RGB, ImageNet's mean and std, and a crop of 0.875"
    )
    for name in ("mean", "std"):
        group.add_argument(
            f"--{name}", type=_parse_floats, metavar="A,B,C", help="for pixels from 0 to 1"
        )
    group.add_argument("--channels", choices=CHANNEL_ORDERS)
    group.add_argument("--crop", type=float, help="the central crop's fraction (default: 1)")
    group.add_argument(
        "--stretch", action="store_true", default=None, help="resize the whole image, with no crop"
    )
    return group


def has_model_options(args: argparse.Namespace, ignored: str | None = None) -> bool:
    return any(
        getattr(args, name) is not None
        for name in ("preprocess", *_REQUIRED_OPTIONS, *_OPTIONAL_OPTIONS)
        if name != ignored
    )


def build_model_input(args: argparse.Namespace) -> ModelInput:
    fields = asdict(PRESETS[args.preprocess]) if args.preprocess else {}
    if args.stretch:
        fields.pop("crop", None)
    options = {
        name: getattr(args, name) for name in (*_REQUIRED_OPTIONS, *_OPTIONAL_OPTIONS, "size")
    }
    fields |= {name: value for name, value in options.items() if value is not None}
    if not set(_REQUIRED_OPTIONS) <= set(fields):
        raise InputError(
            "The file does not record the model's preprocessing, and a wrong guess would corrupt "
            "every prediction. Use --preprocess imagenet, or --mean, --std and --channels."
        )
    return ModelInput(**fields)


def _parse_floats(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"must look like 0.5,0.5,0.5, not {text!r}") from None
