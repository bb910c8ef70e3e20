"""One gesture in Chromium makes one change, and only the one that the page showed."""

import pytest
from playwright.sync_api import expect

from edgeosr.bundle.inbox import Inbox
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.imaging.regions import Region
from edgeosr.recognition import changes
from tests.helpers import KNOWN_PARTS, make_jittered_frames

pytestmark = pytest.mark.slow

TOKEN = "0123456789abcdef"


def get_dialog_button(page, name):
    return page.get_by_role("dialog").get_by_role("button", name=name, exact=True)


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_again(page, point):
    """Send the second click of a double click, however much time the first one took."""
    page.mouse.move(*point)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def record_posts(page):
    paths = []
    page.on("request", lambda request: request.method == "POST" and paths.append(request.url))
    return paths


def wait_for_status_poll(page):
    with page.expect_response("**/api/status"):
        pass


def move_region_three_times(bundle):
    """Make three changes with one description."""
    for right in (0.5, 0.6, 0.7):
        changes.set_region(bundle, "other camera", Region("lane", (0, 0, right, 1)))


def get_region_right(bundle):
    return read_current_revision(bundle).regions["other camera"][0].box[2]


def test_token_prompt_waits_for_the_open_dialog(page, start_device, recognizer):
    device = start_device(TOKEN)
    page.goto(device.url)
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Rename nut").click()
    expect(dialog).to_contain_text("Rename “nut”")
    with page.expect_response(lambda response: response.status == 401):
        page.evaluate("sessionStorage.setItem('token', 'expired')")
    dialog.get_by_label("Rename “nut”").fill("hex nut")
    page.keyboard.press("Enter")
    dialog.get_by_label("Token").fill(TOKEN)
    assert recognizer.classes == KNOWN_PARTS
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Renamed")
    assert recognizer.classes == ("bolt", "bracket", "hex nut")
    expect(page.locator("#dialog-input")).to_have_value("")


def test_double_click_on_undo_reverts_one_change(page, device, bundle):
    move_region_three_times(bundle)
    posts = record_posts(page)
    page.goto(device.url)
    page.get_by_role("button", name="Undo: set the region").dblclick()
    get_dialog_button(page, "Undo").dblclick()
    expect(page.get_by_role("alert")).to_contain_text("Undone")
    wait_for_status_poll(page)
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert (len(posts), get_region_right(bundle)) == (1, 0.6)


def test_undo_is_refused_after_another_change_with_the_same_description(page, device, bundle):
    move_region_three_times(bundle)
    page.goto(device.url)
    page.get_by_role("button", name="Undo: set the region").click()
    changes.set_region(bundle, "other camera", Region("lane", (0, 0, 0.8, 1)))
    get_dialog_button(page, "Undo").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was undone")
    assert get_region_right(bundle) == 0.8


def test_repeated_undo_request_is_refused(device, bundle):
    move_region_three_times(bundle)
    classes = device.request("/api/classes")[1]
    body = {"change": classes["undo"], "undo_id": classes["undo_id"]}
    assert [device.request("/api/undo", body)[0] for _ in range(2)] == [204, 400]
    assert get_region_right(bundle) == 0.6
    assert device.request("/api/undo", {})[0] == 204
    assert get_region_right(bundle) == 0.5


def test_second_click_does_not_remove_the_region_that_moved_under_it(page, device):
    for name in ("aaa", "bbb"):
        device.request("/api/regions/set", {"name": name, "box": [0, 0, 0.5, 1]})
    posts = record_posts(page)
    page.goto(device.url)
    expect(page.locator(".chip")).to_have_text(["aaa", "bbb"])
    page.locator(".chip").first.scroll_into_view_if_needed()
    point = get_center(page.locator(".chip").first)
    page.mouse.click(*point)
    expect(page.locator(".chip")).to_have_text(["bbb"])
    assert page.evaluate("([x, y]) => document.elementFromPoint(x, y).textContent", point) == "bbb"
    click_again(page, point)
    wait_for_status_poll(page)
    assert len(posts) == 1


def test_held_enter_key_does_not_answer_the_dialog_that_it_opens(page, device):
    page.goto(device.url)
    page.get_by_role("button", name="Rename nut").focus()
    page.keyboard.down("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.down("Enter")
    wait_for_status_poll(page)
    assert page.get_by_role("dialog").is_visible()


@pytest.mark.parametrize(
    ("tapped_crops", "button_name", "remaining_crops"),
    [([2], "Discard 1", [1, 3, 4, 5]), ([], "Discard all", [])],
)
def test_discard_deletes_the_crops_that_it_shows(
    page, device, bundle, frames, tapped_crops, button_name, remaining_crops
):
    device.fill_inbox(make_jittered_frames(frames["gear"][0][:, 140:500], 5))
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(device.url)
    for crop in tapped_crops:
        page.locator(f".crops img[data-crop='{crop}']").tap()
    page.get_by_role("button", name=button_name).tap()
    images = page.get_by_role("dialog").locator("img")
    expect(images).to_have_count(5 - len(remaining_crops))
    expect(images.first).to_have_js_property("naturalWidth", 360)
    get_dialog_button(page, "Delete").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Deleted")
    assert [entry.crop_id for entry in Inbox(bundle).list_entries()] == remaining_crops
