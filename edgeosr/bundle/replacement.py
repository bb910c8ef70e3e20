"""Replacing a bundle's directory, and keeping the previous one for undo."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edgeosr.bundle.database import copy_database
from edgeosr.bundle.inbox import INBOX_FILE, copy_inbox
from edgeosr.bundle.manifest import (
    LOCATOR_FILE,
    MANIFEST_FILE,
    MODEL_FILE,
    PLANS_DIRECTORY,
    Manifest,
    is_bundle,
)
from edgeosr.bundle.probes import PROBES_FILE
from edgeosr.bundle.replacement_lock import hold_replacement_lock, wait_for_replacement
from edgeosr.bundle.store import STORE_FILE, open_store
from edgeosr.errors import InputError
from edgeosr.files import TEMPORARY_PREFIX, is_absent_or_empty, write_atomically

PREVIOUS_DIRECTORY = "previous"

_COPIED_FILES = (MANIFEST_FILE, MODEL_FILE, PROBES_FILE)
_BUNDLE_ENTRIES = {
    *_COPIED_FILES,
    LOCATOR_FILE,
    PLANS_DIRECTORY,
    PREVIOUS_DIRECTORY,
    ".DS_Store",
} | {name + suffix for name in (STORE_FILE, INBOX_FILE) for suffix in ("", "-journal")}


def check_replaceable(bundle: Path) -> None:
    """Raise `InputError` unless `bundle` is absent, empty, or a bundle with no other files."""
    if is_absent_or_empty(bundle):
        return
    if not is_bundle(bundle):
        raise InputError(f"{bundle} exists and is no bundle. Choose another directory.")
    Manifest.read(bundle)
    names = {path.name for path in bundle.iterdir() if not path.name.startswith(TEMPORARY_PREFIX)}
    if unexpected_names := sorted(names - _BUNDLE_ENTRIES):
        raise InputError(
            f"This would replace {bundle} and delete your {unexpected_names[0]}. Move it out first."
        )
    if (bundle / PREVIOUS_DIRECTORY).exists():
        check_replaceable(bundle / PREVIOUS_DIRECTORY)


@contextmanager
def stage_replacement(bundle: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `bundle` on success. Other writers wait meanwhile."""
    wait_for_replacement(bundle)
    check_replaceable(bundle)
    # The replacement lock takes over from the store's lock, so no file is open during the rename.
    with ExitStack() as replacement_lock, write_atomically(bundle) as new_bundle:
        new_bundle.mkdir()
        if not is_bundle(bundle):
            yield new_bundle
            return
        with open_store(bundle, write=True):
            yield new_bundle
            replacement_lock.enter_context(hold_replacement_lock(bundle))
        copy_inbox(bundle, new_bundle)


def copy_bundle(source: Path, target: Path) -> None:
    """Copy a bundle that may be in use, except its inbox and its previous version."""
    target.mkdir(exist_ok=True)
    for name in _COPIED_FILES:
        shutil.copyfile(source / name, target / name)
    if (source / LOCATOR_FILE).is_file():
        shutil.copyfile(source / LOCATOR_FILE, target / LOCATOR_FILE)
    copy_database(source, STORE_FILE, target)
    if (source / PLANS_DIRECTORY).is_dir():
        shutil.copytree(source / PLANS_DIRECTORY, target / PLANS_DIRECTORY)


def has_previous(bundle: Path) -> bool:
    """Return True if `bundle` has the previous version that undoing an update restores."""
    return is_bundle(bundle / PREVIOUS_DIRECTORY)


def is_complete(bundle: Path) -> bool:
    """Return True if `bundle` has every file that `copy_bundle` needs."""
    return all((bundle / name).is_file() for name in (*_COPIED_FILES, STORE_FILE))


def copy_previous(bundle: Path, target: Path) -> None:
    """Validate the bundle as it was before its last update, and copy it to `target`."""
    manifest = Manifest.read(bundle / PREVIOUS_DIRECTORY)
    manifest.read_model(bundle / PREVIOUS_DIRECTORY)
    manifest.read_locator(bundle / PREVIOUS_DIRECTORY)
    copy_bundle(bundle / PREVIOUS_DIRECTORY, target)
