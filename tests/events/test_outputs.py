import base64
import json
import subprocess
import sys
import threading

import pytest

from edgeosr import Callback, Event, InputError, JsonLines, Mqtt, Webhook
from edgeosr.events.outputs import dispatcher
from edgeosr.events.outputs.transport import RetryableError, Transport
from tests.helpers import find_free_port, wait_until
from tests.servers import (
    PASSWORD,
    URL_CREDENTIALS,
    USER,
    Mosquitto,
    Mqtt311Proxy,
    WebhookReceiver,
    create_private_ca,
    create_self_signed_certificate,
)

SPECIAL_NAME = '../#+ "ü"'


def make_event(frame):
    return Event(
        "arrived", "0", SPECIAL_NAME, frame, 1.0, 1.2, "known", SPECIAL_NAME, SPECIAL_NAME, 0.25
    )


def emit_events(output, frame_indices):
    for frame in frame_indices:
        output.emit(make_event(frame))


@pytest.fixture(autouse=True)
def check_no_password_is_logged(caplog):
    yield
    assert not any("hunter2" in record.getMessage() for record in caplog.get_records("call"))


@pytest.fixture
def short_close_timeout(monkeypatch):
    monkeypatch.setattr(dispatcher, "_CLOSE_TIMEOUT_SECONDS", 0.1)


def test_json_lines_appends_to_event_file_and_rejects_other_files(tmp_path):
    path = tmp_path / "logs" / "events.jsonl"
    for frame in range(2):
        with JsonLines(path) as output:
            emit_events(output, [frame])
        path.write_bytes(path.read_bytes().rstrip())
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(line["frame"], line["label"]) for line in lines] == [
        (0, SPECIAL_NAME),
        (1, SPECIAL_NAME),
    ]
    path.write_text("my notes")
    with pytest.raises(InputError, match="other than events"):
        JsonLines(path)


def test_full_queue_drops_and_counts_oldest_events(caplog):
    may_return, received_frames = threading.Event(), []
    with Callback(lambda event: (received_frames.append(event.frame), may_return.wait())) as output:
        emit_events(output, [0])
        wait_until(lambda: received_frames)
        emit_events(output, range(1, dispatcher.MAX_QUEUED_EVENTS + 11))
        assert (output.waiting, output.dropped) == (dispatcher.MAX_QUEUED_EVENTS + 1, 10)
        may_return.set()
    assert received_frames == [0, *range(11, dispatcher.MAX_QUEUED_EVENTS + 11)]
    assert "10 dropped" in caplog.text


def test_callback_exception_drops_only_that_event(caplog):
    with Callback(lambda event: 1 / event.frame) as output:
        emit_events(output, range(3))
    assert (output.sent, output.dropped) == (2, 1)
    assert "division by zero" in caplog.text


def test_webhook_retries_503_but_not_400_or_redirect():
    with WebhookReceiver([503, 204, 400, 302]) as receiver, Webhook(receiver.url) as output:
        emit_events(output, range(4))
        wait_until(lambda: not output.waiting)
    assert ([body["frame"] for body in receiver.bodies], output.dropped) == ([0, 3], 2)
    credentials = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    assert receiver.headers[0]["Authorization"] == f"Basic {credentials}"


def test_webhook_verifies_certificate(tmp_path, short_close_timeout):
    server_files = create_self_signed_certificate(tmp_path)
    with WebhookReceiver(tls=server_files) as receiver:
        with (
            Webhook(receiver.url) as without_ca,
            Webhook(receiver.url, ca=server_files[0], token="t") as with_ca,
        ):
            emit_events(without_ca, [0])
            emit_events(with_ca, [1])
            assert "not trusted" in wait_until(lambda: with_ca.sent and without_ca.problem)
        assert [body["frame"] for body in receiver.bodies] == [1]
        assert receiver.headers[0]["Authorization"] == "Bearer t"


@pytest.mark.parametrize(("output_type", "scheme"), [(Webhook, "http"), (Mqtt, "mqtt")])
def test_unreachable_receiver_is_reported_and_does_not_block_close(
    output_type, scheme, short_close_timeout
):
    with output_type(f"{scheme}://{URL_CREDENTIALS}@127.0.0.1:{find_free_port()}/x") as output:
        emit_events(output, range(3))
        assert "refused" in wait_until(lambda: output.problem)
    assert (output.sent, output.dropped) == (0, 3)


