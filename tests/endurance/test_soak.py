"""A long run has bounded resource usage, and continues while other processes write its bundle."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

from edgeosr import Recognizer
from edgeosr.bundle.store import UNDO_STEPS
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.recognition.changes import list_classes
from tests.helpers import (
    NO_DISPLAY,
    MjpegServer,
    build_argv,
    find_free_port,
    make_jittered_frames,
    require_program,
    run_edgeosr,
    wait_until,
    write_video,
)
from tests.servers import Mosquitto
from tests.tiles import make_tiles

pytestmark = pytest.mark.slow

FRAME_COUNT, ROUND_COUNT = (500_000, 40) if os.environ.get("EDGEOSR_SOAK") else (8_000, 4)


class RunProcess:
    """An `edgeosr run --json` process whose output lines are counted."""

    def __init__(self, process):
        self.process, self.frame_count, self.last_line = process, 0, b""
        threading.Thread(target=self._count_lines, daemon=True).start()

    def _count_lines(self):
        for line in self.process.stdout:
            self.frame_count, self.last_line = self.frame_count + 1, line

    def wait_for_frames(self, frame_count):
        wait_until(
            lambda: self.frame_count >= frame_count or self.process.poll() is not None, seconds=600
        )
        assert self.process.poll() is None

    def measure_usage(self, bundle):
        proc_directory = Path(f"/proc/{self.process.pid}")
        memory = int((proc_directory / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        disk = sum(path.stat().st_size for path in bundle.glob("*.sqlite"))
        threads, files = (len(list((proc_directory / name).iterdir())) for name in ("task", "fd"))
        return memory / 2**20, threads, files, disk


@contextmanager
def start_run(bundle, *arguments):
    arguments = build_argv("run", "--bundle", bundle, "--json", *arguments)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=NO_DISPLAY) as process:
        try:
            yield RunProcess(process)
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0
        finally:
            process.kill()


def wait_for_event(broker):
    with broker.subscribe_all() as messages:
        wait_until(lambda: any(topic.endswith("/events") for topic, _ in messages), seconds=60)


def write_looped_video(directory):
    items = [make_tiles(color, 5, seed=2) for color in ("red", "purple", "green", "cyan")]
    cycle_frames = [
        frame
        for item in np.concatenate(items)
        for frame in (*make_jittered_frames(item, 8), *make_tiles("bare", 12))
    ]
    cycle_path, looped_path = (
        write_video(directory / "once.mp4", cycle_frames),
        directory / "belt.mp4",
    )
    loop_option = "-stream_loop", str(3 * FRAME_COUNT // len(cycle_frames) + 500)
    subprocess.run(
        [
            require_program("ffmpeg"),
            "-v",
            "error",
            *loop_option,
            "-i",
            cycle_path,
            "-c",
            "copy",
            looped_path,
        ]
    )
    return looped_path


def test_memory_threads_files_and_disk_usage_are_bounded(tile_bundle, tmp_path):
    broker, usage_by_round = Mosquitto(tmp_path), []
    options = "--inbox-size", 8, "--mqtt", broker.url, "--console", find_free_port()
    with Recognizer.open(tile_bundle) as recognizer, MjpegServer(make_tiles("green", 5)) as camera:

        def register_and_remove_class():
            recognizer.register("purple", make_tiles("purple", 5))
            recognizer.remove("purple")

        for _ in range(UNDO_STEPS):
            register_and_remove_class()
        sources = "--source", write_looped_video(tmp_path), "--source", camera.url
        # The broker outlives the run, which exits with status 1 if an event stays undelivered.
        with ExitStack() as server, start_run(tile_bundle, *sources, *options) as run:
            for _ in range(ROUND_COUNT):
                server.close()
                camera.on.clear()
                register_and_remove_class()
                run.wait_for_frames(run.frame_count + 0.3 * FRAME_COUNT / ROUND_COUNT)
                camera.on.set()
                server.enter_context(broker.run_server())
                wait_for_event(broker)
                run.wait_for_frames(run.frame_count + 0.7 * FRAME_COUNT / ROUND_COUNT)
                usage_by_round.append(run.measure_usage(tile_bundle))
    early, late = (np.max(part, axis=0) for part in np.split(np.array(usage_by_round), 2))
    print(
        f"\n{run.frame_count:,} frames. MB, threads, files and bytes on disk: {early}, then {late}"
    )
    # A camera or broker that is reconnecting temporarily holds a few threads and files.
    assert np.all(late - early <= (4, 3, 3, 2**16))


def test_concurrent_registrations_and_copy_during_a_run(tile_bundle, tmp_path):
    jobs = []
    for index in range(8):
        # Each class needs its own images, because registering a duplicate moves it between classes.
        images = np.roll(make_tiles("purple", 3), 6 * index, axis=2)
        images[images[..., 1] < 60] = (170 + 40 * (index % 3), 0, 170 + 40 * (index // 3))
        save_images(list(images), tmp_path / str(index))
        jobs.append(("register-class", f"purple {index}", tmp_path / str(index), "--yes"))
    jobs.insert(6, ("copy", tmp_path / "copy"))
    with (
        MjpegServer(make_tiles("purple", 1)) as camera,
        start_run(tile_bundle, "--source", camera.url) as run,
    ):
        run.wait_for_frames(1)
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(lambda arguments: run_edgeosr(*arguments, "--bundle", tile_bundle), jobs))
        wait_until(lambda: b'"nearest": "purple' in run.last_line)
    assert [
        summary.registered for summary in list_classes(tile_bundle) if "purple" in summary.name
    ] == [3] * 8
    assert Recognizer.open(tmp_path / "copy").predict(make_tiles("red", 1)[0]).label == "red"
