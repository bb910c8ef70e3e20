import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import edgeosr
from edgeosr import EdgeOSRError, InputError, Recognizer, Region
from edgeosr.bundle.probes import Probes
from edgeosr.bundle.store import open_store
from edgeosr.engines.onnx_runtime import OnnxEngine
from edgeosr.export import candidates, from_run, precision
from edgeosr.export.bundling import resolve_destination
from edgeosr.export.from_run import export_run
from edgeosr.export.options import ExportOptions
from edgeosr.export.qdq import Quantizer
from edgeosr.imaging.image_files import list_images, read_image
from edgeosr.imaging.preprocessing import Preprocessing, preprocess_frame
from edgeosr.openset.validation import ValidationMetrics
from edgeosr.recognition.changes import set_region
from edgeosr.train.checkpoints import load_network
from edgeosr.train.run import Run
from tests import fake_gpu, helpers


@pytest.mark.slow
def test_onnx_matches_pytorch_in_features_logits_and_decisions(parts_run, exported_bundle, frames):
    test_frames = [frame for part_frames in frames.values() for frame in part_frames]
    features, logits = load_network(parts_run, Run.read(parts_run)).infer(test_frames)
    engine = OnnxEngine((exported_bundle / "model.onnx").read_bytes())
    actual = engine.infer_all(preprocess_frame(frame, Preprocessing(224)) for frame in test_frames)
    np.testing.assert_allclose(actual[0], features, atol=1e-3)
    np.testing.assert_allclose(actual[1], logits, atol=1e-3)
    with open_store(exported_bundle) as store:
        expected = store.read_decider(store.read_revision()).classifier.predict(features).label
    assert list(Recognizer.open(exported_bundle).predict_batch(test_frames).label) == list(expected)
    assert {None, "nut"} < set(expected)


@pytest.mark.slow
def test_model_is_valid_onnx_without_local_paths(fp32_graph):
    onnx.checker.check_model(fp32_graph, full_check=True)
    assert [output.name for output in fp32_graph.graph.output] == ["features", "logits"]
    for path in (edgeosr.__path__[0], "site-packages"):
        assert path.encode() not in fp32_graph.SerializeToString()


@pytest.mark.slow
def test_fp16_export_with_default_run_needs_no_gpu(parts_run, tmp_path, frames):
    shutil.copytree(parts_run, tmp_path / "shop.run")
    result = helpers.run_edgeosr("export", "--engine", "fp16", cwd=tmp_path)
    assert "Using the run shop.run" in result.stderr
    assert "built on the device" in result.stderr
    model = onnx.load(tmp_path / "shop.bundle/model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in model.graph.initializer}
    producer_types = {node.output[0]: node.op_type for node in model.graph.node}
    assert "Cast" not in (producer_types["features"], producer_types["logits"]), (
        "the head stays fp32"
    )
    recognizer = Recognizer.open(tmp_path / "shop.bundle")
    assert set(recognizer.predict_batch(frames["nut"]).nearest) == {"nut"}


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
@pytest.mark.slow
def test_int8_is_fitted_on_its_own_features_and_verified(
    cached_conversion, parts_run, parts, tmp_path, monkeypatch, fp32_graph, target
):
    bundle = export_run(parts_run, tmp_path / "b", ExportOptions("int8", target))
    model = onnx.load(bundle / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert sum(node.op_type == "QuantizeLinear" for node in model.graph.node) > 5
    with open_store(bundle) as store:
        stored = store.read_samples(store.read_revision()).features
    computed = Recognizer.open(bundle).features(map(read_image, list_images(parts)))
    np.testing.assert_allclose(stored, computed, atol=1e-4)
    if target == "cpu":
        with pytest.raises(EdgeOSRError, match="INT8 graph for CPUs"):
            Recognizer.open(bundle, backend="tensorrt")
        return
    # The error that export accepted passes verification; that of quantising every layer does not.
    trt = fake_gpu.install(monkeypatch, tmp_path / "cache")
    with Recognizer.open(bundle, backend="tensorrt"):
        shutil.rmtree(bundle / "plans")
    quantizer = Quantizer(fp32_graph, Probes.read(bundle).images, "tensorrt")
    trt.compile = lambda model: quantizer.quantize_layers(quantizer.layers).SerializeToString()
    with pytest.raises(EdgeOSRError, match="failed verification"):
        Recognizer.open(bundle, backend="tensorrt")


@pytest.mark.slow
def test_parity_failure_writes_no_bundle(monkeypatch, fp32_graph, parts_run, tmp_path):
    perturbed = onnx.ModelProto.FromString(fp32_graph.SerializeToString())
    tensor = next(tensor for tensor in perturbed.graph.initializer if len(tensor.dims) == 4)
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 1.2, tensor.name))
    monkeypatch.setattr(from_run, "convert_to_onnx", lambda network, size: perturbed)
    with pytest.raises(EdgeOSRError, match="fails the parity check"):
        export_run(parts_run, tmp_path / "b")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_reexport_migrates_user_data(
    cached_conversion, parts_run, recognizer, bundle, frames, background_frames
):
    recognizer.register("gear", frames["gear"][:5])
    recognizer.rename("nut", "hex nut")
    recognizer.learn_empty(background_frames[:3])
    set_region(bundle, "0", Region("lane", (0, 0, 0.5, 1)))
    export_run(parts_run, bundle, ExportOptions("fp16", false_reject=0.02))
    assert json.loads((bundle / "manifest.json").read_text())["calibration"]["false_reject"] == 0.02
    helpers.wait_until(lambda: recognizer.manifest.precision == "fp16")
    actual = recognizer.predict_batch([frames["gear"][0], frames["nut"][0], background_frames[3]])
    assert [prediction.label or prediction.state for prediction in actual] == [
        "gear",
        "hex nut",
        "empty",
    ]
    assert recognizer.model.revision.regions["0"][0].name == "lane"


