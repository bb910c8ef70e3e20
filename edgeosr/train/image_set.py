"""A run's copy of its images in SQLite, which makes export independent of the dataset."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np

from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.files import build_file_uri
from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.image_files import decode_crop, read_crop, read_valid_files
from edgeosr.imaging.preprocessing import Preprocessing, extract_crop
from edgeosr.openset.folds import NEVER_HELD_OUT, assign_grouped_folds
from edgeosr.parallel import map_with_prefetch
from edgeosr.progress import show_progress
from edgeosr.train.dataset import Dataset
from edgeosr.train.dataset_warnings import warn_about_images
from edgeosr.train.item_extraction import extract_items
from edgeosr.train.item_views import render_view
from edgeosr.train.source_folds import assign_source_folds, get_source_key

IMAGES_FILE = "photos.sqlite"

_CROP_CACHE_SIZE = 2048
# Any number of successive multiples of the golden angle is spread evenly around the circle.
_VIEW_STEP_DEGREES = 137.5


class ImageSet:
    """Thread-safe read access to the stored images by row index. Use it as a context manager.

    Attributes:
        labels: (n,) class names.
        classes: The distinct class names, sorted.
        class_indices: (n,) indices into `classes`.
        crop_sides: (n,) the side of each item's crop in pixels of its source image, before any
            downscaling; NaN if the item fills that image. None without `preprocessing.locate`.
        get_crop: Returns the BGR crop of a row, through an LRU cache.
    """

    def __init__(self, run_directory: Path, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        self._run_directory = run_directory
        self._uri = f"{build_file_uri(run_directory / IMAGES_FILE)}?mode=ro"
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        rows = self._fetch_rows("SELECT class, set_aside FROM photos ORDER BY id")
        self.labels = np.array([label for label, _ in rows], dtype=object)
        self._is_held_out = np.array([is_held_out for _, is_held_out in rows], dtype=bool)
        classes, self.class_indices = np.unique(self.labels, return_inverse=True)
        self.classes: list[str] = classes.tolist()
        self.crop_sides: np.ndarray | None = None
        self._source_indices: np.ndarray | None = None
        if preprocessing.locate:
            item_rows = self._fetch_rows("SELECT source, side FROM items ORDER BY id")
            source_indices, self.crop_sides = np.array(item_rows, dtype=float).T
            self._source_indices = source_indices.astype(int)
        self.get_crop = lru_cache(_CROP_CACHE_SIZE)(self._read_crop)

    def __len__(self) -> int:
        return len(self.labels)

    def __enter__(self) -> "ImageSet":
        return self

    def __exit__(self, *exception: object) -> None:
        self.get_crop.cache_clear()
        with self._lock:
            if self._connection:
                self._connection.close()

    def get_sizes(self, rows: np.ndarray) -> np.ndarray:
        """Return the `crop_sides` of `rows`; NaN if the images are not located items."""
        return np.full(len(rows), np.nan) if self.crop_sides is None else self.crop_sides[rows]

    def iter_crops(self, rows: np.ndarray, progress_label: str) -> Iterator[np.ndarray]:
        """Yield the BGR crop of each of `rows`, and show a progress bar."""
        crops = map_with_prefetch(self.get_crop, rows.tolist())
        yield from show_progress(crops, progress_label, len(rows))

    def iter_views(self, rows: np.ndarray, view_index: int, label: str) -> Iterator[np.ndarray]:
        """Yield the synthetic view `view_index` of each of `rows`, with a progress bar `label`."""

        def render_row(row: int) -> np.ndarray:
            first_degrees = np.random.default_rng([2, row]).uniform(0, 360)
            rng = np.random.default_rng([3, row, view_index])
            return self.render_view(row, first_degrees + view_index * _VIEW_STEP_DEGREES, rng)

        yield from show_progress(map_with_prefetch(render_row, rows.tolist()), label, len(rows))

    def iter_validation_crops(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the crops on which networks are compared. For items, these are synthetic views."""
        if self.preprocessing.locate:
            return self.iter_views(rows, 0, "Validating")
        return self.iter_crops(rows, "Validating")

    def render_view(self, row: int, degrees: float, rng: np.random.Generator) -> np.ndarray:
        """Return a BGR crop of the item `row`, rotated by `degrees` in a random scene."""
        [(encoded_cutout,)] = self._fetch_rows("SELECT cutout FROM items WHERE id = ?", row)
        cutout = cv2.imdecode(np.frombuffer(encoded_cutout, np.uint8), cv2.IMREAD_UNCHANGED)
        if cutout is None:
            raise self._make_damage_error(f"cut-out {row} is unreadable")
        return render_view(cutout, self.preprocessing, degrees, rng)

    def assign_folds(self, features: np.ndarray, seed: int = 0) -> np.ndarray:
        """Return the (n,) fold of each image.

        If the user held images out, they form fold 0 and the others are `NEVER_HELD_OUT`.
        Otherwise the folds consist of groups of near-duplicates in the (n, d) `features`. The
        items of one source image are in the same fold.
        """
        if self._is_held_out.any():
            return np.where(self._is_held_out, 0, NEVER_HELD_OUT)
        if self._source_indices is not None:
            return assign_source_folds(features, self.class_indices, self._source_indices, seed)
        return assign_grouped_folds(features, self.labels, seed)

    def _read_crop(self, row: int) -> np.ndarray:
        [(encoded_image,)] = self._fetch_rows("SELECT image FROM photos WHERE id = ?", row)
        description = f"Image {row} of {self._run_directory}"
        return np.ascontiguousarray(decode_crop(encoded_image, description, self.preprocessing))

    def _fetch_rows(self, statement: str, *parameters: int) -> list[tuple]:
        try:
            with self._lock:
                if self._connection is None:
                    self._connection = sqlite3.connect(self._uri, uri=True, check_same_thread=False)
                return self._connection.execute(statement, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._make_damage_error(error) from error

    def _make_damage_error(self, cause: object) -> EdgeOSRError:
        return EdgeOSRError(
            f"The run {self._run_directory} is damaged: {IMAGES_FILE}: {cause}. Copy it again, or "
            "retrain."
        )


@dataclass(frozen=True)
class _EncodedRow:
    """A row of the table `photos`. An item also has the `side` and `cutout` of `items`."""

    label: str
    pixel_hash: bytes
    image: bytes
    side: int | None = None
    cutout: bytes | None = None


def store_images(run_directory: Path, dataset: Dataset, preprocessing: Preprocessing) -> None:
    """Copy the readable images of `dataset` into `run_directory`, and log dataset warnings.

    With `preprocessing.locate`, each row is the crop of one item.

    Raises:
        InputError: A class has no readable training image, or `dataset` has boxes and
            `preprocessing.locate` is False.
    """
    if dataset.boxes and not preprocessing.locate:
        raise InputError(
            f"Images such as {next(iter(dataset.boxes))} are labelled with boxes, which need a "
            "locating model. Use `edgeosr train` without --no-locate, or pass a directory with "
            "one subdirectory of images for each class."
        )
    encode = partial(
        _encode_items if preprocessing.locate else _encode_whole, dataset, preprocessing
    )
    encoded_files = read_valid_files(list(dataset.images), encode, "Reading images")
    stored_images: list[tuple[Path, str, bytes]] = []
    source_indices: dict[Path, int] = {}
    with closing(sqlite3.connect(run_directory / IMAGES_FILE)) as connection, connection:
        connection.execute(
            "CREATE TABLE photos "
            "(id INTEGER PRIMARY KEY, class TEXT, set_aside INTEGER, path BLOB, image BLOB)"
        )
        if preprocessing.locate:
            connection.execute(
                "CREATE TABLE items "
                "(id INTEGER PRIMARY KEY, source INTEGER, side INTEGER, cutout BLOB)"
            )
        for path, encoded_rows in encoded_files:
            source_index = source_indices.setdefault(get_source_key(path), len(source_indices))
            for row, encoded in enumerate(encoded_rows, len(stored_images)):
                stored_images.append((path, encoded.label, encoded.pixel_hash))
                connection.execute(
                    "INSERT INTO photos VALUES (?, ?, ?, ?, ?)",
                    (row, encoded.label, path in dataset.held_out, bytes(path), encoded.image),
                )
                if preprocessing.locate:
                    connection.execute(
                        "INSERT INTO items VALUES (?, ?, ?, ?)",
                        (row, source_index, encoded.side, encoded.cutout),
                    )
    trained_classes = {label for path, label, _ in stored_images if path not in dataset.held_out}
    if empty_classes := sorted(dataset.classes - trained_classes):
        raise InputError(
            f"The class {empty_classes[0]!r} has no usable image. Replace or remove its directory."
        )
    warn_about_images(stored_images)


def _encode_whole(dataset: Dataset, preprocessing: Preprocessing, path: Path) -> list[_EncodedRow]:
    # The original file and its losslessly encoded crop yield the same model input.
    crop = read_crop(path, preprocessing)
    image = path.read_bytes() if path.stat().st_size <= crop.nbytes / 2 else encode_image(crop)
    return [_EncodedRow(dataset.images[path], _hash_pixels(crop), image)]


def _encode_items(dataset: Dataset, preprocessing: Preprocessing, path: Path) -> list[_EncodedRow]:
    return [
        _EncodedRow(
            item.label,
            _hash_pixels(item.crop),
            encode_image(extract_crop(item.crop, preprocessing)),
            item.side,
            encode_image(item.cutout),
        )
        for item in extract_items(path, dataset, preprocessing)
    ]


def _hash_pixels(crop: np.ndarray) -> bytes:
    return hashlib.sha256(crop.tobytes()).digest()
