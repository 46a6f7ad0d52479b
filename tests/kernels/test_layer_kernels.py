"""The network layers' fast paths against the reference."""

import random

import pytest
import torch
from comparing import INTERPRETED, assert_matches_reference, stack, stack_inputs
from support import (
    distance,
    forced_flow,
)

import ncl
from ncl import kernels
from ncl.kernels import Layer
from ncl.kernels.layers.exact_input import split
from ncl.kernels.layers.fallback import launcher
from ncl.solver import differentiable

# The interpreter cannot multiply in bfloat16.
NARROW = torch.float16 if INTERPRETED else torch.bfloat16


@pytest.mark.parametrize(
    ("shape", "channels", "widths", "activations"),
    [
        ((9, 7), (2, 24, 8, 2), (5, 3, 5), ("tanh", "relu", "identity")),
        ((3, 2), (5, 3, 70, 6), (7, 1, 3), ("gelu", "tanh", "tanh")),
        ((4, 3, 5), (3, 8, 4, 3), (3, 3, 3), ("tanh", "identity", "identity")),
    ],
    ids=["2d", "wider than the grid", "3d"],
)
def test_convolutions_match(shape, channels, widths, activations, device):
    assert_matches_reference(stack(activations), *stack_inputs(shape, channels, widths, device))


@pytest.mark.parametrize("shape", [(4, 3, 5), (2, 4, 3), (5, 4, 3)], ids=["even", "thin", "odd"])
def test_convolutions_of_a_lone_3d_field_match(shape, device):
    x, *weights = stack_inputs(shape, (3, 8, 4, 3), (3, 5, 1), device)
    assert_matches_reference(stack(("tanh", "relu", "identity")), x[:1].clone(), *weights)
    x, *weights = gated_inputs(shape, 8, device)
    assert_matches_reference(gated, x[:1].clone(), *weights)


@pytest.mark.skipif(INTERPRETED or not torch.backends.mkldnn.is_available(), reason="no oneDNN")
def test_a_lone_3d_field_does_not_reach_torchs_plain_loop():
    x, *weights = gated_inputs((8, 8, 8), 8, "cpu")
    with torch.profiler.profile() as profile:
        gated(x[:1], *(weight.requires_grad_() for weight in weights)).sum().backward()
    names = {event.name for event in profile.events()}
    assert "aten::mkldnn_convolution" in names
    assert "aten::slow_conv3d_forward" not in names


@pytest.mark.skipif(INTERPRETED, reason="this is the kernel in C")
def test_tanh_keeps_its_relative_accuracy_at_any_size():
    sizes = torch.cat([torch.logspace(-30, 30, 1001), torch.linspace(0, 12, 20001)])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.inf, -torch.inf, torch.nan])])
    layer = Layer(torch.ones(1, 1, 1, 1), None, "tanh")
    found, _ = launcher("convolution", x).forward(x.view(1, 1, 1, -1), layer, False)
    exact = x.double().tanh()
    assert torch.allclose(found.flatten().double(), exact, rtol=3e-7, atol=0, equal_nan=True)


def test_second_derivatives_match_when_weights_are_used_twice(device):
    flow, network = forced_flow(ncl.Grid((5, 6))), stack(("tanh", "tanh", "identity"))

    def gradients(u, *weights):
        for _ in range(2):
            u = flow.project(
                u + 0.1 * flow.force(u) + network(differentiable.to_centres(u), *weights)
            )
        found = torch.autograd.grad(u.square().sum(), weights, create_graph=True)
        return torch.cat([gradient.flatten() for gradient in found])

    inputs = stack_inputs((5, 6), (2, 4, 4, 2), (3, 3, 3), device)
    assert_matches_reference(gradients, *inputs, tolerance=1e-4)


@pytest.mark.parametrize("enough", [1, 100, 1000], ids=["each", "in groups", "at the end"])
def test_gradients_of_shared_weights_match(enough, device, monkeypatch):
    launch = launcher("convolution", torch.ones(1, device=device))
    monkeypatch.setattr(launch, "ENOUGH_PIXELS", enough)
    network = stack(("tanh", "tanh", "identity"))

    def repeated(x, *tensors):
        weights = [torch.nn.Parameter(tensor) for tensor in tensors]
        with kernels.shared_weights():
            with torch.no_grad():
                network(x, *weights)
            y = x
            for _ in range(3):
                y = y + network(y, *weights)
        # A pass that asks for no weight's gradient must leave nothing behind.
        torch.autograd.grad(y.sum(), x, retain_graph=True)
        return torch.cat([g.flatten() for g in torch.autograd.grad(y.sin().sum(), [x, *weights])])

    inputs = stack_inputs((5, 6), (2, 8, 4, 2), (3, 5, 3), device)
    with kernels.reference_path():
        truth = repeated(*(tensor.cpu().double().requires_grad_() for tensor in inputs))
    assert distance(repeated(*(t.requires_grad_() for t in inputs)), truth) < 1e-5


