"""Every kind of 95% interval covers a known truth 90% to 99% of the time, or is not given."""

import math

import numpy as np
import pytest
import torch
from scipy import signal, stats
from test_channel_statistics import FLOW, moments

import ncl
from ncl.data.snapshots import Snapshots
from ncl.evaluation import channel
from ncl.evaluation.assessment import Assessment
from ncl.evaluation.references import Reference
from ncl.evaluation.sampling import jackknife, memory
from ncl.evaluation.statistics import correlation_time
from ncl.report import channels, curve_errors, intervals, statistics
from ncl.report.study import Replicates


def coverage(means, margins, truth):
    given = np.isfinite(margins)
    assert given.mean() > 0.25
    return (np.abs(np.subtract(means, truth)) <= margins)[given].mean()


def test_with_one_seed_the_interval_is_students():
    values = np.random.default_rng(0).normal(size=7)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert intervals.estimate([values]) == pytest.approx(((low + high) / 2, (high - low) / 2))


@pytest.mark.parametrize("samples", [[[1.0]], [[1.0], [2.0], [4.0]], [[3.0, 3.0]]])
def test_one_trajectory_gives_no_interval_even_twice_or_with_many_seeds(samples):
    assert math.isnan(intervals.estimate(samples).margin)


def crossed(chance, seeds, trajectories, sizes):
    """What a seed adds, what a trajectory adds, and what each pair of them does."""
    shapes = (seeds, 1), (1, trajectories), (seeds, trajectories)
    pairs = zip(sizes, shapes, strict=True)
    return sum(size * chance.normal(size=(*shape, 4000)) for size, shape in pairs)


@pytest.mark.parametrize(("seeds", "trajectories"), [(2, 2), (2, 16), (3, 4), (8, 8)])
@pytest.mark.parametrize("sizes", [(1, 0.1, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1), (1, 0.3, 0.3)])
def test_means_and_leads_over_seeds_and_trajectories(seeds, trajectories, sizes):
    chance = np.random.default_rng(0)
    first, second = (crossed(chance, seeds, trajectories, sizes) for _ in range(2))
    shared = 10 * chance.normal(size=(trajectories, 4000))
    assert 0.9 < coverage(*intervals.estimate(first), 0) < 0.99
    assert 0.9 < coverage(*intervals.paired_difference(first + shared, second + shared), 0) < 0.99


@pytest.mark.parametrize(("ours", "theirs", "ratio"), [(2, 8, 3), (3, 3, 1), (8, 4, 0.3)])
def test_leads_over_unpaired_samples(ours, theirs, ratio):
    chance = np.random.default_rng(0)
    first, second = ratio * chance.normal(size=(ours, 4000)), chance.normal(size=(theirs, 4000))
    assert 0.9 < coverage(*intervals.unpaired_difference(first, second), 0) < 0.99


class Held:
    def __init__(self, u, flow):
        self.u, self.flow, self.times = u, flow, 0.02 * np.arange(len(u))

    def __len__(self):
        return len(self.u)

    def __contains__(self, variable):
        return variable == "u"

    def read(self, variable, snapshots):
        return self.u[snapshots]


@pytest.fixture(scope="module")
def ensemble():
    """An LES beside so many trajectories of forced turbulence that their means are the truth."""
    fine, coarse = (
        ncl.NavierStokes(ncl.Grid((n, n)), 3e-3, ncl.Kolmogorov(5, 2)) for n in (24, 12)
    )
    u = torch.cat([ncl.random_field(fine.grid, peak_wavenumber=4, seed=s) for s in range(300)])
    saved = [ncl.face_average(u := ncl.advance(fine, u, 0.005, 4), (12, 12)) for _ in range(25)]
    held = [Held(fields, coarse) for fields in torch.stack(saved, 1).numpy()]
    data = Snapshots(held, ["u"], torch.device("cpu"), torch.float32, math.inf)
    assessment = Assessment(None, data.flow, "consistent", 3)
    assessment.add_forecasts(data, 0.1, 4)
    return assessment.measure()


