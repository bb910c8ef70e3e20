"""Building, verifying and caching plans, on the fake GPU."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import onnx
import pytest

from edgeosr import EdgeOSRError, Recognizer
from edgeosr.bundle.manifest import BATCH_NAME
from edgeosr.bundle.probes import Probes
from edgeosr.bundle.stored_model import StoredModel
from edgeosr.cli.main import main
from edgeosr.engines.buckets import GPU_BATCH_SIZES
from edgeosr.engines.tensorrt import cache, cuda
from edgeosr.engines.verification import verify_engine
from edgeosr.export.qdq import Quantizer
from edgeosr.imaging.dataset_writer import save_images
from tests.tiles import make_tiles


def list_plans(directory):
    return list(directory.glob("plans/*"))


def open_backend(bundle, backend="tensorrt"):
    """Open and close a recognizer, and return the name of its engine."""
    with Recognizer.open(bundle, backend=backend) as recognizer:
        return recognizer.backend


@pytest.fixture
def dynamic_model(tile_bundle):
    """The tile bundle's model, changed from a fixed batch size of 1 to a dynamic one."""
    stored_model = StoredModel.read(tile_bundle)
    model = onnx.load_from_string(stored_model.model)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = BATCH_NAME
    return replace(stored_model, model=model.SerializeToString())


def test_plan_is_built_once(fake_trt, tile_bundle):
    assert open_backend(tile_bundle, "auto") == "TensorRT 10.3.0 on Orin"
    with Recognizer.open(tile_bundle) as recognizer:
        assert recognizer.predict(make_tiles("red", 1)[0]).nearest == "red"
    assert (fake_trt.build_count, len(list_plans(tile_bundle))) == (1, 1)
    assert fake_trt.cuda.resource_count == 0
    assert fake_trt.max_workspace_bytes == fake_trt.cuda.properties.totalGlobalMem // 4


@pytest.mark.parametrize(
    ("change", "expected_plan_count"),
    [("version", 2), ("GPU model", 2), ("GPU UUID", 2), ("plan format", 1), ("corruption", 1)],
)
def test_mismatched_plan_is_rebuilt_and_never_loaded(
    fake_trt, tile_bundle, monkeypatch, change, expected_plan_count
):
    with monkeypatch.context() as patch:
        if change == "plan format":
            # The checksum of the plans that had no batch profile.
            patch.setattr(cache, "_PLAN_FORMAT", b"")
        open_backend(tile_bundle)
    if change == "version":
        fake_trt.__version__ = "11.4.0"
    elif change == "GPU model":
        fake_trt.cuda.properties.name = b"Thor"
    elif change == "GPU UUID":
        fake_trt.cuda.properties.uuid.bytes = b"second"
    elif change == "corruption":
        list_plans(tile_bundle)[0].write_bytes(b"truncated")
    open_backend(tile_bundle)
    # Each new plan is loaded twice: for verification, and for use.
    assert (fake_trt.build_count, fake_trt.cuda.call_counts["deserialize"]) == (2, 4)
    assert len(list_plans(tile_bundle)) == expected_plan_count


def test_unwritable_bundle_uses_user_cache(fake_trt, tile_bundle, tmp_path):
    (tile_bundle / "plans").touch()
    open_backend(tile_bundle)
    open_backend(tile_bundle)
    assert (fake_trt.build_count, len(list_plans(tmp_path / "cache/edgeosr"))) == (1, 1)


def test_build_command_verifies_and_force_rebuilds(fake_trt, tile_bundle, capfd):
    assert main(["build", "--bundle", str(tile_bundle)]) == 0
    assert "Probes, against the original model" in capfd.readouterr().err
    assert main(["build", "--bundle", str(tile_bundle), "--force"]) == 0
    assert (fake_trt.build_count, len(list_plans(tile_bundle))) == (2, 1)


def test_verify_command_adds_images_to_registered_crops(fake_trt, tile_bundle, tmp_path, capfd):
    stored_model = StoredModel.read(tile_bundle)
    with closing(cache.open_tensorrt(stored_model)) as engine:
        crop_count = verify_engine(engine, stored_model)[-1].parity.image_count
    save_images(make_tiles("red", 3), tmp_path / "red")
    assert main(["verify", str(tmp_path / "red"), "--bundle", str(tile_bundle)]) == 0
    expected = f"the ONNX reference implementation: 100.0% of {crop_count + 3} decisions"
    assert expected in capfd.readouterr().out


