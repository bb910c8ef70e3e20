"""Events as MQTT messages."""

import ssl
import threading
from typing import TYPE_CHECKING
from urllib.parse import unquote

from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.events.event import Event
from edgeosr.events.outputs.addresses import Address, OptionalPath, describe_connection_error
from edgeosr.events.outputs.dispatcher import Output
from edgeosr.events.outputs.settings import EnvironmentSecret, NetworkOutputSettings
from edgeosr.events.outputs.transport import ProblemReporter, RetryableError, Transport
from edgeosr.progress import log

if TYPE_CHECKING:
    from edgeosr.events.outputs.mqtt_connection import MqttConnection

DEFAULT_TOPIC = "edgeosr"

_KEEP_ALIVE_SECONDS = 20
# A broker may publish a dead connection's last will this long after a new one published "online".
_LATE_WILL_SECONDS = 2 * _KEEP_ALIVE_SECONDS
_MIN_RECONNECT_SECONDS, _MAX_RECONNECT_SECONDS = 1, 10
_STATUS_TIMEOUT_SECONDS = 1
_CONNECTION_LOST = "the connection was lost; reconnecting"


class Mqtt(Output):
    """Publishes to TOPIC/events, and keeps "online" or "offline" retained at TOPIC/status.

    "offline" is also the last will. No class, region or source name is ever part of a topic.
    The protocol is MQTT 5, or 3.1.1 if the broker refuses it. With MQTT 5, an event that the
    broker rejects counts as dropped.

    Args:
        url: mqtt://user:password@host:port/TOPIC, or mqtts:// for TLS.
        password: Overrides the password in `url`.
        ca: The CA certificate that signed the broker's, if it is not in the system's store.
        certificate: The client certificate, if the broker requires one.
        key: The private key of `certificate`.
    """

    def __init__(
        self,
        url: str,
        *,
        password: str | None = None,
        ca: OptionalPath = None,
        certificate: OptionalPath = None,
        key: OptionalPath = None,
    ) -> None:
        address = Address.parse(url, {"mqtt": 1883, "mqtts": 8883})
        topic = unquote(address.path).strip("/") or DEFAULT_TOPIC
        if (
            (set(topic) & set("+#") or set(url) & set("#?"))
            or topic[0] == "$"
            or not topic.isprintable()
        ):
            raise InputError(f"The topic for {address.name} must have no +, #, ? or leading $.")
        if password and address.user is None:
            raise InputError(
                f"{address.name} has a password but no user. Write user@ before its host."
            )
        tls_context = address.create_tls_context(ca, certificate, key)
        super().__init__(_MqttTransport(address, password or address.password, tls_context, topic))


class MqttSettings(NetworkOutputSettings):
    password_env: EnvironmentSecret | None = None

    def open_output(self) -> Mqtt:
        return Mqtt(
            self.url,
            password=self.password_env,
            ca=self.ca,
            certificate=self.certificate,
            key=self.key,
        )


class _MqttTransport(Transport):
    def __init__(
        self, address: Address, password: str | None, tls_context: ssl.SSLContext | None, topic: str
    ) -> None:
        self.name, self._address, self._password = address.name, address, password
        self._tls_context = tls_context
        self._events_topic, self._status_topic = f"{topic}/events", f"{topic}/status"
        self._connection: MqttConnection | None = None
        self._connection_changed = threading.Condition()
        self._logged_warnings: set[str] = set()
        self._problem: str | None = None
        self._closed = threading.Event()

    def start(self, report_problem: ProblemReporter) -> None:
        self._report_problem = report_problem
        threading.Thread(target=self._maintain_connection, daemon=True).start()

    def send(self, event: Event) -> None:
        with self._connection_changed:
            self._connection_changed.wait_for(lambda: self._connection or self._closed.is_set())
            connection = self._connection
        reason = connection.publish(self._events_topic, event.to_json()) if connection else None
        if reason is None:
            raise RetryableError(self._problem or _CONNECTION_LOST)
        if reason.is_failure:
            error_type = RetryableError if reason == "Quota exceeded" else EdgeOSRError
            raise error_type(
                f"the broker rejects the publish to TOPIC/events ({reason}); check its ACL and "
                "limits"
            )

    def close(self) -> None:
        self._closed.set()
        with self._connection_changed:
            connection = self._connection
            self._connection_changed.notify_all()
        if connection:
            # A clean DISCONNECT cancels the last will.
            self._publish_status(connection, "offline")
            connection.close()

    def _maintain_connection(self) -> None:
        """Connect and reconnect until the output is closed."""
        delay = _MIN_RECONNECT_SECONDS
        while not self._closed.is_set():
            try:
                connection = self._connect()
            except OSError as error:
                self._set_problem(describe_connection_error(error))
            else:
                if connection.was_accepted:
                    delay = _MIN_RECONNECT_SECONDS
                    self._serve_connection(connection)
                self._set_problem(connection.failure or _CONNECTION_LOST)
                connection.close()
            self._closed.wait(delay)
            delay = min(2 * delay, _MAX_RECONNECT_SECONDS)

    def _connect(self) -> "MqttConnection":
        """Try MQTT 5 first on every attempt, so that an outage causes no lasting downgrade."""
        from edgeosr.events.outputs.mqtt_connection import MqttConnection

        arguments = self._address, self._password, self._tls_context, self._status_topic
        connection = MqttConnection(*arguments, _KEEP_ALIVE_SECONDS, use_mqtt_5=True)
        if connection.may_lack_protocol_support and not self._closed.is_set():
            connection.close()
            connection = MqttConnection(*arguments, _KEEP_ALIVE_SECONDS, use_mqtt_5=False)
            if connection.was_accepted:
                self._warn_once(
                    "the broker refused MQTT 5, so this connection uses MQTT 3.1.1, which cannot "
                    "report a denied publish"
                )
        return connection

    def _serve_connection(self, connection: "MqttConnection") -> None:
        """Make `connection` available to `send` until it ends."""
        self._set_problem(None)
        self._publish_status(connection, "online")
        with self._connection_changed:
            is_closed = self._closed.is_set()
            self._connection = None if is_closed else connection
            self._connection_changed.notify_all()
        if is_closed:
            self._publish_status(connection, "offline")
            return
        if not connection.wait_until_disconnected(_LATE_WILL_SECONDS):
            if not self._closed.is_set():
                self._publish_status(connection, "online")
            connection.wait_until_disconnected()
        with self._connection_changed:
            self._connection = None

    def _publish_status(self, connection: "MqttConnection", status: str) -> None:
        reason = connection.publish(
            self._status_topic, status, retain=True, timeout=_STATUS_TIMEOUT_SECONDS
        )
        if reason is not None and reason.is_failure:
            self._warn_once(f"the broker rejects the publish to TOPIC/status ({reason})")

    def _set_problem(self, problem: str | None) -> None:
        self._problem = problem
        self._report_problem(problem)

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            log.warning("%s: %s.", self.name, message)
