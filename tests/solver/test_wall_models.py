"""Wall models, against the law of the wall, exact flows and the balance of momentum."""

import math

import pytest
import torch
from comparing import assert_matches_reference
from support import channel, distance

import ncl
from ncl import kernels
from ncl.closures.tensors import strain_magnitude
from ncl.errors import InputError
from ncl.solver import diagnostics
from ncl.solver.les import FORMULATIONS
from ncl.solver.operators import centred_gradient
from ncl.solver.profiles import friction_reynolds, moments_of_a_run, profiles

DUCT = channel((6, 10, 4), (3, 2, 1.5), 1)
EVEN = ncl.Grid((4, 20, 3), (3, 2, 1), walls=True)
CLASSICAL = ["smagorinsky", "dynamic_smagorinsky", "clark", "vreman", "wale", "amd"]


def parallel(grid, along_x, along_z=0):
    u = torch.zeros(1, grid.dimension, *grid.shape, dtype=torch.float64)
    u[:, 0] = along_x
    u[:, 2:] = along_z
    return u


def reichardt(y_plus):
    rise = 1 - math.exp(-y_plus / 11) - y_plus / 11 * math.exp(-y_plus / 3)
    return math.log1p(0.41 * y_plus) / 0.41 + (5.2 - math.log(0.41) / 0.41) * rise


def start(grid=DUCT, **place):
    return ncl.channel_start(grid, bulk_velocity=20, **{"dtype": torch.float64, **place})


def quadratic(u):
    near = u[:, :, :, [0, -1]]
    return 0.004 * near * near.abs()


@pytest.mark.parametrize("y_plus", [1e-4, 0.1, 1, 5, 12, 30, 100, 1e3, 1e5, 1e8])
def test_it_returns_the_stress_that_the_law_of_the_wall_started_from(y_plus):
    friction, height = 0.7, 0.15
    speed = friction * reichardt(y_plus)
    model = ncl.Equilibrium(ncl.NavierStokes(EVEN, friction * height / y_plus), height)
    stress = model(parallel(EVEN, 0.6 * speed, -0.8 * speed))
    wanted = torch.tensor([0.6, 0, -0.8], dtype=torch.float64).view(1, 3, 1, 1, 1) * friction**2
    assert stress.shape == (1, 3, 4, 2, 3)
    assert distance(stress, wanted.expand_as(stress)) < 2e-3 * (1 if y_plus < 1 else 0.1)


def test_far_from_a_smooth_or_a_rough_wall_it_follows_the_log_law():
    flow, u = ncl.NavierStokes(EVEN, 1e-7), parallel(EVEN, 30)
    smooth, rough = (ncl.Equilibrium(flow, 0.2, z0)(u)[0, 0].mean().sqrt() for z0 in (0, 1e-3))
    assert 30 / smooth == pytest.approx(math.log(0.2 * smooth / 1e-7) / 0.41 + 5.2, rel=1e-4)
    assert 30 / rough == pytest.approx(math.log(0.2 / 1e-3) / 0.41, rel=1e-9)


@pytest.mark.parametrize(
    ("rows", "stated", "height"),
    [(12, None, 0.25), (32, None, 0.1), (200, None, 0.025), (32, 0.4, 0.4), (12, 0.01, 1 / 12)],
)
def test_each_wall_reads_the_velocity_at_the_matching_height(rows, stated, height):
    grid = ncl.Grid((2, rows), (1, 2), walls=True)
    y = grid.points(0)[1]
    stress = ncl.Equilibrium(ncl.NavierStokes(grid, 1e-6), stated)(parallel(grid, 1 + y))[0, 0, 0]
    speeds = [friction * reichardt(friction * height / 1e-6) for friction in stress.sqrt().tolist()]
    assert speeds == pytest.approx([1 + height, 3 - height], rel=1e-4)


def heated(viscosity, prandtl):
    heat = ncl.Scalar("T", viscosity / prandtl, (0.5, -2))
    return ncl.NavierStokes(DUCT, viscosity, scalars=[heat])