@pytest.mark.parametrize(
    ("output_type", "url"),
    [
        (Webhook, "file:///hunter2"),
        (Webhook, "me:hunter2@127.0.0.1/x"),
        (Webhook, "http://me:hunter2/x@127.0.0.1"),
        (Webhook, "http://127.0.0.1/a hunter2"),
        (Mqtt, "mqtt://me:hunter2@two..dots"),
        (Mqtt, "mqtt://me:hunter2#1@127.0.0.1"),
        (Mqtt, "mqtt://me:hunter2@127.0.0.1/a/+"),
        (Mqtt, "mqtt://me:hunter2@127.0.0.1/a/#"),
    ],
)
def test_invalid_url_is_rejected_without_leaking_password(output_type, url):
    with pytest.raises(InputError) as error_info:
        output_type(url)
    assert "hunter2" not in str(error_info.value)


def test_mqtt_over_tls_publishes_events_and_status(tmp_path):
    broker = Mosquitto(tmp_path)
    with broker.run_server(), broker.subscribe_all() as messages:
        with Mqtt(broker.tls_url, ca=broker.ca) as output:
            wait_until(lambda: messages)
            emit_events(output, [7])
        wait_until(lambda: len(messages) == 3)
    assert [topic for topic, _ in messages] == [
        f"plant/line 1/{suffix}" for suffix in ("status", "events", "status")
    ]
    online, published, offline = (text for _, text in messages)
    assert (online, json.loads(published)["label"], offline) == ("online", SPECIAL_NAME, "offline")


def test_mqtt_reports_cause_of_refused_connection(tmp_path):
    broker = Mosquitto(tmp_path)
    with (
        broker.run_server(),
        Mqtt(broker.tls_url) as without_ca,
        Mqtt(broker.url, password="no") as wrong_password,
    ):
        assert "not trusted" in wait_until(lambda: without_ca.problem)
        assert "check the user and password" in wait_until(lambda: wrong_password.problem)


@pytest.mark.slow
def test_mqtt_queues_events_during_broker_outage(tmp_path):
    broker = Mosquitto(tmp_path)
    with Mqtt(broker.url) as output:
        for sent in (2, 4):
            wait_until(lambda: output.problem)
            emit_events(output, range(2))
            assert output.waiting == 2
            with broker.run_server():
                wait_until(lambda sent=sent: output.sent == sent)
    assert output.dropped == 0


def test_mqtt_republishes_online_after_late_will_interval(tmp_path, monkeypatch):
    monkeypatch.setattr("edgeosr.events.outputs.mqtt._LATE_WILL_SECONDS", 0.2)
    broker = Mosquitto(tmp_path)
    with broker.run_server(), broker.subscribe_all() as messages, Mqtt(broker.url):
        wait_until(lambda: [text for _, text in messages] == ["online"] * 2)


STATUS_ONLY_ACL = "topic readwrite plant/+/status"
UNSUPPORTED_VERSION_CONNACK = b"\x20\x02\x00\x01"


def test_mqtt_counts_denied_publish_as_dropped(tmp_path, caplog):
    broker = Mosquitto(tmp_path, STATUS_ONLY_ACL)
    with broker.run_server(), Mqtt(broker.url) as output:
        emit_events(output, range(3))
        wait_until(lambda: not output.waiting)
    assert (output.sent, output.dropped) == (0, 3)
    assert "TOPIC/events (Not authorized)" in caplog.text


def test_mqtt_sends_events_without_subscribers_or_status_permission(tmp_path, caplog):
    broker = Mosquitto(tmp_path, "topic write plant/+/events")
    with broker.run_server(), Mqtt(broker.url) as output:
        emit_events(output, range(3))
        wait_until(lambda: not output.waiting)
    assert (output.sent, output.dropped) == (3, 0)
    assert caplog.text.count("TOPIC/status (Not authorized)") == 1


@pytest.mark.parametrize("refusal", [UNSUPPORTED_VERSION_CONNACK, b""], ids=["connack", "close"])
def test_mqtt_uses_3_1_1_if_broker_refuses_5(tmp_path, caplog, refusal):
    broker = Mosquitto(tmp_path)
    with (
        broker.run_server(),
        broker.subscribe_all() as messages,
        Mqtt311Proxy(broker, refusal) as proxy,
    ):
        with Mqtt(proxy.url) as output:
            emit_events(output, [7])
            wait_until(lambda: output.sent)
        wait_until(lambda: len(messages) == 3)
    assert json.loads(messages[1][1])["frame"] == 7
    assert caplog.text.count("uses MQTT 3.1.1") == 1