def test_verification_covers_every_bucket(fake_trt, dynamic_model):
    with closing(cache.open_tensorrt(dynamic_model)) as engine:
        assert len(fake_trt.cuda.graphs) == 2, "the buckets of the build must have been released"
        checks = verify_engine(engine, dynamic_model)
        assert len(fake_trt.cuda.graphs) == 2 * len(GPU_BATCH_SIZES)
    assert all(check.passed for check in checks)
    assert [check.title.partition(",")[0] for check in checks] == [
        "Probes",
        *(f"Probes in batches of {batch_size}" for batch_size in GPU_BATCH_SIZES[1:]),
        "Photos",
        "Photos in batches",
    ]


@pytest.mark.parametrize("faulty_batch_size", GPU_BATCH_SIZES[1:])
def test_plan_that_swaps_rows_in_one_bucket_is_rejected(fake_trt, dynamic_model, faulty_batch_size):
    create_session = fake_trt.create_session

    def create_faulty_session(plan):
        session = create_session(plan)

        def run(output_names, inputs):
            step = -1 if len(inputs["images"]) == faulty_batch_size else 1
            return [output[::step] for output in session.run(output_names, inputs)]

        return SimpleNamespace(run=run)

    fake_trt.create_session = create_faulty_session
    with pytest.raises(EdgeOSRError, match=f"Probes in batches of {faulty_batch_size},"):
        cache.open_tensorrt(dynamic_model)
    assert (list_plans(dynamic_model.bundle), fake_trt.cuda.resource_count) == ([], 0)


def test_cached_plan_excludes_buckets_that_could_not_be_verified(fake_trt, dynamic_model):
    fake_trt.cuda.properties.totalGlobalMem = 100_000
    cache.open_tensorrt(dynamic_model).close()
    fake_trt.cuda.properties.totalGlobalMem = 2**32
    with closing(cache.open_tensorrt(dynamic_model)) as engine:
        assert engine.batch_sizes == (1, 2, 4, 8)


def test_failed_batch_build_falls_back_to_single_images(fake_trt, dynamic_model, caplog):
    fake_trt.cuda.injected_failure = ("build", 1)
    with closing(cache.open_tensorrt(dynamic_model)) as engine:
        assert engine.batch_sizes == (1,)
    assert "Building for single images only" in caplog.text


@pytest.mark.slow
def test_inaccurate_plan_is_rejected_and_not_cached(fake_trt, bundle, caplog):
    quantizer = Quantizer(onnx.load(bundle / "model.onnx"), Probes.read(bundle).images, "tensorrt")
    quantized_model = quantizer.quantize_layers(quantizer.layers).SerializeToString()
    fake_trt.compile = lambda model: quantized_model
    with pytest.raises(EdgeOSRError, match="failed verification"):
        open_backend(bundle)
    assert (list_plans(bundle), fake_trt.cuda.resource_count) == ([], 0)
    assert open_backend(bundle, "auto") == "ONNX Runtime on the CPU"
    assert "Skipping the backend tensorrt" in caplog.text


def test_failed_build_reports_logged_cause(fake_trt, tile_bundle):
    fake_trt.cuda.injected_failure = ("build", 1)
    with pytest.raises(EdgeOSRError, match="build failed"):
        open_backend(tile_bundle)


def test_old_tensorrt_is_rejected(fake_trt, tile_bundle):
    fake_trt.__version__ = "8.6.2"
    with pytest.raises(EdgeOSRError, match="too old"):
        open_backend(tile_bundle)


def test_auto_warns_if_tensorrt_cannot_start(fake_trt, tile_bundle, caplog):
    def raise_without_cuda(logger):
        raise TypeError("pybind11::init(): factory function returned nullptr")

    fake_trt.Builder = raise_without_cuda
    assert open_backend(tile_bundle, "auto") == "ONNX Runtime on the CPU"
    assert "cannot start on this driver" in caplog.text


def test_auto_warns_if_cuda_fails_with_driver_installed(fake_trt, tile_bundle, caplog, monkeypatch):
    monkeypatch.setattr(cuda, "has_nvidia_driver", lambda: True)
    fake_trt.cuda.injected_failure = ("cudaGetDeviceCount", 1)
    assert open_backend(tile_bundle, "auto") == "ONNX Runtime on the CPU"
    assert "no usable NVIDIA GPU" in caplog.text
