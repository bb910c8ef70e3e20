"""Training and inference on an NVIDIA GPU. These tests are skipped on a machine without one."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from edgeosr import Recognizer
from edgeosr.bundle.probes import Probes
from edgeosr.bundle.stored_model import StoredModel
from edgeosr.engines.backends import open_engine
from edgeosr.engines.base import BackendMissingError
from edgeosr.engines.buckets import GPU_BATCH_SIZES
from edgeosr.openset.vectors import normalize_rows
from tests.helpers import has_gpu, parse_json_lines, run_edgeosr

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU")]

GPU_BACKENDS = ["tensorrt", "ort-tensorrt", "cuda"]


def open_or_skip(open_function, *args, **kwargs):
    try:
        return open_function(*args, **kwargs)
    except BackendMissingError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def fp16_bundle(request, tmp_path_factory):
    pytest.importorskip("torch")
    bundle = tmp_path_factory.mktemp("fp16") / "parts.bundle"
    run_edgeosr("export", request.getfixturevalue("parts_run"), "--engine", "fp16", "--out", bundle)
    return bundle


@pytest.mark.parametrize("backend", GPU_BACKENDS)
def test_gpu_predictions_match_cpu(bundle, frames, backend):
    test_frames = frames["nut"] + frames["gear"]
    with open_or_skip(Recognizer.open, bundle, backend=backend) as recognizer:
        actual = recognizer.predict_batch(test_frames)
    with Recognizer.open(bundle, backend="cpu") as recognizer:
        expected = recognizer.predict_batch(test_frames)
    assert list(actual.label) == list(expected.label)
    assert actual.unknown_score == pytest.approx(expected.unknown_score, abs=0.002)


@pytest.mark.parametrize("backend", ["tensorrt", "cuda"])
def test_batches_of_changing_size_match_single_images(bundle, backend):
    probe_images, random = Probes.read(bundle).images, np.random.default_rng(0)
    with closing(open_or_skip(open_engine, StoredModel.read(bundle), backend)) as engine:
        expected = np.concatenate([engine.infer(image[None]).features for image in probe_images])
        for image_count in (64, 3, 1, 33, 2, 100, 16, 5, 1, 20, 3):
            indices = random.integers(len(probe_images), size=image_count)
            actual = engine.infer(probe_images[indices]).features
            np.testing.assert_allclose(
                normalize_rows(actual), normalize_rows(expected[indices]), atol=1e-3
            )
        assert engine.batch_sizes == GPU_BATCH_SIZES


@pytest.mark.parametrize("backend", GPU_BACKENDS)
def test_class_registered_on_gpu_in_fp16_is_recognized_on_cpu(
    fp16_bundle, frames, tmp_path, backend
):
    bundle = shutil.copytree(fp16_bundle, tmp_path / "parts.bundle")
    with open_or_skip(Recognizer.open, bundle, backend=backend) as recognizer:
        recognizer.register("gear", frames["gear"][:5])
    with Recognizer.open(bundle, backend="cpu") as recognizer:
        assert np.mean(recognizer.predict_batch(frames["gear"][5:]).label == "gear") >= 0.8
    checks = parse_json_lines(run_edgeosr("verify", "--backend", backend, "--json", cwd=tmp_path))
    assert {check["passed"] for check in checks} == {True}
    assert checks[-1]["check"].startswith("Photos")


def test_training_on_gpu_is_reproducible(parts, tmp_path):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    from edgeosr.train.options import TrainOptions
    from edgeosr.train.trainer import train

    torch.cuda.reset_peak_memory_stats()
    first_weights, second_weights = (
        (train(parts, tmp_path / name, TrainOptions(epochs=2)) / "trained.safetensors").read_bytes()
        for name in ("first.run", "second.run")
    )
    assert torch.cuda.max_memory_allocated() > 50_000_000
    # A separate variable keeps pytest from computing a diff of megabytes.
    is_identical = first_weights == second_weights
    assert is_identical