@pytest.mark.slow
def test_mqtt_retries_version_5_after_reconnection(tmp_path, caplog):
    broker = Mosquitto(tmp_path, STATUS_ONLY_ACL)
    with Mqtt311Proxy(broker, b"") as proxy, Mqtt(proxy.url) as output:
        with broker.run_server():
            wait_until(lambda: "uses MQTT 3.1.1" in caplog.text and not output.problem)
        wait_until(lambda: output.problem)
        proxy.refusal = None
        with broker.run_server():
            emit_events(output, [0])
            wait_until(lambda: not output.waiting)
    assert (output.sent, output.dropped) == (0, 1)


@pytest.mark.parametrize("output_type", [Mqtt, Webhook])
@pytest.mark.slow
def test_private_ca_is_accepted_with_chain_and_host_name_checks(
    tmp_path, short_close_timeout, output_type
):
    ca, server_files = create_private_ca(tmp_path / "ca")
    unrelated_ca, _ = create_private_ca(tmp_path / "unrelated")
    broker = Mosquitto(tmp_path, tls=server_files)
    with broker.run_server(), WebhookReceiver(tls=server_files) as receiver:
        ip_url = broker.tls_url if output_type is Mqtt else receiver.url
        url = ip_url.replace("127.0.0.1", "localhost")
        with (
            output_type(url, ca=ca) as valid,
            output_type(url, ca=unrelated_ca) as wrong_chain,
            output_type(ip_url, ca=ca) as wrong_host,
        ):
            for output in (valid, wrong_chain, wrong_host):
                emit_events(output, [0])
            wait_until(lambda: valid.sent and wrong_chain.problem and wrong_host.problem)
            assert "not trusted (" in wrong_chain.problem
            assert "not trusted for this host" in wrong_host.problem
    assert (wrong_chain.sent, wrong_host.sent) == (0, 0)


FILE_SIZE_LIMIT_SCRIPT = """
import os, resource, sys, time
from edgeosr import Event, JsonLines

original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
with JsonLines(sys.argv[1]) as output:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, original_limits[1]))
    for frame in range(10):
        output.emit(Event("arrived", "0", "lane", frame, 1.0, 1.2, "known", "a", "a", 0.25))
    while not output.problem and output.waiting:
        time.sleep(0.01)
    assert output.problem
    if sys.argv[2] == "exit":
        os._exit(0)
    resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
"""


@pytest.mark.parametrize("action", ["exit", "raise-limit"])
@pytest.mark.parametrize("use_stdout", [False, True])
@pytest.mark.slow
def test_full_disk_leaves_only_whole_lines(tmp_path, use_stdout, action):
    path = tmp_path / "events.jsonl"
    argv = [sys.executable, "-c", FILE_SIZE_LIMIT_SCRIPT, "-" if use_stdout else path, action]
    with path.open("wb") as file:
        stdout = file if use_stdout else None
        subprocess.run(argv, stdout=stdout, stderr=subprocess.PIPE, check=True, timeout=60)
    lines = path.read_text().splitlines(keepends=True)
    expected_count = 1000 // len(lines[0]) if action == "exit" else 10
    assert [json.loads(line)["frame"] for line in lines] == list(range(expected_count))
    assert lines[-1].endswith("\n")


@pytest.mark.parametrize("complete_count", [0, 2])
@pytest.mark.parametrize("fragment_length", [3, 40])
def test_incomplete_last_line_is_removed_on_open(tmp_path, complete_count, fragment_length):
    path, line = tmp_path / "events.jsonl", make_event(0).to_json() + "\n"
    path.write_text(line * complete_count + line[:fragment_length])
    with JsonLines(path) as output:
        emit_events(output, [1])
    frame_indices = [json.loads(line)["frame"] for line in path.read_text().splitlines()]
    assert frame_indices == [0] * complete_count + [1]


def test_dispatcher_retries_counts_and_closes_any_transport():
    class FlakyTransport(Transport):
        name = "flaky"

        def send(self, event):
            calls.append(event.frame)
            if len(calls) == 1:
                raise RetryableError("busy")

        def close(self):
            calls.append("close")

    calls = []
    with dispatcher.Output(FlakyTransport()) as output:
        emit_events(output, range(2))
    assert calls == [0, 0, 1, "close"]
    assert (output.sent, output.dropped, output.problem) == (2, 0, None)
