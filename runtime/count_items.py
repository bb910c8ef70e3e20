"""Count the items that pass a camera, with one event for each."""

import argparse

from edgeosr import Callback, Event, ItemTotals, Recognizer, Source, watch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bundle")
parser.add_argument("source", help="a camera's number, a video, a directory or a URL")
args = parser.parse_args()
totals = ItemTotals()


def count_event(event: Event) -> None:
    """Count `event`. This runs in the output's thread, so it does not block the loop."""
    totals.add_events([event])
    if event.type in ("arrived", "changed"):
        print({label or "unknown": count for label, count in totals.counts.items()})


with (
    Recognizer.open(args.bundle) as recognizer,
    Source(args.source) as source,
    Callback(count_event) as counter,
):
    for _ in watch(recognizer, source, outputs=[counter]):
        pass
