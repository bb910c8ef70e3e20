"""Access control: bearer token, host and origin checks, size limits and security headers."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_IMAGE_BYTES = 32 * 2**20
HEALTH_PATH, PREDICT_PATH = "/api/health", "/api/predict"

_MAX_JSON_BYTES = 2**18
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class SecurityMiddleware:
    """ASGI middleware. The token is a header, not a cookie, which rules out CSRF."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        rejection = self._check_request(scope["path"], Headers(scope=scope))
        app = JSONResponse({"detail": rejection[1]}, rejection[0]) if rejection else self._app
        await app(scope, receive, send_with_security_headers)

    def _check_request(self, path: str, headers: Headers) -> tuple[int, str] | None:
        """Return the status code and message of a rejection, or None to accept the request."""
        host, origin = headers.get("host", ""), headers.get("origin")
        # Prevent DNS rebinding: a site that resolves its name to 127.0.0.1 would be same-origin.
        if not self._token and not is_loopback(_parse_host_name(host)):
            return 403, "Open the console as localhost. Any other name needs a token."
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        is_api = path.startswith("/api/")
        if (is_cross_site and is_api) or origin not in (None, f"http://{host}", f"https://{host}"):
            return 403, "Cross-origin requests are not allowed."
        if self._token and is_api and path != HEALTH_PATH:
            authorization = headers.get("authorization", "").encode()
            if not hmac.compare_digest(authorization, f"Bearer {self._token}".encode()):
                return 401, "Send the console's token as Authorization: Bearer TOKEN."
        max_bytes = MAX_IMAGE_BYTES if path == PREDICT_PATH else _MAX_JSON_BYTES
        if "transfer-encoding" in headers:
            return 411, "Send the request with a Content-Length."
        if int(headers.get("content-length", 0)) > max_bytes:
            return 413, f"The request is larger than {max_bytes // 1024:,} KB. Send a smaller one."
        return None


def _parse_host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
