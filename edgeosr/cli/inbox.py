"""The `inbox` command."""

import argparse
from pathlib import Path

from edgeosr.bundle.inbox import Inbox
from edgeosr.bundle.manifest import Manifest
from edgeosr.cli import arguments
from edgeosr.cli.arguments import (
    add_command,
    add_recognizer_options,
    open_recognizer,
    resolve_bundle,
)
from edgeosr.cli.terminal import (
    confirm_confusions,
    print_json,
    report_registration,
    suggest_command,
)
from edgeosr.errors import InputError
from edgeosr.files import is_absent_or_empty, write_atomically
from edgeosr.pipeline.discovery import list_inbox_groups, register_crops
from edgeosr.progress import format_count, log
from edgeosr.recognition.recognizer import Recognizer


def add_commands(commands: arguments.Commands) -> None:
    actions = arguments.add_group(commands, "inbox", "Review the crops of `run --inbox`.")
    parser = add_command(actions, "list", list_groups)
    parser.add_argument("--save", type=Path, metavar="DIRECTORY", help="write each group's crops")
    add_recognizer_options(parser)
    arguments.add_json_option(parser)
    register_parser = add_command(actions, "register", register_group)
    for parser in (register_parser, add_command(actions, "discard", discard_group)):
        parser.add_argument("group", type=int, metavar="GROUP", help="its ID in `inbox list`")
        add_recognizer_options(parser, modifies_bundle=True)
    register_parser.add_argument("name", metavar="NAME", help="the class, new or existing")
    arguments.add_yes_option(register_parser)
    arguments.add_bundle_option(add_command(actions, "clear", clear_inbox), modifies_bundle=True)


def list_groups(args: argparse.Namespace) -> None:
    """List the groups of crops that may each be one new class, the largest first."""
    if args.save and not is_absent_or_empty(args.save):
        raise InputError(f"{args.save} exists already. Choose a new directory.")
    with open_recognizer(args) as recognizer:
        groups, inbox = list_inbox_groups(recognizer), Inbox(recognizer.bundle)
    for crop_ids in groups:
        if args.json:
            print_json({"group": crop_ids[0], "crops": crop_ids})
        else:
            print(f"group {crop_ids[0]}: {format_count(len(crop_ids), 'crop')}")
    if not groups:
        log.info("The inbox is empty. `edgeosr run --inbox` fills it.")
        return
    if args.save:
        with write_atomically(args.save) as directory:
            for crop_ids in groups:
                (directory / f"group-{crop_ids[0]}").mkdir(parents=True)
                for crop_id, jpeg in zip(crop_ids, inbox.read_jpegs(crop_ids), strict=True):
                    (directory / f"group-{crop_ids[0]}" / f"{crop_id}.jpg").write_bytes(jpeg)
    log.info(
        "%s", f"Wrote {args.save}." if args.save else "To see the crops, add --save DIRECTORY."
    )
    suggest_command("inbox", "register", groups[0][0], "NAME")


def register_group(args: argparse.Namespace) -> None:
    """Register a group as a class."""
    bundle = resolve_bundle(args)
    with open_recognizer(args, bundle) as recognizer:
        registration = register_crops(
            recognizer,
            args.name,
            _find_group_crops(recognizer, args.group),
            lambda plan: confirm_confusions(plan.confusions, args.yes),
        )
        report_registration(registration, bundle, len(recognizer.classes))


def discard_group(args: argparse.Namespace) -> None:
    """Delete a group's crops."""
    with open_recognizer(args) as recognizer:
        crop_ids = _find_group_crops(recognizer, args.group)
        Inbox(recognizer.bundle).discard(crop_ids)
    log.info("Deleted %s.", format_count(len(crop_ids), "crop"))


def clear_inbox(args: argparse.Namespace) -> None:
    """Delete all crops."""
    bundle = resolve_bundle(args)
    Manifest.read(bundle)
    crop_ids = [entry.crop_id for entry in Inbox(bundle).list_entries()]
    Inbox(bundle).discard(crop_ids)
    log.info("Deleted %s.", format_count(len(crop_ids), "crop"))


def _find_group_crops(recognizer: Recognizer, group: int) -> list[int]:
    """Return the group that contains crop `group`, so that new crops do not invalidate an ID."""
    for crop_ids in list_inbox_groups(recognizer):
        if group in crop_ids:
            return crop_ids
    raise InputError(f"The inbox has no group {group}. `edgeosr inbox list` shows them.")
