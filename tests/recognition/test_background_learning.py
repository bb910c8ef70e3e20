import shutil

import numpy as np
import pytest

from edgeosr import InputError, Recognizer, Region
from edgeosr.bundle.packs import write_pack
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.imaging.regions import WHOLE_FRAME
from edgeosr.recognition.background_learning import BackgroundResult
from edgeosr.recognition.changes import forget_background, set_region, undo_change
from edgeosr.recognition.frame_sampling import EvenFrameSampler
from edgeosr.recognition.model_update import import_pack, update_bundle
from tests.helpers import make_jittered_frames
from tests.tiles import make_tiles

LEFT, RIGHT = Region("left", (0, 0, 0.5, 1)), Region("right", (0.5, 0, 1, 1))


@pytest.mark.parametrize(("part", "count"), [("gear", 2), ("gear", 4), ("nut", 1)])
@pytest.mark.slow
def test_passing_part_is_excluded_from_moving_background(
    recognizer, frames, background_frames, part, count
):
    clip = background_frames[: 10 - count] + make_jittered_frames(frames[part][0], count)
    assert recognizer.learn_empty(clip) == BackgroundResult(10 - count, count)
    assert not recognizer.predict_batch(frames[part][:4]).empty.any()
    assert recognizer.predict_batch(background_frames[10:]).empty.all()


def test_passing_part_is_excluded_from_sampled_static_background(
    recognizer, frames, background_frames
):
    sampler = EvenFrameSampler(3, recognizer.manifest.preprocessing)
    for frame in [background_frames[0]] * 9 + frames["gear"][:2] + [background_frames[0]] * 9:
        sampler.add_frame(frame)
    assert recognizer.learn_empty({LEFT: sampler.frames}, max_views=3) == BackgroundResult(3, 2)
    assert not recognizer.predict_batch(frames["gear"][:4]).empty.any()


@pytest.mark.slow
def test_regions_with_different_backgrounds_are_all_learned(recognizer, frames, background_frames):
    tray_frames = [
        np.ascontiguousarray(255 - frame.transpose(1, 0, 2)) for frame in background_frames[:4]
    ]
    clip = [*background_frames[:6], frames["gear"][0], *tray_frames]
    assert recognizer.learn_empty(clip, regions=[LEFT, RIGHT]) == BackgroundResult(10, 1)
    recognizer.undo()
    groups = {LEFT: [*background_frames[:6], frames["gear"][0]], RIGHT: tray_frames[:1]}
    assert recognizer.learn_empty(groups) == BackgroundResult(7, 1)
    assert list(recognizer.predict_batch([tray_frames[0], frames["gear"][0]]).empty) == [
        True,
        False,
    ]


def test_background_boxes_follow_learning_updates_packs_and_undo(tile_bundle, tmp_path):
    forget_background(tile_bundle)
    assert read_current_revision(tile_bundle).background_boxes == ()
    assert not read_current_revision(tile_bundle).needs_background(RIGHT)
    other_bundle = shutil.copytree(tile_bundle, tmp_path / "other_bundle")
    Recognizer.open(tile_bundle).learn_empty(make_tiles("bare", 2), regions=[RIGHT])
    update_bundle(tile_bundle, other_bundle)
    write_pack(tile_bundle, tmp_path / "all.pack")
    import_pack(other_bundle, tmp_path / "all.pack", confirm=lambda confusions: False)
    for bundle in (tile_bundle, other_bundle):
        assert read_current_revision(bundle).background_boxes == (RIGHT.box,)
        assert read_current_revision(bundle).needs_background(LEFT)
    set_region(tile_bundle, "0", LEFT)
    Recognizer.open(tile_bundle).learn_empty(make_tiles("bare", 2))
    assert set(read_current_revision(tile_bundle).background_boxes) == {
        RIGHT.box,
        WHOLE_FRAME.box,
        LEFT.box,
    }
    undo_change(tile_bundle)
    assert read_current_revision(tile_bundle).background_boxes == (RIGHT.box,)


@pytest.mark.parametrize("arguments", [{"regions": []}, {"max_views": 0}])
def test_error_names_invalid_argument(tile_bundle, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        Recognizer.open(tile_bundle).learn_empty(make_tiles("bare", 2), **arguments)
