"""The solver around a solid body, against exact flows, identities and finite differences."""

import math

import numpy as np
import pytest
import torch
from support import HILL, POSTS, RIB, RODS, distance, each_body, heated_flow, noise, slopes, state

import ncl
from ncl import kernels, operators
from ncl.errors import InputError
from ncl.solver import capacitance, diagnostics, mean_fields
from ncl.solver.stepping import make_stepper
from ncl.solver.surface import surface


def inside(grid):
    """Marks the values of a velocity that lie in the body."""
    marks = [(grid.solid(*grid.points(a)[:2]) <= 0).expand(grid.shape) for a in grid.axes]
    return torch.stack(marks)


def steady(flow, duration, equation=None, u=None):
    u = 0 * noise(flow.grid, batch=1) if u is None else u
    dt = flow.stable_step([1e-9] * flow.grid.dimension, 1.2)
    with torch.no_grad():
        return ncl.advance(equation or flow, u, dt, math.ceil(duration / dt))


def loads(u, equation):
    return mean_fields.mean_loads(mean_fields.loads(u, equation), equation.grid)


@each_body
@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-13), (torch.float32, 2e-6)])
def test_nothing_flows_through_a_body_and_nothing_diverges(grid, dtype, error, device):
    flow = ncl.NavierStokes(grid, 1e-3, ncl.ConstantFlux(0.7))
    u = noise(grid, dtype=dtype, device=device)
    for v in (flow.project(u), ncl.advance(flow, flow.project(u), 2e-3, 5)):
        assert not v.cpu()[:, inside(grid)].any()
        assert diagnostics.relative_divergence(v, grid).max() < error
    assert diagnostics.bulk_velocity(v, grid).tolist() == pytest.approx([0.7] * 2, rel=10 * error)


@each_body
def test_the_projection_is_orthogonal_and_removes_only_what_it_must(grid):
    flow, u = ncl.NavierStokes(grid, 0), noise(grid)
    v = flow.project(u)
    assert distance(flow.project(v), v) < 1e-12
    assert diagnostics.inner(u - v, v.flip(0), grid).abs().max() < 1e-14
    # The curl of a stream function that vanishes near every wall is already admissible.
    x, y = grid.points(0)[0], grid.points(1)[1]
    is_far = (grid.solid(x, y) > 1.6 * max(grid.spacing[:2])) & (y < 0.99 * grid.lengths[1])
    stream = torch.randn(grid.shape, dtype=torch.float64) * is_far
    w = torch.zeros_like(u[:1])
    w[0, 0] = (stream - stream.roll(1, 1)) / grid.heights
    w[0, 1] = (stream.roll(1, 0) - stream) / grid.spacing[0]
    assert distance(flow.project(w), w) < 1e-12


@pytest.mark.parametrize("thickness", [0.15, 0.5, 0.9, 1.3, 2.2])
@pytest.mark.parametrize("tilt", [0, 0.13, 0.6, 1])
def test_a_plate_across_a_channel_is_watertight_even_if_it_is_thinner_than_a_cell(tilt, thickness):
    for centre in (0.9, 0.93, 0.96, 0.985):

        def plate(x, y, centre=centre):
            return (x - centre - tilt * (y - 0.5)).abs() / math.hypot(1, tilt) - 0.05 * thickness

        grid = ncl.Grid((20, 10), (2, 1), walls=True, solid=plate)
        u = ncl.NavierStokes(grid, 0).project(1 + noise(grid, batch=1))
        assert diagnostics.bulk_velocity(u, grid).abs() < 1e-12


@each_body
def test_convection_conserves_energy_and_viscosity_takes_what_the_enstrophy_says(grid):
    flow = ncl.NavierStokes(grid, 0.01)
    u = state(flow)
    work = diagnostics.inner(u, flow.project(flow.force(u)), grid)
    assert distance(work, -0.02 * diagnostics.enstrophy(u, grid)) < 1e-12


