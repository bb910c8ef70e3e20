"""Evaluating a bundle on a labeled dataset directory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.image_files import read_valid_files
from edgeosr.names import get_name_key
from edgeosr.openset.localization import MIN_IOU, LocalizationMetrics, compute_localization_metrics
from edgeosr.openset.metrics import Metrics, compute_metrics
from edgeosr.openset.predictions import Predictions
from edgeosr.openset.threshold import Calibration, compute_wilson_interval, get_min_sample_count
from edgeosr.progress import format_count
from edgeosr.recognition.evaluation_samples import ImageSamples, create_sample_reader
from edgeosr.recognition.recognizer import Recognizer

# Recalibration is advised when the whole confidence interval exceeds this multiple of the target.
_MAX_FALSE_REJECT_RATIO = 1.6


@dataclass(frozen=True)
class Evaluation:
    """The metrics of a bundle on n samples, which are whole images or items, with their results.

    Attributes:
        paths: The image of each sample.
        directory_names: The name of each sample's class directory, or the label of its box.
        true_labels: Each sample's class, or None if the bundle has no class of that name.
        whitened_features: (n, d) features in the whitened space of the decision rule.
        images: The labels and boxes of every readable image, without the crops.
    """

    metrics: Metrics
    calibration: Calibration
    paths: list[Path]
    directory_names: list[str]
    true_labels: list[str | None]
    predictions: Predictions
    whitened_features: np.ndarray
    images: dict[Path, ImageSamples]

    @cached_property
    def boxes(self) -> np.ndarray | None:
        """The (n, 4) box of each sample in pixels, or None if the samples are whole images."""
        boxes = [samples.boxes for samples in self.images.values() if samples.boxes is not None]
        return np.concatenate(boxes) if boxes else None

    @property
    def sample_noun(self) -> str:
        return "image" if self.boxes is None else "item"

    @cached_property
    def box_pairs(self) -> dict[Path, tuple[np.ndarray, np.ndarray]]:
        """The located and the labeled boxes of each image that has both."""
        return {
            path: (samples.located_boxes, samples.boxes)
            for path, samples in self.images.items()
            if samples.located_boxes is not None and samples.boxes is not None
        }

    @cached_property
    def localization(self) -> LocalizationMetrics | None:
        """The locator's metrics, or None unless a locating bundle was given a box dataset."""
        return compute_localization_metrics(self.box_pairs.values()) if self.box_pairs else None

    @property
    def missed_images(self) -> list[Path] | None:
        """The images of class directories in which the locator found nothing, if it was used."""
        if not any(samples.is_located for samples in self.images.values()):
            return None
        return [path for path, samples in self.images.items() if not samples.labels]

    @property
    def false_reject_interval(self) -> tuple[float, float] | None:
        """The 95% Wilson interval of the false-reject rate, or None without known images."""
        rate = self.metrics.false_reject_rate
        return None if rate is None else compute_wilson_interval(rate, self.metrics.known_count)

    def format_metrics(self) -> dict[str, str]:
        """Return the formatted value of each metric by its display name."""
        metrics, details = self.metrics, f"target {self.calibration.false_reject:.1%}"
        if interval := self.false_reject_interval:
            details = "{:.1%} to {:.1%}; ".format(*interval) + details
        counts = f"{metrics.known_count:,} known, {metrics.unknown_count:,} unknown"
        values = {
            f"{self.sample_noun.title()}s": counts,
            "Closed-set accuracy": _format_value(metrics.closed_set_accuracy, ".1%"),
            "AUROC": _format_value(metrics.auroc, ".3f"),
            "OSCR": _format_value(metrics.oscr, ".3f"),
            "Macro-F1": _format_value(metrics.macro_f1, ".3f"),
            "Unknown recall": _format_value(metrics.unknown_recall, ".1%"),
            "False rejects": f"{_format_value(metrics.false_reject_rate, '.1%')} ({details})",
        }
        if (missed_images := self.missed_images) is not None:
            values["Images with no item"] = f"{len(missed_images):,} of {len(self.images):,}"
        if localization := self.localization:
            matches = f"{localization.matched_count:,} of"
            values["Locator recall"] = (
                f"{_format_value(localization.recall, '.1%')} ({matches} "
                f"{localization.labeled_count:,} labeled boxes, at IoU {MIN_IOU})"
            )
            values["Locator precision"] = (
                f"{_format_value(localization.precision, '.1%')} ({matches} "
                f"{localization.located_count:,} located boxes)"
            )
        return values

    def generate_notes(self) -> Iterator[str]:
        """Yield the limitations of the metrics, and the actions that they suggest."""
        known_count, target_rate = self.metrics.known_count, self.calibration.false_reject
        if missed_images := self.missed_images:
            yield (
                f"No item was found in {format_count(len(missed_images), 'image')}, such as "
                f"{missed_images[0]}. The other metrics do not count these."
            )
        if debris_count := sum(samples.debris_count for samples in self.images.values()):
            yield (
                f"Not counted: {format_count(debris_count, 'located item')} much smaller than the "
                "largest in the same image. The camera would report these too."
            )
        if self.boxes is not None and missed_images is None:
            yield "The classification metrics are those of the labeled boxes, not of located ones."
        if not self.calibration.measured:
            yield self.calibration.describe()
        if not (interval := self.false_reject_interval):
            yield "No directory or label is named after one of the bundle's classes."
        elif interval[0] > _MAX_FALSE_REJECT_RATIO * target_rate:
            yield (
                "The false-reject rate is far above the target. If these images come from the "
                "site, pass other images from there to `edgeosr calibrate`."
            )
        elif known_count < get_min_sample_count(target_rate):
            count = format_count(known_count, f"known {self.sample_noun}")
            yield f"With {count}, the false-reject rate cannot be checked."
        if not self.metrics.unknown_count:
            yield "To measure unknown recall, add a directory or boxes of items in no class."


def evaluate_dataset(recognizer: Recognizer, data_directory: Path) -> Evaluation:
    """Classify every sample of a dataset. A label that matches no class counts as unknown.

    The samples are the labeled boxes of a box dataset. With class directories they are the items
    that a locating bundle finds, or else the whole images.

    Raises:
        InputError: The dataset is invalid, or it has no sample.
    """
    model = recognizer.model
    image_paths, read_samples = create_sample_reader(model, data_directory)
    images: dict[Path, ImageSamples] = {}

    def read_crops() -> Iterator[np.ndarray]:
        for path, samples in read_valid_files(image_paths, read_samples, "Evaluating"):
            images[path] = replace(samples, crops=[])
            yield from samples.crops

    predictions, features = model.predict_with_features(read_crops())
    if not len(features):
        raise InputError(
            f"No item was found in any image of {data_directory}. This bundle locates items, so "
            "pass whole frames with some surface around each item, or a dataset with boxes."
        )
    classes_by_key = {get_name_key(name): name for name in model.revision.classes}
    directory_names = [label for samples in images.values() for label in samples.labels]
    true_labels = [classes_by_key.get(get_name_key(name)) for name in directory_names]
    _, whitened_features = model.decider.classifier.rule.project(features)
    return Evaluation(
        compute_metrics(true_labels, predictions),
        model.decider.calibration,
        [path for path, samples in images.items() for _ in samples.labels],
        directory_names,
        true_labels,
        predictions,
        whitened_features,
        images,
    )


def _format_value(value: float | None, format_spec: str) -> str:
    return "n/a" if value is None else format(value, format_spec)
