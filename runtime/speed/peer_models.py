"""The peers' ResNets as ONNX files, and the AUROC of the hand-tuned one."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from onnxruntime import quantization
from safetensors.torch import load_file

from edgeosr.imaging.dataset_directories import list_labeled_images
from edgeosr.openset.model_outputs import ModelOutputs
from recognition.peer import evaluate_best_detector
from recognition.sets import Trial
from speed.peers import ENGINES, TUNED_SIZE, create_blob


def export_resnet34(path: Path) -> None:
    _export(timm.create_model("resnet34", num_classes=0), 224, path)


def export_int8_resnet18(weights: Path, trial: Trial, path: Path) -> None:
    """Quantise the peer that the recognition benchmark trained."""
    image_paths = list(list_labeled_images(trial.train, ()))
    quantize_resnet18(load_file(weights), image_paths[:: len(image_paths) // 64], path)


def quantize_resnet18(
    weights: dict[str, torch.Tensor], image_paths: Iterable[Path], path: Path
) -> None:
    """Write ResNet-18 in INT8, calibrated on `image_paths`. Missing `weights` stay random."""
    network, fp32_path = timm.create_model("resnet18", num_classes=0), path.with_name("fp32.onnx")
    network.load_state_dict(weights, strict=False)
    _export(network, TUNED_SIZE, fp32_path)
    quantization.quantize_static(
        fp32_path,
        path,
        _CalibrationImages(image_paths),
        per_channel=True,
        # Without VNNI, 8-bit weights overflow the sums, and the peer would recognise badly.
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def measure_tuned_auroc(model: Path, weights: Path, trial: Trial, threads: int) -> float:
    infer, head = ENGINES["OpenVINO"](model, threads), load_file(weights)
    train = list_labeled_images(trial.train, ())
    training_features, test_features = (
        np.concatenate([infer(create_blob(cv2.imread(path))) for path in paths])
        for paths in (train, trial.test)
    )
    logits = test_features @ head["fc.weight"].numpy().T + head["fc.bias"].numpy()
    classes, labels = np.unique(list(train.values()), return_inverse=True)
    nearest = classes.astype(object)[logits.argmax(axis=1)]
    return evaluate_best_detector(
        training_features, labels, ModelOutputs(test_features, logits), nearest, trial
    )["AUROC"]


def _export(network: torch.nn.Module, size: int, path: Path) -> None:
    example = (torch.zeros(1, 3, size, size),)
    torch.onnx.export(
        network.eval(), example, path, input_names=["blob"], verbose=False, external_data=False
    )


class _CalibrationImages(quantization.CalibrationDataReader):
    def __init__(self, paths: Iterable[Path]) -> None:
        self._inputs = ({"blob": create_blob(cv2.imread(path))} for path in paths)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)
