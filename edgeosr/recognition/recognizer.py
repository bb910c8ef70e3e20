"""`Recognizer`, the Python interface to a bundle."""

import os
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgeosr.bundle.manifest import Manifest
from edgeosr.errors import EdgeOSRError
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.regions import Region
from edgeosr.openset.predictions import Prediction, Predictions
from edgeosr.openset.threshold import Calibration
from edgeosr.progress import log
from edgeosr.recognition import changes
from edgeosr.recognition.background_learning import (
    BackgroundFrames,
    BackgroundResult,
    learn_background,
)
from edgeosr.recognition.locating import predict_largest_items, predict_located_items
from edgeosr.recognition.model import LoadedModel
from edgeosr.recognition.registration import Confirm, Registration, register_crops, register_frames
from edgeosr.recognition.reloading import ModelReloader
from edgeosr.recognition.site_calibration import recalibrate_bundle


class Recognizer:
    """Classifies the item in a frame as a known class or as unknown. It is thread-safe.

    A frame is a (height, width, 3) BGR uint8 array of any size, as OpenCV returns it; anything
    else raises `InputError`. The model's input is its largest central square. If the bundle
    locates items, `predict` and `predict_batch` describe the frame's largest item, or are "empty".

    A background thread loads the changes that others make to the bundle, so predictions never
    wait for a load. Changes made through this object are in effect when the method returns.

    Attributes:
        bundle: The absolute path of the bundle.
    """

    def __init__(
        self, bundle: str | os.PathLike[str], *, backend: str = "auto", threads: int | None = None
    ) -> None:
        self._reloader = ModelReloader(Path(bundle), backend, threads)
        self.bundle = self._reloader.bundle
        # Only the thread is stopped: a `model` that the caller still holds must remain usable.
        weakref.finalize(self, self._reloader.request_stop)

    @classmethod
    def open(
        cls, bundle: str | os.PathLike[str], *, backend: str = "auto", threads: int | None = None
    ) -> "Recognizer":
        """Load a bundle.

        Args:
            bundle: The directory that `edgeosr export` wrote.
            backend: "tensorrt", "ort-tensorrt", "cuda", "openvino" or "cpu", with no fallback.
                "auto" selects the first of these that works; the `backend` property names it.
            threads: The number of CPU threads for the network. By default one per core, up to 4.

        Raises:
            EdgeOSRError: `bundle` is missing, damaged or not a bundle, or `backend` fails.
        """
        return cls(bundle, backend=backend, threads=threads)

    def close(self) -> None:
        """Stop following the bundle and release the engine, after any load in progress."""
        self._reloader.close()

    def __enter__(self) -> "Recognizer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def model(self) -> LoadedModel:
        """The latest snapshot of the bundle. Read it once for calls that must be consistent."""
        if (model := self._reloader.model) is None:
            raise EdgeOSRError("This Recognizer is closed. Open the bundle again.")
        return model

    @property
    def classes(self) -> tuple[str, ...]:
        """The sorted class names."""
        return tuple(sorted(self.model.revision.classes))

    @property
    def calibration(self) -> Calibration:
        """The threshold, the target false-reject rate, and whether that rate was measured."""
        return self.model.decider.calibration

    @property
    def manifest(self) -> Manifest:
        """The metadata of the bundle's network."""
        return self.model.manifest

    @property
    def backend(self) -> str:
        """The display name of the backend that runs the network."""
        return self.model.embedder.engine.name

    def predict(self, frame: np.ndarray) -> Prediction:
        """Classify one frame. A black frame is a fault, not an unknown item."""
        return self.predict_batch([frame])[0]

    def predict_batch(self, frames: Iterable[np.ndarray]) -> Predictions:
        """Classify any number of frames. An iterator is consumed only a few frames ahead."""
        model = self.model
        if model.manifest.preprocessing.locate:
            return predict_largest_items(model, frames)
        return model.predict_with_features(frames)[0]

    def predict_boxes(self, frame: np.ndarray, boxes: ArrayLike) -> Predictions:
        """Classify a detector's (n, 4) `boxes`: left, top, right and bottom in pixels."""
        model = self.model
        crops = crop_items(frame, boxes, model.manifest.preprocessing)
        return model.predict_with_features(crops)[0]

    def predict_items(self, frame: np.ndarray) -> Predictions:
        """Locate and classify every item in `frame`, largest first. The result has `boxes`."""
        return predict_located_items(self.model, frame)

    def features(self, frames: Iterable[np.ndarray]) -> np.ndarray:
        """Return the network's (n, d) float32 features for n frames, without locating items."""
        return self.model.predict_with_features(frames)[1]

    def register(
        self, name: str, frames: Iterable[np.ndarray], *, confirm: Confirm | None = None
    ) -> Registration:
        """Learn a class from one or more frames, and store it in the bundle.

        Args:
            name: The class name. If the bundle already has it, the frames are added to that class.
            frames: Images of the item that cover the variation the camera will see. If the
                bundle locates items, these are whole frames. One that shows no whole item, or
                different items, is left out and counted in `excluded_frames`.
            confirm: Called, with no lock held, if an existing class would lose images or
                predictions to this one; False cancels with `EdgeOSRError`. It is called again if
                a concurrent change alters the outcome. Without it, a warning is logged.
        """
        model = self._load_current_model()
        registration = register_frames(self.bundle, model, name, frames, confirm or _log_confusions)
        self.reload()
        return registration

    def register_crops(
        self, name: str, crops: Iterable[np.ndarray], *, confirm: Confirm | None = None
    ) -> Registration:
        """Like `register`, but never locate: `crops` are the inbox's, or those of `crop_boxes`."""
        model = self._load_current_model()
        registration = register_crops(self.bundle, model, name, crops, confirm or _log_confusions)
        self.reload()
        return registration

    def crop_boxes(self, frame: np.ndarray, boxes: ArrayLike) -> list[np.ndarray]:
        """Return the crops that `predict_boxes` classifies for the (n, 4) `boxes`."""
        return crop_items(frame, boxes, self.manifest.preprocessing)

    def learn_empty(
        self,
        frames: BackgroundFrames,
        *,
        regions: Iterable[Region] | None = None,
        max_views: int | None = None,
    ) -> BackgroundResult:
        """Add frames of the background to the bundle's empty state, without the outliers.

        A bundle that locates items learns one empty scene from the whole frames of one camera,
        which its locator then compares frames with. Call this once for each camera.

        Args:
            frames: The frames, or a mapping from each region to the frames cropped from it. Most
                of them must show the background, so sample a clip evenly in time.
            regions: The regions that `frames` were cropped from. By default the keys of a mapping,
                or else the whole frame and all stored regions.
            max_views: Store at most this many frames for each region, the most diverse ones.

        Returns:
            The numbers of stored frames and of outliers.
        """
        model = self._load_current_model()
        result = learn_background(self.bundle, model, frames, regions, max_views)
        self.reload()
        return result

    def calibrate(
        self, data: str | os.PathLike[str] | None = None, *, false_reject: float | None = None
    ) -> Calibration:
        """Recompute the threshold, and return the new calibration.

        Args:
            data: A dataset directory of images captured on site.
            false_reject: The new target false-reject rate. At least one argument is required.
        """
        model = self._load_current_model()
        recalibrate_bundle(self.bundle, model, Path(data) if data else None, false_reject)
        self.reload()
        return self.calibration

    def rename(self, old: str, new: str) -> None:
        """Rename the class `old` to `new`."""
        changes.rename_class(self.bundle, old, new)
        self.reload()

    def remove(self, name: str) -> None:
        """Remove the class `name`, and refit the remaining classes."""
        changes.remove_class(self.bundle, name)
        self.reload()

    def undo(self) -> str:
        """Revert the bundle's last change, whichever process made it. Return its description."""
        description = changes.undo_change(self.bundle)
        self.reload()
        return description

    def reload(self) -> None:
        """Load the bundle's current state in the calling thread, and return when it is in use."""
        self._reloader.reload()

    def _load_current_model(self) -> LoadedModel:
        """Return `model` after any pending load: stored features must come from its network."""
        self._reloader.reload_if_changed()
        return self.model


def _log_confusions(registration: Registration) -> bool:
    log.warning("%s", registration.describe_confusions())
    return True
