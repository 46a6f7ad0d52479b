"""The solver between walls, against analytic solutions, identities and finite differences."""

import math
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import DUCT, PLANE, SLIT, channel, distance, each_channel, noise, slopes, solenoidal
from test_solver import orders

import ncl
from benchmarks import plain_channel
from ncl import kernels, operators
from ncl.errors import InputError
from ncl.solver import diagnostics
from ncl.solver.filters import FILTERS
from ncl.solver.les import FORMULATIONS
from ncl.solver.profiles import friction_reynolds, plane_moments, profiles
from ncl.solver.symmetry import generators


def inner(u, v, grid):
    """The mean of `u . v`, with each value's volume worked out from where its neighbours lie."""
    centres = grid.points()[1]
    around_faces = (centres.roll(-1, 1) - centres).clamp_min(0)
    sizes = torch.stack([around_faces if a == 1 else grid.heights for a in grid.axes])
    return (u.cpu() * v.cpu() * sizes).flatten(1).sum(1) / (grid.cells * grid.spacing[1])


@pytest.mark.parametrize("forcing", [ncl.PressureGradient(2), ncl.ConstantFlux(2 / 3)], ids=str)
@pytest.mark.parametrize("dimension", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_second_order_convergence_to_poiseuille_flow(forcing, dimension):
    errors = []
    for n in (6, 12, 24):
        grid = channel((2, n, 1)[:dimension], (9.0, 2.0, 9.0), 1.0)
        flow, truth = ncl.NavierStokes(grid, 1, forcing), 0 * noise(grid, batch=1)
        dt = flow.stable_step([1.0] * dimension, 1.2)
        steady = ncl.advance(flow, truth, dt, round(4 / dt))
        truth[0, 0] = 1 - (grid.points(0)[1] - 1) ** 2
        errors.append(distance(steady, truth))
    assert orders(errors) == pytest.approx([2, 2], abs=0.1)


def test_agrees_with_a_plain_implementation():
    flow, u = ncl.NavierStokes(DUCT, 0.01, ncl.PressureGradient(2)), solenoidal(DUCT, batch=1)
    step, state = plain_channel.make_step(flow, 4e-3, u), u[0].unbind()
    for _ in range(10):
        state = step(state)
    assert distance(u[0], torch.stack(state)) > 0.1
    assert distance(ncl.advance(flow, u, 4e-3, 10)[0], torch.stack(state)) < 1e-12


def test_the_orr_sommerfeld_mode_grows_at_its_rate():
    """The mode comes from Chebyshev collocation, whose eigenvalue is the published one."""
    basis = [
        np.polynomial.Chebyshev.fromroots([1, 1, -1, -1]) * np.polynomial.Chebyshev.basis(k)
        for k in range(0, 80, 2)
    ]
    y = np.cos(np.pi * (np.arange(40) + 0.5) / 80)[:, None]
    f0, f2, f4 = (np.hstack([b.deriv(order)(y) for b in basis]) for order in (0, 2, 4))
    left = (1 - y**2) * (f2 - f0) + 2 * f0 + 1j / 7500 * (f4 - 2 * f2 + f0)
    speeds, modes = np.linalg.eig(np.linalg.solve(f2 - f0, left))
    best = np.abs(speeds - 0.25).argmin()
    assert speeds[best] == pytest.approx(0.24989154 + 0.00223497j, abs=1e-7)

    grid = channel((64, 288), (2 * math.pi, 2.0), 1.4)
    x, y = grid.points(0)[0].numpy(), grid.points(1)[1].numpy() - 1
    shape = sum(weight * b(y) for weight, b in zip(modes[:, best], basis, strict=True))
    stream = torch.tensor((1e-6 * shape / np.abs(shape).max() * np.exp(1j * x)).real)
    along = (stream - stream.roll(1, 1)) / grid.heights + 1 - (grid.points(0)[1] - 1) ** 2
    u = torch.stack([along, (stream.roll(1, 0) - stream) / grid.spacing[0]])[None]
    flow, energies = ncl.NavierStokes(grid, 1 / 7500, ncl.PressureGradient(2 / 7500)), []
    for _ in range(2):
        u = ncl.advance(flow, u, 0.02, 400)
        energies.append(diagnostics.energy(u - u.mean(2, keepdim=True), grid).item())
    assert math.log(energies[1] / energies[0]) / 8 == pytest.approx(2 * 0.00223497, rel=0.02)


@each_channel
def test_energy_is_conserved_without_viscosity(grid):
    flow, u = ncl.NavierStokes(grid, 0), solenoidal(grid)
    force = flow.force(u)
    assert inner(u, force, grid).abs().max() < 1e-14 * inner(force, force, grid).min().sqrt()
    assert distance(diagnostics.energy(u, grid), inner(u, u, grid) / 2) < 1e-14


@pytest.mark.slow
@each_channel
def test_energy_stays_over_time_without_viscosity(grid):
    u = solenoidal(grid)
    later = ncl.advance(ncl.NavierStokes(grid, 0), u, 1e-4, 800)
    assert distance(later, u) > 0.1
    assert distance(inner(later, later, grid), inner(u, u, grid)) < 1e-8


@each_channel
def test_viscosity_dissipates_twice_the_enstrophy(grid):
    u = solenoidal(grid)
    power = inner(u, ncl.NavierStokes(grid, 0.3).force(u), grid)
    assert distance(power, -0.6 * diagnostics.enstrophy(u, grid)) < 1e-13


@each_channel
def test_projection_is_orthogonal_and_closes_the_walls(grid, device):
    u = noise(grid, device=device)
    projected = ncl.NavierStokes(grid, 0, ncl.ConstantFlux(3)).project(u)
    assert diagnostics.relative_divergence(u, grid).min() > 0.5
    assert diagnostics.relative_divergence(projected, grid).max() < 1e-14
    assert inner(projected, u - projected, grid).abs().max() < 1e-14
    assert not projected[:, 1, :, -1].any()


@each_channel
@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_the_flux_is_held_and_the_walls_stay_closed_whatever_the_closure(grid, formulation):
    flow = ncl.NavierStokes(grid, 0.1, ncl.ConstantFlux(1.5))
    les, along_x = FORMULATIONS[formulation](flow, lambda u: 3 + u.square()), 0 * noise(grid)
    along_x[:, 0] = 1
    u = ncl.advance(les, solenoidal(grid), 1e-3, 3)
    assert inner(u, along_x, grid).tolist() == pytest.approx([1.5, 1.5], abs=1e-13)
    assert not u[:, 1, :, -1].any()


@each_channel
@pytest.mark.parametrize("path", [nullcontext, kernels.reference_path], ids=["fast", "reference"])
@pytest.mark.parametrize("order", [1, 2])
def test_gradients_match_finite_differences(grid, path, order, device):
    gain = noise(grid, batch=1, device=device).requires_grad_()
    u = noise(grid, device=device).requires_grad_()

    def closure(v):
        eddies = operators.flux_divergence(0.1 * operators.gradient(v, grid).tanh(), grid)
        return eddies + operators.to_faces(gain * operators.to_centres(v, grid).sin(), grid)

    les = ncl.LES(ncl.NavierStokes(grid, 0.1, ncl.ConstantFlux(1)), closure)

    def loss():
        with torch.enable_grad():
            value = ncl.advance(les, u, 2e-3).sin().sum()
            if order == 2:
                value = torch.autograd.grad(value, u, create_graph=True)[0].square().sum()
        return value

    with path():
        for tensor in (u, gain):
            exact, estimate = slopes(loss, [tensor])
            assert exact == pytest.approx(estimate, rel=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "rk4", "gradient": "checkpointed"},
        {"solver": "midpoint"},
        {"solver": "rk4_38", "gradient": "adjoint", "substeps": 4},
    ],
    ids=str,
)
def test_rollouts_match_finite_differences(settings, device):
    flow = ncl.NavierStokes(SLIT, 0.01, ncl.PressureGradient(1))
    u = noise(SLIT, device=device).requires_grad_()
    exact, estimate = slopes(
        lambda: ncl.rollout(flow, flow.project(u), [0, 5e-3], **settings)[:, 1].sin().sum(), [u]
    )
    assert exact == pytest.approx(estimate, rel=1e-6)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_function_transforms_agree_with_the_written_transposes():
    flow = ncl.NavierStokes(SLIT, 0.1, ncl.ConstantFlux(1))
    u, direction, weight = noise(SLIT).requires_grad_(), noise(SLIT), noise(SLIT)
    _, forward = torch.func.jvp(lambda v: ncl.advance(flow, v, 1e-3), (u.detach(),), (direction,))
    [backward] = torch.autograd.grad(ncl.advance(flow, u, 1e-3), u, weight)
    assert distance((forward * weight).sum(), (backward * direction).sum()) < 1e-12


