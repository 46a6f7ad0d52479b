"""What `local` promises for any weights."""

import math

import pytest
import torch
from support import channel, distance

import ncl
from ncl.solver import diagnostics

GRIDS = {
    "2d": ncl.Grid((9, 8), (1, 5)),
    "3d": ncl.Grid((8, 9, 10), (4, 0.3, 1)),
    "2d walls": channel((8, 9), (1, 2), 2),
    "3d walls": channel((8, 9, 8), (3, 2, 0.2), 2),
    "two rows": channel((4, 2, 3), (3, 2, 1), 1),
}
every_grid = pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)


def wild(grid, viscosity=0.01, **options):
    closure = ncl.make_closure("local", ncl.NavierStokes(grid, viscosity), **options).double()
    for parameter in closure.parameters():
        parameter.data.normal_()
    return closure.requires_grad_(False)


def rough(grid, batch=3):
    u = torch.randn(batch, grid.dimension, *grid.shape, dtype=torch.float64)
    if grid.walls:
        u[:, 1, :, -1] = 0
    return u


def without_network(closure):
    closure.output.zero_()
    return closure


@every_grid
def test_no_field_gains_energy_unless_backscatter_is_allowed(grid):
    def highest_work(closure):
        """Climbs toward the field on which the closure does the most work."""
        u = rough(grid, 1).requires_grad_()
        optimiser, found = torch.optim.Adam([u], 0.2), []
        for _ in range(30):
            force = closure(u)
            work = diagnostics.inner(u, force, grid) / (u.norm() * force.norm() / u.numel())
            optimiser.zero_grad()
            (-work).backward()
            optimiser.step()
            found.append(work.item())
        return max(found)

    assert highest_work(wild(grid)) < 1e-12
    assert highest_work(wild(grid, backscatter=True)) > 0.01


@every_grid
def test_the_correction_to_the_advection_conserves_energy(grid):
    u = rough(grid)
    force = without_network(wild(grid, viscosity=0))(u)
    assert force.norm() > 0.1
    assert diagnostics.inner(u, force, grid).abs().max() < 1e-14 * force.norm()


@pytest.mark.parametrize("axis", [0, 1])
def test_untrained_it_carries_a_wave_in_a_mean_flow_to_sixth_order(axis):
    def error(n):
        flow = ncl.NavierStokes(grid := ncl.Grid((n, n), 2 * math.pi), 0)
        closure = without_network(ncl.make_closure("local", flow).double().requires_grad_(False))
        phases = [sum(grid.points(a)).expand(n, n) for a in grid.axes]
        u = 1e-6 * torch.stack([phases[0].sin(), -phases[1].sin()])[None]
        exact = -3e-6 * torch.stack([phases[0].cos(), -phases[1].cos()])[None]
        u[:, axis] += 3
        return distance(flow.project(ncl.LES(flow, closure).force(u)), exact)

    assert math.log2(error(8) / error(16)) == pytest.approx(6, abs=0.2)


def test_a_weak_wave_decays_at_its_exact_rate_to_fourth_order():
    def error(n):
        flow = ncl.NavierStokes(grid := ncl.Grid((n, 2 * n), 2 * math.pi), 0.3)
        phases = [sum(grid.points(a)).expand(n, 2 * n) for a in grid.axes]
        u = 1e-12 * torch.stack([phases[0].sin(), -phases[1].sin()])[None]
        return distance(ncl.LES(flow, wild(grid, 0.3)).force(u), -0.6 * u)

    assert math.log2(error(8) / error(16)) == pytest.approx(4, abs=0.2)


def test_a_mean_flow_does_not_reach_the_network():
    closure, u = wild(GRIDS["3d"]), rough(GRIDS["3d"])
    closure.dispersion.zero_()
    assert distance(closure(u + 50 * torch.randn(3, 1, 1, 1)), closure(u)) < 1e-11


