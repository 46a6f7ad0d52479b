"""Scalars, buoyancy and rotation, against exact solutions and identities."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import (
    BOX,
    DUCT,
    PLANE,
    SLIT,
    channel,
    distance,
    each_kind_of_grid,
    heated_flow,
    slopes,
    state,
)

import ncl
from ncl.errors import InputError
from ncl.flows.forcings import Band, Linear
from ncl.solver import diagnostics, volumes
from ncl.solver.profiles import moments_of_a_run, nusselt_numbers, profiles
from ncl.solver.simulation import Simulation
from ncl.solver.spectral import SpectralStepper
from ncl.solver.symmetry import generators


def rayleigh_benard(grid, rayleigh, taylor=0):
    """In free-fall units, at a Prandtl number of 1."""
    viscosity = rayleigh**-0.5
    heat = ncl.Scalar("T", viscosity, walls=(0.5, -0.5), buoyancy=1)
    rotation = (0, taylor**0.5 * viscosity / 2, 0)
    return ncl.NavierStokes(grid, viscosity, scalars=[heat], rotation=rotation)


def conduction(flow, ripple=0.0):
    x, y, *_ = flow.grid.points()
    u = torch.zeros(1, *flow.state_shape, dtype=torch.float64)
    u[0, -1] = (
        0.5 - y + ripple * (2 * math.pi * x / flow.grid.lengths[0]).cos() * (math.pi * y).sin()
    )
    return u


def growth_rate(flow):
    """Of the most unstable disturbance with one wave along x, from the solver's own Jacobian."""
    rest, (cells, rows, *_) = conduction(flow), flow.grid.shape
    wave = torch.exp(2j * math.pi * torch.arange(cells) / cells).to(torch.complex128)
    size = flow.state_shape[0] * rows
    units = torch.eye(size).view(size, -1, 1, rows) * wave[:, None]
    units = units.reshape(size, *flow.state_shape)

    def answer(change):
        change = flow.project(change.contiguous())
        return flow.project(flow.force(rest + change) - flow.force(rest - change)) / 2

    answers = torch.complex(answer(units.real), answer(units.imag)).view(size, -1, cells, rows)
    rates = torch.linalg.eigvals((answers * wave.conj()[:, None]).mean(2).flatten(1))
    # What the projection removes has the rate 0.
    return float(rates.real[rates.abs() > 1e-6].max())


@pytest.mark.parametrize(
    ("taylor", "rayleigh", "wavenumber"), [(0, 1707.762, 3.11632), (1000, 2151.341, 3.4847)]
)
def test_convection_sets_in_within_half_a_per_cent_of_the_exact_value(taylor, rayleigh, wavenumber):
    grid = ncl.Grid((48, 48, 1), (2 * math.pi / wavenumber, 1, 1), walls=True)
    below, above = (
        growth_rate(rayleigh_benard(grid, f * rayleigh, taylor)) for f in (0.995, 1.005)
    )
    assert below < 0 < above


def test_a_disturbance_grows_at_the_exact_rate():
    flow = rayleigh_benard(ncl.Grid((64, 32), (2, 1), walls=True), 1e4)
    early = ncl.advance(flow, conduction(flow, 1e-9), 0.01, 1200)
    late = ncl.advance(flow, early, 0.01, 400)
    rate = math.log(float(late[:, 1].norm() / early[:, 1].norm())) / 4
    assert rate == pytest.approx(0.385335, rel=3e-3)


def test_steady_rolls_converge_at_second_order_and_all_routes_agree():
    errors = []
    for rows in (16, 32, 64):
        flow = rayleigh_benard(ncl.Grid((2 * rows, rows), (2, 1), walls=True), 1e4)
        rolls = Simulation(flow, conduction(flow, 0.2), 0.9).field_after(100)
        found = nusselt_numbers(moments_of_a_run(rolls, flow), flow)
        routes = [float(value) for name, value in found.items() if name != "wall_flux:T"]
        assert routes == pytest.approx([routes[0]] * 4, rel=1e-5)
        errors.append(routes[0] / 2.648664 - 1)
    assert errors == pytest.approx([0.0202, 0.0051, 0.0013], abs=1e-4)
    assert np.log2(np.divide(errors[:-1], errors[1:])) == pytest.approx([2, 2], abs=0.05)


