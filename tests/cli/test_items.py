"""`predict` and `run` with a bundle that locates items."""

import json

import cv2
import numpy as np
import pytest

from edgeosr import Recognizer
from tests.helpers import parse_json_lines, run_edgeosr, write_video
from tests.tile_belts import SIDE, draw_tiles, render_tile_belt

TRAY = draw_tiles([("red", 40, 30, SIDE), ("green", 200, 110, SIDE + 10)])
FRAMES = {"black": np.zeros_like(TRAY), "empty": draw_tiles([]), "tray": TRAY}


def test_predict_batch_describes_largest_item(locating_tile_bundle):
    with Recognizer.open(locating_tile_bundle) as recognizer:
        predictions = recognizer.predict_batch(FRAMES.values())
        assert not len(recognizer.predict_batch([]))
    assert [prediction.state for prediction in predictions] == ["fault", "empty", "known"]
    assert predictions.label.tolist() == [None, None, "green"]
    assert predictions.fault.tolist() == [True, False, False]
    assert predictions.empty.tolist() == [False, True, False]


@pytest.mark.slow
def test_predict_lists_each_item(locating_tile_bundle, tmp_path):
    paths = [tmp_path / f"{name}.png" for name in FRAMES]
    for path, frame in zip(paths, FRAMES.values(), strict=True):
        cv2.imwrite(str(path), frame)
    (damaged_path := tmp_path / "damaged.png").write_text("no image")
    argv = "predict", "--bundle", locating_tile_bundle, *paths
    records = parse_json_lines(run_edgeosr(*argv, damaged_path, "--json", status=1))
    assert [(record["state"], len(record["items"])) for record in records] == [
        ("fault", 0),
        ("empty", 0),
        ("known", 2),
        ("fault", 0),
    ]
    largest, smallest = records[2]["items"]
    assert " ".join(largest) == "box state label nearest unknown_score"
    assert (records[2]["label"], largest["label"], smallest["label"]) == ("green", "green", "red")
    assert smallest["box"] == pytest.approx([40, 30, 70, 60], abs=2)
    lines = run_edgeosr(*argv).stdout.splitlines()
    assert [line.split()[1] for line in lines] == ["fault", "empty", "green", "red"]
    assert lines[-1].endswith(f" at {','.join(map(str, smallest['box']))}")


@pytest.mark.slow
def test_run_reports_items_totals_and_video(locating_tile_bundle, tmp_path):
    video = write_video(tmp_path / "belt.avi", render_tile_belt(["red", "purple", "red"]))
    argv = "run", "--bundle", locating_tile_bundle, "--source", video, "--json", "--departures"
    outputs = "--events", "events.jsonl", "--video", "out.mp4"
    result = run_edgeosr(*argv, *outputs, cwd=tmp_path)
    assert "Counted 3 items: 2 red, 1 unknown." in result.stderr
    records = parse_json_lines(result)
    events = list(map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines()))
    assert [event["type"] for event in events] == ["arrived"] * 3 + ["left"] * 3
    boxes = {item["track_id"]: item["box"] for item in records[events[0]["frame"]]["items"]}
    assert boxes[events[0]["track_id"]] == events[0]["box"]
    assert cv2.VideoCapture(str(tmp_path / "out.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == len(records)
