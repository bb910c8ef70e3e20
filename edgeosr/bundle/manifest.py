"""manifest.json: the model's identity and its preprocessing."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeosr.bundle.safety import check_directory, check_model
from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.files import is_record, read_record, write_record
from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.key_tables import KeyTable

BUNDLE_FORMAT = 2
MANIFEST_FILE = "manifest.json"
MODEL_FILE = "model.onnx"
LOCATOR_FILE = "locator.onnx"
PLANS_DIRECTORY = "plans"

INPUT_NAME = "images"
FEATURES_NAME = "features"
LOGITS_NAME = "logits"
BATCH_NAME = "batch"

PRECISIONS = ("fp32", "fp16", "int8")
TARGETS = ("cpu", "tensorrt")

_LOCATOR_SIZES = range(16, 2049)


@dataclass(frozen=True)
class Manifest:
    """The part of a bundle that only an export changes.

    Attributes:
        weights_sha256: The hash of the run's weights, which `verify` uses to find the run.
        target: "any", or for INT8 the backend that it was quantized for: "cpu" or "tensorrt".
        logit_classes: The class of each column of `logits`; empty for a user's own classifier.
        calibration: The encoded `Calibration` at export. The class store has the current one.
        locator_sha256: The hash of the trained locator, or None if the bundle has none.
        locator_size: The side of that locator's input in pixels.
    """

    model_sha256: str
    weights_sha256: str | None
    backbone: str
    precision: str
    target: str
    preprocessing: Preprocessing
    logit_classes: list[str]
    calibration: dict[str, Any]
    locator_sha256: str | None = None
    locator_size: int | None = None

    def __post_init__(self) -> None:
        is_valid_by_field = {
            "model_sha256": isinstance(self.model_sha256, str),
            "backbone": isinstance(self.backbone, str),
            "precision": self.precision in PRECISIONS,
            "target": self.target in ("any", *TARGETS),
            "logit_classes": all(isinstance(name, str) for name in self.logit_classes),
            "calibration": type(self.calibration) is dict,
            "locator_sha256": isinstance(self.locator_sha256, str) or self.locator_size is None,
            "locator_size": self.locator_sha256 is None
            or (type(self.locator_size) is int and self.locator_size in _LOCATOR_SIZES),
        }
        for field_name, is_valid in is_valid_by_field.items():
            if not is_valid:
                raise InputError(f"Invalid Manifest.{field_name}: {getattr(self, field_name)!r}.")

    @classmethod
    def read(cls, bundle: Path) -> "Manifest":
        """Read the manifest, or raise `EdgeOSRError` if `bundle` is invalid or unsafe."""
        record = read_record(
            bundle / MANIFEST_FILE, "bundle", BUNDLE_FORMAT, creator_command="export"
        )
        check_directory(bundle)
        try:
            preprocessing = PREPROCESSING_KEYS.decode(record["preprocessing"])
            return MANIFEST_KEYS.decode(record, preprocessing=preprocessing)
        except (KeyError, TypeError, ValueError) as error:
            raise make_damage_error(bundle, f"{MANIFEST_FILE} has wrong fields") from error

    def write(self, bundle: Path) -> None:
        """Write the manifest atomically, in the current format."""
        preprocessing = PREPROCESSING_KEYS.encode(self.preprocessing)
        values = MANIFEST_KEYS.encode(self, preprocessing=preprocessing)
        write_record(bundle / MANIFEST_FILE, "bundle", BUNDLE_FORMAT, values)

    def read_model(self, bundle: Path) -> bytes:
        """Return the ONNX model, after checking its hash and that it is safe to load."""
        return _read_checked_model(bundle, MODEL_FILE, self.model_sha256)

    def read_locator(self, bundle: Path) -> bytes | None:
        """Return the trained locator's ONNX model, if any, with the checks of `read_model`."""
        if self.locator_sha256 is None:
            return None
        return _read_checked_model(bundle, LOCATOR_FILE, self.locator_sha256)


PREPROCESSING_KEYS = KeyTable(
    Preprocessing, size="size", crop="crop", stretch="stretch", locate="locate"
)
MANIFEST_KEYS = KeyTable(
    Manifest,
    model_sha256="model_sha256",
    weights_sha256="weights_sha256",
    backbone="backbone",
    precision="precision",
    target="target",
    preprocessing="preprocessing",
    logit_classes="logit_classes",
    calibration="calibration",
    locator_sha256="locator_sha256",
    locator_size="locator_size",
)


def upgrade_manifest(bundle: Path) -> None:
    """Rewrite a manifest of an earlier format as `BUNDLE_FORMAT`, which older releases reject."""
    path = bundle / MANIFEST_FILE
    if is_bundle(bundle) and json.loads(path.read_bytes()).get("format") != BUNDLE_FORMAT:
        Manifest.read(bundle).write(bundle)


def is_bundle(directory: Path) -> bool:
    """Return True if `directory` has a bundle manifest of any format."""
    return is_record(directory / MANIFEST_FILE, "bundle")


def compute_model_hash(model: bytes) -> str:
    """Return the hexadecimal SHA-256 of a serialized `model`."""
    return hashlib.sha256(model).hexdigest()


def make_damage_error(bundle: Path, cause: str) -> EdgeOSRError:
    """Return the error for a `bundle` that is damaged by `cause`."""
    return EdgeOSRError(f"The bundle {bundle} is damaged: {cause}. Copy the whole directory again.")


def _read_checked_model(bundle: Path, file_name: str, expected_hash: str) -> bytes:
    if not (bundle / file_name).is_file():
        raise make_damage_error(bundle, f"{file_name} is missing")
    model = (bundle / file_name).read_bytes()
    if compute_model_hash(model) != expected_hash:
        raise make_damage_error(bundle, f"{file_name} is not the model that it was exported with")
    check_model(bundle, model)
    return model