def inertia_gravity_wave(grid, t, coriolis=0.8, frequency=1.5, size=0.3):
    """A plane wave solves the whole equations. Gravity and rotation are along y."""
    k = [2 * math.pi / side for side in grid.lengths[:2]]
    rate = math.hypot(frequency * k[0], coriolis * k[1]) / math.hypot(*k)

    def phase(component):
        x, y, _ = grid.points(component)
        return (k[0] * x + k[1] * y - rate * t).expand(grid.shape)

    along = -k[1] / k[0]
    fields = [
        along * phase(0).cos(),
        phase(1).cos(),
        -coriolis / rate * along * phase(2).sin(),
        frequency**2 / rate * phase(None).sin(),
    ]
    layers = ncl.Scalar("b", 0, buoyancy=1, mean_gradient=(0, frequency**2, 0))
    flow = ncl.NavierStokes(grid, 0, scalars=[layers], rotation=(0, coriolis / 2, 0))
    return flow, size * torch.stack(fields)[None]


def test_an_inertia_gravity_wave_converges_at_second_order():
    errors = []
    for cells in (32, 64):
        grid = ncl.Grid((cells, cells, 1), (3, 2, 1))
        flow, start = inertia_gravity_wave(grid, 0)
        errors.append(
            distance(ncl.advance(flow, start, 0.02, 250), inertia_gravity_wave(grid, 5)[1])
        )
    assert errors[1] < 0.01
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.05)


def test_the_spectral_dns_follows_that_wave_exactly(device):
    grid = ncl.Grid((6, 8, 4), (3, 2, 1))
    flow, start = inertia_gravity_wave(grid, 0)
    stepper = SpectralStepper(flow, start.to(device))
    stepper.advance(0.01, 500)
    assert distance(stepper.u, inertia_gravity_wave(grid, 5)[1]) < 1e-8


@pytest.mark.parametrize("scheme", ["staggered", "spectral"])
@pytest.mark.parametrize("fast", [{"coriolis": 400}, {"frequency": 300}], ids=str)
def test_the_step_follows_waves_that_are_far_faster_than_the_flow(scheme, fast):
    flow, start = inertia_gravity_wave(ncl.Grid((8, 8, 4), (3, 2, 1)), 0, size=1e-6, **fast)
    simulation = Simulation(flow, start.clone(), 0.9, scheme=scheme)
    short = Simulation(flow, start.clone(), 0.05, scheme=scheme)
    assert distance(simulation.field_after(0.05), short.field_after(0.05)) < 0.01


def test_the_step_follows_a_fast_diffusion_and_a_strong_buoyancy():
    for diffusivity, buoyancy in ((1, 0), (1e-3, 1e4)):
        heat = ncl.Scalar("T", diffusivity, walls=(-0.5, 0.5), buoyancy=buoyancy)
        flow = ncl.NavierStokes(ncl.Grid((16, 16), (2, 1), walls=True), 1e-3, scalars=[heat])
        end = Simulation(flow, -conduction(flow, 1e-3), 0.9).field_after(1)
        assert (end + conduction(flow))[:, -1].abs().max() < 2e-3


def test_a_passive_scalar_that_blows_up_stops_a_dns():
    flow = ncl.NavierStokes(PLANE, 1e-2, scalars=[ncl.Scalar("c", 1e-2)])
    u = state(flow, 1)
    u[0, -1, 0, 0] = math.nan
    with pytest.raises(InputError, match="blown up"):
        Simulation(flow, u, 0.9).field_after(1)


@each_kind_of_grid
def test_a_scalars_mean_and_variance_are_conserved(grid):
    flow = ncl.NavierStokes(grid, 0, scalars=[ncl.Scalar("a", 0), ncl.Scalar("b", 0.1)])
    u = state(flow)
    force = flow.force(u)
    size = force.abs().max()
    for component in (-2, -1):
        assert volumes.mean(force[:, component], grid).abs().max() < 1e-15 * size
    assert volumes.mean(u[:, -2] * force[:, -2], grid).abs().max() < 1e-15 * size
    assert (volumes.mean(u[:, -1] * force[:, -1], grid) < 0).all()
    end = ncl.advance(flow, u, 1e-3, 50)
    assert torch.allclose(*(volumes.mean(v[:, -1], grid) for v in (end, u)), 0, 1e-14)


