"""inbox.sqlite: crops of unknown items. The file exists only if the inbox was enabled."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeosr.bundle.database import (
    copy_database,
    encode_features,
    open_transaction,
    wait_for_writers,
)
from edgeosr.errors import InputError

INBOX_FILE = "inbox.sqlite"
DEFAULT_INBOX_SIZE = 500
MAX_INBOX_SIZE = 5000

# AUTOINCREMENT never reuses an ID, so an ID from an outdated listing cannot refer to a new crop.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS crops (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, model_sha256 TEXT NOT NULL,
    feature BLOB NOT NULL, jpeg BLOB NOT NULL
)
"""


@dataclass(frozen=True, eq=False)
class InboxEntry:
    """A crop in the inbox.

    Attributes:
        crop_id: Its row ID.
        time: The Unix time at which it was added.
        model_sha256: The hash of the model that computed `feature`.
        feature: (d,) float32.
    """

    crop_id: int
    time: float
    model_sha256: str
    feature: np.ndarray


class Inbox:
    """A bundle's inbox. Each method is one transaction. Without the file, the inbox is empty."""

    def __init__(self, bundle: Path) -> None:
        self._bundle = bundle

    def create(self) -> None:
        """Create the file and its table if they are absent."""
        with self._open_write_transaction():
            pass

    def add(
        self, jpeg: bytes, feature: np.ndarray, model_sha256: str, timestamp: float, max_count: int
    ) -> None:
        """Add a crop, and delete the oldest crops beyond `max_count`."""
        with self._open_write_transaction() as database:
            database.execute(
                "INSERT INTO crops VALUES (NULL, ?, ?, ?, ?)",
                (timestamp, model_sha256, encode_features(feature), jpeg),
            )
            database.execute(
                "DELETE FROM crops WHERE id NOT IN (SELECT id FROM crops ORDER BY id DESC LIMIT ?)",
                (max_count,),
            )

    def list_entries(self) -> list[InboxEntry]:
        """Return all entries, oldest first."""
        rows = self._run_query("SELECT id, time, model_sha256, feature FROM crops ORDER BY id")
        return [
            InboxEntry(crop_id, timestamp, model_sha256, np.frombuffer(blob, "<f4"))
            for crop_id, timestamp, model_sha256, blob in rows
        ]

    def read_jpegs(self, crop_ids: Sequence[int]) -> list[bytes]:
        """Return the JPEG of each crop, or raise `InputError` if one is no longer in the inbox."""
        statement = "SELECT id, jpeg FROM crops WHERE id IN (SELECT value FROM json_each(?))"
        jpegs_by_id = dict(self._run_query(statement, json.dumps(crop_ids)))
        if missing_ids := [crop_id for crop_id in crop_ids if crop_id not in jpegs_by_id]:
            raise InputError(f"The inbox has no crop {missing_ids[0]} any more. List it again.")
        return [jpegs_by_id[crop_id] for crop_id in crop_ids]

    def set_features(self, features: Iterable[tuple[int, np.ndarray]], model_sha256: str) -> None:
        """Store (crop ID, feature) pairs that the model `model_sha256` computed."""
        with self._open_write_transaction() as database:
            database.executemany(
                "UPDATE crops SET feature = ?, model_sha256 = ? WHERE id = ?",
                (
                    (encode_features(feature), model_sha256, crop_id)
                    for crop_id, feature in features
                ),
            )

    def discard(self, crop_ids: Sequence[int]) -> None:
        """Delete the crops, ignoring IDs that are absent."""
        if crop_ids and (self._bundle / INBOX_FILE).exists():
            with self._open_write_transaction() as database:
                database.execute(
                    "DELETE FROM crops WHERE id IN (SELECT value FROM json_each(?))",
                    (json.dumps(crop_ids),),
                )

    @contextmanager
    def _open_write_transaction(self) -> Iterator[sqlite3.Connection]:
        with open_transaction(self._bundle, INBOX_FILE, write=True, create=True) as database:
            database.execute(_SCHEMA)
            yield database

    def _run_query(self, statement: str, *values: object) -> list[tuple]:
        if not (self._bundle / INBOX_FILE).exists():
            return []
        with open_transaction(self._bundle, INBOX_FILE) as database:
            has_table = database.execute("SELECT 1 FROM sqlite_master").fetchone()
            return database.execute(statement, values).fetchall() if has_table else []


def copy_inbox(source: Path, target: Path) -> None:
    """Copy the inbox with the write in progress, if any. The caller holds the replacement lock."""
    if (source / INBOX_FILE).exists():
        wait_for_writers(source, INBOX_FILE)
        copy_database(source, INBOX_FILE, target)
