"""The export steps that PyTorch modules and ONNX classifiers share."""

import tempfile
from pathlib import Path

import numpy as np

from edgeosr.errors import InputError
from edgeosr.export.options import ExportOptions
from edgeosr.export.pipeline import SourceModel, export_source_model
from edgeosr.imaging.preprocessing import Preprocessing, preprocess_frame
from edgeosr.openset.vectors import validate_features
from edgeosr.train.dataset import Dataset
from edgeosr.train.image_set import ImageSet, store_images

# Whitening takes memory and time per frame that are quadratic in the feature width.
MAX_FEATURE_WIDTH = 4096


def export_own_model(
    source: SourceModel,
    dataset: Dataset,
    preprocessing: Preprocessing,
    bundle: Path,
    options: ExportOptions,
) -> None:
    """Assign `dataset` to folds by the features of `source`, and write `bundle`."""
    blank_input = np.zeros((1, preprocessing.size, preprocessing.size, 3), np.uint8)
    width = source.engine.infer(blank_input).features.shape[1]
    if not 2 <= width <= MAX_FEATURE_WIDTH:
        raise InputError(
            f"The feature width must be from 2 to {MAX_FEATURE_WIDTH:,}; got {width:,}. Name "
            "another layer or tensor as the features."
        )
    with tempfile.TemporaryDirectory() as temporary_directory:
        store_images(Path(temporary_directory), dataset, preprocessing)
        with ImageSet(Path(temporary_directory), preprocessing) as images:
            crops = images.iter_crops(np.arange(len(images)), "Running your model")
            features = source.engine.infer_all(
                preprocess_frame(crop, preprocessing) for crop in crops
            ).features
            folds = images.assign_folds(validate_features(features))
            export_source_model(source, images, folds, bundle, options)
