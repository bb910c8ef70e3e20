"""Timing utilities. Candidates are interleaved, so that machine load affects them equally."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speed.peers import Pipeline

CLI_CODE = "import sys; from edgeosr.cli.main import main; sys.exit(main(sys.argv[1:]))"

# Idle worker threads spin for a while, and would slow down the next measurement.
_SETTLE_SECONDS = 0.2
_WARM_UP_FRAMES = 3
_PEAK_MEMORY = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"


@dataclass(frozen=True)
class Comparison:
    """The cost of an operation for edgeosr and a peer. `target` is the minimum peer / ours."""

    operation: str
    peer_name: str
    ours: float
    peer: float
    unit: str
    target: float | None = None

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


def measure_frame_times(
    pipelines: dict[str, Pipeline], frames: Sequence[np.ndarray]
) -> dict[str, float]:
    """Return each pipeline's median milliseconds for a frame."""
    times: dict[str, list[float]] = {name: [] for name in pipelines}
    for _ in range(6):
        for name, decide in pipelines.items():
            time.sleep(_SETTLE_SECONDS)
            for frame in [*frames[-_WARM_UP_FRAMES:], *frames]:
                start = time.perf_counter()
                decide(frame)
                times[name].append(1000 * (time.perf_counter() - start))
            del times[name][-len(frames) - _WARM_UP_FRAMES : -len(frames)]
    return {name: float(np.median(durations)) for name, durations in times.items()}


def time_interleaved(
    *jobs: Callable[[], object], rounds: int = 3, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Return each job's median seconds."""
    times = np.empty((rounds, len(jobs)))
    for round_index, index in np.ndindex(times.shape):
        time.sleep(_SETTLE_SECONDS)
        start = clock()
        jobs[index]()
        times[round_index, index] = clock() - start
    return np.median(times, axis=0).tolist()


def build_command(*argv: object) -> list[str]:
    return [sys.executable, "-m", "edgeosr", *map(str, argv)]


def run_edgeosr(*argv: object) -> str:
    """Run an `edgeosr` command, and return its stderr."""
    redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.run(build_command(*argv), check=True, text=True, **redirections).stderr


def run_python(code: str, *argv: object) -> float:
    """Run code in a new process, and return its peak memory in MB."""
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    command = [sys.executable, "-c", _PEAK_MEMORY + code, *map(str, argv)]
    status = subprocess.run(command, check=True, capture_output=True, text=True, env=env).stdout
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
