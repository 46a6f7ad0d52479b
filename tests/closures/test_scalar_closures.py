"""What closures do to scalars."""

import math

import pytest
import torch
from support import BOX, DUCT, PLANE, distance, each_kind_of_grid, heated_flow, slopes, state

import ncl
from ncl.config.closures import BUILT_INS
from ncl.errors import InputError
from ncl.solver import volumes

ABLE = [name for name, closure in BUILT_INS.items() if closure.scalars]
CONSERVATIVE = [name for name in ABLE if name != "cnn"]


def carrying(grid, *diffusivities):
    scalars = [ncl.Scalar(f"c{index}", value) for index, value in enumerate(diffusivities)]
    return ncl.NavierStokes(grid, 1e-3, scalars=scalars)


def each_case(names):
    cases = [
        pytest.param(name, grid, id=f"{name}-{label}")
        for name in names
        for label, grid in {"2d": PLANE, "3d": BOX, "walls": DUCT}.items()
        if grid.dimension in BUILT_INS[name].dimensions
        and (BUILT_INS[name].walls or not grid.walls)
    ]
    return pytest.mark.parametrize(("name", "grid"), cases)


def rough(name, flow, **options):
    """A network with weights far larger than training would give it."""
    closure = ncl.make_closure(name, flow, **options).double()
    if name == "local":
        for parameter in closure.parameters():
            parameter.data += torch.randn_like(parameter)
    return closure


@each_case(CONSERVATIVE)
@torch.no_grad()
def test_the_flux_is_linear_blind_to_a_constant_conservative_and_makes_no_variance(name, grid):
    flow = carrying(grid, 0, 0, 0)
    closure, u = rough(name, flow), state(flow, 8)
    u[:, -1] = 2 * u[:, -3] - 3 * u[:, -2] + 300
    force = closure(u)
    assert distance(force[:, -1], 2 * force[:, -3] - 3 * force[:, -2]) < 1e-11
    assert volumes.mean(force[:, -2], grid).abs().max() < 1e-14 * force.abs().max()
    assert (volumes.mean(u[:, -2] * force[:, -2], grid) < 0).all()


@pytest.mark.parametrize("is_modelled", [False, True])
@torch.no_grad()
def test_a_second_network_acts_on_scalars_between_modelled_walls_and_makes_no_variance(is_modelled):
    flow = carrying(DUCT, 0)
    closure, u = rough("local", flow, backscatter="modelled_walls"), state(flow, 8)
    stress = u[:, :, :, :2] if is_modelled else None
    force = closure(u, stress)[:, -1]
    assert (volumes.mean(u[:, -1] * force, DUCT) < 0).all()
    closure.free[3].zero_()
    assert torch.equal(closure(u, stress)[:, -1], force) != is_modelled


@each_kind_of_grid
@torch.no_grad()
def test_without_its_diagonal_and_its_square_the_flux_of_local_keeps_the_variance(grid):
    flow = carrying(grid, 0)
    closure, u = rough("local", flow), state(flow)
    closure.scalar_weights.output[: 4 * grid.dimension] = 0
    changes = u[:, -1] * closure(u)[:, -1]
    assert volumes.mean(changes, grid).abs().max() < 1e-14 * changes.abs().max()


@torch.no_grad()
def test_the_corrections_of_local_raise_the_order_of_advection_and_diffusion():
    errors = []
    for cells in (16, 32):
        flow = carrying(ncl.Grid((cells, 4), 2 * math.pi), 0.5)
        u, x = torch.ones(1, 3, cells, 4, dtype=torch.float64), flow.grid.points()[0]
        u[0, 2] = x.sin()
        force = ncl.LES(flow, ncl.make_closure("local", flow).double()).force(u)[0, 2, :, :1]
        errors.append(distance(force, -x.cos() - 0.5 * x.sin()))
    assert errors[0] / errors[1] > 15


@each_case(CONSERVATIVE)
@torch.no_grad()
def test_the_force_on_the_velocity_is_that_without_scalars(name, grid):
    flow = carrying(grid, 1e-3)
    closure, u = rough(name, flow), state(flow)
    options = {"scalars": True} if name == "local" else {}
    plain = ncl.make_closure(name, ncl.NavierStokes(grid, 1e-3), **options).double()
    plain.load_state_dict(closure.state_dict())
    assert distance(closure(u)[:, :-1], plain(u[:, :-1])) < 1e-13


