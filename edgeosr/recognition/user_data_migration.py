"""Migrating a bundle's user data to the bundle of another model."""

from dataclasses import replace
from pathlib import Path

from edgeosr.bundle.inbox import Inbox
from edgeosr.bundle.manifest import Manifest, is_bundle
from edgeosr.bundle.migration import read_migrated_revision
from edgeosr.bundle.replacement import PREVIOUS_DIRECTORY, copy_bundle, is_complete
from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore, open_store
from edgeosr.bundle.transactions import open_write_transaction
from edgeosr.bundle.user_data import UserData
from edgeosr.errors import InputError
from edgeosr.names import find_name
from edgeosr.progress import format_count, format_names, log
from edgeosr.recognition.embedding import Embedder
from edgeosr.recognition.fitting import refit_classes
from edgeosr.recognition.registration.confusions import describe_confusions
from edgeosr.recognition.registration.user_data import (
    apply_user_data,
    drop_duplicate_images,
)
from edgeosr.recognition.removal import find_removed_classes, remove_classes


def read_calibrated_rate(bundle: Path) -> float | None:
    """Return the false-reject rate that `calibrate` set, if `bundle` exists and has one."""
    if not is_bundle(bundle):
        return None
    manifest = Manifest.read(bundle)
    with open_store(bundle) as store:
        revision = read_migrated_revision(store, manifest)
    return revision.calibration.false_reject if revision.is_rate_calibrated else None


def migrate_user_data(
    new_bundle: Path,
    old_bundle: Path,
    embedder: Embedder,
    change: str,
    *,
    keep_rate: bool = True,
    model_only: bool = False,
) -> None:
    """Apply the user data of `old_bundle` to `new_bundle`, which also gets a copy of it for undo.

    Args:
        new_bundle: The staged bundle. Its history restarts with this change.
        old_bundle: The bundle that it replaces, whose write lock the caller holds.
        embedder: The model of `new_bundle`.
        change: The description of the new revision.
        keep_rate: Whether a false-reject rate that `calibrate` set in `old_bundle` is kept.
        model_only: Discard the user data of `new_bundle`, an earlier state of `old_bundle`.
    """
    with open_store(old_bundle) as store:
        old_revision = read_migrated_revision(store, Manifest.read(old_bundle))
        user_data, old_names = UserData.from_store(store), _list_trained_names(store, old_revision)
    _require_same_image_kind(old_bundle, user_data, embedder.preprocessing.locate)
    with open_write_transaction(new_bundle) as (store, revision):
        fitted_state = revision.image_ids, revision.calibration
        if model_only:
            revision = _drop_user_data(store, revision)
        revision = _apply_removals(store, revision, old_revision, old_names)
        _log_class_changes(old_bundle, user_data, old_names, _list_trained_names(store, revision))
        if keep_rate and old_revision.is_rate_calibrated:
            rate = old_revision.calibration.false_reject
            log.info("Keeping the calibrated rate of %g%% false rejects.", 100 * rate)
            calibration = replace(revision.calibration, false_reject=rate)
            revision = replace(revision, calibration=calibration, is_rate_calibrated=True)
        revision = drop_duplicate_images(store, revision, user_data)
        if (revision.image_ids, revision.calibration) != fitted_state:
            if user_data.images:
                # `apply_user_data` fits the rule. The stored one is stale and must not be extended.
                revision = replace(revision, added_classes=len(revision.classes))
            elif revision.classes:
                revision = refit_classes(store, revision)[0]
            else:
                raise InputError(
                    f"Every class of the new model was removed from {old_bundle}. Register one "
                    "of them again, or use the new model as a separate bundle."
                )
        revision, confusions = apply_user_data(store, revision, user_data, embedder)
        store.commit(replace(revision, change=change, is_update=True), undo_steps=0)
    if confusions:
        log.warning("Check the registered classes. %s", describe_confusions(confusions))
    if is_complete(old_bundle):
        copy_bundle(old_bundle, new_bundle / PREVIOUS_DIRECTORY)
    else:
        log.warning("%s is missing some of its files, so this change cannot be undone.", old_bundle)


def describe_image_kind(is_located: bool) -> str:
    """Return what a bundle's images show, for messages."""
    return "crops of located items" if is_located else "whole frames"


def _require_same_image_kind(bundle: Path, user_data: UserData, is_located: bool) -> None:
    """Raise `InputError` if `bundle` has images that a model of the other kind cannot use.

    Neither kind can be converted: a stored frame has lost its margins and its scale.
    """
    if Manifest.read(bundle).preprocessing.locate == is_located:
        return
    obstacles = {
        f"registered images of {format_names(sorted(user_data.images))}": user_data.images,
        "site images": user_data.site,
        "an empty state (`edgeosr empty forget`)": user_data.has_empty_state,
        "an inbox (`edgeosr inbox clear`)": Inbox(bundle).list_entries(),
    }
    if names := [name for name, images in obstacles.items() if images]:
        raise InputError(
            f"The new model classifies {describe_image_kind(is_located)}, but {bundle} stores "
            f"{describe_image_kind(not is_located)}: {'; '.join(names)}. Use the new model as a "
            "separate bundle and teach it again, or train it with "
            f"{'--no-locate' if is_located else '--locate'}."
        )


def _drop_user_data(store: ClassStore, revision: Revision) -> Revision:
    """Return `revision` with only its trained images, under their export-time names."""
    classes: dict[str, list[int]] = {}
    image_ids = revision.image_ids
    for image_id, name in zip(image_ids, store.read_column("trained_as", image_ids), strict=True):
        if name:
            classes.setdefault(name, []).append(image_id)
    return replace(
        revision,
        classes=classes,
        background=[],
        background_boxes=(),
        empty_scenes=[],
        regions={},
        site=[],
        removed_classes=(),
    )


def _apply_removals(
    store: ClassStore, revision: Revision, old_revision: Revision, old_trained_names: set[str]
) -> Revision:
    entries = old_revision.removed_classes
    if names := find_removed_classes(store, revision, entries, old_trained_names):
        log.warning(
            "These classes were removed, and stay removed: %s. To restore one, register it again "
            "and repeat this command.",
            format_names(names),
        )
    classes = remove_classes(store, revision, names).classes
    removed_classes = tuple(dict.fromkeys(entries + revision.removed_classes))
    return replace(revision, classes=classes, removed_classes=removed_classes)


def _list_trained_names(store: ClassStore, revision: Revision) -> set[str]:
    return set(filter(None, map(store.get_trained_name, revision.classes.values())))


def _log_class_changes(
    bundle: Path, user_data: UserData, old_names: set[str], new_names: set[str]
) -> None:
    if added_names := sorted(name for name in new_names if not find_name(name, old_names)):
        log.warning("%s gains these classes: %s.", bundle, format_names(added_names))
    if missing_names := sorted(name for name in old_names if not find_name(name, new_names)):
        log.warning("The new model was not trained on: %s.", format_names(missing_names))
    if user_data.images:
        images = format_count(sum(map(len, user_data.images.values())), "image")
        log.info(
            "Keeping the %s registered for %s.",
            images,
            format_count(len(user_data.images), "class"),
        )
