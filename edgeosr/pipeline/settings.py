"""The settings of a service: sources, regions, events and outputs, as in the TOML file."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, create_model

from edgeosr.bundle.inbox import DEFAULT_INBOX_SIZE
from edgeosr.errors import InputError
from edgeosr.events.outputs.registry import OUTPUT_KINDS, OutputKind
from edgeosr.events.outputs.settings import (
    ConfigPath,
    EnvironmentSecret,
    OutputSettings,
    SettingsTable,
)

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_FILE_BYTES = 2**20


class SourceSettings(SettingsTable):
    source: str
    name: str | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    fps: PositiveFloat | None = None
    regions: dict[str, tuple[float, float, float, float]] = Field(default_factory=dict)


class EventSettings(SettingsTable):
    steady: int = 5
    gap: int | None = None
    departures: bool = False
    every_frame: bool = False
    file: ConfigPath | None = None


class InboxSettings(SettingsTable):
    size: int = DEFAULT_INBOX_SIZE


class ConsoleSettings(SettingsTable):
    listen: str = ""
    token_env: EnvironmentSecret | None = None


def _define_output_field(kind: OutputKind) -> tuple[Any, Any]:
    """Return the annotation and the default of the `Settings` field for `kind`."""
    settings_class: Any = kind.import_settings_class()
    return (list[settings_class], []) if kind.is_repeatable else (settings_class | None, None)


if TYPE_CHECKING:
    _OutputTables = SettingsTable
else:
    _OutputTables = create_model(
        "_OutputTables",
        __base__=SettingsTable,
        **{kind.table_name: _define_output_field(kind) for kind in OUTPUT_KINDS},
    )


class Settings(_OutputTables):
    """The tables of docs/events.md, including one field for each entry of `OUTPUT_KINDS`.

    The inbox and the console are disabled unless their tables are present.
    """

    bundle: ConfigPath | None = None
    sources: list[SourceSettings] = Field(default_factory=list)
    events: EventSettings = Field(default_factory=EventSettings)
    inbox: InboxSettings | None = None
    console: ConsoleSettings | None = None

    @classmethod
    def read(cls, path: Path) -> "Settings":
        """Read the TOML file `path`. Relative paths in it are resolved against its directory."""
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is over 1 MB, too large for a settings file. Check the path.")
        try:
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            settings = cls.model_validate(tables, context=path.parent)
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
        except ValidationError as error:
            # pydantic's own message includes the values, which may be passwords.
            raise InputError(f"{path}: {_describe_validation_error(error.errors()[0])}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None
        for table in settings.sources:
            source_path = path.parent / table.source
            if not table.source.isdecimal() and os.path.exists(source_path):  # noqa: PTH110
                table.name, table.source = table.name or table.source, str(source_path)
        return settings

    def list_outputs(self) -> list[OutputSettings]:
        """Return the settings of every configured output, in the order of `OUTPUT_KINDS`."""
        outputs: list[OutputSettings] = []
        for kind in OUTPUT_KINDS:
            if value := getattr(self, kind.table_name):
                outputs += value if kind.is_repeatable else [value]
        return outputs


def _describe_validation_error(error: Mapping[str, Any]) -> str:
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in error["loc"])
    if error["type"] == "extra_forbidden":
        return f"there is no setting {key}. Check its spelling against docs/events.md."
    return f"{key}: {error['msg'].removeprefix('Value error, ')}. See docs/events.md."
