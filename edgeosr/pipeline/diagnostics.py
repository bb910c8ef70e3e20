"""The checks of `edgeosr doctor`: versions, packages, GPUs and cameras, with remedies."""

import importlib.util
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from edgeosr.engines.base import BackendMissingError
from edgeosr.engines.isolation import SubprocessCallError, call_in_subprocess
from edgeosr.engines.onnx_runtime import (
    CPU,
    CUDA,
    TENSORRT_PROVIDER,
    OnnxEngine,
    Provider,
    query_installation,
)
from edgeosr.engines.tensorrt import cuda, library
from edgeosr.errors import EdgeOSRError
from edgeosr.key_tables import KeyTable
from edgeosr.video.sources import Source

# The packages of each family install into one directory, and overwrite each other.
_PACKAGE_FAMILIES = {
    "ONNX Runtime": re.compile(r"onnxruntime(-(gpu|openvino|directml|qnn|training))?"),
    "OpenCV": re.compile(r"opencv-(contrib-)?python(-headless)?"),
    "pygame": re.compile(r"pygame(-ce)?"),
}
_PROVIDERS = {
    provider.name: provider for provider in (CPU, CUDA, Provider(TENSORRT_PROVIDER, "TensorRT", {}))
}
_CSI_DRIVERS = re.compile(r"unicam|rp1-cfe|vi-output|tegra")
_CODEC_DRIVERS = re.compile(r"bcm2835|pispbe|rpivid|hevc")


@dataclass(frozen=True)
class Finding:
    """The result of one check. `is_problem` means that an installed component does not work."""

    topic: str
    summary: str
    remedy: str | None = None
    is_problem: bool = False


FINDING_KEYS = KeyTable(
    Finding, topic="topic", summary="found", remedy="cure", is_problem="is_problem"
)


def run_diagnostics(root: Path = Path("/")) -> list[Finding]:
    """Check the machine whose /dev, /sys and /proc are under `root`."""
    model_path = root / "proc/device-tree/model"
    board = model_path.read_text().strip("\0\n") if model_path.exists() else platform.machine()
    return [
        *_check_versions(board),
        *_check_packages(board),
        *_check_gpu(root),
        *_check_onnxruntime(),
        *_check_cameras(root),
    ]


def _check_versions(board: str) -> Iterator[Finding]:
    yield Finding("Machine", f"{board}, {platform.system()}, {os.cpu_count()} cores")
    yield Finding("Python", f"{platform.python_version()}, NumPy {np.__version__}")
    yield Finding("OpenCV", f"{cv2.__version__}, {'with' if _has_gstreamer() else 'no'} GStreamer")
    if importlib.util.find_spec("torch"):
        yield Finding("PyTorch", metadata.version("torch"))
    else:
        yield Finding("PyTorch", "not installed", "Only training needs it: pip install '.[train]'")


def _check_packages(board: str) -> Iterator[Finding]:
    installed = {
        (distribution.name or "").lower().replace("_", "-")
        for distribution in metadata.distributions()
    }
    for family, pattern in _PACKAGE_FAMILIES.items():
        if len(conflicts := sorted(filter(pattern.fullmatch, installed))) > 1:
            remedy = f"pip uninstall {' '.join(conflicts)}, then install one of them again."
            yield Finding(family, f"{' and '.join(conflicts)} overwrite each other", remedy, True)
    pip_packages = sorted(filter(_PACKAGE_FAMILIES["OpenCV"].fullmatch, installed))
    if pip_packages and not _has_gstreamer() and re.search("Jetson|Raspberry", board):
        remedy = f"pip uninstall {' '.join(pip_packages)}, in a --system-site-packages environment."
        yield Finding(
            "OpenCV", "pip's build hides the system's, which CSI cameras need", remedy, True
        )


