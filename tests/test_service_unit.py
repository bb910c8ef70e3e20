"""The systemd unit, with the options file that the manual shows."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from edgeosr.cli.main import build_parser
from tests.helpers import require_program

ROOT = Path(__file__).parent.parent
UNIT_TEXT = (ROOT / "runtime/edgeosr.service").read_text()


def get_values(directive):
    return re.findall(rf"^{directive}=(.*)", UNIT_TEXT, re.MULTILINE)


def expand_command(environment_file=""):
    """Return the arguments of ExecStart, after splitting each `$NAME` as systemd does."""
    assignments = shlex.split("\n".join([*get_values("Environment"), environment_file]))
    variables = dict(assignment.split("=", 1) for assignment in assignments)
    [command_line] = get_values("ExecStart")
    return shlex.split(re.sub(r"\$(\w+)", lambda match: variables[match[1]], command_line))[1:]


def test_systemd_accepts_unit(tmp_path):
    unit_path = tmp_path / "edgeosr.service"
    unit_path.write_text(UNIT_TEXT.replace("/opt/edgeosr/.venv/bin/edgeosr", sys.executable))
    argv = [require_program("systemd-analyze"), "verify", unit_path]
    result = subprocess.run(argv, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert unit_path.name not in result.stderr


def test_argus_socket_in_tmp_is_reachable():
    # DynamicUser implies PrivateTmp.
    assert get_values("PrivateTmp") == get_values("DynamicUser") == []
    assert "/tmp" in " ".join(get_values("ReadWritePaths")).split()


def test_default_source_is_camera_0():
    arguments = expand_command()
    build_parser().parse_args(arguments)
    assert arguments[arguments.index("--source") + 1] == "0"
    assert get_values("EnvironmentFile")[0].startswith("-"), "the options file must be optional"


def test_percent_encoded_url_bypasses_specifier_expansion():
    manual = (ROOT / "docs/devices.md").read_text()
    [(path, environment_file)] = re.findall(r"```ini\n# (\S+)\n(.*?)```", manual, re.DOTALL)
    assert get_values("EnvironmentFile") == [f"-{path}"]
    arguments = expand_command(environment_file)
    build_parser().parse_args(arguments)
    assert arguments.count("--source") == 1
    assert "p%40ss" in arguments[arguments.index("--source") + 1]
