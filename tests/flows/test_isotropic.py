"""The forcings, starts and measures of isotropic turbulence."""

import math

import numpy as np
import pytest
import torch
from support import distance, noise, slopes

import ncl
from ncl.errors import InputError
from ncl.evaluation import turbulence
from ncl.flows.forcings import Band, Linear
from ncl.flows.initial import from_spectrum, taylor_green
from ncl.kernels.graphs import Graphed
from ncl.solver import diagnostics
from ncl.solver.filters import FILTERS
from ncl.solver.spectral import SpectralStepper

PLANE = ncl.Grid((16, 11), (3.0, 1.7))
BOX = ncl.Grid((10, 12, 9), (1.0, 1.5, 0.9))
each_grid = pytest.mark.parametrize("grid", [PLANE, BOX], ids=["2d", "3d"])
TABLE = {"wavenumbers": [1, 100], "energies": [1, 1e-4], "dtype": torch.float64}


@each_grid
def test_a_band_forces_its_shells_alone_and_each_member_apart(grid):
    band, u = Band(grid, 0.7, lowest=2, highest=3), noise(grid)
    force = band(u)
    gains = diagnostics.spectrum(force, grid)[1] / diagnostics.spectrum(u, grid)[1]
    assert distance(gains[:, 2], gains[:, 3]) < 1e-12
    assert gains[:, [0, 1, 4, 5]].max() < 1e-25 < gains[:, 2].min()
    assert distance(band(u[1:]), force[1:]) < 1e-12
    assert not band(torch.zeros_like(u)).any()


@each_grid
def test_forcing_a_face_average_is_averaging_the_force(grid):
    u, band = noise(grid), Band(grid, 0.7)
    forced, free = (SpectralStepper(ncl.NavierStokes(grid, 0, f), u) for f in (band, None))
    for shape in (grid.shape, [2 * n for n in grid.shape]):
        [with_force], [without] = (s.filtered([("face", shape)]) for s in (forced, free))
        coarse = Band(ncl.Grid(shape, grid.lengths), 0.7)
        assert distance(coarse(without[:2]), (with_force - without)[2:]) < 1e-11


def test_a_band_gives_a_staggered_flow_its_power():
    grid = ncl.Grid((32, 32, 32), 2 * math.pi)
    u = from_spectrum(grid, **TABLE)
    assert 0.99 * 0.7 < (u * Band(grid, 0.7)(u)).sum(1).mean() < 0.7


@pytest.mark.parametrize("forcing", [Band(BOX, 0.7), Linear(BOX, 0.3)], ids=["band", "linear"])
def test_forcings_have_gradients(forcing, device):
    u, weight = noise(BOX, device=device).requires_grad_(), noise(BOX, device=device)
    exact, estimate = slopes(lambda: (forcing(u) * weight).sum(), [u])
    assert exact == pytest.approx(estimate, rel=1e-6)


@pytest.mark.gpu
def test_a_band_runs_in_a_graph():
    band = Band(BOX, 0.7)
    graphed = Graphed(band, torch.device("cuda"))
    for _ in range(4):
        u = noise(BOX)
        assert distance(graphed(u.cuda()), band(u)) < 1e-12
    assert graphed.captured


@each_grid
def test_taylor_green_follows_its_formula(grid):
    def factors(component):
        places = zip(grid.points(component), grid.lengths, strict=True)
        return [2 * math.pi * x / side for x, side in places]

    u = taylor_green(grid, 3, dtype=torch.float64)[0]
    (x, y, *z), (p, q, *r) = factors(0), factors(1)
    assert distance(u[0], x.sin() * y.cos() * (z[0].cos() if z else 1)) < 1e-14
    assert distance(u[1], -p.cos() * q.sin() * (r[0].cos() if r else 1)) < 1e-14
    assert not u[2:].any()