@pytest.mark.parametrize("prandtl", [0.1, 1, 3])
@pytest.mark.parametrize("is_learned", [False, True])
def test_on_a_resolved_wall_every_field_feels_no_slip_whatever_lies_further_out(
    prandtl, is_learned
):
    flow, u = heated(0.05, prandtl), torch.randn(2, 4, *DUCT.shape, dtype=torch.float64)
    closure = ncl.make_closure("local", flow, wall_model=True).double()
    model = closure.wall_model if is_learned else "equilibrium"
    les = ncl.LES(flow, torch.zeros_like, model)
    assert distance(les.force(u), flow.force(u)) < 1e-14


@pytest.mark.parametrize(("prandtl", "thinness"), [(0.5, 1), (8, 2)])
def test_no_slip_gives_way_to_the_law_as_the_first_centre_leaves_the_viscous_layer(
    prandtl, thinness
):
    first, _, matched = DUCT.centre_positions(1)[:3].tolist()
    height = max(0.1, DUCT.centre_positions(1)[1].item())
    assert height <= matched

    def share_of_the_law(y_plus, component):
        flow = heated(first / y_plus, prandtl)
        u = torch.cat([parallel(DUCT, reichardt(y_plus * height / first))] * 2, 1)[:, :4]
        u[:, :, :, 0] = torch.tensor([0, 0, 0, 0.5]).view(4, 1, 1)
        found, law = (ncl.Equilibrium(flow, stated)(u) for stated in (None, height))
        return (found / law)[0, component, 0, 0, 0].item()

    for component, scale in ((0, 1), (3, thinness)):
        shares = [share_of_the_law(y_plus / scale, component) for y_plus in (3.9, 8, 12.1)]
        assert shares == pytest.approx([0, 0.5, 1], abs=2e-3)


def test_on_finer_grids_it_becomes_no_slip_and_gives_poiseuille_flow():
    def error(rows):
        grid = channel((2, rows), (1, 2), 1.5)
        flow = ncl.NavierStokes(grid, 0.05, ncl.PressureGradient(1))
        les = ncl.LES(flow, torch.zeros_like, "equilibrium")
        y = grid.points(0)[1]
        exact = parallel(grid, 10 * y * (2 - y))

        def force(profile):
            return les.force(parallel(grid, profile))[0, 0, 0]

        profile = exact[0, 0, 0]
        for _ in range(3):
            slopes = torch.autograd.functional.jacobian(force, profile)
            profile = profile - torch.linalg.solve(slopes, force(profile))
        assert force(profile).abs().max() < 1e-6
        return distance(parallel(grid, profile), exact)

    coarse, fine = error(64), error(128)
    assert fine < 1e-3
    assert fine < coarse / 3


@pytest.mark.parametrize("formulation", FORMULATIONS)
@pytest.mark.parametrize("wall_model", [None, "equilibrium", quadratic])
@pytest.mark.parametrize("name", ["smagorinsky", "cnn", "local", "drag"])
def test_the_reported_stress_balances_the_driving_force(name, wall_model, formulation):
    flow, u = ncl.NavierStokes(DUCT, 1e-3, ncl.PressureGradient(0.8)), start()
    closure = (lambda v: -0.1 * v) if name == "drag" else ncl.make_closure(name, flow).double()
    les, dt = FORMULATIONS[formulation](flow, closure, wall_model), 1e-5
    with torch.no_grad():
        before, after = (ncl.advance(les, u, step) for step in (-dt, dt))
        reynolds = friction_reynolds(moments_of_a_run(u, les), DUCT, flow.viscosity)
    gained = diagnostics.bulk_velocity(after - before, DUCT) / (2 * dt)
    assert (reynolds * flow.viscosity) ** 2 == pytest.approx(abs(0.8 - gained.item()), rel=1e-6)


