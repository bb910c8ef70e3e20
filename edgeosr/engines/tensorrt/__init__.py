"""TensorRT 10.3 to 11.x and TensorRT-RTX, on one code path."""
