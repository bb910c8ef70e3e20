"""A receiver's URL and TLS settings. No message in this module includes credentials."""

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from edgeosr.errors import InputError
from edgeosr.urls import redact_url

OptionalPath = str | os.PathLike[str] | None

# OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.
_NAME_MISMATCH_CODES = (62, 64)


@dataclass(frozen=True)
class Address:
    """A parsed URL. `name` is its redacted form, for messages."""

    name: str
    host: str
    port: int
    is_secure: bool
    path: str = field(repr=False)
    url_without_credentials: str = field(repr=False)
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, url: str, default_ports: Mapping[str, int]) -> "Address":
        """Parse `url`, whose scheme must be in `default_ports`. A TLS scheme ends in "s"."""
        try:
            parts = urlsplit(url)
            port = parts.port or default_ports[parts.scheme]
            # An "@" in the fragment ends a password that contains an unescaped "#".
            if not (parts.hostname and parts.scheme in default_ports) or "@" in parts.fragment:
                raise ValueError
            # A host name with an empty label would otherwise fail in the dispatcher's thread.
            parts.hostname.encode("idna")
            if not url.isascii() or not url.isprintable() or " " in url:
                raise ValueError
        except (KeyError, ValueError):
            raise InputError(
                f"The URL {redact_url(url)} must have the form {min(default_ports)}://user:password"
                "@host:port/path. Percent-encode special characters, such as %23 for #."
            ) from None
        user, password = (part and unquote(part) for part in (parts.username, parts.password))
        url_without_credentials = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        is_secure = parts.scheme.endswith("s")
        return cls(
            redact_url(url),
            parts.hostname,
            port,
            is_secure,
            parts.path,
            url_without_credentials,
            user,
            password,
        )

    def create_tls_context(
        self, ca: OptionalPath, certificate: OptionalPath, key: OptionalPath
    ) -> ssl.SSLContext | None:
        """Return a context that verifies the certificate and host name; None without TLS."""
        if not self.is_secure:
            if ca or certificate or key:
                raise InputError(
                    f"ca, certificate and key require TLS, which {self.name} does not use. "
                    "Use https:// or mqtts://."
                )
            return None
        try:
            context = ssl.create_default_context(cafile=ca)
            # Python 3.13 also requires X.509 extensions, such as keyUsage, that certificates from
            # plain `openssl req` lack. The chain, validity period and host name are still verified.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if certificate or key:
                context.load_cert_chain(certificate or "", key, password="")
        except OSError as error:
            file_names = ", ".join(str(path) for path in (ca, certificate, key) if path)
            raise InputError(
                f"Cannot use {file_names} for {self.name}: {error.strerror}. Use PEM files, "
                "and a key without a passphrase."
            ) from error
        return context


def describe_connection_error(error: object) -> str:
    """Return the cause of a connection failure, without any part of the URL."""
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _NAME_MISMATCH_CODES:
            return (
                "its certificate is not trusted for this host; use the certificate's host name "
                "in the URL, or add this host to its subjectAltName"
            )
        return f"its certificate is not trusted ({error.verify_message}); set ca to its CA"
    return getattr(error, "strerror", None) or f"no response ({type(error).__name__})"
