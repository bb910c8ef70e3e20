"""The recognition benchmark: each preset beside the best peer, on sets of different kinds.

This reads the test images: use it to report, never to choose a setting.
"""

from pathlib import Path

from edgeosr.openset.threshold import compute_wilson_interval
from edgeosr.train.presets import PRESETS
from papers import experiment
from papers.experiment import Scores
from recognition.peer import measure_peer
from recognition.product import measure_preset
from recognition.sets import DATASETS, prepare_trial

METHODS = ("peer", *PRESETS)
HEADER = (
    *("set", "method", "AUROC", "error against the peer's", "pytorch-ood on our features"),
    *("macro-F1", "accuracy", "false rejects at 5%", "at 1%", "train + export"),
)


def measure_method(name: str, method: str, data: Path, work_directory: Path) -> Scores:
    def measure(_: int, weights: Path) -> Scores:
        trial = prepare_trial(name, data, work_directory)
        if method == "peer":
            return measure_peer(trial, weights)
        return measure_preset(trial, method, weights)

    return experiment.run_trials(work_directory / name / method, 1, measure)[0]


def format_cells(scores: Scores, peer: Scores | None) -> list[str]:
    auroc, f1, accuracy = (f"{scores[name]:.3f}" for name in ("AUROC", "macro-F1", "accuracy"))
    if scores is peer:
        return [auroc, "", "", f1, accuracy, "", "", ""]
    ratio = f"{(1 - scores['AUROC']) / max(1 - peer['AUROC'], 1e-3):.2f}x" if peer else ""
    low, high = compute_wilson_interval(scores["rejects at 5%"], int(scores["known photos"]))
    rejects = f"{scores['rejects at 5%']:.1%} ({100 * low:.1f}-{100 * high:.1f})"
    duration = f"{scores['seconds'] / 60:.1f} min on {scores['cores']}"
    strict_rejects = f"{scores['rejects at 1%']:.1%}"
    return [
        auroc,
        ratio,
        f"{scores['detectors']:.3f}",
        f1,
        accuracy,
        rejects,
        strict_rejects,
        duration,
    ]


def main() -> None:
    parser = experiment.create_parser(__doc__)
    parser.add_argument(
        "--sets", nargs="+", choices=DATASETS, default=list(DATASETS), metavar="SET"
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    args = parser.parse_args()
    rows, work_directory = [], args.work / "recognition"
    for name in args.sets:
        scores_by_method = {
            method: measure_method(name, method, args.data, work_directory)
            for method in args.methods
        }
        rows += [
            [name, method, *format_cells(scores, scores_by_method.get("peer"))]
            for method, scores in scores_by_method.items()
        ]
    experiment.print_table(HEADER, rows)


if __name__ == "__main__":
    experiment.run_script(main)
