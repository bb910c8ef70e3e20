"""Normalization and lookup of class, region and source names."""

import unicodedata
from collections.abc import Iterable

from edgeosr.errors import InputError

MAX_NAME_LENGTH = 200


def get_name_key(name: str) -> str:
    """Return a comparison key that ignores case, surrounding whitespace and Unicode form."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def normalize_name(name: str, kind: str) -> str:
    """Return `name` stripped and in NFC form, or raise `InputError` if it cannot be stored.

    Args:
        name: The name as entered.
        kind: "class", "region" or "source", for the error message.
    """
    name = unicodedata.normalize("NFC", name.strip())
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"A {kind} name needs 1 to {MAX_NAME_LENGTH} characters; got {len(name)}.")
    return require_printable_name(name, kind)


def require_printable_name(name: str, kind: str) -> str:
    """Return `name`, or raise `InputError` if it has a control character or a surrogate."""
    if not name.isprintable() and {"Cc", "Cs"} & set(map(unicodedata.category, name)):
        raise InputError(f"The {kind} name {name!r} has unprintable characters; choose another.")
    return name


def normalize_class_name(name: str) -> str:
    """Return `normalize_name(name, "class")`, and reject the reserved name "unknown"."""
    name = normalize_name(name, "class")
    if get_name_key(name) == "unknown":
        raise InputError(
            f"{name!r} cannot be a class, because it is reserved for items of no known class. "
            "Rename it or leave it out; no images of unknown items are needed."
        )
    return name


def find_name(name: str, stored_names: Iterable[str]) -> str | None:
    """Return the element of `stored_names` that has the same key as `name`, or None."""
    key = get_name_key(name)
    return next(
        (stored_name for stored_name in stored_names if get_name_key(stored_name) == key), None
    )
