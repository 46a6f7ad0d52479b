"""The measures and the loss's terms, on fields whose values are known."""

import math
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
import torch
from support import noise

import ncl
from ncl import columns
from ncl.config.training import Posterior
from ncl.data.snapshots import Snapshots
from ncl.evaluation import metrics
from ncl.evaluation.assessment import Assessment
from ncl.evaluation.averaging import AveragingPeriod
from ncl.evaluation.measures.survival import survival_time
from ncl.learning.losses import posterior_loss

GRID = ncl.Grid((16, 16), 2 * math.pi)


def shear(*amplitudes):
    """The wave `sin(k y)` along x for k = 1, 2, ...; each holds the energy `amplitude^2 / 4`."""
    y = (torch.arange(16, dtype=torch.float64) + 0.5) * GRID.spacing[1]
    u = torch.zeros(1, 2, 16, 16, dtype=torch.float64)
    u[:, 0] = sum(size * torch.sin(k * y) for k, size in enumerate(amplitudes, 1))
    return u


def laplacian_rate(k):
    return (2 * math.sin(k * GRID.spacing[1] / 2) / GRID.spacing[1]) ** 2


class Steady:
    """An inviscid shear flow, which stays as it is."""

    flow = ncl.NavierStokes(GRID, 0)

    def __init__(self, u, times):
        self.u, self.times = u.expand(len(times), -1, -1, -1).numpy(), np.array(times)

    def __len__(self):
        return len(self.times)

    def __contains__(self, variable):
        return variable == "u"

    def read(self, variable, snapshots):
        return self.u[snapshots].copy()


def measured(closure, *trajectories, horizon=0.1, windows=2, until=None):
    data = Snapshots(trajectories, ["u"], torch.device("cpu"), torch.float64, math.inf)
    assessment = Assessment(closure, data.flow, "consistent", 4)
    assessment.add_forecasts(data, horizon, windows, until=until)
    return assessment.measure()


def test_the_measures_are_known_without_torch_as_their_files_declare_them():
    program = "import sys, ncl.columns as c; print('torch' in sys.modules, len(c.COLUMNS))"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    modules = (import_module(f"ncl.evaluation.measures.{p.stem}") for p in columns.MEASURE_FILES)
    declared = [m._replace(observer=None) for each in modules for m in each.MEASURES if m.column]
    assert printed.split() == ["False", str(len(declared))]
    assert set(columns.COLUMNS) == set(declared)
    assert len({measure.name for measure in declared}) == len(declared)


@pytest.mark.parametrize("overtone", [-0.3, 0, 0.5])
def test_the_derivative_skewness_of_a_steady_oblique_shear(overtone):
    """The slope `a cos s + b cos 2s` has the moments `(a^2 + b^2) / 2` and `3 a^2 b / 4`."""
    phases = [sum(GRID.points(component)).double() for component in (0, 1)]
    along, across = (s.sin() + overtone * (2 * s).sin() for s in phases)
    found = measured(None, Steady(torch.stack([along, -across])[None], [0, 0.1]))
    a, b = laplacian_rate(1) ** 0.5, overtone * laplacian_rate(2) ** 0.5
    skewness = 0.75 * a**2 * b / ((a**2 + b**2) / 2) ** 1.5
    assert found["derivative_skewness"] == pytest.approx(skewness, abs=1e-5)


@pytest.mark.parametrize(("rate", "lasts"), [(1, 2), (2, 1.1), (9, 0.2)])
def test_a_free_run_survives_equally_long_in_a_box_and_between_walls(rate, lasts):
    """Under the force `rate * u`, a shear's energy grows a hundredfold in `2.3 / rate`."""
    in_a_box = measured(lambda u: rate * u, Steady(shear(1), [0, 0.1, 0.2, 0.3, 0.4]), until=2)
    channel = ncl.NavierStokes(ncl.Grid((16, 16), 2 * math.pi, walls=True), 1e-9)
    assessment = Assessment(lambda u: rate * u, channel, "consistent", 4)
    assessment.add_profiles(shear(1), AveragingPeriod(0.1, 0, 2), 20, {})
    for found in (in_a_box, assessment.measure()):
        assert (found["free_survival_time"], found["free_duration"]) == pytest.approx((lasts, 2))


def test_backscatter_is_the_share_of_the_exchange_that_feeds_shells():
    found = measured(lambda u: shear(0.1, -0.6).expand_as(u), Steady(shear(2, 1), [0, 0.1]))
    assert found["transfer"][:4] == pytest.approx([0, 0.1, -0.3, 0])
    assert (found["energy_transfer"], found["backscatter"]) == pytest.approx((-0.2, 0.25))


@pytest.mark.parametrize("round_off", [0, 1e-7])
def test_the_spectrum_error_is_in_decades_over_the_occupied_shells(round_off):
    u = shear(2, 1) + round_off * Steady.flow.project(noise(GRID, batch=1))
    drag = lambda v: -0.5 * v - 30 * (v - v.roll(1, 2))  # noqa: E731
    found = measured(drag, Steady(u, np.linspace(0, 0.2, 4)))
    assert found["spectrum_error"] == pytest.approx(0.2 / math.log(10), rel=1e-4)