def test_the_centred_gradient_counts_the_shear_at_the_walls():
    grid = channel((2, 64), (1.0, 2.0))
    u, y = 0 * noise(grid, batch=1), grid.points()[1]
    u[0, 0] = y * (2 - y)
    slope = operators.gradient(u, grid, centred=True)[0, 0, 1]
    assert (slope - (2 - 2 * y)).abs().max() < 0.005


@pytest.mark.parametrize("shape", [(6, 7), (6, 8, 6)], ids=str)
@kernels.reference_path()
def test_a_driven_channel_commutes_with_its_symmetries(shape):
    grid = channel(shape, (2.0, 2.0, 2.0))
    flow, u = ncl.NavierStokes(grid, 0.01, ncl.PressureGradient(3)), solenoidal(grid)
    assert (
        len(generators(ncl.NavierStokes(grid, 0)))
        == grid.dimension - 1
        == len(generators(ncl.NavierStokes(DUCT, 0))) + len(shape) - 2
    )
    for transform in generators(ncl.NavierStokes(grid, 0)):
        moved = ncl.advance(flow, transform(u), 1e-3, 3)
        assert distance(moved, transform(ncl.advance(flow, u, 1e-3, 3))) < 1e-13


@each_channel
def test_spectrum_sums_to_the_energy_and_counts_waves_along_the_walls(grid):
    u = solenoidal(grid)
    assert distance(ncl.spectrum(u, grid)[1].sum(1), inner(u, u, grid) / 2) < 1e-13
    wave = u.mean(2, keepdim=True)[..., :1] if grid.dimension == 3 else u.mean(2, keepdim=True)
    wave = (wave * (4 * math.pi * grid.points()[0] / grid.lengths[0]).cos()).expand_as(u)
    assert distance(ncl.spectrum(wave, grid)[1][:, 2], inner(wave, wave, grid) / 2) < 1e-13


