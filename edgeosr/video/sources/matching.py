"""Source names, and matching the different spellings of one source."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from edgeosr.urls import redact_url


def is_gstreamer_pipeline(location: str) -> bool:
    return " ! " in location and "appsink" in location


def get_source_name(location: str) -> str:
    """Return the default name of the source at `location`, without credentials.

    The redacted part may be all that distinguishes two cameras, so a four-digit hash replaces it.
    """
    if is_gstreamer_pipeline(location):
        prefix, hashed_part = location.split()[0], location
    elif "://" in location:
        if re.search(r"~[0-9a-f]{4}$", location) and redact_url(location) == location:
            # `location` is already a name, as `regions list` and events show it.
            return location
        prefix, hashed_part = redact_url(location), location.rpartition("@")[2].split("://")[-1]
    else:
        return location
    return f"{prefix}~{hashlib.sha256(os.fsencode(hashed_part)).hexdigest()[:4]}"


def find_source_key(source_name: str, stored_names: Iterable[str]) -> str | None:
    """Return the element of `stored_names` that denotes the same source as `source_name`.

    The first of these rules that matches decides:

    1. The names are equal.
    2. They denote one camera, or resolve to one path from the working directory.
    3. The stored name is a relative path that does not exist in the working directory, and the
       source's absolute path ends with it. A bundle does not record the directory in which a name
       was stored. The longest such name wins.

    Args:
        source_name: A source as `get_source_name` returns it, without credentials.
        stored_names: The candidates, such as the keys of `Revision.regions`.

    Returns:
        The matching name as it is stored, or None.
    """
    candidates = list(stored_names)
    if source_name in candidates:
        return source_name
    identity = _resolve_identity(source_name)
    for candidate in candidates:
        if _resolve_identity(candidate) == identity:
            return candidate
    if not isinstance(identity, Path) or not os.path.exists(source_name):  # noqa: PTH110
        return None
    absolute_paths = identity, _normalize_path(os.path.abspath(source_name))  # noqa: PTH100
    suffix_lengths = {
        candidate: len(suffix)
        for candidate in candidates
        if (suffix := _get_relative_suffix(candidate))
        and any(path.parts[-len(suffix) :] == suffix for path in absolute_paths)
    }
    return max(suffix_lengths, key=suffix_lengths.__getitem__, default=None)


def _resolve_identity(name: str) -> str | Path:
    """Return the canonical name of a camera or URL, or else the resolved path."""
    if "://" in name or "\0" in name:
        return name
    if match := re.fullmatch(r"picamera(?::(\d{1,2}))?", name):
        return f"picamera:{int(match[1] or 0)}"
    resolved = os.path.realpath(name)
    if match := re.fullmatch(r"(\d{1,10})", name) or re.fullmatch(r"/dev/video(\d+)", resolved):
        return f"camera:{int(match[1])}"
    return _normalize_path(resolved)


def _get_relative_suffix(name: str) -> tuple[str, ...]:
    """Return the components of a relative path that does not exist here; otherwise `()`."""
    path = _normalize_path(name)
    # Unlike Path.exists, os.path.exists raises no error for an overlong or inaccessible path.
    if path.is_absolute() or os.path.exists(name):  # noqa: PTH110
        return ()
    if not isinstance(_resolve_identity(name), Path):
        return ()
    return tuple(part for part in path.parts if part != os.pardir)


def _normalize_path(path: str) -> Path:
    # Stored names are in NFC, and file names may be in NFD.
    return Path(unicodedata.normalize("NFC", os.path.normpath(path)))
