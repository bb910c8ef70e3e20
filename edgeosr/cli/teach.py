"""The `register-class`, `empty` and `capture` commands."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from edgeosr.bundle.transactions import read_current_revision
from edgeosr.cli import arguments
from edgeosr.cli.sources import add_source_options, load_settings
from edgeosr.cli.terminal import confirm_confusions, report_registration, suggest_command
from edgeosr.errors import InputError
from edgeosr.imaging.dataset_writer import resolve_class_directory, save_images
from edgeosr.imaging.frame_selection import (
    DEFAULT_BACKGROUND_FRAME_COUNT,
    DEFAULT_ITEM_FRAME_COUNT,
)
from edgeosr.imaging.image_files import expand_image_paths
from edgeosr.names import normalize_class_name
from edgeosr.pipeline import teaching
from edgeosr.progress import format_count, log
from edgeosr.recognition.changes import forget_background
from edgeosr.recognition.registration import Registration, register_crops
from edgeosr.video.writer import is_video

if TYPE_CHECKING:
    from edgeosr.pipeline.settings import SourceSettings


def add_commands(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "register-class", register_class)
    parser.add_argument("name", metavar="NAME", help="the class")
    _add_input_options(parser, count=DEFAULT_ITEM_FRAME_COUNT, seconds=10, accepts_paths=True)
    arguments.add_recognizer_options(parser, modifies_bundle=True)
    arguments.add_yes_option(parser)

    actions = arguments.add_group(commands, "empty", "Learn or forget the background.")
    parser = arguments.add_command(actions, "learn", learn_empty)
    _add_input_options(parser, count=DEFAULT_BACKGROUND_FRAME_COUNT, seconds=3, accepts_paths=True)
    arguments.add_recognizer_options(parser, modifies_bundle=True)
    arguments.add_bundle_option(
        arguments.add_command(actions, "forget", forget_empty), modifies_bundle=True
    )

    parser = arguments.add_command(commands, "capture", capture_images)
    parser.add_argument("name", metavar="NAME", help="the class")
    _add_input_options(parser, count=40, seconds=20, accepts_paths=False)
    parser.add_argument(
        "--into", type=Path, default=Path("photos"), metavar="DATA", help="default: %(default)s"
    )
    parser.add_argument(
        "--locate",
        action=argparse.BooleanOptionalAction,
        help="save only frames with one whole item (default: if it is small and on a surface)",
    )


def register_class(args: argparse.Namespace) -> None:
    """Register a new class, or add images to an existing one, without retraining."""
    name = normalize_class_name(args.name)
    bundle, inputs = _parse_teaching_arguments(args, name)
    with arguments.open_recognizer(args, bundle) as recognizer:
        crops = teaching.gather_item_crops(recognizer, name, inputs)

        def confirm(plan: Registration) -> bool:
            return confirm_confusions(plan.confusions, args.yes)

        # `recognizer.register` would also reload the model, which this process no longer needs.
        registration = register_crops(recognizer.bundle, recognizer.model, name, crops, confirm)
    report_registration(registration, bundle, len(read_current_revision(bundle).classes))
    suggest_command("run", "--source", 0, "--bundle", bundle)


def learn_empty(args: argparse.Namespace) -> None:
    """Learn the background, so that it is reported as "empty" instead of unknown."""
    bundle, inputs = _parse_teaching_arguments(args, None)
    with arguments.open_recognizer(args, bundle) as recognizer:
        frames_by_region, max_views = teaching.gather_background_frames(recognizer, inputs)
        result = recognizer.learn_empty(frames_by_region, max_views=max_views)
    log.info("%s learned the empty scene from %s.", bundle, format_count(result.view_count, "view"))
    if result.outlier_count:
        log.warning(
            "Left out %s that showed something else.", format_count(result.outlier_count, "frame")
        )
    suggest_command("run", "--source", 0, "--bundle", bundle)


def forget_empty(args: argparse.Namespace) -> None:
    """Remove all stored views of the background."""
    bundle = arguments.resolve_bundle(args)
    forget_background(bundle)
    log.info("%s has no empty state now. `edgeosr classes undo` restores it.", bundle)


def capture_images(args: argparse.Namespace) -> None:
    """Collect varied training images of one class with the camera."""
    class_directory = resolve_class_directory(args.into, args.name)
    sources = load_settings(args, args.source).sources
    frames = teaching.gather_training_frames(
        class_directory.name, _build_input(args, sources, []), args.locate
    )
    save_images(frames, class_directory)
    if len(frames) < args.count:
        views = format_count(len(frames), "distinct sharp view")
        log.warning("Found %s, not %d. For more, turn or move the item.", views, args.count)
    log.info(
        "Wrote %s to %s. Capture the other classes too.",
        format_count(len(frames), "image"),
        class_directory,
    )
    suggest_command("train", args.into)


def _add_input_options(
    parser: argparse.ArgumentParser, count: int, seconds: float, accepts_paths: bool
) -> None:
    if accepts_paths:
        parser.add_argument(
            "paths", type=Path, nargs="*", metavar="PATH", help="images, directories or videos"
        )
    add_source_options(parser)
    parser.add_argument("--in", dest="region_name", metavar="REGION", help="watch only this region")
    parser.add_argument(
        "--count",
        type=arguments.make_positive_parser(int),
        default=count,
        help="the maximum number of frames from a video or camera (default: %(default)s)",
    )
    parser.add_argument(
        "--seconds",
        type=arguments.make_positive_parser(float),
        default=seconds,
        help="how long to watch a live source (default: %(default)s)",
    )


def _parse_teaching_arguments(
    args: argparse.Namespace, class_name: str | None
) -> tuple[Path, teaching.TeachingInput]:
    """Return the bundle and the inputs. The videos among the paths become sources."""
    paths = expand_image_paths(args.paths)
    image_paths = [path for path in paths if not is_video(path)]
    source_names = [*args.source, *(str(path) for path in paths if is_video(path))]
    bundle, sources = args.bundle, []
    # Images alone need no settings, and so do not load pydantic.
    if source_names or args.config:
        settings = load_settings(args, source_names, default_source=None)
        bundle = bundle or settings.bundle
        if source_names or not image_paths:
            sources = settings.sources
    if not image_paths and not sources:
        subject = teaching.describe_subject(class_name)
        raise InputError(f"Specify images or a video of {subject}, or --source 0 for the camera.")
    if len(sources) > 1 and not source_names and class_name:
        raise InputError(f"{args.config} has several sources. Name one with --source.")
    if args.region_name and image_paths:
        raise InputError("--in selects a source's region. To crop images, use one --region.")
    bundle = arguments.find_bundle(bundle, must_be_unique=True)
    return bundle, _build_input(args, sources, image_paths)


def _build_input(
    args: argparse.Namespace, sources: list["SourceSettings"], image_paths: list[Path]
) -> teaching.TeachingInput:
    return teaching.TeachingInput(
        sources=sources,
        max_frames=args.count,
        seconds=args.seconds,
        region_name=args.region_name,
        show_window=not args.no_window,
        image_paths=image_paths,
        image_regions=args.region,
    )
