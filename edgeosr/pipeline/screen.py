"""The image that the window shows and the video records: all sources in a grid."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import cv2
import numpy as np

from edgeosr.errors import EdgeOSRError
from edgeosr.pipeline.captions import build_caption, build_item_boxes
from edgeosr.pipeline.scenes import Scene
from edgeosr.progress import format_count, log
from edgeosr.recognition.recognizer import Recognizer
from edgeosr.video.overlay import draw_item_overlay, draw_overlay
from edgeosr.video.sources import Source
from edgeosr.video.window import Window, has_display
from edgeosr.video.writer import VideoFile

_TILE_SIZE = (640, 360)


def render_scene(scene: Scene, recognizer: Recognizer) -> np.ndarray:
    pixels, threshold = scene.frame.pixels, recognizer.calibration.threshold
    if pixels is None:
        pixels = np.zeros((*scene.source.size[::-1], 3), dtype=np.uint8)
    if any(
        decision.has_locator and decision.prediction.state != "fault"
        for decision in scene.decisions
    ):
        boxes = [box for decision in scene.decisions for box in build_item_boxes(decision)]
        regions = [decision.region for decision in scene.decisions]
        status = f"{format_count(len(boxes), 'item')} in view   {scene.fps:.0f} fps"
        return draw_item_overlay(pixels, regions, boxes, status)
    captions = {
        decision.region: build_caption(decision, threshold, scene.fps)
        for decision in scene.decisions
    }
    return draw_overlay(pixels, captions, recognizer.manifest.preprocessing)


def compute_screen_size(sources: Sequence[Source]) -> tuple[int, int]:
    columns = math.ceil(math.sqrt(len(sources)))
    grid_size = columns * _TILE_SIZE[0], math.ceil(len(sources) / columns) * _TILE_SIZE[1]
    return sources[0].size if len(sources) == 1 else grid_size


@contextmanager
def open_window(sources: Sequence[Source], *, is_enabled: bool) -> Iterator[Window | None]:
    """Yield a preview window for `sources`, or None if it is disabled or cannot be opened."""
    window = None
    if is_enabled and has_display():
        names = ", ".join(source.name for source in sources)
        try:
            window = Window(f"edgeosr: {names} (Q quits)", compute_screen_size(sources))
        except EdgeOSRError as error:
            log.warning("%s Continuing without a window.", error)
    if window is None:
        yield None
    else:
        with closing(window):
            yield window


class Screen:
    """Renders a scene only when the window or the video needs a new frame."""

    def __init__(
        self,
        recognizer: Recognizer,
        sources: Sequence[Source],
        window: Window | None,
        video: VideoFile | None,
    ) -> None:
        self._recognizer, self._sources = recognizer, sources
        self._window, self._video = window, video
        self._grid = np.zeros((*compute_screen_size(sources)[::-1], 3), dtype=np.uint8)
        self._pending_scenes: dict[Source, Scene] = {}
        self._has_live_source = any(source.is_live for source in sources)
        self._longest_source = max(sources, key=lambda source: source.frame_count or 0)

    def show_scene(self, scene: Scene) -> None:
        if not scene.decisions:
            return
        drives_video = (
            scene.source.is_live if self._has_live_source else scene.source is self._longest_source
        )
        self._pending_scenes[scene.source] = scene
        video = self._video if drives_video else None
        window = self._window if self._window and self._window.is_redraw_due else None
        if video or window:
            image = self._render_pending_scenes()
            if video:
                video.write(image, scene.frame.time if self._has_live_source else None)
            if window:
                window.show(image)

    def _render_pending_scenes(self) -> np.ndarray:
        scenes, self._pending_scenes = self._pending_scenes, {}
        for source, scene in scenes.items():
            image = render_scene(scene, self._recognizer)
            if len(self._sources) == 1:
                return image
            row, column = divmod(self._sources.index(source), self._grid.shape[1] // _TILE_SIZE[0])
            tile = self._grid[row * _TILE_SIZE[1] :, column * _TILE_SIZE[0] :][
                : _TILE_SIZE[1], : _TILE_SIZE[0]
            ]
            scale = min(_TILE_SIZE[0] / image.shape[1], _TILE_SIZE[1] / image.shape[0])
            resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            tile[:] = 0
            tile[: resized.shape[0], : resized.shape[1]] = resized
        return self._grid
