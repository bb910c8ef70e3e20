"""The speed table as a image."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from speed.timing import Comparison


def draw_chart(rows: Sequence[Comparison], path: Path) -> None:
    rows = [row for row in rows if row.target][::-1]
    figure = Figure((10, 0.48 * len(rows) + 1), layout="constrained")
    axes, positions = figure.subplots(), range(len(rows))
    colors = ["#1f6fc4" if row.ratio >= row.target else "#d2600a" for row in rows]
    axes.barh(positions, [row.ratio for row in rows], 0.6, color=colors)
    axes.scatter([row.target for row in rows], positions, 300, "black", "|")
    for position, row in enumerate(rows):
        axes.text(1.06 * max(row.ratio, row.target), position, f"{row.ratio:.2f}x", va="center")
    names = [f"{row.operation}\nagainst {row.peer_name}".replace("`", "") for row in rows]
    axes.set_yticks(positions, names, fontsize=8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.25, 0.5, 1, 2, 5, 10, 20], [f"{tick:g}x" for tick in ticks])
    axes.set(
        xlim=(0.25, 40),
        xlabel="the peer's cost over ours; the mark is the target, and orange misses it",
    )
    axes.minorticks_off()
    figure.savefig(path, dpi=90)
