"""Transactions on a bundle's SQLite files."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np

from edgeosr.bundle.manifest import make_damage_error
from edgeosr.bundle.replacement_lock import (
    LOCK_TIMEOUT_SECONDS,
    is_being_replaced,
    wait_for_replacement,
)
from edgeosr.bundle.safety import check_journal, make_unsafe_error
from edgeosr.errors import EdgeOSRError
from edgeosr.files import build_file_uri

_FIND_NON_TABLE_OBJECTS = (
    "SELECT 1 FROM sqlite_master WHERE type != 'table' OR sql LIKE 'CREATE VIRTUAL%'"
)


@contextmanager
def open_transaction(
    bundle: Path, file_name: str, *, write: bool = False, create: bool = False
) -> Iterator[sqlite3.Connection]:
    """Yield a connection in a transaction that commits on success and rolls back on error.

    Args:
        bundle: The bundle directory.
        file_name: The database in `bundle`.
        write: Take the write lock, waiting for other writers and for a replacement of `bundle`.
        create: Create the file if it is absent.

    Raises:
        EdgeOSRError: The database is inaccessible, damaged or unsafe.
    """
    path = bundle / file_name
    check_journal(path)
    try:
        database = (
            _begin_write_transaction(bundle, file_name, create)
            if write
            else _begin_transaction(path, "BEGIN", create)
        )
        with closing(database), database:
            if database.execute(_FIND_NON_TABLE_OBJECTS).fetchone():
                raise make_unsafe_error(bundle, f"{file_name} contains more than plain tables")
            yield database
    except sqlite3.OperationalError as error:
        raise EdgeOSRError(
            f"Cannot {'change' if write else 'read'} {path}: {error}. Check that the copy is "
            "complete, that its directory is writable and that the disk has free space."
        ) from error
    except sqlite3.DatabaseError as error:
        raise make_damage_error(bundle, f"{file_name}: {error}") from error


def wait_for_writers(bundle: Path, file_name: str) -> None:
    """Wait for the write transaction in progress, if any. Call it under the replacement lock."""
    check_journal(bundle / file_name)
    _begin_transaction(bundle / file_name, "BEGIN IMMEDIATE", create=False).close()


def _begin_transaction(path: Path, statement: str, create: bool) -> sqlite3.Connection:
    # Readers also request write access, so that they can roll back a hot journal after a power cut.
    # SQLite falls back to read-only for a write-protected file.
    uri = f"{build_file_uri(path)}?mode={'rwc' if create else 'rw'}"
    database = sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT_SECONDS)
    with ExitStack() as on_error:
        on_error.callback(database.close)
        # Deleted images must not remain in free pages, because bundles are copied between devices.
        database.execute("PRAGMA secure_delete = ON")
        # A cache spill would take the exclusive lock early, and block readers until the commit.
        database.execute("PRAGMA cache_spill = OFF")
        database.execute(statement)
        on_error.pop_all()
    return database


def _begin_write_transaction(bundle: Path, file_name: str, create: bool) -> sqlite3.Connection:
    """Begin a write transaction, in the new directory if `bundle` is replaced meanwhile."""

    def was_superseded(inode: int | None) -> bool:
        # In this order: once the lock is released, the new directory is in place.
        return is_being_replaced(bundle) or _get_inode(bundle / file_name) != inode

    while True:
        wait_for_replacement(bundle)
        inode = _get_inode(bundle / file_name)
        try:
            database = _begin_transaction(bundle / file_name, "BEGIN IMMEDIATE", create)
        except sqlite3.OperationalError:
            if was_superseded(inode):
                continue
            raise
        if not was_superseded(inode):
            return database
        database.close()


def _get_inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def copy_database(bundle: Path, file_name: str, target_directory: Path) -> None:
    """Copy a database that may be in use. A file copy would drop this process's POSIX locks."""
    with (
        open_transaction(bundle, file_name) as source,
        closing(sqlite3.connect(target_directory / file_name)) as target,
    ):
        try:
            source.backup(target)
        except sqlite3.OperationalError as error:
            raise EdgeOSRError(
                f"Cannot copy {file_name}: {error}. Free some disk space."
            ) from error


def encode_features(features: np.ndarray | None) -> bytes | None:
    """Return `features` as little-endian float32 bytes, or None for None."""
    return None if features is None else features.astype("<f4").tobytes()
