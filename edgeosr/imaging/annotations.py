"""Reading image labels from annotation files, to determine whether directories are classes."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from edgeosr.imaging.image_files import IMAGE_SUFFIXES

ANNOTATION_FORMATS = {
    ".csv": "label table",
    ".tsv": "label table",
    ".txt": "label list or YOLO annotations",
    ".json": "COCO or JSON annotations",
    ".jsonl": "JSON Lines annotations",
    ".xml": "Pascal VOC annotations",
}

_MAX_FILE_BYTES = 64 << 20
_LABEL_COLUMN = re.compile(
    r"(labels?|class(es)?|category|target|species|breed|diagnosis|dx)([ _]?(id|name|index))?",
    re.IGNORECASE,
)
_YOLO_LINE = re.compile(r"\d+(\s+[-+.\deE]+){4,}")


def read_labels(path: Path) -> dict[str, set[str]]:
    """Return the labels that `path` assigns, by image stem; empty for any other kind of file."""
    labels = defaultdict(set)
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            return {}
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        for image_name, label in _parse_annotations(path, text):
            image_path = PurePosixPath(str(image_name).strip().replace("\\", "/"))
            has_suffix = image_path.suffix.lower() in IMAGE_SUFFIXES
            labels[image_path.stem if has_suffix else image_path.name].add(str(label).strip())
    except (OSError, ValueError, LookupError, TypeError, RecursionError, SyntaxError, csv.Error):
        # Notes and other unrelated files are expected here.
        return {}
    return labels


def _parse_annotations(path: Path, text: str) -> Iterator[tuple[object, object]]:
    """Yield pairs of an image's name and one of its labels."""
    suffix, lines = path.suffix.lower(), [line for line in text.splitlines() if line.strip()]
    if suffix == ".xml":
        for name in ElementTree.fromstring(text).iterfind("object/name"):
            yield path.stem, name.text
    elif suffix == ".json":
        yield from _parse_json(path, json.loads(text))
    elif suffix == ".jsonl":
        records = [json.loads(line) for line in lines]
        columns = list(records[0])
        yield from _parse_table([columns, *([str(row[key]) for key in columns] for row in records)])
    elif suffix != ".txt":
        delimiter = max(",;\t", key=lines[0].count)
        yield from _parse_table(list(csv.reader(lines, delimiter=delimiter)))
    elif all(_YOLO_LINE.fullmatch(line.strip()) for line in lines):
        yield from ((path.stem, line.split()[0]) for line in lines)
    else:
        yield from _parse_table([re.split(r"[\s,]+", line.strip()) for line in lines])


def _parse_json(path: Path, document: object) -> Iterator[tuple[object, object]]:
    if isinstance(document, list):
        # Create ML
        for record in document:
            yield from ((record["image"], box["label"]) for box in record["annotations"])
    elif isinstance(document, dict) and "shapes" in document:
        # LabelMe
        yield from ((path.stem, shape["label"]) for shape in document["shapes"])
    elif isinstance(document, dict):
        # COCO
        file_names = {image["id"]: image["file_name"] for image in document["images"]}
        for annotation in document["annotations"]:
            yield file_names[annotation["image_id"]], annotation["category_id"]


def _parse_table(rows: list[list[str]]) -> Iterator[tuple[object, object]]:
    header, *records = [[cell.strip() for cell in row] for row in rows]
    label_indices = [index for index, name in enumerate(header) if _LABEL_COLUMN.fullmatch(name)]
    if label_indices:
        # Any other column may be the one that names the image.
        image_indices = [index for index in range(len(header)) if index not in label_indices]
        for row in records:
            if len(row) == len(header):
                yield from ((row[index], row[label_indices[0]]) for index in image_indices)
    elif len(header) > 2 and all(set(row[1:]) <= {"0", "1"} for row in records):
        # One-hot columns
        for row in records:
            cells = zip(header[1:], row[1:], strict=False)
            yield from ((row[0], name) for name, value in cells if value == "1")
    elif all(len(row) == 2 for row in rows) and Path(header[0]).suffix.lower() in IMAGE_SUFFIXES:
        # A list without a header
        yield from ((name, label) for name, label in rows)
