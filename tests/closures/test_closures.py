"""Every built-in closure, with random weights."""

import math

import pytest
import torch
from support import distance, forced_flow, noise, slopes, solenoidal

import ncl
from ncl.closures.building import build_closure
from ncl.closures.weights import save_closure
from ncl.config.closures import BUILT_INS
from ncl.config.parts import Recipe
from ncl.solver.filters import resample
from ncl.solver.symmetry import generators

SMALL = {
    "cnn": {"channels": [4]},
    "fno": {"channels": [3, 4], "modes": 4},
    "cno": {"channels": [3, 4]},
    "attention": {"channels": [4], "patch": 4, "heads": 2, "head_channels": 3},
    "equivariant": {"channels": [1, 2], "radius": 1},
    "tensor_basis": {"channels": [4]},
    "skew_symmetric": {"channels": [4], "radii": 1},
    "stress": {"channels": 4, "blocks": 2},
    "local": {"channels": 4},
}
EDDY_VISCOSITIES = ["smagorinsky", "dynamic_smagorinsky", "leith", "vreman", "wale", "amd"]
CLASSICAL = [*EDDY_VISCOSITIES, "clark"]
CLAIMS = {
    "momentum": [*CLASSICAL, "tensor_basis", "skew_symmetric", "stress", "local"],
    "symmetry": [*CLASSICAL, "equivariant", "tensor_basis"],
    "no energy gain": [*EDDY_VISCOSITIES, "skew_symmetric", "local"],
    "galilean": [*CLASSICAL, "tensor_basis"],
}
UNEVEN = {2: ncl.Grid((12, 7), (3.0, 0.7)), 3: ncl.Grid((6, 5, 8), (1.0, 2.0, 0.7))}
EVEN = {2: ncl.Grid((6, 6)), 3: ncl.Grid((5, 5, 5))}


def each(names):
    cases = [(name, size) for name in names for size in BUILT_INS[name].dimensions]
    return pytest.mark.parametrize(("name", "size"), cases)


def built(name, grid, **options):
    recipe = Recipe(closure=name, options={**SMALL.get(name, {}), **options})
    closure = build_closure(recipe, forced_flow(grid)).double()
    if BUILT_INS[name].training == "learned":
        for parameter in closure.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    return closure


@each(BUILT_INS)
@pytest.mark.parametrize("speed", [0, 1.5], ids=["rest", "uniform"])
def test_values_and_gradients_are_finite_without_strain(name, size, speed):
    for dtype in (torch.float64, torch.float32):
        closure = built(name, UNEVEN[size]).to(dtype)
        u = torch.full_like(noise(UNEVEN[size], dtype=dtype), speed).requires_grad_()
        force = closure(u)
        gradients = torch.autograd.grad(force, [u, *closure.parameters()], torch.randn_like(u))
        assert all(tensor.isfinite().all() for tensor in (force, *gradients))


@each(BUILT_INS)
def test_gradients_match_finite_differences(name, size, device):
    closure = built(name, UNEVEN[size]).to(device)
    u, weight = (solenoidal(UNEVEN[size], device=device) for _ in range(2))
    for tensor in (u.requires_grad_(), *closure.parameters()):
        exact, estimate = slopes(lambda: (closure(u) * weight).sum(), [tensor])
        assert exact == pytest.approx(estimate, rel=1e-5)
        assert exact != 0


@each(BUILT_INS)
def test_members_of_a_batch_are_independent_and_float32_agrees(name, size, device):
    closure, u = built(name, UNEVEN[size]), solenoidal(UNEVEN[size])
    single = torch.cat([closure(member[None]) for member in u])
    assert distance(closure.to(device, torch.float32)(u.to(device, torch.float32)), single) < 1e-4


@each(BUILT_INS)
def test_saving_and_loading_keeps_the_closure_and_it_moves_to_another_grid(name, size, tmp_path):
    grid = UNEVEN[size]
    closure, u = built(name, grid), noise(grid)
    forcing = {"amplitude": 1.5, "wavenumber": 2, "drag": 0.1}
    physics = {"shape": grid.shape, "lengths": grid.lengths, "viscosity": 3e-3, "forcing": forcing}
    recipe = Recipe(closure=name, options=SMALL.get(name, {}))
    save_closure(tmp_path, closure, recipe, {"physics": physics, "precision": "float64"})
    assert torch.equal(ncl.load_closure(tmp_path)(u), closure(u))
    other = noise(EVEN[size])
    assert ncl.load_closure(tmp_path, forced_flow(EVEN[size]))(other).shape == other.shape


def violation(claim, closure, grid):
    u = solenoidal(grid, batch=4)
    force = closure(u)
    if claim == "momentum":
        return float(force.flatten(2).sum(2).abs().max() / force.norm())
    if claim == "symmetry":
        return max(distance(closure(g(u)), g(force)) for g in generators(ncl.NavierStokes(grid, 0)))
    if claim == "galilean":
        return distance(closure(u + torch.randn(grid.dimension, *[1] * grid.dimension)), force)
    return float((u * force).flatten(1).sum(1).max() / (u.norm() * force.norm()))


