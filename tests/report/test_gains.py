"""A closure's gain over a ladder, and its interval."""

import math

import numpy as np
import pytest

from ncl.report import gains
from ncl.report.gains import gain
from ncl.report.study import Replicates


def run(errors, seconds):
    errors, seconds = np.atleast_1d(errors), np.atleast_1d(seconds)
    return {
        "error_mean": errors.mean(),
        "error_samples": errors.tolist(),
        "seconds_per_time_unit": np.median(seconds),
        "cost_samples": seconds.tolist(),
    }


def steady(error, seconds):
    """A run whose three trajectories all but agree."""
    return run(error * np.array([0.999, 1, 1.001]), [seconds] * 5)


LADDER = [steady(0.1, 1), steady(0.01, 10)]


def test_the_gain_is_exact_on_a_ladder_that_follows_a_power_law():
    found = gain(
        Replicates([run(0.03, 2)]), [run(error, error**-1.5) for error in (0.1, 0.01, 0.001)]
    )
    assert found[:2] == (pytest.approx(0.03**-1.5 / 2), "")


def test_a_rung_that_is_both_dearer_and_worse_does_not_flatter_a_closure():
    closure, useless = Replicates([steady(0.03, 1)]), [steady(0.03, 50), run(math.inf, 0.1)]
    assert gain(closure, LADDER + useless).value == gain(closure, LADDER).value
    assert gain(Replicates([run(math.inf, 1)]), LADDER) is None


@pytest.mark.parametrize(
    ("closure", "verdict"),
    [
        (steady(0.001, 2), "is cheaper than it (gain at least 5, from 3."),
        (steady(0.001, 20), "cannot be judged against it (gain at least 0.5, from 0.3"),
        (steady(0.5, 2), "is dearer than it (gain at most 0.5, from 0 to 0.6"),
        (steady(0.5, 0.5), "cannot be judged against it (gain at most 2, from 0 to 2."),
        (steady(0.02, 2.5), "is cheaper than it (gain 2, from 1."),
        (steady(0.02, 4.8), "cannot be judged against it (gain 1.04, from 0.8"),
        (run([0.01, 0.02, 0.03], [2.5] * 5), "cannot be judged against it (gain 2, "),
        (run([0.02, 0.0201, 0.0199], [1, 2, 2.5, 4, 9]), "cannot be judged against it (gain 2, "),
    ],
)
def test_a_win_or_a_loss_is_claimed_only_beyond_the_interval(closure, verdict):
    assert gain(Replicates([closure]), LADDER).compared_with("it").startswith(verdict)


def test_one_trajectory_gives_no_interval():
    found = gain(Replicates([run(0.02, [1, 1.1])]), [run(0.1, [1, 1.1]), run(0.01, [10, 11])])
    assert np.isnan([found.low, found.high]).all()
    assert found.compared_with("it").startswith("cannot be judged")


@pytest.mark.parametrize(
    ("seeds", "samples", "is_paired"), [(1, 2, True), (3, 4, True), (1, 4, False), (3, 2, False)]
)
def test_the_interval_covers_the_true_gain(seeds, samples, is_paired, monkeypatch):
    """The ladder has a kink, and its cost goes as the error to the power -3 or -4."""
    monkeypatch.setattr(gains, "_DRAWS", 280)
    chance, truths = np.random.default_rng(0), [(0.6, 1), (0.3, 8), (0.15, 128), (0.05, 3456)]

    def measured(error, seconds, hardness):
        step, rounds = chance.normal(0, 0.1), chance.normal(0, 0.05, 5)
        errors = error * (1 + hardness + chance.normal(0, 0.03, samples))
        return run(errors, seconds * np.exp(step + rounds))

    truth, covered = gain(Replicates([run(0.28, 5)]), [run(*pair) for pair in truths]).value, []
    for _ in range(200):
        hardness = chance.normal(0, 0.1, samples) if is_paired else 0
        luck = chance.normal(0, 0.04, seeds) if seeds > 1 else [0]
        closure = Replicates([measured(0.28 * (1 + each), 5, hardness) for each in luck])
        found = gain(closure, [measured(*pair, hardness) for pair in truths], is_paired)
        covered.append(found.low <= truth <= found.high)
    assert 0.9 <= np.mean(covered) <= 0.99
