"""Verification that an engine reproduces the outputs that a bundle was fitted on."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from edgeosr.bundle.probes import Probes
from edgeosr.bundle.store import open_store
from edgeosr.bundle.stored_model import StoredModel
from edgeosr.engines.base import Engine
from edgeosr.engines.cpu import CpuEngine
from edgeosr.engines.onnx_runtime import CPU
from edgeosr.errors import EdgeOSRError
from edgeosr.imaging.codec import decode_stored_crop
from edgeosr.imaging.preprocessing import preprocess_frame
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.parity import TOLERANCES, Parity, Tolerance, compare_outputs
from edgeosr.progress import log

_MAX_CROP_COUNT = 100
# Two correct INT8 engines round differently, so each has about the same drift from the original.
_INT8_DRIFT_FACTOR = 2


@dataclass(frozen=True)
class Check:
    """One comparison of an engine with a reference.

    Attributes:
        title: What was compared. `verify --json` prints it as `check`, so it must stay stable.
        parity: The measured differences.
        passed: Whether they are within the tolerance.
    """

    title: str
    parity: Parity
    passed: bool

    def describe(self) -> str:
        """Return the title and the differences as one line."""
        return f"{self.title}: {self.parity.describe()}"


def verify_engine(
    engine: Engine,
    stored_model: StoredModel,
    read_extra_frames: Callable[[], Iterable[np.ndarray]] = tuple,
    original: Engine | None = None,
) -> list[Check]:
    """Run all applicable checks.

    Args:
        engine: The engine to verify.
        stored_model: The bundle's model.
        read_extra_frames: Returns BGR frames to compare on, in addition to the registered crops.
            It is called once for each reference.
        original: The PyTorch model, if it is available.

    Returns:
        The checks on the probes, one for each batch bucket, and then those on the frames.
    """

    def read_frames() -> Iterator[np.ndarray]:
        return chain(_read_registered_crops(stored_model.bundle), read_extra_frames())

    checks = _check_buckets(engine, stored_model, engine.batch_sizes)
    if engine.name != CPU.engine_name:
        frames = read_frames()
        if (first_frame := next(frames, None)) is not None:
            frames = chain([first_frame], frames)
            with closing(_open_cpu_reference(engine, stored_model)) as reference:
                checks += _check_frames(engine, reference, frames, stored_model)
    if original:
        checks += _check_frames(engine, original, read_frames(), stored_model)
    return checks


def check_probes(engine: Engine, stored_model: StoredModel) -> Check:
    """Compare `engine` with the original model on the bundle's probes, one image at a time."""
    return _check_buckets(engine, stored_model, [1])[0]


def require_verified(engine: Engine, stored_model: StoredModel) -> Engine:
    """Return `engine` if it passes `verify_engine`. Otherwise close it and raise `EdgeOSRError`."""
    try:
        checks = verify_engine(engine, stored_model)
        require_passed(checks, engine)
    except BaseException:
        engine.close()
        raise
    for check in checks:
        log.info("%s.", check.describe())
    return engine


def require_passed(checks: Iterable[Check], engine: Engine) -> None:
    """Raise `EdgeOSRError` for the first of the engine's checks that failed."""
    for check in checks:
        if not check.passed:
            raise EdgeOSRError(
                f"{engine.name} failed verification. {check.describe()}. Export in a higher "
                "precision, or use another backend."
            )


def _check_buckets(
    engine: Engine, stored_model: StoredModel, batch_sizes: Iterable[int]
) -> list[Check]:
    """Compare `engine` with the original model on full batches of probes, once per batch size."""
    probes = Probes.read(stored_model.bundle)
    tolerance = _compute_probe_tolerance(probes, stored_model)
    random, probe_count = np.random.default_rng(0), len(probes.images)
    checks = []
    for batch_size in batch_sizes:
        # Every probe occurs equally often. The order is random, so that swapped rows are detected.
        row_count = math.lcm(batch_size, probe_count)
        indices = random.permutation(row_count) % probe_count
        expected = ModelOutputs(probes.features[indices], probes.logits[indices])
        actual = ModelOutputs.concatenate(
            engine.infer(probes.images[batch]) for batch in indices.reshape(-1, batch_size)
        )
        subject = "Probes" if batch_size == 1 else f"Probes in batches of {batch_size}"
        title = f"{subject}, against the original model"
        checks.append(_make_check(title, expected, actual, stored_model, tolerance))
    return checks


def _compute_probe_tolerance(probes: Probes, stored_model: StoredModel) -> Tolerance:
    """Return the precision's tolerance. For INT8, derive it from the drift that export accepted."""
    precision = stored_model.manifest.precision
    tolerance = TOLERANCES[precision]
    if precision != "int8":
        return tolerance
    # Export measured that this much drift keeps the quality on real images.
    export_parity = compare_outputs(
        ModelOutputs(probes.features, probes.logits),
        ModelOutputs(probes.exported_features, probes.logits),
        stored_model.classifier,
        tolerance,
    )
    fp16_tolerance = TOLERANCES["fp16"]
    return replace(
        tolerance,
        cosine_distance=fp16_tolerance.cosine_distance
        + _INT8_DRIFT_FACTOR * (1 - export_parity.feature_cosine),
        score_error=fp16_tolerance.score_error + _INT8_DRIFT_FACTOR * export_parity.score_error,
    )


def _check_frames(
    engine: Engine, reference: Engine, frames: Iterable[np.ndarray], stored_model: StoredModel
) -> list[Check]:
    """Compare two engines on BGR frames: singly, and in batches if `engine` supports them."""
    manifest = stored_model.manifest
    images = (preprocess_frame(frame, manifest.preprocessing) for frame in frames)
    reference_outputs, single_outputs, batch_outputs = [], [], []
    max_batch_size = engine.batch_sizes[-1]
    while batch := list(islice(images, max_batch_size)):
        reference_outputs += [reference.infer(image[None]) for image in batch]
        single_outputs += [engine.infer(image[None]) for image in batch]
        if max_batch_size > 1:
            batch_outputs.append(engine.infer(np.stack(batch)))
    return [
        _make_check(
            f"{subject}, against {reference.name}",
            ModelOutputs.concatenate(reference_outputs),
            ModelOutputs.concatenate(outputs),
            stored_model,
            TOLERANCES[manifest.precision],
        )
        for subject, outputs in (("Photos", single_outputs), ("Photos in batches", batch_outputs))
        if outputs
    ]


def _make_check(
    title: str,
    expected: ModelOutputs,
    actual: ModelOutputs,
    stored_model: StoredModel,
    tolerance: Tolerance,
) -> Check:
    parity = compare_outputs(expected, actual, stored_model.classifier, tolerance)
    return Check(title, parity, parity.is_within(tolerance))


def _open_cpu_reference(engine: Engine, stored_model: StoredModel) -> Engine:
    """Open the CPU engine to compare `engine` with. For TensorRT it must not be ONNX Runtime."""
    if engine.avoids_onnxruntime:
        from edgeosr.engines.numpy_reference import NumpyReferenceEngine

        return NumpyReferenceEngine(stored_model.model, stored_model.manifest.precision)
    return CpuEngine(stored_model.model, stored_model.manifest.precision)


def _read_registered_crops(bundle: Path) -> Iterator[np.ndarray]:
    """Return at most `_MAX_CROP_COUNT` evenly spaced crops of the bundle, as BGR frames."""
    with open_store(bundle) as store:
        crops = list(filter(None, store.read_column("crop", store.read_revision().image_ids)))
    return map(decode_stored_crop, crops[:: len(crops) // _MAX_CROP_COUNT + 1])
