import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from edgeosr import EdgeOSRError, InputError
from edgeosr.export.from_run import export_run
from edgeosr.openset.validation import ValidationMetrics
from edgeosr.train import loop, objective, trainer
from edgeosr.train.checkpoints import load_network
from edgeosr.train.freezing import freeze_layers
from edgeosr.train.image_set import ImageSet
from edgeosr.train.options import TrainOptions
from edgeosr.train.presets import PRESETS
from edgeosr.train.run import Run
from edgeosr.train.trainer import train
from tests.helpers import KNOWN_PARTS

pytestmark = pytest.mark.slow

FROM_SCRATCH = TrainOptions(backbone="test_resnet", size=32, epochs=3, pretrained=False)


def read_weights(run):
    return (run / Run.read(run).weights_file).read_bytes()


def test_seed_determines_weights(parts, tmp_path):
    first, second = (train(parts, tmp_path / name, FROM_SCRATCH) for name in "ab")
    other = train(parts, tmp_path / "c", replace(FROM_SCRATCH, seed=1))
    assert read_weights(first) == read_weights(second) != read_weights(other)


def test_resumed_run_has_same_weights_as_uninterrupted_run(parts, tmp_path, monkeypatch, caplog):
    uninterrupted = train(parts, tmp_path / "uninterrupted", FROM_SCRATCH)
    save = loop.save_checkpoint

    def save_and_interrupt(*state):
        save(*state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_checkpoint", save_and_interrupt)
        train(parts, tmp_path / "resumed", FROM_SCRATCH)
    with pytest.raises(EdgeOSRError, match="unfinished"):
        export_run(tmp_path / "resumed", tmp_path / "bundle")
    caplog.set_level("INFO", "edgeosr")
    assert read_weights(train(parts, tmp_path / "resumed", FROM_SCRATCH)) == read_weights(
        uninterrupted
    )
    assert "Resuming after step 2 of 6" in caplog.text


def test_held_out_images_are_excluded_from_training(parts, tmp_path, monkeypatch):
    augmented_crops, augment_image = set(), objective.augment_image

    def record_and_augment(crop, *args):
        augmented_crops.add(crop.tobytes())
        return augment_image(crop, *args)

    monkeypatch.setattr(objective, "augment_image", record_and_augment)
    run_directory = train(parts, tmp_path / "run", FROM_SCRATCH)
    with ImageSet(run_directory, Run.read(run_directory).preprocessing) as images:
        is_trained_on = [
            images.get_crop(row).tobytes() in augmented_crops for row in range(len(images))
        ]
    assert is_trained_on == [fold != 0 for fold in Run.read(run_directory).folds]
    assert not all(is_trained_on)


@pytest.mark.parametrize(("final_score", "is_kept"), [(0.95, True), (0.82, False), (0.6, False)])
def test_fine_tuned_weights_are_kept_only_above_minimum_gain(
    parts, tmp_path, monkeypatch, final_score, is_kept
):
    scores = iter([0.8, final_score])
    monkeypatch.setattr(trainer, "MIN_HELD_OUT_IMAGES", 2)
    monkeypatch.setattr(
        trainer, "validate_open_set", lambda *_: ValidationMetrics(*[next(scores)] * 4)
    )
    run = train(parts, tmp_path / "run", TrainOptions(size=64, epochs=1))
    assert (read_weights(run) != (run / "initial.safetensors").read_bytes()) is is_kept


def test_zero_epochs_fits_classifier(parts_run, frames):
    network = load_network(parts_run, Run.read(parts_run))
    for class_index, part in enumerate(KNOWN_PARTS):
        assert np.all(network.infer(frames[part])[1].argmax(axis=1) == class_index)


def test_existing_run_is_not_overwritten(parts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = train(parts, options=FROM_SCRATCH)
    assert train(parts, options=FROM_SCRATCH) == first
    assert train(parts, options=replace(FROM_SCRATCH, epochs=1)).name == "parts.run-2"
    with pytest.raises(InputError, match="other images or options"):
        train(parts, first, replace(FROM_SCRATCH, epochs=1))
    with pytest.raises(InputError, match="is not a run"):
        train(parts, parts, FROM_SCRATCH)


def test_class_without_readable_image_raises_error(parts, tmp_path):
    data = shutil.copytree(parts, tmp_path / "data")
    (data / "pin").mkdir()
    (data / "pin" / "1.jpg").write_text("not an image")
    with pytest.raises(InputError, match="'pin' has no usable image"):
        train(data, tmp_path / "run", FROM_SCRATCH)
    assert list(tmp_path.iterdir()) == [data]


def test_cross_class_duplicates_and_small_classes_log_warnings(parts, tmp_path, caplog):
    data = shutil.copytree(parts, tmp_path / "data")
    (data / "pin").mkdir()
    (data / "pin" / "copy.jpg").write_bytes(next((data / "nut").iterdir()).read_bytes() + b"note")
    train(data, tmp_path / "run", replace(FROM_SCRATCH, epochs=1))
    assert "The classes 'nut', 'pin' share 1 image" in caplog.text
    assert "Fewer than 10 distinct images: 'pin'." in caplog.text


def test_accurate_preset_freezes_early_layers_and_exports(parts, tmp_path, monkeypatch):
    preset = replace(PRESETS["accurate"], backbone="test_convnext", size=32, epochs=1)
    monkeypatch.setitem(PRESETS, "accurate", preset)
    run = train(parts, tmp_path / "run", TrainOptions(preset="accurate", pretrained=False))
    network = load_network(run, Run.read(run))
    freeze_layers(network, preset.frozen_fraction)
    trainable_names = [
        name for name, parameter in network.backbone.named_parameters() if parameter.requires_grad
    ]
    assert not any(re.search(r"stem|stages\.[01]|conv_dw", name) for name in trainable_names)
    assert (network.size, len(trainable_names) > 5) == (32, True)
    assert (export_run(run, tmp_path / "bundle") / "model.onnx").exists()
