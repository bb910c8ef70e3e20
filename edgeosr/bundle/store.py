"""classes.sqlite: the images' features, the rules fitted on them, and the latest revisions."""

import hashlib
import io
import json
import sqlite3
import struct
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from edgeosr.bundle.database import encode_features, open_transaction
from edgeosr.bundle.empty_scenes import decode_empty_scene, encode_empty_scene
from edgeosr.bundle.keys import FIT_KEYS, get_fit_kind, get_rule_kind
from edgeosr.bundle.manifest import Manifest, is_bundle, make_damage_error, upgrade_manifest
from edgeosr.bundle.replacement_lock import wait_for_replacement
from edgeosr.bundle.revision import Revision
from edgeosr.files import read_arrays
from edgeosr.imaging.segmentation import BackgroundModel
from edgeosr.openset.background import Background
from edgeosr.openset.classifier import OpenSetClassifier
from edgeosr.openset.decider import Decider
from edgeosr.openset.decision_rule import DecisionRule
from edgeosr.openset.samples import Samples
from edgeosr.openset.size_rule import SizeRule
from edgeosr.openset.variants import append_variants

STORE_FILE = "classes.sqlite"
UNDO_STEPS = 10

_SCHEMA = """
CREATE TABLE model (sha256 TEXT NOT NULL);
CREATE TABLE photos (
    id INTEGER PRIMARY KEY, trained_as TEXT, fold INTEGER,
    feature BLOB NOT NULL, variants BLOB, crop BLOB
);
CREATE TABLE fits (id INTEGER PRIMARY KEY, arrays BLOB NOT NULL);
CREATE TABLE revisions (id INTEGER PRIMARY KEY, contents TEXT NOT NULL);
"""
_SIZES_SCHEMA = "CREATE TABLE IF NOT EXISTS sizes (id INTEGER PRIMARY KEY, side REAL NOT NULL)"
# The width and height in the header of a PNG.
_CROP_SHAPE_COLUMN, _CROP_SHAPE_FORMAT = "substr(crop, 17, 8)", ">II"
_DECODING_ERRORS = (
    AttributeError,
    EOFError,
    LookupError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
)


class ImageRecord(NamedTuple):
    """A row of the `photos` table.

    Attributes:
        trained_name: The class name at export, which a rename keeps. None for a later image.
        fold: As in `Samples.folds`; None for a background image.
        feature: (d,) the feature of the image.
        variants: (v, d) features of augmentations of the crop.
        crop: A PNG from which a later model computes its own feature. None for a training image.
    """

    trained_name: str | None
    fold: int | None
    feature: np.ndarray
    variants: np.ndarray | None = None
    crop: bytes | None = None


