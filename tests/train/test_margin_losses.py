import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgeosr.train.losses import ArcFaceLoss, CosFaceLoss, SphereFaceLoss


def compute_arcface_logit(angle):
    return math.cos(angle + 0.5) if angle + 0.5 <= math.pi else math.cos(angle) + math.cos(0.5) - 1


def compute_sphereface_logit(angle):
    k = next(k for k in range(4) if angle <= (k + 1) * math.pi / 4)
    return (5 * math.cos(angle) + (-1) ** k * math.cos(4 * angle) - 2 * k) / 6


TARGET_LOGIT_FUNCTIONS = {
    ArcFaceLoss: compute_arcface_logit,
    CosFaceLoss: lambda angle: math.cos(angle) - 0.35,
    SphereFaceLoss: compute_sphereface_logit,
}
parametrize_losses = pytest.mark.parametrize("loss_type", TARGET_LOGIT_FUNCTIONS)


@parametrize_losses
@given(labels=st.lists(st.integers(0, 3), min_size=1, max_size=8), seed=st.integers(0, 999))
def test_value_matches_reference_implementation(loss_type, labels, seed):
    torch.manual_seed(seed)
    loss, features = loss_type(4, 3).double(), torch.randn(len(labels), 3, dtype=torch.float64)
    total = 0
    for feature, label in zip(features, labels, strict=True):
        angles = [
            math.acos(feature @ row / feature.norm() / row.norm()) for row in loss.weight.detach()
        ]
        logits = [16 * math.cos(angle) for angle in angles]
        logits[label] = 16 * TARGET_LOGIT_FUNCTIONS[loss_type](angles[label])
        total += math.log(sum(map(math.exp, logits))) - logits[label]
    assert loss(features, torch.tensor(labels)).item() == pytest.approx(total / len(labels))


@parametrize_losses
def test_gradient_matches_finite_differences(loss_type):
    torch.manual_seed(0)
    loss, labels = loss_type(3, 4).double(), torch.tensor([0, 1, 2, 1, 0])
    features = torch.randn(5, 4, dtype=torch.float64, requires_grad=True)

    def compute_loss(inputs, weight):
        return torch.func.functional_call(loss, {"weight": weight}, (inputs, labels))

    assert torch.autograd.gradcheck(compute_loss, (features, loss.weight))


@parametrize_losses
def test_target_logit_decreases_monotonically_with_angle(loss_type):
    assert (
        loss_type(1, 1).apply_margin(torch.linspace(0, math.pi, 500).double()).diff() < 1e-9
    ).all()


@parametrize_losses
@pytest.mark.parametrize("norm", [0, 1000, -1000])
def test_zero_and_parallel_features_are_stable_in_half_precision(loss_type, norm):
    loss = loss_type(3, 4)
    features = (norm * loss.weight.detach()).half().requires_grad_()
    with torch.autocast("cpu", torch.float16):
        value = loss(features, torch.arange(3))
    value.backward()
    assert value.dtype == torch.float32
    assert all(tensor.isfinite().all() for tensor in (value, features.grad, loss.weight.grad))
