"""The lock that keeps writers out of a bundle while its directory is replaced.

Windows cannot rename a directory that contains an open file, so the store's own lock cannot be
held at that moment. This lock is an empty SQLite database next to the bundle. It exists only
during a replacement, and the operating system releases it if the process is killed.
"""

import hashlib
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from edgeosr.errors import EdgeOSRError
from edgeosr.files import TEMPORARY_PREFIX, build_file_uri

LOCK_TIMEOUT_SECONDS = 60

_POLL_INTERVAL_SECONDS = 0.02


@contextmanager
def hold_replacement_lock(bundle: Path) -> Iterator[None]:
    """Block new write transactions on `bundle`. Acquire it while holding the store's write lock."""
    bundle = bundle.resolve()
    descriptor, name = tempfile.mkstemp(prefix=_get_lock_prefix(bundle), dir=bundle.parent)
    os.close(descriptor)
    path = Path(name)
    try:
        # Writers may run as another user. File systems without permissions refuse the call.
        with suppress(OSError):
            path.chmod(0o644)
        with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as database:
            database.execute("PRAGMA journal_mode = MEMORY")
            database.execute("BEGIN EXCLUSIVE")
            yield
    finally:
        # On Windows a waiting writer may have the file open. An unlocked file has no effect.
        with suppress(OSError):
            path.unlink()


def is_being_replaced(bundle: Path) -> bool:
    """Return True if any thread or process holds the replacement lock of `bundle`."""
    bundle = bundle.resolve()
    return any(map(_is_locked, bundle.parent.glob(f"{_get_lock_prefix(bundle)}*")))


def wait_for_replacement(bundle: Path) -> None:
    """Return once `bundle` is not being replaced, or raise `EdgeOSRError` after the timeout."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while is_being_replaced(bundle):
        if time.monotonic() > deadline:
            raise EdgeOSRError(
                f"{bundle} is still being replaced after {LOCK_TIMEOUT_SECONDS} s. Try again when "
                "the update or export has finished."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)


def _get_lock_prefix(bundle: Path) -> str:
    digest = hashlib.sha256(os.fsencode(bundle.name.casefold())).hexdigest()[:16]
    return f"{TEMPORARY_PREFIX}lock-{digest}-"


def _is_locked(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with closing(
            sqlite3.connect(f"{build_file_uri(path)}?mode=ro", uri=True, timeout=0)
        ) as database:
            database.execute("SELECT 1 FROM sqlite_master")
    except sqlite3.DatabaseError as error:
        # `sqlite_errorcode` needs Python 3.11.
        return "locked" in str(error)
    return False
