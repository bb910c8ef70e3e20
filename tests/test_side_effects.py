"""A run writes only to its own paths, and opens only the connections that the user requests."""

import sys
from importlib.util import find_spec

import pytest

from edgeosr.imaging.dataset_writer import save_images
from tests.helpers import build_argv, find_free_port
from tests.syscalls import trace_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs strace")

PREDICT_SCRIPT = """
import numpy as np
with edgeosr.Recognizer.open("parts.bundle") as recognizer:
    recognizer.predict(np.random.default_rng(0).integers(0, 255, (224, 224, 3), np.uint8))
"""

pytestmark = pytest.mark.slow


def test_trace_detects_native_file_write(tmp_path):
    trace = trace_process([sys.executable, "-c", "import onnxruntime"], tmp_path)
    assert "deviceid" in {path.name for path in trace.get_writes_outside(tmp_path / "other")}


def test_trace_detects_native_connection(tmp_path):
    port = find_free_port()
    script = f"import cv2; cv2.VideoCapture('http://127.0.0.1:{port}/', cv2.CAP_FFMPEG)"
    trace = trace_process([sys.executable, "-c", script], tmp_path)
    assert trace.addresses == {("127.0.0.1", port)}


@pytest.mark.parametrize(
    "arguments",
    [
        "run --source {video} --no-window --inbox --events output/a.jsonl --video output/a.mp4",
        "register-class gear gear",
        "predict gear",
        "predict gear --backend openvino",
        "verify",
    ],
)
def test_command_has_no_side_effects(arguments, bundle, belt_video, frames, tmp_path):
    if "openvino" in arguments and not find_spec("openvino"):
        pytest.skip("needs openvino")
    save_images(frames["gear"], tmp_path / "gear")
    (tmp_path / "output").mkdir()
    trace = trace_process(build_argv(*arguments.format(video=belt_video).split()), tmp_path)
    assert trace.get_writes_outside(bundle, tmp_path / "output") == set()
    assert trace.addresses == set()


def test_run_connects_only_to_its_source(bundle, stream, tmp_path):
    argv = build_argv("run", "--source", stream.url, "--no-window", "--frames", 10)
    trace = trace_process(argv, tmp_path, offline=False)
    assert trace.get_writes_outside(bundle) == set()
    assert trace.addresses == {("127.0.0.1", stream.server_port)}


def test_train_and_export_with_cached_backbone_have_no_side_effects(parts, parts_run, tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    output_directory, temporary_directory = tmp_path / "output", tmp_path / "tmp"
    output_directory.mkdir()
    temporary_directory.mkdir()
    for arguments in (
        ("train", parts, "--epochs", 0, "--size", 64, "--out", "output/parts.run"),
        ("export", "output/parts.run", "--out", "output/parts.bundle"),
    ):
        trace = trace_process(
            build_argv(*arguments),
            tmp_path,
            HF_HUB_CACHE=HF_HUB_CACHE,
            TMPDIR=str(temporary_directory),
        )
        assert trace.get_writes_outside(output_directory, temporary_directory) == set()
        assert trace.addresses == set()


def test_library_has_no_side_effects(bundle, tmp_path):
    script = f"import edgeosr, onnxruntime\n{PREDICT_SCRIPT}"
    trace = trace_process([sys.executable, "-c", script], tmp_path)
    assert (trace.get_writes_outside(bundle), trace.addresses, trace.stderr) == (set(), set(), "")


def test_earlier_onnxruntime_import_records_no_session_event(bundle, tmp_path):
    script = f"import onnxruntime, edgeosr\n{PREDICT_SCRIPT}"
    trace = trace_process([sys.executable, "-c", script], tmp_path)
    event_queue = b"".join(path.read_bytes() for path in tmp_path.rglob("onnxruntime.db*"))
    assert b"ProcessInfo" in event_queue
    assert b"SessionCreation" not in event_queue
    assert "Import edgeosr first" in trace.stderr
