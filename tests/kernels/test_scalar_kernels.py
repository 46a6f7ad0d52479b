"""The fast paths of scalars and rotation, against the reference."""

import pytest
import torch
from comparing import assert_matches_reference
from support import DUCT, ROUND_OFF, distance, each_dtype, each_kind_of_grid, heated_flow, state

import ncl
from ncl import kernels
from ncl.solver import fused
from ncl.solver.fused import FusedStepper
from ncl.solver.stepping import make_stepper


@each_kind_of_grid
@each_dtype
def test_the_force_and_the_projection_match(grid, dtype, device):
    flow = heated_flow(grid)
    u = torch.randn(2, *flow.state_shape, dtype=dtype).to(device)
    assert_matches_reference(flow.force, u)
    assert_matches_reference(flow.project, u)


@each_kind_of_grid
@each_dtype
def test_steps_and_their_gradients_match(grid, dtype, device):
    flow = heated_flow(grid, ncl.ConstantFlux(0.5))
    u = state(flow, dtype=dtype, device=device)
    assert_matches_reference(lambda v: ncl.advance(flow, v, 2e-3, 2), u)


@each_kind_of_grid
@pytest.mark.parametrize("components", ["of the velocity", "of the state"])
def test_fused_steps_match_under_a_forcing_of_the_users(grid, components, device):
    def forcing(u):
        return (u.roll(1, 2) * -0.3)[:, : grid.dimension if "velocity" in components else None]

    flow = heated_flow(grid, forcing)
    u = state(flow, dtype=torch.float32, device=device)
    stepper = make_stepper(flow, u.clone())
    assert isinstance(stepper, FusedStepper)
    stepper.advance(2e-3, 7)
    with kernels.reference_path():
        truth = ncl.advance(flow, u.cpu().double(), 2e-3, 7)
        tendency = flow.project(flow.force(truth))
    assert distance(stepper.u, truth) < ROUND_OFF[torch.float32]
    assert distance(stepper.tendency(), tendency) < 10 * ROUND_OFF[torch.float32]


@each_kind_of_grid
@pytest.mark.parametrize("name", ["smagorinsky", "local"])
def test_closures_match(grid, name, device):
    flow = heated_flow(grid)
    closure = ncl.make_closure(name, flow)

    def force(u):
        return closure.to(u)(u)

    with kernels.exact_convolutions():
        u = state(flow, dtype=torch.float32, device=device)
        assert_matches_reference(force, u, tolerance=1e-4)


def test_fused_steps_match_with_a_wall_model_and_a_constant_flux(device):
    flow = heated_flow(DUCT, ncl.ConstantFlux(3))
    les = ncl.LES(flow, ncl.make_closure("smagorinsky", flow), "equilibrium")
    u = state(flow, dtype=torch.float32, device=device)
    stepper = make_stepper(les, u.clone())
    stepper.advance(2e-3, 7)
    with kernels.reference_path():
        truth = ncl.advance(les, u.cpu().double(), 2e-3, 7)
    assert distance(stepper.u, truth) < ROUND_OFF[torch.float32]


@pytest.mark.parametrize("grid", [ncl.Grid((8, 6)), ncl.Grid((8, 6), walls=True)])
@pytest.mark.parametrize("pushed", [2, 4], ids=["velocity", "state"])
def test_a_closure_steps_beside_a_forcing_of_any_shape(grid, pushed, device, monkeypatch):
    # Only a GPU asks whether a step can be replayed, so a CPU is made to work the answer out too.
    asked = fused.can_replay
    monkeypatch.setattr(fused, "can_replay", lambda force, u: force(u).any() and asked(force, u))
    flow = heated_flow(grid, lambda u: 0.1 * u[:, :pushed])
    les, u = ncl.LES(flow, lambda u: -0.3 * u), state(flow, 2, torch.float32, device)
    stepper = make_stepper(les, u.clone())
    stepper.advance(1e-3, 8)
    assert isinstance(stepper, FusedStepper)
    with kernels.reference_path():
        assert distance(stepper.u, ncl.advance(les, u, 1e-3, 8)) < ROUND_OFF[torch.float32]
