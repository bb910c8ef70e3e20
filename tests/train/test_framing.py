"""The automatic choice between the central square, the whole image and located items."""

import cv2
import numpy as np
import pytest

from edgeosr import InputError
from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.train.dataset import Dataset
from edgeosr.train.framing import select_framing
from edgeosr.train.options import TrainOptions

COLORS = {"blue": (200, 60, 30), "green": (30, 200, 40), "red": (30, 40, 200)}


class ThumbnailNetwork:
    """A stand-in for `Network` whose features are the pixels of a thumbnail."""

    preprocessing = Preprocessing(32)
    origin = np.zeros(48)

    def infer(self, crops):
        thumbnails = [cv2.resize(crop, (4, 4), interpolation=cv2.INTER_AREA) for crop in crops]
        features = np.float32(thumbnails).reshape(-1, 48) - 100
        return ModelOutputs(features, features)


def draw_off_center_item(color, rng):
    frame = rng.normal(150, 2, (90, 160, 3)).astype(np.uint8)
    return cv2.circle(frame, (int(rng.choice([18, 142])), int(rng.integers(20, 70))), 9, color, -1)


def draw_centered_item(color, rng):
    return cv2.circle(rng.normal(150, 2, (90, 160, 3)).astype(np.uint8), (80, 45), 30, color, -1)


def draw_elongated_item(color, rng):
    frame = rng.normal(color, 2, (32, 160, 3)).astype(np.uint8)
    frame[:, 64:96] = rng.integers(256, size=3)
    return frame


def draw_no_item(color, rng):
    return rng.normal(150, 2, (90, 160, 3)).astype(np.uint8)


@pytest.mark.parametrize(
    ("draw", "options", "expected_fields", "expected_message"),
    [
        (draw_off_center_item, {}, {"locate": True}, "Locating items: located items name 30 of 30"),
        (draw_off_center_item, {"locate": False}, {}, ""),
        (draw_off_center_item, {"pretrained": False}, {}, ""),
        (draw_centered_item, {}, {}, "central square of each image: it names 30 of 30"),
        (draw_centered_item, {"locate": True}, {"locate": True}, ""),
        (draw_centered_item, {"stretch": True}, {"stretch": True}, ""),
        (draw_elongated_item, {}, {"stretch": True}, "whole images name 30 of 30"),
        (draw_elongated_item, {"locate": False}, {"stretch": True}, "Using the whole"),
        (draw_no_item, {}, {}, "only 0 of 30 images yield located items"),
    ],
)
def test_selected_framing(tmp_path, caplog, draw, options, expected_fields, expected_message):
    caplog.set_level("INFO", "edgeosr")
    rng = np.random.default_rng(0)
    for name, color in COLORS.items():
        (tmp_path / name).mkdir()
        for index in range(10):
            cv2.imwrite(str(tmp_path / name / f"{index}.png"), draw(color, rng))
    dataset = Dataset.from_directory(tmp_path, None, own_model=False)
    preprocessing = select_framing(ThumbnailNetwork(), dataset, TrainOptions(**options))
    assert preprocessing == Preprocessing(32, **expected_fields)
    assert expected_message in caplog.text


def test_locate_conflicts_with_stretch():
    with pytest.raises(InputError, match="conflicts"):
        TrainOptions(locate=True, stretch=True)
