"""The CUDA runtime through cuda-bindings, with every status checked."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeosr.engines.base import BackendMissingError
from edgeosr.errors import EdgeOSRError

_BINDINGS_MODULE = "cuda.bindings.runtime"


class CudaError(EdgeOSRError):
    """A CUDA call failed."""


@dataclass(frozen=True)
class Gpu:
    """The properties of a CUDA device."""

    name: str
    compute_capability: str
    uuid: str
    memory_bytes: int


def has_nvidia_driver(root: Path = Path("/")) -> bool:
    """Return whether `root` has the files of a desktop driver or a Jetson. This loads nothing."""
    return any((root / path).exists() for path in ("proc/driver/nvidia", "etc/nv_tegra_release"))


def may_have_gpu() -> bool:
    """Return False if there is certainly no GPU. This avoids the slow imports of the bindings."""
    if sys.platform != "linux" or _BINDINGS_MODULE in sys.modules or has_nvidia_driver():
        return True
    # A container or WSL may expose only the device node.
    return any(Path("/dev", name).exists() for name in ("nvidiactl", "nvmap", "dxg"))


def _make_unavailable_error(message: str) -> EdgeOSRError:
    """Return `BackendMissingError` only without a driver: with one, the installation is broken."""
    return EdgeOSRError(message) if has_nvidia_driver() else BackendMissingError(message)


def import_cudart() -> Any:
    """Return the CUDA runtime module of cuda-bindings."""
    try:
        return importlib.import_module(_BINDINGS_MODULE)
    except ImportError as error:
        raise _make_unavailable_error(
            "TensorRT needs the package cuda-bindings. Install it, in a version below 13 for "
            "CUDA 12 and JetPack 6."
        ) from error


def check_status(result: tuple[Any, ...]) -> Any:
    """Return the value of a cuda-bindings `(status, value)` result, or raise `CudaError`."""
    status, *values = result
    if int(status):
        raise CudaError(f"CUDA failed with {status.name}. Run `edgeosr doctor`.")
    return values[0] if values else None


def get_current_gpu() -> Gpu:
    """Return the properties of device 0, which `CUDA_VISIBLE_DEVICES` selects."""
    cudart = import_cudart()
    status, device_count = cudart.cudaGetDeviceCount()
    if int(status) or not device_count:
        raise _make_unavailable_error(
            f"There is no usable NVIDIA GPU ({status.name}). Run `edgeosr doctor`."
        )
    properties = check_status(cudart.cudaGetDeviceProperties(0))
    return Gpu(
        name=properties.name.decode(),
        compute_capability=f"{properties.major}.{properties.minor}",
        uuid=bytes(properties.uuid.bytes).hex(),
        memory_bytes=properties.totalGlobalMem,
    )
