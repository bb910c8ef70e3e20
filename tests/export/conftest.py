import onnx
import pytest

from edgeosr.export import from_run


@pytest.fixture(scope="session")
def fp32_graph(exported_bundle):
    return onnx.load(exported_bundle / "model.onnx")


@pytest.fixture
def cached_conversion(monkeypatch, fp32_graph):
    """Replace the slow conversion from PyTorch with `fp32_graph`."""
    monkeypatch.setattr(from_run, "convert_to_onnx", lambda network, size: fp32_graph)


@pytest.fixture(scope="session")
def rtx():
    """The real TensorRT-RTX, which parses and builds without a GPU."""
    return pytest.importorskip("tensorrt_rtx")
