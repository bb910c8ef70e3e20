"""Packs: a bundle's user data as a zip file of crops, which any other bundle can import."""

import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeosr.bundle.empty_scenes import decode_empty_scene, encode_empty_scene
from edgeosr.bundle.keys import decode_boxes, decode_regions, encode_regions
from edgeosr.bundle.manifest import Manifest
from edgeosr.bundle.revision import list_default_boxes
from edgeosr.bundle.store import open_store
from edgeosr.bundle.transactions import require_class_name
from edgeosr.bundle.user_data import UserData
from edgeosr.errors import InputError
from edgeosr.files import write_atomically
from edgeosr.key_tables import KeyTable
from edgeosr.names import normalize_class_name, normalize_name
from edgeosr.openset.classifier import check_class_count

PACK_FORMAT = 2
MAX_PACK_BYTES = 2**31

_KIND = "edgeosr pack"
_INDEX_FILE = "pack.json"
_DECODING_ERRORS = (
    AttributeError,
    EOFError,
    KeyError,
    NotImplementedError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)

PACK_KEYS = KeyTable(
    UserData,
    images="photos",
    background="background",
    regions="regions",
    renames="renames",
    background_boxes="background_boxes",
    empty_scenes="empty_scenes",
    is_located="located",
)


def write_pack(bundle: Path, path: Path, class_names: Sequence[str] = ()) -> UserData:
    """Write and return the user data of `class_names`, or all of it if none are named.

    Raises:
        InputError: `path` exists, or there is no such user data.
    """
    if path.exists():
        raise InputError(f"{path} exists already. Choose another name, or delete it first.")
    is_located = Manifest.read(bundle).preprocessing.locate
    user_data = replace(_select_user_data(bundle, class_names), is_located=is_located)
    crops: list[bytes] = []
    scenes = {f"scene-{index}.npz": scene for index, scene in enumerate(user_data.empty_scenes)}

    def add_crops(new_crops: list[bytes]) -> list[str]:
        crops.extend(new_crops)
        return [
            f"{crop_index}.png" for crop_index in range(len(crops) - len(new_crops), len(crops))
        ]

    index = {"kind": _KIND, "format": PACK_FORMAT} | PACK_KEYS.encode(
        user_data,
        images={name: add_crops(class_crops) for name, class_crops in user_data.images.items()},
        background=add_crops(user_data.background),
        regions=encode_regions(user_data.regions),
        empty_scenes=list(scenes),
    )
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(_INDEX_FILE, json.dumps(index, indent=2))
        for crop_index, crop in enumerate(crops):
            archive.writestr(f"{crop_index}.png", crop)
        for member_name, scene in scenes.items():
            archive.writestr(member_name, encode_empty_scene(scene))
    return user_data


def read_pack(path: Path) -> UserData:
    """Read a pack into memory. Member names are never used as paths on disk."""
    file = path.open("rb")
    try:
        with file, zipfile.ZipFile(file) as archive:
            return _decode_archive(archive, path)
    except InputError:
        raise
    except _DECODING_ERRORS as error:
        raise InputError(
            f"{path} is no pack, or is damaged. Specify a file that `edgeosr classes pack` wrote."
        ) from error


def _decode_archive(archive: zipfile.ZipFile, path: Path) -> UserData:
    remaining_bytes = min(MAX_PACK_BYTES, 4 * path.stat().st_size + 2**20)

    def read_member(member_name: str) -> bytes:
        nonlocal remaining_bytes
        member = archive.getinfo(member_name)
        # PNGs are incompressible, so contents far larger than the file indicate a zip bomb.
        if (remaining_bytes := remaining_bytes - member.file_size) < 0:
            raise InputError(f"{path} expands beyond the size limit. Pack fewer classes at a time.")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"Unsupported compress_type {member.compress_type}.")
        with archive.open(member) as contents:
            return contents.read(member.file_size)

    index = json.loads(read_member(_INDEX_FILE))
    if index["kind"] != _KIND:
        raise ValueError(f"kind must be {_KIND!r}; got {index['kind']!r}.")
    if index["format"] not in range(1, PACK_FORMAT + 1):
        raise InputError(f"{path} is a pack of format {index['format']}. Upgrade edgeosr.")
    check_class_count(len(index["photos"]))
    regions = {
        normalize_name(source, "source"): source_regions
        for source, source_regions in decode_regions(index["regions"]).items()
    }
    if index["format"] == 1:
        index["background_boxes"] = list_default_boxes(regions) if index["background"] else ()
    return UserData(
        images={
            normalize_class_name(name): list(map(read_member, member_names))
            for name, member_names in index["photos"].items()
            if member_names
        },
        background=list(map(read_member, index["background"])),
        regions=regions,
        renames={
            normalize_class_name(trained_name): normalize_class_name(new_name)
            for trained_name, new_name in index["renames"].items()
        },
        background_boxes=decode_boxes(index["background_boxes"]),
        empty_scenes=tuple(
            decode_empty_scene(read_member(name)) for name in index.get("empty_scenes", [])
        ),
        is_located=index.get("located") is True,
    )


def _select_user_data(bundle: Path, class_names: Sequence[str]) -> UserData:
    with open_store(bundle) as store:
        # Site images are excluded: they would set the threshold of another site.
        user_data, revision = replace(UserData.from_store(store), site={}), store.read_revision()
    if user_data == UserData():
        raise InputError(
            f"{bundle} has no data that was added after export. Copy the bundle itself."
        )
    if not class_names:
        return user_data
    stored_names = [require_class_name(bundle, name, revision) for name in class_names]
    if unregistered_names := [name for name in stored_names if name not in user_data.images]:
        raise InputError(
            f"{unregistered_names[0]!r} has no registered images. Copy the bundle itself."
        )
    renames = {
        trained_name: new_name
        for trained_name, new_name in user_data.renames.items()
        if new_name in stored_names
    }
    return UserData({name: user_data.images[name] for name in stored_names}, renames=renames)
