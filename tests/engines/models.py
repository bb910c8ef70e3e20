"""A minimal ONNX model with a bundle's input and outputs."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from edgeosr.bundle.manifest import BATCH_NAME

INPUT_SIZE = 4
IMAGES = np.random.default_rng(0).integers(0, 256, (150, INPUT_SIZE, INPUT_SIZE, 3), np.uint8)


def make_pixel_model(batch_size=BATCH_NAME, output_shape=(0, -1)):
    """Return a serialized model whose features are the pixels, and whose logits negate them.

    Args:
        batch_size: The first dimension of the input.
        output_shape: The target of the `Reshape`. (1, -1) merges the images of a batch.
    """
    nodes = [
        helper.make_node("Cast", ["images"], ["pixels"], to=TensorProto.FLOAT),
        helper.make_node("Reshape", ["pixels", "shape"], ["features"]),
        helper.make_node("Neg", ["features"], ["logits"]),
    ]
    input_shape = [batch_size, *IMAGES.shape[1:]]
    graph = helper.make_graph(
        nodes,
        "pixels",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, input_shape)],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None])
            for name in ("features", "logits")
        ],
        [numpy_helper.from_array(np.array(output_shape, np.int64), "shape")],
    )
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString()


def assert_outputs_match(outputs, images):
    """Assert that `outputs` are those of `make_pixel_model` for `images`."""
    pixels = images.reshape(len(images), -1).astype(np.float32)
    np.testing.assert_array_equal(outputs.features, pixels)
    np.testing.assert_array_equal(outputs.logits, -pixels)
