"""An immutable in-memory snapshot of a bundle."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from edgeosr.bundle.manifest import Manifest
from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore, get_store_version, open_store
from edgeosr.bundle.stored_model import StoredModel
from edgeosr.engines.backends import open_engine
from edgeosr.engines.trained_locator import TrainedLocator, open_trained_locator
from edgeosr.errors import EdgeOSRError
from edgeosr.imaging.preprocessing import is_black, preprocess_frame
from edgeosr.imaging.segmentation import BackgroundModel
from edgeosr.openset.decider import Decider
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.predictions import Predictions
from edgeosr.recognition.embedding import Embedder
from edgeosr.recognition.size_warnings import SizeMonitor


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A network with its classes. It is replaced as a whole, so no frame mixes two revisions.

    Attributes:
        store_version: The result of `get_store_version` just before the bundle was read.
        revision_hash: Identifies this state of the bundle in events.
        empty_scenes: The scenes that the locator compares frames with, one or more for each camera.
        trained_locator: The bundle's own locator, which replaces the label-free ones.
    """

    manifest: Manifest
    embedder: Embedder
    revision: Revision
    decider: Decider
    store_version: tuple[int, ...]
    revision_hash: str
    empty_scenes: tuple[BackgroundModel, ...]
    trained_locator: TrainedLocator | None

    @classmethod
    def load(
        cls, bundle: Path, backend: str, threads: int | None, previous: "LoadedModel | None" = None
    ) -> "LoadedModel":
        """Read `bundle`. If its network is that of `previous`, reuse the engine."""
        # The version is read first, so that a concurrent change causes another load.
        store_version = get_store_version(bundle)
        if previous and previous.manifest == Manifest.read(bundle):
            with open_store(bundle) as store:
                if store.read_model_hash() == previous.manifest.model_sha256:
                    revision = store.read_revision()
                    return replace(
                        previous,
                        revision=revision,
                        decider=store.read_decider(revision),
                        store_version=store_version,
                        revision_hash=store.compute_revision_hash(revision),
                        empty_scenes=store.read_empty_scenes(revision),
                    )
        stored = StoredModel.read(bundle)
        trained_locator = open_trained_locator(stored, threads)
        embedder = Embedder(open_engine(stored, backend, threads), stored.manifest.preprocessing)
        return cls(
            stored.manifest,
            embedder,
            stored.revision,
            stored.decider,
            store_version,
            stored.revision_hash,
            stored.empty_scenes,
            trained_locator,
        )

    def require_same_network(self, bundle: Path, store: ClassStore) -> None:
        """Raise `EdgeOSRError` if the features in `store` come from another network."""
        if store.read_model_hash() != self.manifest.model_sha256:
            raise EdgeOSRError(
                f"The model of {bundle} was replaced during this change. Repeat the change."
            )

    def predict_with_features(self, frames: Iterable[np.ndarray]) -> tuple[Predictions, np.ndarray]:
        """Return the predictions and the (n, d) features of n BGR `frames`.

        With `preprocessing.locate`, the side of a square frame is the size of its item.
        """
        black_flags, sizes = [], []

        def preprocess_frames() -> Iterator[np.ndarray]:
            for frame in frames:
                image = preprocess_frame(frame, self.embedder.preprocessing)
                black_flags.append(is_black(image))
                sizes.append(len(frame) if frame.shape[0] == frame.shape[1] else np.nan)
                yield image

        frame_outputs = list(self.embedder.engine.infer_stream(preprocess_frames()))
        return self.classify_outputs(frame_outputs, black_flags, sizes)

    def classify_outputs(
        self,
        frame_outputs: list[ModelOutputs],
        black_flags: list[bool],
        sizes: list[float] | None = None,
    ) -> tuple[Predictions, np.ndarray]:
        """Return the predictions and the (n, d) features of n frames that were already inferred.

        Args:
            frame_outputs: The network's outputs for each frame.
            black_flags: Whether each frame is black, which makes its prediction a fault.
            sizes: The side of each item's crop in pixels of its frame. Without it, an item of a
                class that is separated by size is unknown.
        """
        if not frame_outputs:
            features = np.empty((0, len(self.decider.classifier.rule.origin)), dtype=np.float32)
            return self.decider.classifier.predict(features), features
        outputs = ModelOutputs.concatenate(frame_outputs)
        predictions = self.decider.decide(outputs, sizes, self._size_monitor.add_results)
        if any(black_flags):
            predictions = predictions.with_faults(np.array(black_flags))
        return predictions, outputs.features

    @cached_property
    def _size_monitor(self) -> SizeMonitor:
        return SizeMonitor(self.decider.classifier)
