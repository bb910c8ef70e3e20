import argparse
import warnings

import cv2
import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms

from edgeosr import InputError, Recognizer
from edgeosr.engines.tensorrt.builder import build_plan
from edgeosr.export.fp16 import convert_to_fp16
from edgeosr.export.from_module import export_module
from edgeosr.export.from_onnx import export_onnx
from edgeosr.export.graph_adaptation import adapt_classifier, read_classifier
from edgeosr.export.options import ExportOptions
from edgeosr.export.qdq import Quantizer
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.train.backbones import create_initial_backbone
from edgeosr.train.model_input import ModelInput
from edgeosr.train.options import TrainOptions
from tests.helpers import KNOWN_PARTS, run_edgeosr

MEAN, STD = (0.2, 0.4, 0.6), (0.1, 0.2, 0.3)
RGB = ModelInput(MEAN, STD, "rgb", size=32)
FP32 = ExportOptions("fp32")


def make_classifier(channel_count=3, head=None):
    torch.manual_seed(0)
    body = [nn.Conv2d(channel_count, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 24, 3, 2), nn.ReLU()]
    default_head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 3), nn.Softmax(1)]
    return nn.Sequential(*body, *(head or default_head)).eval()


class ChannelsLast(nn.Module):
    def forward(self, images):
        return images.permute(0, 3, 1, 2)