def _check_gpu(root: Path) -> Iterator[Finding]:
    has_driver = cuda.has_nvidia_driver(root)
    try:
        gpu = cuda.get_current_gpu()
        yield Finding("GPU", f"{gpu.name}, compute capability {gpu.compute_capability}")
    except EdgeOSRError as error:
        if has_driver:
            remedy = (
                "Install a cuda-bindings no newer than the driver's CUDA: below 13 for CUDA 12."
            )
            yield Finding("GPU", _get_cause(error), remedy, True)
        else:
            yield Finding("GPU", "no NVIDIA driver; bundles run on the CPU")
    try:
        yield Finding("TensorRT", library.get_version_name(library.import_tensorrt()))
    except EdgeOSRError as error:
        is_problem = has_driver or not isinstance(error, BackendMissingError)
        cause, _, remedy = str(error).partition(". ")
        yield Finding("TensorRT", cause, remedy if is_problem else None, is_problem)


def _check_onnxruntime() -> Iterator[Finding]:
    """Import ONNX Runtime and load each provider in subprocesses, since either step can abort."""
    try:
        version, provider_names = call_in_subprocess(query_installation)
    except SubprocessCallError as error:
        remedy = (
            "Only the tensorrt backend works without it. Reinstall it; on a Jetson, select a power "
            "mode that has all CPU cores online."
        )
        yield Finding("ONNX Runtime", f"cannot be imported ({error})", remedy, not _has_tensorrt())
        return
    yield Finding("ONNX Runtime", version)
    for name, provider in _PROVIDERS.items():
        if name not in provider_names:
            continue
        try:
            call_in_subprocess(_load_provider, name)
            yield Finding("Provider", f"{name} works")
        except SubprocessCallError:
            remedy = f"Install the {provider.title} version that this onnxruntime-gpu requires."
            if provider == CPU:
                remedy = "Reinstall ONNX Runtime."
            yield Finding("Provider", f"{name} fails to load", remedy, name != TENSORRT_PROVIDER)


def _load_provider(name: str) -> None:
    """Create a session on the provider: ONNX Runtime also lists those that cannot load."""
    from onnx import TensorProto, helper

    source, result = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, 4]) for n in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "test", [source], [result])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    OnnxEngine(model.SerializeToString(), providers=[_PROVIDERS[name]]).close()


def _has_tensorrt() -> bool:
    """Return whether both TensorRT and a GPU are usable."""
    try:
        cuda.get_current_gpu()
        library.import_tensorrt()
    except EdgeOSRError:
        return False
    return True


def _check_cameras(root: Path) -> Iterator[Finding]:
    devices = sorted((root / "sys/class/video4linux").glob("video*"))
    # A camera's additional nodes carry metadata, and hardware codecs have nodes too.
    cameras = {
        device.name.removeprefix("video"): name
        for device in devices
        if (device / "index").read_text().strip() == "0"
        and not _CODEC_DRIVERS.search(name := (device / "name").read_text().strip())
    }
    if not cameras:
        summary = "none found" if platform.system() == "Linux" else "not listed on this system"
        yield Finding("Camera", summary, "Connect one and use --source 0; files and URLs work too.")
    for index, name in cameras.items():
        yield _check_camera(root, index, name)


def _check_camera(root: Path, index: str, name: str) -> Finding:
    title = f"{index}, {name}"
    if _CSI_DRIVERS.search(name):
        if re.search("unicam|rp1", name):
            remedy = "Use --source picamera, with python3-picamera2 from apt; see docs/devices.md."
            return Finding("Camera", f"{title}: a CSI camera", remedy, not find_spec("picamera2"))
        remedy = "Set --source to a GStreamer pipeline from nvarguscamerasrc; see docs/devices.md."
        return Finding("Camera", f"{title}: a CSI camera", remedy, not _has_gstreamer())
    if not os.access(root / f"dev/video{index}", os.R_OK | os.W_OK):
        remedy = "Run `sudo usermod -aG video $USER`, then log in again."
        return Finding("Camera", f"{title}: no permission", remedy, True)
    try:
        with Source(index) as source:
            return Finding("Camera", f"{title}: {source.size[0]}x{source.size[1]}")
    except EdgeOSRError:
        return Finding("Camera", f"{title}: no frames", "Stop the program that uses it.", True)


def _has_gstreamer() -> bool:
    return cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER)


def _get_cause(error: EdgeOSRError) -> str:
    return str(error).partition(". ")[0]
