"""Reading a bundle's current revision, and opening it for a change."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edgeosr.bundle.manifest import Manifest
from edgeosr.bundle.migration import read_migrated_revision
from edgeosr.bundle.replacement_lock import wait_for_replacement
from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore, open_store
from edgeosr.errors import InputError
from edgeosr.names import find_name


@contextmanager
def open_write_transaction(bundle: Path) -> Iterator[tuple[ClassStore, Revision]]:
    """Yield the store for writing, and the revision that the next one starts from."""
    wait_for_replacement(bundle)
    Manifest.read(bundle)
    with open_store(bundle, write=True) as store:
        # Read again under the lock: the bundle may have been replaced meanwhile.
        revision = read_migrated_revision(store, Manifest.read(bundle))
        yield store, replace(revision, is_update=False)


def read_current_revision(bundle: Path) -> Revision:
    """Validate the manifest of `bundle` and return its current revision."""
    Manifest.read(bundle)
    with open_store(bundle) as store:
        return store.read_revision()


def require_class_name(bundle: Path, name: str, revision: Revision) -> str:
    """Return the stored spelling of `name`, or raise `InputError` if there is no such class."""
    if (stored_name := find_name(name, revision.classes)) is None:
        raise InputError(f"{bundle} has no class {name!r}. `edgeosr classes list` shows them.")
    return stored_name
