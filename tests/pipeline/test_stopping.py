"""An item that is undecided when the loop ends still gets its event."""

import json
import signal
import subprocess

import pytest

from edgeosr import Callback, Source, watch
from tests.helpers import (
    NO_DISPLAY,
    MjpegServer,
    build_argv,
    make_jittered_frames,
    parse_json_lines,
    run_edgeosr,
)

pytestmark = pytest.mark.slow


def test_frame_limit_emits_event_of_undecided_item(bundle, belt_video):
    argv = "run", "--source", belt_video, "--bundle", bundle, "--events", "-", "--frames"
    assert [event["label"] for event in parse_json_lines(run_edgeosr(*argv, 3))] == ["bolt"]
    assert [event["label"] for event in parse_json_lines(run_edgeosr(*argv, 13))] == ["bolt", None]


def test_break_emits_event_of_undecided_item(recognizer, belt_video):
    events = []
    with Source(belt_video) as source, Callback(events.append) as output:
        for scene in watch(recognizer, source, outputs=[output]):
            if scene.frame.index == 2:
                break
    assert [event.label for event in events] == ["bolt"]


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signal_emits_event_of_undecided_item(bundle, frames, tmp_path, signal_name):
    events_path = tmp_path / "events.jsonl"
    with MjpegServer(make_jittered_frames(frames["nut"][0], 7), seconds_apart=0.05) as camera:
        argv = build_argv(
            "run", "--source", camera.url, "--bundle", bundle, "--events", events_path
        )
        argv += ["--json", "--steady", "50"]
        with subprocess.Popen(argv, env=NO_DISPLAY, stdout=subprocess.PIPE) as process:
            for _ in range(31):
                process.stdout.readline()
            assert events_path.read_text() == ""
            process.send_signal(getattr(signal, signal_name))
            process.communicate(timeout=30)
    assert process.returncode == 0
    assert json.loads(events_path.read_text())["label"] == "nut"
