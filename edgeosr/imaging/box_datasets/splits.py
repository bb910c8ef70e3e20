"""Assigning the images of a box dataset to its splits."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from edgeosr.errors import InputError
from edgeosr.imaging.box_datasets.file_index import FileIndex, read_text, require_unique_image
from edgeosr.imaging.dataset_layouts import is_split_name
from edgeosr.progress import format_count, log

Splits = dict[str, set[Path]]

_SPLIT_WORD = re.compile(r"(?<![a-z])(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?![a-z])")
_SPLIT_NAMES = ("train", "val", "test")


def parse_split_name(name: str) -> str | None:
    """Return "train", "val" or "test" for a name such as `valid` or `instances_train2017`."""
    match = _SPLIT_WORD.search(name.lower())
    return next(split for split in _SPLIT_NAMES if match[1].startswith(split)) if match else None


def find_path_split(index: FileIndex, path: Path) -> str | None:
    """Return the split that the first such directory in `path` names, or None."""
    names = filter(is_split_name, index.get_parts(path))
    return next(filter(None, map(parse_split_name, names)), None)


def read_image_list(index: FileIndex, list_path: Path) -> set[Path]:
    """Return the images that the text file `list_path` names, one on each line."""
    images, split = set(), parse_split_name(list_path.stem)
    for line_number, line in enumerate(read_text(list_path).splitlines(), 1):
        matches = index.find_images(line)
        matches = [
            path for path in matches if find_path_split(index, path.parent) == split
        ] or matches
        location = f"{list_path}, line {line_number}"
        if image := require_unique_image(matches, location):
            images.add(image)
        elif line.strip():
            raise InputError(
                f"{location}: {line.strip()!r:.200} is not an image in {index.root}. Correct or "
                "remove the line."
            )
    return images


def infer_splits(index: FileIndex) -> Splits:
    """Return the splits that the directory names define, or else lists such as `train.txt`."""
    splits: Splits = defaultdict(set)
    for path in index.images:
        if split := find_path_split(index, path.parent):
            splits[split].add(path)
    list_splits: Splits = defaultdict(set)
    for path in index.list_files(".txt") if len(splits) < 2 else ():
        is_list_directory = index.get_parts(path.parent)[-2:] in ((), ("imagesets", "main"))
        is_split_list = is_list_directory and _SPLIT_WORD.fullmatch(path.stem.lower())
        if is_split_list and not index.find_paired_image(path):
            list_splits[str(parse_split_name(path.stem))] |= read_image_list(index, path)
    return list_splits or splits


def select_split(
    index: FileIndex, splits: Mapping[str, set[Path]], requested_names: Iterable[str]
) -> Sequence[Path]:
    """Return the images of the first requested split that exists, or all if there are no splits."""
    splits = {name: images for name, images in splits.items() if images}
    if not splits:
        return index.images
    names = [parse_split_name(name) or name for name in requested_names]
    name = next((name for name in names if name in splits), None)
    if name:
        log.info("Using the %s split of %s.", name, index.root)
    elif len(splits) == 1:
        # CVAT exports any task as "train".
        (name,) = splits
        log.warning("Using the %s split of %s, which has no other split.", name, index.root)
    else:
        raise InputError(
            f"{index.root} has the splits {', '.join(splits)}, but no {' or '.join(names[:1])} "
            "split. Pass the directory of the split to use."
        )
    if name != "train" and (shared_images := splits[name] & splits.get("train", set())):
        count = format_count(len(shared_images), "image")
        log.warning("The %s split shares %s with the train split.", name, count)
    if len(splits) == 1 and (outside_count := len(index.images) - len(splits[name])):
        log.warning("Skipped: %s outside that split.", format_count(outside_count, "image"))
    return [path for path in index.images if path in splits[name]]
