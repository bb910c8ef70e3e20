"""Importing TensorRT, and turning its log messages into exceptions."""

import importlib
import importlib.util
from collections import deque
from functools import cache
from typing import Any

from edgeosr.engines.base import BackendMissingError
from edgeosr.errors import EdgeOSRError, get_first_line
from edgeosr.progress import log

_MODULE_NAMES = ("tensorrt", "tensorrt_rtx")
_MIN_VERSION = (10, 3)

_recent_errors: deque[str] = deque(maxlen=8)


def import_tensorrt() -> Any:
    """Return the `tensorrt` module if it is installed, else `tensorrt_rtx`."""
    name = next(filter(importlib.util.find_spec, _MODULE_NAMES), None)
    if name is None:
        raise BackendMissingError(
            "TensorRT is not installed. On a Jetson, create the environment with "
            "--system-site-packages; elsewhere install tensorrt or tensorrt-rtx."
        )
    try:
        trt = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise EdgeOSRError(
            f"{name} cannot be imported: {get_first_line(error)}. Reinstall it."
        ) from error
    if name == "tensorrt" and tuple(map(int, trt.__version__.split(".")[:2])) < _MIN_VERSION:
        raise EdgeOSRError(
            f"{get_version_name(trt)} is too old. Install 10.3 or later (JetPack 6.1)."
        )
    return trt


def get_version_name(trt: Any) -> str:
    """Return the product and its version, such as "TensorRT 10.3.0"."""
    return f"{'TensorRT-RTX' if trt.__name__ == 'tensorrt_rtx' else 'TensorRT'} {trt.__version__}"


@cache
def get_logger(trt: Any) -> Any:
    """Return the process-wide logger. TensorRT retains the first one, so it must never be freed."""

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            log.debug("TensorRT: %s", message)
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                _recent_errors.append(message)

    return Logger()


def make_error(action: str) -> EdgeOSRError:
    """Return the exception for a call that returned None or False, with the cause from the log."""
    cause = get_first_line(_recent_errors[0]) if _recent_errors else "no error was logged"
    _recent_errors.clear()
    return EdgeOSRError(f"TensorRT cannot {action}: {cause}. Run `edgeosr doctor`.")


def create_with_logger(factory: Any, trt: Any) -> Any:
    """Construct a `Builder` or a `Runtime`. Unlike other calls, these raise if CUDA is unusable."""
    _recent_errors.clear()
    try:
        return factory(get_logger(trt))
    except (TypeError, RuntimeError) as error:
        raise make_error("start on this driver") from error
