"""The report names a training that overfits or goes wrong, and no other."""

import numpy as np
import pytest

from ncl.report.trainings import training_cautions

STEPS = np.arange(2501)


def cautions(loss, error, seed, target=None):
    chance = np.random.default_rng(seed)
    validation = [(int(i), error[i] * chance.normal(1, 0.005)) for i in STEPS[::125]]
    history = {
        "losses": (loss[1:] * chance.lognormal(0, 0.3, 2500)).tolist(),
        "validation": validation,
        "best_iteration": min(validation, key=lambda pair: pair[1])[0],
        **{"stopped": None, "skipped": 0, "target": target, "constants": None},
    }
    return " ".join(training_cautions(history))


def falling(end, time):
    return end + (1 - end) * np.exp(-STEPS / time)


@pytest.mark.parametrize("seed", range(5))
def test_a_loss_that_falls_while_validation_rises_is_named(seed):
    error = np.where(STEPS < 125, 1, 0.8 + 0.29 * (STEPS - 125) / 2375)
    text = cautions(falling(0.036, 300), error, seed)
    assert text.startswith("overfits")
    assert "of 2,500" in text
    assert "ended at 1.0" in text or "ended at 1.1" in text
    assert not cautions(falling(0.036, 300), error, seed, target="dns")


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(
    ("loss", "error"),
    [
        (falling(0.01, 600), falling(0.1, 1200)),
        (falling(0.2, 100), falling(0.5, 100)),
        (falling(0.2, 100), np.where(STEPS < 1000, falling(0.5, 100), np.inf)),
        (1 + STEPS / 1000, np.where(STEPS < 125, 1, 0.5 + STEPS / 1000)),
    ],
    ids=["still learning", "converged", "blows up", "diverges"],
)
def test_no_other_training_is(loss, error, seed):
    assert "overfits" not in cautions(loss, error, seed)


@pytest.mark.parametrize(("errors", "is_named"), [([3, 2, 1], False), ([3, 1, 2], True)])
def test_a_fit_that_ends_at_the_top_of_its_range_is_named(errors, is_named):
    fit = {"constants": [0, 0.3, 0.28], "validation": list(enumerate(errors)), "losses": []}
    found = list(training_cautions({**fit, "stopped": None, "skipped": 0}))
    assert ["ended at 0.3, the largest" in text for text in found] == [True] * is_named


@pytest.mark.parametrize("kept", [0, 2])
@pytest.mark.parametrize(("stopped", "skipped"), [(None, 0), (None, 1), ("updates failed.", 1)])
def test_starting_weights_that_are_kept_are_named_whatever_else_happened(stopped, skipped, kept):
    history = {"losses": [1, 1], "validation": [(0, 1), (2, 0.5 if kept else np.inf)]}
    history |= {"target": None, "constants": None, "best_iteration": kept}
    found = list(training_cautions({**history, "stopped": stopped, "skipped": skipped}))
    assert len(found) == skipped + (not kept)
    assert any("keeps its starting weights" in text for text in found) == (not kept)
