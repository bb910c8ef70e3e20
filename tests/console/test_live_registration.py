"""Registration from a live camera while the item changes."""

import base64
import re

import pytest

from edgeosr import Recognizer
from edgeosr.bundle.store import open_store
from edgeosr.cli.main import main
from edgeosr.imaging.codec import decode_stored_crop, encode_image
from edgeosr.recognition.item_selection import SingleItemSelector
from tests.helpers import MjpegServer, make_jittered_frames, run_edgeosr, wait_until, write_video

pytestmark = pytest.mark.slow


@pytest.fixture
def on_first_frame(monkeypatch):
    """Register a callback that runs once registration has received its first frame."""
    callbacks, original_offer = [], SingleItemSelector.add_frame

    def offer(selector, pixels):
        original_offer(selector, pixels)
        while callbacks:
            callbacks.pop()()

    monkeypatch.setattr(SingleItemSelector, "add_frame", offer)
    return callbacks.append


def read_stored_crops(bundle, name):
    with open_store(bundle) as store:
        return [
            decode_stored_crop(png)
            for png in store.read_column("crop", store.read_revision().classes[name])
        ]


def test_api_stores_and_returns_only_the_item_in_view(
    device, bundle, exported_bundle, frames, on_first_frame
):
    on_first_frame(lambda: device.set_frames(make_jittered_frames(frames["bolt"][0], 5)))
    status, result = device.request("/api/teach", {"name": "gear", "seconds": 5})
    assert status == 200
    assert result["excluded_frames"] > 0
    stored_crops = read_stored_crops(bundle, "gear")
    assert len(result["crops"]) == result["photos"] == len(stored_crops)
    returned_crops = [
        decode_stored_crop(base64.b64decode(url.split(",")[1])) for url in result["crops"]
    ]
    with Recognizer.open(exported_bundle) as original:
        assert original.predict(frames["bolt"][0]).label == "bolt"
        assert "bolt" not in original.predict_batch([*stored_crops, *returned_crops]).label


def test_part_predicted_as_known_class_can_be_registered(device, bundle, frames):
    device.set_frames(make_jittered_frames(frames["nut"][0], 5))
    wait_until(lambda: device.request("/api/view")[1]["regions"][0]["answer"]["label"] == "nut")
    status, result = device.request("/api/teach", {"name": "lock nut", "seconds": 1})
    assert result["crops"]
    if status == 409:
        status, result = device.request("/api/confirm", {"ticket": result["ticket"]})
    assert status == 200
    assert len(result["crops"]) == len(read_stored_crops(bundle, "lock nut"))


def test_register_class_on_live_camera_reports_excluded_frames(
    bundle, exported_bundle, frames, on_first_frame, capfd
):
    with MjpegServer(make_jittered_frames(frames["gear"][0], 5), seconds_apart=0.06) as camera:
        bolt_jpegs = [
            encode_image(frame, ".jpg") for frame in make_jittered_frames(frames["bolt"][0], 5)
        ]
        on_first_frame(lambda: setattr(camera, "jpegs", bolt_jpegs))
        argv = ["register-class", "gear", "--source", camera.url, "--bundle", str(bundle)]
        assert not main([*argv, "--seconds", "5"])
    assert re.search(r"Left out [1-9]\d* frames?", capfd.readouterr().err)
    with Recognizer.open(exported_bundle) as original:
        assert "bolt" not in original.predict_batch(read_stored_crops(bundle, "gear")).label


def test_register_class_keeps_all_specimens_of_a_recording(bundle, frames, tmp_path):
    video = write_video(tmp_path / "gears.avi", frames["gear"])
    run_edgeosr("register-class", "gear", video, "--bundle", bundle)
    assert len(read_stored_crops(bundle, "gear")) == len(frames["gear"])
