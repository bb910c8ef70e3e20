"""Revisions: snapshots of the state of a class store."""

import json
from dataclasses import dataclass, field

from edgeosr.bundle.keys import (
    CALIBRATION_KEYS,
    FIT_KEYS,
    Box,
    decode_boxes,
    decode_regions,
    encode_regions,
    get_rule_kind,
)
from edgeosr.bundle.manifest import BUNDLE_FORMAT
from edgeosr.imaging.regions import WHOLE_FRAME, Region
from edgeosr.key_tables import KeyTable
from edgeosr.names import require_printable_name
from edgeosr.openset.decision_rule import DecisionRule
from edgeosr.openset.threshold import Calibration


@dataclass(frozen=True)
class RemovedClass:
    """A class that must not return with another model.

    Attributes:
        name: Its name when it was removed.
        trained_name: Its name at export, or None if it was registered.
    """

    name: str
    trained_name: str | None


@dataclass(frozen=True)
class Revision:
    """The state of a class store, as references to immutable rows of images and fits.

    Undo deletes the newest revision, so it restores exactly the previous arrays.

    Attributes:
        change: A description of the change that created the revision.
        classes: The image IDs of each class, in the order of the rule's class indices.
        calibration: The calibration of the default rule.
        fits: The fit ID for "rule", and for each other key of `FIT_KEYS` that is present.
        background: The IDs of the background images.
        regions: The regions of each source, by source name.
        is_update: True if the preceding revision is the bundle in the `previous` directory.
        site: The IDs of the classes' site images, which set the threshold.
        added_classes: The number of classes added by block update since the last full fit.
        background_boxes: The boxes of the regions for which the background was learned.
        empty_scenes: The fit IDs of the locator's empty scenes, oldest first.
        removed_classes: The classes that an update or export must leave out.
        is_rate_calibrated: True if `calibrate` set the false-reject rate, so a new model keeps it.
        format_version: 1 if `removed_classes` and `is_rate_calibrated` were not stored. See
            `edgeosr.bundle.migration`.
    """

    change: str
    classes: dict[str, list[int]]
    calibration: Calibration
    fits: dict[str, int]
    background: list[int] = field(default_factory=list)
    regions: dict[str, tuple[Region, ...]] = field(default_factory=dict)
    is_update: bool = False
    site: list[int] = field(default_factory=list)
    added_classes: int = 0
    background_boxes: tuple[Box, ...] = ()
    removed_classes: tuple[RemovedClass, ...] = ()
    is_rate_calibrated: bool = False
    format_version: int = BUNDLE_FORMAT
    empty_scenes: list[int] = field(default_factory=list)

    @property
    def image_ids(self) -> list[int]:
        """The image IDs of all classes, in class order."""
        return [
            image_id for class_image_ids in self.classes.values() for image_id in class_image_ids
        ]

    @property
    def rule_type(self) -> type[DecisionRule]:
        """The type of the rule that decides."""
        return FIT_KEYS[get_rule_kind(self.fits)].record_type

    @property
    def fit_ids(self) -> list[int]:
        """The IDs of all rows of `fits` that the revision references."""
        return [*self.fits.values(), *self.empty_scenes]

    @property
    def has_empty_state(self) -> bool:
        """True if the background was learned, for fixed regions or for the locator."""
        return bool(self.background or self.empty_scenes)

    def needs_background(self, region: Region) -> bool:
        """Return True if there is a background model that was not learned for `region.box`."""
        return bool(self.background) and region.box not in self.background_boxes

    def to_json(self) -> str:
        """Return the stored form of the revision."""
        values = REVISION_KEYS.encode(
            self,
            calibration=CALIBRATION_KEYS.encode(self.calibration),
            regions=encode_regions(self.regions),
            removed_classes=[REMOVED_CLASS_KEYS.encode(entry) for entry in self.removed_classes],
        )
        return json.dumps(values)

    @classmethod
    def from_json(cls, text: str) -> "Revision":
        """Parse a stored revision. Invalid `text` raises `ValueError`, `TypeError` or similar."""
        values = json.loads(text)
        regions, background = decode_regions(values["regions"]), _decode_ids(values["background"])
        if "format" not in values:
            boxes = list_default_boxes(regions) if background else ()
            values |= {"format": 1, "background_boxes": boxes, "removed_classes": []}
        return REVISION_KEYS.decode(
            values,
            classes={
                require_printable_name(name, "class"): _decode_ids(image_ids)
                for name, image_ids in values["classes"].items()
            },
            calibration=CALIBRATION_KEYS.decode(values["calibration"]),
            fits={kind: int(fit_id) for kind, fit_id in values["fits"].items()},
            background=background,
            regions=regions,
            site=_decode_ids(values["site"]),
            added_classes=int(values["added_classes"]),
            background_boxes=decode_boxes(values["background_boxes"]),
            removed_classes=tuple(map(_decode_removed_class, values["removed_classes"])),
            format_version=int(values["format"]),
            empty_scenes=_decode_ids(values.get("empty_scenes", [])),
        )


REMOVED_CLASS_KEYS = KeyTable(RemovedClass, name="name", trained_name="trained_as")
REVISION_KEYS = KeyTable(
    Revision,
    change="change",
    classes="classes",
    calibration="calibration",
    fits="fits",
    background="background",
    regions="regions",
    is_update="is_update",
    site="site",
    added_classes="added_classes",
    background_boxes="background_boxes",
    removed_classes="removed_classes",
    is_rate_calibrated="is_rate_calibrated",
    format_version="format",
    empty_scenes="empty_scenes",
)


def list_default_boxes(regions_by_source: dict[str, tuple[Region, ...]]) -> tuple[Box, ...]:
    """Return the boxes assumed for background frames of unknown origin: frame and all regions."""
    boxes = [region.box for regions in regions_by_source.values() for region in regions]
    return tuple(dict.fromkeys([WHOLE_FRAME.box, *boxes]))


def _decode_removed_class(values: dict[str, str]) -> RemovedClass:
    entry = REMOVED_CLASS_KEYS.decode(values)
    require_printable_name(entry.name, "class")
    if entry.trained_name is not None:
        require_printable_name(entry.trained_name, "class")
    return entry


def _decode_ids(values: list[int]) -> list[int]:
    return list(map(int, values))
