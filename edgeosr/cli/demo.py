"""The `demo` command."""

import argparse
from pathlib import Path

from edgeosr.cli.arguments import Commands, add_command
from edgeosr.cli.terminal import suggest_command
from edgeosr.progress import log


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "demo", run_demo)
    parser.add_argument("--out", type=Path, default=Path("demo"), help="default: %(default)s")


def run_demo(args: argparse.Namespace) -> None:
    """Train, count parts and register one on a rendered belt. It needs no images."""
    from edgeosr.demo import scenario
    from edgeosr.demo.parts import SHAPES

    result = scenario.run_demo(args.out)
    belt_passes = result.before, result.after
    print(f"\n{'':<16}{'before registering':>20}{'after registering':>20}")
    print(f"{'part':<16}" + f"{'true':>11}{'counted':>9}" * len(belt_passes))
    rows = {
        part: [(entry.true_counts[part], entry.totals[part]) for entry in belt_passes]
        for part in SHAPES
    }
    rows["unknown"] = [(0, entry.totals[None]) for entry in belt_passes]
    rows["all"] = [(entry.true_counts.total(), entry.totals.total()) for entry in belt_passes]
    for name, counts in rows.items():
        print(f"{name:<16}" + "".join(f"{true:>11}{counted:>9}" for true, counted in counts))
    print(f"\nThe {scenario.NEW_PART} was never trained on. It was registered between the passes,")
    print(f"from {result.registered_view_count} views, in {result.registration_seconds:.1f} s.")
    print(f"The loop ran at {result.after.fps:.0f} frames a second, writing the video too.")
    print(f"The whole demo took {result.total_seconds:.0f} s.\n", flush=True)
    log.info("Wrote %s and %s.", result.annotated_video_path, result.image_path)
    suggest_command("run", "--source", result.belt_video_path, "--bundle", result.bundle)
