"""The TensorRT backend on a machine where `import onnxruntime` aborts the process."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edgeosr.engines.buckets import GPU_BATCH_SIZES
from edgeosr.imaging.dataset_writer import save_images
from tests.helpers import NO_DISPLAY, parse_json_lines, run_edgeosr, write_video
from tests.tiles import make_tiles, write_tile_dataset

pytestmark = pytest.mark.slow

REPOSITORY_ROOT = Path(__file__).parents[3]
ABORTING_MODULE = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
print("Assertion '__n < this->size()' failed.", file=sys.stderr, flush=True)
os.abort()
"""
FAKE_GPU_SCRIPT = """
import sys
from edgeosr.cli.main import main
from tests.fake_gpu import FakeCuda, FakeTensorRT, NumpySession

trt = sys.modules["tensorrt"] = FakeTensorRT(FakeCuda())
sys.modules["cuda.bindings.runtime"] = trt.cuda
trt.create_session = NumpySession
{setup}
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/onnxruntime.py").write_text(ABORTING_MODULE)
    search_path = [tmp_path / "site", REPOSITORY_ROOT, *filter(None, [os.getenv("PYTHONPATH")])]
    return NO_DISPLAY | {
        "PYTHONPATH": os.pathsep.join(map(str, search_path)),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }


@pytest.fixture
def run_command(environment, tmp_path):
    def run(*argv, status=0, setup=""):
        result = subprocess.run(
            [sys.executable, "-c", FAKE_GPU_SCRIPT.format(setup=setup), *map(str, argv)],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            input="",
            timeout=300,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


def test_cpu_backend_aborts_in_this_environment(run_command, tile_bundle):
    run_command("bench", "--backend", "cpu", status=-6)


def test_build_register_verify_and_predict(run_command, bundle, frames, tmp_path):
    save_images(frames["gear"][:3], tmp_path / "gear")
    run_command("build")
    run_command("register-class", "gear", "gear")
    checks = parse_json_lines(run_command("verify", "gear", "--json"))
    assert [(check["check"], check["passed"]) for check in checks] == [
        ("Probes, against the original model", True),
        *(
            (f"Probes in batches of {batch_size}, against the original model", True)
            for batch_size in GPU_BATCH_SIZES[1:]
        ),
        ("Photos, against the ONNX reference implementation", True),
        ("Photos in batches, against the ONNX reference implementation", True),
    ]
    predictions = parse_json_lines(run_command("predict", "gear", "--json"))
    assert [prediction["label"] for prediction in predictions] == ["gear"] * 3


def test_verify_compares_with_pytorch(run_command, request, tmp_path):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    run_directory = request.getfixturevalue("parts_run")
    run_edgeosr("export", run_directory, "--out", tmp_path / "new.bundle")
    checks = parse_json_lines(run_command("verify", "--run", run_directory, "--json"))
    titles = [check["check"] for check in checks[-2:]]
    assert titles == ["Photos, against PyTorch", "Photos in batches, against PyTorch"]


def test_run_update_eval_and_bench(run_command, tile_bundle, tmp_path):
    video = write_video(tmp_path / "red.avi", make_tiles("red", 6))
    assert parse_json_lines(run_command("run", "--source", video, "--json"))[-1]["nearest"] == "red"
    run_command(
        "update",
        shutil.copytree(tile_bundle, tmp_path / "next/tiles.bundle"),
        "--bundle",
        tile_bundle,
    )
    assert (tile_bundle / "previous").is_dir()
    run_command("eval", write_tile_dataset(tmp_path / "images", ["red", "cyan"], 3))
    run_command("bench", "--frames", 2)


def test_plan_that_is_wrong_only_on_registered_crops_is_rejected(run_command, tile_bundle):
    setup = """
from types import SimpleNamespace
from edgeosr.bundle.probes import Probes
from pathlib import Path
probes = Probes.read(Path("tiles.bundle")).images

def create_faulty_session(plan):
    session = NumpySession(plan)
    def run(names, inputs):
        images = inputs["images"]
        is_probe = (probes == images).all(axis=(1, 2, 3)).any()
        return session.run(names, {"images": images if is_probe else 255 - images})
    return SimpleNamespace(run=run)

trt.create_session = create_faulty_session
"""
    errors = run_command("build", status=1, setup=setup).stderr
    assert "failed verification. Photos, against the ONNX reference" in errors
    assert not list(tile_bundle.glob("plans/*"))


def test_doctor_reports_abort_as_harmless_when_tensorrt_works(run_command):
    findings = parse_json_lines(run_command("doctor", "--json"))
    [finding] = [finding for finding in findings if finding["topic"] == "ONNX Runtime"]
    assert "Aborted: Assertion" in finding["found"]
    assert not finding["is_problem"]


def test_doctor_reports_abort_as_problem_without_tensorrt(run_command):
    result = run_command("doctor", "--json", status=1, setup="trt.__version__ = '8.6.2'")
    assert "ONNX Runtime" in [
        line["topic"] for line in parse_json_lines(result) if line["is_problem"]
    ]


def test_cpu_backend_on_jetson_raises_error_instead_of_aborting(run_command, tile_bundle):
    setup = """
from pathlib import Path
from edgeosr.engines import onnx_runtime
onnx_runtime._JETSON_RELEASE_FILE = Path("tiles.bundle/manifest.json")
"""
    errors = run_command("bench", "--backend", "cpu", status=1, setup=setup).stderr
    assert "ONNX Runtime cannot be imported: Aborted" in errors
