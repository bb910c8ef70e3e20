"""COCO annotations: JSON files that each describe many images."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from edgeosr.errors import InputError
from edgeosr.imaging.box_datasets.file_index import (
    FileIndex,
    require_unique_image,
    warn_missing_images,
)
from edgeosr.imaging.box_datasets.labeled_box import (
    LabeledBox,
    compute_polygon_bounds,
    compute_rotated_bounds,
    create_labeled_box,
    parse_numbers,
)
from edgeosr.imaging.box_datasets.pixel_coordinates import read_coordinates
from edgeosr.imaging.box_datasets.splits import (
    Splits,
    find_path_split,
    infer_splits,
    parse_split_name,
)
from edgeosr.imaging.image_files import read_file
from edgeosr.progress import format_count, log

_SIGNATURES = (re.compile(rb'"file_name"'), re.compile(rb'"(bbox|segmentation)"'))


@dataclass
class _ImageRecord:
    """An entry of `images` in the file `path`, with its annotations by their index in the file."""

    path: Path
    entry: dict[str, Any]
    categories: dict[str, dict[str, Any]]
    annotations: dict[int, dict[str, Any]] = field(default_factory=dict)


class CocoAnnotations:
    """The COCO files of a dataset. `paths` is empty if it has none."""

    format_name = "COCO"

    def __init__(self, index: FileIndex) -> None:
        self._index = index
        self.paths = [
            path
            for path in index.list_files(".json")
            if not path.name.startswith("person_keypoints") and _has_signatures(read_file(path))
        ]

    def read_splits(self) -> Splits:
        """Return the splits that the annotation files' paths name, or else those of the layout."""
        splits: Splits = defaultdict(set)
        for image, records in self._records.items():
            for record in records:
                if split := self._find_split(record.path):
                    splits[split].add(image)
        return infer_splits(self._index) | splits

    def read_boxes(self, images: Sequence[Path]) -> dict[Path, list[LabeledBox]]:
        """Return the boxes of the annotated elements of `images`."""
        boxes, crowd_count = {}, 0
        for image in filter(self._records.__contains__, images):
            record, *other_records = self._records[image]
            boxes[image] = _convert_record(image, record)
            crowd_count += len(record.annotations) - len(boxes[image])
            for other_record in other_records:
                if set(_convert_record(image, other_record)) != set(boxes[image]):
                    raise InputError(
                        f"{image} has different boxes in {record.path} (image id "
                        f"{record.entry['id']}) and in {other_record.path} (image id "
                        f"{other_record.entry['id']}). Remove one of the two."
                    )
        if crowd_count:
            count = format_count(crowd_count, "annotation")
            log.warning("Skipped: %s with iscrowd, which marks a group of items.", count)
        return boxes

    def _find_split(self, path: Path) -> str | None:
        return find_path_split(self._index, path.parent) or parse_split_name(path.stem)

    @cached_property
    def _records(self) -> dict[Path, list[_ImageRecord]]:
        records, missing_names = defaultdict(list), []
        for path in self.paths:
            split = self._find_split(path)
            for record in _read_records(path):
                location = f"{path}, image id {record.entry['id']}"
                matches = self._index.find_images(str(record.entry["file_name"]))
                matches = [
                    image
                    for image in matches
                    if find_path_split(self._index, image.parent) in (split, None) or not split
                ] or (matches if path.parent == self._index.root else [])
                matches = [image for image in matches if path.parent in image.parents] or matches
                if image := require_unique_image(matches, location):
                    records[image].append(record)
                else:
                    missing_names.append(location)
        warn_missing_images(missing_names)
        return dict(records)


def _has_signatures(data: bytes) -> bool:
    # JSON may be UTF-16, in which every other byte of an ASCII key is zero.
    return all(signature.search(data.replace(b"\0", b"")) for signature in _SIGNATURES)


def _read_records(path: Path) -> list[_ImageRecord]:
    try:
        document = json.loads(read_file(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Export it again.") from None
    categories = _index_entries(path, document, "categories", "name")
    records = {
        image_id: _ImageRecord(path, entry, categories)
        for image_id, entry in _index_entries(path, document, "images", "file_name").items()
    }
    annotations = _get_entries(path, document, "annotations", ("image_id", "category_id"))
    for index, annotation in enumerate(annotations):
        for key, valid_ids in (("image_id", records), ("category_id", categories)):
            if str(annotation[key]) not in valid_ids:
                raise InputError(
                    f"{path}, annotations[{index}]: {key} {annotation[key]} is not defined in the "
                    "file. Correct or remove the annotation."
                )
        records[str(annotation["image_id"])].annotations[index] = annotation
    return list(records.values())


def _get_entries(path: Path, document: Any, key: str, fields: Sequence[str]) -> list[dict]:
    """Return the list `document[key]`, whose elements must have `fields`."""
    entries = document.get(key) if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise InputError(f'{path} has no list "{key}". Export it again in COCO format.')
    for index, entry in enumerate(entries):
        for name in fields:
            if not isinstance(entry, dict) or entry.get(name) is None:
                raise InputError(f'{path}, {key}[{index}]: "{name}" is missing. Add it.')
    return entries


def _index_entries(path: Path, document: Any, key: str, name_field: str) -> dict[str, dict]:
    entries: dict[str, dict] = {}
    for index, entry in enumerate(_get_entries(path, document, key, ("id", name_field))):
        if entries.setdefault(str(entry["id"]), entry) != entry:
            raise InputError(f"{path}, {key}[{index}]: id {entry['id']} is used twice. Change one.")
    return entries


def _convert_record(image: Path, record: _ImageRecord) -> list[LabeledBox]:
    location = f"{record.path}, image id {record.entry['id']}"
    size = parse_numbers((record.entry.get(key) or 0 for key in ("width", "height")), location)
    coordinates, boxes = read_coordinates(image, size, location), []
    for index, annotation in record.annotations.items():
        # CVAT also sets iscrowd on the mask of a single item, and adds `attributes`.
        if annotation.get("iscrowd") not in (1, "1") or "attributes" in annotation:
            location = f"{record.path}, annotations[{index}]"
            label = str(record.categories[str(annotation["category_id"])]["name"])
            box = coordinates.normalize_box(_read_box(annotation, location))
            boxes.append(create_labeled_box(label, box, location))
    return boxes


def _read_box(annotation: dict[str, Any], location: str) -> list[float]:
    """Return left, top, right and bottom in pixels, from `bbox` or else from the polygons."""
    bbox, polygons = annotation.get("bbox"), annotation.get("segmentation")
    if isinstance(bbox, list) and len(bbox) == 4:
        left, top, width, height = parse_numbers(bbox, location)
        if max(width, height) < 1 and min(width, height) > 0 and max(left, top) <= 1:
            raise InputError(f"{location}: bbox is smaller than a pixel. Write it in pixels.")
        attributes = annotation.get("attributes")
        rotation = attributes.get("rotation", 0) if isinstance(attributes, dict) else 0
        (degrees,) = parse_numbers([rotation], location)
        return compute_rotated_bounds([left, top, left + width, top + height], degrees)
    if not bbox and isinstance(polygons, list) and all(isinstance(x, list) for x in polygons):
        values = parse_numbers((value for polygon in polygons for value in polygon), location)
        if values and len(values) % 2 == 0:
            return compute_polygon_bounds(values)
    raise InputError(f"{location}: bbox must be [left, top, width, height]. Correct or remove it.")
