"""Checks that a bundle from an untrusted source cannot access other files or run code."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edgeosr.errors import EdgeOSRError

# The ONNX key of a tensor's external data file, and the operator that embeds compiled code.
_EXTERNAL_DATA_KEY, _COMPILED_CODE_OPERATOR = "location", "EPContext"
# A journal that ends with these bytes names a super-journal file, which recovery deletes.
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")


def check_directory(bundle: Path) -> None:
    """Raise `EdgeOSRError` if `bundle` contains a symbolic link, a FIFO or a device file."""
    # Unlike `rglob` on Python 3.10, `os.walk` tolerates a temporary directory that disappears.
    paths = (
        Path(root, name)
        for root, directories, files in os.walk(bundle)
        for name in directories + files
    )
    for path in paths:
        if path.is_symlink() or path.is_fifo() or path.is_char_device() or path.is_block_device():
            raise EdgeOSRError(
                f"{path} is a link or a device, and a bundle may contain only regular files. "
                "Replace it with a copy, or link to the whole directory."
            )


def check_journal(database: Path) -> None:
    """Raise `EdgeOSRError` if the rollback journal of `database` names a super-journal."""
    try:
        with Path(f"{database}-journal").open("rb") as journal:
            journal.seek(-len(_JOURNAL_MAGIC), os.SEEK_END)
            has_super_journal = journal.read() == _JOURNAL_MAGIC
    except OSError:
        return
    if has_super_journal:
        raise make_unsafe_error(database.parent, f"{database.name}-journal names a file outside it")


def check_model(bundle: Path, model: bytes) -> None:
    """Raise `EdgeOSRError` if the ONNX `model` has external data or compiled code."""
    # Importing onnx slows start-up, and a model without these byte strings has neither.
    if _EXTERNAL_DATA_KEY.encode() not in model and _COMPILED_CODE_OPERATOR.encode() not in model:
        return
    import onnx

    for message in _walk_messages(onnx.load_from_string(model)):
        if isinstance(message, onnx.TensorProto) and message.external_data:
            raise make_unsafe_error(bundle, "its model reads weights from another file")
        if isinstance(message, onnx.NodeProto) and message.op_type == _COMPILED_CODE_OPERATOR:
            raise make_unsafe_error(bundle, "its model contains compiled code")


def make_unsafe_error(bundle: Path, cause: str) -> EdgeOSRError:
    """Return the error for a `bundle` that is unsafe because of `cause`."""
    return EdgeOSRError(f"The bundle {bundle} is unsafe: {cause}. Export it again yourself.")


def _walk_messages(message: Any) -> Iterator[Any]:
    """Yield a protobuf `message` and all messages nested in it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _walk_messages(child)
