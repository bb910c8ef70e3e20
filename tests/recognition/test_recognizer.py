import numpy as np
import pytest

from edgeosr import EdgeOSRError, InputError, Prediction
from tests.helpers import KNOWN_PARTS


@pytest.mark.parametrize("part", KNOWN_PARTS)
def test_known_parts_are_classified(recognizer, frames, part):
    predictions = recognizer.predict_batch(frames[part])
    assert set(predictions.nearest) == {part}
    assert predictions.known.mean() >= 0.8


def test_new_part_is_unknown(recognizer, frames):
    prediction = recognizer.predict(frames["gear"][0])
    assert (prediction.state, prediction.label) == ("unknown", None)
    assert prediction.nearest in KNOWN_PARTS
    assert prediction.unknown_score > recognizer.calibration.threshold


def test_black_frame_is_fault(recognizer, frames):
    black, nut = recognizer.predict_batch([np.zeros((48, 64, 3), np.uint8), frames["nut"][0]])
    assert black == Prediction("fault", None, None, None)
    assert nut.nearest == "nut"


def test_batch_from_reused_buffer_equals_single_predictions(recognizer, frames):
    def yield_from_reused_buffer():
        buffer = np.empty_like(frames["nut"][0])
        for frame in frames["nut"]:
            buffer[:] = frame
            yield buffer

    single_scores = [recognizer.predict(frame).unknown_score for frame in frames["nut"]]
    batch = recognizer.predict_batch(yield_from_reused_buffer())
    np.testing.assert_allclose(batch.unknown_score, single_scores, atol=1e-4)


def test_features_have_512_dimensions(recognizer, frames):
    assert recognizer.features(frames["nut"]).shape == (10, 512)
    assert recognizer.features([]).shape == (0, 512)
    assert len(recognizer.predict_batch([])) == 0


@pytest.mark.parametrize(
    "frame",
    [
        pytest.param(None, id="failed read"),
        pytest.param("image.jpg", id="path"),
        pytest.param(np.ones((8, 8, 3), np.float32), id="float"),
        pytest.param(np.ones((8, 8), np.uint8), id="grayscale"),
        pytest.param(np.ones((3, 8, 8), np.uint8), id="channels first"),
        pytest.param(np.ones((0, 8, 3), np.uint8), id="empty"),
    ],
)
def test_invalid_frame_raises_input_error(recognizer, frame):
    with pytest.raises(InputError, match="BGR uint8"):
        recognizer.predict(frame)


def test_closed_recognizer_raises_error(recognizer, frames):
    recognizer.close()
    with pytest.raises(EdgeOSRError, match="closed"):
        recognizer.predict(frames["nut"][0])


def test_boxes_are_expanded_to_squares(recognizer, frames):
    nut, bolt = (frames[part][0][:, 140:500] for part in ("nut", "bolt"))
    shelf = np.hstack([nut, bolt])
    predictions = recognizer.predict_boxes(shelf, [[100, 0, 260, 360], [360, -20, 900, 400]])
    assert list(predictions) == list(recognizer.predict_batch([nut, bolt]))
    assert len(recognizer.predict_boxes(shelf, [])) == 0


@pytest.mark.parametrize(
    "boxes", [[0, 0, 9, 9], [[0.1, 0.1, 0.5, 0.5]], [[50, 50, 10, 10]], [[0, 0, np.nan, 9]]]
)
def test_invalid_boxes_are_rejected(recognizer, frames, boxes):
    with pytest.raises(InputError, match=r"[Bb]ox"):
        recognizer.predict_boxes(frames["nut"][0], boxes)
