"""The options that select sources and regions, and their conversion to settings."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edgeosr.cli.arguments import make_positive_parser, parse_frame_size
from edgeosr.errors import InputError
from edgeosr.imaging.regions import Region, validate_regions
from edgeosr.video.sources.matching import find_source_key

if TYPE_CHECKING:
    from edgeosr.pipeline.settings import Settings, SourceSettings

REGION_SYNTAX = "NAME=LEFT,TOP,RIGHT,BOTTOM"


def add_source_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sources")
    group.add_argument(
        "--source",
        action="append",
        default=[],
        help="camera index, picamera, video, directory or URL, or a name from --config",
    )
    group.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    group.add_argument(
        "--region",
        action="append",
        default=[],
        type=parse_region,
        metavar=REGION_SYNTAX,
        help="a part of the frame, as fractions from 0 to 1; repeatable",
    )
    group.add_argument(
        "--size", type=parse_frame_size, metavar="WxH", help="the camera's frame size"
    )
    group.add_argument("--fps", type=make_positive_parser(float), help="the camera's frame rate")
    group.add_argument("--no-window", action="store_true", help="open no preview window")


def parse_region(text: str) -> Region:
    name, _, box = text.rpartition("=")
    try:
        return Region(name, tuple(map(float, box.split(","))))
    except ValueError as error:
        cause = (
            str(error) if isinstance(error, InputError) and name else f"expected {REGION_SYNTAX}"
        )
        raise argparse.ArgumentTypeError(cause.rstrip(".")) from None


def load_settings(
    args: argparse.Namespace, source_names: Sequence[str], default_source: str | None = "0"
) -> "Settings":
    """Return the settings of `--config`, overridden by the source options in `args`.

    Args:
        args: Parsed by a parser with `add_source_options`.
        source_names: Locations, or names from the file. If any, they replace the file's sources.
        default_source: Used if neither `source_names` nor the file has a source.
    """
    from edgeosr.pipeline.settings import Settings

    settings = Settings.read(args.config) if args.config else Settings()
    tables_by_name = {table.name or table.source: table for table in settings.sources}
    if not source_names and not tables_by_name and default_source:
        source_names = [default_source]
    if source_names:
        settings.sources = [
            tables_by_name.get(name) or _build_source_table(name, settings.sources, args.config)
            for name in source_names
        ]
    regions = {region.name: region.box for region in validate_regions(args.region)}
    source_options = {"size": args.size, "fps": args.fps, "regions": regions}
    overrides = {key: value for key, value in source_options.items() if value}
    settings.sources = [table.model_copy(update=overrides) for table in settings.sources]
    return settings


def _build_source_table(
    source: str, tables: Sequence["SourceSettings"], config_path: Path | None
) -> "SourceSettings":
    """Return a table for `source`, with the settings of an unnamed table for the same source."""
    from edgeosr.pipeline.settings import SourceSettings

    # `Settings.read` keeps a relative path's original spelling in `name`.
    unnamed_tables = {
        table.source: table
        for table in tables
        if table.name is None
        or (config_path and table.source == str(config_path.parent / table.name))
    }
    if key := find_source_key(source, unnamed_tables):
        return unnamed_tables[key].model_copy(update={"source": source, "name": None})
    return SourceSettings(source=source)
