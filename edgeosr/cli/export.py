"""The `export` command."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from edgeosr.bundle.manifest import PRECISIONS, TARGETS, is_bundle
from edgeosr.cli.arguments import Commands, add_command, select_newest
from edgeosr.cli.own_model import add_own_model_options, build_model_input, has_model_options
from edgeosr.cli.terminal import suggest_command
from edgeosr.errors import InputError
from edgeosr.export.options import RULES, ExportOptions
from edgeosr.openset.threshold import DEFAULT_FALSE_REJECT
from edgeosr.progress import log
from edgeosr.train.run import RUN_FILE, Run, is_run


def add_commands(commands: Commands) -> None:
    defaults = ExportOptions()
    parser = add_command(commands, "export", export_model)
    parser.add_argument(
        "run",
        type=Path,
        nargs="?",
        metavar="RUN",
        help="or an .onnx file (default: the newest run)",
    )
    parser.add_argument(
        "--engine", choices=PRECISIONS, help="default: the fastest that is as accurate"
    )
    parser.add_argument(
        "--target", choices=TARGETS, default=defaults.target, help="for int8 (default: %(default)s)"
    )
    parser.add_argument("--out", type=Path, metavar="BUNDLE", help="default: RUN's name + .bundle")
    parser.add_argument(
        "--false-reject",
        type=float,
        metavar="RATE",
        help="the fraction of known items that may be rejected as unknown "
        f"(default: {DEFAULT_FALSE_REJECT}, or the rate that BUNDLE was calibrated for)",
    )
    parser.add_argument(
        "--rule",
        choices=RULES,
        default=defaults.rule,
        help="paper: a full Gaussian per class, with the chi-squared threshold",
    )
    parser.add_argument(
        "--standalone",
        action="store_true",
        help="write one ONNX file with the decision inside; RUN may be a bundle",
    )
    group = add_own_model_options(parser)
    group.add_argument("--size", type=int, help="its input side, unless the file fixes it")
    group.add_argument("--data", type=Path, help="one subdirectory of images per class")
    group.add_argument("--features", metavar="TENSOR", help="default: the last layer's input")


def export_model(args: argparse.Namespace) -> None:
    """Export a run, or your own ONNX classifier, as a bundle for the device."""
    options = ExportOptions(args.engine, args.target, args.false_reject, args.rule)
    source = args.run or select_newest(
        "run", RUN_FILE, list(filter(is_run, Path().iterdir())), "train"
    )
    has_onnx_options = args.data or args.held_out or args.features or args.size
    if not _is_onnx(source) and (has_onnx_options or has_model_options(args)):
        raise InputError(f"{source} is not an .onnx file. Remove the options that describe one.")
    if args.standalone:
        _export_standalone_file(args, source, options)
        return
    bundle = _export_bundle(args, source, args.out, options)
    log.info("Wrote %s. Copy that directory to the device.", bundle)
    suggest_command("run", "--source", 0, "--bundle", bundle)


def _is_onnx(source: Path) -> bool:
    return source.suffix.lower() == ".onnx"


def _export_bundle(
    args: argparse.Namespace, source: Path, output_path: Path | None, options: ExportOptions
) -> Path:
    if not _is_onnx(source):
        # Report an invalid directory before importing torch, which takes seconds.
        Run.read(source)
        from edgeosr.export.from_run import export_run

        return export_run(source, output_path, options)
    if not args.data:
        raise InputError(
            "Exporting an .onnx file requires class images. Set --data to their directory."
        )
    from edgeosr.export.from_onnx import export_onnx

    return export_onnx(
        source,
        args.data,
        output_path,
        model_input=build_model_input(args),
        held_out=args.held_out,
        features=args.features,
        options=options,
    )


def _export_standalone_file(args: argparse.Namespace, source: Path, options: ExportOptions) -> None:
    from edgeosr.export.standalone import (
        check_standalone_destination,
        check_standalone_preprocessing,
        export_standalone,
    )

    output_path = args.out or Path(f"{source.resolve().stem}.standalone.onnx")
    check_standalone_destination(output_path)
    if is_bundle(source):
        if options != ExportOptions():
            raise InputError(
                "A bundle keeps its precision, rate and rule. Export its run to change them."
            )
        export_standalone(source, output_path)
    else:
        if is_run(source):
            check_standalone_preprocessing(Run.read(source).preprocessing)
        if options.precision is None and options.target == "cpu":
            # Automatic selection could choose CPU INT8, which TensorRT cannot load.
            options = replace(options, precision="fp32")
        with tempfile.TemporaryDirectory() as temporary_directory:
            export_standalone(
                _export_bundle(args, source, Path(temporary_directory, "bundle"), options),
                output_path,
            )
        log.info("To include registered classes, export the bundle instead of %s.", source)
    log.info("Wrote %s. Its class names are in its metadata; see docs/standalone.md.", output_path)
