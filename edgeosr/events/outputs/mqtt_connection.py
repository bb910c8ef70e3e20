"""One connection to an MQTT broker, with blocking calls that return its reason codes."""

import ssl
import threading
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from edgeosr.events.outputs.addresses import Address

_QOS_AT_LEAST_ONCE = 1
_DISCONNECT_TIMEOUT_SECONDS = 1


class MqttConnection:
    """Connects and waits for the CONNACK. It never reconnects; the caller must `close` it.

    Args:
        address: The broker and the user name.
        password: The user's password.
        tls_context: None for plain TCP.
        will_topic: Receives a retained "offline" as the last will.
        keep_alive_seconds: Also the timeout for the CONNACK.
        use_mqtt_5: False selects MQTT 3.1.1.

    Attributes:
        failure: Why the broker refused or ended the connection, if it sent a reason.

    Raises:
        OSError: The TCP connection or the TLS handshake failed.
    """

    def __init__(
        self,
        address: Address,
        password: str | None,
        tls_context: ssl.SSLContext | None,
        will_topic: str,
        keep_alive_seconds: int,
        *,
        use_mqtt_5: bool,
    ) -> None:
        self.failure: str | None = None
        self._state_changed = threading.Condition()
        self._connack_reason: ReasonCode | None = None
        self._puback_reasons: dict[int, ReasonCode] = {}
        self._is_disconnected = False
        protocol = MQTTProtocolVersion.MQTTv5 if use_mqtt_5 else MQTTProtocolVersion.MQTTv311
        client = Client(CallbackAPIVersion.VERSION2, protocol=protocol, reconnect_on_failure=False)
        self._client = client
        if address.user is not None:
            client.username_pw_set(address.user, password)
        if tls_context:
            client.tls_set_context(tls_context)
        client.will_set(will_topic, "offline", _QOS_AT_LEAST_ONCE, retain=True)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_publish = self._on_publish
        client.connect(address.host, address.port, keep_alive_seconds)
        client.loop_start()
        with self._state_changed:
            self._state_changed.wait_for(
                lambda: self._connack_reason is not None or self._is_disconnected,
                keep_alive_seconds,
            )

    @property
    def was_accepted(self) -> bool:
        return self._connack_reason is not None and not self._connack_reason.is_failure

    @property
    def may_lack_protocol_support(self) -> bool:
        """Whether the broker refused the protocol version or, as some do, sent no CONNACK."""
        reason = self._connack_reason
        return reason is None or reason == "Unsupported protocol version"

    def publish(
        self, topic: str, payload: str, *, retain: bool = False, timeout: float | None = None
    ) -> ReasonCode | None:
        """Publish at QoS 1 and wait for the PUBACK.

        Returns:
            The PUBACK's reason code, or None after a disconnection or `timeout` seconds.
        """
        message_id = self._client.publish(topic, payload, _QOS_AT_LEAST_ONCE, retain).mid
        with self._state_changed:
            self._state_changed.wait_for(
                lambda: message_id in self._puback_reasons or self._is_disconnected, timeout
            )
            return self._puback_reasons.pop(message_id, None)

    def wait_until_disconnected(self, timeout: float | None = None) -> bool:
        """Return True once the connection has ended, or False after `timeout` seconds."""
        with self._state_changed:
            return self._state_changed.wait_for(lambda: self._is_disconnected, timeout)

    def close(self) -> None:
        """Send DISCONNECT, which ends the client's thread, and unblock every waiting call."""
        self._client.disconnect()
        self.wait_until_disconnected(_DISCONNECT_TIMEOUT_SECONDS)
        self._mark_disconnected()
        # paho closes its socket pair only in its finalizer, which a reference cycle would delay.
        self._client.on_connect = self._client.on_disconnect = self._client.on_publish = None

    def _mark_disconnected(self) -> None:
        with self._state_changed:
            self._is_disconnected = True
            self._state_changed.notify_all()

    def _on_connect(self, client: Any, data: Any, flags: Any, reason: ReasonCode, _: Any) -> None:
        with self._state_changed:
            if reason.is_failure:
                self.failure = (
                    f"the broker refused the connection ({reason}); check the user and password"
                )
            self._connack_reason = reason
            self._state_changed.notify_all()

    def _on_disconnect(self, client: Any, data: Any, flags: Any, reason: Any, _: Any) -> None:
        if flags.is_disconnect_packet_from_server and reason.is_failure:
            self.failure = f"the broker closed the connection ({reason}); reconnecting"
        self._mark_disconnected()

    def _on_publish(self, client: Any, data: Any, message_id: int, reason: Any, _: Any) -> None:
        with self._state_changed:
            self._puback_reasons[message_id] = reason
            self._state_changed.notify_all()
