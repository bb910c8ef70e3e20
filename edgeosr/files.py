"""Atomic writes, and checks of files and directories."""

import ctypes
import json
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import numpy as np

from edgeosr.errors import EdgeOSRError, InputError

TEMPORARY_PREFIX = ".edgeosr-unfinished-"

_STALE_AGE_SECONDS = 24 * 3600
_MAX_RECORD_BYTES = 2**26
_RENAME_TIMEOUT_SECONDS = 10
_RENAME_RETRY_SECONDS = 0.02
# ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION.
_WINDOWS_IN_USE_ERRORS = (5, 32)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path to fill, and move it to `target` if the block succeeds.

    The path may become a file or a directory. The caller must check that `target` may be replaced.
    """
    target = target.resolve()
    if target.is_dir() and target.samefile("."):
        raise InputError(
            f"{target} is the working directory, which cannot be replaced. Change directory first."
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_temporaries(target.parent)
    temporary_directory = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=target.parent))
    new_path, old_path = temporary_directory / "new", temporary_directory / "old"
    try:
        yield new_path
        for path in [*new_path.rglob("*"), new_path]:
            _sync_to_disk(path)
        if not target.is_dir():
            _rename_with_retry(new_path, target)
        elif not _exchange_directories(new_path, target):
            _rename_with_retry(target, old_path)
            _rename_with_retry(new_path, target)
        _sync_to_disk(target.parent)
    except sqlite3.OperationalError as error:
        raise EdgeOSRError(f"Cannot write {target}: {error}. Free some disk space.") from error
    finally:
        if old_path.exists() and not target.exists():
            _rename_with_retry(old_path, target)
        shutil.rmtree(temporary_directory)


def _rename_with_retry(source: Path, target: Path) -> None:
    """Rename `source`, retrying while Windows refuses because a reader has a file open."""
    deadline = time.monotonic() + _RENAME_TIMEOUT_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            is_in_use = getattr(error, "winerror", None) in _WINDOWS_IN_USE_ERRORS
            if not is_in_use or time.monotonic() > deadline:
                raise
        time.sleep(_RENAME_RETRY_SECONDS)


def _exchange_directories(first: Path, second: Path) -> bool:
    """Swap two directories atomically. Return False where that is unsupported, as outside Linux."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    at_fdcwd, rename_exchange = -100, 2
    return bool(
        renameat2
        and renameat2(at_fdcwd, bytes(first), at_fdcwd, bytes(second), rename_exchange) == 0
    )


def _sync_to_disk(path: Path) -> None:
    """Call fsync on a file or directory. Windows cannot open a directory, so it skips those."""
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    elif sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        # Some network file systems refuse this.
        with suppress(OSError):
            os.fsync(descriptor)
        os.close(descriptor)


def _remove_stale_temporaries(directory: Path) -> None:
    """Delete what killed writers left in `directory`, except the only copy of a replaced target."""
    for path in directory.glob(f"{TEMPORARY_PREFIX}*"):
        with suppress(OSError):
            is_stale = time.time() - path.stat().st_mtime > _STALE_AGE_SECONDS
            if is_stale and path.is_file():
                path.unlink()
            elif is_stale and not (path / "old").exists():
                shutil.rmtree(path)


def build_file_uri(path: Path) -> str:
    """Return the file URI of `path`. `Path.as_uri` imports ssl on Python 3.14, which is slow."""
    return "file:///" + quote(os.fsencode(path.resolve().as_posix().removeprefix("/")), safe="/:")


def read_arrays(file: Path | BinaryIO, max_bytes: int) -> dict[str, np.ndarray]:
    """Read an .npz file without pickle. Raise `ValueError` if it expands beyond `max_bytes`."""
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:  # type: ignore[arg-type]
        assert arrays.zip
        if sum(member.file_size for member in arrays.zip.infolist()) > max_bytes:
            raise ValueError(f"The arrays exceed max_bytes={max_bytes}.")
        try:
            return dict(arrays)
        except MemoryError as error:
            raise ValueError("The arrays do not fit in memory.") from error


def has_signature(path: Path, signature: str) -> bool:
    """Return True if `path` is a file with `signature` in its first 64 bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return signature.encode() in file.read(64)


def is_absent_or_empty(directory: Path) -> bool:
    """Return True if `directory` does not exist or is an empty directory."""
    return not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))


def write_record(path: Path, kind: str, format_version: int, fields: dict[str, Any]) -> None:
    """Write `fields` as JSON, with the `kind` and `format_version` of the enclosing directory."""
    record = {"kind": f"edgeosr {kind}", "format": format_version, **fields}
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(
            json.dumps(record, indent=2, ensure_ascii=False) + "\n", encoding="utf-8"
        )


def is_record(path: Path, kind: str) -> bool:
    """Return True if `path` was written by `write_record` with this `kind`."""
    try:
        is_small = path.is_file() and path.stat().st_size <= _MAX_RECORD_BYTES
        return is_small and json.loads(path.read_bytes())["kind"] == f"edgeosr {kind}"
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return False


def read_record(path: Path, kind: str, format_version: int, creator_command: str) -> dict[str, Any]:
    """Return the fields that `write_record` wrote, in any format from 1 to `format_version`.

    Raises:
        EdgeOSRError: The record is missing, unreadable or of a newer format. The message names
            `creator_command`, the subcommand that creates a directory of this `kind`.
    """
    directory = path.parent
    remedy = f"Specify a directory that `edgeosr {creator_command}` wrote."
    if not directory.exists():
        raise EdgeOSRError(f"{directory} does not exist. {remedy}")
    if not is_record(path, kind):
        raise EdgeOSRError(f"{directory} is not a {kind}: it has no readable {path.name}. {remedy}")
    record: dict[str, Any] = json.loads(path.read_bytes())
    stored_version = record.pop("format", None)
    if stored_version not in range(1, format_version + 1):
        raise EdgeOSRError(
            f"{directory} is a {kind} of format {stored_version}, and this edgeosr reads format "
            f"{format_version}. Upgrade edgeosr."
        )
    del record["kind"]
    return record
