"""The measures and the loss's terms, on fields whose values are known."""

import math

import numpy as np
import pytest
import torch
from support import noise

import ncl
from ncl.config.training import Posterior
from ncl.evaluation import metrics
from ncl.evaluation.scores import Evaluation
from ncl.evaluation.snapshots import Snapshots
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


def measured(closure, *trajectories, horizon=0.1, windows=2):
    data = Snapshots(trajectories, ["u"], torch.device("cpu"), torch.float64, math.inf)
    return Evaluation(closure, data, horizon, windows, 4, "consistent").measure()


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
    assert metrics.symmetry_error(lambda v: along_x * v, u, GRID) == pytest.approx(2**0.5 / 3)
    assert metrics.symmetry_error(lambda v: v**3, u, GRID) == 0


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
    assert metrics.survival_time(times, reference, reference) == 4
    assert metrics.survival_time(times, energy, reference) == 1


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
