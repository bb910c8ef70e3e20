"""The install instructions of the README and docs/devices.md."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.helpers import require_program
from tests.interpreters import find_python

ROOT = Path(__file__).parent.parent
DEVICES_MANUAL = (ROOT / "docs/devices.md").read_text()
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
UV = (sys.executable, "-m", "uv")
# Without the variables through which an outer make or the checkout would affect an install.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "VENV", "MAKEFLAGS", "VIRTUAL_ENV")
}

requires_linux_x86 = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
)

pytestmark = pytest.mark.slow


def run_command(*argv, cwd=ROOT, env=ENVIRONMENT):
    result = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def count_conflicting_packages(package_names):
    """Return the numbers of onnxruntime and of OpenCV distributions among `package_names`."""
    return tuple(
        sum(name.startswith(prefix) for name in package_names)
        for prefix in ("onnxruntime", "opencv")
    )


def list_installed_packages(venv_directory):
    output = run_command(venv_directory / "bin/pip", "list", "--format=json")
    return [package["name"] for package in json.loads(output)]


@pytest.fixture
def checkout(tmp_path):
    """A copy of the files that an install reads."""
    directory = tmp_path / "checkout"
    for name in ("edgeosr", "runtime"):
        shutil.copytree(ROOT / name, directory / name)
    for name in ("Makefile", "pyproject.toml", "README.md", "LICENSE", ".python-version"):
        shutil.copy(ROOT / name, directory)
    return directory


def test_make_obtains_python_version_from_another_python(checkout):
    run_command(
        require_program("make"), "install-runtime", f"PYTHON={find_python('3.10')}", cwd=checkout
    )
    assert run_command(checkout / ".venv/bin/python", "-V").startswith(f"Python {PYTHON_VERSION}.")
    assert run_command(checkout / ".venv/bin/edgeosr", "--version").startswith("edgeosr ")
    package_names = list_installed_packages(checkout / ".venv")
    assert count_conflicting_packages(package_names) == (1, 1)
    assert "torch" not in package_names


def test_make_keeps_environment_of_another_python_version(checkout):
    run_command(find_python("3.10"), "-m", "venv", "--without-pip", checkout / ".venv")
    argv = [require_program("make"), "venv", f"UV={sysconfig.get_path('scripts')}/uv"]
    result = subprocess.run(argv, cwd=checkout, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode != 0
    assert f".venv is not a Python {PYTHON_VERSION} environment" in result.stderr
    assert run_command(checkout / ".venv/bin/python", "-V").startswith("Python 3.10.")


@pytest.mark.parametrize(
    ("arguments", "python_version", "machine", "expected_opencv_count"),
    [
        ("pyproject.toml --all-extras", PYTHON_VERSION, "x86_64", 1),
        ("runtime/requirements/onnxruntime-gpu.txt", PYTHON_VERSION, "x86_64", 1),
        # On a board, the one OpenCV is the system's.
        ("runtime/requirements/jetpack-6.txt", "3.10", "aarch64", 0),
        ("runtime/requirements/jetpack-7.txt", "3.12", "aarch64", 0),
        ("runtime/requirements/raspberry-pi.txt", "3.11", "aarch64", 0),
        ("runtime/requirements/raspberry-pi.txt", "3.13", "aarch64", 0),
    ],
    ids=["all extras", "GPU", "JetPack 6", "JetPack 7", "Pi Bookworm", "Pi Trixie"],
)
def test_install_has_one_onnxruntime_and_one_opencv(
    arguments, python_version, machine, expected_opencv_count
):
    output = run_command(
        *(*UV, "pip", "compile", "--no-header", "--no-annotate", f"--python={sys.executable}"),
        *(f"--python-version={python_version}", f"--python-platform={machine}-manylinux_2_35"),
        *arguments.split(),
    )
    assert count_conflicting_packages(output.split()) == (1, expected_opencv_count)


def create_jetpack_6_python(prefix):
    """Return a Python 3.10 below `prefix`, whose system packages are those of JetPack 6.

    A virtual environment cannot simulate this: only system packages leak into pip's builds.
    """
    script = "import sys; print(sys.base_prefix)"
    base_prefix = Path(run_command(find_python("3.10"), "-c", script).strip())
    site_packages = prefix / "lib/python3.10/site-packages"
    site_packages.mkdir(parents=True)
    for path in (*base_prefix.glob("lib/*"), *base_prefix.glob("lib/python3.10/*")):
        if not os.path.lexists(link := prefix / path.relative_to(base_prefix)):
            link.symlink_to(path)
    (prefix / "bin").mkdir()
    python = shutil.copy(base_prefix / "bin/python3.10", prefix / "bin/python3")
    packages = "packaging==21.3", "numpy==1.21.5", "opencv-python-headless==4.8.*"
    run_command(*UV, "pip", "install", f"--python={python}", f"--target={site_packages}", *packages)
    return python


@requires_linux_x86
def test_jetpack_6_install_with_ubuntu_pip_and_packaging(checkout, tmp_path, bundle, belt_video):
    section = DEVICES_MANUAL.partition("## Jetson")[2].partition("\n## ")[0]
    [venv_arguments] = re.findall(r"^python3 (-m venv .*)", section, re.MULTILINE)
    run_command(create_jetpack_6_python(tmp_path / "usr"), *venv_arguments.split(), cwd=checkout)
    venv_directory = checkout / ".venv"
    run_command(*UV, "pip", "install", f"--python={venv_directory}", "pip==22.0.2")
    for command_line in re.findall(r"^\.venv/bin/pip .*", section, re.MULTILINE):
        run_command(*command_line.split(), "--no-compile", cwd=checkout)

    script = "import cv2, packaging, pip; print(*(m.__version__ for m in (cv2, packaging, pip)))"
    versions = run_command(venv_directory / "bin/python", "-c", script).split()
    assert versions == ["4.8.1", "21.3", "22.0.2"]
    assert count_conflicting_packages(list_installed_packages(venv_directory)) == (1, 1)
    arguments = "run", "--source", belt_video, "--bundle", bundle, "--no-window"
    output = run_command(venv_directory / "bin/edgeosr", *arguments, cwd=tmp_path)
    assert "bolt" in output
    assert "unknown" in output


@requires_linux_x86
def test_gpu_guide_installs_library_versions_that_onnxruntime_links(tmp_path):
    requirements_path = ROOT / "runtime/requirements/onnxruntime-gpu.txt"
    [requirement] = re.findall(r"^onnxruntime-gpu.*", requirements_path.read_text(), re.MULTILINE)
    run_command(sys.executable, "-m", "pip", "download", "--no-deps", requirement, cwd=tmp_path)
    [wheel_path] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel_path) as wheel:
        provider = wheel.read("onnxruntime/capi/libonnxruntime_providers_tensorrt.so")
    wheel_path.unlink()
    linked_versions = dict(re.findall(rb"lib(nvinfer|cudart)\.so\.(\d+)\0", provider))
    tensorrt_major, cuda_major = int(linked_versions[b"nvinfer"]), int(linked_versions[b"cudart"])

    [tensorrt] = map(Requirement, re.findall(r'"(tensorrt-\w+-libs[^"]*)"', DEVICES_MANUAL))
    assert tensorrt.name == f"tensorrt-cu{cuda_major}-libs"
    candidates = [f"{major}.99" for major in range(8, 15)]
    assert list(tensorrt.specifier.filter(candidates)) == [f"{tensorrt_major}.99"]
