"""Closures between walls."""

import math

import pytest
import torch
from support import DUCT, SLIT, channel, distance, slopes

import ncl
from ncl.config.closures import BUILT_INS
from ncl.errors import InputError
from ncl.solver import diagnostics
from ncl.solver.symmetry import generators

SMALL = {
    "cnn": {"channels": [4], "radii": 1},
    "stress": {"channels": 4, "blocks": 1, "bound": 3},
    "local": {"channels": 4},
}
ABLE = [name for name, built_in in BUILT_INS.items() if built_in.walls]
each = pytest.mark.parametrize(
    ("name", "grid"),
    [(n, g) for n in ABLE for g in (SLIT, DUCT) if g.dimension in BUILT_INS[n].dimensions],
    ids=lambda value: value if isinstance(value, str) else f"{value.dimension}d",
)


def built(name, grid, viscosity=0.01, **options):
    flow = ncl.NavierStokes(grid, viscosity, ncl.PressureGradient(1))
    return ncl.make_closure(name, flow, **SMALL.get(name, {}), **options).double()


def turbulent(grid, device="cpu"):
    u = torch.cat([ncl.channel_start(grid, seed, dtype=torch.float64) for seed in (0, 1)])
    return ncl.NavierStokes(grid, 0).project(u + torch.randn_like(u)).to(device)


@pytest.mark.parametrize("name", [name for name in BUILT_INS if name not in ABLE])
def test_a_periodic_closure_is_refused_by_name(name):
    with pytest.raises(InputError, match=f"closure {name} needs a periodic box"):
        built(name, SLIT)


@each
def test_gradients_match_finite_differences_and_are_finite_at_rest(name, grid, device):
    closure, u = built(name, grid).to(device), turbulent(grid, device).requires_grad_()
    weight = torch.randn_like(u)
    exact, estimate = slopes(lambda: (closure(u) * weight).sum(), [u, *closure.parameters()])
    assert exact == pytest.approx(estimate, rel=1e-5)
    assert distance(closure(u[1:]), closure(u)[1:]) < 1e-12
    truth = closure(u)
    assert distance(closure.float()(u.float()), truth) < 1e-4
    rest = torch.zeros_like(u).float().requires_grad_()
    assert torch.autograd.grad(closure(rest), rest, weight.float())[0].isfinite().all()


@each
@torch.no_grad()
def test_nothing_passes_through_a_wall_or_wraps_across_it(name, grid):
    closure, u = built(name, grid), turbulent(grid)
    force = closure(u)
    assert force[:, :, :, 0].any() or name == "dynamic_smagorinsky"
    assert not force[:, 1, :, -1].any()
    if name != "cnn":
        assert (force[:, ::2] * grid.heights).flatten(2).sum(2).abs().max() < 1e-12 * force.norm()
    if name not in (*SMALL, "clark"):
        assert (diagnostics.inner(u, force, grid) < 0).all()
    # A shift keeps the friction, which is all that the walls share.
    moved = u.clone()
    moved[:, :, :, -1] = u[:, :, :, -1].roll(2, 2)
    assert distance(closure(moved)[:, :, :, :2], force[:, :, :, :2] + 1e-300) < 1e-12
    assert distance(closure(moved), force) > 1e-6


@pytest.mark.parametrize("name", ABLE)
@torch.no_grad()
def test_a_closure_does_not_depend_on_the_units(name):
    small, large = (channel((6, 8, 5), (3 * s, 2 * s, s)) for s in (1, 4))
    closure, other, u = built(name, small), built(name, large, 0.01 * 4 * 3), turbulent(small)
    other.load_state_dict(closure.state_dict())
    assert distance(other(3 * u), 9 / 4 * closure(u)) < 1e-9
    if name not in SMALL:
        assert (
            max(
                distance(closure(g(u)), g(closure(u)))
                for g in generators(ncl.NavierStokes(small, 0))
            )
            < 1e-11
        )


@torch.no_grad()
def test_in_laminar_shear_only_smagorinsky_acts_and_as_van_driest_says():
    grid, viscosity = channel((4, 400, 4), (1, 2, 1)), 1e-3
    y = grid.points()[1]
    u = torch.zeros(1, 3, *grid.shape, dtype=torch.float64)
    u[:, 0] = 5 * y * (2 - y)
    y_plus = (1 - (y - 1).abs()) * math.sqrt(10 / viscosity)
    length = 0.2 * math.sqrt(3) * (grid.heights / 16) ** (1 / 3) * (1 - (-y_plus / 25).exp())
    dissipation = (length**2 * (10 * (1 - y)).abs() ** 3 * grid.heights).sum() / 2
    work = diagnostics.inner(u, built("smagorinsky", grid, viscosity, constant=0.2)(u), grid)
    assert work.item() == pytest.approx(-dissipation.item(), rel=2e-3)
    for name in ("dynamic_smagorinsky", "vreman", "wale", "amd"):
        assert built(name, grid)(u).abs().max() < 1e-9


@pytest.mark.parametrize("walls", [False, True], ids=["periodic", "walls"])
@pytest.mark.parametrize("name", ["vreman", "wale", "amd"])
@torch.no_grad()
def test_eddy_viscosities_dissipate_as_their_published_formulas_say(name, walls):
    shape, lengths = (40, 56, 32), (2 * math.pi, math.pi, 2 * math.pi)
    grid = channel(shape, lengths, 1) if walls else ncl.Grid(shape, lengths)

    def velocity(x, y, z):
        waves = ((x + z).sin() + 1, x.cos() * z.sin(), (x - 0.3).sin() + z.cos())
        return [y.sin() ** 2 * wave for wave in waves]

    u = torch.stack([velocity(*grid.points(a))[a] for a in range(3)])[None]
    points = [p.expand(shape).clone().requires_grad_() for p in grid.points()]
    with torch.enable_grad():
        rows = [torch.autograd.grad(c.sum(), points, retain_graph=True) for c in velocity(*points)]
    g = torch.stack([torch.stack(row, -1) for row in rows], -2)
    sizes = torch.tensor(grid.spacing).double().repeat(*shape, 1)
    sizes[..., 1] = grid.heights

    def dot(a, b):
        return (a * b).sum((-1, -2))

    def trace(a):
        return dot(a, torch.eye(3))

    strain, beta = (g + g.mT) / 2, (g * sizes[..., None, :] ** 2) @ g.mT
    d = (g @ g + (g @ g).mT) / 2 - trace(g @ g)[..., None, None] * torch.eye(3) / 3
    wale = dot(d, d) ** 1.5 / (dot(strain, strain) ** 2.5 + dot(d, d) ** 1.25)
    viscosity = {
        "vreman": 0.2 * ((trace(beta) ** 2 - dot(beta, beta)).relu() / 2 / dot(g, g)).sqrt(),
        "wale": 0.2**2 * sizes.prod(-1) ** (2 / 3) * wale,
        "amd": 0.2 * (-dot(beta, strain)).relu() / dot(g, g),
    }[name]
    dissipation = (2 * viscosity * dot(strain, strain) * grid.heights).mean() / grid.spacing[1]
    work = diagnostics.inner(u, built(name, grid, constant=0.2)(u), grid)
    assert work.item() == pytest.approx(-dissipation.item(), rel=0.03)