def test_the_step_follows_the_cells_that_a_speed_crosses():
    grid = channel((4, 32), (40.0, 2.0), 2.5)
    flow, heights = ncl.NavierStokes(grid, 0), grid.heights.flatten()
    for row, height in [(0, heights[0]), (15, heights[15]), (30, heights[31])]:
        u = 0 * noise(grid)
        u[1, 1, 2, row] = -3
        assert flow.stable_step(flow.measure_speeds(u).tolist(), 1) == pytest.approx(height / 3)
    assert flow.stable_step([0, 3], 1) == pytest.approx(heights[0] / 3)


@each_channel
@kernels.reference_path()
def test_the_viscous_step_limit_is_sharp(grid):
    flow, u = ncl.NavierStokes(grid, 100.0), 1e-9 * solenoidal(grid)
    dt = flow.stable_step(flow.measure_speeds(u).tolist(), 1.2)
    stable, unstable = (ncl.advance(flow, u, size, 30).norm() for size in (dt, 1.2 * dt))
    assert stable < u.norm() < unstable


@pytest.mark.parametrize("cells", [64, 65])
def test_profiles_of_a_known_field(cells):
    grid = channel((48, cells, 4), (2 * math.pi, 2.0, 2 * math.pi))
    (x0, y0, _), (x1, y1, _), (_, _, z) = map(grid.points, grid.axes)
    u = 0 * noise(grid)
    u[:, 0] = y0 * (2 - y0) * (3 + x0.cos())
    u[0, 0] += 0.5 * y0 * (2 - y0)
    u[:, 1] = (math.pi * y1).sin() * -x1.cos() + y1 * (2 - y1) * x1.sin()
    u[:, 2] = 7 + y0 * z.sin()
    moments = plane_moments(u, grid)
    found = profiles(moments, ncl.NavierStokes(grid, 0))
    y = found["y"]
    truths = {
        "U": 3.25 * y * (2 - y),
        "u_rms": y * (2 - y) * (0.5 + 0.25**2) ** 0.5,
        "v_rms": torch.hypot((math.pi * y).sin(), y * (2 - y)) * 0.5**0.5,
        "w_rms": ((y**2 + (2 - y) ** 2) / 4).sqrt(),
        "uv": -y * (2 - y) * (math.pi * y).sin() / 2,
    }
    for name, truth in truths.items():
        assert distance(found[name], truth) < 0.015, name
    assert torch.allclose(y, grid.points()[1].flatten()[: len(y)])
    assert found["height"].sum() == pytest.approx(1)
    assert friction_reynolds(moments, grid, 0.01) == pytest.approx(650**0.5, rel=0.002)


