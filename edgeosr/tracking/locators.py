"""A bundle's locator for the successive frames of one source."""

from edgeosr.recognition.locating import Locator
from edgeosr.recognition.model import LoadedModel
from edgeosr.tracking.video_locator import VideoLocator


def create_video_locator(model: LoadedModel) -> Locator:
    """Return the locator of `model`. It has state, so each source needs its own."""
    return model.trained_locator or VideoLocator(model.empty_scenes)


def have_same_locator(first: LoadedModel, second: LoadedModel) -> bool:
    """Return whether a locator of `first`, with what it has learned, is valid for `second`."""
    return first.manifest == second.manifest and first.empty_scenes == second.empty_scenes
