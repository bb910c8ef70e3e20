"""Runs the console's HTTP server in a background thread."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import uvicorn

from edgeosr.console.app import create_app
from edgeosr.console.security import is_loopback
from edgeosr.console.state import ConsoleState
from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.events.outputs import Output
from edgeosr.pipeline.discovery import Discovery
from edgeosr.pipeline.scenes import Scene
from edgeosr.pipeline.statistics import RunStatistics
from edgeosr.progress import log
from edgeosr.recognition.recognizer import Recognizer
from edgeosr.video.sources import Source

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8765
MIN_TOKEN_LENGTH = 16

_SHUTDOWN_TIMEOUT_SECONDS = 3
_TOKEN_REMEDY = "Set EDGEOSR_TOKEN to a long secret, such as `openssl rand -hex 16` prints."


@dataclass(frozen=True)
class ListeningSocket:
    """A listening socket, and the bearer token that its clients must send."""

    listener: socket.socket
    token: str | None = field(repr=False)

    @property
    def url(self) -> str:
        host, port = self.listener.getsockname()[:2]
        if host in ("0.0.0.0", "::"):
            host = socket.gethostname()
        return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


@contextmanager
def open_listening_socket(address: str = "", token: str | None = None) -> Iterator[ListeningSocket]:
    """Listen on `address`: "HOST:PORT", either part, or "". A non-loopback host needs `token`."""
    try:
        url_parts = urlsplit(f"//:{address}" if address.isdecimal() else f"//{address}")
        host, port = (
            url_parts.hostname or DEFAULT_HOST,
            DEFAULT_PORT if url_parts.port is None else url_parts.port,
        )
        if url_parts.path:
            raise ValueError
    except ValueError:
        raise InputError(
            f"--console must look like {DEFAULT_HOST}:{DEFAULT_PORT}; got {address!r}."
        ) from None
    if not token and not is_loopback(host):
        raise InputError(
            f"A console on {host} is open to the network, so it needs a token. {_TOKEN_REMEDY}"
        )
    if token and not (len(token) >= MIN_TOKEN_LENGTH and token.isascii() and token.isprintable()):
        raise InputError(
            f"The token needs {MIN_TOKEN_LENGTH} or more ASCII characters. {_TOKEN_REMEDY}"
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise EdgeOSRError(
            f"The console cannot listen on {host}:{port}: {cause}. Choose another, as in "
            "--console 8766."
        ) from error
    with listener:
        yield ListeningSocket(listener, token or None)


class Console:
    """An HTTP server that serves the scenes passed to `publish_scene`."""

    def __init__(
        self,
        listening_socket: ListeningSocket,
        recognizer: Recognizer,
        sources: Sequence[Source],
        statistics: RunStatistics,
        outputs: Sequence[Output] = (),
        discovery: Discovery | None = None,
    ) -> None:
        self._state = ConsoleState(recognizer, sources, statistics, outputs, discovery)
        config = uvicorn.Config(
            create_app(self._state, listening_socket.token),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listening_socket.listener],), daemon=True
        )
        self._thread.start()
        log.info("The console is at %s", listening_socket.url)

    def publish_scene(self, scene: Scene) -> None:
        """Make `scene` the latest of its source. Called from the camera thread."""
        self._state.add_scene(scene)

    def serve_until_interrupted(self) -> None:
        """Mark the sources as ended, and block until interrupted or closed."""
        self._state.has_ended = True
        while self._thread.is_alive() and not self._state.closed.wait(0.2):
            pass

    def close(self) -> None:
        self._state.closed.set()
        self._server.should_exit = True
        self._thread.join()

    def __enter__(self) -> "Console":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
