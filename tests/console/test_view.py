"""The live view's states and regions."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from edgeosr import Source, watch
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.console.server import Console, open_listening_socket
from edgeosr.imaging.regions import Region
from edgeosr.pipeline.statistics import RunStatistics
from edgeosr.recognition import changes

pytestmark = pytest.mark.slow


@contextmanager
def open_console(page, recognizer, video):
    """Yield a console on `page`, and the scenes of `video` for the test to show one by one."""
    with (
        Source(video) as source,
        open_listening_socket("0") as listener,
        Console(listener, recognizer, [source], RunStatistics()) as console,
    ):
        page.goto(listener.url)
        yield console, list(watch(recognizer, source))


def test_open_vote_is_not_shown_as_known(page, recognizer, belt_video):
    with open_console(page, recognizer, belt_video) as (console, scenes):
        box = page.locator(".box")
        for index, css_class, label in (
            (0, "pending", "bolt?"),
            (9, "known", "bolt"),
            (10, "pending", "unknown?"),
            (19, "unknown", "unknown"),
        ):
            console.publish_scene(scenes[index])
            expect(box).to_have_class(f"box {css_class}")
            expect(box.locator("b")).to_have_text(label)


def test_regions_stored_under_another_spelling_of_the_source(page, recognizer, bundle, belt_video):
    stored_key = f"{belt_video.parent}/../{belt_video.parent.name}/{belt_video.name}"
    changes.set_region(bundle, stored_key, Region("lane", (0.2, 0, 0.8, 1)))
    recognizer.reload()
    with open_console(page, recognizer, belt_video) as (console, scenes):
        console.publish_scene(scenes[0])
        body = {"name": "rail", "box": [0, 0, 0.2, 0.2]}
        assert page.request.post(f"{page.url}api/regions/set", data=body).ok
        page.get_by_role("button", name="Remove the region lane").click()
        expect(page.get_by_role("alert")).to_contain_text("Removed")
    regions = read_current_revision(bundle).regions
    assert regions == {stored_key: (Region("rail", (0, 0, 0.2, 0.2)),)}
