"""The `edgeosr` logger, progress bars, and formatting for messages."""

import logging
from collections.abc import Iterable, Sequence
from typing import TypeVar

log = logging.getLogger("edgeosr")

_Item = TypeVar("_Item")


def show_progress(items: Iterable[_Item], label: str, total: int | None = None) -> Iterable[_Item]:
    """Wrap `items` in a progress bar that appears on a terminal after 0.5 s, at log level INFO."""
    if not log.isEnabledFor(logging.INFO):
        return items
    from tqdm import tqdm

    return tqdm(items, desc=label, total=total, leave=False, delay=0.5, disable=None)


def format_names(names: Sequence[str], max_count: int = 5) -> str:
    """Return up to `max_count` quoted `names`, such as "'a', 'b' and 3 more"."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(repr, names[:max_count])) + remainder


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural `noun`, such as "1 image" or "3 classes"."""
    suffix = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{suffix}"
