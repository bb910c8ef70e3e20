import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest

from edgeosr import EdgeOSRError
from edgeosr.engines.tensorrt.cuda import get_current_gpu
from edgeosr.imaging.codec import encode_image
from edgeosr.video.writer import VideoFile

KNOWN_PARTS = ("bolt", "bracket", "nut")
NO_DISPLAY = {key: value for key, value in os.environ.items() if not key.endswith("DISPLAY")}


def has_gpu():
    try:
        return bool(get_current_gpu())
    except EdgeOSRError:
        return False


def build_argv(*argv):
    return [sys.executable, "-m", "edgeosr", *map(str, argv)]


def run_edgeosr(*argv, cwd=None, status=0, env=NO_DISPLAY):
    """Run a command as a user would, and check its exit status."""
    result = subprocess.run(
        build_argv(*argv), cwd=cwd, env=env, capture_output=True, text=True, input="", timeout=600
    )
    assert result.returncode == status, result.stderr
    return result


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def require_program(name):
    """Find a program that a test needs. `.ci/run` installs them all, so there it must be found."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not path and not os.environ.get("EDGEOSR_ALL_PROGRAMS"):
        pytest.skip(f"needs {name}")
    assert path, f"{name} is not installed"
    return path


def make_jittered_frames(frame, count):
    """Return `count` copies of `frame`, each shifted by up to two pixels."""
    offsets = np.random.default_rng(count).integers(-2, 3, (count, 2))
    return [np.roll(frame, offset, axis=(0, 1)) for offset in offsets]


def write_video(path, frames):
    with closing(VideoFile(path, 30)) as video:
        for frame in frames:
            video.write(frame)
    return path


def read_video(path):
    capture = cv2.VideoCapture(str(path))
    frames = []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return frames


def make_blobs(class_count, samples_per_class, *, seed=0, width=32, spread=0.3, first=0):
    """Return features and labels. A class's center depends on its index alone."""
    class_indices = np.repeat(np.arange(first, first + class_count), samples_per_class)
    centers = np.stack([np.random.default_rng(100 + n).normal(size=width) for n in class_indices])
    noise = np.random.default_rng(seed).normal(size=centers.shape)
    labels = np.array([f"class {index}" for index in class_indices], dtype=object)
    return (centers + spread * noise).astype(np.float32), labels


class MjpegServer(ThreadingHTTPServer):
    """An IP camera on loopback. Clear `on` to disconnect it."""

    def __init__(self, frames, seconds_apart=0.02):
        super().__init__(("127.0.0.1", 0), _MjpegHandler)
        self.jpegs = [encode_image(frame, ".jpg") for frame in frames]
        self.url = f"http://127.0.0.1:{self.server_port}/live.mjpg"
        self.seconds_apart, self.on = seconds_apart, threading.Event()
        self.on.set()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception):
        self.on.clear()
        self.shutdown()
        self.server_close()


class _MjpegHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.server.on.is_set():
            self.send_error(503)
            return
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(OSError):
            for index in range(3000):
                jpegs = self.server.jpegs
                jpeg = jpegs[index % len(jpegs)]
                if not self.server.on.is_set():
                    return
                header = (
                    f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                )
                self.wfile.write(header.encode() + jpeg + b"\r\n")
                time.sleep(self.server.seconds_apart)

    def log_message(self, *arguments):
        pass