@each_kind_of_grid
def test_rotation_does_no_work_and_a_stratification_only_trades_energy(grid):
    layers = ncl.Scalar("b", 0, buoyancy=2, mean_gradient=(0, 2, 0)[: grid.dimension])
    flow = ncl.NavierStokes(grid, 0, scalars=[layers], rotation=heated_flow(grid).rotation)
    u = state(flow)
    work = volumes.weighted(u, grid) * volumes.weighted(flow.force(u), grid)
    assert work.sum().abs() < 1e-15 * work.abs().sum()


def test_the_coriolis_force_on_a_uniform_flow_is_the_cross_product():
    rotation, velocity = torch.tensor([0.4, -0.9, 0.6]), torch.tensor([1.0, 2.0, -0.5])
    u = velocity.view(1, 3, 1, 1, 1).expand(1, 3, *BOX.shape)
    force = ncl.NavierStokes(BOX, 1, rotation=rotation).force(u)
    assert torch.allclose(force[0, :, 2, 3, 4], -2 * torch.linalg.cross(rotation, velocity))


@pytest.mark.parametrize("grid", [BOX, DUCT], ids=["box", "walls"])
def test_a_constant_flux_holds_under_rotation(grid):
    flow = heated_flow(grid, ncl.ConstantFlux(0.7))
    u = state(flow) + torch.tensor([0, 0, 2, 0, 0]).view(1, 5, 1, 1, 1)
    ends = [ncl.advance(flow, u, 2e-3, 40)]
    if grid.walls:
        les = ncl.LES(flow, ncl.make_closure("smagorinsky", flow).double(), "equilibrium")
        with torch.no_grad():
            ends.append(ncl.advance(les, u, 2e-3, 40))
    else:
        stepper = SpectralStepper(flow, u)
        stepper.advance(2e-3, 40)
        ends.append(stepper.u)
    for end in ends:
        assert diagnostics.bulk_velocity(end, grid).tolist() == pytest.approx([0.7, 0.7], abs=1e-12)


@pytest.mark.parametrize(
    ("stated", "exact"),
    [
        ({"walls": (3, 1)}, lambda y: 3 - y),
        ({"walls": (None, 1), "wall_fluxes": (0.2, None)}, lambda y: 1 + 0.4 * (2 - y)),
        ({"walls": (1, None), "wall_fluxes": (None, 0.2)}, lambda y: 1 + 0.4 * y),
        ({"walls": (0, 0), "source": 1}, lambda y: y * (2 - y)),
        ({"walls": (0, None), "source": 1}, lambda y: y * (4 - y)),
    ],
)
def test_conduction_reaches_its_exact_profile(stated, exact):
    grid = channel((1, 24), (1, 2), 0.6)
    flow = ncl.NavierStokes(grid, 0.1, scalars=[ncl.Scalar("T", 0.5, **stated)])
    end = Simulation(flow, torch.zeros(1, *flow.state_shape, dtype=torch.float64), 0.9)
    assert distance(end.field_after(40)[0, -1], exact(grid.points()[1])) < 3e-3


@each_kind_of_grid
def test_a_passive_scalar_leaves_the_velocity_bit_for_bit(grid):
    plain = ncl.NavierStokes(grid, 3e-3, ncl.PressureGradient(1))
    carrying = replace(plain, scalars=[ncl.Scalar("c", 1e-3)])
    u = state(carrying)
    assert torch.equal(
        ncl.advance(carrying, u, 1e-3, 5)[:, :-1], ncl.advance(plain, u[:, :-1], 1e-3, 5)
    )


@each_kind_of_grid
def test_first_and_second_derivatives_match_finite_differences(grid, device):
    flow = heated_flow(grid, ncl.ConstantFlux(0.5))
    u = state(flow, device=device).requires_grad_()

    def loss():
        with torch.enable_grad():
            return ncl.advance(flow, u, 2e-3, 2).sin().sum()

    def slope_squared():
        with torch.enable_grad():
            return torch.autograd.grad(loss(), u, create_graph=True)[0].square().sum()

    for function in (loss, slope_squared):
        exact, estimate = slopes(function, [u])
        assert exact == pytest.approx(estimate, rel=1e-6)