def test_the_symmetry_error_of_a_closure_that_prefers_an_axis():
    """It commutes with both reflections, and a swap turns its force at right angles."""
    along_x = torch.tensor([1.0, 0.0]).view(2, 1, 1)
    u = shear(1) + shear(1).transpose(2, 3).flip(1)
    assert metrics.symmetry_error(
        lambda v: along_x * v, u, ncl.NavierStokes(GRID, 0)
    ) == pytest.approx(2**0.5 / 3)
    assert metrics.symmetry_error(lambda v: v**3, u, ncl.NavierStokes(GRID, 0)) == 0


@pytest.mark.parametrize(
    "trajectories",
    [
        [np.arange(41) * 0.025],
        [np.float32(100 + np.arange(41) * 0.025).astype(float)],
        [np.r_[np.arange(20) * 0.01, 0.2 + np.arange(17) * 0.05]],
        [np.arange(41) * 0.025, np.arange(101) * 0.01],
    ],
    ids=["even", "single precision", "uneven", "two rates"],
)
def test_a_window_lasts_the_horizon_however_the_data_were_saved(trajectories):
    """Under a weak drag the error is the time itself, whose mean is half the horizon."""
    steady = [Steady(shear(1), times) for times in trajectories]
    found = measured(lambda u: -1e-3 * u, *steady, horizon=0.5, windows=2)
    assert found["window_times"][-1] == pytest.approx(0.5, abs=1e-4)
    assert 0.25 < 1e3 * found["error_first_window"] < 0.2751
    assert 0.25 < 1e3 * found["error_mean"] < 0.2751


@pytest.mark.parametrize("shape", [(64, 48), (16, 12, 20)])
def test_energy_transfer_does_not_depend_on_the_order_of_sums(device, shape):
    """`backscatter` is a ratio of its parts, so any rounding of a zero would show at full size."""
    grid = ncl.Grid(shape)
    u, force = (noise(grid, batch=8, device=device) for _ in range(2))
    assert not metrics.energy_transfer(u, torch.zeros_like(u), grid).any()
    assert np.array_equal(*(metrics.energy_transfer(u, force, grid) for _ in range(2)))


def test_survival_ends_at_the_first_failure_of_the_worst_trajectory():
    times, reference = np.tile(np.arange(5.0), (2, 1)), np.ones((2, 5))
    energy = np.array([[1, 1, 1, 1, np.nan], [1, 1, 2.1, 1, 1]])
    assert survival_time(times, reference, 2) == 4
    assert survival_time(times, energy, 2) == 1


def steady_loss(windows, **settings):
    intervals = torch.full((len(windows), windows.shape[1] - 1), 0.1, dtype=torch.float64)
    training = Posterior(substeps=1, **settings)
    return posterior_loss(Steady.flow, GRID, training, windows, intervals).item()


@pytest.mark.parametrize(
    ("weight", "term"),
    [
        ("energy_weight", (2 / 5 - 1) ** 2),
        ("enstrophy_weight", (3 / (4 + laplacian_rate(1) / laplacian_rate(2))) ** 2),
        # Of eight shells, one is off by a factor of 4, and the floor of the six empty ones by 2.5.
        ("spectrum_weight", (math.log(4) ** 2 + 6 * math.log(2.5) ** 2) / 8),
    ],
)
def test_each_weight_adds_its_own_term_to_the_loss(weight, term):
    window = torch.stack([shear(1, 1), shear(1, 2)], 1)
    assert steady_loss(window) == pytest.approx(1 / 5)
    assert steady_loss(window, **{weight: 3}) == pytest.approx(1 / 5 + 3 * term)


def test_the_continuity_weight_adds_the_jump_between_segments():
    segments = torch.cat([torch.stack([shear(a), shear(b)], 1) for a, b in ((1, 2), (2, 3))])
    loss = steady_loss(segments, unroll=2, segments=2, continuity_weight=3)
    assert loss == pytest.approx((1 / 4 + 1 / 9) / 2 + 3 / 4)


@pytest.mark.parametrize("held", [1, 7, 64])
def test_curves_have_every_time_of_every_trajectory_however_many_are_held(held, monkeypatch):
    monkeypatch.setattr("ncl.evaluation.assessment._MOST_TIMES_HELD", held)
    times = np.arange(20) * 0.01
    found = measured(lambda u: -u, Steady(shear(1), times), Steady(shear(0, 3), times))
    assert found["reference_energy"] == pytest.approx(np.full(20, (1 + 9) / 8))
    assert found["energy"] == pytest.approx((1 + 9) / 8 * np.exp(-2 * times))
    assert found["error"] == pytest.approx(1 - np.exp(-times))


def test_a_run_that_is_lost_takes_no_more_steps_and_gives_the_same_results(monkeypatch):
    calls, found = [], []

    def exploding(u):
        calls[-1] += 1
        return 1e3 * u**3

    for every in (4, 1000):
        monkeypatch.setattr("ncl.evaluation.run._ASK_IF_LOST_EVERY", every)
        calls.append(0)
        found.append(measured(exploding, Steady(shear(1), np.arange(60) * 0.01)))
    assert calls[0] < calls[1] / 2
    np.testing.assert_equal(*found)
