"""The recipes in export/, run as subprocesses on a pretrained ResNet-18."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from edgeosr import Recognizer
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.train.hub import create_pretrained_model
from tests.helpers import KNOWN_PARTS

pytestmark = pytest.mark.slow

RECIPE_DIRECTORY = Path(__file__).parents[2] / "export"


@pytest.fixture(scope="module")
def resnet():
    return create_pretrained_model("resnet18.a1_in1k").eval()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("recipe", ["checkpoint", "checkpoint, fine-tuned", "module", "onnx"])
def test_recipe_exports_open_set_bundle(resnet, parts, frames, tmp_path, recipe):
    for part in KNOWN_PARTS:
        save_images(frames[part][:6], tmp_path / "val" / part)
    if recipe == "module":
        argv = [sys.executable, RECIPE_DIRECTORY / "torch_module.py", parts, "val", "parts.bundle"]
    elif recipe == "onnx":
        torch.onnx.export(
            resnet, torch.zeros(1, 3, 224, 224), tmp_path / "parts.onnx", dynamo=False
        )
        argv = [RECIPE_DIRECTORY / "onnx_classifier.sh", "parts.onnx", parts, "val"]
    else:
        torch.save(resnet.state_dict(), tmp_path / "own.pth")
        epochs = "1" if "fine-tuned" in recipe else "0"
        argv = [RECIPE_DIRECTORY / "checkpoint.sh", "own.pth", "resnet18", parts, "val", epochs]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert ("Epoch 1/1" in result.stderr) is ("fine-tuned" in recipe)
    assert ("passed  Photos, against PyTorch" in result.stdout) is ("checkpoint" in recipe)
    recognizer = Recognizer.open(tmp_path / "parts.bundle")
    known_predictions = recognizer.predict_batch(frames["bolt"][6:] + frames["nut"][6:])
    assert list(known_predictions.nearest) == ["bolt"] * 4 + ["nut"] * 4
    unknown_scores = recognizer.predict_batch(frames["gear"]).unknown_score
    assert np.median(unknown_scores) > max(known_predictions.unknown_score)