@pytest.mark.parametrize("name", ["2d", "3d", "3d walls"])
def test_the_force_reaches_three_cells_and_no_further(name):
    grid = GRIDS[name]
    closure, u = wild(grid), rough(grid, 1).requires_grad_()
    [slopes] = torch.autograd.grad(closure(u)[0, :, *[4] * grid.dimension].sum(), u)
    reached = slopes[0].abs().sum(0).nonzero() - 4
    assert reached.amin(0).tolist() == [-3] * grid.dimension
    assert reached.amax(0).tolist() == [3] * grid.dimension


@every_grid
@pytest.mark.parametrize("viscosity", [0, 0.01])
def test_it_is_zero_at_rest_and_finite_at_any_speed(grid, viscosity):
    closure, u = wild(grid, viscosity).float(), rough(grid).float()
    assert not closure(0 * u).any()
    for speed in (0, 1e-38, 1e-22, 1e-19, 1e-12, 1e-9, 1e12):
        v = (speed * u).requires_grad_()
        force = closure(v)
        assert force.isfinite().all()
        assert torch.autograd.grad(force, v, u)[0].isfinite().all()


def test_one_set_of_weights_serves_a_box_and_a_channel():
    box, duct = ncl.Grid((6, 12, 5)), ncl.Grid((6, 12, 5), walls=True)
    trained = ncl.make_closure("local", ncl.NavierStokes(box, 0)).double()
    moved, u = wild(duct, viscosity=0), rough(duct)
    moved.load_state_dict(trained.state_dict())
    # Weights that never met a wall act as in a box, wherever the stencil does not meet one.
    assert distance(moved(u)[:, :, :, 3:-3], trained(u)[:, :, :, 3:-3]) < 1e-12
    assert distance(moved(u), trained(u)) > 0.01


def test_the_network_sees_the_viscosity_the_cells_shape_and_the_walls():
    grid = ncl.Grid((6, 12, 5))
    closure, u = wild(grid, backscatter=True), 0 * rough(grid, 1)
    # A flow that varies along x alone has a force that no other side of the cell enters.
    u[:, 0] = torch.randn(6, 1, 1)
    for other, viscosity in (
        (grid, 0.1),
        (ncl.Grid(grid.shape, (1, 2, 0.5)), 0.01),
        (ncl.Grid(grid.shape, walls=True), 0.01),
    ):
        changed = wild(other, viscosity, backscatter=True)
        changed.load_state_dict(closure.state_dict())
        assert distance(changed(u)[:, :, :, 4:-4], closure(u)[:, :, :, 4:-4]) > 1e-3


@pytest.mark.parametrize(
    ("walls", "solid", "is_modelled", "is_allowed"),
    [
        (False, None, False, False),
        (True, None, False, False),
        (True, None, True, True),
        (True, lambda x, y: (x - 0.5).hypot(y - 0.5) - 0.2, True, False),
    ],
)
def test_backscatter_can_be_kept_between_modelled_walls(walls, solid, is_modelled, is_allowed):
    grid = ncl.Grid((8, 8), walls=walls, solid=solid)
    closure, u = wild(grid, backscatter="modelled_walls"), rough(grid)
    stress = u[:, :, :, :2] if is_modelled else None
    other, weights = wild(grid), closure.state_dict()
    other.load_state_dict({name: w for name, w in weights.items() if "free" not in name})
    assert closure(u, stress).equal(other(u, stress)) != is_allowed
    # Only a training that meets such walls gives it any.
    fresh = wild(grid, backscatter="modelled_walls").requires_grad_()
    new = ncl.make_closure("local", ncl.NavierStokes(grid, 1), backscatter="modelled_walls")
    fresh.free.load_state_dict(new.free.state_dict())
    assert diagnostics.inner(u, fresh(u, stress), grid).max() < 0
    fresh(u, stress).square().sum().backward()
    assert (fresh.free[2].grad is not None and fresh.free[2].grad.any()) == is_allowed
