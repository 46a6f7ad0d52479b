"""The solver against independent truth: a peer, analytic solutions and identities."""

import math
import subprocess
import sys
from functools import partial
from itertools import pairwise

import h5py
import numpy as np
import pytest
import torch
from support import BOX, PLANE, ROOT, distance, each_grid, forced_flow, noise, sample, solenoidal

import ncl
from ncl import kernels
from ncl.errors import InputError
from ncl.solver import diagnostics
from ncl.solver.simulation import Simulation
from ncl.solver.symmetry import generators


@each_grid
def test_agrees_with_jax_cfd(grid):
    peer = pytest.importorskip("benchmarks.peer")
    flow, u = forced_flow(grid), solenoidal(grid, batch=1)
    with peer.jax.enable_x64(True):
        run = peer.jax.jit(peer.repeated(peer.make_step(flow, 4e-3), 20))
        truth = torch.tensor(np.array(run(tuple(u[0].numpy()))))[None]
    assert distance(u, truth) > 0.1
    assert distance(ncl.advance(flow, u, 4e-3, 20), truth) < 1e-11
    with kernels.reference_path():
        assert distance(ncl.advance(flow, u, 4e-3, 20), truth) < 1e-11


def face_coordinates(grid, component):
    lines = [
        (torch.arange(n, dtype=torch.float64) + (1 if axis == component else 0.5)) * h
        for axis, (n, h) in enumerate(zip(grid.shape, grid.spacing, strict=True))
    ]
    return torch.meshgrid(*lines, indexing="ij")


def drifting_vortices(grid, viscosity, time):
    """Taylor-Green vortices carried by a uniform flow: an exact solution."""
    a, b = (2 * math.pi / side for side in grid.lengths)
    decay = math.exp(-viscosity * (a**2 + b**2) * time)
    (x0, y0), (x1, y1) = (
        (x - 0.7 * time, y + 0.4 * time) for x, y in map(face_coordinates, [grid] * 2, (0, 1))
    )
    along_x = 0.7 + decay * (a * x0).sin() * (b * y0).cos()
    return torch.stack([along_x, -0.4 - decay * a / b * (a * x1).cos() * (b * y1).sin()])[None]


def orders(errors):
    return [math.log2(coarse / fine) for coarse, fine in pairwise(errors)]


def test_second_order_in_space():
    errors = []
    for n in (8, 16, 32):
        flow = ncl.NavierStokes(ncl.Grid((3 * n, 2 * n), (2.0, 1.0)), 0.01)
        result = ncl.advance(flow, drifting_vortices(flow.grid, 0.01, 0), 1e-3, 200)
        errors.append(distance(result, drifting_vortices(flow.grid, 0.01, 0.2)))
    assert orders(errors) == pytest.approx([2, 2], abs=0.05)


@each_grid
@pytest.mark.parametrize(("method", "order"), [("wray", 3), ("rk4", 4)])
def test_order_in_time(grid, method, order):
    flow, u = forced_flow(grid), solenoidal(grid)
    truth, *results = (ncl.advance(flow, u, 0.04 / n, n, method=method) for n in (256, 8, 16, 32))
    assert orders([distance(r, truth) for r in results]) == pytest.approx([order] * 2, abs=0.1)


@each_grid
def test_energy_is_conserved_without_viscosity(grid):
    flow, u = ncl.NavierStokes(grid, 0), solenoidal(grid)
    force = flow.force(u)
    assert abs((u * force).sum()) < 1e-14 * u.norm() * force.norm()
    later = ncl.advance(flow, u, 1e-4, 500)
    assert distance(later, u) > 0.1
    assert distance(diagnostics.energy(later), diagnostics.energy(u)) < 1e-8


@pytest.mark.parametrize("shape", [(6, 32), (4, 32, 5)])
def test_laminar_kolmogorov_flow(shape):
    grid = ncl.Grid(shape, (3.0, 2.0, 1.5)[: len(shape)])
    flow = ncl.NavierStokes(grid, 0.1, ncl.Kolmogorov(amplitude=0.3, wavenumber=2, drag=0.5))
    rest = torch.zeros(1, len(shape), *shape, dtype=torch.float64)
    k, h = 2 * math.pi * 2 / 2.0, grid.spacing[1]
    profile = rest.clone()
    profile[0, 0] = 0.3 * (k * face_coordinates(grid, 0)[1]).sin()
    steady = ncl.advance(flow, rest, 0.01, 700)
    assert distance(steady, profile / (0.5 + 0.1 * (2 * math.sin(k * h / 2) / h) ** 2)) < 1e-11
    assert distance(steady, profile / (0.5 + 0.1 * k**2)) < 0.015


def test_force_and_commutator_give_the_time_derivative_of_the_julia_data():
    flow = ncl.NavierStokes(ncl.Grid((16, 16)), 1e-3)
    with h5py.File(sample("ins_filtered_16.jld2")) as file:
        for reference in file["data_test"][()]:
            record = file[reference][()]
            u, c = (torch.tensor(file[record[k]][..., 1:-1, 1:-1]).double().mT for k in "uc")
            stencil = enumerate([-1, 9, -45, 0, 45, -9, 1])
            derivative = sum(w * u[i : len(u) - 6 + i] for i, w in stencil) / (60 * 0.005)
            resolved = flow.project(flow.force(u))
            assert distance((resolved + c)[3:-3], derivative) < 1e-3
            assert distance(resolved[3:-3], derivative) > 0.5


