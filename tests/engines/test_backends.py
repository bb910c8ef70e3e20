"""Backend selection on a machine without a GPU."""

import os
import sys
from pathlib import Path

import onnxruntime
import pytest

from edgeosr import EdgeOSRError, InputError, Recognizer
from edgeosr.engines.cache_directory import get_cache_directory
from edgeosr.engines.onnx_runtime import CUDA_PROVIDER, TENSORRT_PROVIDER
from edgeosr.pipeline.diagnostics import run_diagnostics
from tests.helpers import has_gpu

PROVIDERS = {"cuda": CUDA_PROVIDER, "ort-tensorrt": TENSORRT_PROVIDER}
without_gpu = pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")


@pytest.fixture
def listed_providers(monkeypatch, tmp_path):
    """List the GPU providers although they cannot load, as onnxruntime-gpu does."""
    providers = [*reversed(PROVIDERS.values()), "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    # List them also in the subprocesses of `doctor`.
    (tmp_path / "sitecustomize.py").write_text(
        f"import edgeosr, onnxruntime\nonnxruntime.get_available_providers = lambda: {providers}"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@without_gpu
@pytest.mark.parametrize("backend", ["tensorrt", *PROVIDERS])
def test_missing_explicit_backend_raises_error(tile_bundle, backend):
    with pytest.raises(EdgeOSRError):
        Recognizer.open(tile_bundle, backend=backend)


@without_gpu
def test_auto_selects_cpu_without_warning(tile_bundle, caplog):
    with Recognizer.open(tile_bundle) as recognizer:
        assert recognizer.backend == "ONNX Runtime on the CPU"
    assert not caplog.records


@without_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("backend", PROVIDERS)
def test_unloadable_provider_does_not_fall_back_to_cpu(listed_providers, tile_bundle, backend):
    with pytest.raises(EdgeOSRError, match="cannot load"):
        Recognizer.open(tile_bundle, backend=backend)


@pytest.mark.slow
@without_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_auto_and_doctor_report_unloadable_provider(listed_providers, tile_bundle, caplog):
    assert Recognizer.open(tile_bundle).backend == "ONNX Runtime on the CPU"
    assert "Skipping the backend cuda" in caplog.text
    assert f"{CUDA_PROVIDER} fails to load" in [
        finding.summary for finding in run_diagnostics() if finding.is_problem
    ]


def test_unknown_backend_is_rejected(tile_bundle):
    with pytest.raises(InputError, match=r"backend must be one of .*; got 'gpu'"):
        Recognizer.open(tile_bundle, backend="gpu")


@pytest.mark.skipif(sys.platform != "linux", reason="the location depends on the platform")
@pytest.mark.parametrize(
    ("xdg_cache_home", "expected"), [("", "/home/user/.cache"), ("/var/cache", "/var/cache")]
)
def test_cache_directory_follows_xdg(monkeypatch, xdg_cache_home, expected):
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.setenv("XDG_CACHE_HOME", xdg_cache_home)
    assert get_cache_directory() == Path(expected, "edgeosr")
