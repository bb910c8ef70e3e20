"""The keys of the JSON outputs, which are a contract with users."""

import copy
import json
from dataclasses import fields

import pytest

from edgeosr.bundle.keys import REGION_KEYS
from edgeosr.cli.bench import STAGE_TIME_KEYS
from edgeosr.cli.classes import CLASS_SUMMARY_KEYS
from edgeosr.cli.main import build_parser
from edgeosr.events.event import EVENT_KEYS
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.openset.metrics import METRICS_KEYS
from edgeosr.openset.parity import PARITY_KEYS
from edgeosr.pipeline.diagnostics import FINDING_KEYS
from edgeosr.pipeline.scenes import PREDICTION_KEYS
from tests.tiles import make_tiles

PREDICTION = "state label nearest unknown_score"
METRICS = (
    "known_photos unknown_photos closed_set_accuracy auroc oscr macro_f1 unknown_recall "
    "false_reject_rate"
)
PARITY = (
    "pictures feature_cosine lowest_feature_cosine logit_error score_error same_decisions "
    "changed_decisions"
)
TABLES = {
    "event": (
        EVENT_KEYS,
        f"type source region frame time decided_at {PREDICTION} id "
        "track_id box device revision threshold",
    ),
    "prediction": (PREDICTION_KEYS, PREDICTION),
    "eval": (METRICS_KEYS, METRICS),
    "verify": (PARITY_KEYS, PARITY),
    "bench": (STAGE_TIME_KEYS, "stage p50_ms p99_ms"),
    "classes": (CLASS_SUMMARY_KEYS, "name trained registered"),
    "regions": (REGION_KEYS, "name box"),
    "doctor": (FINDING_KEYS, "topic found cure is_problem"),
}
COMMANDS = {
    "predict images/red": f"path {PREDICTION}",
    "run --no-window --source images/red": (
        f"source region frame time {PREDICTION} raw_state raw_label"
    ),
    "eval images": f"{METRICS} promised_false_reject_rate false_reject_interval",
    "verify --backend cpu": f"check backend passed {PARITY}",
    "bench --frames 1 --size 64x64": "stage p50_ms p99_ms",
    "classes list": "name trained registered",
}


@pytest.fixture
def working_directory(tile_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cv2.setNumThreads", lambda count: None)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    save_images(make_tiles("red", 3), tmp_path / "images/red")


@pytest.mark.parametrize(("table", "expected_keys"), TABLES.values(), ids=TABLES)
def test_table_maps_every_field_to_documented_key(table, expected_keys):
    assert list(table.keys.values()) == expected_keys.split()
    assert set(table.keys) == {field.name for field in fields(table.record_type)}


@pytest.mark.parametrize(("command_line", "expected_keys"), COMMANDS.items(), ids=COMMANDS)
def test_command_prints_documented_keys(working_directory, capsys, command_line, expected_keys):
    args = build_parser().parse_args([*command_line.split(), "--json"])
    args.command(args)
    records = map(json.loads, capsys.readouterr().out.splitlines())
    assert {tuple(record) for record in records} == {tuple(expected_keys.split())}


@pytest.mark.parametrize(
    "command_line",
    ["run --no-window --inbox --source images/red", "register-class red images/red --yes"],
)
def test_command_does_not_modify_its_arguments(working_directory, command_line):
    args = build_parser().parse_args(command_line.split())
    original_args = copy.deepcopy(args)
    args.command(args)
    assert args == original_args
