"""The `edgeosr` command: dispatch, and a one-line message for each failure."""

import argparse
import io
import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from edgeosr.cli import (
    bench,
    classes,
    demo,
    device,
    evaluate,
    export,
    inbox,
    predict,
    regions,
    run,
    teach,
    train,
)
from edgeosr.cli.signals import interrupt_on_signals
from edgeosr.cli.terminal import show_log_messages, suppress_library_output
from edgeosr.errors import EdgeOSRError
from edgeosr.urls import redact_url

_TRAIN_PACKAGES = {"torch", "torchvision", "timm", "onnxscript", "safetensors"}
_EXIT_FAILURE, _EXIT_USAGE = 1, 2
_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"\w+://\S+", lambda url: redact_url(url[0]), message)
        self.exit(_EXIT_USAGE, f"error: {message}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="edgeosr",
        description="Classify the items that a camera sees, and report all others as unknown.",
        epilog="Set EDGEOSR_DEBUG=1 to see tracebacks and the libraries' own messages.",
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (
        train,
        export,
        predict,
        run,
        teach,
        classes,
        inbox,
        regions,
        evaluate,
        bench,
        device,
        demo,
    ):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    args, extra_arguments = parser.parse_known_args(argv)
    # argparse does not parse positional paths that follow an option.
    if "paths" in args and not any(argument.startswith("-") for argument in extra_arguments):
        args.paths = [*args.paths, *map(Path, extra_arguments)]
    elif extra_arguments:
        parser.error(f"unrecognized arguments: {' '.join(extra_arguments)}")
    if args.version:
        from importlib.metadata import version

        print("edgeosr", version("edgeosr"))
        return 0
    if "command" not in args:
        parser.print_help()
        return _EXIT_USAGE
    interrupt_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot encode must not stop the camera.
        sys.stdout.reconfigure(errors="replace")
    if os.environ.get("EDGEOSR_DEBUG"):
        logging.basicConfig(level=logging.INFO)
        return args.command(args) or 0
    with suppress_library_output(), show_log_messages():
        return _run_without_traceback(args)


def _run_without_traceback(args: argparse.Namespace) -> int:
    try:
        exit_status = args.command(args) or 0
        sys.stdout.flush()
        return exit_status
    except KeyboardInterrupt:
        print(getattr(args, "interrupt_message", "Stopped."), file=sys.stderr)
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        # Otherwise Python reports the error again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except Exception as error:
        print("error:", " ".join(_describe_error(error).splitlines()), file=sys.stderr)
        return _EXIT_FAILURE


def _describe_error(error: Exception) -> str:
    if isinstance(error, EdgeOSRError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name in _TRAIN_PACKAGES:
        return (
            f"This command needs {error.name}. On a workstation, run `pip install '.[train]'` "
            "in the edgeosr checkout."
        )
    if isinstance(error, OSError):
        prefix = f"{error.filename}: " if error.filename else ""
        return f"{prefix}{error.strerror or error}. Check the path, its permissions and the disk."
    return (
        f"Unexpected {type(error).__name__}: {error}. Run again with EDGEOSR_DEBUG=1 for details."
    )
