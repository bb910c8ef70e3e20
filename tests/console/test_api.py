import pytest
from openapi_spec_validator import validate

from edgeosr import EdgeOSRError, InputError
from edgeosr.console.server import open_listening_socket
from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.image_files import list_images, read_image
from tests.helpers import KNOWN_PARTS, wait_until

TOKEN = "0123456789abcdef"
REMOVE_REQUEST = "/api/classes/remove", {"name": "nut"}


@pytest.mark.slow
def test_openapi_schema_is_valid_and_predict_matches_python_api(device, recognizer, frames):
    schema = device.request("/openapi.json")[1]
    validate(schema)
    assert {"/api/predict", "/api/health", "/api/teach"} < set(schema["paths"])
    status, response = device.request("/api/predict", encode_image(frames["nut"][0]))
    assert (status, response) == (200, vars(recognizer.predict(frames["nut"][0])))
    assert device.request("/api/predict", b"not an image")[0] == 400
    assert device.request("/api/predict", b"", **{"Content-Length": 2**30})[0] == 413
    assert device.request("/api/teach", {"name": "\ud800", "seconds": -1})[0] == 422


@pytest.mark.slow
def test_health_reports_camera_fault_and_status_redacts_password(device):
    device.camera.on.clear()
    wait_until(lambda: device.request("/api/health")[0] == 503)
    status = device.request("/api/status")[1]
    assert (status["sources"][0]["condition"], status["events"][0]["type"]) == ("fault", "fault")
    assert "hunter2" not in str(status)
    assert device.request("/api/view")[1]["picture"] is None
    assert "no frames" in device.request("/api/teach", {"name": "gear"})[1]["detail"]
    device.camera.on.set()
    wait_until(lambda: device.request("/api/health")[0] == 200)


@pytest.mark.slow
def test_cross_origin_requests_are_rejected(device, recognizer):
    for headers in (
        {"Origin": "http://other.test"},
        {"Origin": f"http://127.0.0.1:{device.port + 1}"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": f"other.test:{device.port}", "Origin": f"http://other.test:{device.port}"},
    ):
        assert device.request(*REMOVE_REQUEST, **headers)[0] == 403, headers
        assert device.request("/api/view", **headers)[0] == 403, headers
    assert recognizer.classes == KNOWN_PARTS
    assert device.request(*REMOVE_REQUEST, Origin=device.url.rstrip("/"))[0] == 204


@pytest.mark.slow
def test_token_is_required_except_for_page_and_health(start_device):
    device = start_device(TOKEN)
    paths = device.request("/openapi.json")[1]["paths"]
    for path, methods in paths.items():
        status, _ = device.request(
            path, {} if "post" in methods else None, Authorization="Bearer x"
        )
        assert status == (200 if path == "/api/health" else 401), path
    assert device.request("/")[0] == 200
    assert device.request("/api/status", Host="pi.test", Authorization=f"Bearer {TOKEN}")[0] == 200


@pytest.mark.parametrize(
    ("address", "token", "message"),
    [
        ("0.0.0.0:0", None, "needs a token"),
        ("0", "short", "16 or more"),
        ("a:b", None, "look like"),
    ],
)
def test_unsafe_or_invalid_address_is_rejected(address, token, message):
    with pytest.raises(InputError, match=message), open_listening_socket(address, token):
        pass


def test_host_defaults_to_loopback_and_used_port_raises():
    with open_listening_socket("0") as listening_socket:
        host, port = listening_socket.listener.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(EdgeOSRError, match="cannot listen"), open_listening_socket(str(port)):
            pass


@pytest.mark.slow
def test_confusable_group_is_registered_only_after_confirmation(device, recognizer, parts):
    device.fill_inbox([read_image(path) for path in list_images(parts / "nut")])
    status, confirmation = device.request(
        "/api/inbox/register", {"name": "duplicate", "crops": [*range(1, 17)]}
    )
    assert (status, confirmation["confusions"][0]["name"]) == (409, "nut")
    assert "duplicate" not in recognizer.classes
    request = "/api/confirm", {"ticket": confirmation["ticket"]}
    assert [device.request(*request)[0] for _ in range(2)] == [200, 400]
    assert "duplicate" in recognizer.classes