@pytest.mark.parametrize("name", ["smagorinsky", "local"])
@torch.no_grad()
def test_a_mean_gradient_is_mixed_as_the_same_slope_in_the_field_would_be(name):
    grid = ncl.Grid((16, 6), (4, 1), walls=True, faces=[0, 0.1, 0.3, 0.4, 0.7, 0.9, 1])
    sloped = ncl.NavierStokes(grid, 1e-3, scalars=[ncl.Scalar("c", 1e-3, mean_gradient=(2, -3))])
    closure, plain = rough(name, sloped), ncl.make_closure(name, carrying(grid, 1e-3)).double()
    plain.load_state_dict(closure.state_dict())
    u, (x, y) = state(sloped), grid.points()
    whole = torch.cat([u[:, :2], u[:, 2:] + 2 * x - 3 * y], 1)
    assert distance(closure(u)[:, :, 4:-4], plain(whole)[:, :, 4:-4]) < 1e-12


@torch.no_grad()
def test_in_a_uniform_shear_a_scalar_diffuses_by_the_eddy_viscosity_over_the_prandtl_number():
    grid = ncl.Grid((32, 8), (2 * math.pi, 1), walls=True)
    flow, (x, y) = carrying(grid, 0), grid.points()
    closure = ncl.make_closure("smagorinsky", flow, constant=0.2, prandtl=0.4).double()
    u = torch.zeros(1, 3, 32, 8, dtype=torch.float64)
    u[0, 0], u[0, 2] = 3 * y, x.sin()
    # A wall model's stress far above the viscous one leaves no damping.
    force = closure(u, wall_stress=torch.full((1, 3, 32, 2), 1e6, dtype=torch.float64))
    viscosity = 0.2**2 * 2 * math.prod(grid.spacing) * 3
    assert distance(force[0, 2], (-viscosity / 0.4 * x.sin()).expand(32, 8)) < 4e-3


@each_case(["smagorinsky", "dynamic_smagorinsky", "cnn", "local"])
def test_gradients_through_an_les_match_finite_differences(name, grid, device):
    flow = heated_flow(grid, ncl.ConstantFlux(1))
    closure = ncl.make_closure(name, flow, **({"channels": [4]} if name == "cnn" else {}))
    les = ncl.LES(flow, closure.to(device, torch.float64), "equilibrium" if grid.walls else None)
    u = state(flow, device=device).requires_grad_()
    exact, estimate = slopes(
        lambda: ncl.advance(les, u, 1e-3, 2).sin().sum(), [u, *closure.parameters()], 1e-7
    )
    assert exact == pytest.approx(estimate, rel=1e-5)


@each_case(ABLE)
def test_a_fluid_at_rest_with_a_uniform_scalar_has_finite_slopes(name, grid):
    flow = carrying(grid, 1e-3)
    u = torch.zeros(1, *flow.state_shape, requires_grad=True)
    les = ncl.LES(flow, ncl.make_closure(name, flow), "equilibrium" if grid.walls else None)
    assert torch.autograd.grad(les.force(u).sum(), u)[0].isfinite().all()


@pytest.mark.parametrize("name", [name for name in BUILT_INS if name not in ABLE])
def test_any_other_closure_is_refused_by_name(name):
    with pytest.raises(InputError, match=f"the closure {name} cannot handle scalars. Use smag"):
        ncl.make_closure(name, carrying(PLANE, 1))


def test_weights_that_never_saw_a_scalar_are_refused():
    with pytest.raises(InputError, match="stress cannot handle scalars"):
        ncl.load_pretrained("stress_2d", carrying(PLANE, 1))
    with pytest.raises(InputError, match="local has no weights for scalars"):
        ncl.make_closure("local", carrying(PLANE, 1), scalars=False)


def test_a_fitted_prandtl_number_is_saved_with_the_weights_and_no_other_is():
    fitted, fresh = (ncl.make_closure("wale", carrying(BOX, 1)) for _ in range(2))
    assert list(fitted.state_dict()) == ["constant"]
    fitted.set_prandtl(0.25)
    fresh.load_state_dict(fitted.state_dict())
    assert fresh.prandtl == 0.25
