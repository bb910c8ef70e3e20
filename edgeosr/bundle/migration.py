"""Deriving the fields that a format 1 revision did not store. Nothing here writes."""

from dataclasses import replace
from itertools import pairwise

from edgeosr.bundle.manifest import BUNDLE_FORMAT, Manifest
from edgeosr.bundle.revision import RemovedClass, Revision
from edgeosr.bundle.store import ClassStore
from edgeosr.names import find_name


def read_migrated_revision(store: ClassStore, manifest: Manifest) -> Revision:
    """Return the current revision with all fields of the current format."""
    revision = store.read_revision()
    if revision.format_version == BUNDLE_FORMAT:
        return revision
    exported_rate = manifest.calibration.get("false_reject")
    return replace(
        revision,
        removed_classes=_infer_removed_classes(store, manifest),
        is_rate_calibrated=revision.calibration.false_reject != exported_rate,
        format_version=BUNDLE_FORMAT,
    )


def _infer_removed_classes(store: ClassStore, manifest: Manifest) -> tuple[RemovedClass, ...]:
    """Find removals in the undo history, and earlier ones from the model's logit classes."""
    history = store.read_history()
    current_classes = history[0].classes
    trained_names = {store.get_trained_name(image_ids) for image_ids in current_classes.values()}
    entries = [
        RemovedClass(name, store.get_trained_name(image_ids))
        for newer, older in pairwise(history)
        for name, image_ids in older.classes.items()
        if newer.change == f"remove {name!r}"
    ]
    accounted_names = trained_names | {entry.trained_name for entry in entries}
    entries += [
        RemovedClass(name, name) for name in manifest.logit_classes if name not in accounted_names
    ]
    registered_names = [
        name for name, image_ids in current_classes.items() if not store.get_trained_name(image_ids)
    ]
    return tuple(entry for entry in entries if not find_name(entry.name, registered_names))
