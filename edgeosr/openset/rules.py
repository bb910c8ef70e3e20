"""The decision rules by name."""

from edgeosr.openset.decision_rule import DecisionRule
from edgeosr.openset.gaussian_rule import GaussianRule
from edgeosr.openset.mahalanobis_rule import MahalanobisRule

RULE_TYPES: dict[str, type[DecisionRule]] = {
    GaussianRule.name: GaussianRule,
    MahalanobisRule.name: MahalanobisRule,
}
