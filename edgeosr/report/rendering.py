"""Renders the report's Jinja2 templates. Autoescaping keeps class and file names as text."""

from functools import partial

import jinja2
import numpy as np

from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.progress import format_count
from edgeosr.recognition.evaluation import Evaluation
from edgeosr.report import charts, thumbnails
from edgeosr.report.error_analysis import (
    find_error_groups,
    find_localization_errors,
    summarize_directories,
)

_FALSE_REJECT_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)


def render_report(title: str, evaluation: Evaluation, preprocessing: Preprocessing) -> str:
    """Return the report's <html> element."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgeosr.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_count"] = format_count
    known_scores, unknown_scores = _split_scores(evaluation)
    threshold = evaluation.predictions.threshold
    error_curve, false_accept_rates = None, {}
    if len(known_scores) and len(unknown_scores):
        error_curve = charts.compute_error_curve(known_scores, unknown_scores, threshold)
        false_accept_rates = {
            rate: np.mean(unknown_scores <= np.quantile(known_scores, 1 - rate))
            for rate in _FALSE_REJECT_RATES
        }
    return environment.get_template("report.html").render(
        title=title,
        evaluation=evaluation,
        histograms=charts.compute_histograms(known_scores, unknown_scores, threshold),
        error_curve=error_curve,
        false_accept_rates=false_accept_rates,
        error_groups=find_error_groups(evaluation),
        encode_thumbnail=partial(thumbnails.encode_sample, evaluation, preprocessing),
        localization_errors=find_localization_errors(evaluation),
        encode_boxes=thumbnails.encode_boxes,
        directory_summaries=summarize_directories(evaluation),
        confusion_matrix=charts.compute_confusion_matrix(evaluation),
        max_matrix_classes=charts.MAX_MATRIX_CLASSES,
        feature_map=charts.compute_feature_map(evaluation),
        max_map_images=charts.MAX_MAP_IMAGES,
    )


def _split_scores(evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray]:
    """Return the unknown scores of the known images and of the unknown images."""
    predictions = evaluation.predictions
    is_known = np.array([label is not None for label in evaluation.true_labels])
    # Background is rejected at every threshold, so it is plotted at the maximum score.
    max_score = max(1, predictions.unknown_score.max(), predictions.threshold + 0.01)
    scores = np.where(predictions.empty, max_score, predictions.unknown_score)
    return scores[is_known], scores[~is_known]
