"""A resumable experiment: its command line, its stored results and its table."""

import argparse
import json
import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

from edgeosr.errors import EdgeOSRError
from edgeosr.files import write_atomically
from edgeosr.progress import log
from edgeosr.train.memory import retain_freed_memory

Scores = dict[str, float]


def create_parser(
    description: str | None,
    *,
    trials: int = 0,
    full: str = "",
    data: str = "the datasets' directory; see calib/README.md",
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help=data)
    parser.add_argument(
        "--work", type=Path, default=Path("experiments"), help="directory for cached results"
    )
    if trials:
        parser.add_argument("--trials", type=int, default=trials, help="default: %(default)s")
    if full:
        parser.add_argument("--full", action="store_true", help=full)
    return parser


def run_script(main: Callable[[], None]) -> None:
    """Call `main` with logging configured, and exit with a message on an expected error."""
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        with retain_freed_memory():
            main()
    except (EdgeOSRError, FileNotFoundError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Run the same command again to resume.")


def run_trials(stem: Path, count: int, measure: Callable[[int, Path], Scores]) -> list[Scores]:
    """Return the scores of `count` trials; call `measure(trial, checkpoint)` for uncached ones."""
    trial_scores = []
    for trial in range(count):
        scores_path = stem.with_name(f"{stem.name}-{trial}.json")
        if not scores_path.exists():
            scores = measure(trial, scores_path.with_suffix(".safetensors"))
            with write_atomically(scores_path) as temporary_path:
                temporary_path.write_text(json.dumps(scores, indent=2))
            log.info("%s is done.", scores_path.stem)
        trial_scores.append(json.loads(scores_path.read_text()))
    return trial_scores


def get_column(results: Iterable[Scores], name: str) -> np.ndarray:
    return np.array([trial[name] for trial in results])


def format_mean_and_std(values: np.ndarray, digits: int) -> str:
    std_text = f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{std_text}"


def is_significant(gains: np.ndarray) -> bool:
    """Return whether the paired differences `gains` pass a t-test at the 5% level."""
    return len(gains) > 1 and gains.std() > 0 and stats.ttest_1samp(gains, 0).pvalue < 0.05


def format_difference(gains: np.ndarray, digits: int) -> str:
    suffix = "" if is_significant(gains) else ", within the noise"
    return f"{'+' if gains.mean() >= 0 else ''}{format_mean_and_std(gains, digits)}{suffix}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cells), "|")


def print_comparison(
    work_directory: Path,
    count: int,
    measure: Callable[[str, int, Path], Scores],
    paper: dict[str, float],
) -> None:
    """Measure the accuracy with each of two sets of losses, and print it beside the paper's."""
    results = {
        losses: run_trials(work_directory / losses, count, partial(measure, losses))
        for losses in paper
    }
    baseline, treatment = results.values()
    rows = [
        [
            losses,
            f"{paper[losses]:.2f}",
            *(format_mean_and_std(get_column(trial_scores, metric), 2) for metric in baseline[0]),
        ]
        for losses, trial_scores in results.items()
    ]
    gains = (
        format_difference(get_column(treatment, test) - get_column(baseline, test), 2)
        for test in baseline[0]
    )
    published_gain = np.diff(list(paper.values()))[0]
    print_table(
        ["losses", "paper", *baseline[0]], [*rows, ["difference", f"{published_gain:+.2f}", *gains]]
    )
