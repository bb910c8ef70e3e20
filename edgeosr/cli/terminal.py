"""Terminal output. Results go to standard output, and all other messages to standard error."""

import json
import logging
import os
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

from edgeosr.errors import InputError
from edgeosr.events.event import Event
from edgeosr.imaging.regions import WHOLE_FRAME
from edgeosr.openset.predictions import Prediction
from edgeosr.progress import format_count, log
from edgeosr.recognition.registration import Confusion, Registration, describe_confusions

_STDERR_DESCRIPTOR = 2


@contextmanager
def suppress_library_output() -> Iterator[None]:
    """Discard the standard error of OpenCV, FFmpeg, libpng and other native libraries."""
    sys.stderr.flush()
    with (
        os.fdopen(
            os.dup(_STDERR_DESCRIPTOR), "w", buffering=1, errors="backslashreplace"
        ) as original_stderr,
        Path(os.devnull).open("w") as null_file,
        redirect_stderr(original_stderr),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        os.dup2(null_file.fileno(), _STDERR_DESCRIPTOR)
        try:
            yield
        finally:
            os.dup2(original_stderr.fileno(), _STDERR_DESCRIPTOR)


@contextmanager
def show_log_messages() -> Iterator[None]:
    """Print edgeosr's log from level INFO, and other libraries' logs from level ERROR."""
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(lambda record: record.name == log.name or record.levelno >= logging.ERROR)
    logging.root.addHandler(handler)
    log.setLevel(logging.INFO)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        log.setLevel(logging.NOTSET)


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps(fields, allow_nan=False), flush=True)


def suggest_command(*argv: object) -> None:
    """Log the next command to run, quoted for a shell."""
    log.info("Next: %s", shlex.join(["edgeosr", *map(str, argv)]))


def confirm_confusions(confusions: Sequence[Confusion], assume_yes: bool) -> bool:
    warning = describe_confusions(confusions)
    if not assume_yes and not sys.stdin.isatty():
        raise InputError(f"{warning} Nothing was changed; add --yes to continue.")
    log.warning("%s", warning)
    if assume_yes:
        return True
    print("Continue anyway? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def report_registration(registration: Registration, bundle: Path, class_count: int) -> None:
    template = "Registered %r from %s" if registration.is_new else "%r already exists; added %s"
    images = format_count(registration.photos, "image")
    log.info(
        template + ". %s has %s.",
        registration.name,
        images,
        bundle,
        format_count(class_count, "class"),
    )
    for confusion in registration.confusions:
        if confusion.moved_images:
            removal = ", and removed that class" if confusion.is_removed else ""
            moved_images = format_count(confusion.moved_images, "image")
            log.info("Moved %s from %r%s.", moved_images, confusion.name, removal)
    if registration.advice:
        log.warning("%s", registration.advice)


def describe_event(event: Event, with_source: bool) -> str:
    parts = [event.source] if with_source else []
    if event.region != WHOLE_FRAME.name:
        parts.append(event.region)
    parts.append(f"frame {event.frame}")
    if event.track_id is not None:
        parts.append(f"track {event.track_id}")
    location = ", ".join(parts)
    descriptions = {"left": f"{event.label or 'unknown'} left", "recovered": "the source recovered"}
    return f"{location}: {descriptions.get(event.type, describe_prediction(event))}"


def describe_prediction(prediction: Prediction | Event) -> str:
    if prediction.state == "empty":
        return "empty"
    if prediction.unknown_score is None:
        return "fault (no image)"
    if prediction.label is None:
        return f"unknown (score {prediction.unknown_score:.2f}, nearest {prediction.nearest})"
    return f"{prediction.label} (score {prediction.unknown_score:.2f})"