@each_grid
def test_a_start_has_the_tabulated_spectrum(grid, device):
    u, unit = from_spectrum(grid, [4, 1], **TABLE, device=device), 2 * math.pi / max(grid.lengths)
    shells, spectrum = diagnostics.spectrum(u, grid)
    assert distance(spectrum[0, 1:6], unit / (unit * shells[1:6]) ** 2) < 1e-12
    assert spectrum[0, 0] < 1e-28
    assert diagnostics.relative_divergence(u, grid) < 1e-13
    assert distance(u, from_spectrum(grid, [4, 1], **TABLE)) < 1e-12
    assert distance(u, from_spectrum(grid, [4, 2], **TABLE)) > 0.5


@each_grid
def test_a_start_has_the_same_large_scales_on_every_grid(grid):
    grids = [ncl.Grid([ratio * n for n in grid.shape], grid.lengths) for ratio in (2, 3)]
    starts = [FILTERS["spectral"](from_spectrum(g, **TABLE), grid.shape) for g in grids]
    assert distance(*starts) < 0.02


def test_a_table_is_extended_by_the_fourth_power_and_by_zero():
    grid = ncl.Grid((16, 16), 2 * math.pi)
    u = from_spectrum(grid, wavenumbers=[2, 4], energies=[1, 1], dtype=torch.float64)
    spectrum = diagnostics.spectrum(u, grid)[1][0, :7]
    assert spectrum.tolist() == pytest.approx([0, 1 / 16, 1, 1, 1, 0, 0])


@pytest.mark.parametrize("shape", [(48, 48), (20, 20, 20)], ids=["2d", "3d"])
def test_measures_follow_their_definitions(shape):
    grid, viscosity = ncl.Grid(shape, 3.0), 0.01
    u = from_spectrum(grid, wavenumbers=[1, 100], energies=[1, 1], dtype=torch.float64)
    stepper = SpectralStepper(ncl.NavierStokes(grid, viscosity), u)
    spectrum, u = stepper.spectrum()[0].numpy(), stepper.u[0].numpy()
    k = np.ix_(*[2 * np.pi * np.fft.fftfreq(shape[0], grid.spacing[0])] * len(shape))

    def slope(field, axis):
        return np.fft.ifftn(1j * k[axis] * np.fft.fftn(field)).real

    def mean_square_gradient(fields):
        return sum(np.mean(slope(field, axis) ** 2) for field in fields for axis in grid.axes)

    rate, known = viscosity * mean_square_gradient(u), (spectrum, grid.lengths, viscosity)
    assert turbulence.dissipation(*known) == pytest.approx(rate, rel=0.003)
    along = np.sqrt(np.mean([slope(u[axis], axis) ** 2 for axis in grid.axes]))
    reynolds = np.mean(u**2) / along / viscosity
    assert turbulence.taylor_reynolds(*known) == pytest.approx(reynolds, rel=0.03)
    eta = (viscosity**3 / rate) ** (1 / 4)
    if len(shape) == 2:
        slopes_of_u = [slope(field, axis) for field in u for axis in grid.axes]
        eta = (viscosity**2 / mean_square_gradient(slopes_of_u)) ** (1 / 6)
    assert turbulence.k_max_eta(*known, 9) == pytest.approx(6 * np.pi * eta, rel=0.01)
    assert turbulence.tail_share(np.ones(5), 4) == pytest.approx(25 / 30)


def test_bad_settings_are_named():
    faults = {
        "does not hold shell 8": lambda: Band(PLANE, 1, highest=8),
        "lowest <= highest": lambda: Band(PLANE, 1, 3, 2),
        "power must be": lambda: Band(PLANE, -1),
        "rate must be": lambda: Linear(PLANE, math.nan),
        "one energy for each": lambda: from_spectrum(BOX, wavenumbers=[1, 2], energies=[1]),
        "must increase": lambda: from_spectrum(BOX, wavenumbers=[2, 1], energies=[1, 1]),
        "rows of zeros": lambda: from_spectrum(BOX, wavenumbers=[1, 2], energies=[1, 0]),
        "units of the box": lambda: from_spectrum(BOX, wavenumbers=[1, 2], energies=[1, 1]),
    }
    for message, fault in faults.items():
        with pytest.raises(InputError, match=message):
            fault()
