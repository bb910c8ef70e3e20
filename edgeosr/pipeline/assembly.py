"""Opening the sources and outputs that `Settings` describe."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from edgeosr.errors import EdgeOSRError
from edgeosr.events.outputs import JsonLines, Output
from edgeosr.imaging.regions import Region
from edgeosr.pipeline.settings import Settings, SourceSettings
from edgeosr.video.sources import CameraSettings, Source


def open_source(table: SourceSettings, *, patient: bool = False) -> Source:
    regions = [Region(name, box) for name, box in table.regions.items()]
    camera = CameraSettings(table.size, table.fps)
    return Source(table.source, camera, name=table.name, regions=regions, patient=patient)


def open_sources(settings: Settings, stack: ExitStack) -> list[Source]:
    """Open all sources on `stack`. If there are several, one that is down is only a fault."""
    if len(settings.sources) == 1:
        return [stack.enter_context(open_source(settings.sources[0]))]
    # By default OpenCV opens one stream at a time, so a dead one blocks the others' reconnection.
    os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")
    # Concurrently, since each dead stream blocks for its full timeout.
    with ThreadPoolExecutor(len(settings.sources)) as pool:
        futures = [pool.submit(open_source, table, patient=True) for table in settings.sources]
    # Register every opened source for closing before a failure is raised.
    sources = [stack.enter_context(future.result()) for future in futures if not future.exception()]
    for future in futures:
        future.result()
    if all(source.was_down_at_start for source in sources):
        raise EdgeOSRError("No source delivers frames. Check their addresses, cables and power.")
    return sources


def open_outputs(settings: Settings, stack: ExitStack) -> list[Output]:
    """Open the event file and all other outputs on `stack`."""
    outputs: list[Output] = []
    if settings.events.file:
        outputs.append(stack.enter_context(JsonLines(settings.events.file)))
    return outputs + [stack.enter_context(table.open_output()) for table in settings.list_outputs()]
