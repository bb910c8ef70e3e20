"""The run directory, which training writes and export reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeosr.bundle.manifest import PREPROCESSING_KEYS, compute_model_hash
from edgeosr.errors import EdgeOSRError
from edgeosr.files import is_record, read_record, write_record
from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.key_tables import KeyTable
from edgeosr.openset.validation import ValidationMetrics
from edgeosr.train.model_input import ModelInput
from edgeosr.train.options import TrainOptions

RUN_FORMAT = 2
RUN_FILE = "run.json"
INITIAL_WEIGHTS_FILE = "initial.safetensors"
TRAINED_WEIGHTS_FILE = "trained.safetensors"
LOCATOR_WEIGHTS_FILE = "locator.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"


@dataclass(frozen=True)
class Outcome:
    """The result of training.

    Attributes:
        is_fine_tuned: Whether the trained weights were kept instead of the initial ones.
        reason: A sentence that explains this choice.
    """

    is_fine_tuned: bool
    reason: str


@dataclass(frozen=True)
class Run:
    """The contents of run.json.

    Attributes:
        options: The options that the user passed.
        backbone: The backbone's fully qualified name.
        preprocessing: The cropping and resizing that precede the network.
        classes: The class names, in the order of the logits.
        fingerprint: A hash of the dataset, which decides whether `train` resumes this run.
        initial_metrics: Held-out metrics before training; None with too few images or classes.
        outcome: None until training has finished.
        folds: The fold of each stored image. Fold 0 is held out from training.
        locator_size: The input side of the trained locator, or None if the run has none.
    """

    options: TrainOptions
    backbone: str
    preprocessing: Preprocessing
    classes: list[str]
    fingerprint: str
    initial_metrics: ValidationMetrics | None
    outcome: Outcome | None
    folds: list[int]
    locator_size: int | None = None

    @property
    def is_fine_tuned(self) -> bool:
        return bool(self.outcome and self.outcome.is_fine_tuned)

    @property
    def weights_file(self) -> str:
        return TRAINED_WEIGHTS_FILE if self.is_fine_tuned else INITIAL_WEIGHTS_FILE

    @classmethod
    def read(cls, run_directory: Path) -> "Run":
        """Read run.json from `run_directory`.

        Raises:
            EdgeOSRError: `run_directory` is not a run, is damaged, or has a newer format.
        """
        record = read_record(run_directory / RUN_FILE, "run", RUN_FORMAT, creator_command="train")
        try:
            return _decode_run(record)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise EdgeOSRError(
                f"The run {run_directory} is damaged: {RUN_FILE} has invalid fields. Train again."
            ) from error

    def write(self, run_directory: Path) -> None:
        """Write run.json into `run_directory` atomically."""
        write_record(run_directory / RUN_FILE, "run", RUN_FORMAT, _encode_run(self))

    def compute_weights_hash(self, run_directory: Path) -> str:
        """Return the SHA-256 of the weights file that export uses."""
        return compute_model_hash((run_directory / self.weights_file).read_bytes())


def is_run(directory: Path) -> bool:
    """Return whether `directory` is a run directory."""
    return is_record(directory / RUN_FILE, "run")


# The keys of run.json, in file order. Changing a key changes the format.
_RUN_KEYS = KeyTable(
    Run,
    options="options",
    backbone="backbone",
    preprocessing="preprocessing",
    classes="classes",
    fingerprint="fingerprint",
    initial_metrics="start",
    outcome="outcome",
    folds="folds",
    locator_size="locator_size",
)
_OPTIONS_KEYS = KeyTable(
    TrainOptions,
    backbone="backbone",
    size="size",
    epochs="epochs",
    losses="losses",
    diversity_layer="diversity_layer",
    batch_size="batch_size",
    pretrained="pretrained",
    seed="seed",
    weights="weights",
    model_input="model_input",
    preset="preset",
    locate="locate",
    stretch="stretch",
)
_MODEL_INPUT_KEYS = KeyTable(
    ModelInput,
    mean="mean",
    std="std",
    channels="channels",
    size="size",
    crop="crop",
    stretch="stretch",
)
_METRICS_KEYS = KeyTable(
    ValidationMetrics, accuracy="accuracy", auroc="auroc", oscr="oscr", macro_f1="macro_f1"
)
_OUTCOME_KEYS = KeyTable(Outcome, is_fine_tuned="fine_tuned", reason="reason")


def _encode_run(run: Run) -> dict[str, Any]:
    model_input = run.options.model_input and _MODEL_INPUT_KEYS.encode(run.options.model_input)
    return _RUN_KEYS.encode(
        run,
        options=_OPTIONS_KEYS.encode(run.options, model_input=model_input),
        preprocessing=PREPROCESSING_KEYS.encode(run.preprocessing),
        initial_metrics=run.initial_metrics and _METRICS_KEYS.encode(run.initial_metrics),
        outcome=run.outcome and _OUTCOME_KEYS.encode(run.outcome),
    )


def _decode_run(record: dict[str, Any]) -> Run:
    options = record["options"]
    model_input = options["model_input"] and _MODEL_INPUT_KEYS.decode(options["model_input"])
    return _RUN_KEYS.decode(
        record,
        options=_OPTIONS_KEYS.decode(options, model_input=model_input),
        preprocessing=PREPROCESSING_KEYS.decode(record["preprocessing"]),
        initial_metrics=record["start"] and _METRICS_KEYS.decode(record["start"]),
        outcome=record["outcome"] and _OUTCOME_KEYS.decode(record["outcome"]),
    )
