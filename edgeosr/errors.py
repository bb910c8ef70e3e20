"""Exceptions whose messages are shown to users."""


class EdgeOSRError(Exception):
    """An error whose one-line message states the cause and the remedy."""


class InputError(EdgeOSRError, ValueError):
    """An invalid image, frame, array, name or option."""


def get_first_line(cause: object) -> str:
    """Return the first line of `cause` without a final period, to embed in an error message."""
    return str(cause).strip().partition("\n")[0].rstrip(". ")