@pytest.mark.parametrize("splits", [1, 2, 5], ids=["one split", "too few", "a spare one"])
def test_uses_of_unequal_batches_share_out_any_number_of_splits(splits, device, monkeypatch):
    launch = launcher("convolution", torch.ones(1, device=device))
    monkeypatch.setattr("ncl.kernels.layers.weight_sums._MOST_USES", 3)
    if launch.__name__.endswith("launch"):
        monkeypatch.setattr(launch, "gradient_splits", lambda *_: splits)

    def network(x, weight):
        return kernels.convolve(x, [Layer(weight)])

    def gradients(x, *tensors):
        weights = [torch.nn.Parameter(tensor) for tensor in tensors]
        with kernels.shared_weights():
            uses = [network(k * x[: 1 + (k < 5)], *weights) for k in range(1, 7)]
        loss = sum(use.sin().sum() for use in uses)
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)])

    inputs = stack_inputs((9, 6), (4, 5), (3,), device)
    with kernels.reference_path():
        truth = gradients(*(tensor.cpu().double() for tensor in inputs))
    assert distance(gradients(*inputs), truth) < 1e-5


def gated(x, lift, first, bias, second):
    layers = [Layer(lift, None, "tanh"), Layer(first, bias, "gated"), Layer(second, None, "gated")]
    return kernels.convolve(x, layers)


def gated_inputs(shape, channels, device):
    def weight(after, before):
        return torch.randn(after, *[3] * len(shape), before) / (before * 3 ** len(shape)) ** 0.5

    x, bias = torch.randn(2, 5, *shape), torch.randn(2 * channels)
    first, second = (weight(2 * channels, channels) for _ in range(2))
    return [tensor.to(device) for tensor in (x, weight(channels, 5), first, bias, second)]


@pytest.mark.parametrize(
    ("shape", "channels"),
    [((9, 7), 24), ((5, 3), 3), ((4, 3, 5), 16), ((3, 4), 64), ((2, 3), 70), ((6, 5), 5)],
    ids=["2d", "narrow", "3d", "widest", "too wide", "odd"],
)
def test_gates_match(shape, channels, device):
    assert_matches_reference(gated, *gated_inputs(shape, channels, device))


def test_gates_of_a_field_at_rest_match(device):
    x, weight = torch.randn(2, 8, 4, 5).to(device), torch.randn(16, 3, 3, 8).to(device)
    x[0] = 0
    assert_matches_reference(lambda x, w: kernels.convolve(x, [Layer(w, None, "gated")]), x, weight)


def bilinear_inputs(shape, sizes, device):
    fields = [torch.randn(2, channels, *shape) for channels in sizes[:0:-1]]
    return [tensor.to(device) for tensor in (torch.randn(sizes), *fields)]


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [((9, 17), (4, 6, 24)), ((4, 3, 5), (9, 12, 16)), ((3, 4), (1, 1, 3)), ((2, 3), (4, 6, 130))],
    ids=["2d", "3d", "narrow", "too wide"],
)
def test_bilinear_layers_match(shape, sizes, device):
    assert_matches_reference(kernels.bilinear, *bilinear_inputs(shape, sizes, device))


def test_second_derivatives_of_gates_and_bilinear_layers_match(device):
    def gradient(x, weight, *rest):
        for _ in range(2):
            x = kernels.bilinear(weight, gated(x, *rest), x) / 10
        found = torch.autograd.grad(x.square().sum(), [weight, *rest], create_graph=True)
        return torch.cat([part.flatten() for part in found])

    x, *rest = gated_inputs((3, 4), 8, device)
    assert_matches_reference(gradient, x, torch.randn(5, 5, 8).to(device), *rest, tolerance=1e-4)


def march_always(device, monkeypatch):
    if kernels.path_name(torch.ones(1, device=device)) != "triton":
        pytest.skip("only Triton's kernels march")
    monkeypatch.setattr("ncl.kernels.layers.convolution_launch._MARCHING_PIXELS", 0)
    # On so small a card, a block has several rows to march along.
    monkeypatch.setattr("ncl.kernels.layers.convolution_launch._PROCESSORS", 2)


@pytest.mark.parametrize("narrow", [False, True], ids=["float32", "autocast"])
@pytest.mark.parametrize(
    ("shape", "channels"),
    [((7, 9), (2, 24, 24, 2)), ((3, 2), (2, 8, 4, 2)), ((3, 4, 5), (3, 4, 4, 3))],
    ids=["plane", "tiny", "box"],
)
def test_marching_convolutions_of_width_five_match(shape, channels, narrow, device, monkeypatch):
    march_always(device, monkeypatch)

    def network(x, *weights):
        with torch.autocast(x.device.type, NARROW, enabled=narrow and x.dtype == torch.float32):
            return stack(("tanh", "tanh", "identity"))(x, *weights).to(x.dtype)

    inputs = stack_inputs(shape, channels, (5, 5, 5), device)
    assert_matches_reference(network, *inputs, tolerance=4 * torch.finfo(NARROW).eps * narrow)


