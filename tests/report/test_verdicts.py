"""The report claims no more than its data show."""

import math

import numpy as np
import pytest

import ncl
from ncl.evaluation.assessment import Assessment
from ncl.report import statistics
from ncl.report.channels import Channel
from ncl.report.study import Ranking, Replicates
from ncl.report.style import Style

NOISE = np.array([0, 0.01, -0.01, 0.005])


def row(model, samples, seed=None, error=(0, 0.1, 0.2, 1), **measures):
    labels = {"model": model, "stage": "none" if seed is None else "prior", "seed": seed}
    run = {"times": [0, 1, 2, 3], "error": error, "survival_time": 3, "duration": 3}
    run["features"] = ["data"]
    return {**labels, **run, "error_mean": np.mean(samples), "error_samples": samples, **measures}


def ranking(*models):
    return Ranking([Replicates(rows if isinstance(rows, list) else [rows]) for rows in models])


def test_the_verdict_compares_trajectory_by_trajectory():
    rivals = row("b", [1.1, 5.11, 9.1]), row("c", [3, 4, 9]), row("none", [11, 15, 19.1])
    verdict = ranking(row("a", [1, 5, 9]), *rivals).verdict()
    assert verdict.endswith(
        "beyond the noise over: b; no closure. Its lead is within the noise over: c."
    )


def test_a_stage_that_kept_its_starting_weights_is_no_rival():
    twins = row("a", 1 + NOISE), row("b", 1 + NOISE)
    verdict = ranking(*twins, row("none", 9 - NOISE)).verdict()
    assert verdict.endswith("same error as: b. Its lead is beyond the noise over: no closure.")


def test_one_trajectory_tests_no_lead():
    verdict = ranking(row("a", [1]), row("none", [9])).verdict()
    assert verdict.endswith(
        "not tested against noise, since that takes two or more test trajectories."
    )


def test_one_seed_shows_nothing_of_a_recipe_and_several_seeds_show_its_noise():
    plain = row("none", 9 - NOISE)
    lucky, unlucky = row("a", 1 + NOISE, seed=0), row("b", 2 - NOISE, seed=1)
    assert (
        ranking(lucky, unlucky, plain)
        .verdict()
        .endswith("another seed may rank the models otherwise.")
    )
    first, second = (
        [row(name, error + NOISE * seed, seed) for seed, error in enumerate(errors)]
        for name, errors in (("a", [1, 2, 1.4]), ("b", [2, 1.2, 1.6]))
    )
    assert ranking(first, second, plain).verdict().endswith("within the noise over: b, a-priori.")


@pytest.mark.parametrize("level", [1.4, 0.2])
def test_falling_behind_counts_only_while_the_flow_is_followed(level):
    """In a channel the mean flow is never lost, so the error saturates far under 1."""
    plain = row("none", [2], error=level * np.array([0, 0.2, 0.9, 1]))
    late, early = (
        row("a", [1], error=level * np.array(e)) for e in ([0, 0.1, 1.2, 1.3], [0, 0.3, 0.5, 0.6])
    )
    assert ranking(late, plain).cautions() == []
    [caution] = ranking(early, plain).cautions()
    assert "at times from 1 to 1," in caution


def test_a_loss_within_the_noise_is_no_warning():
    plain = row("none", [1, 2, 3])
    assert ranking(plain, row("a", [1.2, 1.9, 3])).cautions() == []
    [caution] = ranking(plain, row("a", [1.2, 2.21, 3.2])).cautions()
    assert caution.startswith("a loses to no closure")


def test_a_warning_names_the_models_whose_force_is_much_rounding():
    models = [row("a", [1], rounding_share=0.02), row("b", [2], rounding_share=0.3)]
    [caution] = ranking(*models, row("none", [3])).cautions()
    assert caution.startswith("Rounding is much of the force of: b (30%). Train")


def free_run(model, samples):
    found = {"profile_error": np.mean(samples), "profile_error_samples": samples}
    return Replicates([{**row(model, [0]), **found, "statistics": {"errors": {"dns": None}}}])


@pytest.mark.parametrize(
    ("best", "ending"),
    [
        (1 + NOISE, "beyond the noise over: no closure."),
        (1.99 + NOISE, "within the noise over: no closure."),
        ([1], "free runs of 4 turnovers, or two or more test trajectories."),
    ],
)
def test_a_channels_verdict_knows_its_noise(best, ending):
    found = Channel([free_run("a", best), free_run("none", 2 + NOISE)], {}, [])
    assert found.verdict().endswith(ending)


def test_a_band_that_reaches_below_zero_stays_one_piece_on_a_logarithmic_axis():
    at = [1, 2, 3, 4]
    curves = {name: [[1, 1, 0.01, 1], [1.01, 0.02, 1, 1.01]] for name in statistics._PANELS}
    plain = row("none", [1], reference_samples=curves, has_subgrid=True) | {"samples": curves}
    plain["sample_axes"] = dict.fromkeys(curves, at)
    figure = statistics.beside_data(ranking(plain), Style([]))
    plots = [plot for plot in figure.axes if plot.get_yscale() == "log"]
    assert len(plots) == 5
    for plot in plots:
        for band in plot.collections:
            [outline] = band.get_paths()
            assert outline.vertices[:, 1].min() == plot.get_ylim()[0] > 0


@pytest.mark.parametrize("lengths", [(1, 1, 1), (1, 2, 4), (1, 3)])
def test_c_s_gives_the_textbook_viscosity(lengths):
    """In the shear `u = sin(k y)`, the closure drains the mean of `(C_s side)^2 |du/dy|^3`."""
    grid = ncl.Grid((4, 256, 4)[: len(lengths)], lengths)
    closure = ncl.make_closure("smagorinsky", ncl.NavierStokes(grid, 0), constant=0.1)
    u, wave = 0 * ncl.random_field(grid, peak_wavenumber=1), 2 * math.pi / lengths[1]
    u[0, 0] = (wave * grid.points(0)[1]).sin()
    side = math.prod(grid.spacing) ** (1 / len(lengths))
    c_s = Assessment(closure, ncl.NavierStokes(grid, 0), "consistent", 1).measure()["c_s"]
    textbook = (c_s * side) ** 2 * wave**3 * 4 / (3 * math.pi)
    assert -(u * closure(u))[0, 0].mean().item() == pytest.approx(textbook, rel=1e-3)