@pytest.mark.parametrize(
    ("claim", "name", "size"),
    [
        (c, n, size)
        for c, names in CLAIMS.items()
        for n in names
        for size in BUILT_INS[n].dimensions
    ],
)
@torch.no_grad()
def test_claimed_properties_hold(claim, name, size):
    for grid in (UNEVEN[size], EVEN[size]):
        assert violation(claim, built(name, grid), grid) < 1e-11


@pytest.mark.parametrize("claim", CLAIMS)
@torch.no_grad()
def test_a_plain_cnn_has_none_of_them(claim):
    assert max(violation(claim, built("cnn", EVEN[2]), EVEN[2]) for _ in range(3)) > 1e-3


def test_the_skew_symmetric_closure_loses_energy_only_through_q():
    closure, u = built("skew_symmetric", UNEVEN[2]), noise(UNEVEN[2])
    closure.network.layers[-1].weight.data[2:] = 0
    force = closure(u)
    assert abs((u * force).sum()) < 1e-12 * u.norm() * force.norm()
    assert force.norm() > 0.1


def waves(grid):
    """`u = (sin y, sin 2x)` on the faces, with the coordinates of the cell centres."""
    x, y = torch.meshgrid(
        *(
            (torch.arange(n).double() + 0.5) * h
            for n, h in zip(grid.shape, grid.spacing, strict=True)
        ),
        indexing="ij",
    )
    return torch.stack([y.sin(), (2 * x).sin()])[None], x, y


@pytest.mark.parametrize("name", ["smagorinsky", "leith", "vreman"])
def test_eddy_viscosities_dissipate_as_their_formulas_say(name):
    grid = ncl.Grid((400, 300), 2 * math.pi)
    (u, x, y), width = waves(grid), math.hypot(*grid.spacing)
    uy, vx = y.cos(), 2 * (2 * x).cos()
    viscosity = {
        "smagorinsky": (0.2 * width) ** 2 * (uy + vx).abs(),
        "leith": (0.2 * width) ** 3 * torch.hypot(4 * (2 * x).sin(), y.sin()),
        "vreman": 0.2 * math.prod(grid.spacing) * (uy * vx).abs() / torch.hypot(uy, vx),
    }[name]
    work = (built(name, grid, constant=0.2)(u) * u).sum()
    assert work.item() == pytest.approx(-(viscosity * (uy + vx) ** 2).sum().item(), rel=5e-3)


def test_clarks_model_gives_the_subgrid_force_of_a_box_filter_on_a_smooth_field():
    fine, coarse = ncl.Grid((720, 432)), ncl.Grid((80, 48))
    u = ncl.random_field(fine, peak_wavenumber=2, dtype=torch.float64)
    convect = ncl.NavierStokes(fine, 0).force

    def box(field):
        padded = torch.nn.functional.pad(field, [4] * 4, mode="circular")
        return torch.nn.functional.avg_pool2d(padded, 9, stride=1)

    exact = box(convect(u)) - convect(box(u))
    modelled = built("clark", coarse, constant=1 / 12)(ncl.volume_average(u, coarse.shape))
    assert distance(modelled, ncl.volume_average(exact, coarse.shape)) < 0.1


def test_the_dynamic_model_finds_the_cascade_in_turbulence_and_none_in_its_reverse():
    grid = ncl.Grid((16, 16, 16))
    closure = built("dynamic_smagorinsky", grid, clipping="mean")
    u = ncl.random_field(grid, peak_wavenumber=4, dtype=torch.float64)
    u = ncl.advance(ncl.NavierStokes(grid, 1e-3), u, 0.005, 20)
    # The least-squares coefficient lands near the classical constant, 0.1 to 0.2 of a cell.
    classical = built("smagorinsky", grid, constant=0.15 / math.sqrt(3))
    assert 0.3 < (u * closure(u)).sum() / (u * classical(u)).sum() < 3
    assert not closure(-u).any()


def test_resampling_is_exact_on_the_waves_that_both_grids_hold():
    coarse, fine = (waves(ncl.Grid(shape, 2 * math.pi))[0] for shape in ((6, 5), (12, 11)))
    assert distance(resample(coarse, (12, 11)), fine) < 1e-13
    assert distance(resample(fine, (6, 5)), coarse) < 1e-13
    assert resample(fine, (3, 5))[:, 1].abs().max() < 1e-13


@pytest.mark.parametrize("size", [2, 3])
def test_the_fno_commutes_with_shifts_and_sees_the_whole_box(size):
    closure, u = built("fno", UNEVEN[size]), noise(UNEVEN[size]).requires_grad_()
    assert distance(closure(u.roll(3, 2)), closure(u).roll(3, 2)) < 1e-12
    assert torch.autograd.grad(closure(u).flatten()[0], u)[0][0].all()


@pytest.mark.parametrize("size", [2, 3])
@torch.no_grad()
def test_the_stress_closure_is_quadratic_in_the_velocity_and_linear_in_a_mean_flow(size):
    closure, u = built("stress", UNEVEN[size]), noise(UNEVEN[size])
    drift = 10 * torch.randn(size, *[1] * size)
    assert distance(closure(7 * u), 49 * closure(u)) < 1e-10
    assert distance(closure(u + drift) + closure(u - drift), 2 * closure(u)) < 1e-10
    assert distance(closure(u + drift), closure(u)) > 0.1
