"""Writing the bundle directory of an exported model."""

import re
from dataclasses import replace
from pathlib import Path

from edgeosr.bundle.keys import CALIBRATION_KEYS
from edgeosr.bundle.manifest import LOCATOR_FILE, MODEL_FILE, Manifest, is_bundle
from edgeosr.bundle.probes import Probes
from edgeosr.bundle.replacement import check_replaceable, stage_replacement
from edgeosr.bundle.store import create_store, open_store
from edgeosr.export.candidates import Candidate
from edgeosr.openset.decider import Decider
from edgeosr.openset.threshold import Calibration
from edgeosr.progress import log
from edgeosr.recognition.embedding import Embedder
from edgeosr.recognition.fitting import create_first_revision
from edgeosr.recognition.user_data_migration import migrate_user_data


def resolve_destination(out: Path | None, source: Path) -> Path:
    """Return `out`, or a bundle path named after `source`, having checked that it is writable."""
    # All runs of one dataset map to one bundle, so that retraining keeps the registered classes.
    name = re.sub(r"\.(run(-\d+)?|onnx)$", "", source.resolve().name)
    bundle = Path(out or f"{name}.bundle")
    check_replaceable(bundle)
    return bundle


def write_bundle(
    bundle: Path,
    candidate: Candidate,
    decider: Decider,
    manifest: Manifest,
    probes: Probes,
    locator_model: bytes | None,
    *,
    keep_rate: bool,
) -> Calibration:
    """Write `bundle` atomically, and return its threshold calibration.

    If `bundle` exists, its user data is migrated and it is retained for undo. With `keep_rate`, a
    false-reject rate that `calibrate` stored in it overrides the rate of `decider`.
    """
    with stage_replacement(bundle) as staging_directory:
        (staging_directory / MODEL_FILE).write_bytes(candidate.model)
        if locator_model:
            (staging_directory / LOCATOR_FILE).write_bytes(locator_model)
        probes.write(staging_directory)
        create_store(staging_directory, manifest.model_sha256)
        with open_store(staging_directory, write=True) as store:
            store.commit(
                create_first_revision(store, candidate.samples, decider, candidate.view_features)
            )
        exported_calibration = CALIBRATION_KEYS.encode(decider.calibration)
        replace(manifest, calibration=exported_calibration).write(staging_directory)
        if is_bundle(bundle):
            embedder = Embedder(candidate.engine, manifest.preprocessing)
            migrate_user_data(staging_directory, bundle, embedder, "export", keep_rate=keep_rate)
            log.info("Migrated the user data of %s to the new model.", bundle)
        with open_store(staging_directory) as store:
            calibration = store.read_decider(store.read_revision()).calibration
        replace(manifest, calibration=CALIBRATION_KEYS.encode(calibration)).write(staging_directory)
    return calibration
