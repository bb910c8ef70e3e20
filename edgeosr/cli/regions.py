"""The `regions` command."""

import argparse
from pathlib import Path

from edgeosr.bundle.keys import REGION_KEYS
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.cli import arguments
from edgeosr.cli.arguments import add_bundle_option, add_command, resolve_bundle
from edgeosr.cli.sources import REGION_SYNTAX, parse_region
from edgeosr.cli.terminal import print_json
from edgeosr.names import normalize_name
from edgeosr.progress import log
from edgeosr.recognition import changes
from edgeosr.video.sources.matching import find_source_key, get_source_name


def add_commands(commands: arguments.Commands) -> None:
    actions = arguments.add_group(commands, "regions", "Store regions of interest in a bundle.")
    parser = add_command(actions, "list", list_regions)
    add_bundle_option(parser)
    arguments.add_json_option(parser)
    set_parser, remove_parser = (
        add_command(actions, "set", set_region),
        add_command(actions, "remove", remove_region),
    )
    set_parser.add_argument(
        "region", type=parse_region, metavar=REGION_SYNTAX, help="as fractions from 0 to 1"
    )
    remove_parser.add_argument("name", metavar="NAME", help="the region")
    for parser in (set_parser, remove_parser):
        parser.add_argument("--source", default="0", help="or its name (default: %(default)s)")
        add_bundle_option(parser, modifies_bundle=True)


def list_regions(args: argparse.Namespace) -> None:
    """List the stored regions of every source."""
    for source, regions in read_current_revision(resolve_bundle(args)).regions.items():
        for region in regions:
            if args.json:
                print_json({"source": source, **REGION_KEYS.encode(region)})
            else:
                print(f"{source}: {region.name}={','.join(f'{side:g}' for side in region.box)}")


def set_region(args: argparse.Namespace) -> None:
    """Add a region, or replace the region with this name."""
    bundle = resolve_bundle(args)
    source = normalize_name(_resolve_regions_key(bundle, args.source), "source")
    changes.set_region(bundle, source, args.region)
    log.info("%s has the region %r for the source %s.", bundle, args.region.name, source)


def remove_region(args: argparse.Namespace) -> None:
    """Remove a region."""
    bundle = resolve_bundle(args)
    changes.remove_region(bundle, _resolve_regions_key(bundle, args.source), args.name)
    log.info("Removed the region %r from %s.", args.name, bundle)


def _resolve_regions_key(bundle: Path, source: str) -> str:
    """Return the stored spelling of `source`, or its own name if it has no regions yet."""
    name = get_source_name(source)
    return find_source_key(name, read_current_revision(bundle).regions) or name
