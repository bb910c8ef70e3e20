"""The examples in runtime/, run as a user would."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import write_video

pytestmark = pytest.mark.slow

SCRIPTS_DIRECTORY = Path(__file__).parents[2] / "runtime"


def run_script(script_name, *argv):
    result = subprocess.run(
        [sys.executable, SCRIPTS_DIRECTORY / script_name, *argv], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_detector_boxes_script_classifies_boxes(bundle, frames, tmp_path):
    shelf = np.hstack([frames[part][0][20:-20] for part in ("nut", "gear")])
    lines = run_script("detector_boxes.py", bundle, write_video(tmp_path / "a.avi", [shelf]))
    assert sorted(line.split()[-1] for line in lines) == ["nut", "unknown"]


def test_count_items_script_counts_by_class(bundle, belt_video):
    assert run_script("count_items.py", bundle, belt_video)[-1] == "{'bolt': 1, 'unknown': 1}"
