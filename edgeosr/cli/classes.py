"""The `classes`, `update` and `copy` commands."""

import argparse
from functools import partial
from pathlib import Path

from edgeosr.bundle.packs import write_pack
from edgeosr.bundle.user_data import UserData
from edgeosr.cli import arguments
from edgeosr.cli.arguments import add_bundle_option, add_command, resolve_bundle
from edgeosr.cli.terminal import confirm_confusions, print_json, suggest_command
from edgeosr.key_tables import KeyTable
from edgeosr.progress import format_count, log
from edgeosr.recognition import changes, model_update

CLASS_SUMMARY_KEYS = KeyTable(
    changes.ClassSummary, name="name", trained="trained", registered="registered"
)

_UNDO_HINT = "`edgeosr classes undo` reverts that."


def add_commands(commands: arguments.Commands) -> None:
    actions = arguments.add_group(commands, "classes", "List, change or move a bundle's classes.")
    parser = add_command(actions, "list", list_classes)
    add_bundle_option(parser)
    arguments.add_json_option(parser)
    parser = add_command(actions, "remove", remove_class)
    parser.add_argument("name", metavar="NAME", help="the class")
    add_bundle_option(parser, modifies_bundle=True)
    parser = add_command(actions, "rename", rename_class)
    parser.add_argument("old", metavar="OLD", help="the class")
    parser.add_argument("new", metavar="NEW", help="its new name")
    add_bundle_option(parser, modifies_bundle=True)
    add_bundle_option(add_command(actions, "undo", undo_change), modifies_bundle=True)
    parser = add_command(actions, "pack", pack_classes)
    parser.add_argument("file", type=Path, metavar="FILE", help="the pack to write")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all user data")
    add_bundle_option(parser)
    parser = add_command(actions, "unpack", unpack_classes)
    parser.add_argument("file", type=Path, metavar="FILE", help="a pack")
    arguments.add_recognizer_options(parser, modifies_bundle=True)
    arguments.add_yes_option(parser)

    parser = add_command(commands, "update", update_model)
    parser.add_argument("new", type=Path, metavar="NEW_BUNDLE", help="contains the new model")
    arguments.add_recognizer_options(parser, modifies_bundle=True)

    parser = add_command(commands, "copy", copy_bundle)
    parser.add_argument(
        "target", type=Path, metavar="DIRECTORY", help="a new directory for the copy"
    )
    add_bundle_option(parser)


def list_classes(args: argparse.Namespace) -> None:
    """List the classes, with their image counts."""
    for summary in changes.list_classes(resolve_bundle(args)):
        if args.json:
            print_json(CLASS_SUMMARY_KEYS.encode(summary))
        else:
            print(f"{summary.name}: {summary.trained} trained, {summary.registered} registered")


def remove_class(args: argparse.Namespace) -> None:
    """Remove a class and its registered images."""
    bundle = resolve_bundle(args)
    name, calibration = changes.remove_class(bundle, args.name)
    log.info("Removed %r from %s. %s %s", name, bundle, _UNDO_HINT, calibration.describe())


def rename_class(args: argparse.Namespace) -> None:
    """Rename a class."""
    bundle = resolve_bundle(args)
    log.info("Renamed %r to %r. %s", *changes.rename_class(bundle, args.old, args.new), _UNDO_HINT)


def undo_change(args: argparse.Namespace) -> None:
    """Revert the last change to the classes, regions, empty state or model."""
    bundle = resolve_bundle(args)
    log.info("Undone in %s: %s.", bundle, changes.undo_change(bundle))
    if next_change := changes.describe_next_undo(bundle):
        log.info("Another undo would revert: %s.", next_change)


def pack_classes(args: argparse.Namespace) -> None:
    """Write a bundle's user data to one file, for other devices."""
    user_data = write_pack(resolve_bundle(args), args.file, args.names)
    log.info(
        "Wrote %s, with %s. Copy it to the other device.", args.file, _describe_user_data(user_data)
    )
    suggest_command("classes", "unpack", args.file.name)


def unpack_classes(args: argparse.Namespace) -> None:
    """Import a pack into a bundle."""
    bundle, confirm = resolve_bundle(args), partial(confirm_confusions, assume_yes=args.yes)
    user_data = model_update.import_pack(bundle, args.file, confirm, args.backend, args.threads)
    log.info("%s imported %s. %s", bundle, _describe_user_data(user_data), _UNDO_HINT)


def update_model(args: argparse.Namespace) -> None:
    """Replace a bundle's model, and keep its user data."""
    bundle = resolve_bundle(args, exclude=args.new)
    model_update.update_bundle(bundle, args.new, args.backend, args.threads)
    log.info(
        "%s now has the model of %s; running processes reload it. %s", bundle, args.new, _UNDO_HINT
    )


def copy_bundle(args: argparse.Namespace) -> None:
    """Copy a bundle consistently, even while it is in use or being modified."""
    model_update.copy_live_bundle(resolve_bundle(args), args.target)
    log.info("Wrote %s, without the inbox and the previous model.", args.target)


def _describe_user_data(user_data: UserData) -> str:
    counts = {
        "class": len(user_data.images),
        "image": sum(map(len, user_data.images.values())),
        "new name": len(user_data.renames),
        "empty view": len(user_data.background),
        "empty scene": len(user_data.empty_scenes),
        "region": sum(map(len, user_data.regions.values())),
    }
    return (
        ", ".join(format_count(count, noun) for noun, count in counts.items() if count) or "nothing"
    )
