"""Collecting crops of unknown items, and grouping them into candidate classes."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from edgeosr.bundle.inbox import DEFAULT_INBOX_SIZE, MAX_INBOX_SIZE, Inbox
from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.imaging.codec import decode_stored_crop, encode_image
from edgeosr.openset.grouping import group_items, is_new_view, project_views, split_groups_by_size
from edgeosr.openset.vectors import subsample_evenly
from edgeosr.progress import format_count, log
from edgeosr.recognition.model import LoadedModel
from edgeosr.recognition.recognizer import Recognizer
from edgeosr.recognition.registration import Confirm, Registration

_MAX_QUEUED_CROPS = 32
_MAX_REGISTERED_CROPS = 100


class Discovery:
    """Stores crops of unknown items in the bundle's inbox, on a background thread.

    Attributes:
        stored_count: The number of crops stored. Near-duplicates of a stored crop are skipped.
        dropped_count: The number of crops lost to a slow or full disk.
    """

    def __init__(self, recognizer: Recognizer, size: int = DEFAULT_INBOX_SIZE) -> None:
        if not 1 <= size <= MAX_INBOX_SIZE:
            raise InputError(f"The inbox size must be 1 to {MAX_INBOX_SIZE} crops; got {size}.")
        self.stored_count = self.dropped_count = 0
        self._inbox, self._max_size = Inbox(recognizer.bundle), size
        self._inbox.create()
        self._queue_slots = threading.Semaphore(_MAX_QUEUED_CROPS)
        self._writer = ThreadPoolExecutor(1)

    def submit_crop(self, crop: np.ndarray, feature: np.ndarray, model: LoadedModel) -> None:
        if self._queue_slots.acquire(blocking=False):
            self._writer.submit(self._store_crop, crop, feature, model)
        else:
            self._count_drop("The disk is too slow.")

    def flush(self) -> None:
        """Wait until all submitted crops are stored."""
        self._writer.submit(lambda: None).result()

    def close(self) -> None:
        self._writer.shutdown()
        if self.dropped_count:
            log.warning("The inbox dropped %s.", format_count(self.dropped_count, "crop"))

    def __enter__(self) -> "Discovery":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _store_crop(self, crop: np.ndarray, feature: np.ndarray, model: LoadedModel) -> None:
        try:
            sha256, classifier = model.manifest.model_sha256, model.decider.classifier
            stored_features = [
                entry.feature
                for entry in self._inbox.list_entries()
                if entry.model_sha256 == sha256
            ]
            views = project_views(classifier, np.stack([feature, *stored_features]))
            if is_new_view(classifier, views[0], views[1:]):
                self._inbox.add(
                    encode_image(crop, ".jpg"), feature, sha256, time.time(), self._max_size
                )
                self.stored_count += 1
        except (EdgeOSRError, OSError) as error:
            self._count_drop(str(error))
        finally:
            self._queue_slots.release()

    def _count_drop(self, cause: str) -> None:
        if not self.dropped_count:
            log.warning("The inbox is dropping crops. %s", cause)
        self.dropped_count += 1


def list_inbox_groups(recognizer: Recognizer) -> list[list[int]]:
    """Return the crop IDs of each candidate class, largest group first.

    Crops that the bundle now recognises are omitted, and reappear if that change is undone.
    """
    inbox, model = Inbox(recognizer.bundle), recognizer.model
    sha256, decider = model.manifest.model_sha256, model.decider
    entries = inbox.list_entries()
    if stale_ids := [entry.crop_id for entry in entries if entry.model_sha256 != sha256]:
        features = model.embedder.embed_crops(inbox.read_jpegs(stale_ids))
        inbox.set_features(zip(stale_ids, features, strict=True), sha256)
        entries = inbox.list_entries()
    if not (entries := [entry for entry in entries if entry.model_sha256 == sha256]):
        return []
    crop_ids = np.array([entry.crop_id for entry in entries])
    features = np.stack([entry.feature for entry in entries])
    sizes = np.full(len(crop_ids), np.nan)
    if decider.uses_sizes:
        sizes[:] = [len(decode_stored_crop(jpeg)) for jpeg in inbox.read_jpegs(crop_ids.tolist())]
    predictions, is_size_rejected = decider.classifier.predict_with_sizes(features, sizes)
    is_unknown = ~predictions.known
    if decider.background:
        is_unknown &= ~decider.background.is_background(features)
    groups = group_items(decider.classifier, features[is_unknown])
    groups = split_groups_by_size(groups, sizes[is_unknown], is_size_rejected[is_unknown])
    return [crop_ids[is_unknown][rows].tolist() for rows in groups]


def register_crops(
    recognizer: Recognizer, name: str, crop_ids: Sequence[int], confirm: Confirm | None = None
) -> Registration:
    """Register the inbox crops `crop_ids` under the new or existing class `name`."""
    selected_ids = subsample_evenly(np.array(crop_ids, dtype=int), _MAX_REGISTERED_CROPS).tolist()
    frames = map(decode_stored_crop, Inbox(recognizer.bundle).read_jpegs(selected_ids))
    return recognizer.register_crops(name, frames, confirm=confirm)
