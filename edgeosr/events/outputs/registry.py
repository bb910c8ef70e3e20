"""The table of outputs. Each entry adds a TOML table and an option of `edgeosr run`."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgeosr.events.outputs.settings import OutputSettings


@dataclass(frozen=True)
class OutputKind:
    """One kind of output. Its module is imported late, to keep TLS and pydantic out of start-up.

    Attributes:
        table_name: The name of its table in the TOML file.
        settings_class: "module.Class" of its `OutputSettings`, relative to this package.
        option: The command-line option. Its value replaces the file's table.
        option_key: The key of the table that the option sets.
        option_help: The option's help text.
        is_repeatable: True for an array of tables and a repeatable option.
    """

    table_name: str
    settings_class: str
    option: str
    option_key: str
    option_help: str
    is_repeatable: bool = False

    def import_settings_class(self) -> "type[OutputSettings]":
        module_name, _, class_name = self.settings_class.rpartition(".")
        return getattr(importlib.import_module(f".{module_name}", __package__), class_name)

    def parse_option(self, value: str | list[str]) -> "OutputSettings | list[OutputSettings]":
        """Return the table for the option's value, or one table for each value of a list."""
        settings_class = self.import_settings_class()
        if isinstance(value, list):
            return [settings_class.model_validate({self.option_key: text}) for text in value]
        return settings_class.model_validate({self.option_key: value})


OUTPUT_KINDS = (
    OutputKind(
        table_name="webhooks",
        settings_class="webhook.WebhookSettings",
        option="--webhook",
        option_key="url",
        option_help="POST each event to this URL; repeatable",
        is_repeatable=True,
    ),
    OutputKind(
        table_name="mqtt",
        settings_class="mqtt.MqttSettings",
        option="--mqtt",
        option_key="url",
        option_help="publish to mqtt[s]://user:password@host:port/topic",
    ),
)
