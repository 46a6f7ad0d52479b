"""Every fast path against the reference. Without a GPU, Triton's interpreter runs its kernels."""

import os
import random
import subprocess
import sys
from functools import partial

import pytest
import torch
from support import (
    BOX,
    PLANE,
    ROOT,
    ROUND_OFF,
    channel,
    distance,
    each_channel,
    each_dtype,
    each_grid,
    forced_flow,
    noise,
    solenoidal,
)

import ncl
from ncl import kernels
from ncl.config.closures import BUILT_INS
from ncl.kernels import Layer
from ncl.kernels.layers.fallback import launcher
from ncl.solver import differentiable
from ncl.solver.diagnostics import relative_divergence
from ncl.solver.fused import FusedStepper
from ncl.solver.stepping import make_stepper

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
# The interpreter cannot multiply in bfloat16.
NARROW = torch.float16 if INTERPRETED else torch.bfloat16


def values_and_gradients(function, *inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    value = function(*inputs)
    weight = torch.randn(value.shape, generator=torch.Generator().manual_seed(1)).to(value)
    return [value, *torch.autograd.grad(value, inputs, weight)]


def assert_matches_reference(function, *inputs, tolerance=None):
    assert kernels.available(inputs[0])
    fast = values_and_gradients(function, *inputs)
    with kernels.reference_path():
        truths = values_and_gradients(function, *(tensor.cpu().double() for tensor in inputs))
    for value, truth in zip(fast, truths, strict=True):
        assert distance(value, truth) < (tolerance or ROUND_OFF[inputs[0].dtype])


@each_grid
@each_dtype
def test_operators_match(grid, dtype, device):
    flow, u = forced_flow(grid), noise(grid, dtype=dtype, device=device)
    for function in (flow.force, flow.project, differentiable.to_centres, differentiable.to_faces):
        assert_matches_reference(function, u)
    assert_matches_reference(
        lambda v: differentiable.inflow(differentiable.velocity_gradient(v, grid) ** 2, grid), u
    )


@each_grid
def test_differentiable_step_matches_with_a_step_size_per_member(grid, device):
    dt = torch.tensor([1e-3, 3e-3], dtype=torch.float64)
    assert_matches_reference(
        lambda u: ncl.advance(forced_flow(grid), u, dt), solenoidal(grid, device=device)
    )


@each_dtype
@pytest.mark.parametrize(
    "shape", [(24, 10), (5, 7), (17, 6), (2, 3), (150, 4), (6, 9, 10), (18, 2, 3)], ids=str
)
def test_fused_stepper_matches(shape, dtype, device):
    grid = ncl.Grid(shape, (3.0, 0.7, 1.3)[: len(shape)])
    flow, u = forced_flow(grid), solenoidal(grid, dtype=dtype, device=device)
    stepper = make_stepper(flow, u.clone())
    assert isinstance(stepper, FusedStepper)
    truth = u.cpu().double()
    for dt, steps in [(2e-3, 1)] if INTERPRETED else [(2e-3, 7), (1e-3, 4)]:
        stepper.advance(dt, steps)
        with kernels.reference_path():
            truth = ncl.advance(flow, truth, dt, steps)
            tendency = flow.project(flow.force(truth))
        assert distance(stepper.u, truth) < ROUND_OFF[dtype]
        assert distance(stepper.tendency(), tendency) < ROUND_OFF[dtype]


@each_channel
def test_operators_between_walls_agree_with_the_reference(grid, device):
    flow, u = ncl.NavierStokes(grid, 0.1, ncl.ConstantFlux(1)), noise(grid, device=device)
    for function in (flow.force, flow.project):
        assert_matches_reference(function, u)
    for operator in (ncl.operators.to_centres, ncl.operators.to_faces, ncl.operators.gradient):
        assert_matches_reference(partial(operator, grid=grid), u)
    flux = torch.cat([u.roll(k, 2) for k in grid.axes], 1)
    assert_matches_reference(partial(differentiable.inflow, grid=grid), flux)


CHANNELS = [
    pytest.param((12, 11), 1, ncl.ConstantFlux(0.7), torch.float32, id="2d"),
    *(
        pytest.param(*case, id=name, marks=pytest.mark.slow)
        for name, *case in [
            ("two rows", (5, 2), 2, ncl.Kolmogorov(1, 1, 0.1), torch.float64),
            ("function", (4, 3, 70), 1, torch.sin, torch.float64),
            ("3d", (6, 17, 5), 1, ncl.PressureGradient(2), torch.float32),
            ("3d batch", (7, 8, 4), 2, ncl.ConstantFlux(0.7), torch.float64),
        ]
    ),
]


@pytest.mark.parametrize(
    ("shape", "batch", "forcing", "dtype"), CHANNELS[:1] if INTERPRETED else CHANNELS
)
def test_fused_stepper_between_walls_matches(shape, batch, forcing, dtype, device):
    grid = channel(shape, (3.0, 0.7, 1.3))
    flow = ncl.NavierStokes(grid, 3e-3, forcing)
    with kernels.reference_path():
        u = solenoidal(grid, batch=batch)
        truth = ncl.advance(flow, u, 2e-3, 1 if INTERPRETED else 9)
        tendency = flow.project(flow.force(truth))
    stepper = make_stepper(flow, u.to(device, dtype))
    assert isinstance(stepper, FusedStepper)
    stepper.advance(2e-3, 1 if INTERPRETED else 9)
    assert distance(stepper.u, truth) < ROUND_OFF[dtype]
    assert distance(stepper.tendency(), tendency) < ROUND_OFF[dtype]
    assert not stepper.u[:, 1, :, -1].any()


CLASSICAL = [name for name, closure in BUILT_INS.items() if closure.training != "learned"]
CLOSED_GRIDS = {
    "plane": ncl.Grid((6, 7), (3.0, 0.7)),
    "box": ncl.Grid((4, 5, 6), (1.0, 2.0, 0.7)),
    "channel": channel((4, 6, 5), (3.0, 2.0, 1.3)),
}
each_classical = pytest.mark.parametrize(
    ("name", "grid"),
    [
        pytest.param(name, grid, id=f"{name}-{label}")
        for name in CLASSICAL
        for label, grid in CLOSED_GRIDS.items()
        if grid.dimension in BUILT_INS[name].dimensions and grid.walls <= BUILT_INS[name].walls
    ],
)


@each_classical
@torch.no_grad()
def test_classical_closures_match(name, grid, device):
    """One member is at rest, where the roots and the quotients have no value."""
    closure, u = ncl.make_closure(name, ncl.NavierStokes(grid, 0.1)), noise(grid)
    u = torch.cat([u, torch.zeros_like(u[:1])])
    with kernels.reference_path():
        truth = closure(u)
    assert truth.norm() > 0
    for dtype in (torch.float32, torch.float64):
        assert distance(closure.to(device)(u.to(device, dtype)), truth) < 10 * ROUND_OFF[dtype]


@pytest.mark.parametrize("forcing", [ncl.Kolmogorov(drag=0.1), ncl.ConstantFlux(1), torch.sin])
@pytest.mark.parametrize("grid", CLOSED_GRIDS.values(), ids=CLOSED_GRIDS)
def test_fused_steps_of_an_les_match(grid, forcing, device):
    inputs = []

    def closure(u):
        inputs.append((u, u.clone()))
        return u.roll(1, 2).square()

    les = ncl.LES(ncl.NavierStokes(grid, 0.1, forcing), closure)
    u, steps = solenoidal(grid, device=device), 1 if INTERPRETED else 32
    stepper = make_stepper(les, u.clone())
    assert isinstance(stepper, FusedStepper)
    stepper.advance(1e-4, steps)
    assert torch.equal(*inputs[0])
    with torch.no_grad():
        with kernels.reference_path():
            truth = ncl.advance(les, u, 1e-4, steps)
        for found in (stepper.u, ncl.advance(les, u, 1e-4, steps)):
            assert distance(found, truth) < ROUND_OFF[u.dtype]


@pytest.mark.parametrize("walls", [False, True], ids=["periodic", "walls"])
@pytest.mark.parametrize("shape", [(2, 4, 8), (3, 3, 6), (2, 4, 256)], ids=str)
def test_stencils_on_patches_of_cells_match(shape, walls, device, monkeypatch):
    if kernels.path_name(torch.ones(1, device=device)) != "triton":
        pytest.skip("only Triton's kernels take patches")
    monkeypatch.setattr("ncl.kernels.compiler.triton_backend._CELLS_THAT_FILL_A_GPU", 0)
    flow = ncl.NavierStokes(ncl.Grid(shape, (1.1, 2, 0.9), walls=walls), 1e-2, ncl.Kolmogorov(1, 1))
    assert_matches_reference(flow.force, noise(flow.grid).to(device, torch.float32))


def test_fields_need_not_be_contiguous(device):
    u = noise(ncl.Grid((10, 24)), device=device).transpose(2, 3)
    assert_matches_reference(lambda v: ncl.advance(forced_flow(PLANE), v, 1e-3), u)


def stack(activations):
    def function(x, *parameters):
        first, first_bias, second, second_bias, last = parameters
        weights, biases = (first, second, last), (first_bias, second_bias, None)
        return kernels.convolve(x, list(map(Layer, weights, biases, activations)))

    return function


def stack_inputs(shape, channels, widths, device):
    tensors = [torch.randn(2, channels[0], *shape)]
    for before, after, width in zip(channels, channels[1:], widths, strict=False):
        weight = torch.randn(after, *[width] * len(shape), before)
        tensors += [weight / weight[0].numel() ** 0.5, torch.randn(after)]
    return [tensor.to(device) for tensor in tensors[:-1]]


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


def test_function_transforms_take_the_reference_path():
    flow = forced_flow(ncl.Grid((3, 4)))
    u, direction = noise(flow.grid, batch=1), noise(flow.grid, batch=1)

    def function(v):
        return ncl.advance(flow, v, 1e-2)

    jacobian = torch.autograd.functional.jacobian(function, u).reshape(u.numel(), -1)
    _, forward = torch.func.jvp(function, (u,), (direction,))
    assert distance(forward.flatten(), jacobian @ direction.flatten()) < 1e-12
    assert distance(torch.func.jacrev(function)(u).reshape(u.numel(), -1), jacobian) < 1e-12


def test_without_a_compiler_the_reference_runs_and_says_so():
    code = (
        "import torch, ncl; from ncl import kernels; u = torch.ones(1, 2, 4, 4);"
        "print(ncl.advance(ncl.NavierStokes(ncl.Grid((4, 4)), 1), u, 0.01).mean().item());"
        "print(kernels.path_name(u))"
    )
    environment = {**os.environ, "CC": "no-such-compiler", "TRITON_INTERPRET": "0"}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, cwd=ROOT
    )
    assert result.stdout.split() == ["1.0", "reference"]
    assert "reference path" in result.stderr


