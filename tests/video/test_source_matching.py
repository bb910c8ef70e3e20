from argparse import ArgumentParser
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgeosr import Source
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.cli.main import main
from edgeosr.cli.sources import add_source_options, load_settings
from edgeosr.pipeline.assembly import open_source
from edgeosr.pipeline.settings import Settings
from edgeosr.video.sources.matching import find_source_key, get_source_name


@pytest.fixture(autouse=True)
def create_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("clip", "site/clip", "site/tray", "site/0"):
        Path(name).mkdir(parents=True)
        cv2.imwrite(f"{name}/0.png", np.full((8, 8, 3), 99, np.uint8))
    Path("link").symlink_to("clip")


def test_all_spellings_of_one_source_match_and_no_others(tmp_path):
    groups = [
        ["clip", "./clip", "clip/", str(tmp_path / "clip"), "site/../clip", "link"],
        ["site/clip", str(tmp_path / "site/clip")],
        ["0", "00", "/dev/video0"],
        ["1", "/dev/video1"],
        ["site/0"],
        ["picamera", "picamera:0"],
        ["picamera:1"],
        ["caf\u00e9.mkv", "cafe\u0301.mkv"],
        ["rtsp://camera~3fa2"],
    ]
    group_indices = {name: index for index, group in enumerate(groups) for name in group}
    for name, index in group_indices.items():
        for stored_name, stored_index in group_indices.items():
            expected = stored_name if index == stored_index else None
            assert find_source_key(name, [stored_name]) == expected, name


def test_exact_spelling_has_priority():
    assert find_source_key("./clip", ["clip", "./clip"]) == "./clip"


def test_relative_name_matches_from_another_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "clip")
    path = str(tmp_path / "site/tray")
    assert find_source_key(path, ["./tray/"]) == "./tray/"
    assert find_source_key(path, ["tray", "site/tray"]) == "site/tray"
    assert find_source_key(path, ["other/tray", "/other/tray", "ray"]) is None


def test_displayed_url_name_denotes_its_source():
    name = get_source_name("rtsp://user:hunter2@camera:554/belt")
    assert get_source_name(name) == name
    assert "hunter2" not in get_source_name("rtsp://user:hunter2@camera~3fa2")


def test_toml_path_is_resolved_from_the_file_and_keeps_its_name(tmp_path):
    Path("site/line.toml").write_text('[[sources]]\nsource = "clip"')
    with open_source(Settings.read(Path("site/line.toml")).sources[0]) as source:
        assert source.name == "clip"
        assert source.resolve_regions_key(["./clip", "./site/clip/"]) == "./site/clip/"
        assert source.resolve_regions_key(["site/clip", "clip"]) == "clip"
        assert source.resolve_regions_key([str(tmp_path / "clip")]) == "clip"


def test_named_source_prefers_its_name_to_its_path():
    with Source("clip", name="belt") as source:
        assert source.resolve_regions_key(["clip", "belt"]) == "belt"
        assert source.resolve_regions_key(["./clip"]) == "./clip"


def test_source_option_selects_toml_table_under_another_spelling():
    Path("site/line.toml").write_text('[[sources]]\nsource = "tray"\nregions.a = [0, 0, 1, 1]')
    parser = ArgumentParser()
    add_source_options(parser)
    args = parser.parse_args(["--config", "site/line.toml", "--source", "./site/tray"])
    [table] = load_settings(args, args.source).sources
    assert (table.source, table.name, list(table.regions)) == ("./site/tray", None, ["a"])


def test_region_commands_edit_one_entry_under_any_spelling(bundle, tmp_path):
    def list_regions_after(*argv):
        main(["regions", *argv, "--bundle", str(bundle)])
        stored = read_current_revision(bundle).regions
        return {key: [region.name for region in regions] for key, regions in stored.items()}

    list_regions_after("set", "a=0,0,0.5,1", "--source", "clip")
    assert list_regions_after("set", "b=0.5,0,1,1", "--source", "./clip/") == {"clip": ["a", "b"]}
    assert list_regions_after("remove", "a", "--source", str(tmp_path / "clip")) == {"clip": ["b"]}
