"""The `run` command."""

import argparse
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from edgeosr.bundle.inbox import DEFAULT_INBOX_SIZE
from edgeosr.cli import arguments
from edgeosr.cli.run_log import RunLog
from edgeosr.cli.signals import stop_on_signals
from edgeosr.cli.sources import add_source_options, load_settings
from edgeosr.cli.terminal import suggest_command
from edgeosr.errors import InputError
from edgeosr.events.outputs.local import STANDARD_OUTPUT
from edgeosr.events.outputs.registry import OUTPUT_KINDS
from edgeosr.progress import format_count, log
from edgeosr.tracking.smoothing import Steadiness

if TYPE_CHECKING:
    from edgeosr.console.server import Console
    from edgeosr.pipeline.service import SceneConsumer, Service
    from edgeosr.pipeline.settings import Settings

TOKEN_VARIABLE = "EDGEOSR_TOKEN"


def add_commands(commands: arguments.Commands) -> None:
    parse_count = arguments.make_positive_parser(int)
    parser = arguments.add_command(commands, "run", run_service)
    add_source_options(parser)
    arguments.add_recognizer_options(parser)
    arguments.add_json_option(parser)
    parser.add_argument("--video", type=Path, metavar="FILE", help="write an annotated video")
    parser.add_argument("--frames", type=parse_count, help="stop after this many frames")
    group = parser.add_argument_group("events")
    group.add_argument(
        "--steady",
        type=parse_count,
        metavar="N",
        help=f"the voting window in frames (default: {Steadiness.frames})",
    )
    group.add_argument("--gap", type=parse_count, metavar="N", help="empty frames that end an item")
    group.add_argument("--departures", action="store_true", help="also emit `left` events")
    group.add_argument("--every-frame", action="store_true", help="disable motion gating")
    group.add_argument("--events", type=Path, metavar="FILE", help="append JSON lines; - is stdout")
    for kind in OUTPUT_KINDS:
        group.add_argument(
            kind.option,
            action="append" if kind.is_repeatable else "store",
            dest=kind.table_name,
            metavar=kind.option_key.upper(),
            help=kind.option_help,
        )
    group = parser.add_argument_group("teaching")
    group.add_argument("--inbox", action="store_true", help="store crops of unknown items")
    group.add_argument(
        "--inbox-size",
        type=parse_count,
        metavar="N",
        help=f"like --inbox, with at most N crops (default: {DEFAULT_INBOX_SIZE})",
    )
    group.add_argument(
        "--console",
        nargs="?",
        const="",
        metavar="[HOST:]PORT",
        help=f"serve the web console; any host but loopback requires {TOKEN_VARIABLE}",
    )


def run_service(args: argparse.Namespace) -> None:
    """Recognise items in cameras, videos or streams."""
    from edgeosr.pipeline.service import open_service

    settings = _load_service_settings(args)
    modifies_bundle = bool(settings.inbox or settings.console)
    bundle = arguments.find_bundle(args.bundle or settings.bundle, must_be_unique=modifies_bundle)
    with ExitStack() as stack:
        listener = console = None
        if settings.console:
            from edgeosr.console.server import Console, open_listening_socket

            # Bound first, so that a bad address fails before the model is loaded.
            token = settings.console.token_env or os.getenv(TOKEN_VARIABLE)
            listener = stack.enter_context(open_listening_socket(settings.console.listen, token))
        recognizer = stack.enter_context(arguments.open_recognizer(args, bundle))
        service = stack.enter_context(
            open_service(
                recognizer, settings, video_path=args.video, show_window=not args.no_window
            )
        )
        run_log = RunLog(
            service.statistics,
            prints_json=args.json,
            prints_events=str(settings.events.file) != STANDARD_OUTPUT,
            prints_source_names=len(service.sources) > 1,
        )
        consumers: list[SceneConsumer] = [run_log.print_scene]
        if listener:
            console = stack.enter_context(
                Console(
                    listener,
                    recognizer,
                    service.sources,
                    service.statistics,
                    service.outputs,
                    service.discovery,
                )
            )
            consumers.insert(0, console.publish_scene)
        _run_until_stopped(service, consumers, console, args.frames)
        run_log.print_summary()
    if service.video and not service.video.error:
        log.info("Wrote %s.", args.video)
    if service.discovery and service.discovery.stored_count:
        log.info("Stored %s in the inbox.", format_count(service.discovery.stored_count, "crop"))
        suggest_command("inbox", "list", "--bundle", bundle)
    service.raise_if_data_lost()


def _run_until_stopped(
    service: "Service",
    consumers: Sequence["SceneConsumer"],
    console: "Console | None",
    max_frames: int | None,
) -> None:
    # A signal is the normal way to stop a live source or a console, so it is not an error.
    is_endless = console or any(source.is_live for source in service.sources)
    with suppress(KeyboardInterrupt) if is_endless else ExitStack():
        with stop_on_signals(service.sources) as stop:
            service.process_frames(consumers, stop.event, max_frames)
        if stop.by_signal:
            raise KeyboardInterrupt
        if console and not stop.event.is_set():
            log.info("The sources have ended. The console stays open until Ctrl-C.")
            console.serve_until_interrupted()


def _load_service_settings(args: argparse.Namespace) -> "Settings":
    """Return the TOML file's settings, overridden by the options in `args`."""
    from edgeosr.pipeline.settings import ConsoleSettings, InboxSettings

    settings = load_settings(args, args.source)
    event_options = {
        "steady": args.steady,
        "gap": args.gap,
        "departures": args.departures,
        "every_frame": args.every_frame,
        "file": args.events,
    }
    overrides = {key: value for key, value in event_options.items() if value}
    settings.events = settings.events.model_copy(update=overrides)
    for kind in OUTPUT_KINDS:
        if value := getattr(args, kind.table_name):
            setattr(settings, kind.table_name, kind.parse_option(value))
    if args.inbox or args.inbox_size:
        settings.inbox = settings.inbox or InboxSettings()
        settings.inbox.size = args.inbox_size or settings.inbox.size
    if args.console is not None:
        settings.console = settings.console or ConsoleSettings()
        settings.console.listen = args.console or settings.console.listen
    if args.json and str(settings.events.file) == STANDARD_OUTPUT:
        raise InputError("--json and --events - both use standard output. Set --events to a file.")
    return settings
