import logging

import cv2
import numpy as np
import pytest

from edgeosr import Recognizer
from edgeosr.export.from_run import export_run
from edgeosr.imaging.box_datasets import read_box_dataset
from edgeosr.imaging.segmentation import locate_items
from edgeosr.openset.localization import LocalizationMetrics, compute_localization_metrics
from edgeosr.train import trainer
from edgeosr.train.locator import fitting, tiles
from edgeosr.train.locator.selection import select_held_out_images, train_locator
from edgeosr.train.locator_stage import add_trained_locator
from edgeosr.train.options import TrainOptions
from tests.tile_belts import SIDE, draw_tiles, write_yolo_image


def draw_cables(frame):
    for x in (40, 160, 280):
        cv2.circle(frame, (x, 152), 17, (0, 0, 0), 3)
    return frame


def write_dataset(directory, image_count, *, has_cables):
    generator = np.random.default_rng(0)
    for index in range(image_count):
        items = [
            (color, start + generator.integers(30), generator.integers(5, 90), SIDE)
            for color, start in zip(
                ("red", "green", "red", "green"), range(5, 320, 80), strict=True
            )
        ]
        write_yolo_image(directory, str(index), items)
        if has_cables:
            cv2.imwrite(str(directory / f"{index}.png"), draw_cables(draw_tiles(items, index)))
    return directory


def test_held_out_images_keep_copies_and_near_duplicates_together():
    scenes = np.random.default_rng(0).normal(size=(10, 16))
    # Each source has two unlike copies, and each scene has three similar sources.
    features = scenes.repeat(6, axis=0) + np.tile([[5.0], [-5.0]], (30, 16))
    is_held_out = select_held_out_images(features, np.arange(60) // 2, seed=0).reshape(10, 6)
    assert is_held_out.all(axis=1).sum() == is_held_out.any(axis=1).sum() == 2


def test_boxes_of_tiles_follow_their_items(monkeypatch):
    monkeypatch.setattr(tiles, "_SYNTHETIC_ITEM_FRACTION", 0)
    pixels, generator = np.zeros((180, 320, 3), np.uint8), np.random.default_rng(0)
    pixels[40:100, 60:80] = 255
    image = tiles.LabeledImage(pixels, np.array([[60.0, 40, 80, 100]]))
    for _ in range(30):
        tile = tiles.create_tile(image, 256, generator)
        for left, top, right, bottom in tile.boxes.round().astype(int):
            assert np.mean(tile.pixels[top:bottom, left:right].max(axis=2) > 130) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image_count", "has_cables", "expected"),
    [(5, True, "15 different images"), (15, False, "nothing to gain"), (25, True, "no clear gain")],
)
def test_label_free_locator_stays_unless_beaten(
    monkeypatch, tmp_path, image_count, has_cables, expected
):
    monkeypatch.setattr(fitting, "TILE_COUNT", 8)
    monkeypatch.setattr(fitting, "STEP_COUNT", 2)
    annotations = read_box_dataset(write_dataset(tmp_path, image_count, has_cables=has_cables), [])
    network, reason = train_locator(annotations, seed=0)
    assert network is None and expected in reason


@pytest.mark.slow
def test_exported_locator_ignores_clutter_and_finds_new_class(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(fitting, "TILE_COUNT", 128)
    monkeypatch.setattr(fitting, "STEP_COUNT", 80)
    # LeNet-5 trains and exports quickly, but implies --from-scratch.
    monkeypatch.setattr(
        trainer, "add_trained_locator", lambda *args: add_trained_locator(*args[:2], TrainOptions())
    )
    data = write_dataset(tmp_path / "data", 25, has_cables=True)
    with caplog.at_level(logging.INFO, "edgeosr"):
        run = trainer.train(data, tmp_path / "run", TrainOptions(backbone="lenet5", epochs=1))
    assert "Using the trained locator" in caplog.text
    frame = draw_cables(draw_tiles([("red", 200, 30, SIDE), ("blue", 60, 70, SIDE)]))
    with Recognizer.open(export_run(run, tmp_path / "bundle")) as recognizer:
        boxes = recognizer.predict_items(frame).boxes
    expected = np.array([[200, 30, 230, 60], [60, 70, 90, 100]])
    assert compute_localization_metrics([(boxes, expected)]) == LocalizationMetrics(2, 2, 2)
    assert len(locate_items(frame)) > 2
