"""The stored keys of the records that a bundle embeds. Changing a key changes the format."""

from collections.abc import Iterable
from typing import Any

from edgeosr.imaging.regions import Region, validate_regions
from edgeosr.key_tables import KeyTable
from edgeosr.openset.background import Background
from edgeosr.openset.gaussian_rule import GaussianRule
from edgeosr.openset.mahalanobis_rule import MahalanobisRule
from edgeosr.openset.size_rule import SizeRule
from edgeosr.openset.threshold import Calibration

Box = tuple[float, ...]

REGION_KEYS = KeyTable(Region, name="name", box="box")
CALIBRATION_KEYS = KeyTable(
    Calibration,
    threshold="threshold",
    false_reject="false_reject",
    held_out_photos="held_out_photos",
    measured="measured",
)
FIT_KEYS: dict[str, KeyTable[Any]] = {
    "rule": KeyTable(
        GaussianRule,
        origin="origin",
        whitening="whitening",
        means="means",
        whitened_means="whitened_means",
        bounds="bounds",
        weights="weights",
        mean_spread="usual_spread",
        bandwidths="reach",
        few_shot_weights="leniency",
    ),
    "background": KeyTable(Background, reference_vectors="views", radius="radius"),
    "sizes": KeyTable(
        SizeRule, class_indices="classes", sizes="sizes", tolerances="tolerances", pairs="pairs"
    ),
    "paper": KeyTable(
        MahalanobisRule, means="means", whitenings="whitenings", dimensions="dimensions"
    ),
}


def get_fit_kind(fit: object) -> str:
    """Return the key of `FIT_KEYS` under which `fit` is stored."""
    [kind] = (kind for kind, table in FIT_KEYS.items() if isinstance(fit, table.record_type))
    return kind


def get_rule_kind(fit_kinds: Iterable[str]) -> str:
    """Return the kind of the fit that decides: "rule", unless another rule is stored beside it."""
    return next((kind for kind in fit_kinds if kind not in ("rule", "background", "sizes")), "rule")


def encode_regions(regions_by_source: dict[str, tuple[Region, ...]]) -> dict[str, Any]:
    """Return the JSON form of each source's regions."""
    return {
        source: [REGION_KEYS.encode(region) for region in regions]
        for source, regions in regions_by_source.items()
    }


def decode_regions(values: dict[str, Any]) -> dict[str, tuple[Region, ...]]:
    """Validate and return each source's regions from their JSON form."""
    return {
        source: validate_regions(map(REGION_KEYS.decode, regions))
        for source, regions in values.items()
    }


def decode_boxes(values: list[Any]) -> tuple[Box, ...]:
    """Validate and return region boxes from their JSON form."""
    return tuple(Region("background", box).box for box in values)
