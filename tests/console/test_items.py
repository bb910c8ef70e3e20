"""The console on a bundle that locates items."""

import pytest
from playwright.sync_api import expect

from edgeosr import Recognizer
from edgeosr.imaging.codec import encode_image
from tests.helpers import wait_until
from tests.tile_belts import SIDE, draw_tiles

pytestmark = pytest.mark.slow

TILES = [("red", 30, 30, SIDE), ("purple", 140, 100, SIDE), ("cyan", 250, 50, SIDE)]
MARKUP_NAME = "<i>purple</i>"


@pytest.fixture
def recognizer(locating_tile_bundle):
    with Recognizer.open(locating_tile_bundle) as opened_recognizer:
        yield opened_recognizer


@pytest.fixture
def device(start_device):
    device = start_device(frames=[draw_tiles(TILES, seed) for seed in range(5)])
    wait_until(lambda: [item["is_pending"] for item in get_items(device)] == [False] * 3)
    return device


def get_items(device):
    return sorted(device.request("/api/view")[1]["items"], key=lambda item: item["box"])


def predict_labels(recognizer):
    predictions = recognizer.predict_items(draw_tiles(TILES))
    return list(predictions.label[predictions.boxes[:, 0].argsort()])


def test_view_status_and_predict_report_items(device):
    assert [item["label"] for item in get_items(device)] == ["red", None, None]
    status = device.request("/api/status")[1]
    assert status["totals"] == [{"label": None, "count": 2}, {"label": "red", "count": 1}]
    assert sum(bucket["known"] + bucket["unknown"] for bucket in status["counts"]) == 3
    result = device.request("/api/predict", encode_image(draw_tiles(TILES[:1])))[1]
    [item] = result.pop("items")
    assert item.pop("box") == pytest.approx([30, 30, 60, 60], abs=2)
    assert (item, item["label"]) == (result, "red")
    for frame, state in ((draw_tiles([]), "empty"), (0 * draw_tiles([]), "fault")):
        result = device.request("/api/predict", encode_image(frame))[1]
        assert (result["state"], result["items"]) == (state, [])


def test_teach_stores_only_the_selected_track(device, recognizer):
    request = {"name": "purple", "seconds": 0}
    for fields, message in (
        ({}, "different kinds"),
        ({"track_id": 99}, "Item 99 was not whole"),
        ({"capture_id": "0"}, "expired"),
        ({"capture_id": "0", "track_id": 1}, "not both"),
    ):
        status, error = device.request("/api/teach", request | fields)
        assert status >= 400
        assert message in error["detail"]
    track_id = get_items(device)[1]["track_id"]
    assert device.request("/api/teach", request | {"track_id": track_id})[0] == 200
    assert predict_labels(recognizer) == ["red", "purple", None]


def test_displayed_item_can_be_captured_after_it_has_left(device, recognizer):
    track_id = get_items(device)[2]["track_id"]
    device.set_frames([draw_tiles([], seed) for seed in range(5)])
    wait_until(lambda: not any(d.items for d in device.last_scene.decisions))
    capture = device.request("/api/items/capture", {"track_id": track_id, "seconds": 0})[1]
    request = {"name": "cyan", "capture_id": capture["capture_id"]}
    assert device.request("/api/teach", request)[1]["crops"] == capture["crops"]
    assert predict_labels(recognizer) == ["red", None, "cyan"]


def test_empty_scene_is_learned_from_whole_frames_despite_regions(device):
    device.set_frames([draw_tiles([], seed) for seed in range(5)])
    wait_until(lambda: not get_items(device))
    device.request("/api/regions/set", {"name": "left", "box": [0, 0, 0.5, 1]})
    assert device.request("/api/empty/learn", {"seconds": 0.2})[0] == 204
    assert device.request("/api/status")[1]["has_empty_state"]


def test_items_are_taught_by_tap_and_by_keyboard(page, device, recognizer):
    def find_button(index):
        return page.get_by_role("button", name=f"Teach item {items[index]['track_id']},")

    items = get_items(device)
    page.goto(device.url)
    expect(page.locator("#totals li")).to_have_text(["unknown2", "red1"])
    find_button(1).tap()
    expect(page.locator("#dialog-crops img").first).to_be_visible()
    page.keyboard.type(f"{MARKUP_NAME}\n")
    expect(find_button(1).locator("b")).to_have_text(MARKUP_NAME)
    expect(page.locator("#totals")).to_contain_text(MARKUP_NAME)
    find_button(2).focus()
    expect(page.locator("#frame-rate")).to_contain_text("Paused")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.type("cyan\n")
    expect(page.locator(".item.known")).to_have_count(3)
    assert predict_labels(recognizer) == ["red", MARKUP_NAME, "cyan"]
