import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeosr.imaging.preprocessing import Preprocessing, extract_crop, preprocess_frame


@given(st.integers(1, 700), st.integers(1, 700), st.floats(0.5, 1), st.booleans())
def test_stored_crop_gives_same_model_input_as_frame(height, width, crop, stretch):
    preprocessing = Preprocessing(32, crop, stretch)
    frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    np.testing.assert_array_equal(
        preprocess_frame(extract_crop(frame, preprocessing), preprocessing),
        preprocess_frame(frame, preprocessing),
    )
    assert preprocess_frame(frame, preprocessing).shape == (32, 32, 3)


def test_model_input_is_central_square_in_rgb():
    frame = np.full((90, 160, 3), 255, dtype=np.uint8)
    frame[:, 35:125] = (10, 20, 30)
    image = preprocess_frame(frame, Preprocessing(32))
    assert np.unique(image.reshape(-1, 3), axis=0).tolist() == [[30, 20, 10]]


@pytest.mark.parametrize("side", [480, 1080, 3000])
def test_downscaling_approximates_area_averaging(frames, side):
    upscaled = cv2.resize(frames["gear"][0][:, 140:500], (side, side)).astype(np.float32)
    noise = 10 * np.random.default_rng(0).standard_normal(upscaled.shape, dtype=np.float32)
    frame = np.clip(upscaled + noise, 0, 255).astype(np.uint8)
    expected = cv2.resize(frame, (224, 224), interpolation=cv2.INTER_AREA)[..., ::-1]
    assert np.abs(preprocess_frame(frame, Preprocessing(224)).astype(int) - expected).mean() < 2.5
