"""Time every path that users call beside its peer. Run it on a quiet machine, with calib/ on
PYTHONPATH, after calib/benchmark.py has trained on the set grocery-0. `make bench` does both.
"""

import compileall
from pathlib import Path

import edgeosr
from papers import experiment
from speed import chart, commands, frames, scale, streams
from speed.inputs import Inputs
from speed.timing import Comparison

PARTS = {
    "frame": frames.measure_frame,
    "stream": frames.measure_batch,
    "video": streams.measure_moving_scene,
    "still": streams.measure_static_scene,
    "photos": commands.measure_large_images,
    "start": commands.measure_startup,
    "register": commands.measure_registration,
    "classes": frames.measure_many_classes,
    "train": commands.measure_training,
    "console": streams.measure_console_and_mqtt,
    "accurate": frames.measure_accurate_preset,
    "many-photos": scale.measure_many_images,
    "inbox": scale.measure_full_inbox,
    "4k": scale.measure_large_frames,
}


def format_cells(row: Comparison) -> list[str]:
    target = (
        f"{row.target:.3g}x{'' if row.ratio >= row.target else ', **missed**'}"
        if row.target
        else ""
    )
    ours, peer = (
        f"{value:.{0 if value > 99 else 2}f} {row.unit}" for value in (row.ours, row.peer)
    )
    return [row.operation, row.peer_name, ours, peer, f"{row.ratio:.2f}x", target]


def main() -> None:
    parser = experiment.create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--chart", type=Path, metavar="PNG")
    args = parser.parse_args()
    # As pip leaves an install, and as the peers' libraries are.
    compileall.compile_dir(edgeosr.__path__[0], quiet=1)
    inputs = Inputs(args.data, args.work)
    rows = [row for part in args.parts for row in PARTS[part](inputs)]
    header = ["path", "peer", "ours", "the peer's", "peer / ours", "target"]
    experiment.print_table(header, map(format_cells, rows))
    if args.chart:
        chart.draw_chart(rows, args.chart)


if __name__ == "__main__":
    # Not through `experiment.run`, whose memory settings neither a user nor a peer would have.
    main()
