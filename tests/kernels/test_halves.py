"""Stacks that keep their hidden fields in float16 must be as exact as TF32, at any scale."""

import numpy as np
import pytest
import torch
from comparing import INTERPRETED, assert_matches_reference, stack, stack_inputs
from support import distance, forced_flow

import ncl
from ncl import kernels
from ncl.kernels import Layer
from ncl.kernels.compiler.hopper import is_on_hopper
from ncl.kernels.layers import fallback, halves

# Of layers in float16, which rounds to 11 bits, and of layers in TF32, which drops the rest.
TOLERANCE, OF_TF32 = 2e-3, 5e-3
TANH = ("tanh", "tanh", "identity")


def cut_as_tensor_cores_do(monkeypatch):
    """The interpreter alone would multiply float32 in full."""
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    def cut(tile):
        if tile.data.dtype != np.float32:
            return tile
        return TensorHandle((tile.data.view(np.int32) & ~0x1FFF).view(np.float32), tile.dtype)

    dot = InterpreterBuilder.create_dot
    monkeypatch.setattr(
        InterpreterBuilder, "create_dot", lambda self, a, b, *rest: dot(self, cut(a), cut(b), *rest)
    )


@pytest.fixture
def halved(device, monkeypatch):
    """Collects the stacks that ran in float16."""
    if INTERPRETED:
        monkeypatch.setattr(halves, "_rounds_anyway", lambda _: True)
        cut_as_tensor_cores_do(monkeypatch)
    elif is_on_hopper(torch.ones(1, device=device)):
        torch.backends.cudnn.allow_tf32 = True
    else:
        pytest.skip("only a Hopper card keeps fields in float16")
    found, convolve = [], halves.convolve
    monkeypatch.setattr(halves, "convolve", lambda *given: found.append(1) or convolve(*given))
    return found


@pytest.fixture
def training():
    """Only then are the gradients in float16 too."""
    with kernels.shared_weights():
        yield


@pytest.mark.parametrize("marching", [False, True], ids=["gathering", "marching"])
@pytest.mark.parametrize(
    ("shape", "channels", "widths"),
    [
        ((9, 7), (2, 24, 24, 2), (5, 5, 5)),
        ((5, 6), (6, 8, 72, 5), (3, 1, 3)),
        ((4, 3, 5), (3, 8, 16, 3), (3, 3, 3)),
    ],
    ids=["2d", "wide ends", "3d"],
)
def test_halves_match(shape, channels, widths, marching, device, halved, training, monkeypatch):
    least = 0 if marching else 2**31
    monkeypatch.setattr("ncl.kernels.layers.convolution_launch._MARCHING_PIXELS", least)
    inputs = stack_inputs(shape, channels, widths, device)
    assert_matches_reference(stack(TANH), *inputs, tolerance=TOLERANCE)
    assert halved


@pytest.mark.parametrize(
    ("of_input", "of_last_weight", "of_gradient"),
    [(1e-7, 1, 1), (1e8, 1, 1), (1, 1e-15, 1), (1, 1e15, 1), (1, 1, 1e-25), (1, 1, 1e25)],
    ids=["slow", "fast", "weak", "strong", "flat loss", "steep loss"],
)
def test_halves_match_beyond_the_range_of_float16(
    of_input, of_last_weight, of_gradient, device, halved, training
):
    x, first, _, second, _, last = stack_inputs((5, 6), (2, 8, 8, 2), (3, 3, 3), device)

    def network(x, *weights):
        return of_gradient * kernels.convolve(x, list(map(Layer, weights, [None] * 3, TANH)))

    inputs = (of_input * x, first / max(1, of_input), second, of_last_weight * last)
    assert_matches_reference(network, *inputs, tolerance=TOLERANCE)
    assert halved


def test_halves_match_where_a_gradient_reaches_its_bound(device, halved, training):
    """With equal weights and no input, each layer multiplies the gradient by all that it can."""
    weights = [torch.ones(after, 3, 3, before) for before, after in ((2, 8), (8, 8), (8, 2))]
    x = torch.zeros(1, 2, 4, 4, device=device, requires_grad=True)
    layers = [Layer(w.to(device), None, name) for w, name in zip(weights, TANH, strict=True)]
    (1.75 * kernels.convolve(x, layers)).sum().backward()
    assert distance(x.grad, torch.full_like(x, 1.75 * 18 * 72 * 72)) < TOLERANCE
    assert halved


