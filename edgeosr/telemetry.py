"""Disable ONNX Runtime's telemetry. Importing this module has that effect.

ONNX Runtime reads `ORT_DISABLE_TELEMETRY` once, at its import. Without the variable it writes a
device ID and an event queue to the user's cache directory, and uploads the events.
"""

import os
import sys

from edgeosr.progress import log

_OPT_OUT_VARIABLE = "ORT_DISABLE_TELEMETRY"


def disable_onnxruntime_telemetry() -> None:
    """Disable telemetry in this process and its children, without importing ONNX Runtime."""
    onnxruntime = sys.modules.get("onnxruntime")
    if onnxruntime and not os.environ.get(_OPT_OUT_VARIABLE):
        # This suppresses session and model events. No API withdraws the start-up event.
        onnxruntime.disable_telemetry_events()
        log.warning(
            "onnxruntime was imported before edgeosr and may send a start-up telemetry event. "
            "Import edgeosr first, or set %s=1.",
            _OPT_OUT_VARIABLE,
        )
    os.environ[_OPT_OUT_VARIABLE] = "1"


disable_onnxruntime_telemetry()
