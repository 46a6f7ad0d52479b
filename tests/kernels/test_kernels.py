"""The solver's fast paths against the reference, and what holds for every kernel."""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch
from comparing import INTERPRETED, assert_matches_reference, stack, stack_inputs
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
from ncl.kernels.compiler import backends
from ncl.solver import differentiable
from ncl.solver.diagnostics import relative_divergence
from ncl.solver.fused import FusedStepper
from ncl.solver.stepping import make_stepper


@each_grid
@each_dtype
def test_operators_match(grid, dtype, device):
    flow, u = forced_flow(grid), noise(grid, dtype=dtype, device=device)
    for function in (flow.force, flow.project, differentiable.to_centres, differentiable.to_faces):
        assert_matches_reference(function, u)
    assert_matches_reference(
        lambda v: differentiable.inflow(differentiable.velocity_gradient(v, grid) ** 2, grid), u
    )


@pytest.mark.parametrize(
    "shape", [(32, 20), (70, 9), (12, 100), (128, 128), (130, 20), (136, 9)], ids=str
)
def test_projections_match_on_either_side_of_the_dense_solves_limits(shape, device):
    grid = ncl.Grid(shape, (3.0, 0.7))
    u = noise(grid, dtype=torch.float32, device=device)
    assert_matches_reference(forced_flow(grid).project, u)


@pytest.mark.parametrize(
    "shape", [(20, 3, 36), (72, 4, 7), (128, 2, 64), (130, 3, 4), (4, 260)], ids=str
)
def test_between_walls_they_match_on_either_side_of_its_limits_too(shape, device):
    grid = channel(shape, (3.0, 0.7, 1.9))
    u = noise(grid, dtype=torch.float32, device=device)
    assert_matches_reference(forced_flow(grid).project, u)


@each_grid
@pytest.mark.parametrize("method", ["wray", "rk4"])
def test_differentiable_step_matches_with_a_step_size_per_member(grid, method, device):
    dt = torch.tensor([1e-3, 3e-3], dtype=torch.float64)
    assert_matches_reference(
        lambda u: ncl.advance(forced_flow(grid), u, dt, method=method),
        solenoidal(grid, device=device),
    )


CLOSED_GRIDS = {
    "plane": ncl.Grid((6, 7), (3.0, 0.7)),
    "box": ncl.Grid((4, 5, 6), (1.0, 2.0, 0.7)),
    "channel": channel((4, 6, 5), (3.0, 2.0, 1.3)),
}


def forcings_of(strength):
    """Forces that are fixed, that follow the state, and that broadcast and have a gradient."""
    return {
        "fixed": ncl.Kolmogorov(2, 1, drag=0.3),
        "flux": ncl.ConstantFlux(1),
        "learned": lambda u: strength * u.sin().mean((0, 2), keepdim=True),
    }


@pytest.mark.parametrize("forcing", ["learned"] if INTERPRETED else forcings_of(1))
@pytest.mark.parametrize("grid", CLOSED_GRIDS.values(), ids=CLOSED_GRIDS)
def test_an_les_step_and_both_its_derivatives_match(grid, forcing, device):
    def stepped(u, gain, strength):
        flow = ncl.NavierStokes(grid, 0.1, forcings_of(strength)[forcing])
        les = ncl.LES(flow, lambda v: gain * v.roll(1, 2).square())
        return strength * ncl.advance(les, u, torch.tensor([0.02, 0.05]))

    def slope(*inputs):
        return torch.autograd.grad(stepped(*inputs).sin().sum(), inputs[0], create_graph=True)[0]

    # Neither divergence-free nor sealed, so that the gradient of every value counts.
    u = noise(grid, device=device)
    for function in (stepped, slope):
        assert_matches_reference(function, u, u.new_tensor(0.7), u.new_tensor(1.3))


def test_a_stage_of_a_rollout_takes_two_stencils_each_way(device, monkeypatch):
    flow, u = forced_flow(PLANE), solenoidal(PLANE, device=device).requires_grad_()
    lookups = []
    compiled = backends._compile
    monkeypatch.setattr(backends, "_compile", lambda *key: lookups.append(key) or compiled(*key))
    end = ncl.advance(ncl.LES(flow, torch.sin), u, 1e-3)
    assert len(lookups) == 3 * 2
    end.sum().backward()
    assert len(lookups) == 3 * 4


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