@pytest.mark.parametrize(
    ("cells", "centre"),
    [
        (64, (0.513, 0.472)),
        *(
            pytest.param(128, centre, marks=pytest.mark.slow)
            for centre in [(0.5, 0.5), (0.50390625, 0.50390625), (0.02, 0.9713), (0.3311, 0.6177)]
        ),
    ],
)
def test_stokes_drag_in_an_array_of_cylinders_and_its_balance(cells, centre):
    """Hasimoto, and Sangani and Acrivos, give 24.83 for a solid share of 0.1."""
    solid = ncl.cylinder((1, 1), math.sqrt(0.1 / math.pi), [centre])
    flow = ncl.NavierStokes(ncl.Grid((cells, cells), solid=solid), 1, ncl.PressureGradient(1e-3))
    u = steady(flow, 0.45)
    assert 1e-3 / u[:, 0].mean().item() == pytest.approx(24.83, rel=0.02)
    found = loads(u, flow)
    assert found.drag.item() == pytest.approx(0.9e-3, rel=0.01)
    assert found.drag.item() == pytest.approx(
        1e-3 * (u[0, 0] != 0).double().mean().item(), rel=1e-3
    )
    assert abs(found.lift) < 1e-3 * found.drag


def slab(lower, upper):
    return lambda x, y: torch.minimum(y - lower, upper - y) + 0 * x


def test_a_plane_wall_made_as_a_body_gives_poiseuille_flow_at_second_order():
    errors = []
    for cells in (10, 20, 40):
        worst = 0
        for lower in np.linspace(0.1, 0.2, 7):
            grid = ncl.Grid((2, cells), (9, 1), solid=slab(lower, 0.87))
            flow, y = ncl.NavierStokes(grid, 1, ncl.PressureGradient(2)), grid.points(0)[1]
            u, exact = steady(flow, 0.8), ((y - lower) * (0.87 - y)).relu()
            worst = max(worst, ((u[0, 0] - exact) * (u[0, 0] != 0)).abs().max().item())
        errors.append(worst)
    assert np.log2(errors[0] / errors[2]) / 2 > 1.8
    assert errors[2] < 3e-4
    assert loads(u, flow).wall_stress.tolist() == pytest.approx([0.67] * 192, rel=0.04)


def test_the_stress_and_the_pressure_on_a_cylinder_add_up_to_its_drag():
    grid = ncl.Grid((64, 64), solid=ncl.cylinder((1, 1), 0.2))
    flow = ncl.NavierStokes(grid, 1, ncl.ConstantFlux(1e-3))
    found, (_, y) = loads(steady(flow, 0.1), flow), surface(grid).points
    # Both sides are alike, and the points are even in x.
    friction = 2 * found.wall_stress.sum() / 192
    form = 2 * np.trapezoid(np.pad(found.wall_pressure, 1, "edge"), [0.5, *y, 0.5])
    assert (friction + form).item() == pytest.approx(found.drag.item(), rel=0.1)
    assert min(friction, form) > 0.3 * found.drag


@each_body
@pytest.mark.parametrize(
    ("closure", "wall_model"), [(None, None), ("smagorinsky", "equilibrium"), ("local", None)]
)
def test_the_drag_is_the_driving_force_less_the_acceleration(grid, closure, wall_model):
    flow = equation = ncl.NavierStokes(grid, 1e-3, ncl.PressureGradient(2))
    if closure:
        equation = ncl.LES(flow, ncl.make_closure(closure, flow).double(), wall_model)
    u = ncl.channel_start(grid, bulk_velocity=3, dtype=torch.float64)
    area = grid.lengths[0] * grid.lengths[1]
    gained = diagnostics.bulk_velocity(flow.project(equation.force(u)), grid) * area
    driven = 2 * diagnostics.bulk_velocity((u != 0).double(), grid) * area
    found = loads(u, equation)
    assert (found.drag + found.wall_drag).item() == pytest.approx((driven - gained).item(), 1e-9)