@pytest.mark.parametrize("is_bundle", [True, False], ids=["in a bundle", "in another directory"])
@pytest.mark.slow
def test_unrelated_files_are_not_overwritten(parts_run, bundle, tmp_path, is_bundle):
    destination = bundle if is_bundle else tmp_path
    (destination / "notes.txt").write_text("user data")
    with pytest.raises(InputError, match=r"no bundle|your notes"):
        export_run(parts_run, destination)
    assert (destination / "notes.txt").read_text() == "user data"


@pytest.mark.slow
def test_int8_metric_drop_writes_no_bundle(
    cached_conversion, parts_run, fp32_graph, tmp_path, monkeypatch
):
    metrics = iter([ValidationMetrics(1, 0.9, 1, 0.8), ValidationMetrics(1, 0.88, 1, 0.8)])
    monkeypatch.setattr(candidates, "validate_open_set", lambda *_: next(metrics))
    monkeypatch.setattr(precision, "iter_int8_models", lambda *_: [(fp32_graph, "some layers")])
    with pytest.raises(EdgeOSRError, match="No INT8 graph keeps"):
        export_run(parts_run, tmp_path / "b", ExportOptions("int8"))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_export_builds_plan_if_tensorrt_is_available(
    cached_conversion, fake_trt, parts_run, tmp_path
):
    bundle = export_run(parts_run, tmp_path / "b", ExportOptions("fp16"))
    assert len(list(bundle.glob("plans/*.plan"))) == 1


def test_runs_of_one_dataset_share_default_bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = "line-2.run", "line-2.run-3"
    assert {str(resolve_destination(None, tmp_path / run)) for run in runs} == {"line-2.bundle"}


@pytest.mark.slow
def test_reexport_keeps_removals_and_calibrated_rate_and_is_undoable(
    cached_conversion, parts_run, recognizer, bundle, frames
):
    recognizer.remove("bolt")
    recognizer.calibrate(false_reject=0.2)
    for _ in range(2):
        export_run(parts_run, bundle, ExportOptions("fp32"))
        recognizer.reload()
        assert (recognizer.classes, recognizer.calibration.false_reject) == (
            ("bracket", "nut"),
            0.2,
        )
    expected = list(recognizer.predict_batch(frames["nut"][:3]))
    export_run(parts_run, bundle, ExportOptions("fp32", false_reject=0.05))
    assert Recognizer.open(bundle).calibration.false_reject == 0.05
    assert recognizer.undo() == "export"
    assert recognizer.calibration.false_reject == 0.2
    assert list(recognizer.predict_batch(frames["nut"][:3])) == expected
