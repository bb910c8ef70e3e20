"""An evaluation's errors, grouped by directory and by predicted label."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeosr.openset.localization import match_boxes
from edgeosr.openset.vectors import group_rows_by_class
from edgeosr.recognition.evaluation import Evaluation

_MAX_GROUPS_PER_ERROR_TYPE, _MAX_EXAMPLES_PER_GROUP = 4, 4
_MAX_LOCALIZATION_ERRORS = 12


@dataclass(frozen=True)
class ErrorGroup:
    """The images of one directory that got the same wrong prediction.

    Attributes:
        example_rows: The rows of the images with the most confident wrong predictions.
    """

    title: str
    advice: str
    image_count: int
    example_rows: list[int]


@dataclass(frozen=True)
class DirectorySummary:
    """Prediction counts for the images of one directory."""

    name: str
    is_known: bool
    image_count: int
    correct_count: int
    rejected_count: int
    wrong_labels: Counter[str]


@dataclass(frozen=True)
class LocalizationError:
    """An image whose located boxes differ from its labeled ones. Boxes are (n, 4), in pixels."""

    path: Path
    missed_boxes: np.ndarray
    extra_boxes: np.ndarray


def find_localization_errors(evaluation: Evaluation) -> list[LocalizationError]:
    """Return the images with the most unmatched boxes, or those in which no item was found."""
    errors = []
    for path, (located, labeled) in evaluation.box_pairs.items():
        pairs = match_boxes(located, labeled)
        if len(pairs) < max(len(located), len(labeled)):
            missed, extra = np.delete(labeled, pairs[:, 1], 0), np.delete(located, pairs[:, 0], 0)
            errors.append(LocalizationError(path, missed, extra))
    errors.sort(key=lambda error: -len(error.missed_boxes) - len(error.extra_boxes))
    no_boxes = np.empty((0, 4))
    errors += (
        LocalizationError(path, no_boxes, no_boxes) for path in evaluation.missed_images or ()
    )
    return errors[:_MAX_LOCALIZATION_ERRORS]


def find_error_groups(evaluation: Evaluation) -> list[ErrorGroup]:
    """Return the largest groups of false accepts, misclassifications and false rejects."""
    predictions = evaluation.predictions
    rows_by_error: dict[tuple[str, str | None, str | None], list[int]] = defaultdict(list)
    results = zip(
        evaluation.directory_names, evaluation.true_labels, predictions.label, strict=True
    )
    for row, (directory_name, true_label, predicted_label) in enumerate(results):
        if true_label != predicted_label:
            rows_by_error[directory_name, true_label, predicted_label].append(row)
    groups_by_type: dict[tuple[bool, bool], list[ErrorGroup]] = defaultdict(list)
    for error, rows in sorted(rows_by_error.items(), key=lambda item: -len(item[1])):
        _, true_label, predicted_label = error
        rows.sort(key=lambda row: predictions.unknown_score[row], reverse=predicted_label is None)
        group = ErrorGroup(*_describe_error(*error), len(rows), rows[:_MAX_EXAMPLES_PER_GROUP])
        groups_by_type[true_label is None, predicted_label is None].append(group)
    largest_groups = [
        group for groups in groups_by_type.values() for group in groups[:_MAX_GROUPS_PER_ERROR_TYPE]
    ]
    return sorted(largest_groups, key=lambda group: -group.image_count)


def summarize_directories(evaluation: Evaluation) -> list[DirectorySummary]:
    """Return a summary of each directory, in order of increasing accuracy."""
    summaries, predicted_labels = [], evaluation.predictions.label
    for rows in group_rows_by_class(np.array(evaluation.directory_names, dtype=object)):
        true_label, labels = evaluation.true_labels[rows[0]], list(predicted_labels[rows])
        summary = DirectorySummary(
            name=evaluation.directory_names[rows[0]],
            is_known=true_label is not None,
            image_count=len(rows),
            correct_count=labels.count(true_label),
            rejected_count=labels.count(None),
            wrong_labels=Counter(label for label in labels if label not in (true_label, None)),
        )
        summaries.append(summary)
    return sorted(summaries, key=lambda summary: summary.correct_count / summary.image_count)


def _describe_error(
    directory_name: str, true_label: str | None, predicted_label: str | None
) -> tuple[str, str]:
    """Return a title and advice for one kind of error."""
    if true_label is None:
        return (
            f"The unknown “{directory_name}” is labeled “{predicted_label}”",
            "If this item occurs in production, add it with edgeosr register-class, so that the "
            "two classes are separated. A higher false-reject rate also rejects more unknowns.",
        )
    if predicted_label is None:
        return (
            f"“{true_label}” is rejected as unknown",
            "The class has no image like these. Add such images with edgeosr register-class under "
            "the same name. If many classes are affected, run edgeosr calibrate on site images.",
        )
    return (
        f"“{true_label}” is labeled “{predicted_label}”",
        "Check that these images are in the right directory. Then train with more images of both "
        "classes that show how they differ, or with --preset accurate.",
    )
