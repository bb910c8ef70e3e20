"""Installs as on a device: without torch, on old versions, and on ARM."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgeosr.imaging.dataset_writer import save_images
from tests.interpreters import find_python

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.slow


def run_process(*argv, cwd=ROOT, status=0, env=None):
    result = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def installed_command(tmp_path_factory):
    """The `edgeosr` command of the wheel, installed in a fresh environment."""
    directory = tmp_path_factory.mktemp("device")
    run_process(sys.executable, "-m", "build", "--wheel", "--outdir", directory)
    run_process(sys.executable, "-m", "venv", directory)
    run_process(directory / "bin/pip", "install", "--no-compile", *directory.glob("*.whl"))
    return directory / "bin/edgeosr"


@pytest.mark.parametrize(("prefix", "count"), [("torch", 0), ("onnxruntime", 1), ("opencv", 1)])
def test_base_install_has_no_torch_and_no_conflicting_packages(installed_command, prefix, count):
    packages = run_process(installed_command.with_name("pip"), "freeze").stdout.lower().splitlines()
    assert sum(package.startswith(prefix) for package in packages) == count


def test_base_install_runs_the_device_commands(
    installed_command, tmp_path, bundle, belt_video, frames
):
    def run_command(*argv, status=0):
        return run_process(installed_command, *argv, cwd=tmp_path, status=status)

    save_images(frames["gear"], tmp_path / "new/gear")
    assert "unknown" in run_command("run", "--source", belt_video, "--no-window").stdout
    run_command("register-class", "gear", "new/gear")
    assert run_command("predict", "new").stdout.count(": gear") == 10
    assert "100.0%" in run_command("eval", "new").stdout
    assert run_command("verify").stdout.startswith("passed")
    assert "TensorRT is not installed" in run_command("build", status=1).stderr
    assert "pip install '.[train]'" in run_command("train", "new", status=1).stderr
    example = run_process(
        installed_command.with_name("python"), ROOT / "runtime/camera.py", bundle, belt_video
    )
    assert example.stdout.split()[-1] == "gear"
    assert list(
        installed_command.parent.parent.glob("lib/*/site-packages/edgeosr/console/page/index.html")
    )


def test_base_install_exports_onnx_classifier(installed_command, bundle, parts):
    source, result = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("x", [1, 3, 16, 16]), ("y", [1, 3]))
    )
    nodes = [
        helper.make_node("Flatten", ["x"], ["f"]),
        helper.make_node("MatMul", ["f", "w"], ["y"]),
    ]
    weights = numpy_helper.from_array(np.ones((768, 3), np.float32), "w")
    graph = helper.make_graph(nodes, "linear", [source], [result], [weights])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    onnx.save(model, bundle.parent / "linear.onnx")
    model_options = (
        "--data",
        parts,
        "--held-out",
        parts,
        "--mean",
        "0",
        "--std",
        "1",
        "--channels",
        "rgb",
    )
    run_process(
        installed_command,
        "export",
        "linear.onnx",
        *model_options,
        "--standalone",
        cwd=bundle.parent,
    )
    assert (bundle.parent / "linear.standalone.onnx").exists()


@pytest.mark.parametrize(
    ("python", "requirement"),
    [
        ("3.10", ROOT),
        ("3.10", f"--requirement={ROOT}/runtime/requirements/jetpack-6.txt"),
        ("3.12", f"--requirement={ROOT}/runtime/requirements/jetpack-7.txt"),
        ("3.11", f"--requirement={ROOT}/runtime/requirements/raspberry-pi.txt"),
    ],
    ids=["base", "JetPack 6", "JetPack 7", "Raspberry Pi"],
)
def test_installs_resolve_for_aarch64(tmp_path, python, requirement):
    # JetPack 6 has the oldest glibc of these systems, 2.35.
    tags = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 36)]
    target = [*tags, "--platform=manylinux2014_aarch64", f"--python-version={python}"]
    pip = [sys.executable, "-m", "pip", "install", "--dry-run", "--only-binary=:all:"]
    result = run_process(
        *pip, "--ignore-installed", "--target=unused", *target, requirement, cwd=tmp_path
    )
    assert "onnxruntime-1" in result.stdout.splitlines()[-1]


def test_runtime_tests_pass_with_jetpack_6_versions(tmp_path, exported_bundle, other_model):
    run_process(find_python("3.10"), "-m", "venv", tmp_path)
    old_versions = (
        "numpy<2",
        "opencv-python-headless==4.8.*",
        "pytest",
        "hypothesis",
        "openapi-spec-validator",
    )
    run_process(tmp_path / "bin/pip", "install", "--no-compile", ROOT, *old_versions)
    suites = "openset", "imaging", "bundle", "engines", "recognition", "video", "tracking"
    suites += "events", "pipeline", "console/test_api.py", "cli/test_window.py"
    suites += "cli/test_device_commands.py", "cli/test_live_commands.py"
    bundle_paths = {
        "EDGEOSR_TEST_BUNDLE": exported_bundle,
        "EDGEOSR_TEST_OTHER_BUNDLE": other_model,
    }
    env = os.environ | bundle_paths
    result = run_process(
        tmp_path / "bin/pytest", "-q", *(f"tests/{name}" for name in suites), env=env
    )
    assert " passed" in result.stdout
