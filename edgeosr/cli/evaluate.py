"""The `eval` and `calibrate` commands."""

import argparse
from pathlib import Path

from edgeosr.cli.arguments import (
    Commands,
    add_command,
    add_json_option,
    add_recognizer_options,
    open_recognizer,
)
from edgeosr.cli.terminal import print_json
from edgeosr.openset.metrics import METRICS_KEYS
from edgeosr.progress import log
from edgeosr.recognition.evaluation import Evaluation, evaluate_dataset
from edgeosr.report.page import check_report_destination, write_report


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "eval", evaluate_bundle)
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="one subdirectory of images per class, or a YOLO, COCO or VOC dataset",
    )
    parser.add_argument(
        "--report",
        type=Path,
        nargs="?",
        const=Path("report.html"),
        metavar="FILE",
        help="also write a page with charts and the worst mistakes (default: %(const)s)",
    )
    add_recognizer_options(parser)
    add_json_option(parser)

    parser = add_command(commands, "calibrate", calibrate_threshold)
    parser.add_argument(
        "data", type=Path, nargs="?", metavar="DATA", help="site images, by class directory"
    )
    parser.add_argument(
        "--false-reject",
        type=float,
        metavar="RATE",
        help="the fraction of known items that may be rejected as unknown (default: unchanged)",
    )
    add_recognizer_options(parser, modifies_bundle=True)


def evaluate_bundle(args: argparse.Namespace) -> None:
    """Evaluate a bundle on new images. Directories that match no class count as unknown."""
    if args.report:
        check_report_destination(args.report)
    with open_recognizer(args) as recognizer:
        result = evaluate_dataset(recognizer, args.data)
        preprocessing = recognizer.manifest.preprocessing
        log.info("Measured with %s.", recognizer.backend)
    for note in result.generate_notes():
        log.warning("%s", note)
    if args.json:
        print_json(_encode_evaluation(result))
    else:
        for name, value in result.format_metrics().items():
            print(f"{name:<21}{value}")
    if args.report:
        title = f"{recognizer.bundle.name} on {args.data.resolve().name}"
        write_report(args.report, title, result, preprocessing)
        log.info("Wrote %s. Open it in a browser.", args.report)


def _encode_evaluation(result: Evaluation) -> dict[str, object]:
    record = METRICS_KEYS.encode(result.metrics) | {
        "promised_false_reject_rate": result.calibration.false_reject,
        "false_reject_interval": result.false_reject_interval,
    }
    if result.missed_images is not None:
        record["images_without_items"] = len(result.missed_images)
    if localization := result.localization:
        record["localization"] = {
            "recall": localization.recall,
            "precision": localization.precision,
            "labeled_boxes": localization.labeled_count,
            "located_boxes": localization.located_count,
            "matched_boxes": localization.matched_count,
        }
    return record


def calibrate_threshold(args: argparse.Namespace) -> None:
    """Change the false-reject rate, or recalibrate the threshold on images from the site."""
    with open_recognizer(args) as recognizer:
        previous_threshold = recognizer.calibration.threshold
        calibration = recognizer.calibrate(args.data, false_reject=args.false_reject)
    log.info("%s", calibration.describe())
    log.info(
        "It changed from %.3f to %.3f. `edgeosr classes undo` reverts that.",
        previous_threshold,
        calibration.threshold,
    )
