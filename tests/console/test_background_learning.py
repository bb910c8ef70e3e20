"""Background learning from the command line and the console."""

import numpy as np
import pytest
from playwright.sync_api import expect

from edgeosr import Recognizer
from edgeosr.demo.conveyor import Conveyor
from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.recognition.frame_sampling import EvenFrameSampler
from tests.helpers import make_jittered_frames, run_edgeosr, wait_until, write_video

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("is_belt_moving", [False, True])
def test_background_learning_excludes_passing_part(
    bundle, frames, background_frames, tmp_path, is_belt_moving
):
    belt = Conveyor(seed=1)
    clip = (
        [belt.render_background() for _ in range(20)]
        if is_belt_moving
        else [background_frames[0]] * 20
    )
    clip[7:9] = frames["gear"][:2]
    video = write_video(tmp_path / "belt.avi", clip)
    stderr = run_edgeosr("empty", "learn", video, "--bundle", bundle).stderr
    assert "from 10 views" in stderr
    assert "Left out 2 frames" in stderr
    with Recognizer.open(bundle) as recognizer:
        assert not recognizer.predict_batch(frames["gear"]).empty.any()
        assert recognizer.predict(background_frames[0]).state == "empty"


def test_each_source_has_its_own_majority(bundle, background_frames, tmp_path):
    table = np.ascontiguousarray(255 - background_frames[0].transpose(1, 0, 2))
    belt_video = write_video(tmp_path / "belt.avi", make_jittered_frames(background_frames[0], 12))
    table_video = write_video(tmp_path / "table.avi", make_jittered_frames(table, 3))
    stderr = run_edgeosr("empty", "learn", belt_video, table_video, "--bundle", bundle).stderr
    assert "Left out" not in stderr
    with Recognizer.open(bundle) as recognizer:
        assert recognizer.predict_batch([background_frames[0], table]).empty.all()


def test_sampler_spaces_frames_evenly():
    sampler = EvenFrameSampler(10, Preprocessing(size=32))
    for level in range(200):
        sampler.add_frame(np.full((32, 32, 3), level, np.uint8))
    # Levels up to 3 count as black.
    assert [frame[0, 0, 0] for frame in sampler.frames] == list(range(4, 200, 8))


def test_api_returns_counts_on_request(device, background_frames):
    # Await the gear's event first, so that the second event is the background's.
    wait_until(lambda: device.request("/api/status")[1]["events"])
    device.set_frames(make_jittered_frames(background_frames[0], 5))
    wait_until(lambda: len(device.request("/api/status")[1]["events"]) > 1)
    assert device.request("/api/empty/learn", {"seconds": 0}) == (204, b"")
    status, counts = device.request("/api/empty/learn", {"seconds": 0, "return_counts": True})
    assert (status, counts) == (200, {"view_count": 1, "outlier_count": 0})


def test_page_asks_to_learn_a_region_that_was_added_later(
    page, device, recognizer, background_frames
):
    device.set_frames(make_jittered_frames(background_frames[0], 5))
    recognizer.learn_empty(background_frames[:4])
    page.goto(device.url)
    expect(page.locator(".tag b")).to_have_text("empty")
    expect(page.locator("#background-notice")).to_be_hidden()
    device.request("/api/regions/set", {"name": "rail", "box": [0, 0, 0.15, 0.25]})
    expect(page.locator("#background-notice")).to_contain_text("“rail”")
    page.get_by_role("button", name="Learn the empty scene").click()
    page.get_by_role("button", name="Learn it").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Learned the empty scene from")
    expect(page.locator("#background-notice")).to_be_hidden()
    expect(page.locator(".tag b")).to_have_text("empty")
