"""edgeosr as users run it, and pytorch-ood's detectors on its features."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from edgeosr import Recognizer
from edgeosr.bundle.store import open_store
from edgeosr.engines.onnx_runtime import resolve_thread_count
from edgeosr.imaging.image_files import read_crop
from edgeosr.openset.classifier import fit_samples
from edgeosr.openset.metrics import compute_metrics
from papers.experiment import Scores
from recognition.peer import evaluate_best_detector
from recognition.sets import Trial


def measure_preset(trial: Trial, preset: str, stem: Path) -> Scores:
    run, bundle = stem.with_name(f"{preset}.run"), stem.with_name(f"{preset}.bundle")
    start = time.perf_counter()
    for argv in (
        ["train", trial.train, "--out", run, "--preset", preset],
        ["export", run, "--out", bundle],
    ):
        subprocess.run([sys.executable, "-m", "edgeosr", *argv], check=True)
    seconds = time.perf_counter() - start
    with Recognizer.open(bundle) as recognizer, open_store(bundle) as store:
        model, samples = recognizer.model, store.read_samples(store.read_revision())
        outputs = model.embedder.infer_frames(
            read_crop(path, model.embedder.preprocessing) for path in trial.test
        )
    true_labels, classes = (
        list(trial.test.values()),
        np.array(model.manifest.logit_classes, dtype=object),
    )
    metrics = compute_metrics(true_labels, model.decider.decide(outputs))
    strict_metrics = compute_metrics(
        true_labels, fit_samples(samples, 0.01)[0].predict(outputs.features)
    )
    labels, nearest = np.searchsorted(classes, samples.labels), classes[outputs.logits.argmax(1)]
    return {
        "AUROC": metrics.auroc,
        "macro-F1": metrics.macro_f1,
        "accuracy": metrics.closed_set_accuracy,
        "unknown recall": metrics.unknown_recall,
        "rejects at 5%": metrics.false_reject_rate,
        "rejects at 1%": strict_metrics.false_reject_rate,
        "known photos": metrics.known_count,
        "detectors": evaluate_best_detector(samples.features, labels, outputs, nearest, trial)[
            "AUROC"
        ],
        "seconds": seconds,
        "cores": resolve_thread_count(),
    }