def test_the_wall_model_becomes_no_slip_on_a_body_that_is_resolved():
    gaps = []
    for cells in (14, 42):
        grid = ncl.Grid((2, cells), (9, 1), solid=slab(0.137, 0.87))
        flow = ncl.NavierStokes(grid, 1, ncl.PressureGradient(2))
        modelled = steady(flow, 0.5, ncl.LES(flow, torch.zeros_like, "equilibrium"))
        gaps.append(distance(modelled, steady(flow, 0.5)))
    assert gaps[1] < min(0.02, gaps[0] / 3)


@pytest.mark.parametrize("angle", [0, 0.4, math.pi / 4])
def test_the_wall_model_gives_the_stress_of_the_log_law_on_a_slope(angle):
    cos, sin = math.cos(angle), math.sin(angle)

    def ramp(x, y):
        return (y - 0.5) * cos - (x - 0.5) * sin

    grid = ncl.Grid((40, 40), solid=ramp)
    flow = ncl.NavierStokes(grid, 1e-6)

    def speed(component):
        return (ramp(*grid.points(component)).clamp_min(1e-6) * 2e6).log() / 0.41 * 2 + 10.4

    u = torch.stack([speed(0) * cos, speed(1) * sin])[None] * ~inside(grid)
    found = loads(u, ncl.LES(flow, torch.zeros_like, "equilibrium")).wall_stress
    assert found[60:130].tolist() == pytest.approx([4] * 70, rel=0.02)


@pytest.mark.parametrize("closure", ["smagorinsky", "local"])
def test_the_modelled_stress_follows_a_thin_backflow_along_the_walls(closure):
    flow = ncl.NavierStokes(ncl.Grid((18, 24), (9, 3), walls=True, solid=HILL.solid), 1e-4)
    options = {"wall_model": True} if closure == "local" else {}
    les = ncl.LES(flow, ncl.make_closure(closure, flow, **options), "equilibrium")
    u = torch.zeros(1, *flow.state_shape)
    u[:, 0], u[:, 0, :, [0, -1]] = 1, -0.2
    assert (les.wall_model(u)[:, 0] < 0).all()


@each_body
def test_an_insulated_body_keeps_a_scalars_mean_and_its_variance(grid):
    flow = ncl.NavierStokes(grid, 0, scalars=[ncl.Scalar("c", 0), ncl.Scalar("d", 0.1)])
    u = state(flow)
    change = flow.force(u)[:, grid.dimension :] * grid.heights
    assert change.flatten(2).sum(2).abs().max() < 1e-11
    assert (change[:, 0] * u[:, grid.dimension]).flatten(1).sum(1).abs().max() < 1e-11


def test_a_heated_cylinder_conducts_as_the_exact_solution_does():
    """With a uniform source, a rod that holds 1 is surrounded by a parabola."""

    def pipe(x, y):
        return 0.4 - torch.hypot(x - 0.51, y - 0.48)

    grid = ncl.Grid((32, 32), solid=pipe)
    flow = ncl.NavierStokes(grid, 1, scalars=[ncl.Scalar("T", 1, source=4, solid=1)])
    found = steady(flow, 0.3, u=torch.zeros(1, 3, 32, 32, dtype=torch.float64))[0, 2]
    exact = 1.16 - (0.4 - pipe(*grid.points())) ** 2
    assert ((found - exact) * (found != 0)).abs().max() < 1e-3


def modelled(grid):
    flow = heated_flow(grid, ncl.ConstantFlux(0.4))
    return ncl.LES(flow, ncl.make_closure("local", flow, channels=4, wall_model=True).double())


# The kernels of a closure in 3D take long to compile.
each_with_a_quick_closure = pytest.mark.parametrize(
    "grid", [POSTS, *(pytest.param(grid, marks=pytest.mark.slow) for grid in (RIB, RODS, HILL))]
)


@each_with_a_quick_closure
def test_gradients_of_first_and_second_order_match_finite_differences(grid):
    les = modelled(grid)
    u, weight = state(les.flow, batch=1).requires_grad_(), state(les.flow, batch=1)

    def loss():
        return (ncl.advance(les, u, 1e-3, 1) * weight).sum()

    def curvature():
        with torch.enable_grad():
            found = ncl.advance(les.flow, u, 1e-2, 1).square().sum()
            return (torch.autograd.grad(found, u, create_graph=True)[0] * weight).sum()

    for function, tensors in ((loss, [u, *les.closure.parameters()]), (curvature, [u])):
        exact, estimate = slopes(function, tensors, step=1e-7)
        assert exact == pytest.approx(estimate, rel=1e-5)


