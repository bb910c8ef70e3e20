import numpy as np
import pytest
import torch
import torchvision

from edgeosr import InputError
from edgeosr.train.backbones import create_backbone
from edgeosr.train.network import Network


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("resnet34", 64),
        ("mobilenetv4_conv_small", 64),
        ("convnext_atto", 64),
        ("vit_tiny_patch16_224", 64),
        ("levit_128s", None),
        ("mobilenet_v3_small", 64),
        ("torchvision/resnet18", 64),
        ("squeezenet1_1", 64),
        ("googlenet", 64),
    ],
)
@pytest.mark.slow
def test_backbone_outputs_512_features(frames, name, size):
    network = Network(create_backbone(name, size, pretrained=False), class_count=3)
    features, logits = network.infer(frames["nut"][:2])
    assert (features.shape, logits.shape) == ((2, 512), (2, 3))
    assert np.isfinite(features).all()


def test_torchvision_weights_load_from_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    url = torchvision.models.get_model_weights("squeezenet1_1").DEFAULT.url
    weights = torchvision.models.squeezenet1_1().state_dict()
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(weights, tmp_path / "hub/checkpoints" / url.rpartition("/")[2])
    backbone = create_backbone("squeezenet1_1", None, pretrained=True)
    assert torch.equal(backbone.module.features[0].weight, weights["features.0.weight"])


def test_unknown_backbone_error_suggests_close_name():
    with pytest.raises(InputError, match="Try resnet18"):
        create_backbone("resnet_18", None, pretrained=True)