def test_a_deep_stack_of_halves_matches(device, halved, training):
    """A bound for the whole stack would leave the first layers' gradients no digits."""

    def network(x, *weights):
        names = ["tanh"] * (len(weights) - 1) + ["identity"]
        return kernels.convolve(x, list(map(Layer, weights, [None] * len(weights), names)))

    weights = [torch.randn(8, 5, 5, 8).to(device) / 200**0.5 for _ in range(12)]
    x = torch.randn(1, 8, 5, 6).to(device)
    assert_matches_reference(network, x, *weights, tolerance=2 * TOLERANCE)
    assert halved


@pytest.mark.parametrize(
    "broken",
    [
        None,
        "convolutions in float16",
        "gradients of convolutions in float16",
        "gradients of weights",
    ],
    ids=["2d", "no layers", "no transposes", "no sums"],
)
def test_shared_halves_match_with_uses_of_any_scale(broken, device, halved):
    fallback.abandoned.add(broken)

    def gradients(x, *tensors):
        weights = [torch.nn.Parameter(tensor) for tensor in tensors]
        with kernels.shared_weights():
            uses = [size * stack(TANH)(x + size, *weights) for size in (0.1, 0, 1, 1e-20, 0.3)]
        return torch.autograd.grad(sum(uses).sin().sum(), weights)

    inputs = stack_inputs((5, 6), (2, 8, 8, 2), (3, 3, 3), device)
    with kernels.reference_path():
        truths = gradients(*(tensor.cpu().double() for tensor in inputs))
    for found, truth in zip(gradients(*inputs), truths, strict=True):
        assert distance(found, truth) < TOLERANCE
    fallback.abandoned.remove(broken)


def test_second_derivatives_of_halves_match(device, halved):
    def gradient(x, *weights):
        loss = stack(TANH)(x, *weights).square().sum()
        return torch.autograd.grad(loss, x, create_graph=True)[0]

    inputs = stack_inputs((5, 6), (2, 8, 8, 2), (3, 3, 3), device)
    assert_matches_reference(gradient, *inputs, tolerance=2 * TOLERANCE)
    assert halved


def test_halves_of_a_member_match_whatever_the_others_hold(device, halved):
    x, *weights = stack_inputs((5, 6), (2, 8, 8, 2), (3, 3, 3), device)
    alone = stack(TANH)(x[:1], *weights)
    x[1] = torch.nan
    together = stack(TANH)(x, *weights)
    assert torch.equal(together[:1], alone)
    assert together[1].isnan().all()
    assert halved


@pytest.mark.parametrize("other", [1, 1e20, torch.nan])
def test_a_members_gradient_matches_whatever_the_others_hold(other, device, halved):
    inputs = stack_inputs((9, 7), (2, 24, 24, 2), (5, 5, 5), device)

    def gradients(x, *weights):
        x, *weights = (tensor.detach().requires_grad_() for tensor in (x, *weights))
        first, second = stack(TANH)(x, *weights).sin()
        of_x, *of_weights = torch.autograd.grad((first + other * second).sum(), [x, *weights])
        return [of_x[0], *of_weights] if other == 1 else [of_x[0]]

    with kernels.reference_path():
        truths = gradients(*(tensor.cpu().double() for tensor in inputs))
    for found, truth in zip(gradients(*inputs), truths, strict=True):
        assert distance(found, truth) < OF_TF32
    assert halved


@pytest.mark.gpu
@pytest.mark.parametrize("gradient", ["direct", "checkpointed"])
@pytest.mark.parametrize("shape", [(48, 48), (96, 40)], ids=["gathering", "marching"])
@pytest.mark.parametrize("device", ["cuda"])
def test_a_training_in_halves_has_the_gradient_of_float32(shape, gradient, device, halved):
    flow = forced_flow(ncl.Grid(shape))
    cnn = ncl.make_closure("cnn", flow).to(device)
    u = torch.cat([ncl.random_field(flow.grid, seed=seed, device=device) for seed in range(5)])

    def of_weights():
        with kernels.shared_weights():
            les = ncl.LES(flow, cnn)
            states = ncl.rollout(les, u, [0, 2e-3], substeps=4, gradient=gradient)
        found = torch.autograd.grad((states[:, 1] - u).square().sum(), cnn.parameters())
        return torch.cat([part.flatten() for part in found])

    with kernels.exact_convolutions():
        truth = of_weights()
    assert not halved
    assert distance(of_weights(), truth) < TOLERANCE
    assert torch.equal(of_weights(), of_weights())
    assert halved


@pytest.mark.skipif(INTERPRETED, reason="the fixture overrides the switch")
def test_the_switch_for_full_float32_rules_out_halves(device, halved):
    with kernels.exact_convolutions():
        assert_matches_reference(stack(TANH), *stack_inputs((5, 6), (2, 8, 8, 2), (3,) * 3, device))
    assert not halved