@each_with_a_quick_closure
def test_every_path_takes_the_same_steps(grid, device):
    les = modelled(grid)
    les.closure.to(device)
    u = ncl.advance(les.flow, state(les.flow, device=device), 1e-3, 1)
    for equation in (les.flow, les):
        with torch.no_grad():
            stepper = make_stepper(equation, u.clone())
            tendency = stepper.tendency().clone()
            stepper.advance(1e-3, 3)
            with kernels.reference_path():
                truth = ncl.advance(equation, u, 1e-3, 3)
                assert distance(tendency, equation.project(equation.force(u))) < 1e-11
        assert distance(stepper.u, truth) < 1e-11
        assert distance(ncl.advance(equation, u.clone().requires_grad_(), 1e-3, 3), truth) < 1e-11


@each_body
def test_the_longest_stated_step_is_stable_beside_the_nearest_wall(grid):
    flow = ncl.NavierStokes(grid, 1, scalars=[ncl.Scalar("T", 1, solid=0)])
    u = 1e-6 * state(flow)
    later = ncl.advance(flow, u, flow.stable_step([1e-9] * grid.dimension, 1.25), 100)
    assert later.norm() < u.norm()


@pytest.mark.parametrize("shape", [(24, 12, 2), (12, 8, 4)])
def test_a_filtered_field_is_admissible_and_keeps_its_flux_and_a_scalars_level(shape):
    grid = ncl.Grid((48, 24, 4), (6, 2, 1), walls=True, solid=HILL.solid)
    coarse, u = grid.coarsened(shape), ncl.channel_start(grid, bulk_velocity=1, dtype=torch.float64)
    dry = grid.solid(*grid.points()[:2]) < -0.2
    v = ncl.face_average(
        torch.cat([u, torch.where(dry, 9.0, 3.0).expand_as(u[:, :1])], 1), shape, grid
    )
    assert distance(ncl.NavierStokes(coarse, 0).project(v[:, :3]), v[:, :3]) < 1e-12
    assert diagnostics.bulk_velocity(v, coarse).item() == pytest.approx(1)
    is_fluid = (coarse.solid(*coarse.points()[:2]) > 0).expand(shape)
    assert (v[0, 3][is_fluid] - 3).abs().max() < 1e-12


@pytest.mark.parametrize(
    "name", ["smagorinsky", "dynamic_smagorinsky", "vreman", "wale", "amd", "local"]
)
def test_a_closure_reads_nothing_through_a_body_and_adds_no_energy(name):
    """The plate is two cells thick, and a closure reaches up to three."""

    def plate(x, y):
        return torch.maximum((x - 1.1 - 0.02 * y).abs() - 0.1, 0 * y - 9)

    grid = ncl.Grid((24, 6, 4), (2.4, 1, 0.5), walls=True, solid=plate)
    flow = ncl.NavierStokes(grid, 1e-4, scalars=[ncl.Scalar("T", 1e-4)])
    closure, u = ncl.make_closure(name, flow).double(), state(flow, batch=1)
    other = u.clone()
    other[:, :, 10:17] = state(flow, batch=1)[:, :, 10:17]
    other[:, :3] += 5 * inside(grid)
    force = closure(u)
    assert force[:, :, 6:10].any()
    assert distance(closure(other)[:, :, 6:10], force[:, :, 6:10]) < 1e-13
    assert not force[:, :3][:, inside(grid)].any()
    assert diagnostics.inner(u, force, grid) < 0
    assert (force[:, 3] * u[:, 3]).sum() < 0
    assert force[:, 3].sum().abs() < 1e-10


