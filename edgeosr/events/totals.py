"""The number of items of each class, counted from events."""

from collections import Counter
from collections.abc import Iterable

from edgeosr.events.event import Event

# The labels of this many tracks are retained, in case a "changed" event corrects one.
_MAX_TRACK_COUNT = 10_000


class ItemTotals:
    """Counts items by class. An instance is not thread-safe.

    Each "arrived" event is one item. A "changed" event moves the count of its track to the new
    label; without a locator, it is the next item.
    """

    def __init__(self) -> None:
        self._counts: Counter[str | None] = Counter()
        self._track_labels: dict[tuple[str | None, str, int], str | None] = {}

    @property
    def counts(self) -> Counter[str | None]:
        """A copy of the number of items for each label. The key None is for unknown items."""
        return +self._counts

    def add_events(self, events: Iterable[Event]) -> None:
        """Count `events`, which must be in the order in which they were emitted."""
        for event in events:
            if event.type not in ("arrived", "changed"):
                continue
            self._counts[event.label] += 1
            if event.track_id is None:
                continue
            key = event.device, event.source, event.track_id
            if event.type == "changed" and key in self._track_labels:
                self._counts[self._track_labels.pop(key)] -= 1
            self._track_labels[key] = event.label
            if len(self._track_labels) > _MAX_TRACK_COUNT:
                del self._track_labels[next(iter(self._track_labels))]
