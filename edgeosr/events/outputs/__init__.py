"""Event outputs: one dispatcher, and one transport for each kind of receiver."""

from edgeosr.events.outputs.dispatcher import Output
from edgeosr.events.outputs.local import Callback, JsonLines

__all__ = ["Callback", "JsonLines", "Output"]