@pytest.mark.skipif(INTERPRETED or torch.cuda.is_available(), reason="Triton runs directly")
@pytest.mark.parametrize(
    "chosen",
    [
        pytest.param(
            "(2d and not f64 and not step and not autocast) or cpu-smagorinsky-plane", id="a few"
        ),
        pytest.param("match", id="all", marks=pytest.mark.slow),
    ],
)
def test_triton_kernels_in_the_interpreter(chosen):
    pytest.importorskip("triton")
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-x",
            __file__,
            "-k",
            f"match and not cuda and ({chosen})",
        ],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("shape", [(1200, 770), (2048, 512), (96, 70, 100)], ids=str)
def test_large_grids_match(shape, dtype):
    grid = ncl.Grid(shape, (3.0, 0.7, 1.3)[: len(shape)])
    flow, u = forced_flow(grid), ncl.random_field(grid, dtype=dtype, device="cuda")
    result = ncl.advance(flow, u, 2e-5, 9)
    with kernels.reference_path():
        truth = ncl.advance(flow, u.double(), 2e-5, 9)
    assert distance(result, truth) < ROUND_OFF[dtype] / 10
    assert relative_divergence(result, grid) < 5 * torch.finfo(dtype).eps


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("shape", [(1200, 450), (96, 70, 100)], ids=str)
def test_large_channels_match(shape, dtype):
    grid = channel(shape, (6.0, 2.0, 3.0), 2.0)
    flow = ncl.NavierStokes(grid, 1e-3, ncl.ConstantFlux(1))
    u = ncl.channel_start(grid, bulk_velocity=1, dtype=dtype, device="cuda")
    result = ncl.advance(flow, u, 1e-4, 9)
    with kernels.reference_path():
        truth = ncl.advance(flow, u.double(), 1e-4, 9)
    assert distance(result, truth) < ROUND_OFF[dtype] / 10
    assert relative_divergence(result, grid) < 5 * torch.finfo(dtype).eps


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
@pytest.mark.parametrize("shape", [(64, 48), (16, 12, 20)], ids=str)
@pytest.mark.parametrize("walls", [False, True])
def test_advance_can_be_captured_in_a_callers_graph(shape, walls):
    flow = ncl.NavierStokes(ncl.Grid(shape, walls=walls), 1e-2)
    u = solenoidal(flow.grid, batch=1).float().cuda()
    truth = ncl.advance(flow, 2 * u, 1e-4, 3)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = ncl.advance(flow, u, 1e-4, 3)
    u *= 2
    graph.replay()
    assert distance(result, truth) < 1e-6