@each_channel
def test_the_start_has_the_stated_bulk_velocity_and_noise(grid, device):
    options = {"bulk_velocity": 4, "noise": 0.2, "dtype": torch.float64}
    u = ncl.channel_start(grid, 1, device=device, **options).cpu()
    assert distance(u, ncl.channel_start(grid, 1, **options)) < 1e-13
    assert diagnostics.relative_divergence(u, grid) < 1e-14
    assert diagnostics.bulk_velocity(u, grid).item() == pytest.approx(4)
    ripples = u - ncl.channel_start(grid, 2, **{**options, "noise": 0})
    assert inner(ripples, ripples, grid).item() == pytest.approx(grid.dimension * 0.8**2)
    assert distance(u, ncl.channel_start(grid, 2, **options)) > 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ncl.Grid((4, 2), faces=[0, 0.3, 1]), "walls=True"),
        (lambda: ncl.Grid((4, 1), walls=True), "two cells"),
        (lambda: ncl.Grid((4, 2), walls=[0, 0.3, 1]), "True or False"),
        (lambda: ncl.Grid((4, 2), walls=True, faces=[0, 1]), "3 increasing"),
        (lambda: ncl.Grid((4, 2), 2, walls=True, faces=[-1, 0, 1]), "run from -1 to 1"),
        (lambda: ncl.Grid((4, 3), walls=True, faces=[0, 0.6, 0.4, 1]), "0.4 follows 0.6"),
        (lambda: ncl.Grid((4, 2), walls=True, faces=[0, math.nan, 1]), "nan follows"),
        (lambda: ncl.ConstantFlux(math.nan), "finite number"),
        (lambda: ncl.PressureGradient(torch.ones(())), "finite number"),
        (lambda: ncl.random_field(SLIT), "random_field needs a periodic box"),
        (lambda: ncl.channel_start(PLANE), "with walls"),
        (lambda: FILTERS["gaussian"](noise(SLIT), (6, 7), SLIT), "gaussian filter needs"),
        (lambda: FILTERS["spectral"](noise(SLIT), (6, 7), SLIT), "spectral filter needs"),
        (lambda: ncl.face_average(noise(SLIT), SLIT), "pass grid="),
        (lambda: ncl.face_average(noise(SLIT), channel((6, 2), (3, 0.7)), SLIT), "y = 0.35"),
        (lambda: ncl.face_average(noise(SLIT), PLANE, SLIT), "box and the walls"),
        (
            lambda: profiles(plane_moments(noise(SLIT), SLIT), ncl.NavierStokes(SLIT, 0)),
            "symmetric",
        ),
        (lambda: plane_moments(noise(PLANE), PLANE), "with walls"),
    ],
)
def test_what_cannot_work_is_refused_by_name(call, message):
    with pytest.raises(InputError, match=message):
        call()