def assert_flux_operators_match(u, grid):
    assert_matches_reference(partial(differentiable.velocity_and_gradient, grid=grid), u)
    flux = differentiable.velocity_gradient(u, grid).sin()
    scales = flux.mean([2 + a for a in grid.axes if a != 1], keepdim=True)
    with torch.no_grad():
        fused = differentiable.scaled_inflow(flux, scales, grid)
    assert distance(fused, differentiable.scaled_inflow(flux, scales, grid)) < ROUND_OFF[u.dtype]


@each_channel
def test_operators_between_walls_agree_with_the_reference(grid, device):
    flow, u = ncl.NavierStokes(grid, 0.1, ncl.ConstantFlux(1)), noise(grid, device=device)
    for function in (flow.force, flow.project):
        assert_matches_reference(function, u)
    for operator in (ncl.operators.to_centres, ncl.operators.to_faces, ncl.operators.gradient):
        assert_matches_reference(partial(operator, grid=grid), u)
    flux = torch.cat([u.roll(k, 2) for k in grid.axes], 1)
    assert_matches_reference(partial(differentiable.inflow, grid=grid), flux)
    assert_flux_operators_match(u, grid)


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


@pytest.mark.parametrize("forcing", [ncl.Kolmogorov(5, 2, 0.1), ncl.ConstantFlux(1), torch.sin])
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
@pytest.mark.parametrize("shape", [(2, 4, 8), (3, 3, 6), (2, 4, 256), (4, 4, 256)], ids=str)
def test_stencils_on_patches_of_cells_match(shape, walls, device, monkeypatch):
    if kernels.path_name(torch.ones(1, device=device)) != "triton":
        pytest.skip("only Triton's kernels take patches")
    monkeypatch.setattr("ncl.kernels.compiler.triton_backend._CELLS_THAT_FILL_A_GPU", 0)
    monkeypatch.setattr("ncl.kernels.compiler.triton_backend._CELLS_FOR_TWO_PLANES", 4096)
    flow = ncl.NavierStokes(ncl.Grid(shape, (1.1, 2, 0.9), walls=walls), 1e-2, ncl.Kolmogorov(1, 1))
    assert_matches_reference(flow.force, u := noise(flow.grid).to(device, torch.float32))
    if not INTERPRETED or shape[-1] == 8:
        assert_matches_reference(lambda v: ncl.advance(ncl.LES(flow, torch.sin), v, 1e-4), u)
    assert_flux_operators_match(u, flow.grid)


def test_fields_need_not_be_contiguous(device):
    u = noise(ncl.Grid((10, 24)), device=device).transpose(2, 3)
    assert_matches_reference(lambda v: ncl.advance(forced_flow(PLANE), v, 1e-3), u)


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
            ROOT / "tests" / "kernels" / "test_layer_kernels.py",
            ROOT / "tests" / "kernels" / "test_halves.py",
            ROOT / "tests" / "kernels" / "test_scalar_kernels.py",
            ROOT / "tests" / "kernels" / "test_body_kernels.py",
            ROOT / "tests" / "kernels" / "test_per_cell.py",
            "-k",
            f"match and not cuda and ({chosen})",
        ],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout


def check_large_run(flow, u, dt):
    result = ncl.advance(flow, u, dt, 9)
    with kernels.reference_path():
        truth = ncl.advance(flow, u.double(), dt, 9)
    assert distance(result, truth) < ROUND_OFF[u.dtype] / 10
    assert relative_divergence(result, flow.grid) < 5 * torch.finfo(u.dtype).eps


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("shape", [(1200, 770), (2048, 512), (96, 70, 100)], ids=str)
def test_large_grids_match(shape, dtype):
    grid = ncl.Grid(shape, (3.0, 0.7, 1.3)[: len(shape)])
    flow, u = forced_flow(grid), ncl.random_field(grid, dtype=dtype, device="cuda")
    check_large_run(flow, u, 2e-5)


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("shape", [(1200, 450), (96, 70, 100), (256, 260, 256)], ids=str)
def test_large_channels_match(shape, dtype):
    grid = channel(shape, (6.0, 2.0, 3.0), 2.0)
    flow = ncl.NavierStokes(grid, 1e-3, ncl.ConstantFlux(1))
    u = ncl.channel_start(grid, bulk_velocity=1, dtype=dtype, device="cuda")
    check_large_run(flow, u, 1e-4)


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
