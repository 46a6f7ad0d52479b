"""The pseudo-spectral DNS against exact solutions, the staggered scheme and its own reference."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ROUND_OFF, distance, each_dtype, forced_flow, noise, sample

import ncl
from ncl import kernels
from ncl.errors import InputError
from ncl.flows.forcings import Band, Linear
from ncl.flows.initial import taylor_green
from ncl.solver import diagnostics
from ncl.solver.filters import FILTERS
from ncl.solver.simulation import Simulation
from ncl.solver.spectral import SpectralStepper

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
PLANE = ncl.Grid((12, 7), (3.0, 1.7))
BOX = ncl.Grid((5, 7, 6), (1.0, 1.5, 0.7))
each_grid = pytest.mark.parametrize("grid", [PLANE, BOX], ids=["2d", "3d"])
FORCINGS = {
    "kolmogorov": lambda grid: ncl.Kolmogorov(1.5, 2, 0.1),
    "linear": lambda grid: Linear(grid, 0.3),
    "band": lambda grid: Band(grid, 0.7),
    "function": lambda grid: lambda u: torch.tanh(u.flip(1)),
    "timed": lambda grid: lambda u, t: torch.cos(90 * t) * torch.tanh(u.flip(1)),
}


def stepped(flow, u, dt, steps):
    stepper = SpectralStepper(flow, u)
    stepper.advance(dt, steps)
    return stepper


def run(simulation, span):
    simulation.field_after(span)
    return simulation


def refined(grid, ratio):
    return ncl.Grid([ratio * n for n in grid.shape], grid.lengths)


@each_dtype
def test_a_drifting_vortex_decays_exactly(dtype, device):
    grid, drift = ncl.Grid((12, 9), 2 * math.pi), (0.7, -0.4)

    def exact(t):
        (x0, y0), (x1, y1) = (
            [p - speed * t for p, speed in zip(grid.points(a), drift, strict=True)] for a in (0, 1)
        )
        vortex = torch.stack([x0.sin() * y0.cos(), -x1.cos() * y1.sin()])
        return (math.exp(-0.1 * t) * vortex + torch.tensor(drift).double().view(2, 1, 1))[None]

    stepper = stepped(ncl.NavierStokes(grid, 0.05), exact(0).to(device, dtype), 0.01, 30)
    assert distance(stepper.u, exact(0.3)) < max(1e-7, ROUND_OFF[dtype] / 10)


@each_grid
def test_the_staggered_tendency_converges_to_it(grid):
    coarse = SpectralStepper(forced_flow(grid), noise(grid, batch=1))
    errors = []
    for ratio in (4, 8):
        flow = forced_flow(refined(grid, ratio))
        u = coarse.velocity("none", flow.grid.shape)
        errors.append(distance(flow.project(flow.force(u)), SpectralStepper(flow, u).tendency()))
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.1)
    assert errors[1] < 0.05


@each_grid
def test_no_product_aliases(grid):
    """A finer grid gives the same tendency on the modes that this one keeps."""
    stepper, fine = SpectralStepper(forced_flow(grid), noise(grid)), refined(grid, 2)
    truth = SpectralStepper(forced_flow(fine), stepper.velocity("none", fine.shape))
    [both] = truth.filtered([("spectral", grid.shape)])
    assert distance(stepper.tendency(), SpectralStepper(stepper.flow, both[2:]).u) < 1e-12


@each_grid
@pytest.mark.parametrize("forcing", FORCINGS)
def test_steps_are_of_fourth_order(grid, forcing):
    flow, u = ncl.NavierStokes(grid, 0.02, FORCINGS[forcing](grid)), noise(grid, batch=1)
    first, second, third = (stepped(flow, u, 0.04 / n, n).u for n in (2, 4, 8))
    assert distance(first, second) / distance(second, third) == pytest.approx(16, rel=0.15)


@each_grid
def test_energy_changes_by_power_less_dissipation(grid):
    stepper = SpectralStepper(ncl.NavierStokes(grid, 0.02, Band(grid, 0.7)), noise(grid))
    change = (stepper.u * stepper.tendency()).sum(1).flatten(1).mean(1)
    assert distance(change, 0.7 - stepper.dissipation()) < 1e-12
    assert distance(stepper.energy(), diagnostics.energy(stepper.u)) < 1e-12
    assert distance(stepper.spectrum().sum(1), stepper.energy()) < 1e-12


@each_grid
def test_filters_are_the_limits_of_the_staggered_ones(grid):
    stepper = SpectralStepper(forced_flow(grid), noise(grid, batch=1))
    shape = (4, 5, 3)[: grid.dimension]
    fine = stepper.velocity("none", [15 * n for n in shape])
    for kind, staggered in FILTERS.items():
        tolerance = 0.02 if kind in ("face", "volume") else 1e-12
        assert distance(stepper.velocity(kind, shape), staggered(fine, shape)) < tolerance


@each_grid
@pytest.mark.parametrize("shape", [(4, 5, 3), (9, 2, 16), (20, 12, 7)], ids=str)
def test_face_averages_are_divergence_free_and_nest(grid, shape):
    stepper, shape = SpectralStepper(forced_flow(grid), noise(grid)), shape[: grid.dimension]
    coarse, fine = stepper.filtered([("face", shape), ("face", [2 * n for n in shape])])
    assert diagnostics.relative_divergence(coarse, ncl.Grid(shape, grid.lengths)).max() < 1e-13
    assert distance(FILTERS["face"](fine, shape), coarse) < 1e-13


@each_grid
@pytest.mark.parametrize("kind", ["none", *FILTERS])
def test_a_filtered_start_is_unfiltered(grid, kind):
    stepper = SpectralStepper(forced_flow(grid), noise(grid))
    again = SpectralStepper(stepper.flow, stepper.velocity(kind, grid.shape), kind)
    assert distance(again.state, stepper.state) < 1e-13


@each_grid
def test_built_in_forcings_equal_their_sampled_twins(grid):
    u, y = noise(grid), grid.points(0)[1]
    along_x = torch.eye(grid.dimension)[0].view(1, -1, *[1] * grid.dimension)
    sine = 1.5 * along_x * torch.sin(4 * math.pi * y / grid.lengths[1])
    twins = [
        (ncl.Kolmogorov(1.5, 2, 0.1), lambda u: sine - 0.1 * u),
        (Linear(grid, 0.3), lambda u: 0.3 * u),
        (ncl.PressureGradient(0.5), lambda u: 0.5 * along_x),
    ]
    for pair in twins:
        built_in, sampled = (stepped(ncl.NavierStokes(grid, 0.01, f), u, 1e-3, 2) for f in pair)
        assert distance(built_in.tendency(), sampled.tendency()) < 1e-9


def test_a_subclass_of_a_forcing_is_obeyed():
    class Doubled(Linear):
        def __call__(self, u):
            return 2 * self.rate * u

    u, forcings = noise(PLANE), (Doubled(PLANE, 1), Linear(PLANE, 2))
    tendencies = [SpectralStepper(ncl.NavierStokes(PLANE, 0, f), u).tendency() for f in forcings]
    assert distance(*tendencies) < 1e-12


@each_grid
def test_a_state_continues_bit_for_bit(grid, device):
    flow = ncl.NavierStokes(grid, 0.01, Band(grid, 0.7))
    stepper = stepped(flow, noise(grid, dtype=torch.float32, device=device), 2e-3, 4)
    stepper.measure_speeds(), stepper.tendency()
    resumed = stepped(flow, stepper.state, 3e-3, 4)
    stepper.advance(3e-3, 4)
    assert torch.equal(resumed.state, stepper.state)


@each_grid
def test_the_stable_step_is_stable_and_nearly_the_largest(grid):
    flow = ncl.NavierStokes(grid, 0)
    start = SpectralStepper(flow, 1 + 1e-4 * noise(grid, batch=1))
    limit, size = (
        start.stable_step(start.measure_speeds().tolist(), start.courant_limit),
        start.u.std(),
    )
    assert stepped(flow, start.state, limit, 20).u.std() < size
    assert stepped(flow, start.state, 1.1 * limit, 20).u.std() > 100 * size


def test_taylor_green_starts_as_published():
    grid = ncl.Grid((8, 10, 12), 2 * math.pi)
    flow = ncl.NavierStokes(grid, 1 / 1600)
    stepper = stepped(flow, taylor_green(grid, dtype=torch.float64), 0.01, 2)
    # The workshop's 512^3 run at t = 0.02.
    assert stepper.energy().item() == pytest.approx(0.124990625221, abs=1e-11)
    assert stepper.dissipation().item() * 800 == pytest.approx(0.374987498403, abs=1e-8)


@pytest.mark.gpu
@pytest.mark.slow
def test_taylor_green_follows_the_published_run():
    times, energies, rates, _ = np.loadtxt(sample("reference/spectral_Re1600_512.gdiag")).T
    grid = ncl.Grid((256, 256, 256), 2 * math.pi)
    flow, u = ncl.NavierStokes(grid, 1 / 1600), taylor_green(grid, device="cuda")
    simulation, peak = Simulation(flow, u, 0.9, scheme="spectral"), 0
    for time in 0.1 * np.arange(1, 151):
        stepper = run(simulation, 0.1).stepper
        assert stepper.energy().item() == pytest.approx(np.interp(time, times, energies), rel=0.005)
        peak = max(peak, stepper.dissipation().item())
    assert peak == pytest.approx(rates.max(), rel=0.02)


def test_bad_input_is_named():
    flow, u = forced_flow(PLANE), noise(PLANE)
    stepper = SpectralStepper(flow, u)
    faults = {
        "Raise the resolution": lambda: SpectralStepper(
            ncl.NavierStokes(PLANE, 0, ncl.Kolmogorov(1, 4, may_alias=True)), u
        ),
        "is not from the grid": lambda: SpectralStepper(
            forced_flow(refined(PLANE, 2)), stepper.state
        ),
        "has shape": lambda: SpectralStepper(flow, u[0]),
        "float32 or float64": lambda: SpectralStepper(flow, u.half()),
        "must be one of": lambda: stepper.velocity("box", (4, 4)),
        "cannot be filtered": lambda: stepper.velocity("face", (4, 4, 4)),
    }
    for message, fault in faults.items():
        with pytest.raises(InputError, match=message):
            fault()


@each_grid
@pytest.mark.parametrize(
    ("forcing", "dtype"),
    [("kolmogorov", torch.float64), ("band", torch.float32), ("timed", torch.float64)],
    ids=str,
)
def test_kernels_match_the_reference(grid, forcing, dtype, device):
    flow = ncl.NavierStokes(grid, 0.02, FORCINGS[forcing](grid))
    u = noise(grid, dtype=dtype, device=device)
    if kernels.path_name(u) != "triton":
        pytest.skip("needs a GPU, or Triton's interpreter")
    steps = 1 if INTERPRETED else 5
    fast = stepped(flow, u, 0.01, steps)
    with kernels.reference_path():
        truth = stepped(flow, u.cpu().double(), 0.01, steps)
    assert distance(fast.state, truth.state) < ROUND_OFF[dtype] / 10
    assert distance(fast.measure_speeds(), truth.measure_speeds()) < ROUND_OFF[dtype]
    assert distance(fast.tendency(), truth.tendency()) < ROUND_OFF[dtype]
    plane = torch.view_as_complex(fast.state)[..., 0].cpu().numpy()
    assert np.array_equal(plane, np.flip(plane, range(2, plane.ndim)).conj())


@pytest.mark.slow
@pytest.mark.skipif(INTERPRETED or torch.cuda.is_available(), reason="Triton runs directly")
def test_spectral_kernels_in_the_interpreter():
    pytest.importorskip("triton")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", __file__, "-k", "kernels_match and not cuda"],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("shape", [(684, 200), (64, 42, 86)], ids=str)
def test_large_grids_match_the_reference(shape, dtype):
    grid = ncl.Grid(shape, (3.0, 0.7, 1.3)[: len(shape)])
    flow, u = forced_flow(grid), noise(grid, batch=3, dtype=dtype, device="cuda")
    fast = stepped(flow, u, 1e-4, 6)
    with kernels.reference_path():
        truth = stepped(flow, u.double(), 1e-4, 6)
    assert distance(fast.state, truth.state) < ROUND_OFF[dtype] / 10


@pytest.mark.parametrize("forcing", ["kolmogorov", "band", "function"])
def test_a_simulation_follows_short_steps_and_resumes_bit_for_bit(forcing, device):
    flow = ncl.NavierStokes(PLANE, 0.02, FORCINGS[forcing](PLANE))
    u = 0.3 * noise(PLANE, batch=1, device=device)
    first = run(Simulation(flow, u, 0.9, scheme="spectral"), 0.5)
    assert distance(first.stepper.u, stepped(flow, u, 0.005, 100).u) < 0.01
    saved = torch.from_numpy(first.stepper.state.cpu().numpy().copy()).to(device)
    second = Simulation(flow, saved, 0.9, first.earlier_speeds, "spectral")
    assert torch.equal(run(first, 0.5).stepper.state, run(second, 0.5).stepper.state)
