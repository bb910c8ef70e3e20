"""Building a TensorRT plan from an ONNX model."""

from typing import Any

from edgeosr.engines.buckets import GPU_BATCH_SIZES
from edgeosr.engines.tensorrt.library import create_with_logger, get_logger, make_error
from edgeosr.errors import EdgeOSRError, get_first_line
from edgeosr.progress import log

# Single images have their own optimization profile, so that batching costs them no latency.
SINGLE_PROFILE_INDEX, BATCH_PROFILE_INDEX = 0, 1

_OPTIMAL_BATCH_SIZE = 16


def build_plan(
    trt: Any,
    model: bytes,
    max_batch_size: int = GPU_BATCH_SIZES[-1],
    max_workspace_bytes: int | None = None,
) -> bytes:
    """Build a plan in the precision of the graph's tensor types.

    A strongly typed network is the only way to set the precision that 10.x, 11.x and RTX share.

    Args:
        trt: The TensorRT module.
        model: The serialized ONNX model.
        max_batch_size: The upper bound of the batch profile. The plan has no such profile if this
            is 1, if the graph has a fixed batch size, or if the build fails with the profile.
        max_workspace_bytes: The limit on a layer's temporary memory; by default all GPU memory.

    Returns:
        The serialized plan.

    Raises:
        EdgeOSRError: If TensorRT cannot parse the model, or cannot build it for single images.
    """
    # Imported here, because loading a cached plan does not need the onnx package.
    from edgeosr.engines.input_cast import serialize_for_tensorrt

    builder = create_with_logger(trt.Builder, trt)
    # The flag is a bit position, which differs between versions.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, get_logger(trt))
    parsed_model = serialize_for_tensorrt(model)
    if not parser.parse(parsed_model):
        cause = get_first_line(parser.get_error(0)) if parser.num_errors else "no error was logged"
        raise EdgeOSRError(f"TensorRT cannot read the model: {cause}. Use another backend.")
    config = builder.create_builder_config()
    # TF32 would round an fp32 model's products to 10 bits.
    config.clear_flag(trt.BuilderFlag.TF32)
    if max_workspace_bytes is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, max_workspace_bytes)
    tensor = network.get_input(0)
    is_dynamic = tensor.shape[0] < 0
    has_batch_profile = is_dynamic and max_batch_size > 1
    if is_dynamic:
        _add_profile(builder, config, tensor, (1, 1, 1))
    if has_batch_profile:
        optimal_batch_size = min(_OPTIMAL_BATCH_SIZE, max_batch_size)
        _add_profile(builder, config, tensor, (2, optimal_batch_size, max_batch_size))
    if (plan := builder.build_serialized_network(network, config)) is not None:
        return bytes(plan)
    if not has_batch_profile:
        raise make_error("build the model")
    log.warning("Building for single images only. %s", make_error("build the model for batches"))
    return build_plan(trt, model, 1, max_workspace_bytes)


def _add_profile(builder: Any, config: Any, tensor: Any, batch_sizes: tuple[int, int, int]) -> None:
    """Add an optimization profile with the minimum, optimal and maximum `batch_sizes`."""
    image_shape = tuple(tensor.shape)[1:]
    profile = builder.create_optimization_profile()
    profile.set_shape(tensor.name, *((batch_size, *image_shape) for batch_size in batch_sizes))
    config.add_optimization_profile(profile)
