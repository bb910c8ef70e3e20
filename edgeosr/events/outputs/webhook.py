"""Events as HTTP requests."""

import base64
import http.client
import ssl
import urllib.request
from urllib.error import HTTPError, URLError

from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.events.event import Event
from edgeosr.events.outputs.addresses import Address, OptionalPath, describe_connection_error
from edgeosr.events.outputs.dispatcher import Output
from edgeosr.events.outputs.settings import EnvironmentSecret, NetworkOutputSettings
from edgeosr.events.outputs.transport import RetryableError, Transport

_TIMEOUT_SECONDS = 10
_RETRYABLE_STATUS_CODES = (408, 429, 502, 503, 504)


class Webhook(Output):
    """POSTs each event as JSON.

    Args:
        url: An http or https URL. Credentials in it are sent as basic authentication.
        token: Sent as a bearer token.
        ca: The CA certificate that signed the receiver's, if it is not in the system's store.
        certificate: The client certificate, if the receiver requires one.
        key: The private key of `certificate`.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        ca: OptionalPath = None,
        certificate: OptionalPath = None,
        key: OptionalPath = None,
    ) -> None:
        address = Address.parse(url, {"http": 80, "https": 443})
        tls_context = address.create_tls_context(ca, certificate, key)
        super().__init__(_WebhookTransport(address, token, tls_context))


class WebhookSettings(NetworkOutputSettings):
    token_env: EnvironmentSecret | None = None

    def open_output(self) -> Webhook:
        return Webhook(
            self.url, token=self.token_env, ca=self.ca, certificate=self.certificate, key=self.key
        )


class _WebhookTransport(Transport):
    def __init__(
        self, address: Address, token: str | None, tls_context: ssl.SSLContext | None
    ) -> None:
        self.name, self._url = address.name, address.url_without_credentials
        self._headers = {"Content-Type": "application/json"}
        if token:
            if not (token.isascii() and token.isprintable()):
                raise InputError(f"The token for {address.name} must be one line of ASCII.")
            self._headers["Authorization"] = f"Bearer {token}"
        elif address.user is not None:
            credentials = f"{address.user}:{address.password or ''}".encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        https_handler = urllib.request.HTTPSHandler(context=tls_context)
        self._opener = urllib.request.build_opener(https_handler, _NoRedirectHandler)

    def send(self, event: Event) -> None:
        request = urllib.request.Request(self._url, event.to_json().encode(), self._headers)
        try:
            self._opener.open(request, timeout=_TIMEOUT_SECONDS).close()
        except HTTPError as response:
            response.close()
            is_retryable = response.code in _RETRYABLE_STATUS_CODES
            error_type = RetryableError if is_retryable else EdgeOSRError
            raise error_type(f"it responded with HTTP status {response.code}") from None
        except (OSError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            raise RetryableError(describe_connection_error(cause)) from None


class _NoRedirectHandler(urllib.request.HTTPRedirectHandler):
    """Follows no redirect, which would drop the body and could leak credentials to another host."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None
