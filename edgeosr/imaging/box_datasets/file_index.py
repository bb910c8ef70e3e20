"""The files of a dataset. Paths in annotations are looked up here, and are never opened."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from edgeosr.errors import InputError
from edgeosr.imaging.image_files import IMAGE_SUFFIXES, read_file, walk_files
from edgeosr.names import get_name_key
from edgeosr.progress import format_count, log

_CONTAINER_NAME = re.compile(r"images?|imgs?|jpegimages|labels?|annotations?|anns?|xmls?")
_MASK_DIRECTORY_NAME = re.compile(r"masks|segmentation(class|object)")


class FileIndex:
    """The files under `root`, at any depth."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._paths_by_suffix: dict[str, list[Path]] = defaultdict(list)
        self.images: list[Path] = []
        self._images_by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in walk_files(root):
            if path.suffix.lower() not in IMAGE_SUFFIXES:
                self._paths_by_suffix[path.suffix.lower()].append(path)
            elif not _MASK_DIRECTORY_NAME.fullmatch(path.parent.name.lower()):
                self.images.append(path)
                self._images_by_stem[get_name_key(path.stem)].append(path)

    def list_files(self, *suffixes: str) -> list[Path]:
        """Return the files that are not images and have one of the lowercase `suffixes`."""
        return [path for suffix in suffixes for path in self._paths_by_suffix[suffix]]

    def get_parts(self, path: Path) -> tuple[str, ...]:
        """Return the comparison keys of the components of `path` below the root."""
        return tuple(map(get_name_key, path.parts[len(self.root.parts) :]))

    def find_paired_image(self, annotation_path: Path) -> Path | None:
        """Return the image with the same stem, in the same or in a parallel directory."""
        matches = [
            path
            for path in self._images_by_stem.get(get_name_key(annotation_path.stem), ())
            if self._get_pairing_key(path) == self._get_pairing_key(annotation_path)
        ]
        return require_unique_image(matches, str(annotation_path))

    def find_images(self, reference: str) -> list[Path]:
        """Return the images whose paths share the most trailing components with `reference`.

        Args:
            reference: A path from any machine, or an image's name without its suffix.
        """
        parts = split_reference(reference)
        if not parts:
            return []
        if Path(parts[-1]).suffix not in IMAGE_SUFFIXES:
            candidates = self._images_by_stem.get(parts[-1], [])
        else:
            candidates = self._images_by_stem.get(Path(parts[-1]).stem, [])
            candidates = [path for path in candidates if get_name_key(path.name) == parts[-1]]
        for start in range(len(parts) - 1):
            directories = parts[start:-1]
            if matches := [
                path
                for path in candidates
                if self.get_parts(path.parent)[-len(directories) :] == directories
            ]:
                return matches
        return candidates

    def _get_pairing_key(self, path: Path) -> list[str]:
        return [part for part in self.get_parts(path.parent) if not _CONTAINER_NAME.fullmatch(part)]


def split_reference(reference: str) -> tuple[str, ...]:
    """Return the comparison keys of the names in a POSIX or Windows path, without `.` and `..`."""
    parts = map(get_name_key, re.split(r"[/\\]", reference))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def require_unique_image(matches: Sequence[Path], location: str) -> Path | None:
    """Return the only element of `matches`, or None. Raise `InputError` if there are several."""
    if len(matches) > 1:
        raise InputError(f"{location} matches both {matches[0]} and {matches[1]}. Rename one.")
    return matches[0] if matches else None


def read_text(path: Path) -> str:
    """Return the content of the UTF-8 file `path`."""
    data = read_file(path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line_number}: not UTF-8. Save it as UTF-8.") from None


def warn_missing_images(references: Iterable[object]) -> None:
    """Log the annotated images that the dataset does not contain."""
    if names := list(references):
        count = format_count(len(names), "image")
        log.warning("Skipped: the annotations of %s not in the dataset, as in %s.", count, names[0])
