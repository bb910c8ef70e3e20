"""Collecting selected frames from a recording, or from a few seconds of a live source."""

import time
from collections.abc import Mapping

import numpy as np

from edgeosr.errors import EdgeOSRError
from edgeosr.imaging.frame_selection import FrameAccumulator, add_region_frames, get_selected_frames
from edgeosr.imaging.regions import Region
from edgeosr.progress import show_progress
from edgeosr.video.overlay import Caption, draw_overlay
from edgeosr.video.sources import Source
from edgeosr.video.window import Window

# A camera's exposure and white balance settle in this time.
_SETTLE_SECONDS = 0.5


def collect_frames(
    source: Source,
    selectors: Mapping[Region, FrameAccumulator],
    title: str,
    seconds: float,
    window: Window | None = None,
) -> list[np.ndarray]:
    """Return the frames that `selectors` keep from a whole recording, or `seconds` of live video.

    Closing the window ends the collection early.
    """
    start_time, preprocessing = time.monotonic(), next(iter(selectors.values())).preprocessing
    for frame in show_progress(source, "Watching", source.frame_count):
        elapsed = time.monotonic() - start_time - _SETTLE_SECONDS
        if source.is_live and elapsed > seconds:
            break
        if frame.pixels is None or (source.is_live and elapsed < 0):
            continue
        add_region_frames(selectors, frame.pixels)
        if window and window.is_redraw_due:
            countdown = f"   {seconds - elapsed:.0f} s" if source.is_live else ""
            captions = {
                region: Caption(
                    title, f"{len(selector.frames)} of {selector.max_count} views{countdown}"
                )
                for region, selector in selectors.items()
            }
            window.show(draw_overlay(frame.pixels, captions, preprocessing))
            if window.is_closed:
                break
    if not (frames := get_selected_frames(selectors)):
        raise EdgeOSRError(
            f"{source.name} delivered no usable image of {title}. Check the lens cap, the "
            "lighting and the field of view."
        )
    return frames
