"""Exporting an ONNX classifier without retraining. This module does not need torch."""

import copy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from edgeosr.engines.base import Engine
from edgeosr.errors import InputError, get_first_line
from edgeosr.export.bundling import resolve_destination
from edgeosr.export.graph_adaptation import OnnxClassifier, adapt_classifier, read_classifier
from edgeosr.export.options import ExportOptions
from edgeosr.export.own_model import export_own_model
from edgeosr.export.pipeline import SourceModel
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.progress import log
from edgeosr.train.dataset import Dataset
from edgeosr.train.model_input import GRAY_WEIGHTS, ModelInput


def export_onnx(
    model: Path,
    data: Path,
    out: Path | None = None,
    *,
    model_input: ModelInput,
    held_out: Path | None,
    features: str | None = None,
    options: ExportOptions | None = None,
) -> Path:
    """Export a closed-set classifier as an open-set bundle, and return the bundle directory.

    Args:
        model: An fp32 ONNX file with one square image input, channels first or last.
        data: Images to fit the Gaussians on, with one subdirectory per class.
        out: The bundle directory. The default is named after `model`, in the working directory.
        model_input: The preprocessing that the model was trained with.
        held_out: Images that the model was not trained on; `data` if that holds for all of it.
        features: The name of the feature tensor. The default is the input of the last layer.
        options: The default is `ExportOptions()`.
    """
    model = Path(model)
    bundle, classifier = resolve_destination(out, model), read_classifier(model, features)
    height, width = classifier.spatial_shape
    if height != width:
        raise InputError(f"{model} takes {width}x{height} pixels. The input must be square.")
    if classifier.channel_count != model_input.channel_count:
        raise InputError(
            f"{model} takes {classifier.channel_count} channels, but --channels is "
            f"{model_input.channels}."
        )
    preprocessing = model_input.build_preprocessing(height)
    dataset = Dataset.from_directory(Path(data), held_out and Path(held_out), own_model=True)
    log.info("The features are the tensor %r.", classifier.features_name)
    graph = adapt_classifier(classifier, model_input, preprocessing.size)
    source = SourceModel(model.name, graph, _ReferenceEngine(classifier, model_input))
    export_own_model(source, dataset, preprocessing, bundle, options or ExportOptions())
    return bundle


class _ReferenceEngine(Engine):
    """The user's graph with normalisation in NumPy: the parity reference for the adapted graph."""

    name = "your ONNX model"

    def __init__(self, classifier: OnnxClassifier, model_input: ModelInput) -> None:
        self._classifier, self._model_input = classifier, model_input
        model = copy.deepcopy(classifier.model)
        extra_outputs = {classifier.features_name, classifier.logits_name} - {
            value.name for value in model.graph.output
        }
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, extra_outputs))
        self._model = model.SerializeToString()
        self._session: onnxruntime.InferenceSession | None = None

    def _run_batch(self, images: np.ndarray) -> ModelOutputs:
        classifier, model_input = self._classifier, self._model_input
        pixels = images / 255
        if model_input.channels == "gray":
            pixels = (pixels @ GRAY_WEIGHTS)[..., None]
        pixels = (
            pixels[..., :: -1 if model_input.channels == "bgr" else 1] - model_input.mean
        ) / model_input.std
        inputs = pixels.transpose(0, 3, 1, 2) if classifier.channels_first else pixels
        try:
            self._session = self._session or onnxruntime.InferenceSession(
                self._model, providers=["CPUExecutionProvider"]
            )
            features, logits = self._session.run(
                [classifier.features_name, classifier.logits_name],
                {classifier.input_name: inputs.astype(np.float32)},
            )
        except Exception as error:
            raise InputError(
                f"Your model fails to run: {get_first_line(error)}. Check --size."
            ) from error
        features = features.mean(axis=(2, 3)) if classifier.has_feature_map else features
        return ModelOutputs(features.reshape(1, -1), logits.reshape(1, -1))

    def close(self) -> None:
        self._session = None
