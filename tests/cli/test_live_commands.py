"""Events, the inbox and class changes, from the command line."""

import json
import resource
import shutil
import subprocess

import numpy as np
import pytest

from edgeosr import Recognizer
from tests.helpers import (
    NO_DISPLAY,
    build_argv,
    find_free_port,
    make_jittered_frames,
    parse_json_lines,
    read_video,
    run_edgeosr,
    wait_until,
    write_video,
)
from tests.servers import Mosquitto, WebhookReceiver

pytestmark = pytest.mark.slow


def test_config_file_sets_up_two_sources_with_regions_and_outputs(
    bundle, frames, belt_video, tmp_path
):
    shelf = np.hstack([frames[part][0][:, 140:500] for part in ("nut", "gear")])
    write_video(tmp_path / "shelf.avi", make_jittered_frames(shelf, 6))
    with WebhookReceiver() as receiver:
        (tmp_path / "line.toml").write_text(
            f"""bundle = "{bundle.name}"
            events.file = "events.jsonl"
            webhooks = [{{ url = "{receiver.url}" }}, {{ url = "{receiver.url}" }}]
            [[sources]]
            source = "shelf.avi"
            regions = {{ left = [0, 0, 0.5, 1], right = [0.5, 0, 1, 1] }}
            [[sources]]
            name = "belt"
            source = "{belt_video}"
            """
        )
        result = run_edgeosr(
            "run", "--config", tmp_path / "line.toml", "--json", "--video", tmp_path / "a.mp4"
        )
    events = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    assert {(event["source"], event["region"], event["label"]) for event in events} == {
        ("shelf.avi", "left", "nut"),
        ("shelf.avi", "right", None),
        ("belt", "center", "bolt"),
        ("belt", "center", None),
    }
    assert sorted(event["id"] for event in receiver.bodies) == sorted(
        2 * [event["id"] for event in events]
    )
    assert len(parse_json_lines(result)) == 2 * 6 + 20
    assert np.shape(read_video(tmp_path / "a.mp4")) == (20, 360, 1280, 3)


def test_killed_run_publishes_last_will_and_dead_camera_is_fault(bundle, stream, tmp_path):
    broker, dead_url = Mosquitto(tmp_path), f"http://me:hunter2@127.0.0.1:{find_free_port()}/live"
    argv = build_argv("run", "--bundle", bundle, "--mqtt", broker.url, "--source", dead_url)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with broker.run_server(), broker.subscribe_all() as messages:
        with subprocess.Popen([*argv, "--source", stream.url], env=NO_DISPLAY, **pipes) as process:
            try:
                wait_until(lambda: len(messages) >= 3, seconds=60)
            finally:
                process.kill()
            output = process.stdout.read()
        wait_until(lambda: messages[-1] == ("plant/line 1/status", "offline"))
    events = [json.loads(text) for topic, text in messages if topic.endswith("events")]
    assert {event["type"] for event in events} == {"fault", "arrived"}
    assert "hunter2" not in output + str(messages)


def test_inbox_group_becomes_class_and_moves_to_another_bundle(
    bundle, other_model, frames, background_frames, tmp_path
):
    def run_in_directory(*argv, **options):
        return run_edgeosr(*argv, cwd=tmp_path, **options)

    write_video(tmp_path / "background.avi", background_frames[:8])
    belt = [
        frame
        for gear in frames["gear"][:4]
        for frame in (*make_jittered_frames(gear, 5), *background_frames[-2:])
    ]
    write_video(tmp_path / "belt.avi", belt)
    run_in_directory("regions", "set", "lane=0.2,0,0.8,1", "--source", "belt.avi")
    run_in_directory("empty", "learn", "background.avi")
    events = parse_json_lines(
        run_in_directory("run", "--source", "belt.avi", "--inbox", "--events", "-")
    )
    assert [(event["region"], event["state"]) for event in events] == [("lane", "unknown")] * 4
    [group] = parse_json_lines(run_in_directory("inbox", "list", "--json", "--save", "seen"))
    assert len(list((tmp_path / "seen").glob("*/*.jpg"))) == len(group["crops"]) > 1
    assert "Add images" in run_in_directory("inbox", "register", group["group"], "cog").stderr
    run_in_directory("classes", "rename", "cog", "gear")
    run_in_directory("classes", "pack", "gear.pack")

    shutil.copytree(other_model, tmp_path / "new.bundle")
    run_in_directory("update", "new.bundle")
    assert (
        run_in_directory("run", "--source", "belt.avi", "--bundle", bundle).stdout.count(": gear")
        == 4
    )
    assert (
        "update to 'new.bundle'" in run_in_directory("classes", "undo", "--bundle", bundle).stderr
    )
    run_in_directory("classes", "unpack", "gear.pack", "--bundle", "new.bundle")
    assert Recognizer.open(tmp_path / "new.bundle").predict(frames["gear"][0]).label == "gear"


def test_registration_from_several_regions_requires_in_option(bundle, frames, tmp_path):
    shelves = [
        np.hstack([frames["nut"][0][:, 140:500], frame[:, 140:500]]) for frame in frames["gear"]
    ]
    video = write_video(tmp_path / "shelf.avi", shelves)
    argv = "register-class", "gear", video, "--region", "a=0,0,.5,1", "--region", "b=.5,0,1,1"
    assert "--in: a, b" in run_edgeosr(*argv, cwd=tmp_path, status=1).stderr
    run_edgeosr(*argv, "--in", "b", cwd=tmp_path)
    predictions = Recognizer.open(bundle).predict_batch([frames["gear"][0], frames["nut"][0]])
    assert list(predictions.label) == ["gear", "nut"]


def test_unencodable_class_name_does_not_stop_run(recognizer, belt_video, bundle):
    recognizer.rename("bolt", "螺栓")
    env = NO_DISPLAY | {"PYTHONIOENCODING": "ascii"}
    assert (
        ": ?? (" in run_edgeosr("run", "--source", belt_video, "--bundle", bundle, env=env).stdout
    )


def test_run_exits_1_if_output_dropped_events(bundle, belt_video):
    with WebhookReceiver([400]) as receiver:
        argv = "run", "--source", belt_video, "--bundle", bundle, "--webhook", receiver.url
        result = run_edgeosr(*argv, status=1)
    assert [event["state"] for event in receiver.bodies] == ["unknown"]
    assert result.stderr.splitlines()[-1].startswith("error: Lost 1 event for http://127.0.0.1")
    assert "hunter2" not in result.stderr


def test_run_keeps_recognising_and_exits_1_if_video_fails(bundle, belt_video, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    argv = build_argv("run", "--source", belt_video, "--bundle", bundle, "--json", "--video")
    result = subprocess.run(
        [*argv, tmp_path / "out.avi"],
        env=NO_DISPLAY,
        preexec_fn=limit_file_size,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 1
    assert [record["frame"] for record in parse_json_lines(result)] == list(range(20))
    assert "out.avi stopped after 0 frames" in result.stderr.splitlines()[-1]
