"""The page, in Chromium."""

import pytest
from playwright.sync_api import expect

from edgeosr.bundle.transactions import read_current_revision
from tests.helpers import KNOWN_PARTS, make_jittered_frames
from tests.servers import WebhookReceiver

pytestmark = pytest.mark.slow

MARKUP_NAME = '<img src=x onerror="document.title=1"> & "gear"'


def test_teach_rename_remove_and_undo_from_the_keyboard(page, device, recognizer):
    def press_button(name):
        page.get_by_role("button", name=name, exact=True).press("Enter")

    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(device.url)
    label = page.locator(".tag b")
    expect(label).to_have_text("unknown")
    page.keyboard.press("Tab")
    page.keyboard.type(f"{MARKUP_NAME}\n")
    expect(page.get_by_role("alert")).to_contain_text("Add images")
    expect(label).to_have_text(MARKUP_NAME)
    expect(page.locator("#teach-summary")).to_contain_text(MARKUP_NAME)
    expect(page.locator("#teach-crops img").first).to_have_js_property("naturalWidth", 160)
    press_button(f"Rename {MARKUP_NAME}")
    page.keyboard.type("gear\n")
    expect(label).to_have_text("gear")
    press_button("Remove gear")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(label).to_have_text("unknown")
    press_button("Undo: remove 'gear'")
    page.get_by_role("dialog").get_by_role("button", name="Undo").press("Enter")
    expect(label).to_have_text("gear")
    expect(page.locator("#chart rect").first).to_be_visible()
    assert page.title() == "edgeosr"
    assert all(url.startswith((device.url, "data:", "blob:")) for url in requested_urls)


def test_region_editing_and_background_learning(page, device, bundle, background_frames):
    page.goto(device.url)
    expect(page.locator(".box")).to_have_count(1)
    page.get_by_role("button", name="Draw a region").click()
    stage = page.locator("#stage").bounding_box()
    page.mouse.move(stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 4)
    page.mouse.down()
    page.mouse.move(stage["x"] + stage["width"] / 2 + 9, stage["y"] + stage["height"] * 3 / 4)
    page.mouse.up()
    page.get_by_label("Name of the region").fill("right")
    page.get_by_role("button", name="Save region").click()
    expect(page.locator(".region-label")).to_have_text(["right"])
    page.keyboard.press("Enter")
    for key in [*["ArrowLeft"] * 5, "Enter"]:
        page.keyboard.press(key)
    page.keyboard.type("left\n")
    expect(page.locator(".region-label")).to_have_text(["right", "left"])
    [(right, left)] = read_current_revision(bundle).regions.values()
    assert right.box == pytest.approx((0.5, 0.25, 0.781, 0.75), abs=0.005)
    assert left.box == pytest.approx((0.303, 0.25, 0.584, 0.75), abs=0.005)

    device.set_frames(make_jittered_frames(background_frames[0], 5))
    page.get_by_role("button", name="Learn the empty scene").click()
    page.get_by_role("button", name="Learn it").click()
    expect(page.locator(".tag b")).to_have_text(["empty", "empty"])
    page.get_by_role("button", name="Remove the region left").click()
    expect(page.locator(".region-label")).to_have_text(["right"])


def test_inbox_group_is_registered_on_mobile_viewport_with_token(
    page, start_device, recognizer, frames
):
    device = start_device("0123456789abcdef")
    device.fill_inbox([frame[:, 140:500] for frame in frames["gear"][:5]])
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(device.url)
    for token, text in (("wrong", "It was set"), (device.token, "was wrong")):
        expect(page.get_by_role("dialog")).to_contain_text(text)
        page.keyboard.type(f"{token}\n")
    page.get_by_label("Use crop 2").uncheck()
    expect(page.locator(".crops img").first).to_have_js_property("naturalWidth", 360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("Name of this group").fill("gear")
    page.locator("#groups").get_by_role("button", name="Teach").click()
    expect(page.locator("#classes li").first).to_contain_text("gear4 taught photos")


def test_cross_origin_page_cannot_write_read_or_frame_console(page, device, recognizer, frames):
    device.fill_inbox(frames["gear"][:1])
    assert device.request("/api/inbox/1.jpg")[0] == 200
    cross_origin_script = """async (url) => {
      const outcome = (attempt) => attempt.then(() => "allowed", () => "refused");
      const image = Object.assign(new Image(), { src: url + "api/inbox/1.jpg" });
      const body = new Blob(['{"name": "nut"}']);
      await outcome(fetch(url + "api/classes/remove", { method: "POST", mode: "no-cors", body }));
      const frame = Object.assign(document.createElement("iframe"), { src: url });
      await new Promise((onload) => document.body.append(Object.assign(frame, { onload })));
      return [await outcome(fetch(url + "api/view")), await outcome(image.decode())];
    }"""
    with WebhookReceiver() as site:
        page.goto(f"http://localhost:{site.server_port}/")
        assert page.evaluate(cross_origin_script, device.url) == ["refused", "refused"]
    assert page.frames[1].locator("#teach-form").count() == 0
    assert recognizer.classes == KNOWN_PARTS
