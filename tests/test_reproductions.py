"""The scripts in calib/, on tiny synthetic image sets."""

import json
import shlex
import sys

import numpy as np
import pytest
import torch
from scipy.io import savemat

import center_loss
import choose_losses
from edgeosr.cli.main import build_parser
from edgeosr.train.paper_networks import create_lenet5
from papers import experiment, fitting
from papers.datasets import LabeledImages, load_split
from papers.synthetic_classes import add_synthetic_classes
from papers.variations import add_noise_blocks, create_mnist_variations

pytestmark = pytest.mark.slow


def make_digits(count, channels=3):
    """Noisy images whose class is the row of a bright bar."""
    class_indices = np.arange(count) % 10
    images = np.random.default_rng(count).integers(
        99, size=(count, 32, 32, channels), dtype=np.uint8
    )
    images[np.arange(count), 3 * class_indices] = 255
    return LabeledImages(images, class_indices.astype(str))


@pytest.fixture
def svhn(tmp_path):
    """Files laid out as SVHN's: X is (32, 32, 3, n), and y is (n, 1) with 10 for the digit 0."""
    (tmp_path / "svhn").mkdir()
    for split, dataset in (("train", make_digits(300)), ("test", make_digits(50))):
        labels = np.where(dataset.class_indices == 0, 10, dataset.class_indices).astype(np.uint8)
        arrays = {"X": dataset.images.transpose(1, 2, 3, 0), "y": labels[:, None]}
        savemat(tmp_path / "svhn" / f"{split}_32x32.mat", arrays)
    (tmp_path / "splits.json").write_text(json.dumps({"svhn": [{"known": list("023568")}]}))
    return tmp_path


def test_svhn_loader_reads_original_format(svhn):
    loaded = load_split(svhn, "svhn", "test")
    np.testing.assert_array_equal(loaded.images, make_digits(50).images)
    np.testing.assert_array_equal(loaded.labels, make_digits(50).labels)


def test_center_loss_results_are_cached(svhn, monkeypatch, capsys):
    monkeypatch.setattr(center_loss, "HELD_OUT_COUNT", 48)
    monkeypatch.setitem(center_loss.BUDGETS, "svhn", (4, 40))
    monkeypatch.setattr(sys, "argv", ["", str(svhn), "svhn", "--trials=1", f"--work={svhn}"])
    center_loss.main()
    table = capsys.readouterr().out
    assert "| the paper's rule | center | 0.780 |" in table
    scores = json.loads((svhn / "center-loss-svhn" / "center-0.json").read_text())
    assert (scores["our rule: known_count"], scores["our rule: unknown_count"]) == (30, 20)
    assert scores["our rule: closed_set_accuracy"] > 0.5
    monkeypatch.delattr(center_loss, "fit")
    center_loss.main()
    assert capsys.readouterr().out == table


def test_resumed_fit_matches_uninterrupted_fit(tmp_path, monkeypatch):
    def fit(name):
        schedule, checkpoint = fitting.Schedule(4, 8, 0.01), tmp_path / name
        return fitting.fit(
            lambda: create_lenet5(32),
            make_digits(20),
            schedule,
            checkpoint,
            seed=0,
            losses="center,ardl",
        )

    uninterrupted, save = fit("whole"), fitting.save_checkpoint
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(fitting, "_CHECKPOINT_SECONDS", -1)
        patch.setattr(fitting, "save_checkpoint", lambda *state: sys.exit(save(*state)))
        fit("cut")
    torch.testing.assert_close(fit("cut").state_dict(), uninterrupted.state_dict(), atol=0, rtol=0)


def test_variations_preserve_digit_and_add_clutter(parts):
    plain = make_digits(10, channels=1)
    variations = {
        name: dataset.images for name, dataset in create_mnist_variations(plain, parts).items()
    }
    np.testing.assert_array_equal(variations["basic"], plain.images)
    for cluttered, base in (("rand", "basic"), ("bg-img", "basic"), ("bg-rot", "rot")):
        assert (variations[cluttered] >= variations[base]).all()
        assert (variations[cluttered] > variations[base]).any()
    is_occluded = (add_noise_blocks(make_digits(10), 0.2).images != make_digits(10).images).any(
        axis=3
    )
    assert is_occluded.mean() == pytest.approx(0.2, abs=0.01)


def test_transformed_images_get_synthetic_class_indices():
    dataset = make_digits(32)
    images, class_indices = add_synthetic_classes(dataset.images, dataset.class_indices, 10)
    is_changed = (images != dataset.images).any(axis=(1, 2, 3))
    np.testing.assert_array_equal(class_indices >= 10, is_changed)
    assert is_changed.sum() == 16


@pytest.mark.parametrize(
    ("gains", "choice"),
    [([0.1, 0.11, 0.09], "pfdl"), ([0.2, -0.1, 0.1], "center"), ([0.3], "center")],
)
def test_loss_is_recommended_only_for_significant_gain(gains, choice):
    def make_trial_scores(values):
        return [dict.fromkeys(("clean", "corrupted", "both", "kept"), value) for value in values]

    plain = np.linspace(0.4, 0.6, len(gains))
    assert (
        choose_losses.recommend_loss(
            {"center": make_trial_scores(plain), "pfdl": make_trial_scores(plain + gains)}
        )
        == choice
    )
    assert ("noise" in experiment.format_difference(np.array(gains), 2)) is (choice == "center")


def test_choose_losses_prints_train_command(parts, tmp_path, monkeypatch, capsys):
    options = "--backbone=lenet5", "--epochs=1", "--trials=1", f"--work={tmp_path}"
    monkeypatch.setattr(sys, "argv", ["", str(parts), *options, "--losses", "cosface,pfdl"])
    choose_losses.main()
    *table, last = capsys.readouterr().out.splitlines()
    assert any(line.startswith("| cosface,pfdl | 0.") for line in table)
    command = build_parser().parse_args(shlex.split(last)[1:])
    assert (command.data, command.backbone, command.loss) == (parts, "lenet5", "center")
