from pathlib import Path

import pytest

from edgeosr import InputError
from edgeosr.pipeline.settings import Settings

CONFIG_TEXT = """bundle = "shop.bundle"
[[sources]]
source = "clips"
regions = { "lane ü" = [0, 0, 0.5, 1] }
[[sources]]
source = 0
[mqtt]
url = "mqtts://me@broker/line"
password_env = "LINE_PASSWORD"
[inbox]
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_paths_are_relative_to_file_and_secrets_come_from_environment(
    tmp_path, monkeypatch, encoding, newline
):
    monkeypatch.setenv("LINE_PASSWORD", "hunter2")
    (tmp_path / "clips").mkdir()
    (tmp_path / "line.toml").write_text(CONFIG_TEXT, encoding, newline=newline)
    settings = Settings.read(tmp_path / "line.toml")
    directory, camera = settings.sources
    assert (directory.source, directory.name, camera.source) == (
        str(tmp_path / "clips"),
        "clips",
        "0",
    )
    assert directory.regions == {"lane ü": (0, 0, 0.5, 1)}
    assert (settings.bundle, settings.mqtt.password_env) == (tmp_path / "shop.bundle", "hunter2")
    assert (settings.inbox.size, settings.console) == (500, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[mqtt]\nurl = 'mqtt://a'\npassword = 'hunter2'", "no setting mqtt.password"),
        ("[mqtt]\nurl = 'mqtt://a'\npassword_env = 'hunter2'", "no environment variable"),
        ("[[sources]]\nsource = rtsp://me:hunter2@cam", "not valid TOML.*line 2"),
        ("[[sources]]\nsource = '0'\nsize = 'big'", "sources.1.size"),
        ("[sources]\nsource = 'rtsp://me:hunter2@cam'", "valid list"),
    ],
)
def test_error_names_key_without_its_value(tmp_path, text, message):
    (tmp_path / "line.toml").write_text(text)
    with pytest.raises(InputError, match=message) as error_info:
        Settings.read(tmp_path / "line.toml")
    assert "hunter2" not in str(error_info.value)


def test_documented_example_is_valid_and_has_every_table(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "events.md").read_text()
    (tmp_path / "line.toml").write_text(manual.split("```toml")[1].split("```")[0])
    for name in ("ERP_TOKEN", "MQTT_PASSWORD", "EDGEOSR_TOKEN"):
        monkeypatch.setenv(name, "secret")
    assert Settings.read(tmp_path / "line.toml").model_fields_set == set(Settings.model_fields)
