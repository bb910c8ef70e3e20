"""Open-set image recognition for edge devices."""

import importlib
from typing import TYPE_CHECKING

from edgeosr import telemetry  # noqa: F401  (must precede any import of onnxruntime)
from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.events.event import Event
from edgeosr.events.outputs import Callback, JsonLines
from edgeosr.events.totals import ItemTotals
from edgeosr.imaging.regions import Region
from edgeosr.openset.classifier import OpenSetClassifier
from edgeosr.openset.predictions import Prediction, Predictions
from edgeosr.pipeline.discovery import Discovery
from edgeosr.pipeline.loop import watch
from edgeosr.recognition.recognizer import Recognizer
from edgeosr.tracking.smoothing import Steadiness
from edgeosr.video.sources import Source

if TYPE_CHECKING:
    from edgeosr.events.outputs.mqtt import Mqtt
    from edgeosr.events.outputs.webhook import Webhook

__all__ = [
    "Callback",
    "Discovery",
    "EdgeOSRError",
    "Event",
    "InputError",
    "ItemTotals",
    "JsonLines",
    "Mqtt",
    "OpenSetClassifier",
    "Prediction",
    "Predictions",
    "Recognizer",
    "Region",
    "Source",
    "Steadiness",
    "Webhook",
    "watch",
]


def __getattr__(name: str) -> type:
    """Import the network outputs on first use, because importing TLS and HTTP slows start-up."""
    if name not in ("Mqtt", "Webhook"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"edgeosr.events.outputs.{name.lower()}"), name)
