"""A bundle's model and current classes, read in one consistent state."""

from dataclasses import dataclass
from pathlib import Path

from edgeosr.bundle.manifest import Manifest, make_damage_error
from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import STORE_FILE, open_store
from edgeosr.errors import EdgeOSRError
from edgeosr.imaging.segmentation import BackgroundModel
from edgeosr.openset.classifier import OpenSetClassifier
from edgeosr.openset.decider import Decider


@dataclass(frozen=True)
class StoredModel:
    """A bundle's serialized ONNX `model`, with the data needed to verify an engine for it."""

    bundle: Path
    manifest: Manifest
    model: bytes
    revision: Revision
    decider: Decider
    revision_hash: str
    empty_scenes: tuple[BackgroundModel, ...]
    locator_model: bytes | None

    @classmethod
    def read(cls, bundle: Path) -> "StoredModel":
        """Read `bundle`, and check that its manifest, model and class store belong together."""
        manifest = Manifest.read(bundle)
        with open_store(bundle) as store:
            if store.read_model_hash() != manifest.model_sha256:
                raise make_damage_error(bundle, f"{STORE_FILE} belongs to another model")
            revision = store.read_revision()
            decider = store.read_decider(revision)
            revision_hash = store.compute_revision_hash(revision)
            empty_scenes = store.read_empty_scenes(revision)
        return cls(
            bundle,
            manifest,
            manifest.read_model(bundle),
            revision,
            decider,
            revision_hash,
            empty_scenes,
            manifest.read_locator(bundle),
        )

    @property
    def classifier(self) -> OpenSetClassifier:
        return self.decider.classifier

    def require_gpu_graph(self) -> None:
        """Raise `EdgeOSRError` if the model was quantized for CPUs."""
        if self.manifest.target == "cpu":
            raise EdgeOSRError(
                f"{self.bundle} holds an INT8 graph for CPUs. For a GPU, export with "
                "--engine fp16, or with --engine int8 --target tensorrt."
            )
