"""Running a function in a subprocess, where a native library cannot abort the caller."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from edgeosr.errors import EdgeOSRError

_TIMEOUT_SECONDS = 180
# The result is the last line of stdout, because native libraries print there too.
_SCRIPT = """
import os, sys
sys.path[:] = sys.argv[1].split(os.pathsep)
import importlib, json
if os.name == "posix":
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
function = getattr(importlib.import_module(sys.argv[2]), sys.argv[3])
print("", json.dumps(function(*sys.argv[4:])), sep="\\n")
"""


class SubprocessCallError(EdgeOSRError):
    """The subprocess raised an exception, was terminated by a signal or timed out."""


def call_in_subprocess(function: Callable[..., Any], *args: str) -> Any:
    """Call a module-level function in a new interpreter that has the caller's `sys.path`.

    Args:
        function: A function whose result is serializable as JSON.
        *args: Its arguments.

    Returns:
        The function's result.

    Raises:
        SubprocessCallError: With the exit status and the last line of stderr.
    """
    target = [os.pathsep.join(sys.path), function.__module__, function.__name__]
    try:
        result = subprocess.run(
            [sys.executable, "-c", _SCRIPT, *target, *args],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise SubprocessCallError(f"timed out after {_TIMEOUT_SECONDS} s") from error
    if status := result.returncode:
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise SubprocessCallError(": ".join([str(cause), *result.stderr.strip().splitlines()[-1:]]))
    return json.loads(result.stdout.splitlines()[-1])