@each_body
def test_the_dispersion_of_local_does_no_work_around_a_body(grid):
    flow = ncl.NavierStokes(grid, 0, scalars=[ncl.Scalar("T", 0)])
    closure, u = ncl.make_closure("local", flow).double(), state(flow)
    with torch.no_grad():
        closure.output.zero_(), closure.scalar_weights.output.zero_()
    force = closure(u)
    assert force.abs().max() > 1
    if not grid.walls:
        assert diagnostics.inner(u, force, grid).abs().max() < 1e-13
        assert (u * force)[:, grid.dimension].sum().abs() < 1e-10


def test_a_centred_gradient_is_exact_for_a_linear_field_right_beside_a_body():
    x, y = RODS.points(0)[:2]
    u = 0 * noise(RODS, batch=1)
    u[0, 0] = 3 * y + 0 * x
    found = operators.gradient(u, RODS, centred=True)[0, 0, 1, :, 1:-1]
    assert set(found.round(decimals=9).unique().tolist()) == {0, 3}
    assert (found[(RODS.solid(*RODS.points()[:2]) > 0.08)[:, 1:-1].expand_as(found)] != 0).all()


def sphere(x, y, z):
    return ((x - 0.5) ** 2 + (y - 0.5) ** 2 + (z - 0.5) ** 2).sqrt() - 0.3


def circle(x, y):
    return torch.hypot(x - 0.5, y - 0.5) - 0.2


def on(solid, shape=(16, 16), **options):
    return ncl.Grid(shape, solid=solid, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: on(sphere, (8, 8, 8)), "varies along z"),
        (lambda: on(sphere), "only x and y"),
        (lambda: on(3), "function of x and y"),
        (lambda: on(lambda x, y: circle(x, y) < 0), "A mask"),
        (lambda: on(lambda x, y: circle(x, y).log()), "finite"),
        (lambda: on(lambda x, y: torch.ones(3)), "a distance for each point"),
        (lambda: on(lambda x, y: circle(x, y) + 1), "covers no face"),
        (lambda: on(lambda x, y: circle(x, y) - 1), "fills the whole box"),
        (lambda: on(lambda x, y: 10 * circle(x, y)), "slope at the surface"),
        (lambda: ncl.periodic_hill((2, 3)), "does not fit"),
        (
            lambda: ncl.NavierStokes(
                on(lambda x, y: (x - 0.5).abs() - 0.1), 1, ncl.ConstantFlux(1)
            ),
            "blocks",
        ),
        (lambda: ncl.NavierStokes(on(None), 1, scalars=[ncl.Scalar("T", 1, solid=1)]), "is none"),
        (lambda: ncl.make_closure("cnn", ncl.NavierStokes(POSTS, 1)), "cnn would read through"),
        (lambda: ncl.make_closure("dynamic_smagorinsky", ncl.NavierStokes(POSTS, 1)), "needs 3D"),
        (lambda: ncl.LES(ncl.NavierStokes(POSTS, 1), torch.neg, torch.neg), "on_body"),
        (lambda: ncl.volume_average(noise(POSTS), (10, 7), POSTS), "cannot handle a solid"),
        (
            lambda: ncl.LES(
                ncl.NavierStokes(on(circle), 1),
                ncl.make_closure("local", ncl.NavierStokes(on(None), 1)),
            ),
            "was built on",
        ),
    ],
)
def test_a_body_that_cannot_be_is_refused_with_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_surface_past_the_limit_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(capacitance, "MOST_FACES", 10)
    with pytest.raises(InputError, match="may have 10"):
        ncl.NavierStokes(on(circle), 1)


def test_a_function_of_z_that_does_not_vary_is_the_same_body():
    assert on(lambda x, y, z: circle(x, y) + 0 * z, (8, 8, 3)) == on(circle, (8, 8, 3))


def test_the_hill_has_the_published_outline():
    solid = ncl.periodic_hill((9, 3.036))
    # The ends of the cubics lie at these heights, in millimetres.
    x, y = (
        torch.tensor([[0, 9, 14, 20, 30, 40, 252 - 20], [28, 27, 24, 19, 11, 4, 19]]).double() / 28
    )
    assert solid(x, y).abs().max() < 1e-5
    assert solid(x[:1], y[:1] + 0.5).item() == pytest.approx(0.5)