def test_a_wall_model_alone_sets_the_stress_and_a_constant_flux_holds():
    flow, u = ncl.NavierStokes(DUCT, 1e-3, ncl.ConstantFlux(20)), start()
    les = ncl.LES(flow, ncl.make_closure("vreman", flow).double(), quadratic)
    with torch.no_grad():
        reynolds = friction_reynolds(moments_of_a_run(u, les), DUCT, flow.viscosity)
        later = ncl.advance(les, u, 1e-3, 40)
    assert (reynolds * flow.viscosity) ** 2 == pytest.approx(quadratic(u)[:, 0].mean().item())
    assert diagnostics.bulk_velocity(later, DUCT).item() == pytest.approx(20, rel=1e-12)


def test_the_modelled_stress_is_that_of_an_added_viscosity():
    y = EVEN.points(0)[1]
    flow, other = ncl.NavierStokes(EVEN, 0), ncl.NavierStokes(EVEN, 0.3)
    les = ncl.LES(flow, lambda u: other.force(u) - flow.force(u))
    found = profiles(moments_of_a_run(parallel(EVEN, y * (2 - y)), les), les.flow)
    assert distance(found["modelled_stress"][1:], 0.3 * (2 - 2 * found["y"][1:])) < 1e-12


def test_beside_a_modelled_wall_the_slope_is_one_sided():
    u = parallel(DUCT, 20 + 3 * DUCT.points(0)[1], 5 - 4 * DUCT.points(2)[1]).unbind(1)
    modelled = DUCT.with_modelled_walls
    assert (strain_magnitude(u, modelled) - 5).abs().max() < 1e-12
    assert (centred_gradient(u, modelled)[2][1] + 4).abs().max() < 1e-12
    assert strain_magnitude(u, DUCT).max() > 100


@pytest.mark.parametrize("name", [*CLASSICAL, "local"])
def test_beside_a_modelled_wall_a_closure_does_not_see_the_jump_to_it(name):
    flow, u = ncl.NavierStokes(DUCT, 1e-3), start()
    closure = ncl.make_closure(name, flow).double().requires_grad_(False)
    if name == "local":
        closure.dispersion.zero_()
    modelled = ncl.LES(flow, closure, lambda v: quadratic(u))
    faster = u + parallel(DUCT, 30)
    assert distance(modelled.closure_force(faster), modelled.closure_force(u)) < 1e-11
    assert distance(closure(faster), closure(u)) > 1e-3


@pytest.mark.parametrize("name", ["smagorinsky", "stress", "cnn"])
def test_wall_units_are_those_of_the_modelled_stress(name):
    flow, u = ncl.NavierStokes(DUCT, 1e-3), start()
    closure = ncl.make_closure(name, flow).double()
    for parameter in closure.parameters():
        parameter.data += 0.05 * torch.rand_like(parameter)
    weak, strong = (torch.full_like(u[:, :, :, :2], size) for size in (0.01, 1))
    assert closure.units.velocity(u, strong).item() == pytest.approx(2**0.25)
    forces = [ncl.LES(flow, closure, lambda _, s=s: s).closure_force(u) for s in (weak, strong)]
    assert distance(*forces) > 0.01


@pytest.mark.parametrize("name", ["local", "cnn"])
def test_in_bfloat16_a_closure_takes_the_stress_by_place_as_by_name(name):
    flow, u = ncl.NavierStokes(DUCT, 1e-3), start(dtype=torch.float32)
    closure, stress = ncl.make_closure(name, flow, network_precision="bfloat16"), quadratic(u)
    assert torch.equal(closure(u, stress), closure(u, wall_stress=stress))


