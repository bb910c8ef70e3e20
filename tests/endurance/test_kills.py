"""A killed or failed command leaves the run or bundle in its complete old or new state."""

import os
import random
import shutil
import time
from itertools import count

import pytest

from edgeosr import Recognizer
from edgeosr.bundle.probes import Probes
from edgeosr.recognition.changes import list_classes
from edgeosr.train.checkpoints import load_network
from edgeosr.train.run import Run
from tests.endurance import subprocesses
from tests.tiles import FORMAT_1, copy_tile_bundle, make_tiles, write_tile_dataset

pytestmark = pytest.mark.slow

KILLS_PER_COMMAND = 50 if os.environ.get("EDGEOSR_SOAK") else 2
COMMANDS = {
    "train": "train tiles --out run --backbone lenet5 --size 16 --epochs 4",
    "export": "export old-run --out tiles.bundle",
    "register-class": "register-class purple tiles/purple --yes",
    "build": "build",
}


@pytest.fixture
def make_directory(tmp_path):
    indices = count()

    def make_next_directory():
        directory = tmp_path / str(next(indices))
        write_tile_dataset(directory / "tiles", ["red", "purple"], 12)
        shutil.copytree(FORMAT_1 / "run", directory / "old-run")
        copy_tile_bundle(directory)
        return directory

    return make_next_directory


def start_command(command, directory, max_file_bytes=None):
    return subprocesses.start_command(COMMANDS[command].split(), directory, max_file_bytes)


def read_stderr(directory):
    return (directory / subprocesses.STDERR_FILE).read_text()


def run_to_completion(command, directory):
    """Run `command`, check that it succeeds, and return its duration in seconds."""
    process = start_command(command, directory)
    start_time = time.monotonic()
    process.join()
    assert process.exitcode == 0, read_stderr(directory)
    return time.monotonic() - start_time


def read_state(directory):
    """Open every file that a command may write, and return a comparable summary."""
    bundle, run = directory / "tiles.bundle", directory / "run"
    with Recognizer.open(bundle, backend="cpu") as recognizer:
        backbone = recognizer.manifest.backbone
        prediction = recognizer.predict(make_tiles("yellow", 1)[0])
    Probes.read(bundle)
    weights_hash = None
    if run.exists():
        load_network(run, run_record := Run.read(run))
        weights_hash = run_record.outcome and run_record.compute_weights_hash(run)
    plans = [plan.name for plan in bundle.glob("plans/*.plan")]
    return backbone, list_classes(bundle), prediction, weights_hash, plans


def is_writing(directory):
    return any(any(directory.rglob(name)) for name in (".edgeosr-unfinished-*", "*-journal"))


def wait_until_writing(process, directory):
    while process.is_alive():
        try:
            if is_writing(directory):
                return
        except OSError:
            return


@pytest.mark.parametrize("command", COMMANDS)
def test_kill_or_full_disk_leaves_old_or_new_state(command, make_directory):
    directory, generator = make_directory(), random.Random(0)
    old_state = read_state(directory)
    duration = run_to_completion(command, directory)
    new_state = repeated_state = read_state(directory)
    assert new_state != old_state
    if command == "register-class":
        # A second registration is not idempotent, so its result is the reference for a rerun.
        run_to_completion(command, directory)
        repeated_state = read_state(directory)

    kill_count = 0
    for attempt in range(20 * KILLS_PER_COMMAND):
        process = start_command(command, directory := make_directory())
        # Writing takes a small fraction of the duration, so every other kill waits for it.
        if attempt % 2:
            wait_until_writing(process, directory)
        time.sleep(generator.uniform(0, min(0.03, duration / 10) if attempt % 2 else duration))
        process.kill()
        process.join()
        state = read_state(directory)
        assert state in (old_state, new_state)
        if command != "export":
            run_to_completion(command, directory)
            assert read_state(directory) == (new_state if state == old_state else repeated_state)
        kill_count += process.exitcode != 0
        if kill_count == KILLS_PER_COMMAND:
            break
    assert kill_count == KILLS_PER_COMMAND

    for max_file_bytes in (1500, 40_000, 300_000)[: KILLS_PER_COMMAND // 2 + (command != "export")]:
        process = start_command(command, directory := make_directory(), max_file_bytes)
        process.join()
        stderr = read_stderr(directory)
        assert read_state(directory) in (
            [old_state] if process.exitcode else [old_state, new_state]
        )
        assert "Unexpected" not in stderr
        assert process.exitcode == 0 or "disk" in stderr.splitlines()[-1]
        assert not is_writing(directory)
