"""Transferring user data: to a new model, to a copy of the bundle, or from a pack."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from edgeosr.bundle.manifest import Manifest
from edgeosr.bundle.packs import read_pack
from edgeosr.bundle.probes import Probes
from edgeosr.bundle.replacement import PREVIOUS_DIRECTORY, copy_bundle, stage_replacement
from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore
from edgeosr.bundle.stored_model import StoredModel
from edgeosr.bundle.user_data import UserData
from edgeosr.engines.verification import check_probes, require_passed
from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.files import is_absent_or_empty, write_atomically
from edgeosr.recognition.model import LoadedModel
from edgeosr.recognition.registration.confirmation import Proposal, commit_with_confirmation
from edgeosr.recognition.registration.confusions import Confusion
from edgeosr.recognition.registration.user_data import apply_user_data
from edgeosr.recognition.user_data_migration import describe_image_kind, migrate_user_data


def update_bundle(
    bundle: Path, new_bundle: Path, backend: str = "auto", threads: int | None = None
) -> None:
    """Replace the model of `bundle` with that of `new_bundle`, atomically and reversibly.

    Registered images, renames, removals, regions and the empty state are kept. Nothing changes
    unless the new model passes verification on this device.
    """
    bundle, new_bundle = Path(bundle), Path(new_bundle)
    Manifest.read(bundle)
    stored_model = StoredModel.read(new_bundle)
    Probes.read(new_bundle)
    if new_bundle.samefile(bundle):
        raise InputError(
            f"{new_bundle} is the bundle itself. Name the one to change with --bundle."
        )
    is_previous = new_bundle.resolve() == bundle.resolve() / PREVIOUS_DIRECTORY
    with stage_replacement(bundle) as staged_bundle:
        copy_bundle(new_bundle, staged_bundle)
        # Loading the staged copy caches a TensorRT plan in it before a running process needs one.
        model = LoadedModel.load(staged_bundle, backend, threads)
        with closing(model.embedder.engine) as engine:
            require_passed([check_probes(engine, stored_model)], engine)
            change = f"update to {new_bundle.resolve().name!r}"
            migrate_user_data(staged_bundle, bundle, model.embedder, change, model_only=is_previous)


def copy_live_bundle(bundle: Path, destination: Path) -> None:
    """Copy a `bundle` that may be in use, without its inbox and its previous model."""
    Manifest.read(bundle)
    if not is_absent_or_empty(destination):
        raise InputError(f"{destination} exists already. Choose another name, or delete it first.")
    if bundle.resolve() in destination.resolve().parents:
        raise InputError(f"{destination} is inside the bundle. Choose a directory outside it.")
    with write_atomically(destination) as staged_copy:
        copy_bundle(bundle, staged_copy)
        try:
            StoredModel.read(staged_copy)
        except EdgeOSRError as error:
            # If the original is damaged too, report that instead.
            StoredModel.read(bundle)
            raise EdgeOSRError(
                f"The model of {bundle} was replaced during the copy. Copy it again."
            ) from error


def import_pack(
    bundle: Path,
    pack: Path,
    confirm: Callable[[tuple[Confusion, ...]], bool],
    backend: str = "auto",
    threads: int | None = None,
) -> UserData:
    """Add the user data in `pack` to `bundle`, and return it.

    Raises:
        EdgeOSRError: An existing class would lose images or predictions, and `confirm` declined.
    """
    user_data = read_pack(pack)
    model = LoadedModel.load(bundle, backend, threads)
    embedder = model.embedder.with_cache()

    def propose_change(store: ClassStore, revision: Revision) -> Proposal[tuple[Confusion, ...]]:
        model.require_same_network(bundle, store)
        is_located = model.manifest.preprocessing.locate
        if user_data.is_located != is_located and (user_data.images or user_data.has_empty_state):
            raise InputError(
                f"{pack} contains {describe_image_kind(user_data.is_located)}, but {bundle} "
                f"classifies {describe_image_kind(is_located)}. Register the classes on this "
                "bundle from their original images."
            )
        revision, confusions = apply_user_data(
            store, revision, user_data, embedder, replace_copies=True
        )
        revision = replace(revision, change=f"unpack {pack.name!r}")
        return Proposal(revision, confusions, bool(confusions))

    with closing(model.embedder.engine):
        if commit_with_confirmation(bundle, propose_change, confirm) is None:
            raise EdgeOSRError(f"{pack} was not unpacked; {bundle} is unchanged.")
    return user_data
