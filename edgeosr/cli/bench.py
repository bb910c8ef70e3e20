"""The `bench` command."""

import argparse

from edgeosr.cli import arguments
from edgeosr.cli.terminal import print_json
from edgeosr.key_tables import KeyTable
from edgeosr.progress import format_count, log
from edgeosr.recognition.timing import StageTime, time_stages

STAGE_TIME_KEYS = KeyTable(StageTime, stage="stage", p50_ms="p50_ms", p99_ms="p99_ms")


def add_commands(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "bench", benchmark_bundle)
    parser.add_argument(
        "--size",
        type=arguments.parse_frame_size,
        default="1920x1080",
        metavar="WxH",
        help="the frame size (default: %(default)s)",
    )
    parser.add_argument(
        "--frames",
        type=arguments.make_positive_parser(int),
        default=300,
        help="default: %(default)s",
    )
    arguments.add_recognizer_options(parser)
    arguments.add_json_option(parser)


def benchmark_bundle(args: argparse.Namespace) -> None:
    """Time a bundle on this machine, stage by stage."""
    with arguments.open_recognizer(args) as recognizer:
        classes = format_count(len(recognizer.classes), "class")
        log.info("%dx%d frames, %s, with %s.", *args.size, classes, recognizer.backend)
        stage_times = time_stages(recognizer.model, args.size, args.frames)
    if not args.json:
        print(f"{'':<10}{'p50 ms':>8}{'p99 ms':>8}")
    for stage_time in stage_times:
        if args.json:
            print_json(STAGE_TIME_KEYS.encode(stage_time))
        else:
            print(f"{stage_time.stage:<10}{stage_time.p50_ms:8.2f}{stage_time.p99_ms:8.2f}")
    log.info("That is %.0f frames a second, without motion gating.", 1000 / stage_times[-1].p50_ms)
