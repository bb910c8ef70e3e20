from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from torch import nn

from edgeosr import InputError
from edgeosr.train import losses
from edgeosr.train.paper_networks import create_sphereface10


def compute_cosine(a, b):
    return np.sum(a * b) / np.linalg.norm(a) / np.linalg.norm(b)


def average_over_pairs(values, term):
    return np.mean([term(a, b) for a, b in permutations(values, 2)] or [0])


def list_position_vectors(kernel):
    return [kernel[:, y, x] for y, x in np.ndindex(kernel.shape[1:])]


def compute_pfdl(weight):
    if weight.shape[1] == 1:
        return average_over_pairs(weight, lambda a, b: abs(compute_cosine(a, b)))
    return average_over_pairs(
        weight,
        lambda a, b: abs(
            np.mean(list(map(compute_cosine, list_position_vectors(a), list_position_vectors(b))))
        ),
    )


def compute_dfdl(weight):
    vectors = [
        kernel[0] if weight.shape[1] == 1 else list_position_vectors(kernel) for kernel in weight
    ]
    within_filter_loss = np.mean(
        [abs(average_over_pairs(kernel_vectors, compute_cosine)) for kernel_vectors in vectors]
    )
    return (
        compute_pfdl(weight)
        if len(vectors[0]) == 1
        else (compute_pfdl(weight) + within_filter_loss) / 2
    )


def compute_irdl(maps):
    blurred = gaussian_filter(maps, (0, 0, 1, 1), mode="constant", truncate=3)
    return np.mean(
        [average_over_pairs(image, lambda a, b: compute_cosine(a, b) ** 2) for image in blurred]
    )


def compute_ordl(maps):
    return np.mean(
        [average_over_pairs(image, lambda a, b: abs(compute_cosine(a, b))) for image in maps]
    )


def compute_ardl(maps):
    return average_over_pairs(
        [feature_map for image in maps for feature_map in image],
        lambda a, b: abs(compute_cosine(a, b)),
    )


REFERENCE_IMPLEMENTATIONS = {
    losses.PointwiseFilterLoss: compute_pfdl,
    losses.DepthwiseFilterLoss: compute_dfdl,
    losses.SmoothedResponseLoss: compute_irdl,
    losses.ResponseLoss: compute_ordl,
    losses.BatchResponseLoss: compute_ardl,
}
parametrize_losses = pytest.mark.parametrize("loss_type", REFERENCE_IMPLEMENTATIONS)


def make_random_tensor(*shape):
    return torch.tensor(np.random.default_rng(sum(shape)).normal(0.3, 1, shape))


@parametrize_losses
@given(st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(1, 5), st.integers(1, 5)))
def test_value_matches_reference_implementation(loss_type, shape):
    values = make_random_tensor(*shape)
    assert loss_type()(values).item() == pytest.approx(
        REFERENCE_IMPLEMENTATIONS[loss_type](values.numpy()), abs=1e-6
    )


@parametrize_losses
@pytest.mark.parametrize("channels", [1, 3])
def test_gradient_matches_finite_differences(loss_type, channels):
    assert torch.autograd.gradcheck(
        loss_type(), make_random_tensor(3, channels, 3, 3).requires_grad_()
    )


@pytest.mark.parametrize("loss_type", [losses.PointwiseFilterLoss, losses.DepthwiseFilterLoss])
def test_gradient_is_nonzero_with_one_input_channel(loss_type):
    weight = make_random_tensor(6, 1, 5, 5).requires_grad_()
    loss_type()(weight).backward()
    assert weight.grad.abs().flatten(1).amax(dim=1).min() > 1e-4


@parametrize_losses
@pytest.mark.parametrize("zeroed", [slice(0, 1), slice(None)], ids=["one map", "all maps"])
def test_large_and_zero_maps_are_stable_in_half_precision(loss_type, zeroed):
    values = 5000 * make_random_tensor(4, 3, 6, 6)
    values[zeroed, zeroed] = 0
    half = values.half().requires_grad_()
    with torch.autocast("cpu", torch.float16):
        value = loss_type()(half)
    value.backward()
    assert value.item() == pytest.approx(loss_type()(values).item(), abs=1e-3)
    assert half.grad.isfinite().all()


@parametrize_losses
@pytest.mark.parametrize("shape", [(2, 3, 3, 3), (40, 64, 1, 2)])
def test_constant_input_has_loss_1_for_any_shape(loss_type, shape):
    assert loss_type()(torch.ones(shape)).item() == pytest.approx(1, abs=1e-5)


def test_grouped_ardl_is_unbiased():
    torch.manual_seed(0)
    maps, loss = make_random_tensor(5, 5, 3, 3), losses.BatchResponseLoss(group=8)
    mean = np.mean([loss(maps).item() for _ in range(500)])
    assert mean == pytest.approx(compute_ardl(maps.numpy()), rel=0.02)


def test_ardl_memory_is_linear_in_batch_size():
    maps, saved_sizes = torch.randn(128, 64, 4, 4, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved_sizes.append(x.numel()) or x, lambda x: x
    ):
        losses.BatchResponseLoss()(maps)
    assert max(saved_sizes) <= 128 * 64 * 256


def test_block_loss_is_mean_over_convolutions():
    network = create_sphereface10(32)
    diversity = losses.LayerDiversity(network, ["pfdl"], "conv2", weight=2)
    with diversity.measure() as terms:
        network(torch.randn(1, 3, 32, 32))
    weights = [layer.weight for layer in network.conv2.modules() if isinstance(layer, nn.Conv2d)]
    assert len(weights) == 3
    torch.testing.assert_close(sum(terms), 2 * sum(map(losses.PointwiseFilterLoss(), weights)) / 3)


def test_default_layer_is_first_convolution_and_tolerates_in_place_successor():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.Conv2d(4, 4, 3))
    images = torch.randn(2, 3, 8, 8)
    with losses.LayerDiversity(network, ["irdl", "ordl", "ardl"]).measure() as terms:
        network(images)
    sum(terms).backward()
    torch.testing.assert_close(terms[1], 0.1 * losses.ResponseLoss()(network[0](images)))
    assert network[0].weight.grad.abs().sum() > 0
    assert network[2].weight.grad is None
    assert not network[0]._forward_hooks


def test_unknown_layer_error_suggests_close_names():
    with pytest.raises(InputError, match=r"no convolution named 'conv9'.*conv1\.0"):
        losses.LayerDiversity(create_sphereface10(32), ["pfdl"], "conv9")
