"""Changes to a bundle that need no inference. Each is one transaction, and can be undone."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from edgeosr.bundle.manifest import Manifest
from edgeosr.bundle.replacement import copy_previous, has_previous, stage_replacement
from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore, open_store
from edgeosr.bundle.transactions import (
    open_write_transaction,
    read_current_revision,
    require_class_name,
)
from edgeosr.errors import InputError
from edgeosr.imaging.regions import Region, validate_regions
from edgeosr.names import find_name, normalize_class_name
from edgeosr.openset.threshold import Calibration
from edgeosr.recognition.fitting import refit_background, refit_classes
from edgeosr.recognition.removal import remove_classes


@dataclass(frozen=True)
class ClassSummary:
    """The image counts of one class. The field names are the keys of `classes list --json`.

    Attributes:
        trained: The number of images from training.
        registered: The number of images added after export, site images included.
    """

    name: str
    trained: int
    registered: int


def list_classes(bundle: Path) -> list[ClassSummary]:
    """Return a summary of each class of `bundle`, sorted by name."""
    Manifest.read(bundle)
    summaries = []
    with open_store(bundle) as store:
        for name, image_ids in sorted(store.read_revision().classes.items()):
            registered_count = store.read_column("trained_as", image_ids).count(None)
            summaries.append(
                ClassSummary(name, len(image_ids) - registered_count, registered_count)
            )
    return summaries


def remove_class(bundle: Path, name: str) -> tuple[str, Calibration]:
    """Remove the class `name`. Return its stored spelling and the refitted calibration."""
    with open_write_transaction(bundle) as (store, revision):
        name = require_class_name(bundle, name, revision)
        if len(revision.classes) == 1:
            raise InputError(f"{name!r} is the only class in {bundle}. Register another first.")
        revision, *_ = refit_classes(store, remove_classes(store, revision, [name]))
        store.commit(replace(revision, change=f"remove {name!r}"))
    return name, revision.calibration


def rename_class(bundle: Path, old_name: str, new_name: str) -> tuple[str, str]:
    """Rename a class without refitting. Return the stored spellings of both names."""
    new_name = normalize_class_name(new_name)
    with open_write_transaction(bundle) as (store, revision):
        old_name = require_class_name(bundle, old_name, revision)
        if (existing_name := find_name(new_name, revision.classes)) not in (None, old_name):
            raise InputError(f"The class {existing_name!r} already exists. Choose another name.")
        classes = {
            new_name if name == old_name else name: image_ids
            for name, image_ids in revision.classes.items()
        }
        change = f"rename {old_name!r} to {new_name!r}"
        store.commit(replace(revision, classes=classes, change=change))
    return old_name, new_name


def forget_background(bundle: Path) -> None:
    """Remove the empty state of `bundle`."""
    with open_write_transaction(bundle) as (store, revision):
        if not revision.has_empty_state:
            raise InputError(f"{bundle} has no empty state. `edgeosr empty learn` creates one.")
        revision = replace(revision, background=[], background_boxes=(), empty_scenes=[])
        revision = refit_background(store, revision)
        store.commit(replace(revision, change="forget the empty state"))


def set_region(bundle: Path, source: str, region: Region) -> None:
    """Add `region` to the source named `source`, or replace its region of the same name."""
    with open_write_transaction(bundle) as (store, revision):
        regions = _index_regions(revision, source)
        regions[find_name(region.name, regions) or region.name] = region
        change = f"set the region {region.name!r}"
        _commit_regions(store, revision, source, regions.values(), change)


def remove_region(bundle: Path, source: str, name: str) -> None:
    """Remove the region `name` from the source named `source`."""
    with open_write_transaction(bundle) as (store, revision):
        regions = _index_regions(revision, source)
        if (stored_name := find_name(name, regions)) is None:
            raise InputError(
                f"The source {source} has no region {name!r}. `edgeosr regions list` shows them."
            )
        del regions[stored_name]
        change = f"remove the region {stored_name!r}"
        _commit_regions(store, revision, source, regions.values(), change)


def describe_next_undo(bundle: Path) -> str | None:
    """Return the description of the change that `undo_change` would revert, if there is one."""
    with open_store(bundle) as store:
        latest, *earlier = store.read_history(2)
    return latest.change if earlier or (latest.is_update and has_previous(bundle)) else None


def undo_change(bundle: Path, expected: str | None = None) -> str:
    """Revert the last change of `bundle`, and return its description.

    Raises:
        InputError: There is nothing to undo, or `expected` is set and describes another change.
    """
    with open_write_transaction(bundle) as (store, revision):
        latest, *earlier = store.read_history(2)
        if expected not in (None, revision.change):
            raise _make_undo_conflict_error(revision)
        if earlier:
            store.drop_revision()
            return revision.change
        if not (latest.is_update and has_previous(bundle)):
            raise InputError(f"{bundle} has no change left to undo.")
    with stage_replacement(bundle) as staged_bundle:
        # The write lock was released in between.
        if (current_revision := read_current_revision(bundle)) != latest:
            raise _make_undo_conflict_error(current_revision)
        copy_previous(bundle, staged_bundle)
    return revision.change


def _make_undo_conflict_error(revision: Revision) -> InputError:
    return InputError(f"The last change is now: {revision.change}. Nothing was undone.")


def _index_regions(revision: Revision, source: str) -> dict[str, Region]:
    return {region.name: region for region in revision.regions.get(source, ())}


def _commit_regions(
    store: ClassStore, revision: Revision, source: str, regions: Iterable[Region], change: str
) -> None:
    regions_by_source = revision.regions | {source: validate_regions(regions)}
    regions_by_source = {name: value for name, value in regions_by_source.items() if value}
    store.commit(replace(revision, regions=regions_by_source, change=change))