@pytest.mark.parametrize("marching", [False, True], ids=["gathering", "marching"])
@pytest.mark.parametrize(
    ("shape", "channels"), [((35, 11), 24), ((4, 3, 5), 16), ((1, 2), 8)], ids=["2d", "3d", "thin"]
)
def test_layers_under_autocast_match(shape, channels, marching, device, monkeypatch):
    if marching:
        march_always(device, monkeypatch)

    def network(x, weight, *rest):
        with torch.autocast(x.device.type, NARROW, enabled=x.dtype == torch.float32):
            hidden = gated(x, *rest)
            assert hidden.dtype == (NARROW if x.dtype == torch.float32 else x.dtype)
            return kernels.bilinear(weight, hidden, x)

    x, *rest = gated_inputs(shape, channels, device)
    weight, tolerance = torch.randn(4, 5, channels).to(device), 4 * torch.finfo(NARROW).eps
    assert_matches_reference(network, x, weight, *rest, tolerance=tolerance)


@pytest.mark.parametrize("marching", [False, True], ids=["gathering", "marching"])
@pytest.mark.parametrize("shape", [(9, 7), (4, 3, 5)], ids=["2d", "3d"])
def test_layers_with_an_exact_input_match(shape, marching, device, monkeypatch):
    if marching:
        march_always(device, monkeypatch)
    # The second activation ends a stack, and the next one must take its input whole.
    layers = stack(("tanh", "gelu", "identity"), exact_input=True)

    def network(x, *weights):
        with torch.autocast(x.device.type, NARROW, enabled=x.dtype == torch.float32):
            return layers(x, *weights).to(x.dtype)

    inputs = stack_inputs(shape, (len(shape), 24, 8, 2), (5, 3, 3), device)
    assert_matches_reference(network, *inputs, tolerance=4 * torch.finfo(NARROW).eps)


@pytest.mark.parametrize("narrow", [False, True], ids=["float32", "autocast"])
@pytest.mark.parametrize("shape", [(3, 2, 9, 70), (2, 3, 4, 3, 5), (1, 9, 5, 6)], ids=str)
def test_the_parts_of_an_exact_input_match_it(shape, narrow, device):
    x, count = torch.randn(shape).to(device).requires_grad_(), shape[1]
    with torch.autocast(device.type, NARROW, enabled=narrow):
        parts = split(x)
    leading, rest, padding = parts.float().tensor_split([count, 2 * count], 1)
    assert torch.equal(leading, leading.bfloat16().float())
    assert distance(leading + rest, x) < 2**-15
    assert not padding.any()
    push = torch.randn_like(parts)
    assert torch.equal(torch.autograd.grad(parts, x, push)[0], push[:, count : 2 * count].float())


@pytest.mark.parametrize("exact_input", [False, True], ids=["rounded", "exact"])
@pytest.mark.parametrize("shape", [(9, 7), (4, 3, 8)], ids=["2d", "3d"])
def test_averages_that_convert_match_separate_casts(shape, exact_input, device, monkeypatch):
    if kernels.path_name(torch.ones(1, device=device)) == "triton" and len(shape) == 3:
        monkeypatch.setattr("ncl.kernels.compiler.triton_backend._CELLS_THAT_FILL_A_GPU", 0)
    flow = ncl.NavierStokes(ncl.Grid(shape), 0.1)
    cnn = ncl.make_closure("cnn", flow, channels=[8], radii=1, exact_input=exact_input).to(device)

    def apart(u):
        return differentiable.to_faces(cnn.network(differentiable.to_centres(u)))

    def derivatives(closure):
        with torch.autocast(u.device.type, NARROW):
            force = closure(u)
        found = torch.autograd.grad(force.sin().sum(), [u, *cnn.parameters()], retain_graph=True)
        [slope] = torch.autograd.grad(force.sin().sum(), u, create_graph=True)
        return force, *found, *torch.autograd.grad(slope.square().sum(), u)

    u = torch.randn(2, len(shape), *shape).to(device).requires_grad_()
    for found, truth in zip(derivatives(cnn), derivatives(apart), strict=True):
        assert found.dtype == torch.float32
        assert torch.equal(found, truth)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(12))
def test_convolutions_of_random_sizes_match(seed):
    """Each size is compiled anew, so each could meet a fault of the compiler."""
    draw = random.Random(seed)
    shape = [draw.randint(4, 20) for _ in range(draw.choice([2, 2, 3]))]
    channels = [draw.choice([2, 3, 4, 8, 16, 24, 32]) for _ in range(4)]
    inputs = stack_inputs(shape, channels, draw.choices([1, 3, 5], k=3), "cuda")
    assert_matches_reference(stack(("tanh", "tanh", "identity")), *inputs)


@pytest.mark.gpu
def test_tensor_cores_stay_close_to_float32():
    torch.backends.cudnn.allow_tf32 = True
    inputs = stack_inputs((150, 130), (2, 24, 24, 2), (5, 5, 5), "cuda")
    assert_matches_reference(stack(("tanh", "tanh", "identity")), *inputs, tolerance=5e-3)
