"""Model updates and packs."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from edgeosr import Discovery, EdgeOSRError, InputError, Recognizer, Region
from edgeosr.bundle import packs
from edgeosr.bundle.packs import read_pack, write_pack
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.pipeline.discovery import list_inbox_groups
from edgeosr.recognition.changes import list_classes, set_region
from edgeosr.recognition.model_update import import_pack, update_bundle
from tests.helpers import wait_until
from tests.tiles import make_tiles

LANE = Region("lane", (0.1, 0, 0.9, 1))


@pytest.fixture
def customized_recognizer(recognizer, bundle, frames, background_frames):
    recognizer.register("gear", frames["gear"][:3])
    recognizer.register("bolt", frames["bolt"][:1])
    recognizer.rename("nut", "Mutter / 六角")
    recognizer.learn_empty(background_frames[:4])
    set_region(bundle, "0", LANE)
    return recognizer


def assert_has_user_data(bundle, frames, background_frames):
    predictions = Recognizer.open(bundle).predict_batch(
        [frames["gear"][1], frames["nut"][0], background_frames[5]]
    )
    assert [prediction.label or prediction.state for prediction in predictions] == [
        "gear",
        "Mutter / 六角",
        "empty",
    ]
    registered = {row.name: row.registered for row in list_classes(bundle) if row.registered}
    assert registered == {"gear": 3, "bolt": 1}
    assert read_current_revision(bundle).regions == {"0": (LANE,)}


@pytest.mark.slow
def test_update_preserves_user_data_and_can_be_undone(
    customized_recognizer, bundle, other_model, frames, background_frames
):
    probe_frames = [*frames["gear"][3:6], frames["nut"][0]]
    expected = list(customized_recognizer.predict_batch(probe_frames))
    unknown_frame = frames["nut"][0][::-1, :, ::-1].copy()
    with Discovery(customized_recognizer) as discovery:
        discovery.submit_crop(
            unknown_frame[:200, :200],
            customized_recognizer.features([unknown_frame])[0],
            customized_recognizer.model,
        )
    update_bundle(bundle, other_model)
    assert_has_user_data(bundle, frames, background_frames)
    wait_until(lambda: customized_recognizer.manifest.preprocessing.size == 160)
    assert list_inbox_groups(customized_recognizer) == [[1]]
    assert customized_recognizer.undo() == "update to 'other.bundle'"
    assert list(customized_recognizer.predict_batch(probe_frames)) == expected
    assert customized_recognizer.undo() == "set the region 'lane'"


@pytest.mark.slow
def test_images_in_both_bundles_are_stored_once(
    customized_recognizer, bundle, frames, background_frames, tmp_path
):
    new_bundle = shutil.copytree(bundle, tmp_path / "copy")
    Recognizer.open(new_bundle).rename("gear", "cog")
    update_bundle(bundle, new_bundle)
    assert_has_user_data(bundle, frames, background_frames)


@pytest.mark.slow
def test_renamed_class_keeps_the_name_of_a_removed_class(recognizer, bundle, other_model, frames):
    recognizer.remove("nut")
    recognizer.rename("bolt", "nut")
    recognizer.register("nut", frames["bolt"][:1])
    update_bundle(bundle, other_model)
    assert {row.name: row.registered for row in list_classes(bundle)} == {"bracket": 0, "nut": 1}
    assert Recognizer.open(bundle).predict(frames["bolt"][1]).nearest == "nut"


def test_images_stay_with_class_when_rename_conflicts(tile_bundle, tmp_path):
    new_bundle = shutil.copytree(tile_bundle, tmp_path / "new")
    Recognizer.open(new_bundle).register("mango", make_tiles("purple", 2))
    with Recognizer.open(tile_bundle) as recognizer:
        recognizer.rename("green", "mango")
        recognizer.register("mango", make_tiles("green", 1, seed=7))
    update_bundle(tile_bundle, new_bundle)
    registered = {row.name: row.registered for row in list_classes(tile_bundle)}
    assert (registered["green"], registered["mango"]) == (1, 2)


def test_failed_update_changes_nothing(bundle, other_model, tmp_path):
    broken = Path(shutil.copytree(other_model, tmp_path / "in" / "broken"))
    (broken / "probes.npz").write_text("")
    original_files = {path: path.read_bytes() for path in bundle.iterdir()}
    with pytest.raises(EdgeOSRError, match="broken is damaged"):
        update_bundle(bundle, broken)
    (bundle / "notes.txt").touch()
    with pytest.raises(InputError, match=r"your notes\.txt"):
        update_bundle(bundle, other_model)
    (bundle / "notes.txt").unlink()
    assert {path: path.read_bytes() for path in bundle.iterdir()} == original_files
    assert {path.name for path in tmp_path.iterdir()} == {"in", bundle.name}


@pytest.mark.slow
def test_pack_import_transfers_user_data_and_is_idempotent(
    customized_recognizer, bundle, other_model, frames, background_frames, tmp_path
):
    write_pack(bundle, tmp_path / "all.pack")
    device = Path(shutil.copytree(other_model, tmp_path / "device"))
    for _ in range(2):
        import_pack(device, tmp_path / "all.pack", confirm=lambda confusions: False)
        assert_has_user_data(device, frames, background_frames)
    write_pack(bundle, tmp_path / "one.pack", ["GEAR"])
    user_data = read_pack(tmp_path / "one.pack")
    assert (list(user_data.images), user_data.background, user_data.regions) == (["gear"], [], {})
    with pytest.raises(InputError, match="exists already"):
        write_pack(bundle, tmp_path / "one.pack")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 99}, "Upgrade edgeosr"),
        ({"photos": {"gear": ["../../model.onnx"]}}, "damaged"),
        ({"photos": {"gear": ["pack.json"]}}, "image is damaged"),
        ({"photos": {"gear": ["pack.json"] * 100}}, "expands beyond the size limit"),
        ({"photos": []}, "damaged"),
        ({"renames": {"nut": "unknown"}}, "cannot be a class"),
        ({"regions": {"0": [{"name": "a", "box": [0, 0, 2, 2]}]}}, "fractions of the frame"),
    ],
)
def test_invalid_pack_is_rejected(bundle, tmp_path, monkeypatch, changes, message):
    monkeypatch.setattr(packs, "MAX_PACK_BYTES", 10_000)
    empty_index = {"photos": {}, "background": [], "regions": {}, "renames": {}}
    index = {"kind": "edgeosr pack", "format": 1, **empty_index, **changes}
    with zipfile.ZipFile(tmp_path / "bad.pack", "w") as archive:
        archive.writestr("pack.json", json.dumps(index))
    with pytest.raises(InputError, match=message):
        import_pack(bundle, tmp_path / "bad.pack", confirm=lambda confusions: True)
    assert read_current_revision(bundle).change == "export"
