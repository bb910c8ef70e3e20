"""Redaction of URLs for logs and messages."""

import re


def redact_url(url: str) -> str:
    """Return only the scheme, host and port of `url`. The path can also contain credentials."""
    scheme, separator, rest = url.partition("://")
    if not separator or not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*", scheme):
        return "..."
    authority, tail = re.split(r"[/?#]|$", rest + "/", maxsplit=1)
    # A later "@" may end a password that contains a slash, so the host is ambiguous.
    return f"{scheme}://{'...' if '@' in tail else authority.rpartition('@')[2]}"
