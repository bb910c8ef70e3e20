import shutil
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgeosr import EdgeOSRError, Recognizer
from edgeosr.bundle.manifest import LOCATOR_FILE, Manifest, compute_model_hash
from edgeosr.recognition.model_update import copy_live_bundle, update_bundle
from edgeosr.tracking.locators import create_video_locator
from tests.tile_belts import SIDE, draw_tiles

SIZE, CELL_COUNT = 32, 16
# The label-free locator would find both tiles.
FRAME = draw_tiles([("red", 100, 50, SIDE), ("green", 250, 120, SIDE)])
EXPECTED_BOXES = [[100, 50, 130, 80]]


def build_constant_locator(cell_count=CELL_COUNT):
    """Return a model with one item, a duplicate of it, a weak peak and an item in the padding."""
    boxes = np.tile(np.float32([10, 5, 13, 8]), (cell_count, 1))
    logits = np.full(cell_count, -9, np.float32)
    logits[[0, 3, 12, 15]] = 3, 2, -1, 3
    boxes[12], boxes[15] = (1, 1, 4, 4), (20, 17, 30, 31)
    outputs = {"features": boxes.reshape(1, -1), "logits": logits[None]}
    graph = helper.make_graph(
        [helper.make_node("Identity", [f"{name}_value"], [name]) for name in outputs],
        "locator",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, [1, SIZE, SIZE, 3])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(value, f"{name}_value") for name, value in outputs.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def add_locator(bundle, model):
    data = model.SerializeToString()
    (bundle / LOCATOR_FILE).write_bytes(data)
    manifest = Manifest.read(bundle)
    replace(manifest, locator_sha256=compute_model_hash(data), locator_size=SIZE).write(bundle)
    return bundle


def locate_with_bundle(bundle):
    with Recognizer.open(bundle) as recognizer:
        boxes = recognizer.predict_items(FRAME).boxes.tolist()
        assert len(create_video_locator(recognizer.model)(FRAME)) == len(boxes)
        return boxes


def test_trained_locator_is_kept_by_copy_update_and_undo(locating_tile_bundle, tmp_path):
    label_free = shutil.copytree(locating_tile_bundle, tmp_path / "label-free")
    bundle = tmp_path / "copy"
    copy_live_bundle(add_locator(locating_tile_bundle, build_constant_locator()), bundle)
    assert locate_with_bundle(bundle) == EXPECTED_BOXES
    update_bundle(bundle, label_free)
    assert len(locate_with_bundle(bundle)) == 2
    with Recognizer.open(bundle) as recognizer:
        recognizer.undo()
        assert recognizer.predict_items(FRAME).boxes.tolist() == EXPECTED_BOXES
    update_bundle(label_free, bundle)
    assert locate_with_bundle(label_free) == EXPECTED_BOXES


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        ("missing", "locator.onnx is missing"),
        ("modified", "locator.onnx is not the model"),
        ("external", "reads weights from another file"),
        ("outputs", "locator.onnx is not a locator"),
    ],
)
def test_invalid_locator_is_rejected(locating_tile_bundle, damage, expected):
    model = build_constant_locator(CELL_COUNT + (damage == "outputs"))
    if damage == "external":
        model.graph.initializer[0].external_data.add(key="location", value="weights.bin")
    path = add_locator(locating_tile_bundle, model) / LOCATOR_FILE
    if damage == "missing":
        path.unlink()
    if damage == "modified":
        path.write_bytes(path.read_bytes() + b" ")
    with pytest.raises(EdgeOSRError, match=expected):
        Recognizer.open(locating_tile_bundle)
