"""The terminal output of the `run` command."""

from collections import Counter

from edgeosr.cli.terminal import describe_event, print_json
from edgeosr.pipeline.scenes import Scene
from edgeosr.pipeline.statistics import UNKNOWN_RATE_WINDOW, RunStatistics
from edgeosr.progress import format_count, log

# The warning needs a full window while running, but only this many decisions in the summary.
_MIN_SUMMARY_DECISIONS = 30
_MAX_UNKNOWN_FRACTION = 0.9


class RunLog:
    """Prints a JSON line for each decision or a text line for each event, and a summary."""

    def __init__(
        self,
        statistics: RunStatistics,
        *,
        prints_json: bool,
        prints_events: bool,
        prints_source_names: bool,
    ) -> None:
        self._statistics, self._prints_json = statistics, prints_json
        self._prints_events, self._prints_source_names = prints_events, prints_source_names
        self._has_warned = False

    def print_scene(self, scene: Scene) -> None:
        self._warn_if_mostly_unknown(UNKNOWN_RATE_WINDOW)
        if self._prints_json:
            for record in scene.to_json_records():
                print_json(record)
        elif self._prints_events:
            for event in scene.events:
                print(describe_event(event, self._prints_source_names), flush=True)

    def print_summary(self) -> None:
        self._warn_if_mostly_unknown(_MIN_SUMMARY_DECISIONS)
        state_counts = sorted(self._statistics.get_state_counts().items())
        log.info(
            "%s at %.0f a second: %s; %s.",
            format_count(self._statistics.frame_count, "frame"),
            self._statistics.fps,
            ", ".join(f"{count:,} {state}" for state, count in state_counts),
            format_count(self._statistics.event_count, "event"),
        )
        if self._statistics.has_locator:
            log.info("%s", _describe_totals(self._statistics.get_totals()))

    def _warn_if_mostly_unknown(self, min_decisions: int) -> None:
        if self._has_warned:
            return
        unknown_count, total_count = self._statistics.count_recent_unknowns()
        if total_count >= min_decisions and unknown_count > _MAX_UNKNOWN_FRACTION * total_count:
            self._has_warned = True
            log.warning(
                "Nearly everything is unknown. If that is the background, run `edgeosr empty "
                "learn`. If those are known items, this camera or lighting is new to the bundle: "
                "collect images with `edgeosr capture NAME --into site`, then run "
                "`edgeosr calibrate site`."
            )


def _describe_totals(totals: Counter[str | None]) -> str:
    labels = sorted(totals, key=lambda label: (label is None, -totals[label], label))
    counts = ", ".join(f"{totals[label]:,} {label or 'unknown'}" for label in labels)
    return f"Counted {format_count(totals.total(), 'item')}{counts and ': '}{counts}."
