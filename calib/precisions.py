"""Export a run in each precision, and compare each with PyTorch on labeled test images."""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np

from edgeosr import Recognizer
from edgeosr.bundle.store import open_store
from edgeosr.export.from_run import export_run
from edgeosr.export.options import ExportOptions
from edgeosr.imaging.image_files import read_image
from edgeosr.recognition.evaluation import evaluate_dataset
from edgeosr.train.checkpoints import load_network
from edgeosr.train.run import Run

ENGINES = {
    "fp32": ExportOptions("fp32"),
    "fp16": ExportOptions("fp16"),
    "INT8 for the CPU": ExportOptions("int8", "cpu"),
    "INT8 for TensorRT": ExportOptions("int8", "tensorrt"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path, help="one subdirectory per class, unknown ones too")
    parser.add_argument("--work", type=Path, help="a directory in which to keep the bundles")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("edgeosr").setLevel(logging.INFO)
    network = load_network(args.run, Run.read(args.run))
    reference, rows = None, []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, options in ENGINES.items():
            bundle = export_run(args.run, (args.work or Path(temporary_directory)) / name, options)
            with Recognizer.open(bundle, backend="cpu") as recognizer, open_store(bundle) as store:
                result = evaluate_dataset(recognizer, args.images)
                if reference is None:
                    reference = network.infer(map(read_image, result.paths)).features
                expected = (
                    store.read_decider(store.read_revision()).classifier.predict(reference).label
                )
            metrics, agreement = result.metrics, np.mean(result.predictions.label == expected)
            rows.append(
                f"| {name} | {agreement:.2%} | {metrics.auroc:.3f} | {metrics.macro_f1:.3f} "
                f"| {metrics.false_reject_rate:.1%} |"
            )
    print("| engine | decisions as PyTorch's | AUROC | macro-F1 | false rejects |")
    print("| --- " * 5 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