def write_onnx(module, shape, path, **options):
    """Export with the TorchScript exporter, which produced most existing ONNX files."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": ["images"], "output_names": ["features"]}
        torch.onnx.export(module, torch.zeros(shape), path, dynamo=False, **names, **options)
    return path


def compute_expected_features(module, frame, model_input):
    """Return the features of `frame`, preprocessed with torchvision."""
    image = Image.fromarray(frame if model_input.channels == "bgr" else frame[..., ::-1])
    side = round(32 / model_input.crop)
    steps = [
        transforms.Resize((side, side) if model_input.stretch else side),
        transforms.CenterCrop(32),
    ]
    steps += [transforms.Grayscale()] if model_input.channels == "gray" else []
    steps += [transforms.ToTensor(), transforms.Normalize(model_input.mean, model_input.std)]
    with torch.no_grad():
        return module[:4](transforms.Compose(steps)(image)[None]).mean(dim=(2, 3)).numpy()


MODEL_INPUTS = {
    "rgb, cropped": ModelInput(MEAN, STD, "rgb", 32, crop=0.8),
    "bgr, stretched": ModelInput(MEAN, STD, "bgr", 32, stretch=True),
    "gray": ModelInput((0.3,), (0.2,), "gray", 32),
}


@pytest.mark.parametrize("route", ["module", "onnx"])
@pytest.mark.parametrize("model_input", MODEL_INPUTS.values(), ids=MODEL_INPUTS)
@pytest.mark.slow
def test_exported_model_applies_model_input(rtx, parts, frames, tmp_path, route, model_input):
    module = make_classifier(model_input.channel_count)
    kwargs = {"model_input": model_input, "held_out": parts, "options": FP32}
    if route == "module":
        bundle = export_module(nn.DataParallel(module), parts, tmp_path / "b", **kwargs)
    else:
        path = write_onnx(
            module, (1, model_input.channel_count, 32, 32), tmp_path / "m.onnx", opset_version=11
        )
        bundle = export_onnx(path, parts, tmp_path / "b", **kwargs)
    frame = cv2.GaussianBlur(frames["bolt"][0], (0, 0), 6)
    actual = Recognizer.open(bundle).features([frame])
    np.testing.assert_allclose(
        actual, compute_expected_features(module, frame, model_input), atol=0.01
    )
    fp16_model = convert_to_fp16(onnx.load(bundle / "model.onnx"))
    onnx.checker.check_model(fp16_model, full_check=True)
    for model in ((bundle / "model.onnx").read_bytes(), fp16_model.SerializeToString()):
        assert build_plan(rtx, model)


@pytest.mark.parametrize("layout", ["channels last", "convolutional head", "named tensor"])
@pytest.mark.slow
def test_onnx_layout_yields_expected_features(parts, frames, tmp_path, layout):
    head = [nn.Conv2d(24, 3, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    module = make_classifier(head=head if layout == "convolutional head" else None)
    if layout == "channels last":
        path = write_onnx(
            nn.Sequential(ChannelsLast(), module), (1, 32, 32, 3), tmp_path / "m.onnx"
        )
    else:
        dynamic_axes = {"images": {0: "n", 2: "h", 3: "w"}}
        path = write_onnx(module, (1, 3, 32, 32), tmp_path / "m.onnx", dynamic_axes=dynamic_axes)
    features_name = "/3/Relu_output_0" if layout == "named tensor" else None
    bundle = export_onnx(
        path,
        parts,
        tmp_path / "b",
        model_input=RGB,
        held_out=parts,
        features=features_name,
        options=FP32,
    )
    frame = cv2.GaussianBlur(frames["bolt"][0], (0, 0), 6)
    actual = Recognizer.open(bundle).features([frame])
    np.testing.assert_allclose(actual, compute_expected_features(module, frame, RGB), atol=0.01)


@pytest.mark.slow
def test_threshold_uses_only_held_out_images(parts, frames, tmp_path):
    for part in KNOWN_PARTS:
        save_images(frames[part], tmp_path / "val" / part)
    path = write_onnx(make_classifier(), (1, 3, 32, 32), tmp_path / "m.onnx")
    bundle = export_onnx(path, parts, tmp_path / "b", model_input=RGB, held_out=tmp_path / "val")
    assert Recognizer.open(bundle).calibration.held_out_photos == 30


@pytest.mark.parametrize(
    ("shape", "changes", "message"),
    [
        pytest.param((1, 3, 32, 32), {"held_out": None}, "--held-out", id="no held-out images"),
        pytest.param((1, 3, 32, 32), {"features": "x"}, "no tensor 'x'", id="wrong tensor"),
        pytest.param(
            (1, 3, 32, 32), {"model_input": MODEL_INPUTS["gray"]}, "3 channels", id="channel count"
        ),
        pytest.param((1, 3, 64, 64), {}, "64 pixels, but size is 32", id="wrong size"),
        pytest.param((1, 3, 32, 48), {}, "square", id="non-square"),
        pytest.param((4, 3, 32, 32), {}, "batches of 4", id="fixed batch"),
    ],
)
def test_invalid_model_or_arguments_raise_error(parts, tmp_path, shape, changes, message):
    path = write_onnx(make_classifier(), shape, tmp_path / "m.onnx")
    with pytest.raises(InputError, match=message):
        export_onnx(
            path, parts, tmp_path / "b", **{"model_input": RGB, "held_out": parts} | changes
        )


def load_backbone(name, path):
    return create_initial_backbone(TrainOptions(backbone=name, weights=str(path), model_input=RGB))


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod."])
@pytest.mark.parametrize("container", ["state dict", "training script", "safetensors"])
def test_checkpoint_loads_with_any_prefix_and_container(tmp_path, prefix, container):
    model = timm.create_model("test_resnet", num_classes=7)
    weights = {prefix + key: value for key, value in model.state_dict().items()}
    path = tmp_path / ("a.safetensors" if container == "safetensors" else "a.pth")
    if container == "safetensors":
        save_file(weights, path)
    else:
        wrapped = {"state_dict": weights, "epoch": 3, "args": argparse.Namespace(lr=1)}
        torch.save(weights if container == "state dict" else wrapped, path)
    backbone = load_backbone("test_resnet", path)
    assert torch.equal(backbone.module.bn1.running_var, model.bn1.running_var)
    assert torch.equal(backbone.module.layer4[0].conv1.weight, model.layer4[0].conv1.weight)
    assert torch.equal(backbone.classifier_weights, model.fc.weight)


def test_torchvision_checkpoint_loads_with_custom_head(tmp_path):
    model = torchvision.models.resnet18()
    model.fc = nn.Sequential(nn.Dropout(), nn.Linear(512, 4))
    torch.save(model.state_dict(), tmp_path / "a.pt")
    backbone = load_backbone("torchvision/resnet18", tmp_path / "a.pt")
    assert torch.equal(backbone.module.conv1.weight, model.conv1.weight)


@pytest.mark.parametrize(
    ("saved_name", "requested_name"), [("resnet18", "resnet34"), ("resnet34", "resnet18")]
)
@pytest.mark.slow
def test_checkpoint_of_other_backbone_raises_error(tmp_path, saved_name, requested_name):
    torch.save(timm.create_model(saved_name).state_dict(), tmp_path / "a.pt")
    with pytest.raises(InputError, match="not a checkpoint of this backbone"):
        load_backbone(requested_name, tmp_path / "a.pt")


def test_pickled_code_is_not_executed(tmp_path):
    class CreatesFileOnLoad:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": CreatesFileOnLoad()}, tmp_path / "a.pt")
    with pytest.raises(InputError, match="could run code"):
        load_backbone("test_resnet", tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_int8_excludes_head(tmp_path):
    head = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(24, 3, 1), nn.Flatten()]
    path = write_onnx(make_classifier(head=head), (1, 3, 32, 32), tmp_path / "m.onnx")
    graph = adapt_classifier(read_classifier(path, None), RGB, 32)
    convolutions = [node.name for node in graph.graph.node if node.op_type == "Conv"]
    assert Quantizer(graph, np.ones((1, 32, 32, 3), np.uint8), "cpu").layers == convolutions[:2]


@pytest.mark.slow
def test_tensorrt_builds_standalone_file_of_onnx_classifier(rtx, parts, tmp_path):
    write_onnx(make_classifier(), (1, 3, 32, 32), tmp_path / "m.onnx")
    model_arguments = "--data", parts, "--held-out", parts, "--preprocess", "imagenet"
    result = run_edgeosr("export", "m.onnx", *model_arguments, "--standalone", cwd=tmp_path)
    assert "INT8" not in result.stderr
    assert build_plan(rtx, (tmp_path / "m.standalone.onnx").read_bytes())
