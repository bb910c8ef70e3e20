"""probes.npz: synthetic images with the original model's outputs, for verifying engines."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeosr.bundle.manifest import make_damage_error
from edgeosr.files import read_arrays
from edgeosr.key_tables import KeyTable

PROBES_FILE = "probes.npz"

_MAX_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Probes:
    """Synthetic images and their outputs at export.

    Attributes:
        images: (n, size, size, 3) model inputs.
        features: (n, d) features from the original model.
        logits: (n, k) logits from the original model.
        exported_features: (n, d) features from the bundle's model on the exporting machine's CPU.
            Their distance from `features` is the drift that export accepted.
    """

    images: np.ndarray
    features: np.ndarray
    logits: np.ndarray
    exported_features: np.ndarray

    @classmethod
    def read(cls, bundle: Path) -> "Probes":
        """Read the probes of `bundle`, or raise `EdgeOSRError` if they are damaged."""
        try:
            return PROBES_KEYS.decode(read_arrays(bundle / PROBES_FILE, _MAX_BYTES))
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise make_damage_error(bundle, f"{PROBES_FILE} is missing or unreadable") from error

    def write(self, bundle: Path) -> None:
        """Write the probes into `bundle`."""
        np.savez_compressed(bundle / PROBES_FILE, **PROBES_KEYS.encode(self))


PROBES_KEYS = KeyTable(
    Probes,
    images="images",
    features="features",
    logits="logits",
    exported_features="exported_features",
)
