"""Options that several commands share, and their conversion to library objects."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from edgeosr.bundle.manifest import MANIFEST_FILE, is_bundle
from edgeosr.engines.backends import BACKENDS
from edgeosr.errors import InputError
from edgeosr.progress import log
from edgeosr.recognition.recognizer import Recognizer

Command = Callable[[argparse.Namespace], int | None]


class Commands(Protocol):
    def add_parser(self, name: str, **options: Any) -> argparse.ArgumentParser: ...


def add_command(commands: Commands, name: str, command: Command) -> argparse.ArgumentParser:
    """Add a command whose help text is the docstring of `command`."""
    parser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
    parser.set_defaults(command=command)
    return parser


def add_group(commands: Commands, name: str, description: str) -> Commands:
    """Add a command that has subcommands."""
    parser = commands.add_parser(name, help=description, description=description)
    return parser.add_subparsers(metavar="ACTION", required=True)


def make_positive_parser(number_type: type[int] | type[float]) -> Callable[[str], float]:
    # argparse shows this function's name: "invalid number value".
    def number(text: str) -> float:
        if not 0 < (value := number_type(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return value

    return number


def parse_frame_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{0,3})[xX]([1-9]\d{0,3})", text)):
        raise argparse.ArgumentTypeError(f"must look like 1280x720, not {text!r}")
    return int(match[1]), int(match[2])


def add_bundle_option(parser: argparse.ArgumentParser, *, modifies_bundle: bool = False) -> None:
    default = "the only one" if modifies_bundle else "the newest"
    parser.add_argument("--bundle", type=Path, help=f"default: {default} in the working directory")
    parser.set_defaults(modifies_bundle=modifies_bundle)


def add_recognizer_options(
    parser: argparse.ArgumentParser, *, modifies_bundle: bool = False
) -> None:
    add_bundle_option(parser, modifies_bundle=modifies_bundle)
    parser.add_argument(
        "--backend", choices=BACKENDS, default="auto", help="default: the fastest that works"
    )
    parser.add_argument(
        "--threads",
        type=make_positive_parser(int),
        help="CPU threads (default: one per core, up to 4)",
    )


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="write one JSON object per line")


def add_yes_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--yes", action="store_true", help="continue even if it resembles an existing class"
    )


def select_newest(kind: str, marker_file: str, candidates: list[Path], created_by: str) -> Path:
    """Return and log the directory in `candidates` whose `marker_file` was modified last."""
    if not candidates:
        raise InputError(
            f"There is no {kind} in the working directory. Specify one, or create one with "
            f"`edgeosr {created_by}`."
        )
    newest = max(candidates, key=lambda directory: (directory / marker_file).stat().st_mtime_ns)
    log.info("Using the %s %s.", kind, newest)
    return newest


def find_bundle(
    requested: Path | None, *, must_be_unique: bool, exclude: Path | None = None
) -> Path:
    """Return `requested`, or else the newest bundle in the working directory except `exclude`."""
    if requested:
        return requested
    candidates = sorted(filter(is_bundle, Path().iterdir()))
    if exclude:
        candidates = [path for path in candidates if path.resolve() != exclude.resolve()]
    if must_be_unique and len(candidates) > 1:
        names = ", ".join(map(str, candidates))
        raise InputError(f"There are several bundles here ({names}). Name one with --bundle.")
    return select_newest("bundle", MANIFEST_FILE, candidates, created_by="export")


def resolve_bundle(args: argparse.Namespace, exclude: Path | None = None) -> Path:
    """Return the bundle of a command that has `add_bundle_option`."""
    return find_bundle(args.bundle, must_be_unique=args.modifies_bundle, exclude=exclude)


def open_recognizer(args: argparse.Namespace, bundle: Path | None = None) -> Recognizer:
    """Open `bundle`, by default that of `args`, with the backend options of `args`."""
    bundle = bundle or resolve_bundle(args)
    return Recognizer.open(bundle, backend=args.backend, threads=args.threads)
