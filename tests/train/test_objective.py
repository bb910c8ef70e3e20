"""Each loss and each paper network, selected through the options of `train`."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from edgeosr import InputError, Recognizer
from edgeosr.export.from_run import export_run
from edgeosr.export.options import ExportOptions
from edgeosr.imaging.image_files import list_images, read_image
from edgeosr.train import trainer
from edgeosr.train.checkpoints import load_network
from edgeosr.train.loss_table import LOSS_TABLE, LossKind, LossSpec
from edgeosr.train.options import LOSSES, TrainOptions
from edgeosr.train.run import Run
from edgeosr.train.trainer import train
from tests.helpers import KNOWN_PARTS


def train_lenet5(parts, run_directory, **options):
    run = train(parts, run_directory, TrainOptions("lenet5", epochs=1, **options))
    return load_file(run / "trained.safetensors")


class NormLoss(torch.nn.Module):
    """A feature loss with a parameter of its own."""

    def __init__(self, classes, width):
        super().__init__()
        self.target = torch.nn.Parameter(torch.zeros(()))

    def forward(self, features, labels):
        return (features.norm(dim=1) - self.target).square().mean()


@pytest.mark.slow
def test_new_loss_needs_only_a_table_entry(parts, tmp_path, monkeypatch):
    monkeypatch.setattr("edgeosr.train.losses.center.NormLoss", NormLoss, raising=False)
    monkeypatch.setitem(LOSS_TABLE, "norm", LossSpec(LossKind.FEATURE, "center:NormLoss"))
    states = []
    monkeypatch.setattr(
        "edgeosr.train.loop.save_checkpoint",
        lambda path, objective, *args: states.append(objective.state_dict()),
    )
    train_lenet5(parts, tmp_path / "run", losses=("norm",))
    assert states[-1]["norm.target"] > 0


@pytest.mark.slow
def test_each_loss_produces_distinct_weights(parts, tmp_path):
    loss_sets = [(), *((name,) for name in LOSSES)]
    first_layer_weights = [
        train_lenet5(parts, tmp_path / str(index), losses=losses)["backbone.conv1.weight"]
        for index, losses in enumerate(loss_sets)
    ]
    assert len({weight.numpy().tobytes() for weight in first_layer_weights}) == len(loss_sets)


@pytest.mark.slow
def test_diversity_loss_unfreezes_its_layer(parts, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "MIN_HELD_OUT_IMAGES", 2)
    monkeypatch.setattr(trainer.AcceptanceCriterion, "is_met_by", lambda *_: True)
    run = train(parts, tmp_path / "run", TrainOptions(size=64, epochs=1, losses=("ordl",)))
    initial_state, trained_state = (
        load_file(run / f"{name}.safetensors") for name in ("initial", "trained")
    )
    changed_keys = {
        name for name in initial_state if not torch.equal(initial_state[name], trained_state[name])
    }
    assert "backbone.conv_stem.weight" in changed_keys
    assert "backbone.blocks.0.0.conv_dw.weight" not in changed_keys


@pytest.mark.parametrize(
    "options",
    [
        TrainOptions("lenet5", epochs=2, losses=("arcface", "dfdl", "irdl")),
        TrainOptions("vgg16", epochs=1, losses=("center", "dfdl", "ardl")),
        TrainOptions(
            "sphereface10", epochs=1, losses=("sphereface", "ordl"), diversity_layer="conv2"
        ),
    ],
    ids=lambda options: options.backbone,
)
@pytest.mark.slow
def test_paper_network_exports_and_classifies(parts, frames, tmp_path, options):
    run = train(parts, tmp_path / "run", options)
    bundle = export_run(run, tmp_path / "bundle", ExportOptions("fp32"))
    with Recognizer.open(bundle) as recognizer:
        features = recognizer.features(frames["nut"])
        # A briefly trained network generalises poorly, so this checks the dataset's own images.
        paths = list_images(parts)
        nearest = recognizer.predict_batch(map(read_image, paths)).nearest
    expected = load_network(run, Run.read(run)).infer(frames["nut"]).features
    assert features.shape == (10, 512)
    np.testing.assert_allclose(features, expected, atol=1e-3 * np.abs(expected).max())
    assert set(nearest) == set(KNOWN_PARTS)
    # After two steps, VGG-16 is still close to chance.
    if options.backbone != "vgg16":
        assert np.mean(nearest == [path.parent.name for path in paths]) >= 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"losses": ("arcface", "cosface")}, "Choose one"),
        ({"diversity_layer": "conv1"}, "needs a diversity loss"),
        ({"losses": ("pfdl",), "diversity_layer": "stem"}, "no convolution named 'stem'"),
        ({"batch_size": 1}, "4 or more"),
    ],
)
def test_invalid_options_raise_before_writing(parts, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train_lenet5(parts, tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())
