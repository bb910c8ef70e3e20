"""The model-independent data that users add to a bundle after export."""

from dataclasses import dataclass, field

from edgeosr.bundle.keys import Box
from edgeosr.bundle.store import ClassStore
from edgeosr.imaging.regions import Region
from edgeosr.imaging.segmentation import BackgroundModel


@dataclass(frozen=True)
class UserData:
    """The data that is migrated from one bundle to another.

    Attributes:
        images: The registered PNG crops of each class.
        background: PNG crops of the background.
        regions: The regions of each source, by source name.
        renames: The current name of each renamed class, by its name at export.
        site: The PNG crops of each class that were passed to `calibrate`.
        background_boxes: The boxes of the regions that `background` was learned for.
        empty_scenes: The locator's empty scenes, oldest first.
        is_located: In a pack, whether the images come from a bundle that locates items.
    """

    images: dict[str, list[bytes]] = field(default_factory=dict)
    background: list[bytes] = field(default_factory=list)
    regions: dict[str, tuple[Region, ...]] = field(default_factory=dict)
    renames: dict[str, str] = field(default_factory=dict)
    site: dict[str, list[bytes]] = field(default_factory=dict)
    background_boxes: tuple[Box, ...] = ()
    empty_scenes: tuple[BackgroundModel, ...] = ()
    is_located: bool = False

    @property
    def has_empty_state(self) -> bool:
        """Whether there are background crops or empty scenes."""
        return bool(self.background or self.empty_scenes)

    @classmethod
    def from_store(cls, store: ClassStore) -> "UserData":
        """Read the user data of the current revision of `store`."""
        revision = store.read_revision()
        images: dict[str, list[bytes]] = {}
        site: dict[str, list[bytes]] = {}
        renames, site_image_ids = {}, set(revision.site)
        for name, image_ids in revision.classes.items():
            for image_id, crop in zip(image_ids, store.read_column("crop", image_ids), strict=True):
                if crop:
                    (site if image_id in site_image_ids else images).setdefault(name, []).append(
                        crop
                    )
            if (trained_name := store.get_trained_name(image_ids)) not in (None, name):
                renames[str(trained_name)] = name
        background = store.read_column("crop", revision.background)
        return cls(
            images,
            background,
            revision.regions,
            renames,
            site,
            revision.background_boxes,
            store.read_empty_scenes(revision),
        )
