"""The two pipelines that people build today, each as a function from a BGR frame to a decision.

Their Gaussians are random, which changes the results but not the time. Each imports only what it
needs, since start-up is timed too.
"""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

Pipeline = Callable[[np.ndarray], object]

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TUNED_SIZE = 160

_FEATURE_DIMENSION = 512


def create_pytorch_ood_pipeline(class_count: int, threads: int) -> Pipeline:
    """PIL, torchvision's transforms, ResNet-34 at 224 pixels, pytorch-ood's Mahalanobis."""
    import timm
    import torch
    from PIL import Image
    from pytorch_ood.detector import Mahalanobis
    from torchvision import transforms

    network = timm.create_model("resnet34", num_classes=0).eval()
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
    detector = Mahalanobis(network)
    detector.fit_features(
        torch.randn(30 * class_count, _FEATURE_DIMENSION), torch.arange(class_count).repeat(30)
    )

    @torch.inference_mode()
    def decide(frame: np.ndarray) -> bool:
        torch.set_num_threads(threads)
        image = Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        return detector.predict_features(network(transform(image)[None])).item() > 1

    return decide


def create_hand_tuned_pipeline(
    model: Path, engine: str, class_count: int, threads: int
) -> Pipeline:
    """OpenCV's blobFromImage, ResNet-18 in INT8 at 160 pixels, NumPy."""
    rng, infer = np.random.default_rng(0), ENGINES[engine](model, threads)
    whitening = rng.standard_normal((_FEATURE_DIMENSION, _FEATURE_DIMENSION), dtype=np.float32)
    means = rng.standard_normal((class_count, _FEATURE_DIMENSION), dtype=np.float32)

    def decide(frame: np.ndarray) -> tuple[int, bool]:
        whitened = whitening @ infer(create_blob(frame))[0]
        cosines = means @ whitened / np.linalg.norm(whitened)
        return int(cosines.argmax()), cosines.max() < 0.5

    return decide


def create_blob(frame: np.ndarray) -> np.ndarray:
    mean, size = [255 * value for value in MEAN], (TUNED_SIZE, TUNED_SIZE)
    return cv2.dnn.blobFromImage(frame, 1 / (255 * STD[0]), size, mean, swapRB=True, crop=True)


def _load_onnx_runtime(model: Path, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda blob: session.run(None, {"blob": blob})[0]


def _load_openvino(model: Path, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    from edgeosr.engines.openvino import import_openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    request = import_openvino().Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda blob: request.infer(blob, share_inputs=True)[0]


ENGINES = {"ONNX Runtime": _load_onnx_runtime, "OpenVINO": _load_openvino}
