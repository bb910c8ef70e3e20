import gzip
import os
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from edgeosr.demo.conveyor import Conveyor
from edgeosr.demo.parts import SPRITE_SIDE, draw_part
from edgeosr.imaging.image_files import list_images, read_image
from edgeosr.recognition.item_selection import SingleItemSelector
from tests.helpers import make_jittered_frames, read_video

pytestmark = pytest.mark.slow

# `Conveyor.render_video` rests for 16 frames and moves for 8. Frame 16 is 3% of the pitch on.
LAST_FRAME_OF_FIRST_PART = 16


def select_indices(recognizer, frames):
    """Return the indices of the selected frames, and the number of excluded frames."""
    frames, selector = [frame.copy() for frame in frames], SingleItemSelector(recognizer.model, 20)
    for frame in frames:
        selector.add_frame(frame)
    selected_ids = {id(frame) for frame in selector.frames}
    indices = [index for index, frame in enumerate(frames) if id(frame) in selected_ids]
    assert indices
    return indices, selector.excluded_count


def render_parts(background, centers_by_part):
    """Draw parts on a static `background`, at the given columns."""
    frame = np.pad(background.astype(np.float32), ((0, 0), (1000, 1000), (0, 0)))
    for part, column in centers_by_part.items():
        sprite = draw_part(part, np.random.default_rng(0))
        top, left = (len(frame) - SPRITE_SIDE) // 2, 1000 + column - SPRITE_SIDE // 2
        patch = frame[top : top + SPRITE_SIDE, left : left + SPRITE_SIDE]
        patch[:] = patch * sprite.transmittance + sprite.foreground
    return frame[:, 1000:-1000].clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("next_part", ["nut", "washer"], ids=["known", "unknown"])
@pytest.mark.parametrize("stride", [1, 2, 4])
def test_next_part_on_belt_is_excluded(recognizer, next_part, stride):
    frames = [frame for frame, _ in Conveyor(seed=2).render_video(["gear", next_part])][::stride]
    indices, excluded_count = select_indices(recognizer, frames)
    assert max(indices) * stride <= LAST_FRAME_OF_FIRST_PART
    assert 22 // stride <= excluded_count <= 24 // stride


@pytest.mark.parametrize("is_textured", [False, True])
@pytest.mark.parametrize("pixels_per_frame", [8, 34])
def test_departing_part_on_static_background_is_excluded(
    recognizer, background_frames, is_textured, pixels_per_frame
):
    background = background_frames[0] if is_textured else np.full_like(background_frames[0], 70)
    offsets = [0, 0, *range(0, 340, pixels_per_frame), *[340] * 12]
    frames = [
        render_parts(background, {"gear": 320 + offset, "washer": offset - 20})
        for offset in offsets
    ]
    indices, _ = select_indices(recognizer, frames)
    assert max(offsets[index] for index in indices) <= 34


@pytest.mark.parametrize("gap_frame_count", [0, 3])
@pytest.mark.parametrize("has_empty_state", [False, True])
def test_replaced_part_is_excluded_until_it_returns(
    recognizer, frames, background_frames, gap_frame_count, has_empty_state
):
    if has_empty_state:
        recognizer.learn_empty(background_frames)
    gear, gap = make_jittered_frames(frames["gear"][0], 5), background_frames[:gap_frame_count]
    other_frames = [*gap, *make_jittered_frames(Conveyor(seed=1).render_image("washer"), 5), *gap]
    indices, excluded_count = select_indices(recognizer, [*gear, *other_frames, *gear])
    assert not set(indices) & set(range(5, 5 + len(other_frames)))
    assert len(other_frames) <= excluded_count <= len(other_frames) + 2


def test_first_part_to_enter_empty_region_is_selected(recognizer):
    conveyor = Conveyor(seed=1)
    recognizer.learn_empty([conveyor.render_background() for _ in range(8)])
    video = [frame for frame, _ in conveyor.render_video(["nut", "gear", "washer"])]
    # The gear is half in view at frame 20, and rests from frame 24 to 39.
    indices, _ = select_indices(
        recognizer, [conveyor.render_background(), conveyor.render_background(), *video[20:]]
    )
    assert all(23 <= index + 18 <= 40 for index in indices)


def test_slide_that_is_unfinished_at_the_end_is_excluded(recognizer):
    frames = [frame for frame, _ in Conveyor(seed=2).render_video(["gear", "nut"])][:20]
    assert max(select_indices(recognizer, frames)[0]) <= LAST_FRAME_OF_FIRST_PART


def test_item_is_excluded_although_its_features_do_not_change(recognizer, frames):
    model = recognizer.model
    constant_result = model.predict_with_features(frames["gear"][:1])
    insensitive_model = SimpleNamespace(
        manifest=model.manifest, predict_with_features=lambda _: constant_result
    )
    strip = np.hstack([frames[part][0][:, 140:500] for part in ("gear", "nut")])
    offsets = [0, 0, *range(0, 360, 10), *[360] * 12]
    slide = [strip[:, offset : offset + 360] for offset in offsets]
    indices, _ = select_indices(SimpleNamespace(model=insensitive_model), slide)
    assert max(offsets[index] for index in indices) <= 30


def test_in_plane_rotation_yields_diverse_frames(recognizer, frames):
    rotations = (cv2.getRotationMatrix2D((320, 180), angle, 1) for angle in range(0, 180, 4))
    bolt = frames["bolt"][0]
    rotated_frames = [
        cv2.warpAffine(bolt, matrix, (640, 360), borderMode=cv2.BORDER_REFLECT)
        for matrix in rotations
    ]
    indices, excluded_count = select_indices(recognizer, rotated_frames)
    assert (len(indices), excluded_count) == (20, 0)


def test_axial_rotation_yields_diverse_frames(recognizer):
    noise = np.random.default_rng(0).integers(0, 256, (10, 24, 3), dtype=np.uint8)
    label = cv2.resize(noise, (720, 280), interpolation=cv2.INTER_CUBIC)
    label_columns = np.arcsin(np.linspace(-1, 1, 230)) * 720 / (2 * np.pi)
    frames = [np.full((360, 360, 3), 200, np.uint8) for _ in range(60)]
    for index, frame in enumerate(frames):
        frame[40:320, 65:295] = label[:, (label_columns - 12 * index).astype(int) % 720]
    indices, excluded_count = select_indices(recognizer, frames)
    assert (len(indices), excluded_count) == (20, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cup", "box"])
def test_handheld_item_yields_diverse_frames(recognizer, tmp_path, name):
    archive = Path(f"/usr/share/doc/opencv-doc/opencv4/html/{name}.mp4.gz")
    if not archive.is_file() and not os.environ.get("EDGEOSR_ALL_PROGRAMS"):
        pytest.skip("needs the videos of Debian's opencv-doc")
    path = tmp_path / archive.stem
    path.write_bytes(gzip.decompress(archive.read_bytes()))
    indices, excluded_count = select_indices(recognizer, read_video(path)[::5])
    assert (len(indices), excluded_count) == (20, 0)


def test_adjacent_grocery_image_is_excluded(recognizer, grocery):
    class_directories = sorted((grocery[0] / "train").iterdir())[::8]
    images = [
        cv2.resize(read_image(list_images(directory)[0]), (280, 280))
        for directory in class_directories
    ]
    for pair in pairwise(images):
        offsets = [0, 0, *range(0, 280, 40), 280, 280, 280]
        frames = [np.hstack(pair)[:, offset : offset + 280] for offset in offsets]
        assert {offsets[index] for index in select_indices(recognizer, frames)[0]} == {0}
