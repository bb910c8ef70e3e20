"""YOLO annotations: one text file for each image, and a file with the class names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgeosr.errors import InputError, get_first_line
from edgeosr.imaging.box_datasets.file_index import (
    FileIndex,
    read_text,
    split_reference,
    warn_missing_images,
)
from edgeosr.imaging.box_datasets.labeled_box import (
    LabeledBox,
    compute_polygon_bounds,
    create_labeled_box,
    parse_numbers,
)
from edgeosr.imaging.box_datasets.splits import (
    Splits,
    infer_splits,
    parse_split_name,
    read_image_list,
)
from edgeosr.imaging.dataset_layouts import is_split_name
from edgeosr.imaging.image_files import is_hidden, read_file
from edgeosr.progress import format_count, log

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_BOX_LINE = re.compile(rb"\d[\d.]*([\s,;]+[-+]?[.\d][-+.\deE]*){4}")
_NAMES_KEY = re.compile(rb"\bnames[\"']?\s*:")


class YoloAnnotations:
    """The YOLO files of a dataset. `paths` is empty if it has none."""

    format_name = "YOLO"

    def __init__(self, index: FileIndex) -> None:
        self._index = index
        self._label_paths: dict[Path, Path] = {}
        self._orphan_paths = []
        self._class_names: dict[Path, dict[int, str]] = {}
        for path in index.list_files(".txt"):
            if image := index.find_paired_image(path):
                self._label_paths[image] = path
            elif "labels" in index.get_parts(path.parent) and path.name.lower() not in _NAME_LISTS:
                self._orphan_paths.append(path)
        self.paths = list(self._label_paths.values())
        # Captions and notes are also stored in text files beside images.
        if not any(
            path.parent != image.parent or _BOX_LINE.search(read_file(path).replace(b"\0", b""))
            for image, path in self._label_paths.items()
        ):
            self.paths = []

    def read_splits(self) -> Splits:
        """Return the splits that `data.yaml` in the root lists, or else those of the layout."""
        config_path = _find_config(self._index.root)
        config = _read_config(config_path) if config_path else {}
        splits: Splits = {}
        for key, value in config.items():
            if (
                key.isalpha()
                and (split := parse_split_name(key))
                and value not in ("", "null", "~")
            ):
                references = value if isinstance(value, list) else [value]
                splits[split] = set().union(*(self._resolve_split(str(x)) for x in references))
                # Roboflow lists all three splits, even those without images.
                if split == "train" and not splits[split]:
                    raise InputError(
                        f"{config_path}: `{key}: {value}` matches no images in {self._index.root}. "
                        "Write the path relative to that directory."
                    )
        # A split that the file omits or misnames may still have its directory.
        return infer_splits(self._index) | {name: paths for name, paths in splits.items() if paths}

    def read_boxes(self, images: Sequence[Path]) -> dict[Path, list[LabeledBox]]:
        """Return the boxes of the annotated elements of `images`."""
        warn_missing_images(self._orphan_paths)
        names_paths: dict[Path, Path] = {}
        boxes = {}
        for image in images:
            if path := self._label_paths.get(image):
                if path.parent not in names_paths:
                    names_paths[path.parent] = self._find_names_file(path.parent)
                boxes[image] = self._read_label_file(path, names_paths[path.parent])
        # Ultralytics omits the file of an image with no objects; labelImg, of an unlabeled one.
        if len(boxes) < len(images) and any(map(_is_config, names_paths.values())):
            count = format_count(len(images) - len(boxes), "image")
            log.warning("Assuming no items in %s without a label file.", count)
            return {image: boxes.get(image, []) for image in images}
        return boxes

    def _resolve_split(self, reference: str) -> set[Path]:
        """Return the images of the longest tail of `reference` that exists below the root."""
        parts = split_reference(reference)
        for tail in (parts[start:] for start in range(len(parts))):
            for path in self._index.list_files(".txt") if tail[-1].endswith(".txt") else ():
                if self._index.get_parts(path) == tail:
                    return read_image_list(self._index, path)
            if images := {
                path
                for path in self._index.images
                if self._index.get_parts(path)[: len(tail)] == tail
            }:
                return images
            # Without its split name, `../valid/images` would match any `images` directory.
            if parse_split_name(tail[0]):
                break
        return set() if parts else set(self._index.images)

    def _find_names_file(self, label_directory: Path) -> Path:
        depth = len(self._index.get_parts(label_directory))
        directories = [label_directory, *label_directory.parents[:depth]]
        if is_split_name((root := self._index.root.resolve()).name):
            directories.append(root.parent)
        for directory in directories:
            paths = [_find_config(directory), *_find_files(directory, _NAME_LISTS)]
            if names_paths := [path for path in paths if path]:
                for path in names_paths:
                    self._class_names[path] = _read_class_names(path)
                    if self._class_names[path] != self._class_names[names_paths[0]]:
                        raise InputError(
                            f"{names_paths[0]} and {path} list different classes. Remove one."
                        )
                return names_paths[0]
        raise InputError(
            f"{label_directory} has YOLO annotations, but no file names their classes. Write one "
            f"name on each line of {self._index.root / 'classes.txt'}, starting with class 0."
        )

    def _read_label_file(self, path: Path, names_path: Path) -> list[LabeledBox]:
        boxes, class_names = [], self._class_names[names_path]
        for line_number, line in enumerate(read_text(path).splitlines(), 1):
            if not (fields := line.partition("#")[0].split()):
                continue
            location = f"{path}, line {line_number}"
            if len(fields) < 5 or len(fields) % 2 == 0:
                raise InputError(
                    f"{location}: expected 5 values separated by spaces (class, center x, center "
                    f"y, width, height), or a class and the x and y of each polygon vertex; got "
                    f"{len(fields)}. Correct the line, or export without confidences or keypoints."
                )
            class_id, *values = parse_numbers(fields, location)
            if not class_id.is_integer() or int(class_id) not in class_names:
                raise InputError(
                    f"{location}: class {fields[0]} is not in {names_path}, whose first class is "
                    "0. Add the class, or correct the line."
                )
            if len(values) == 4:
                x, y, width, height = values
                box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            else:
                box = compute_polygon_bounds(values)
            boxes.append(create_labeled_box(class_names[int(class_id)], box, location))
        return boxes


def _is_config(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def _find_files(directory: Path, lowercase_names: Sequence[str]) -> list[Path]:
    paths = (path for path in directory.iterdir() if path.name.lower() in lowercase_names)
    return sorted(filter(Path.is_file, paths))


def _find_config(directory: Path) -> Path | None:
    """Return the YAML file in `directory` that has `names`. `data.yaml` takes precedence."""
    if paths := _find_files(directory, ["data.yaml"]):
        return paths[0]
    paths = [
        path
        for path in sorted(directory.glob("*.y*ml"))
        if not is_hidden(path.name) and path.is_file() and _NAMES_KEY.search(read_file(path))
    ]
    if len(paths) > 1:
        raise InputError(
            f"{paths[0]} and {paths[1]} both list classes. Rename the one to use to data.yaml."
        )
    return paths[0] if paths else None


def _read_config(path: Path) -> dict[str, Any]:
    import yaml

    try:
        # BaseLoader constructs only strings, lists and dicts, so the names `no` and `010` survive.
        config = yaml.load(read_file(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else path
        cause = get_first_line(getattr(error, "problem", None) or error)
        raise InputError(f"{location}: {cause}. Correct the YAML, saved as UTF-8.") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} has no keys. Add a line such as `names: [bolt, nut]`.")
    return config


def _read_class_names(path: Path) -> dict[int, str]:
    """Return the class names by index, from a YAML file or from a list with one on each line."""
    if not _is_config(path):
        names = [line.strip() for line in read_text(path).rstrip().splitlines()]
        if "" in names:
            raise InputError(
                f"{path}, line {names.index('') + 1}: an empty line makes the class indices "
                "ambiguous. Remove it, or write a name."
            )
        return dict(enumerate(names))
    config = _read_config(path)
    entries = config.get("names")
    if isinstance(entries, list):
        entries = {str(index): name for index, name in enumerate(entries)}
    if not isinstance(entries, dict) or not all(
        key.isdecimal() and isinstance(name, str) for key, name in entries.items()
    ):
        raise InputError(f"{path} lists no class names. Add a line such as `names: [bolt, nut]`.")
    if parse_numbers([config.get("nc", len(entries))], f"{path}, nc") != [len(entries)]:
        raise InputError(
            f"{path}: nc is {config['nc']}, but names has {len(entries)} entries. Correct either."
        )
    return {int(key): name for key, name in entries.items()}
