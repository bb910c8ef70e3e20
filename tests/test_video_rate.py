"""The false-reject rate of a bundle that was captured from real video."""

import os

import numpy as np
import pytest

from edgeosr import Recognizer
from video_rate import CLIP_ARCHIVES, build_bundle, read_other_clips

pytestmark = pytest.mark.slow


def test_second_halves_of_clips_are_accepted_and_unknown_items_rejected(tmp_path):
    is_installed = all(archive.exists() for archive in CLIP_ARCHIVES.values())
    if not is_installed and not os.environ.get("EDGEOSR_ALL_PROGRAMS"):
        pytest.skip("needs the videos of Debian's opencv-doc")
    bundle, second_halves = build_bundle(tmp_path)
    with Recognizer.open(bundle) as recognizer:
        features = {name: recognizer.features(frames) for name, frames in second_halves.items()}
        assert not recognizer.calibration.measured
        assert "measured on" not in recognizer.calibration.describe()
        for name, rows in features.items():
            assert np.mean(recognizer.model.decider.classifier.predict(rows).label == name) >= 0.9
        assert recognizer.predict_batch(read_other_clips()).known.mean() < 0.05

        # A refit has only the stored features and folds.
        threshold = recognizer.calibration.threshold
        assert recognizer.calibrate(false_reject=0.05).threshold == pytest.approx(threshold)
        recognizer.remove("box")
        assert not recognizer.calibration.measured
        assert not recognizer.model.decider.classifier.predict(features["box"]).known.any()
