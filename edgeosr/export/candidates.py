"""Evaluating candidate graphs on the dataset, against the source model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx

from edgeosr.engines.base import Engine
from edgeosr.engines.cpu import CpuEngine
from edgeosr.imaging.preprocessing import preprocess_frame
from edgeosr.openset.classifier import OpenSetClassifier, fit_samples
from edgeosr.openset.parity import TOLERANCES, Parity, compare_outputs
from edgeosr.openset.samples import Samples, select_capped_rows
from edgeosr.openset.sequences import make_thumbnail, mark_sequence_folds
from edgeosr.openset.validation import ValidationMetrics, validate_open_set
from edgeosr.openset.variants import append_variants
from edgeosr.openset.vectors import subsample_evenly, validate_features
from edgeosr.progress import format_names, log
from edgeosr.recognition.embedding import Embedder
from edgeosr.train.image_set import ImageSet

_PARITY_IMAGE_COUNT = 128
_VIEWS_PER_CLASS, _MAX_VIEWS_PER_ITEM = 64, 8


@dataclass(frozen=True)
class Candidate:
    """An ONNX model in one precision, with the results of its evaluation.

    Attributes:
        precision: "fp32", "fp16" or "int8".
        model: The serialised graph.
        engine: A CPU engine for `model`.
        samples: The features that `engine` computes for the dataset.
        view_features: The (n, v, d) features of the synthetic views of items; otherwise None.
        classifier: The classifier fitted on `samples` and `view_features`.
        parity: The agreement of `engine` with the source model.
    """

    precision: str
    model: bytes
    engine: Engine
    samples: Samples
    view_features: np.ndarray | None
    classifier: OpenSetClassifier
    parity: Parity

    @property
    def passes_parity(self) -> bool:
        return self.parity.is_within(TOLERANCES[self.precision])


class CandidateEvaluator:
    """Evaluates graphs on the images whose features the bundle will store.

    Args:
        reference: The engine of the source model.
        images: The dataset.
        folds: (n,) folds of `images`. Fold 0 is held out.
        false_reject: The target false-reject rate.
    """

    def __init__(
        self, reference: Engine, images: ImageSet, folds: np.ndarray, false_reject: float
    ) -> None:
        self._images, self._false_reject = images, false_reject
        self._rows = select_capped_rows(images.labels, folds == 0)
        self._labels, self._folds = images.labels[self._rows], folds[self._rows]
        self._is_held_out = self._folds == 0
        self._marked_folds: np.ndarray | None = None
        self._parity_inputs = self.sample_inputs(_PARITY_IMAGE_COUNT, held_out=True)
        self._expected_outputs = reference.infer_all(self._parity_inputs)

    def evaluate(self, precision: str, graph: onnx.ModelProto) -> Candidate:
        """Embed the dataset with `graph`, fit a classifier and measure parity."""
        model = graph.SerializeToString()
        engine = CpuEngine(model, precision)
        samples = self._embed_samples(engine, precision)
        view_features, fitted_samples = None, samples
        if self._images.preprocessing.locate:
            view_features = self._embed_views(engine)
            image_indices = np.repeat(np.arange(len(samples)), view_features.shape[1])
            fitted_samples = append_variants(samples, image_indices, np.concatenate(view_features))
        classifier, _ = fit_samples(fitted_samples, self._false_reject)
        # Parity is measured on held-out images, so this classifier must not be fitted on them.
        parity_classifier = replace(
            fit_samples(samples[~self._is_held_out], self._false_reject)[0],
            calibration=classifier.calibration,
        )
        outputs = engine.infer_all(self._parity_inputs)
        parity = compare_outputs(
            self._expected_outputs, outputs, parity_classifier, TOLERANCES[precision]
        )
        return Candidate(precision, model, engine, samples, view_features, classifier, parity)

    def _embed_views(self, engine: Engine) -> np.ndarray:
        """Return the (n, v, d) features of v synthetic views of each item: more for few items."""
        class_size = np.median(np.unique(self._labels, return_counts=True)[1])
        view_count = min(math.ceil(_VIEWS_PER_CLASS / class_size), _MAX_VIEWS_PER_ITEM)
        embedder, features = Embedder(engine, self._images.preprocessing), []
        for index in range(view_count):
            label = f"Rendering view {index + 1} of {view_count}"
            views = self._images.iter_views(self._rows, index, label)
            features.append(validate_features(embedder.infer_frames(views).features))
        return np.stack(features, axis=1)

    def _embed_samples(self, engine: Engine, precision: str) -> Samples:
        """Run `engine` on the images. The first call also detects classes of video frames."""
        thumbnails = []

        def generate_inputs() -> Iterator[np.ndarray]:
            for crop in self._images.iter_crops(self._rows, f"Running the {precision} model"):
                image = preprocess_frame(crop, self._images.preprocessing)
                if self._marked_folds is None:
                    thumbnails.append(make_thumbnail(image))
                yield image

        features = validate_features(engine.infer_all(generate_inputs()).features)
        if self._marked_folds is None:
            self._marked_folds = mark_sequence_folds(
                self._folds, features, self._labels, np.array(thumbnails)
            )
            if video_classes := sorted(set(self._labels[self._marked_folds != self._folds])):
                log.info(
                    "The images of these classes are video frames: %s.", format_names(video_classes)
                )
        registered, sizes = np.zeros(len(features), bool), self._images.get_sizes(self._rows)
        return Samples(features, self._labels, self._marked_folds, registered, sizes)

    def sample_inputs(self, max_count: int, *, held_out: bool) -> np.ndarray:
        """Return (n, size, size, 3) inputs of up to `max_count` held-out or training images."""
        rows = self._rows[self._is_held_out == held_out] if self._is_held_out.any() else self._rows
        crops = map(self._images.get_crop, subsample_evenly(rows, max_count).tolist())
        return np.stack([preprocess_frame(crop, self._images.preprocessing) for crop in crops])

    def compute_metrics(self, candidate: Candidate) -> ValidationMetrics | None:
        """Return the held-out open-set metrics, or None with too few images or classes."""
        return validate_open_set(candidate.samples.features, self._labels, self._is_held_out)
