"""The public operators against the derivatives of analytic fields."""

import math

import pytest
import torch
from support import PLANE, distance, noise

import ncl
from ncl import operators
from ncl.errors import InputError


def exact(grid, upper, component, *along):
    """A component or a derivative of it, on the upper side of the cells along the axes `upper`."""
    lines = [grid.points(a if a in upper else None)[a] for a in grid.axes]
    x = [line.expand(grid.shape).clone().requires_grad_() for line in lines]
    phases = [2 * math.pi * x[a] / grid.lengths[a] + component + 2 * a for a in grid.axes]
    value = (1 + component) * math.prod(phase.sin() for phase in phases)
    for axis in along:
        [value] = torch.autograd.grad(value.sum(), x[axis], create_graph=True)
    return value.detach()[None]


def errors(grid):
    def vector(entry):
        return torch.stack([entry(a) for a in grid.axes], 1)

    def tensor(entry):
        return vector(lambda a: vector(lambda b: entry(a, b)))

    u, centres = vector(lambda a: exact(grid, {a}, a)), vector(lambda a: exact(grid, (), a))
    laplacian = vector(lambda a: sum(exact(grid, {a}, a, b, b) for b in grid.axes))
    pairs = [
        (operators.to_centres(u, grid), centres),
        (operators.to_faces(centres, grid), u),
        (operators.divergence(u, grid), sum(exact(grid, (), a, a) for a in grid.axes)),
        (operators.gradient(centres[:, 0], grid), vector(lambda a: exact(grid, {a}, 0, a))),
    ]
    for centred, slope in [
        (False, tensor(lambda a, b: exact(grid, {a} ^ {b}, a, b))),
        (True, tensor(lambda a, b: exact(grid, (), a, b))),
    ]:
        curl = slope[:, 1, 0] - slope[:, 0, 1]
        if grid.dimension == 3:
            others = [slope[:, 2, 1] - slope[:, 1, 2], slope[:, 0, 2] - slope[:, 2, 0]]
            curl = torch.stack([*others, curl], 1)
        pairs += [
            (operators.gradient(u, grid, centred=centred), slope),
            (operators.strain(u, grid, centred=centred), (slope + slope.transpose(1, 2)) / 2),
            (operators.vorticity(u, grid, centred=centred), curl),
            (operators.flux_divergence(slope, grid, centred=centred), laplacian),
        ]
    return torch.tensor([distance(*pair) for pair in pairs])


@pytest.mark.parametrize("shape", [(24, 16), (12, 16, 10)], ids=str)
def test_every_operator_is_of_second_order(shape):
    lengths = (3.0, 0.7, 1.3)[: len(shape)]
    coarse, fine = (errors(ncl.Grid([k * n for n in shape], lengths)) for k in (1, 2))
    assert (coarse / fine).log2().tolist() == pytest.approx([2] * len(fine), abs=0.1)


def test_points_are_the_upper_faces_and_the_centres():
    grid = ncl.Grid((2, 4), (1.0, 8.0))
    assert [line.tolist() for line in grid.points(0)] == [[[0.5], [1]], [[1, 3, 5, 7]]]
    assert [line.tolist() for line in grid.points(1)] == [[[0.25], [0.75]], [[2, 4, 6, 8]]]
    with pytest.raises(InputError, match="component"):
        grid.points(2)


@pytest.mark.parametrize("name", operators.__all__)
def test_a_field_from_another_grid_is_refused(name):
    viscosity = [noise(PLANE)[:, 0]] if name == "eddy_force" else []
    with pytest.raises(InputError, match="on this grid has shape"):
        getattr(ncl.operators, name)(*viscosity, noise(PLANE).mT, PLANE)


@pytest.mark.parametrize("shape", [(6, 10), (6, 5, 8)], ids=str)
@pytest.mark.parametrize("walls", [False, True])
def test_an_eddy_force_conserves_momentum_and_dissipates_twice_nu_s_squared(shape, walls):
    grid = ncl.Grid(shape, (1.0, 2.0, 1.5)[: len(shape)], walls)
    u = ncl.NavierStokes(grid, 0).project(noise(grid))
    varying = ncl.operators.eddy_force(torch.rand(len(u), *shape), u, grid)
    assert varying[:, ::2].sum((0, *range(2, u.ndim))).abs().max() < 1e-9
    assert ((u * varying).flatten(1).sum(1) < 0).all()
    even = ncl.operators.eddy_force(torch.full((len(u), *shape), 0.25), u, grid)
    dissipation = 2 * 0.25 * ncl.operators.strain(u, grid).square().sum()
    assert -(u * even).sum().item() == pytest.approx(dissipation.item(), rel=1e-12)


def test_an_even_eddy_viscosity_acts_as_the_fluids_own():
    u = ncl.NavierStokes(PLANE, 0).project(noise(PLANE))
    viscous, inviscid = (ncl.NavierStokes(PLANE, nu).force(u) for nu in (0.25, 0))
    force = ncl.operators.eddy_force(torch.full((len(u), *PLANE.shape), 0.25), u, PLANE)
    assert torch.allclose(force, viscous - inviscid)
    with pytest.raises(InputError, match="a viscosity on this grid has shape"):
        ncl.operators.eddy_force(u, u, PLANE)
