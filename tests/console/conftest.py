import json
import threading
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest

from edgeosr import Source, watch
from edgeosr.bundle.inbox import Inbox
from edgeosr.console.server import Console, open_listening_socket
from edgeosr.imaging.codec import encode_image
from edgeosr.pipeline.statistics import RunStatistics
from tests.helpers import MjpegServer, make_jittered_frames, require_program, wait_until

OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
]


class Device:
    """A camera loop and its console, on an MJPEG server whose frames the test sets."""

    def __init__(self, stack, recognizer, frames, token):
        self.token, self._stopping = token, threading.Event()
        self.camera = stack.enter_context(MjpegServer(frames, seconds_apart=0.06))
        url = self.camera.url.replace("//", "//me:hunter2@")
        source = stack.enter_context(Source(url))
        listening_socket = stack.enter_context(open_listening_socket("127.0.0.1:0", token))
        self.url, self.port = listening_socket.url, listening_socket.listener.getsockname()[1]
        self._recognizer = recognizer
        self._statistics = RunStatistics()
        console = stack.enter_context(
            Console(listening_socket, recognizer, [source], self._statistics)
        )
        loop = threading.Thread(target=self._run_loop, args=(recognizer, source, console))
        loop.start()
        stack.callback(loop.join)
        stack.callback(self._stopping.set)
        wait_until(lambda: self.request("/api/health")[0] == 200)

    def _run_loop(self, recognizer, source, console):
        for scene in watch(recognizer, source):
            self._statistics.add_scene(scene)
            console.publish_scene(scene)
            self.last_scene = scene
            if self._stopping.is_set():
                return

    def set_frames(self, frames):
        self.camera.jpegs = [encode_image(frame, ".jpg") for frame in frames]

    def fill_inbox(self, frames):
        inbox, model_sha256 = Inbox(self._recognizer.bundle), self._recognizer.manifest.model_sha256
        for frame, feature in zip(frames, self._recognizer.features(frames), strict=True):
            inbox.add(encode_image(frame, ".jpg"), feature, model_sha256, timestamp=0, max_count=99)

    def request(self, path, body=None, **headers):
        """Send a GET, or a POST if `body` is set. Return the status and the decoded body."""
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        self.last_headers, content = response.headers, response.read()
        connection.close()
        is_json = content and response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(content) if is_json else content


@pytest.fixture
def start_device(request, recognizer):
    def create_device(token=None, frames=None):
        frames = frames or make_jittered_frames(request.getfixturevalue("frames")["gear"][0], 5)
        return Device(stack, recognizer, frames, token)

    with ExitStack() as stack:
        yield create_device


@pytest.fixture
def device(start_device):
    return start_device()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=require_program("chromium"), args=OFFLINE_ARGUMENTS
        )


@pytest.fixture
def page(browser):
    new_page, errors = browser.new_page(viewport={"width": 1280, "height": 800}, has_touch=True), []
    new_page.on("pageerror", lambda error: errors.append(error))
    yield new_page
    new_page.close()
    assert not errors