@pytest.mark.parametrize("forcing", ["sine", "linear", "band", "own"])
def test_both_schemes_agree_on_a_smooth_flow_with_every_term(forcing):
    grid = ncl.Grid((48, 40, 44), (1.0, 0.8, 0.9))
    forcings = {"linear": Linear(grid, 3), "band": Band(grid, 4), "own": lambda u: -2 * u}
    flow = heated_flow(grid, forcings.get(forcing))
    fields = [
        ncl.random_field(grid, peak_wavenumber=1.5, seed=n, dtype=torch.float64) for n in (0, 1)
    ]
    u = torch.cat([fields[0], fields[1][:, :2]], 1)
    spectral = SpectralStepper(flow, u)
    tendency, staggered = spectral.tendency(), flow.project(flow.force(spectral.u))
    for component in range(5):
        assert distance(staggered[:, component], tendency[:, component]) < 0.03


CUBE, GAP = ncl.Grid((4, 4, 4)), channel((4, 6, 4), (1, 1, 1))


@pytest.mark.parametrize(
    ("grid", "scalar", "rotation", "count"),
    [
        (CUBE, {}, (0, 0, 0), 6),
        (CUBE, {"buoyancy": 1}, (0, 0, 0), 3),
        (CUBE, {"mean_gradient": (1, 0, 0)}, (0, 0, 0), 3),
        (CUBE, {}, (0, 0, 1), 1),
        (GAP, {"walls": (1, 1), "source": 1}, (0, 0, 0), 2),
        (GAP, {"walls": (1, 0)}, (0, 0, 0), 1),
        (GAP, {"wall_fluxes": (1, 1)}, (0, 1, 0), 1),
    ],
)
def test_the_symmetries_that_augment_the_data_are_those_of_the_equations(
    grid, scalar, rotation, count
):
    flow = ncl.NavierStokes(grid, 0.1, scalars=[ncl.Scalar("c", 0.2, **scalar)], rotation=rotation)
    u = state(flow)
    assert len(generators(flow)) == count
    for transform in generators(flow):
        assert distance(flow.force(transform(u)), transform(flow.force(u))) < 1e-10


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ncl.Scalar("T", -1), "must not be negative"),
        (lambda: ncl.Scalar("T", math.nan), "diffusivity of the scalar T must be a finite"),
        (lambda: ncl.Scalar(1e-3, 1), "must be a word"),
        (lambda: ncl.Scalar("T", 1, walls=0.5), "must be a pair"),
        (
            lambda: ncl.Scalar("T", 1, walls=(1, 0), wall_fluxes=(1, None)),
            "both a value and a flux",
        ),
        (lambda: ncl.Scalar("T", 1, mean_gradient=1), "must be a list"),
        (lambda: ncl.NavierStokes(PLANE, 1, scalars=ncl.Scalar("T", 1)), "must be a list"),
        (lambda: ncl.NavierStokes(PLANE, 1, scalars=[ncl.Scalar("T", 1)] * 2), "name of its own"),
        (lambda: ncl.NavierStokes(PLANE, 1, scalars=heated_flow(SLIT).scalars), "grid with walls"),
        (lambda: ncl.NavierStokes(BOX, 1, scalars=heated_flow(PLANE).scalars), "needs 3 numbers"),
        (lambda: ncl.NavierStokes(PLANE, 1, rotation=(0, 1, 0)), "out of its plane"),
        (lambda: ncl.NavierStokes(BOX, 1, rotation=(0, 1)), "three numbers"),
        (lambda: ncl.advance(heated_flow(PLANE), torch.ones(1, 2, 24, 10), 1), "with 2 scalars"),
        (
            lambda: ncl.advance(ncl.NavierStokes(PLANE, 1), torch.ones(1, 3, 24, 10), 1),
            "a velocity",
        ),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


@pytest.mark.parametrize(("depth", "is_shared"), [(1.0, True), (0.5, False)])
def test_the_profiles_of_convection_in_a_square_box_ignore_the_rolls_orientation(depth, is_shared):
    grid = channel((6, 8, 6), (1.0, 1.0, depth))
    flow = ncl.NavierStokes(grid, 0.01, scalars=[ncl.Scalar("T", 0.01, (1, 0), 1)])
    u = state(flow) * torch.tensor([3, 1, 1, 1]).view(4, 1, 1, 1)
    found = profiles(moments_of_a_run(u, flow), flow)
    both = torch.cat([u, u.flip(3)])[:, :3:2, :, :4].var((0, 2, 4), correction=0).sum(0)
    assert distance(found["u_rms"] ** 2 + found["w_rms"] ** 2, both) < 1e-12
    assert torch.equal(found["u_rms"], found["w_rms"]) == is_shared
