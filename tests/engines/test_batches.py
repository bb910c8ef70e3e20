"""The batch interface, which all engines share."""

import pytest

from edgeosr.engines.buckets import GPU_BATCH_SIZES
from edgeosr.engines.cpu import CpuEngine
from edgeosr.engines.numpy_reference import NumpyReferenceEngine
from edgeosr.engines.onnx_batching import BatchedOnnxEngine
from edgeosr.engines.onnx_runtime import CPU, OnnxEngine
from edgeosr.engines.tensorrt.builder import build_plan
from edgeosr.engines.tensorrt.runner import TensorRTEngine
from tests.engines.models import IMAGES, INPUT_SIZE, assert_outputs_match, make_pixel_model

MODELS = {
    "dynamic batch": make_pixel_model(),
    "fixed batch": make_pixel_model(batch_size=1),
    "flattened batch": make_pixel_model(output_shape=(1, -1)),
}


@pytest.fixture(params=["cpu", "reference", "batched onnxruntime", "tensorrt"])
def create_engine(request, fake_trt):
    return {
        "cpu": lambda model: CpuEngine(model, "fp32", 2),
        "reference": lambda model: NumpyReferenceEngine(model, "fp32"),
        "batched onnxruntime": lambda model: BatchedOnnxEngine(model, INPUT_SIZE, 1, CPU),
        "tensorrt": lambda model: TensorRTEngine(
            fake_trt, build_plan(fake_trt, model), INPUT_SIZE, "fake"
        ),
    }[request.param]


@pytest.mark.parametrize("model_name", MODELS)
def test_infer_returns_one_row_per_image(create_engine, model_name):
    engine = create_engine(MODELS[model_name])
    batches = [IMAGES[-count:] for count in (1, 64, 3, 2, 33, 1, 65, 150, 4, 3)]
    # All results are computed before the comparison, so that a reused buffer is detected.
    for outputs, images in zip(list(map(engine.infer, batches)), batches, strict=True):
        assert_outputs_match(outputs, images)


def test_infer_stream_yields_each_image_in_order(create_engine):
    engine = create_engine(MODELS["dynamic batch"])
    for outputs, image in zip(engine.infer_stream(iter(IMAGES)), IMAGES, strict=True):
        assert_outputs_match(outputs, image[None])
    assert list(engine.infer_stream([])) == []


@pytest.mark.parametrize("images", [IMAGES[0], IMAGES[:0]], ids=["no batch axis", "empty"])
def test_infer_rejects_invalid_batch(create_engine, images):
    with pytest.raises(ValueError, match=r"images must have shape \(n, size, size, 3\)"):
        create_engine(MODELS["dynamic batch"]).infer(images)


def test_onnxruntime_runs_batch_once_padded_to_bucket(monkeypatch):
    engine = BatchedOnnxEngine(MODELS["dynamic batch"], INPUT_SIZE, 1, CPU)
    assert engine.batch_sizes == GPU_BATCH_SIZES
    compute_outputs, batch_sizes = OnnxEngine.compute_outputs, []

    def record_batch_size(self, images):
        batch_sizes.append(len(images))
        return compute_outputs(self, images)

    monkeypatch.setattr(OnnxEngine, "compute_outputs", record_batch_size)
    for image_count in (1, 5, 67):
        engine.infer(IMAGES[:image_count])
    assert batch_sizes == [1, 8, 64, 4]
