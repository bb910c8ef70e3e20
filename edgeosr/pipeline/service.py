"""A running service: a recognizer with its sources, outputs, inbox, window and video."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import cv2

from edgeosr.errors import EdgeOSRError
from edgeosr.events.outputs import Output
from edgeosr.pipeline.assembly import open_outputs, open_sources
from edgeosr.pipeline.discovery import Discovery
from edgeosr.pipeline.loop import watch
from edgeosr.pipeline.scenes import Scene
from edgeosr.pipeline.screen import Screen, open_window
from edgeosr.pipeline.settings import Settings
from edgeosr.pipeline.statistics import RunStatistics
from edgeosr.progress import format_count, log
from edgeosr.recognition.recognizer import Recognizer
from edgeosr.tracking.smoothing import Steadiness
from edgeosr.video.sources import Source
from edgeosr.video.window import Window
from edgeosr.video.writer import VideoFile

SceneConsumer = Callable[[Scene], None]


@dataclass(frozen=True)
class Service:
    """The components that `open_service` has opened. Their counters stay valid after it exits."""

    recognizer: Recognizer
    sources: Sequence[Source]
    outputs: Sequence[Output]
    steadiness: Steadiness
    discovery: Discovery | None
    video: VideoFile | None
    window: Window | None
    statistics: RunStatistics = field(default_factory=RunStatistics)

    def process_frames(
        self,
        consumers: Sequence[SceneConsumer],
        stop: threading.Event,
        max_frames: int | None = None,
    ) -> None:
        """Run the camera loop until the sources end or `stop` is set.

        Args:
            consumers: Called with each scene on this thread, after `statistics` has counted it.
            stop: Also set here, after `max_frames` or when the user closes the window.
            max_frames: The limit on the number of frames, over all sources.
        """
        screen = Screen(self.recognizer, self.sources, self.window, self.video)
        backend = self.recognizer.backend
        for source in self.sources:
            log.info("Watching %s, %dx%d, with %s.", source.name, *source.size, backend)
        self.statistics.restart_clock()
        scenes = watch(
            self.recognizer,
            *self.sources,
            outputs=self.outputs,
            steadiness=self.steadiness,
            discovery=self.discovery,
            stop=stop,
        )
        # An exception must close the loop now, while the outputs can still take its last events.
        with closing(scenes):
            for scene in scenes:
                for consumer in (self.statistics.add_scene, screen.show_scene, *consumers):
                    consumer(scene)
                is_window_closed = self.window and self.window.is_closed
                if self.statistics.frame_count == max_frames or is_window_closed:
                    stop.set()

    def raise_if_data_lost(self) -> None:
        """Raise `EdgeOSRError` if an output dropped events or the video recording failed.

        Call it after `open_service` has exited, since closing can drop events too.
        """
        if losses := [
            f"{format_count(output.dropped, 'event')} for {output.name}"
            for output in self.outputs
            if output.dropped
        ]:
            raise EdgeOSRError(
                f"Lost {' and '.join(losses)}. Check the receiver and its permissions."
            )
        if self.video and self.video.error:
            raise EdgeOSRError(f"{self.video.error} Free some disk space.")


@contextmanager
def open_service(
    recognizer: Recognizer,
    settings: Settings,
    *,
    video_path: Path | None = None,
    show_window: bool = False,
) -> Iterator[Service]:
    """Open everything in `settings` except the bundle and the console, and close it on exit."""
    # OpenCV's idle threads spin on the cores that decoding and inference need.
    cv2.setNumThreads(1)
    events = settings.events
    steadiness = Steadiness(events.steady, events.gap, events.departures, events.every_frame)
    with ExitStack() as stack:
        outputs = open_outputs(settings, stack)
        discovery = video = None
        if settings.inbox:
            discovery = stack.enter_context(Discovery(recognizer, settings.inbox.size))
        sources = open_sources(settings, stack)
        if video_path:
            video = stack.enter_context(closing(VideoFile(video_path, sources[0].fps)))
        window = stack.enter_context(open_window(sources, is_enabled=show_window))
        yield Service(recognizer, sources, outputs, steadiness, discovery, video, window)
