"""Explicit tables from Python field names to the keys of stored files and JSON output."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

_Record = TypeVar("_Record")


class KeyTable(Generic[_Record]):
    """Maps the fields of a dataclass to external keys, so that renaming a field changes no key.

    Args:
        record_type: The dataclass.
        **keys: The external key of each field, in output order. A field that is not listed is
            not written, and takes its default when read.

    Raises:
        TypeError: A name in `keys` is not a field of `record_type`, or two fields share a key.
    """

    def __init__(self, record_type: type[_Record], /, **keys: str) -> None:
        field_names = getattr(record_type, "__dataclass_fields__", {})
        if unexpected_fields := [name for name in keys if name not in field_names]:
            raise TypeError(f"{record_type.__name__} has no fields {unexpected_fields}.")
        if len(set(keys.values())) != len(keys):
            raise TypeError(f"The keys of {record_type.__name__} must be unique; got {keys}.")
        self.record_type = record_type
        self.keys: Mapping[str, str] = keys

    def encode(self, record: _Record, /, **overrides: Any) -> dict[str, Any]:
        """Return the values of `record` by key. `overrides` replaces values by field name."""
        if unexpected_fields := [name for name in overrides if name not in self.keys]:
            raise TypeError(f"{self.record_type.__name__} has no keys for {unexpected_fields}.")
        return {
            key: overrides[name] if name in overrides else getattr(record, name)
            for name, key in self.keys.items()
        }

    def decode(self, values: Mapping[str, Any], /, **overrides: Any) -> _Record:
        """Build a record from `values` by key. `overrides` replaces values by field name.

        Raises:
            TypeError: `values` has an unexpected key, or lacks that of a field with no default.
        """
        names = {key: name for name, key in self.keys.items()}
        if unexpected_keys := [key for key in values if key not in names]:
            raise TypeError(f"{self.record_type.__name__} has no keys {unexpected_keys}.")
        return self.record_type(**{names[key]: values[key] for key in values} | overrides)