class ClassStore:
    """One transaction on a bundle's class store. Obtain it from `open_store`."""

    def __init__(self, database: sqlite3.Connection, bundle: Path) -> None:
        self._database, self._bundle = database, bundle
        self.has_new_revision = False

    @cached_property
    def has_item_crops(self) -> bool:
        """Whether the images are crops of located items, whose side is the item's size."""
        return is_bundle(self._bundle) and Manifest.read(self._bundle).preprocessing.locate

    def read_model_hash(self) -> str:
        """Return the SHA-256 of the model that computed the features."""
        with _convert_decoding_errors():
            return str(self._database.execute("SELECT sha256 FROM model").fetchone()[0])

    def read_revision(self) -> Revision:
        """Return the current revision."""
        with _convert_decoding_errors():
            [newest] = self.read_history(1)
        return newest

    def read_history(self, max_count: int = UNDO_STEPS + 1) -> list[Revision]:
        """Return up to `max_count` revisions, newest first."""
        rows = self._database.execute(
            "SELECT contents FROM revisions ORDER BY id DESC LIMIT ?", (max_count,)
        )
        with _convert_decoding_errors():
            return [Revision.from_json(contents) for (contents,) in rows]

    def compute_revision_hash(self, revision: Revision) -> str:
        """Return 16 hexadecimal digits that identify the network, `revision` and its fits.

        Row IDs cannot identify a state, because they are reused after an undo.
        """
        digest = hashlib.sha256((self.read_model_hash() + revision.to_json()).encode())
        with _convert_decoding_errors():
            for fit_id in revision.fit_ids:
                digest.update(self._read_fit_blob(fit_id))
        return digest.hexdigest()[:16]

    def read_decider(self, revision: Revision) -> Decider:
        """Return the decider that consists of the fits of `revision`."""
        fits = {}
        for kind, fit_id in revision.fits.items():
            with _convert_decoding_errors():
                blob = self._read_fit_blob(fit_id)
                fits[kind] = FIT_KEYS[kind].decode(read_arrays(io.BytesIO(blob), len(blob)))
        with _convert_decoding_errors():
            classes = tuple(revision.classes)
            classifier = OpenSetClassifier(
                classes, fits["rule"], revision.calibration, fits.get("sizes")
            )
            return Decider(classifier, fits[get_rule_kind(fits)], fits.get("background"))

    def read_empty_scenes(self, revision: Revision) -> tuple[BackgroundModel, ...]:
        """Return the empty scenes of `revision`, oldest first."""
        with _convert_decoding_errors():
            return tuple(map(decode_empty_scene, map(self._read_fit_blob, revision.empty_scenes)))

    def read_column(self, column: str, image_ids: Sequence[int]) -> list[Any]:
        """Return `column` of the `photos` table for each ID. `column` must not be user input."""
        rows = self._database.execute(
            f"SELECT {column} FROM json_each(?) AS requested "
            "JOIN photos ON photos.id = requested.value ORDER BY requested.key",
            (json.dumps(image_ids),),
        )
        return [value for (value,) in rows]

    def get_trained_name(self, image_ids: Sequence[int]) -> str | None:
        """Return the export-time name of the class with `image_ids`; None if it was registered."""
        return next(filter(None, self.read_column("trained_as", image_ids)), None)

    def read_features(self, image_ids: Sequence[int]) -> np.ndarray:
        """Return the (n, d) features of one or more images."""
        blobs = self.read_column("feature", image_ids)
        with _convert_decoding_errors():
            return np.frombuffer(b"".join(blobs), "<f4").reshape(len(image_ids), -1)

    def read_samples(self, revision: Revision) -> Samples:
        """Return the samples of `revision.image_ids`, followed by those of their augmentations."""
        image_ids, class_sizes = (
            revision.image_ids,
            [len(class_image_ids) for class_image_ids in revision.classes.values()],
        )
        labels = np.repeat(np.array(list(revision.classes), dtype=object), class_sizes)
        registered = np.array([name is None for name in self.read_column("trained_as", image_ids)])
        folds = np.array(self.read_column("fold", image_ids))
        features, sizes = self.read_features(image_ids), self.read_sizes(image_ids)
        samples = Samples(features, labels, folds, registered, sizes)
        image_indices, variants = self.read_variants(image_ids)
        return append_variants(samples, image_indices, variants)

    def read_sizes(self, image_ids: Sequence[int]) -> np.ndarray:
        """Return the (n,) sizes of the images' items in pixels; NaN where there is none."""
        sizes = np.full(len(image_ids), np.nan)
        if not self.has_item_crops:
            return sizes
        trained_sizes = (
            dict(self._database.execute("SELECT id, side FROM sizes")) if self._has_sizes() else {}
        )
        crop_shapes = self.read_column(_CROP_SHAPE_COLUMN, image_ids)
        with _convert_decoding_errors():
            for row, (image_id, crop_shape) in enumerate(zip(image_ids, crop_shapes, strict=True)):
                if crop_shape:
                    width, height = struct.unpack(_CROP_SHAPE_FORMAT, crop_shape)
                    sizes[row] = width if width == height else np.nan
                else:
                    sizes[row] = trained_sizes.get(image_id, np.nan)
            if (sizes <= 0).any():
                raise ValueError("Sizes must be positive.")
        return sizes

    def read_variants(self, image_ids: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return each augmentation's (v,) index into `image_ids`, and their (v, d) features."""
        blobs, dimension = (
            self.read_column("variants", image_ids),
            self.read_features(image_ids[:1]).shape[1],
        )
        counts = [len(blob or b"") // (4 * dimension) for blob in blobs]
        features = np.frombuffer(b"".join(filter(None, blobs)), "<f4").reshape(-1, dimension)
        return np.repeat(np.arange(len(image_ids)), counts), features

    def add_images(self, records: Iterable[ImageRecord]) -> list[int]:
        """Store `records` and return their image IDs."""
        rows = (
            (
                record.trained_name,
                record.fold,
                encode_features(record.feature),
                encode_features(record.variants),
                record.crop,
            )
            for record in records
        )
        return [self._insert_row("photos", row) for row in rows]

    def add_sizes(self, image_ids: Sequence[int], sizes: np.ndarray) -> None:
        """Store the (n,) `sizes` of training images, which have no crop. NaN is not stored."""
        pairs = zip(image_ids, sizes.tolist(), strict=True)
        if rows := [(image_id, size) for image_id, size in pairs if not np.isnan(size)]:
            self._database.execute(_SIZES_SCHEMA)
            self._database.executemany("INSERT INTO sizes VALUES (?, ?)", rows)

    def add_fit(self, fit: DecisionRule | Background | SizeRule) -> int:
        """Store the arrays of `fit` and return its fit ID."""
        blob = io.BytesIO()
        np.savez(blob, **FIT_KEYS[get_fit_kind(fit)].encode(fit))
        return self._insert_row("fits", [blob.getvalue()])

    def add_empty_scene(self, scene: BackgroundModel) -> int:
        """Store the arrays of `scene` and return its fit ID."""
        return self._insert_row("fits", [encode_empty_scene(scene)])

    def add_rules(self, decider: Decider) -> dict[str, int]:
        """Store the rules of `decider`, and return their IDs in the form of `Revision.fits`."""
        size_rule = decider.classifier.size_rule if decider.uses_sizes else None
        fits = decider.classifier.rule, decider.rule, size_rule
        rules = {get_fit_kind(rule): rule for rule in fits if rule is not None}
        return {kind: self.add_fit(rule) for kind, rule in rules.items()}

    def commit(self, revision: Revision, undo_steps: int = UNDO_STEPS) -> None:
        """Make `revision` current, and keep `undo_steps` earlier revisions."""
        revision_id = self._insert_row("revisions", [revision.to_json()])
        self._database.execute("DELETE FROM revisions WHERE id < ?", (revision_id - undo_steps,))
        self.has_new_revision = True
        self._delete_unreferenced_rows()

    def roll_back(self) -> None:
        """Discard the changes of this transaction, and end it."""
        self._database.rollback()
        self.has_new_revision = False

    def drop_revision(self) -> None:
        """Delete the current revision, and the images and fits that only it references."""
        self._database.execute("DELETE FROM revisions WHERE id = (SELECT MAX(id) FROM revisions)")
        self._delete_unreferenced_rows()

    def _read_fit_blob(self, fit_id: int) -> bytes:
        [(blob,)] = self._database.execute("SELECT arrays FROM fits WHERE id = ?", [fit_id])
        return cast(bytes, blob)

    def _has_sizes(self) -> bool:
        tables = self._database.execute("SELECT name FROM sqlite_master")
        return ("sizes",) in tables.fetchall()

    def _insert_row(self, table: str, values: Sequence[object]) -> int:
        cursor = self._database.execute(
            f"INSERT INTO {table} VALUES (NULL{', ?' * len(values)})", values
        )
        return int(cursor.lastrowid or 0)

    def _delete_unreferenced_rows(self) -> None:
        history = self.read_history()
        referenced_ids = {
            "photos": {
                image_id
                for revision in history
                for image_id in (*revision.image_ids, *revision.background)
            },
            "fits": {fit_id for revision in history for fit_id in revision.fit_ids},
        }
        if self._has_sizes():
            referenced_ids["sizes"] = referenced_ids["photos"]
        for table, row_ids in referenced_ids.items():
            self._database.execute(
                f"DELETE FROM {table} WHERE id NOT IN (SELECT value FROM json_each(?))",
                (json.dumps(list(row_ids)),),
            )


@contextmanager
def _convert_decoding_errors() -> Iterator[None]:
    try:
        yield
    except _DECODING_ERRORS as error:
        raise sqlite3.DatabaseError("a revision cannot be read") from error


def create_store(bundle: Path, model_sha256: str) -> None:
    """Create an empty class store in `bundle` for the model `model_sha256`."""
    with closing(sqlite3.connect(bundle / STORE_FILE)) as database, database:
        database.executescript(_SCHEMA)
        database.execute("INSERT INTO model VALUES (?)", (model_sha256,))


@contextmanager
def open_store(bundle: Path, *, write: bool = False) -> Iterator[ClassStore]:
    """Yield the store in one transaction. See `open_transaction`."""
    if write:
        wait_for_replacement(bundle)
    if not (bundle / STORE_FILE).is_file():
        raise make_damage_error(bundle, f"{STORE_FILE} is missing")
    with open_transaction(bundle, STORE_FILE, write=write) as database:
        store = ClassStore(database, bundle)
        yield store
        # Before the commit: a kill in between leaves old revisions in a new format, which is valid.
        if store.has_new_revision:
            upgrade_manifest(bundle)


def get_store_version(bundle: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the store's file does; () if it is inaccessible."""
    try:
        status = (bundle / STORE_FILE).stat()
    except OSError:
        return ()
    return status.st_ino, status.st_mtime_ns, status.st_size
