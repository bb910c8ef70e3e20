"""The plan cache. A plan is built on the device, and stored only after it passes verification."""

import hashlib
from contextlib import closing
from pathlib import Path
from typing import Any

from edgeosr.bundle.manifest import PLANS_DIRECTORY
from edgeosr.bundle.stored_model import StoredModel
from edgeosr.engines.base import Engine
from edgeosr.engines.buckets import GPU_BATCH_SIZES
from edgeosr.engines.cache_directory import get_cache_directory
from edgeosr.engines.tensorrt import cuda, library
from edgeosr.engines.tensorrt.builder import build_plan
from edgeosr.engines.tensorrt.runner import TensorRTEngine
from edgeosr.engines.verification import require_verified
from edgeosr.errors import EdgeOSRError
from edgeosr.files import write_atomically
from edgeosr.progress import log

# Part of each plan's checksum. Change it when the profiles change, so that old plans are rebuilt.
_PLAN_FORMAT = b"single and batch profiles"
# A Jetson's GPU shares its memory with the system, which the builder must not exhaust.
_MAX_WORKSPACE_FRACTION = 0.25


def open_tensorrt(stored_model: StoredModel, *, rebuild: bool = False) -> Engine:
    """Load the cached plan for this model, TensorRT version and GPU, or build and cache one.

    Args:
        stored_model: The bundle's model.
        rebuild: Whether to build a plan even if one is cached.

    Raises:
        BackendMissingError: If TensorRT or a GPU is absent.
        EdgeOSRError: If the plan cannot be built or fails verification.
    """
    stored_model.require_gpu_graph()
    manifest = stored_model.manifest
    trt, gpu = library.import_tensorrt(), cuda.get_current_gpu()
    engine_name = f"{library.get_version_name(trt)} on {gpu.name}"
    # A plan is executable code. The key contains the GPU's UUID, so no foreign plan is ever run.
    key = f"{manifest.model_sha256} {engine_name} {gpu.compute_capability} {gpu.uuid}".encode()
    directories = [stored_model.bundle / PLANS_DIRECTORY, get_cache_directory() / PLANS_DIRECTORY]
    pattern = f"{_compute_digest(key)}-*.plan"
    cached_paths = [path for directory in directories for path in directory.glob(pattern)]
    for path in [] if rebuild else cached_paths:
        plan = path.read_bytes()
        try:
            if path.name != _make_file_name(key, plan):
                raise EdgeOSRError("It is corrupt, or another version of edgeosr built it.")
            return TensorRTEngine(trt, plan, manifest.preprocessing.size, engine_name)
        except EdgeOSRError as error:
            log.warning("Cannot use the plan %s. %s", path, error)
    log.warning("Building the plan for %s. This happens once, and can take minutes.", engine_name)
    plan = _build_verified_plan(trt, gpu, stored_model, engine_name)
    _store_plan(plan, _make_file_name(key, plan), directories, cached_paths)
    # A new engine, because verification allocated every batch bucket.
    return TensorRTEngine(trt, plan, manifest.preprocessing.size, engine_name)


def _build_verified_plan(
    trt: Any, gpu: cuda.Gpu, stored_model: StoredModel, engine_name: str
) -> bytes:
    """Return a plan of which every batch bucket has passed verification.

    If a bucket cannot be allocated, it is not verified either, so the plan is rebuilt without it.
    """
    max_batch_size = GPU_BATCH_SIZES[-1]
    max_workspace_bytes = int(_MAX_WORKSPACE_FRACTION * gpu.memory_bytes)
    while True:
        plan = build_plan(trt, stored_model.model, max_batch_size, max_workspace_bytes)
        engine = TensorRTEngine(trt, plan, stored_model.manifest.preprocessing.size, engine_name)
        planned_batch_sizes = engine.batch_sizes
        with closing(require_verified(engine, stored_model)):
            if engine.batch_sizes == planned_batch_sizes:
                return plan
        max_batch_size = engine.batch_sizes[-1]


def _store_plan(
    plan: bytes, file_name: str, directories: list[Path], outdated_paths: list[Path]
) -> None:
    """Write `plan` to the first writable directory, and delete the `outdated_paths` in that one."""
    for directory in directories:
        path = directory / file_name
        try:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(plan)
            for outdated_path in outdated_paths:
                if outdated_path != path and outdated_path.parent == directory:
                    outdated_path.unlink(missing_ok=True)
        except OSError as error:
            log.debug("Cannot write %s: %s", path, error)
        else:
            log.info("Wrote %s.", path)
            return
    log.warning(
        "The plan is not cached, because neither %s nor %s is writable. Set XDG_CACHE_HOME to a "
        "writable directory.",
        *directories,
    )


def _make_file_name(key: bytes, plan: bytes) -> str:
    """Return the digest of `key`, for lookup, followed by the plan's checksum."""
    return f"{_compute_digest(key)}-{_compute_digest(key + _PLAN_FORMAT + plan)}.plan"


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
