"""Export options. The command line imports this module, so it must not import torch."""

from dataclasses import dataclass

from edgeosr.bundle.manifest import PRECISIONS, TARGETS
from edgeosr.errors import InputError
from edgeosr.openset.rules import RULE_TYPES
from edgeosr.openset.threshold import check_false_reject

RULES = tuple(RULE_TYPES)


@dataclass(frozen=True)
class ExportOptions:
    """The options of an export.

    Attributes:
        precision: "fp32", "fp16" or "int8". None selects the fastest on `target` that passes the
            parity and quality checks.
        target: "cpu" or "tensorrt": the backend that an INT8 graph is quantised for. fp32 and
            fp16 graphs run on any backend.
        false_reject: The target fraction of known items rejected as unknown. None keeps the rate
            of a calibrated bundle that the export replaces, and is otherwise 5%.
        rule: The decision rule. For "paper", see `edgeosr.openset.mahalanobis_rule`.
    """

    precision: str | None = None
    target: str = "cpu"
    false_reject: float | None = None
    rule: str = "default"

    def __post_init__(self) -> None:
        if self.false_reject is not None:
            check_false_reject(self.false_reject)
        if self.rule not in RULES:
            raise InputError(f"There is no rule {self.rule!r}. Choose {' or '.join(RULES)}.")
        if self.precision not in (None, *PRECISIONS):
            raise InputError(
                f"precision must be one of {', '.join(PRECISIONS)}; got {self.precision!r}."
            )
        if self.target not in TARGETS:
            raise InputError(f"target must be one of {', '.join(TARGETS)}; got {self.target!r}.")