@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_gradients_agree_with_finite_differences(check):
    grid = channel((4, 6, 3), (3, 2, 1), 1)
    flow = ncl.NavierStokes(grid, 1e-2, ncl.ConstantFlux(20))
    les = ncl.LES(flow, ncl.make_closure("smagorinsky", flow).double(), "equilibrium")
    u = start(grid).requires_grad_()
    assert check(lambda v: ncl.advance(les, v, 2e-3), u, fast_mode=True)
    shift = torch.ones(1, dtype=torch.float64, requires_grad=True)
    assert check(les.wall_model, (u, shift), fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_at_rest_the_stress_is_zero_and_its_slope_that_of_no_slip(dtype):
    u = parallel(EVEN, 0).to(dtype).requires_grad_()
    stress = ncl.Equilibrium(ncl.NavierStokes(EVEN, 1e-3))(u)
    assert not stress.any()
    [slope] = torch.autograd.grad(stress[0, 0, 0, 0, 0], u)
    assert slope.sum().item() == pytest.approx(1e-3 / 0.05)


@pytest.mark.parametrize(("viscosity", "roughness"), [(1e-3, 0), (1e-3, 8e-5), (1e-2, 0)])
def test_the_kernels_of_the_law_match(viscosity, roughness, device):
    model = ncl.Equilibrium(ncl.NavierStokes(DUCT, viscosity), roughness=roughness)
    u = start(dtype=torch.float32, device=device)
    assert_matches_reference(model, u, u.new_ones(1), tolerance=2e-5)


@pytest.mark.gpu
def test_the_kernels_of_the_law_match_on_a_large_wall():
    grid = ncl.Grid((640, 4, 512), (3, 2, 1), walls=True)
    u = 5 + torch.randn(1, 3, *grid.shape, device="cuda")
    assert_matches_reference(ncl.Equilibrium(ncl.NavierStokes(grid, 1e-3)), u, tolerance=2e-5)


@pytest.mark.parametrize("name", ["smagorinsky", "local"])
def test_the_fused_steps_match_the_reference(name, device):
    flow = ncl.NavierStokes(DUCT, 1e-3, ncl.ConstantFlux(20))
    les = ncl.LES(flow, ncl.make_closure(name, flow).to(device), "equilibrium")
    u = start(dtype=torch.float32, device=device)
    with torch.no_grad():
        fused = ncl.advance(les, u, 1e-3, 32)
        with kernels.reference_path():
            assert distance(fused, ncl.advance(les, u, 1e-3, 32)) < 1e-5


def test_a_closure_may_bring_its_own_wall_model_and_learn_it():
    flow, u = ncl.NavierStokes(DUCT, 1e-3), start()
    closure = ncl.make_closure("local", flow, wall_model=True).double()
    usual, own = ncl.Equilibrium(flow)(u), ncl.LES(flow, closure, quadratic).wall_model
    assert distance(own(u), usual) < 1e-14
    [slope] = torch.autograd.grad(own(u)[:, 0].mean(), closure.wall_model.intercept)
    assert slope[0] < 0
    box = ncl.NavierStokes(ncl.Grid(DUCT.shape), 1e-3)
    moved = ncl.make_closure("local", box, wall_model=True)
    moved.load_state_dict(closure.state_dict())
    assert ncl.LES(box, moved).wall_model is None


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda f: ncl.LES(f, torch.neg, "log_law"), "must be 'equilibrium'"),
        (lambda f: ncl.LES(f, torch.neg, ncl.Equilibrium), "must be 'equilibrium'"),
        (lambda f: ncl.LES(f, torch.neg, torch.neg).force(start()), "wall model"),
        (lambda _: ncl.LES(ncl.NavierStokes(ncl.Grid((4, 4)), 1), torch.neg, quadratic), "walls"),
        (lambda _: ncl.Equilibrium(ncl.NavierStokes(DUCT, 0)), "viscosity"),
        (lambda f: ncl.Equilibrium(f, height=1.5), "at most half"),
        (lambda f: ncl.Equilibrium(f, height=math.nan), "height"),
        (lambda f: ncl.Equilibrium(f, roughness=0.1), "raise the height"),
        (lambda f: ncl.Equilibrium(f, roughness=-1), "not be negative"),
    ],
)
def test_a_bad_wall_model_is_refused_by_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make(ncl.NavierStokes(DUCT, 1e-3))
