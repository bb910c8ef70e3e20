import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgeosr.train.losses import CenterLoss


def make_loss_and_features(sample_count):
    torch.manual_seed(sample_count)
    loss = CenterLoss(classes=4, width=3, rate=0.5)
    loss.centers.normal_()
    return loss, loss.centers.clone(), torch.randn(sample_count, 3, requires_grad=True)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_value_gradient_and_update_match_equations(labels):
    loss, centers, features = make_loss_and_features(len(labels))
    value = loss(features, torch.tensor(labels))
    value.backward()
    samples = list(zip(features.detach(), labels, strict=True))
    expected = sum((x - centers[y]).square().sum() for x, y in samples) / 2 / len(labels)
    torch.testing.assert_close(value.detach(), expected)
    torch.testing.assert_close(features.grad, (features.detach() - centers[labels]) / len(labels))
    for j in range(4):
        delta = sum(centers[j] - x for x, y in samples if y == j) / (1 + labels.count(j))
        torch.testing.assert_close(loss.centers[j], centers[j] - 0.5 * delta)


def test_centers_are_not_updated_in_evaluation_mode():
    loss, centers, features = make_loss_and_features(2)
    loss.eval()(features, torch.tensor([0, 1]))
    assert torch.equal(loss.centers, centers)


def test_mixed_precision_does_not_overflow():
    with torch.autocast("cpu", torch.float16):
        value = CenterLoss(1, 2)(torch.full((1, 2), 1000, dtype=torch.float16), torch.tensor([0]))
    assert value.item() == pytest.approx(1e6)
