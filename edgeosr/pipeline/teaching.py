"""Gathering the frames of an item or of the background from images, videos and cameras."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgeosr.imaging.frame_selection import FrameAccumulator, select_region
from edgeosr.imaging.image_files import read_crop, read_image, read_valid_files
from edgeosr.imaging.regions import WHOLE_FRAME, Region
from edgeosr.pipeline.item_capture import CaptureSelector
from edgeosr.pipeline.screen import open_window
from edgeosr.pipeline.track_views import LocatingViewSelector
from edgeosr.progress import format_count, log
from edgeosr.recognition.frame_sampling import EvenFrameSampler
from edgeosr.recognition.item_selection import SingleItemSelector, create_recording_selector
from edgeosr.recognition.item_views import read_item_crops
from edgeosr.recognition.recognizer import Recognizer
from edgeosr.tracking.locators import create_video_locator
from edgeosr.tracking.regions import get_regions
from edgeosr.video.frame_collection import collect_frames
from edgeosr.video.sources import Source

if TYPE_CHECKING:
    from edgeosr.pipeline.settings import SourceSettings

# The frames of each region of each source.
_FrameGroups = list[tuple[Region, list[np.ndarray]]]


@dataclass(frozen=True)
class TeachingInput:
    """The images and sources to take frames from.

    Attributes:
        max_frames: The limit for each region of each source. It does not apply to images.
        seconds: How long to watch each live source.
        region_name: Restricts each source to this region.
        image_regions: The regions to crop from each image; by default the whole image.
    """

    sources: Sequence["SourceSettings"]
    max_frames: int
    seconds: float
    region_name: str | None = None
    show_window: bool = False
    image_paths: Sequence[Path] = ()
    image_regions: Sequence[Region] = ()


def describe_subject(class_name: str | None) -> str:
    """Return the name to use in messages. None denotes the background."""
    return "the empty scene" if class_name is None else repr(class_name)


def gather_item_crops(
    recognizer: Recognizer, class_name: str, inputs: TeachingInput
) -> list[np.ndarray]:
    """Return the crops to register: of one item from a camera, of all from a recording."""
    model = recognizer.model

    def create_selector(source: Source, region: Region) -> FrameAccumulator:
        if model.manifest.preprocessing.locate:
            return LocatingViewSelector(
                model,
                inputs.max_frames,
                create_video_locator(model),
                region,
                first_only=source.is_live,
            )
        if source.is_live:
            return SingleItemSelector(model, inputs.max_frames)
        return create_recording_selector(recognizer, inputs.max_frames)

    read_images = _read_item_images if model.manifest.preprocessing.locate else _read_images
    groups = read_images(inputs, recognizer)
    groups += _watch_sources(inputs, class_name, create_selector, recognizer)
    return [frame for _, frames in groups for frame in frames]


def gather_training_frames(
    class_name: str, inputs: TeachingInput, locate: bool | None = None
) -> list[np.ndarray]:
    """Return sharp, varied frames from the sources, without a model. See `CaptureSelector`."""
    groups = _watch_sources(
        inputs, class_name, lambda *_: CaptureSelector(inputs.max_frames, locate), None
    )
    return [frame for _, frames in groups for frame in frames]


def gather_background_frames(
    recognizer: Recognizer, inputs: TeachingInput
) -> tuple[dict[Region, list[np.ndarray]], int]:
    """Return the `frames` and `max_views` arguments of `Recognizer.learn_empty`."""
    preprocessing = recognizer.manifest.preprocessing
    if preprocessing.locate and inputs.image_paths:
        groups = _sample_whole_images(inputs, EvenFrameSampler(inputs.max_frames, preprocessing))
    else:
        groups = _read_images(inputs, recognizer)
    max_views = max([inputs.max_frames, *(len(crops) for _, crops in groups)])
    groups += _watch_sources(
        inputs, None, lambda *_: EvenFrameSampler(inputs.max_frames, preprocessing), recognizer
    )
    return _index_by_region(groups), max_views


def _read_images(inputs: TeachingInput, recognizer: Recognizer) -> _FrameGroups:
    preprocessing, groups = recognizer.manifest.preprocessing, []
    for region in inputs.image_regions or [WHOLE_FRAME]:
        read_region = partial(read_crop, preprocessing=preprocessing, region=region)
        files = read_valid_files(inputs.image_paths, read_region, "Reading images")
        if crops := [crop for _, crop in files]:
            groups.append((region, crops))
    return groups


def _sample_whole_images(inputs: TeachingInput, sampler: EvenFrameSampler) -> _FrameGroups:
    for _, frame in read_valid_files(inputs.image_paths, read_image, "Reading images"):
        sampler.add_frame(frame)
    # The regions are passed on so that `learn_empty` rejects them.
    return [(region, sampler.frames) for region in inputs.image_regions or [WHOLE_FRAME]]


def _read_item_images(inputs: TeachingInput, recognizer: Recognizer) -> _FrameGroups:
    groups = []
    for region in inputs.image_regions or [WHOLE_FRAME]:
        read_region = partial(read_item_crops, model=recognizer.model, region=region)
        files = read_valid_files(inputs.image_paths, read_region, "Reading images")
        groups.append((region, [crop for _, crops in files for crop in crops]))
    return groups


def _index_by_region(groups: _FrameGroups) -> dict[Region, list[np.ndarray]]:
    """Return `groups` as a mapping. Equal regions of different sources get numbered names."""
    frames_by_region: dict[Region, list[np.ndarray]] = {}
    for index, (region, frames) in enumerate(groups, 1):
        is_duplicate = region in frames_by_region
        key = replace(region, name=f"{index}: {region.name[:100]}") if is_duplicate else region
        frames_by_region[key] = frames
    return frames_by_region


def _watch_sources(
    inputs: TeachingInput,
    class_name: str | None,
    create_selector: Callable[[Source, Region], FrameAccumulator],
    recognizer: Recognizer | None,
) -> _FrameGroups:
    """Watch one region of each source for an item, or by default all for the background."""
    if not inputs.sources:
        return []
    # Imported late: it loads pydantic, which images alone do not need.
    from edgeosr.pipeline.assembly import open_source

    groups: _FrameGroups = []
    subject, seconds = describe_subject(class_name), inputs.seconds
    for table in inputs.sources:
        with (
            open_source(table) as source,
            open_window([source], is_enabled=inputs.show_window) as window,
        ):
            regions = source.regions or (WHOLE_FRAME,)
            if recognizer:
                regions = get_regions(source, recognizer.model)
            if class_name or inputs.region_name:
                regions = (select_region(regions, inputs.region_name),)
            elif recognizer and recognizer.manifest.preprocessing.locate:
                regions = (WHOLE_FRAME,)
            selectors = {region: create_selector(source, region) for region in regions}
            is_locating = isinstance(selectors[regions[0]], LocatingViewSelector)
            if is_locating:
                # Items are located in the whole frame, as in the camera loop.
                selectors = {WHOLE_FRAME: selectors[regions[0]]}
            if source.is_live:
                hint = ", and turn it slowly" if class_name and not is_locating else ""
                log.info("Show %s to %s for %g seconds%s.", subject, source.name, seconds, hint)
            collect_frames(source, selectors, subject, seconds, window)
        for region, selector in selectors.items():
            if selector.frames:
                groups.append((region, selector.frames))
            _review_selection(selector, source)
    return groups


def _review_selection(selector: FrameAccumulator, source: Source) -> None:
    """Report what `selector` left out. Raise `InputError` if it selected different items."""
    if isinstance(selector, LocatingViewSelector):
        selector.require_one_kind(source.name)
    if isinstance(selector, CaptureSelector) and selector.is_locating:
        log.info("Selected the frames that show one whole item. Train with --locate.")
    if isinstance(selector, SingleItemSelector | LocatingViewSelector) and selector.excluded_count:
        item = "the item that was in view first" if source.is_live else "a whole item"
        frame_count = format_count(selector.excluded_count, "frame")
        log.warning("Left out %s that did not show %s.", frame_count, item)