@each_grid
def test_projection_is_orthogonal_and_removes_the_divergence(grid, device):
    flow, u = forced_flow(grid), noise(grid, device=device)
    projected = flow.project(u)
    assert diagnostics.relative_divergence(projected, grid).max() < 1e-14
    assert abs((projected * (u - projected)).sum()) < 1e-11


@pytest.mark.parametrize("grid", [PLANE, BOX, ncl.Grid((7, 9)), ncl.Grid((4, 4, 5))], ids=str)
def test_spectrum_sums_to_the_energy(grid, device):
    u = noise(grid, device=device) + 1
    wavenumbers, energy = ncl.spectrum(u, grid)
    assert energy.shape == (2, len(wavenumbers))
    assert distance(energy.sum(1), u.square().sum(1).flatten(1).mean(1) / 2) < 1e-13


def test_a_wave_falls_in_its_own_shell():
    grid = ncl.Grid((16, 24), (2.0, 1.0))
    u = torch.zeros(1, 2, 16, 24, dtype=torch.float64)
    u[0, 0] = (2 * math.pi * 3 * face_coordinates(grid, 0)[1]).sin()
    wavenumbers, energy = ncl.spectrum(u, grid)
    assert wavenumbers[energy.argmax()] == 6
    assert energy.max() == pytest.approx(0.25)


@each_grid
def test_initial_field_is_divergence_free_with_the_stated_energy(grid):
    u = ncl.random_field(grid, peak_wavenumber=3, energy=1.6, dtype=torch.float64)
    assert diagnostics.energy(u).item() == pytest.approx(1.6)
    assert diagnostics.relative_divergence(u, grid) < 1e-14


def test_initial_spectrum_and_its_independence_of_the_grid():
    grid = ncl.Grid((96, 96))
    u = ncl.random_field(grid, peak_wavenumber=10, seed=3)
    modes = torch.fft.fft2(u[0]).abs().square().sum(0)
    expected = 4**4 * math.exp(-2 * math.pi * 0.16) / (10**4 * math.exp(-2 * math.pi))
    assert modes[0, 4] / modes[6, 8] == pytest.approx(expected, rel=1e-3)
    finer = ncl.random_field(ncl.Grid((192, 192)), peak_wavenumber=10, seed=3)
    assert distance(ncl.face_average(finer, grid.shape), u) < 0.01


@pytest.mark.parametrize("grid", [PLANE, ncl.Grid((6, 6, 6))], ids=str)
def test_unforced_flow_commutes_with_the_grid_symmetries(grid):
    flow, u = ncl.NavierStokes(grid, 0.01), solenoidal(grid)
    for transform in generators(ncl.NavierStokes(grid, 0)):
        moved = ncl.advance(flow, transform(u), 1e-3, 3)
        assert distance(moved, transform(ncl.advance(flow, u, 1e-3, 3))) < 1e-13


@each_grid
def test_the_step_limit_holds_where_diffusion_rules(grid):
    cube = ncl.Grid(grid.shape, grid.shape)
    flow, u = ncl.NavierStokes(cube, 100.0), solenoidal(cube)
    later = ncl.advance(flow, u, flow.stable_step([1.0] * grid.dimension, 1.0), 50)
    assert later.norm() < u.norm()


def test_simulation_lands_exactly_on_its_end(device):
    flow, u = forced_flow(PLANE), solenoidal(PLANE, batch=1, device=device)
    simulation, remaining, blocks = Simulation(flow, u.clone(), cfl=0.02), 0.0731, 0
    while remaining != 0:
        remaining, blocks = simulation.advance(remaining)[0], blocks + 1
    assert blocks > 2
    assert distance(simulation.stepper.u, ncl.advance(flow, u, 0.0731 / 400, 400)) < 1e-7


def test_simulation_finds_the_top_speed_of_each_component(device):
    u = solenoidal(PLANE, batch=1, device=device)
    u[0, 0, -1, -1], u[0, 1, 1, 0] = -70, 90
    assert Simulation(forced_flow(PLANE), u, cfl=0.9).earlier_speeds == [70, 90]


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_simulation_stops_at_one_value_that_is_not_finite(device, value):
    u = solenoidal(PLANE, batch=1, device=device)
    u[0, 1, 2, 3] = value
    with pytest.raises(InputError, match="blown up"):
        Simulation(forced_flow(PLANE), u, cfl=0.9).advance(1.0)


def test_advance_leaves_its_input_intact(device):
    u = solenoidal(PLANE, device=device)
    before = u.clone()
    ncl.advance(forced_flow(PLANE), u, 1e-3, 2)
    assert torch.equal(u, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ncl.Grid((8,)), "two or three"),
        (lambda: ncl.Grid((8, 8), (1, 2, 3)), "per axis"),
        (lambda: ncl.NavierStokes(PLANE, -1), "viscosity"),
        (lambda: forced_flow(PLANE).force(torch.zeros(2, 24, 10)), r"\(batch, 2, 24, 10\)"),
        *[
            (partial(ncl.random_field, PLANE, **{name: value}), f"{name} must be finite")
            for name in ("energy", "peak_wavenumber")
            for value in (math.nan, math.inf, -1)
        ],
        (lambda: ncl.face_average(noise(PLANE), (5, 5)), "does not divide"),
        (lambda: ncl.advance(forced_flow(PLANE), noise(PLANE), 1, method="rk9"), "wray, rk4"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_importing_the_package_and_planning_do_not_import_torch():
    code = "import sys, ncl, ncl.cli, ncl.pipeline.rules; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