@pytest.mark.gpu
def test_tensor_cores_stay_close_to_float32():
    torch.backends.cudnn.allow_tf32 = True
    inputs = stack_inputs((150, 130), (2, 24, 24, 2), (5, 5, 5), "cuda")
    assert_matches_reference(stack(("tanh", "tanh", "identity")), *inputs, tolerance=5e-3)


@pytest.mark.gpu
@pytest.mark.slow
def test_indices_past_two_to_the_31():
    """A periodic tiling of a small flow must evolve as the small flow does."""
    if torch.cuda.mem_get_info()[0] < 70e9:
        pytest.skip("needs 70 GB of GPU memory")
    tiles = (168, 120, 96)
    flow, u = ncl.NavierStokes(BOX, 3e-3), solenoidal(BOX, batch=1).float().cuda()
    u = u.repeat(1, 1, *tiles)
    lengths = [h * n for h, n in zip(BOX.spacing, u.shape[2:], strict=True)]
    corner = u[:, :, -6:, -9:, -10:].clone()
    stepper = make_stepper(ncl.NavierStokes(ncl.Grid(u.shape[2:], lengths), 3e-3), u.contiguous())
    del u
    assert stepper.u.numel() > 2**31
    stepper.advance(2e-3, 2)
    assert distance(stepper.u[:, :, -6:, -9:, -10:], ncl.advance(flow, corner, 2e-3, 2)) < 1e-4
    del stepper

    small, *weights = stack_inputs((8, 8), (2, 24, 4, 2), (3, 3, 3), "cuda")
    network = stack(("tanh", "tanh", "identity"))
    large = small.repeat(1, 1, 900, 900)
    assert large.numel() * 12 > 2**31
    results = []
    for x in (small, large):
        leaves = [tensor.detach().requires_grad_() for tensor in (x, *weights)]
        value = network(*leaves)
        of_x, *of_weights = torch.autograd.grad(value, leaves, value / x.numel())
        results.append([value[..., -8:, -8:], of_x[..., -8:, -8:] * x.numel(), *of_weights])
    for truth, value in zip(*results, strict=True):
        assert distance(value, truth) < 5e-3
