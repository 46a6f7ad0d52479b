"""A forcing that is any function of the velocity."""

import itertools
import math
from types import SimpleNamespace

import pytest
import torch
from support import BOX, PLANE, SLIT, distance, forced_flow, noise, slopes, solenoidal

import ncl
from ncl import kernels
from ncl.errors import InputError
from ncl.solver.diagnostics import relative_divergence
from ncl.solver.fused import FusedStepper
from ncl.solver.stepping import make_stepper


@pytest.mark.parametrize("grid", [PLANE, pytest.param(BOX, marks=pytest.mark.slow)], ids=str)
def test_kolmogorov_written_by_hand_is_the_built_in_one(grid, device):
    u, push = solenoidal(grid, device=device), torch.zeros_like(noise(grid, batch=1))
    push[0, 0] = 1.5 * (4 * math.pi * grid.points(0)[1] / grid.lengths[1]).sin()
    push = push.to(device)
    stepper = make_stepper(ncl.NavierStokes(grid, 3e-3, lambda v: push - 0.1 * v), u.clone())
    assert isinstance(stepper, FusedStepper)
    stepper.advance(2e-3, 9)
    flow = forced_flow(grid)
    truth = ncl.advance(flow, u, 2e-3, 9)
    assert distance(stepper.u, truth) < 1e-13
    assert distance(stepper.tendency(), flow.project(flow.force(truth))) < 1e-12


@pytest.mark.parametrize(
    "forcing",
    [
        lambda u: u,
        lambda u: -u.abs() * u.flip(1),
        lambda u: u / u.square().mean().item(),
        lambda u: torch.tensor([1.0, 2.0]).view(1, 2, 1, 1),
    ],
    ids=["u itself", "not linear", "waits for the GPU", "broadcast from the CPU"],
)
def test_any_forcing_steps_as_on_the_reference_path(forcing, device):
    flow, u = ncl.NavierStokes(PLANE, 3e-3, forcing), solenoidal(PLANE, device=device)
    with kernels.reference_path():
        truth = ncl.advance(flow, u, 2e-3, 9)
    assert distance(ncl.advance(flow, u, 2e-3, 9), truth) < 1e-13


def test_a_forcing_sees_projected_states_and_is_never_frozen(device):
    seen, calls = [], itertools.count()

    def forcing(u):
        seen.append(relative_divergence(u, PLANE).max())
        return u.square() * (next(calls) % 2)

    ncl.advance(ncl.NavierStokes(PLANE, 3e-3, forcing), solenoidal(PLANE, device=device), 1e-3, 12)
    assert len(seen) >= 36
    assert max(seen) < 1e-14


@pytest.mark.gpu
def test_a_pure_forcing_is_replayed():
    calls = itertools.count()
    flow = ncl.NavierStokes(PLANE, 3e-3, lambda u: (next(calls), 0.1 * u)[1])
    ncl.advance(flow, solenoidal(PLANE, device="cuda"), 1e-3, 100)
    assert next(calls) < 30


@pytest.mark.parametrize("also_u", [False, True])
def test_gradients_reach_the_tensors_of_a_forcing(also_u, device):
    rate = noise(PLANE, batch=1, device=device).requires_grad_()
    u = solenoidal(PLANE, device=device).requires_grad_(also_u)
    flow = ncl.NavierStokes(PLANE, 3e-3, lambda v: rate * v.tanh())
    exact, estimate = slopes(
        lambda: ncl.advance(flow, u, 5e-3, 3).pow(3).sum(), [rate, u][: 1 + also_u]
    )
    assert exact == pytest.approx(estimate, rel=1e-6)


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(
    "forcing",
    [lambda u: u[0], lambda u: u[:, :1], lambda u: u.mT, lambda u: None, lambda u: 1j * u],
)
def test_a_wrong_force_is_named(forcing, gradient):
    u = noise(PLANE).requires_grad_(gradient)
    with pytest.raises(InputError, match=r"forcing <lambda> must return .* \(2, 2, 24, 10\)"):
        ncl.advance(ncl.NavierStokes(PLANE, 0.1, forcing), u, 1e-3)


@pytest.mark.parametrize("forcing", [3.0, "kolmogorov", ncl.Kolmogorov])
def test_a_forcing_that_is_no_function_is_refused(forcing):
    with pytest.raises(InputError, match="function of u"):
        ncl.NavierStokes(PLANE, 0.1, forcing)


@pytest.mark.parametrize(
    "forcing",
    [
        lambda u: -1e4 * u,
        lambda u: -1e4 * u * (PLANE.points()[0] < 0.3),
        lambda u: 1e4 * (u.roll(1, 2) - 2 * u + u.roll(-1, 2)),
    ],
    ids=["drag", "sponge", "diffusion"],
)
def test_the_step_limit_holds_for_a_stiff_forcing(forcing):
    flow, u = ncl.NavierStokes(PLANE, 1e-3, forcing), solenoidal(PLANE)
    dt = flow.stable_step(flow.measure_speeds(u).tolist(), 0.9)
    assert dt > 1e-5
    assert ncl.advance(flow, u, dt, 100).norm() < u.norm()


def test_the_step_limit_holds_from_rest():
    flow = ncl.NavierStokes(PLANE, 0, lambda u: torch.full_like(u, 50))
    dt = flow.stable_step(flow.measure_speeds(0 * noise(PLANE)).tolist(), 0.9)
    assert 0.1 < 50 * dt**2 / min(PLANE.spacing) < 1


def test_an_les_may_wrap_any_equation():
    flow, u = ncl.NavierStokes(PLANE, 0.1, ncl.ConstantFlux(2)), solenoidal(PLANE)
    nested = ncl.advance(ncl.LES(ncl.LES(flow, torch.cos), torch.cos), u, 1e-3)
    assert distance(nested, ncl.advance(ncl.LES(flow, lambda v: 2 * v.cos()), u, 1e-3)) < 1e-14
    assert nested[:, 0].mean() == pytest.approx(2)
    own = SimpleNamespace(force=torch.sin, project=lambda v: v)
    assert torch.equal(ncl.LES(own, torch.cos).force(u), u.sin() + u.cos())


@pytest.mark.parametrize("grid", [PLANE, SLIT], ids=str)
@pytest.mark.parametrize(
    ("name", "value"), [("viscosity", 3e-3), ("viscosity", 1), ("amplitude", 0), ("drag", 0)]
)
@pytest.mark.parametrize("method", ["advance", "direct", "checkpointed", "adjoint"])
def test_a_coefficient_that_is_a_tensor_can_be_learned(grid, name, value, method):
    """The differences also change it in place, which a compiled constant would not follow."""
    values = {"viscosity": 3e-3, "amplitude": 1.5, "drag": 0.1}
    values[name] = learned = torch.tensor(value, dtype=torch.float64, requires_grad=True)
    forcing = ncl.Kolmogorov(values["amplitude"], 2, values["drag"])
    flow, u = ncl.NavierStokes(grid, values["viscosity"], forcing), solenoidal(grid)

    def loss():
        if method == "advance":
            return ncl.advance(flow, u, 1e-4, 3).pow(3).sum()
        states = ncl.rollout(flow, u, [0, 1e-4], solver="rk4_38", substeps=2, gradient=method)
        return states.pow(3).sum()

    exact, estimate = slopes(loss, [learned])
    assert estimate != 0
    assert exact == pytest.approx(estimate, rel=1e-4)
