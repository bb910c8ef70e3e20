"""The stored keys of a format 1 run, which renaming a Python name must not change."""

import json
from dataclasses import replace

import pytest
from safetensors.torch import load_file

from edgeosr import EdgeOSRError
from edgeosr.train.checkpoints import load_network, save_network
from edgeosr.train.model_input import ModelInput
from edgeosr.train.objective import ClassificationObjective
from edgeosr.train.options import PAPER_BACKBONES, TrainOptions
from edgeosr.train.paper_networks import PAPER_NETWORK_FACTORIES
from edgeosr.train.run import Run
from tests.tiles import FORMAT_1

RUN_DIRECTORY = FORMAT_1 / "run"


@pytest.fixture
def run():
    return Run.read(RUN_DIRECTORY)


def test_run_json_gains_only_the_keys_of_format_2(run, tmp_path):
    run.write(tmp_path)
    expected = json.loads((RUN_DIRECTORY / "run.json").read_bytes()) | {"format": 2}
    expected["options"] |= {"locate": None, "stretch": False}
    expected["preprocessing"]["locate"] = False
    expected["locator_size"] = None
    assert (tmp_path / "run.json").read_text() == json.dumps(expected, indent=2) + "\n"


def test_model_input_round_trips_with_format_1_keys(run, tmp_path):
    model_input = ModelInput((0.5,), (0.25,), "bgr", 16)
    run = replace(run, options=TrainOptions(weights="a.pt", model_input=model_input))
    run.write(tmp_path)
    assert json.loads((tmp_path / "run.json").read_bytes())["options"]["model_input"] == {
        "mean": [0.5] * 3,
        "std": [0.25] * 3,
        "channels": "bgr",
        "size": 16,
        "crop": 1.0,
        "stretch": False,
    }
    assert Run.read(tmp_path) == run


@pytest.mark.parametrize("changes", [{"extra": 1}, {"start": [1]}, {"options": None}], ids=str)
def test_invalid_field_raises_error(tmp_path, changes):
    record = json.loads((RUN_DIRECTORY / "run.json").read_bytes())
    (tmp_path / "run.json").write_text(json.dumps(record | changes))
    with pytest.raises(EdgeOSRError, match="invalid fields"):
        Run.read(tmp_path)


def test_weights_round_trip_byte_for_byte(run, tmp_path):
    save_network(tmp_path / "weights", load_network(RUN_DIRECTORY, run))
    expected = (RUN_DIRECTORY / "trained.safetensors").read_bytes()
    assert (tmp_path / "weights").read_bytes() == expected


def test_objective_has_format_1_checkpoint_keys(run):
    options = replace(run.options, losses=("center", "arcface", "pfdl"))
    objective = ClassificationObjective(load_network(RUN_DIRECTORY, run), None, options)
    network_keys = {f"network.{key}" for key in load_file(RUN_DIRECTORY / "trained.safetensors")}
    assert set(objective.state_dict()) == network_keys | {"center.centers", "margin.weight"}


def test_paper_networks_have_format_1_names_and_layers():
    layer_names = {
        name: " ".join(dict(create_network(32).named_children()))
        for name, create_network in PAPER_NETWORK_FACTORIES.items()
    }
    assert layer_names == {
        "lenet5": "conv1 pool1 conv2 pool2 fc",
        "vgg16": "conv1 conv2 conv3 conv4 conv5 pool",
        "sphereface10": "conv1 conv2 conv3 conv4 fc",
    }
    assert tuple(layer_names) == PAPER_BACKBONES
