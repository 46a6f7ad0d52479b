"""The fast paths around a body, against the reference."""

import numpy as np
import pytest
import torch
from comparing import assert_matches_reference
from support import HILL, POSTS, ROUND_OFF, distance, each_body, each_dtype, heated_flow, state

import ncl
from ncl import kernels
from ncl.kernels.sparse import SparseMatrix, add_product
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


@each_dtype
@pytest.mark.parametrize("depth", [1, 2, 37])
def test_a_sparse_product_and_its_gradients_match_a_dense_one(depth, dtype, device):
    chance = np.random.default_rng(0)
    # Some entries repeat, and the last row has none.
    rows, columns, shifts = chance.integers([[0], [0], [-1]], [[6], [5], [2]], (3, 40))
    weights, dense = chance.normal(size=40), np.zeros((7, depth, 5, depth))
    for row, column, weight, shift in zip(rows, columns, weights, shifts, strict=True):
        dense[row, :, column] += weight * np.roll(np.eye(depth), shift, 1)
    matrix = SparseMatrix((7, 5), rows, columns, weights, shifts)
    start, x = (torch.randn(3, n, depth, dtype=dtype).to(device).requires_grad_() for n in (7, 5))

    def derivatives(result):
        first = torch.autograd.grad(result.sin().sum(), [start, x], create_graph=True)
        return result, *first, *torch.autograd.grad(first[1].square().sum(), [start, x])

    found = derivatives(add_product(start.clone(), matrix, x))
    truth = derivatives(start + torch.einsum("rzcw,bcw->brz", torch.tensor(dense).to(x), x))
    assert max(map(distance, found, truth)) < ROUND_OFF[dtype]


@each_body
def test_a_wall_model_and_its_gradient_match(grid, device):
    flow = heated_flow(grid)
    les = ncl.LES(flow, torch.zeros_like, "equilibrium")
    assert_matches_reference(les.modelled_force, state(flow, 2, torch.float32, device))
