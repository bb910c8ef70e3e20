"""The commands that run on a device, called as subprocesses."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from edgeosr import Recognizer
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.imaging.image_files import list_images, read_image
from tests.helpers import (
    NO_DISPLAY,
    build_argv,
    parse_json_lines,
    read_video,
    run_edgeosr,
    write_video,
)

pytestmark = pytest.mark.slow

PREDICTION_KEYS = {"state", "label", "nearest", "unknown_score"}


@pytest.fixture
def gear_directory(tmp_path, frames):
    save_images(frames["gear"], tmp_path / "new" / "gear")
    return tmp_path / "new" / "gear"


def test_predict_matches_python_api(recognizer, gear_directory, tmp_path):
    result = run_edgeosr("predict", gear_directory, "--json", cwd=tmp_path)
    assert "Using the bundle parts.bundle" in result.stderr
    lines = parse_json_lines(result)
    assert [line["path"] for line in lines] == [str(path) for path in list_images(gear_directory)]
    expected = recognizer.predict(read_image(list_images(gear_directory)[0]))
    assert lines[0] == pytest.approx({"path": lines[0]["path"], **vars(expected)}, abs=1e-5)


def test_predict_continues_after_unreadable_image(bundle, gear_directory):
    (gear_directory / "0.png").write_text("not an image")
    result = run_edgeosr("predict", gear_directory, "--bundle", bundle, "--json", status=1)
    assert [line["state"] for line in parse_json_lines(result)] == ["fault"] + ["unknown"] * 10
    assert "0.png is not a readable image" in result.stderr


def test_run_writes_json_line_and_video_frame_per_frame(bundle, belt_video, tmp_path):
    video = tmp_path / "out.mp4"
    result = run_edgeosr(
        "run", "--source", belt_video, "--bundle", bundle, "--json", "--video", video
    )
    lines = parse_json_lines(result)
    assert set(lines[0]) == {
        "source",
        "region",
        "frame",
        "time",
        "raw_state",
        "raw_label",
        *PREDICTION_KEYS,
    }
    assert [line["frame"] for line in lines] == list(range(20))
    assert [line["label"] for line in lines[:10]].count("bolt") >= 7
    assert {line["raw_state"] for line in lines[10:]} == {"unknown"}
    blue, green, red = np.median(read_video(video)[-1][10:30, 400:480], axis=(0, 1))
    assert red > green > blue, "the banner for an unknown item must be orange"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_live_run_finalizes_video(bundle, stream, tmp_path, signal_number):
    url = stream.url.replace("//", "//user:hunter2@")
    argv = build_argv("run", "--source", url, "--bundle", bundle, "--json", "--video", "out.mp4")
    pipe_options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=tmp_path, env=NO_DISPLAY, **pipe_options) as process:
        lines = [json.loads(process.stdout.readline()) for _ in range(10)]
        process.send_signal(signal_number)
        stderr_text = process.communicate(timeout=30)[1]
    assert process.returncode == 0
    assert "hunter2" not in stderr_text + lines[0]["source"]
    assert read_video(tmp_path / "out.mp4")


@pytest.mark.parametrize("input_type", ["images", "video", "live"])
def test_register_class_accepts_each_input_type(
    bundle, gear_directory, frames, stream, tmp_path, input_type
):
    input_arguments = {
        "images": [gear_directory],
        "video": [write_video(tmp_path / "gear.mp4", frames["gear"])],
        "live": ["--source", stream.url, "--seconds", 1],
    }
    run_edgeosr("register-class", "gear", *input_arguments[input_type], cwd=tmp_path)
    assert np.mean(Recognizer.open(bundle).predict_batch(frames["gear"]).label == "gear") >= 0.8


def test_conflicting_class_requires_confirmation(bundle, parts):
    argv = "register-class", "duplicate", "--bundle", bundle, parts / "nut"
    assert "of 'nut' would be named 'duplicate'" in run_edgeosr(*argv, status=1).stderr
    assert "duplicate" not in Recognizer.open(bundle).classes
    run_edgeosr(*argv, "--yes")
    classes = parse_json_lines(run_edgeosr("classes", "list", "--bundle", bundle, "--json"))
    assert {"name": "duplicate", "trained": 0, "registered": 16} in classes


def test_with_two_bundles_reads_use_newest_and_writes_require_flag(
    bundle, gear_directory, tmp_path
):
    shutil.copytree(bundle, tmp_path / "a.bundle")
    os.utime(bundle / "manifest.json", (0, 0))
    assert "a.bundle" in run_edgeosr("predict", gear_directory, cwd=tmp_path).stderr
    assert (
        "--bundle"
        in run_edgeosr("register-class", "gear", gear_directory, cwd=tmp_path, status=1).stderr
    )


def test_capture_adds_images_and_keeps_existing_ones(gear_directory, stream):
    existing_paths = set(gear_directory.iterdir())
    run_edgeosr(
        "capture",
        "Gear",
        "--source",
        stream.url,
        "--into",
        gear_directory.parent,
        "--seconds",
        1,
        "--count",
        4,
    )
    assert existing_paths < set(gear_directory.iterdir())
    assert len(list_images(gear_directory.parent)) == 14


def test_eval_counts_unregistered_directories_as_unknown(bundle, gear_directory, frames):
    save_images(frames["nut"], gear_directory.parent / "Nut")
    [metrics] = parse_json_lines(
        run_edgeosr("eval", gear_directory.parent, "--bundle", bundle, "--json")
    )
    assert (metrics["known_photos"], metrics["unknown_photos"]) == (10, 10)
    assert metrics["auroc"] == metrics["closed_set_accuracy"] == metrics["unknown_recall"] == 1
    assert "; target 5.0%)" in run_edgeosr("eval", gear_directory.parent, "--bundle", bundle).stdout


def test_bench_times_each_stage(tile_bundle):
    lines = parse_json_lines(
        run_edgeosr("bench", "--bundle", tile_bundle, "--frames", 20, "--json")
    )
    assert [line["stage"] for line in lines] == ["shrink", "network", "decision", "total"]
    assert all(0 < line["p50_ms"] <= line["p99_ms"] for line in lines)


def test_openvino_matches_cpu_backend_without_telemetry(bundle, frames):
    if not importlib.util.find_spec("openvino"):
        pytest.skip("needs openvino")
    actual, expected = (
        Recognizer.open(bundle, backend=name).predict_batch(frames["gear"]).unknown_score
        for name in ("openvino", "cpu")
    )
    assert actual == pytest.approx(expected, abs=1e-3)
    assert "openvino_telemetry" not in sys.modules


def test_startup_imports_no_unneeded_library(tile_bundle):
    script = (
        "import sys; from edgeosr.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    )
    argv = [sys.executable, "-c", script, "bench", "--frames", "1", "--bundle", tile_bundle]
    module_names = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split()
    unneeded_names = {"scipy", "onnx", "torch", "pydantic", "ssl", "pygame", "platformdirs"}
    assert unneeded_names & set(module_names) == set()
