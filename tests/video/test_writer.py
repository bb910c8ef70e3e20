import json
import signal
import subprocess
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest

from edgeosr.errors import EdgeOSRError
from edgeosr.video.recording import avi
from edgeosr.video.writer import VideoFile
from tests.helpers import read_video, require_program

each_container = pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi", ".webm"])

RECORDING_SCRIPT = """
import os, resource, sys
from pathlib import Path
import numpy as np
from edgeosr.video.writer import VideoFile

path, signal_number, max_bytes = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
video, generator = VideoFile(path, 30), np.random.default_rng(0)
for index in range(110):
    frame = np.full((48, 64, 3), 2 * index, np.uint8)
    frame[32:] = generator.integers(0, 256, (16, 64, 1))
    video.write(frame)
if signal_number:
    os.kill(os.getpid(), signal_number)
video.close()
print(video.error)
"""


def record_in_subprocess(path, signal_number=0, max_bytes=2**30):
    argv = [sys.executable, "-c", RECORDING_SCRIPT, path, str(int(signal_number)), str(max_bytes)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=120)


def count_valid_frames(path):
    """Check with FFmpeg and OpenCV that frame `i` has the level `2 * i`, and return the count."""
    entries = "-count_frames -show_entries stream=nb_read_frames,r_frame_rate:format=duration"
    argv = [require_program("ffprobe"), "-v", "warning", *entries.split(), "-of", "json", path]
    result = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    report, levels = json.loads(result.stdout), [frame[:16].mean() for frame in read_video(path)]
    assert report["streams"][0] == {"r_frame_rate": "30/1", "nb_read_frames": str(len(levels))}
    assert float(report["format"]["duration"]) == pytest.approx(len(levels) / 30, abs=0.01)
    assert cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT) == len(levels)
    assert levels == pytest.approx(2 * np.arange(len(levels)), abs=6)
    return len(levels)


@each_container
@pytest.mark.slow
def test_closed_video_is_complete_and_seekable(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    assert record_in_subprocess(path).stdout == "None\n"
    assert count_valid_frames(path) == 110
    capture = cv2.VideoCapture(str(path))
    capture.set(cv2.CAP_PROP_POS_FRAMES, 80)
    assert capture.read()[1][:16].mean() == pytest.approx(160, abs=6)


@each_container
@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGKILL])
@pytest.mark.slow
def test_killed_process_loses_at_most_one_second(tmp_path, suffix, signal_number):
    path = tmp_path / f"out{suffix}"
    assert record_in_subprocess(path, signal_number).returncode == -signal_number
    assert count_valid_frames(path) >= 110 - 30
    assert list(tmp_path.iterdir()) == [path]


@each_container
@pytest.mark.slow
def test_full_disk_sets_error_once_and_keeps_video_playable(tmp_path, suffix):
    complete_path, path = tmp_path / f"complete{suffix}", tmp_path / f"out{suffix}"
    record_in_subprocess(complete_path)
    result = record_in_subprocess(path, max_bytes=complete_path.stat().st_size * 3 // 4)
    frame_count = count_valid_frames(path)
    assert (result.returncode, 30 < frame_count < 110) == (0, True)
    assert f"stopped after {frame_count} frames" in result.stdout
    assert result.stderr.count("stopped after") == 1


def test_disk_without_space_for_one_frame_leaves_no_file(tmp_path):
    result = record_in_subprocess(tmp_path / "out.mp4", max_bytes=100)
    assert (result.returncode, list(tmp_path.iterdir())) == (0, [])
    assert "stopped after 0 frames" in result.stdout


def test_avi_continues_beyond_riff_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(avi, "_MAX_RIFF_BYTES", 6000)
    path = tmp_path / "out.avi"
    with closing(VideoFile(path, 30)) as video:
        for index in range(110):
            video.write(np.full((48, 64, 3), 2 * index, np.uint8))
    assert path.read_bytes().count(b"AVIX") > 1
    levels = [frame.mean() for frame in read_video(path)]
    assert levels == pytest.approx(2 * np.arange(110), abs=6)


def test_file_that_cannot_be_created_raises(tmp_path):
    video = VideoFile(tmp_path / "removed" / "out.mp4", 30)
    (tmp_path / "removed").rmdir()
    with pytest.raises(EdgeOSRError, match="Cannot write"):
        video.write(np.zeros((48, 64, 3), np.uint8))
