"""Removing images and classes, and recording removals so that a model update preserves them."""

from collections.abc import Container, Iterable
from dataclasses import replace

from edgeosr.bundle.revision import RemovedClass, Revision
from edgeosr.bundle.store import ClassStore
from edgeosr.names import get_name_key


def exclude_images(
    classes: dict[str, list[int]], excluded_ids: Container[int]
) -> dict[str, list[int]]:
    """Return the image IDs of each of `classes` without `excluded_ids`. Lists may become empty."""
    return {
        name: [image_id for image_id in image_ids if image_id not in excluded_ids]
        for name, image_ids in classes.items()
    }


def drop_empty_classes(classes: dict[str, list[int]]) -> dict[str, list[int]]:
    """Return the entries of `classes` that have at least one image ID."""
    return {name: image_ids for name, image_ids in classes.items() if image_ids}


def remove_classes(store: ClassStore, revision: Revision, names: Iterable[str]) -> Revision:
    """Return `revision` without the classes `names`, recorded as removed. Refit afterwards."""
    classes = dict(revision.classes)
    entries = [RemovedClass(name, store.get_trained_name(classes.pop(name))) for name in names]
    removed_classes = tuple(dict.fromkeys([*revision.removed_classes, *entries]))
    return replace(revision, classes=classes, removed_classes=removed_classes)


def clear_removal_records(revision: Revision, names: Iterable[str]) -> Revision:
    """Return `revision` without the removal records of `names`, which are classes again."""
    keys = set(map(get_name_key, names))
    entries = [entry for entry in revision.removed_classes if not keys & _get_keys(entry)]
    return replace(revision, removed_classes=tuple(entries))


def find_removed_classes(
    store: ClassStore,
    revision: Revision,
    entries: Iterable[RemovedClass],
    retained_names: Iterable[str],
) -> list[str]:
    """Return the classes of `revision` that another bundle has removed.

    Args:
        store: The store of `revision`.
        revision: The incoming model's revision.
        entries: The other bundle's removal records.
        retained_names: The export-time names of the trained classes that it still has.
            Such a class is never matched, even if it now has the name of a removed one.
    """
    removed_keys = {key for entry in entries for key in _get_keys(entry)}
    retained_keys, matches = set(map(get_name_key, retained_names)), []
    for name, image_ids in revision.classes.items() if removed_keys else ():
        trained_key = get_name_key(store.get_trained_name(image_ids) or "")
        if trained_key not in retained_keys and {trained_key, get_name_key(name)} & removed_keys:
            matches.append(name)
    return matches


def _get_keys(entry: RemovedClass) -> set[str]:
    return {get_name_key(entry.name), get_name_key(entry.trained_name or entry.name)}
