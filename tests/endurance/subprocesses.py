"""Commands in forked processes with preloaded libraries, so that a kill does not hit imports."""

import multiprocessing
import os
import resource
import sys

import pytest

from edgeosr.cli.main import main
from tests import fake_gpu

STDERR_FILE = "stderr.txt"

_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(
    ["edgeosr.train.trainer", "edgeosr.export.from_run", "onnxscript", "torch._dynamo", "pytest"]
)


def start_command(argv, working_directory, max_file_bytes=None):
    """Return the process once it is about to run `argv`. Its stderr goes to `STDERR_FILE`."""
    ready = _FORK_CONTEXT.Event()
    process = _FORK_CONTEXT.Process(
        target=_run_command, args=(argv, working_directory, max_file_bytes, ready)
    )
    process.start()
    assert ready.wait(120)
    return process


def _run_command(argv, working_directory, max_file_bytes, ready):
    os.chdir(working_directory)
    os.dup2(os.open(STDERR_FILE, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    if argv[0] == "build":
        fake_gpu.install(pytest.MonkeyPatch(), working_directory / "cache")
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    ready.set()
    sys.exit(main(argv))
