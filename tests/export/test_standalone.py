import json

import numpy as np
import onnx
import onnxruntime
import pytest

from edgeosr import InputError
from edgeosr.bundle.probes import Probes
from edgeosr.engines.tensorrt.builder import build_plan
from edgeosr.export.standalone import export_standalone
from edgeosr.imaging.preprocessing import preprocess_frame
from tests.helpers import run_edgeosr


@pytest.mark.slow
def test_outputs_match_recognizer_including_registered_classes(
    recognizer, bundle, frames, tmp_path
):
    recognizer.register("gear", frames["gear"][:5])
    run_edgeosr("export", bundle, "--standalone", cwd=tmp_path)
    path = tmp_path / "parts.standalone.onnx"
    onnx.checker.check_model(path, full_check=True)
    test_frames = [frame for part_frames in frames.values() for frame in part_frames]
    test_frames += list(Probes.read(bundle).images)
    images = np.stack(
        [preprocess_frame(frame, recognizer.manifest.preprocessing) for frame in test_frames]
    )
    session = onnxruntime.InferenceSession(path)
    indices, scores = session.run(None, {"pixels": np.float32(images.transpose(0, 3, 1, 2))})
    names = [*json.loads(session.get_modelmeta().custom_metadata_map["classes"]), None]
    expected = recognizer.predict_batch(test_frames)
    assert [names[index] for index in indices[:, 0]] == list(expected.label)
    assert {None, "gear", "nut"} < set(expected.label)
    np.testing.assert_allclose(scores[:, 0], expected.unknown_score, atol=1e-4)


def test_metadata_has_documented_keys(tile_bundle, tmp_path):
    model = onnx.load(export_standalone(tile_bundle, tmp_path / "a.onnx"))
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert list(metadata) == ["classes", "threshold", "preprocessing"]
    assert metadata["preprocessing"] == {"size": 16, "crop": 1.0, "stretch": False, "locate": False}


@pytest.mark.slow
def test_tensorrt_builds_standalone_file(rtx, bundle, tmp_path):
    assert build_plan(rtx, export_standalone(bundle, tmp_path / "a.onnx").read_bytes())


@pytest.mark.slow
def test_only_standalone_file_is_overwritten(bundle, tmp_path):
    export_standalone(bundle, export_standalone(bundle, tmp_path / "a.onnx"))
    with pytest.raises(InputError, match="not a standalone file"):
        export_standalone(bundle, bundle / "model.onnx")
