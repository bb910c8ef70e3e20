"""Pascal VOC annotations: one XML file for each image."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from edgeosr.errors import InputError
from edgeosr.imaging.box_datasets.file_index import FileIndex, warn_missing_images
from edgeosr.imaging.box_datasets.labeled_box import (
    LabeledBox,
    compute_rotated_bounds,
    create_labeled_box,
    parse_numbers,
)
from edgeosr.imaging.box_datasets.pixel_coordinates import read_coordinates
from edgeosr.imaging.box_datasets.splits import Splits, infer_splits
from edgeosr.imaging.image_files import read_file

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


class VocAnnotations:
    """The Pascal VOC files of a dataset. `paths` is empty if it has none."""

    format_name = "Pascal VOC"

    def __init__(self, index: FileIndex) -> None:
        self._index = index
        paths = index.list_files(".xml")
        has_boxes = any(b"<bndbox" in read_file(path).replace(b"\0", b"") for path in paths)
        self.paths = paths if has_boxes else []

    def read_splits(self) -> Splits:
        """Return the splits of the directory layout, or of the lists in `ImageSets/Main`."""
        return infer_splits(self._index)

    def read_boxes(self, images: Sequence[Path]) -> dict[Path, list[LabeledBox]]:
        """Return the boxes of the annotated elements of `images`."""
        annotation_paths: dict[Path, Path] = {}
        orphan_paths = []
        for path in self.paths:
            if not (image := self._index.find_paired_image(path) or self._find_named_image(path)):
                orphan_paths.append(path)
            elif annotation_paths.setdefault(image, path) != path:
                raise InputError(
                    f"{annotation_paths[image]} and {path} both annotate {image}. Remove one."
                )
        warn_missing_images(orphan_paths)
        return {
            image: _read_annotation(annotation_paths[image], image)
            for image in images
            if image in annotation_paths
        }

    def _find_named_image(self, path: Path) -> Path | None:
        matches = self._index.find_images(_parse_xml(path).findtext("filename", ""))
        return matches[0] if len(matches) == 1 else None


def _parse_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_file(path))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}. Correct or export it again.") from None


def _read_annotation(path: Path, image: Path) -> list[LabeledBox]:
    root, boxes = _parse_xml(path), []
    if root.tag != "annotation":
        raise InputError(f"{path} has no <annotation> element. Export it in Pascal VOC format.")
    size_texts = (root.findtext(f"size/{tag}", "").strip() or 0 for tag in ("width", "height"))
    coordinates = read_coordinates(image, parse_numbers(size_texts, f"{path}, <size>"), str(path))
    for number, element in enumerate(root.iterfind("object"), 1):
        location = f"{path}, <object> {number}"
        texts = [element.findtext(f"bndbox/{tag}") for tag in _BOX_TAGS]
        if None in texts:
            raise InputError(
                f"{location}: <bndbox> lacks <{_BOX_TAGS[texts.index(None)]}>. Add it."
            )
        rotation = element.findtext("attributes/attribute[name='rotation']/value") or 0
        *box, degrees = parse_numbers([*texts, rotation], location)
        box = coordinates.normalize_box(compute_rotated_bounds(box, degrees))
        boxes.append(create_labeled_box(element.findtext("name", ""), box, location))
    return boxes
