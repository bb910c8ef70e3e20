"""`TensorRTEngine` and its executors, on the fake GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgeosr import EdgeOSRError
from edgeosr.engines.buckets import GPU_BATCH_SIZES
from edgeosr.engines.tensorrt.builder import build_plan
from edgeosr.engines.tensorrt.runner import TensorRTEngine
from tests.engines.models import IMAGES, INPUT_SIZE, assert_outputs_match, make_pixel_model

# Each step of creating an executor, with the index of a call to it within that creation.
EXECUTOR_FAILURES = [
    ("context", 1),
    ("profile", 1),
    ("shape", 1),
    ("cudaMalloc", 1),
    ("cudaMalloc", 4),
    ("cudaMallocHost", 2),
    ("address", 2),
    ("cudaMemcpyAsync", 2),
    ("execute", 1),
    ("cudaStreamSynchronize", 1),
]


@pytest.fixture
def create_engine(fake_trt):
    def create(**model_options):
        plan = build_plan(fake_trt, make_pixel_model(**model_options))
        return TensorRTEngine(fake_trt, plan, INPUT_SIZE, "fake")

    return create


@pytest.mark.parametrize(("image_count", "launch_count"), [(1, 1), (3, 1), (64, 1), (150, 3)])
def test_each_batch_is_one_graph_launch(create_engine, fake_trt, image_count, launch_count):
    engine, images = create_engine(), IMAGES[:image_count]
    engine.infer(images[::-1])
    fake_trt.cuda.call_counts.clear()
    assert_outputs_match(engine.infer(images), images)
    assert fake_trt.cuda.call_counts == {
        "cudaGraphLaunch": launch_count,
        "cudaStreamSynchronize": launch_count,
    }


def test_each_bucket_is_allocated_and_captured_once_on_first_use(create_engine, fake_trt):
    engine, cuda = create_engine(), fake_trt.cuda
    single_image_bytes = cuda.allocated_bytes
    assert (engine.batch_sizes, cuda.call_counts["cudaGraphInstantiate"]) == (GPU_BATCH_SIZES, 1)
    for image_count in range(1, 65):
        engine.infer(IMAGES[:image_count])
    assert cuda.call_counts["cudaGraphInstantiate"] == len(GPU_BATCH_SIZES)
    assert cuda.allocated_bytes == sum(GPU_BATCH_SIZES) * single_image_bytes


def test_fixed_batch_graph_has_one_bucket(create_engine, caplog):
    engine = create_engine(batch_size=1)
    assert engine.batch_sizes == (1,)
    assert_outputs_match(engine.infer(IMAGES[:3]), IMAGES[:3])
    assert not caplog.text


def test_batch_is_split_when_memory_is_exhausted(create_engine, fake_trt, caplog):
    engine, cuda = create_engine(), fake_trt.cuda
    cuda.properties.totalGlobalMem = 10 * cuda.allocated_bytes
    assert_outputs_match(engine.infer(IMAGES[:64]), IMAGES[:64])
    assert engine.batch_sizes == (1, 2, 4, 8)
    assert "limited to 8. CUDA failed with cudaErrorMemoryAllocation" in caplog.text


def test_concurrent_batches_get_their_own_outputs(create_engine):
    batches = [IMAGES[index : index + 1 + index % 5] for index in range(60)]
    with ThreadPoolExecutor(3) as pool:
        for outputs, images in zip(pool.map(create_engine().infer, batches), batches, strict=True):
            assert_outputs_match(outputs, images)


def test_close_releases_all_resources_and_is_idempotent(create_engine, fake_trt):
    engine = create_engine()
    engine.infer(IMAGES[:2])
    # The stream, and for each of two buckets: 7 allocations, a graph and its executable.
    assert fake_trt.cuda.resource_count == 1 + 2 * 9
    engine.close()
    engine.close()
    assert (fake_trt.cuda.resource_count, len(fake_trt.live_objects)) == (0, 0)
    with pytest.raises(EdgeOSRError, match="closed"):
        engine.infer(IMAGES[:1])


def test_garbage_collection_releases_all_resources(create_engine, fake_trt):
    create_engine().infer(IMAGES[:2])
    gc.collect()
    assert (fake_trt.cuda.resource_count, len(fake_trt.live_objects)) == (0, 0)


@pytest.mark.parametrize(
    "failure", [("cudaStreamCreateWithFlags", 1), ("deserialize", 1), *EXECUTOR_FAILURES], ids=str
)
def test_failed_start_reports_cause_and_leaks_nothing(create_engine, fake_trt, failure):
    fake_trt.cuda.injected_failure = failure
    with pytest.raises(EdgeOSRError, match=rf"cudaErrorUnknown|{failure[0]} failed\."):
        create_engine()
    assert fake_trt.cuda.resource_count == 0


@pytest.mark.parametrize("failure", EXECUTOR_FAILURES, ids=str)
def test_failed_bucket_falls_back_and_leaks_nothing(create_engine, fake_trt, failure):
    engine, cuda = create_engine(), fake_trt.cuda
    resource_count = cuda.resource_count
    cuda.call_counts.clear()
    cuda.injected_failure = failure
    assert_outputs_match(engine.infer(IMAGES[:2]), IMAGES[:2])
    assert (engine.batch_sizes, cuda.resource_count) == ((1,), resource_count)


@pytest.mark.parametrize(
    "failure",
    [
        ("cudaStreamBeginCapture", 1),
        ("execute", 2),
        ("cudaStreamEndCapture", 1),
        ("cudaGraphInstantiate", 1),
    ],
    ids=str,
)
def test_engine_runs_without_graph_if_capture_fails(create_engine, fake_trt, caplog, failure):
    fake_trt.cuda.injected_failure = failure
    engine = create_engine()
    assert "without a CUDA graph" in caplog.text
    assert_outputs_match(engine.infer(IMAGES[:1]), IMAGES[:1])
    engine.close()
    assert fake_trt.cuda.resource_count == 0


def test_failed_launch_raises_instead_of_returning_stale_outputs(create_engine, fake_trt):
    engine = create_engine()
    fake_trt.cuda.injected_failure = ("cudaGraphLaunch", 2)
    engine.infer(IMAGES[:1])
    with pytest.raises(EdgeOSRError, match="cudaErrorUnknown"):
        engine.infer(IMAGES[1:2])


def test_fake_rejects_shape_outside_profile(create_engine):
    engine = create_engine()
    context = engine._executors[1]._context
    assert not context.set_input_shape("images", IMAGES[:2].shape)


def test_fake_rejects_graph_whose_context_changed_shape(create_engine):
    engine = create_engine()
    engine.infer(IMAGES[:4])
    assert engine._executors[4]._context.set_input_shape("images", IMAGES[:3].shape)
    with pytest.raises(AssertionError, match="context changed"):
        engine.infer(IMAGES[:4])
