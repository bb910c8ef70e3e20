"""Locate the Python versions that the supported boards ship."""

import os
import shutil
import subprocess
import sys

import pytest


def find_python(version: str) -> str:
    """Return the path of Python `version`, such as "3.10", or skip the test.

    `EDGEOSR_PYTHON_310` and its like override the search of PATH. With `EDGEOSR_ALL_PROGRAMS`
    set, a missing interpreter is a failure.
    """
    variable = f"EDGEOSR_PYTHON_{version.replace('.', '')}"
    if variable in os.environ:
        return os.environ[variable]
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    if executable := shutil.which(f"python{version}"):
        # A pyenv shim runs only the selected version.
        result = subprocess.run(
            [executable, "-c", "import sys; print(sys.executable)"],
            env=os.environ | {"PYENV_VERSION": version},
            capture_output=True,
            text=True,
        )
        if result.returncode == 0:
            return result.stdout.strip()
    assert not os.environ.get("EDGEOSR_ALL_PROGRAMS"), f"Python {version} is not installed"
    pytest.skip(f"needs python{version} on PATH or in {variable}")
