"""The `build`, `verify` and `doctor` commands."""

import argparse
from contextlib import closing
from functools import partial
from pathlib import Path

from edgeosr.bundle.stored_model import StoredModel
from edgeosr.cli import arguments
from edgeosr.cli.terminal import print_json, suggest_command
from edgeosr.engines.backends import open_engine
from edgeosr.engines.tensorrt.cache import open_tensorrt
from edgeosr.engines.verification import require_passed, verify_engine
from edgeosr.export import run_verification
from edgeosr.imaging.image_files import expand_image_paths
from edgeosr.openset.parity import PARITY_KEYS
from edgeosr.progress import log


def add_commands(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "build", build_plan)
    arguments.add_bundle_option(parser)
    parser.add_argument("--force", action="store_true", help="rebuild a cached plan")

    parser = arguments.add_command(commands, "verify", verify_bundle)
    parser.add_argument("paths", type=Path, nargs="*", metavar="PATH", help="images to compare on")
    parser.add_argument(
        "--run", type=Path, help="compare with its PyTorch model (default: the bundle's, if here)"
    )
    arguments.add_recognizer_options(parser)
    arguments.add_json_option(parser)

    arguments.add_json_option(arguments.add_command(commands, "doctor", print_diagnostics))


def build_plan(args: argparse.Namespace) -> None:
    """Build and verify the TensorRT plan for this machine's GPU."""
    bundle = arguments.resolve_bundle(args)
    with closing(open_tensorrt(StoredModel.read(bundle), rebuild=args.force)) as engine:
        log.info("The plan for %s is ready.", engine.name)
    suggest_command("run", "--source", 0, "--bundle", bundle)


def verify_bundle(args: argparse.Namespace) -> None:
    """Check that the selected engine reproduces the original model's outputs."""
    paths = expand_image_paths(args.paths)
    stored_model = StoredModel.read(arguments.resolve_bundle(args))
    run_directory = run_verification.find_source_run(stored_model, args.run)
    iter_crops = partial(
        run_verification.iter_verification_crops, stored_model, paths, run_directory
    )
    with closing(open_engine(stored_model, args.backend, args.threads)) as engine:
        log.info("Checking %s.", engine.name)
        reference = run_verification.load_reference_engine(run_directory) if run_directory else None
        checks = verify_engine(engine, stored_model, iter_crops, reference)
    if paths and len(checks) == 1:
        log.warning("The images were not compared: that requires a GPU backend or --run.")
    for check in checks:
        if args.json:
            record = {"check": check.title, "backend": engine.name, "passed": check.passed}
            print_json(record | PARITY_KEYS.encode(check.parity))
        else:
            print(f"{'passed' if check.passed else 'FAILED'}  {check.describe()}", flush=True)
    require_passed(checks, engine)


def print_diagnostics(args: argparse.Namespace) -> int:
    """Report versions, GPUs, cameras and package conflicts, with remedies."""
    from edgeosr.pipeline.diagnostics import FINDING_KEYS, run_diagnostics

    findings = run_diagnostics()
    for finding in findings:
        if args.json:
            print_json(FINDING_KEYS.encode(finding))
            continue
        print(f"{'PROBLEM' if finding.is_problem else '':<9}{finding.topic:<14}{finding.summary}")
        if finding.remedy:
            print(f"{'':<23}{finding.remedy}")
    return int(any(finding.is_problem for finding in findings))
