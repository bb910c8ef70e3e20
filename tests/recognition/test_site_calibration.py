import shutil

import cv2
import numpy as np
import pytest

from edgeosr import InputError, Recognizer
from edgeosr.bundle.packs import write_pack
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.imaging.image_files import list_images, read_image
from edgeosr.recognition.model_update import update_bundle
from tests.helpers import make_jittered_frames, run_edgeosr, write_video
from tests.tiles import make_tiles, write_tile_dataset


def make_relit_tiles(color, count, seed):
    return [cv2.add(frame // 2, (70, 0, 0, 0)) for frame in make_tiles(color, count, seed)]


@pytest.fixture
def site_directory(tmp_path):
    """Independent images: without the shading, they would be frames of one sliding tile."""
    generator = np.random.default_rng(0)
    for color in ("red", "green"):
        shading = generator.normal(0, 12, (24, 16, 16, 3)).repeat(3, axis=1).repeat(3, axis=2)
        images = np.clip(make_relit_tiles(color, 24, seed=5) + shading, 0, 255).astype(np.uint8)
        save_images(images, tmp_path / "site" / color)
    return tmp_path / "site"


def test_new_rate_changes_threshold_and_can_be_undone(bundle):
    with Recognizer.open(bundle) as recognizer:
        original = recognizer.calibration
        recalibrated = recognizer.calibrate(false_reject=0.3)
        assert (recalibrated.false_reject, recalibrated.threshold < original.threshold) == (
            0.3,
            True,
        )
        recognizer.undo()
        assert recognizer.calibration == original


@pytest.mark.slow
def test_run_suggests_calibration_which_corrects_lighting_shift(
    tile_bundle, site_directory, tmp_path
):
    video = write_video(
        tmp_path / "site.avi", make_jittered_frames(make_relit_tiles("red", 1, seed=6)[0], 40)
    )
    result = run_edgeosr("run", "--source", video, "--bundle", tile_bundle)
    assert "edgeosr calibrate" in result.stderr
    save_images(make_tiles("cyan", 2), site_directory / "no class")
    stderr = run_edgeosr("calibrate", site_directory, "--bundle", tile_bundle).stderr
    assert all(text in stderr for text in ("'no class'", "'yellow'", "on 48 held-out images"))
    result = run_edgeosr("run", "--source", video, "--bundle", tile_bundle)
    assert (": red" in result.stdout, "edgeosr calibrate" in result.stderr) == (True, False)
    unknown_frames = make_relit_tiles("cyan", 9, seed=6)
    assert not Recognizer.open(tile_bundle).predict_batch(unknown_frames).known.any()


def test_site_images_survive_registration_and_update_but_are_not_packed(
    tile_bundle, site_directory, tmp_path
):
    new_bundle = shutil.copytree(tile_bundle, tmp_path / "new")
    with Recognizer.open(tile_bundle) as recognizer:
        recognizer.calibrate(site_directory, false_reject=0.1)
        recognizer.register("purple", make_tiles("purple", 4))
        update_bundle(tile_bundle, new_bundle)
        recognizer.reload()
        calibration = recognizer.calibration
        assert (calibration.false_reject, calibration.held_out_photos) == (0.1, 48)
        assert np.mean(recognizer.predict_batch(make_relit_tiles("red", 30, seed=6)).known) > 0.7
    assert set(write_pack(tile_bundle, tmp_path / "pack").images) == {"purple", "yellow"}


def test_new_site_images_replace_previous_ones(tile_bundle, site_directory):
    with Recognizer.open(tile_bundle) as recognizer:
        calibration = recognizer.calibrate(site_directory)
        assert recognizer.calibrate(site_directory) == calibration
    assert len(read_current_revision(tile_bundle).site) == 48


def test_training_images_are_rejected(tile_bundle, tmp_path):
    with pytest.raises(InputError, match="was made from the images"):
        Recognizer.open(tile_bundle).calibrate(
            write_tile_dataset(tmp_path / "old", ["red", "green"], 16)
        )


def test_registering_site_images_does_not_lower_threshold(tile_bundle, site_directory):
    with Recognizer.open(tile_bundle) as recognizer:
        recognizer.calibrate(site_directory)
        for color in ("red", "green"):
            recognizer.register(color, map(read_image, list_images(site_directory / color)))
        assert read_current_revision(tile_bundle).site == []
        assert recognizer.predict_batch(make_relit_tiles("red", 30, seed=6)).known.mean() > 0.8


@pytest.mark.parametrize("count", [1, 9])
def test_few_site_images_do_not_disable_rejection(tile_bundle, tmp_path, count):
    with Recognizer.open(tile_bundle) as recognizer:
        calibration = recognizer.calibrate(
            write_tile_dataset(tmp_path / "site", ["red"], count, seed=9)
        )
        assert calibration.threshold < 0.3
        assert not recognizer.predict_batch(make_tiles("purple", 9)).known.any()


def test_background_and_mislabeled_site_images_are_logged(tile_bundle, site_directory, caplog):
    save_images(make_tiles("bare", 4, seed=8), site_directory / "red")
    save_images(make_tiles("blue", 20, seed=8), site_directory / "green")
    with Recognizer.open(tile_bundle) as recognizer:
        recognizer.calibrate(site_directory)
        assert recognizer.predict_batch(make_tiles("bare", 9, seed=9)).empty.all()
    assert "4 images of the background" in caplog.text
    assert "for 'green' are predicted as 'blå'" in caplog.text


def test_site_images_stay_with_class_when_rename_conflicts(tile_bundle, site_directory, tmp_path):
    new_bundle = shutil.copytree(tile_bundle, tmp_path / "new")
    Recognizer.open(new_bundle).register("mango", make_tiles("purple", 5))
    with Recognizer.open(tile_bundle) as recognizer:
        recognizer.calibrate(site_directory)
        recognizer.rename("red", "mango")
    update_bundle(tile_bundle, new_bundle)
    predictions = Recognizer.open(tile_bundle).predict_batch(make_relit_tiles("red", 9, seed=6))
    assert set(predictions.nearest) == {"red"}


def test_site_frames_of_one_clip_do_not_measure_the_rate(tile_bundle, tmp_path):
    [frame] = make_tiles("red", 1, seed=5)
    save_images(
        (cv2.add(frame // 2, (2 * step, 0, 0, 0)) for step in range(48)), tmp_path / "site/red"
    )
    with Recognizer.open(tile_bundle) as recognizer:
        calibration = recognizer.calibrate(tmp_path / "site")
        assert (calibration.measured, calibration.held_out_photos) == (False, 1)
        assert recognizer.calibrate(false_reject=0.05) == calibration