@pytest.mark.parametrize("count", [2, 4, 12])
def test_every_statistic_of_a_turbulent_flow(ensemble, count):
    chosen = np.random.default_rng(count).integers(300, size=(count, 600))
    errors = np.array(ensemble["error_samples"])
    assert errors.mean() == pytest.approx(ensemble["error_mean"])
    measures = {
        "error_mean": errors,
        "dissipation_error": curve_errors._dissipation_errors(ensemble),
    }
    for side in ("samples", "reference_samples"):
        measures |= {(side, name): np.array(rows) for name, rows in ensemble[side].items()}
    for name, values in measures.items():
        found = statistics._estimate(name[1], [values[chosen]])
        assert 0.9 < coverage(*found, values.mean(0)) < 0.99, name


@pytest.mark.parametrize("count", [2, 4, 12])
def test_the_correlation_time_of_a_turbulent_flow(ensemble, count):
    times = np.array(ensemble["sample_axes"]["correlation"])
    curves, means, margins = np.array(ensemble["samples"]["correlation"]), [], []

    def crossing(trajectories):
        return correlation_time(times, curves[trajectories].mean(0))

    assert ensemble["correlation_time_samples"] == pytest.approx(jackknife(crossing, 300))
    for chosen in np.random.default_rng(count).integers(300, size=(400, count)):
        samples = jackknife(lambda kept, chosen=chosen: crossing(chosen[kept]), count)
        means.append(crossing(chosen))
        margins.append(
            Replicates([{"correlation_time_samples": samples}]).margin("correlation_time")
        )
    assert 0.9 < coverage(means, np.array(margins), ensemble["correlation_time"]) < 0.99


def remembering(chance, length, count, steps):
    """`(time, count)` values of unit variance, whose correlation falls by e in so many steps."""
    keep = math.exp(-1 / steps)
    noise = chance.normal(size=(length + 8 * math.ceil(steps), count))
    return signal.lfilter([math.sqrt(1 - keep**2)], [1, -keep], noise, axis=0)[-length:]


def test_the_memory_of_a_series_is_twice_its_time_of_decay():
    assert memory(remembering(np.random.default_rng(0), 20000, 4, 10)) == pytest.approx(20, rel=0.1)


# The synthetic channel has a friction velocity of sqrt(0.1), and a half height of 1.
TURNOVER = 0.1**-0.5
TARGET = Reference(0.1**0.5 / 0.01, {"U": ([0, 1], [0, 11 / 0.1**0.5])})


@pytest.mark.parametrize(("turnovers", "remembered"), [(4.5, 1), (20, 1), (50, 4)])
def test_the_scalars_the_profiles_and_the_leads_of_channels(turnovers, remembered):
    series = remembering(np.random.default_rng(1), 64, 240, 64 * remembered / turnovers)
    scales = torch.from_numpy(1 + 0.01 * series).T
    runs = [channel.statistics(moments(scale), FLOW, turnovers * TURNOVER) for scale in scales]
    truth = channel.statistics(moments(torch.ones(8)), FLOW, 1)
    for name in ("friction_reynolds", "U"):
        margins = np.array([channels.margin_of(run, name) for run in runs])
        assert 0.9 < coverage([run[name] for run in runs], margins, truth[name]) < 0.99, name
    samples = [TARGET.error_samples(run, FLOW) for run in runs]
    leads = [
        intervals.unpaired_difference(samples[index], samples[index - shift])
        for index in range(len(runs))
        for shift in (1, 2, 3, 4)
    ]
    assert 0.9 < coverage(*np.transpose(leads), 0) < 0.99


def test_a_short_channel_run_has_no_sampling_errors_but_two_such_runs_have():
    first, second = (moments(1 + 0.01 * torch.randn(32)) for _ in range(2))
    alone = channel.statistics(first, FLOW, 3 * TURNOVER)
    both = channel.statistics(torch.cat([first, second], 1), FLOW, 3 * TURNOVER)
    assert math.isnan(alone["sampling_errors"]["friction_reynolds"])
    assert math.isnan(channels.margin_of(alone, "friction_reynolds"))
    gap = np.ptp(both["samples"]["friction_reynolds"])
    assert both["sampling_errors"]["friction_reynolds"] == pytest.approx(gap / 2)
