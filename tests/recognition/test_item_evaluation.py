import cv2
import numpy as np
import pytest

from edgeosr import InputError, Recognizer
from edgeosr.openset.localization import LocalizationMetrics, compute_localization_metrics
from edgeosr.recognition.evaluation import evaluate_dataset
from tests.helpers import parse_json_lines, run_edgeosr
from tests.tile_belts import SIDE, draw_tiles, set_locating, write_yolo_image

RED, GREEN, CYAN = ("red", 20, 20, SIDE), ("green", 250, 120, SIDE), ("cyan", 140, 60, SIDE)


def write_frames(directory, tiles_by_name):
    for name, tiles in tiles_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / name), draw_tiles(tiles))
    return directory


@pytest.fixture
def box_dataset(tmp_path):
    """Five labeled boxes, of which one is on the empty belt, and two items with no label."""
    directory = tmp_path / "boxes"
    write_yolo_image(directory, "all", [RED, GREEN, CYAN])
    write_yolo_image(directory, "missed", [RED], labeled_tiles=[RED, CYAN])
    write_yolo_image(directory, "extra", [RED, GREEN], labeled_tiles=[])
    return directory


def test_each_box_is_matched_once():
    labeled = np.array([[0, 0, 10, 10], [20, 0, 30, 10]])
    located = np.array([[0, 0, 10, 20], [0, 0, 10, 10], [20, 0, 30, 21]])
    metrics = compute_localization_metrics([(located, labeled), (labeled[:0], labeled[:0])])
    assert (metrics.recall, metrics.precision, metrics.f1) == (1 / 2, 1 / 3, 0.4)
    assert LocalizationMetrics(1, 0, 0).precision is None


def test_class_directories_are_evaluated_on_located_items(locating_tile_bundle, tmp_path):
    frames = {
        "red/two.png": [RED, ("red", 250, 120, SIDE), ("blue", 150, 90, 10)],
        "red/none.png": [],
        "cyan/one.png": [CYAN],
    }
    with Recognizer.open(locating_tile_bundle) as recognizer:
        result = evaluate_dataset(recognizer, write_frames(tmp_path / "data", frames))
        with pytest.raises(InputError, match="No item was found in any image"):
            evaluate_dataset(recognizer, write_frames(tmp_path / "empty", {"red/a.png": []}))
    assert list(result.predictions.label) == result.true_labels == [None, "red", "red"]
    assert result.format_metrics()["Images with no item"] == "1 of 3"
    notes = " ".join(result.generate_notes())
    assert "none.png" in notes and "Not counted: 1 located item" in notes


@pytest.mark.parametrize("locate", [True, False])
def test_box_dataset_is_evaluated_on_its_boxes(locating_tile_bundle, box_dataset, locate):
    set_locating(locating_tile_bundle, locate=locate)
    with Recognizer.open(locating_tile_bundle) as recognizer:
        result = evaluate_dataset(recognizer, box_dataset)
    assert result.true_labels == ["red", "green", None, "red", None]
    assert result.metrics.closed_set_accuracy == 1
    assert result.localization == (LocalizationMetrics(5, 6, 4) if locate else None)


@pytest.mark.slow
def test_json_and_report_include_localization(locating_tile_bundle, box_dataset, tmp_path):
    write_yolo_image(box_dataset, "wrong", [RED], labeled_tiles=[("green", *RED[1:])])
    [record] = parse_json_lines(
        run_edgeosr("eval", box_dataset, "--json", "--report", cwd=tmp_path)
    )
    assert record["localization"] == {
        "recall": pytest.approx(5 / 6, abs=1e-3),
        "precision": pytest.approx(5 / 7, abs=1e-3),
        "labeled_boxes": 6,
        "located_boxes": 7,
        "matched_boxes": 5,
    }
    page = (tmp_path / "report.html").read_text()
    for text in ("Locator recall", "0 missed, 2 extra: extra.png", "is labeled “red”: 1 item"):
        assert text in page
