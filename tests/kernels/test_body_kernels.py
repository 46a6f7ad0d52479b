"""The fast paths around a body, against the reference."""

import pytest
import torch
from comparing import assert_matches_reference
from support import HILL, POSTS, ROUND_OFF, distance, each_body, each_dtype, heated_flow, state

import ncl
from ncl import kernels
from ncl.solver.fused import FusedStepper
from ncl.solver.stepping import make_stepper


@each_body
def test_the_force_and_the_projection_match(grid, device):
    flow = heated_flow(grid)
    u = torch.randn(1, *flow.state_shape).to(device)
    assert_matches_reference(flow.force, u)
    assert_matches_reference(flow.project, u)


@each_body
@each_dtype
def test_steps_and_their_gradients_follow_the_reference(grid, dtype, device):
    flow = heated_flow(grid, ncl.ConstantFlux(0.5))
    u = torch.randn(2, *flow.state_shape, dtype=dtype).to(device)
    assert_matches_reference(lambda v: ncl.advance(flow, flow.project(v), 2e-3, 2), u)


@pytest.mark.parametrize("shape", [(130, 13), (130, 13, 5)], ids=["2d", "3d"])
@pytest.mark.parametrize(("bottom", "top"), [(-1, 0.3), (0.45, 0.7), (0.7, 2), (0.1, 0.9)])
@pytest.mark.parametrize("batch", [1, 2])
def test_fused_steps_close_a_body_in_any_rows_of_large_planes(shape, bottom, top, batch, device):
    def block(x, y):
        return torch.maximum((x - 2).abs() - 0.3, torch.maximum(bottom - y, y - top))

    grid = ncl.Grid(shape, (5, 1, 1)[: len(shape)], walls=True, solid=block)
    flow = ncl.NavierStokes(grid, 1e-3)
    u = state(flow, batch, torch.float32, device)
    with kernels.reference_path():
        truth = ncl.advance(flow, u.cpu().double(), 1e-4, 4)
    assert distance(ncl.advance(flow, u, 1e-4, 4), truth) < ROUND_OFF[torch.float32]


@pytest.mark.parametrize("grid", [POSTS, pytest.param(HILL, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["smagorinsky", "local"])
def test_fused_steps_follow_the_reference_with_a_closure_and_a_wall_model(grid, name, device):
    flow = ncl.NavierStokes(grid, 1e-3, ncl.ConstantFlux(0.5))
    closure = ncl.make_closure(name, flow)
    les, u = ncl.LES(flow, closure.to(device), "equilibrium"), state(flow, 2, torch.float32, device)
    with kernels.exact_convolutions():
        stepper = make_stepper(les, u.clone())
        stepper.advance(1e-3, 5)
    assert isinstance(stepper, FusedStepper)
    closure.to("cpu", torch.float64)
    with kernels.reference_path(), torch.no_grad():
        truth = ncl.advance(les, u.cpu().double(), 1e-3, 5)
    assert distance(stepper.u, truth) < ROUND_OFF[torch.float32]
