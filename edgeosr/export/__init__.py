"""Export of a run, a PyTorch module or an ONNX classifier to a bundle."""
