"""Base classes and field types for the tables of the TOML file."""

import os
from abc import abstractmethod
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo

from edgeosr.events.outputs.dispatcher import Output
from edgeosr.events.outputs.local import STANDARD_OUTPUT


def _resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` against the TOML file's directory, which is the validation context."""
    if "\0" in str(path):
        raise ValueError("a path must not contain a null character")
    # Path.expanduser raises for a user that does not exist.
    expanded_path = os.path.expanduser(path)  # noqa: PTH111
    return path if expanded_path == STANDARD_OUTPUT else Path(info.context or "") / expanded_path


def _read_environment_variable(name: str) -> str:
    if not os.environ.get(name):
        # `name` is omitted, since it may be the secret itself, entered by mistake.
        raise ValueError("no environment variable of this name is set")
    return os.environ[name]


ConfigPath = Annotated[Path, AfterValidator(_resolve_config_path)]
# The file contains the variable's name; the validated field contains its value.
EnvironmentSecret = Annotated[str, AfterValidator(_read_environment_variable)]


class SettingsTable(BaseModel):
    """A TOML table that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class OutputSettings(SettingsTable):
    """The table of one output. A subclass's fields are the table's keys."""

    @abstractmethod
    def open_output(self) -> Output:
        """Return a started output, which the caller must close."""


class NetworkOutputSettings(OutputSettings):
    """The keys that outputs with a URL and TLS share."""

    url: str
    ca: ConfigPath | None = None
    certificate: ConfigPath | None = None
    key: ConfigPath | None = None
