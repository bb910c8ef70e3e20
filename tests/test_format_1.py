import json
import shutil

import pytest

from edgeosr import InputError, Recognizer, Region
from edgeosr.bundle.packs import read_pack, write_pack
from edgeosr.bundle.revision import RemovedClass
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.pipeline.discovery import list_inbox_groups
from edgeosr.recognition.changes import describe_next_undo, set_region
from edgeosr.recognition.model_update import import_pack
from tests.helpers import run_edgeosr
from tests.tiles import FORMAT_1, make_tiles


@pytest.mark.slow
def test_bundle_gives_released_predictions_and_keeps_its_history(tile_bundle):
    released_predictions = json.loads((FORMAT_1 / "answers.json").read_bytes())
    with Recognizer.open(tile_bundle) as recognizer:
        for color, expected in released_predictions.items():
            actual = [
                vars(prediction)
                for prediction in recognizer.predict_batch(make_tiles(color, 2, seed=1))
            ]
            assert actual == [pytest.approx(prediction, abs=1e-4) for prediction in expected]
        revision = read_current_revision(tile_bundle)
        assert (revision.regions["shelf"][0].name, len(revision.site)) == ("left", 3)
        for _ in range(5):
            recognizer.undo()
        assert recognizer.classes == ("blue", "green", "red")
    assert run_edgeosr("verify", "--bundle", tile_bundle).stdout.startswith("passed")


@pytest.mark.slow
def test_run_exports_and_its_bundle_imports_the_pack(tmp_path):
    from edgeosr.export.from_run import export_run

    bundle = export_run(shutil.copytree(FORMAT_1 / "run", tmp_path / "run"), tmp_path / "bundle")
    import_pack(bundle, FORMAT_1 / "pack.zip", confirm=lambda confusions: True)
    with Recognizer.open(bundle) as recognizer:
        assert recognizer.classes == ("blå", "green", "red", "yellow")
        assert recognizer.predict(make_tiles("green", 1, seed=1)[0]).nearest == "green"
        assert recognizer.predict(make_tiles("bare", 1, seed=1)[0]).state == "empty"


@pytest.fixture
def full_history(tmp_path):
    return shutil.copytree(FORMAT_1 / "full-history" / "bundle", tmp_path / "full.bundle")


def assert_matches_revision(recognizer, expected):
    revision = read_current_revision(recognizer.bundle)
    assert (revision.change, list(recognizer.classes)) == (expected["change"], expected["classes"])
    assert recognizer.calibration.threshold == pytest.approx(expected["threshold"], abs=1e-5)
    assert expected["regions"] == {
        source: {region.name: list(region.box) for region in regions}
        for source, regions in revision.regions.items()
    }
    for color, values in expected["predictions"].items():
        result = recognizer.predict(make_tiles(color, 1, seed=1)[0])
        actual = [result.state, result.label, result.nearest, result.unknown_score]
        assert actual == pytest.approx(values, abs=1e-4)


def test_full_history_gives_the_released_predictions_after_each_undo(full_history):
    expected = json.loads((FORMAT_1 / "full-history" / "expected.json").read_bytes())
    with Recognizer.open(full_history) as recognizer:
        assert list_inbox_groups(recognizer) == expected["inbox_groups"]
        assert_matches_revision(recognizer, expected["revisions"][0])
        for revision in expected["revisions"][1:]:
            recognizer.undo()
            assert_matches_revision(recognizer, revision)
    assert (len(expected["revisions"]), describe_next_undo(full_history)) == (11, None)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_format(bundle):
    return json.loads((bundle / "manifest.json").read_bytes())["format"]


def test_reading_or_a_failed_change_does_not_write(full_history):
    original_files = read_files(full_history)
    with Recognizer.open(full_history) as recognizer:
        list_inbox_groups(recognizer)
        with pytest.raises(InputError, match="no class"):
            recognizer.remove("missing")
    write_pack(full_history, full_history.parent / "all.pack")
    assert read_files(full_history) == original_files


def test_first_change_migrates_without_engine_reload_and_keeps_history(full_history):
    expected = json.loads((FORMAT_1 / "full-history" / "expected.json").read_bytes())
    with Recognizer.open(full_history) as recognizer:
        engine = recognizer.model.embedder.engine
        recognizer.rename("red", "crimson")
        assert read_format(full_history) == 2
        assert recognizer.model.embedder.engine is engine
        for revision in expected["revisions"][:-1]:
            recognizer.undo()
            assert_matches_revision(recognizer, revision)


def test_migration_derives_the_fields_that_format_1_lacks(full_history):
    stored_boxes = ((0, 0, 1, 1), (0, 0, 0.5, 1), (0.1, 0, 0.9, 0.5))
    assert read_current_revision(full_history).background_boxes == stored_boxes
    new_region = Region("right", (0.5, 0, 1, 1))
    set_region(full_history, "0", new_region)
    revision = read_current_revision(full_history)
    assert revision.background_boxes == stored_boxes
    assert revision.needs_background(new_region)
    assert not revision.needs_background(Region("any name", (0, 0, 0.5, 1)))
    assert revision.is_rate_calibrated
    assert set(revision.removed_classes) == {
        RemovedClass("green", "green"),
        RemovedClass("purple", None),
    }


def test_class_removed_before_the_oldest_revision_is_derived_from_logits(tile_bundle):
    path = tile_bundle / "manifest.json"
    logit_classes = ["blue", "green", "lime", "red"]
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"logit_classes": logit_classes}))
    Recognizer.open(tile_bundle).rename("red", "crimson")
    assert read_current_revision(tile_bundle).removed_classes == (RemovedClass("lime", "lime"),)


def test_format_1_pack_covers_the_whole_frame_and_its_regions():
    assert read_pack(FORMAT_1 / "pack.zip").background_boxes == ((0, 0, 1, 1), (0, 0, 0.5, 1))
