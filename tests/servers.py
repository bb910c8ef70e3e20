"""Real servers on loopback, started by the tests."""

import getpass
import json
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.helpers import find_free_port, is_listening, require_program, wait_until

USER, PASSWORD = "line", "p@ss/hunter2"
URL_CREDENTIALS = "line:p%40ss%2Fhunter2"


@contextmanager
def run_process(*argv, port=None):
    null_streams = {
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        "stdin": subprocess.DEVNULL,
    }
    with subprocess.Popen(list(map(str, argv)), **null_streams) as process:
        try:
            wait_until(lambda: port is None or is_listening(port))
            yield process
        finally:
            process.kill()


def create_self_signed_certificate(directory):
    """Return the paths of a self-signed certificate for 127.0.0.1, and of its key."""
    paths = directory / "server.pem", directory / "server.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    options = "-addext", "subjectAltName=IP:127.0.0.1", "-out", paths[0], "-keyout", paths[1]
    subprocess.run(
        [require_program("openssl"), *request.split(), *options], check=True, capture_output=True
    )
    return paths


def create_private_ca(directory, host_name="localhost"):
    """Follow `man mosquitto-tls`. Return the CA's certificate, and the server's with its key."""
    directory.mkdir()
    new_key = "-newkey rsa:2048 -nodes"
    for command in (
        f"req -new -x509 -days 2 -extensions v3_ca {new_key} -keyout ca.key -out ca.crt "
        "-subj /CN=Plant",
        f"req -new {new_key} -keyout server.key -out server.csr -subj /CN={host_name}",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt -days 2",
    ):
        argv = [require_program("openssl"), *command.split()]
        subprocess.run(argv, cwd=directory, check=True, capture_output=True)
    return directory / "ca.crt", (directory / "server.crt", directory / "server.key")


class Mosquitto:
    """A broker with a plain port and a TLS port. Both require the password."""

    def __init__(self, directory, acl="topic readwrite #", tls=None):
        self.port, self.tls_port = find_free_port(), find_free_port()
        self.ca, key = tls or create_self_signed_certificate(directory)
        acl_path = directory / "acl"
        acl_path.write_text(f"user {USER}\n{acl}\n")
        password_path, self._config_path = directory / "users", directory / "mosquitto.conf"
        subprocess.run(
            [require_program("mosquitto_passwd"), "-b", "-c", password_path, USER, PASSWORD],
            check=True,
        )
        self._config_path.write_text(
            f"user {getpass.getuser()}\npassword_file {password_path}\nacl_file {acl_path}\n"
            f"listener {self.port} 127.0.0.1\n"
            f"listener {self.tls_port} 127.0.0.1\ncertfile {self.ca}\nkeyfile {key}\n"
        )
        self.url = f"mqtt://{URL_CREDENTIALS}@127.0.0.1:{self.port}/plant/line%201"
        self.tls_url = f"mqtts://{URL_CREDENTIALS}@127.0.0.1:{self.tls_port}/plant/line%201"

    def run_server(self):
        return run_process(
            require_program("mosquitto"), "-c", self._config_path, port=self.tls_port
        )

    @contextmanager
    def subscribe_all(self):
        """Yield a list that fills with the topic and payload of each message."""
        messages, is_subscribed = [], threading.Event()
        client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(USER, PASSWORD)
        client.on_connect = lambda *_: client.subscribe("#", 1)
        client.on_subscribe = lambda *_: is_subscribed.set()
        client.on_message = lambda _, __, message: messages.append(
            (message.topic, message.payload.decode())
        )
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            assert is_subscribed.wait(20)
            yield messages
        finally:
            client.disconnect()
            client.loop_stop()


class Mqtt311Proxy(socketserver.ThreadingTCPServer):
    """Forwards to `broker`. While `refusal` is not None, it is the only reply to MQTT 5."""

    daemon_threads = True

    def __init__(self, broker, refusal):
        super().__init__(("127.0.0.1", 0), _Mqtt311Handler)
        self.broker, self.refusal = broker, refusal
        self.url = broker.url.replace(str(broker.port), str(self.server_address[1]))
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class _Mqtt311Handler(socketserver.BaseRequestHandler):
    def handle(self):
        connect_packet = self.request.recv(4096)
        if b"MQTT\x05" in connect_packet and self.server.refusal is not None:
            self.request.sendall(self.server.refusal)
            return
        address = "127.0.0.1", self.server.broker.port
        with suppress(OSError), socket.create_connection(address) as upstream:
            upstream.sendall(connect_packet)
            threading.Thread(target=_forward, args=(self.request, upstream), daemon=True).start()
            _forward(upstream, self.request)


def _forward(source, destination):
    with suppress(OSError):
        while data := source.recv(4096):
            destination.sendall(data)
        destination.shutdown(socket.SHUT_WR)


class WebhookReceiver(ThreadingHTTPServer):
    """Records webhooks. It responds with `statuses` first, and only while `may_respond` is set."""

    def __init__(self, statuses=(), tls=None):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        self.statuses, self.bodies, self.headers = list(statuses), [], []
        self.may_respond = threading.Event()
        self.may_respond.set()
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://{URL_CREDENTIALS}@127.0.0.1:{self.server_port}/hunter2?key=hunter2"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exc_info):
        self.may_respond.set()
        self.shutdown()
        self.server_close()


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.may_respond.wait()
        status = self.server.statuses.pop(0) if self.server.statuses else 204
        if status == 204:
            self.server.bodies.append(body)
            self.server.headers.append(self.headers)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *args):
        pass


class RtspCamera:
    """MediaMTX, which requires the password, with FFmpeg publishing a video to it as H.264."""

    def __init__(self, directory, video):
        self.port, self._video, self._config_path = (
            find_free_port(),
            video,
            directory / "mediamtx.yml",
        )
        permissions = [{"action": action} for action in ("publish", "read")]
        settings = {name: False for name in ("rtmp", "hls", "webrtc", "srt")} | {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": USER, "pass": "hunter2", "permissions": permissions}],
            "paths": {"belt": {}},
        }
        self._config_path.write_text(json.dumps(settings))
        self.url = f"rtsp://{USER}:hunter2@127.0.0.1:{self.port}/belt"

    @contextmanager
    def run_server(self):
        source = "-re", "-stream_loop", -1, "-i", self._video
        encoder_options = (
            "-c:v libx264 -preset ultrafast -tune zerolatency -g 10 -pix_fmt yuv420p -f rtsp"
        )
        with (
            run_process(require_program("mediamtx"), self._config_path, port=self.port),
            run_process(
                require_program("ffmpeg"),
                *source,
                *encoder_options.split(),
                "-rtsp_transport",
                "tcp",
                self.url,
            ),
        ):
            yield
