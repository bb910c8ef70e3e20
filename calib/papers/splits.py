"""Which classes are known, and DATA directories that hold only those."""

import json
from collections.abc import Iterable
from pathlib import Path

from edgeosr.imaging.image_files import list_images


def read_known_classes(data: Path, name: str, trial: int) -> list[str]:
    trials = json.loads((data / "splits.json").read_text())[name]
    return sorted(trials[trial % len(trials)]["known"])


def link_classes(
    source: Path, names: Iterable[str], data: Path, max_count: int | None = None
) -> Path:
    """Make a DATA directory of links to the first images of some classes of another."""
    labels_by_path = {
        path: name for name in names for path in list_images(source / name)[:max_count]
    }
    return link_images(labels_by_path, data)


def link_images(labels_by_path: dict[Path, str], data: Path) -> Path:
    for index, (path, name) in enumerate(labels_by_path.items()):
        link = data / name / f"{index:06}{path.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(path.resolve())
    return data
