"""The ladder between walls."""

from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from experiments import compute, output
from test_channel_pipeline import GIVEN, WITHOUT_DNS, column, miniature, table

import ncl
from ncl.config.channel import stretched_faces
from ncl.evaluation.averaging import AveragingPeriod, averaged_run
from ncl.evaluation.references import Reference, on_rows_of
from ncl.evaluation.worth import free_runs
from ncl.evaluation.worth.free_runs import FreeRunEnsemble, longest_free_step, refined
from ncl.evaluation.worth.pricing import TimeStep, trial_steps
from ncl.planning.plan import plan

GRID = ncl.Grid((8, 16, 6), (3, 2, 1), True, stretched_faces(16, 2, 2.0))
LONG = AveragingPeriod(1, 150, 40)


def heights(grid):
    return np.diff(grid.face_positions(1))


def test_a_rung_is_stretched_as_the_closures_grid_is():
    grid = refined(GRID, 3, 1e-9)
    assert grid.shape == (24, 48, 18)
    assert grid.is_mirrored
    assert heights(grid)[1:-1] == pytest.approx(
        np.diff(stretched_faces(48, 2, 2.0))[1:-1], rel=0.04
    )


@pytest.mark.parametrize("thinnest", [0.015, 0.05])
def test_a_rung_has_no_needlessly_thin_cells(thinnest):
    grid = refined(GRID, 4, thinnest)
    assert heights(grid)[0] == pytest.approx(min(thinnest, heights(GRID)[0]), rel=0.15)
    assert heights(grid).max() == pytest.approx(heights(GRID).max() / 4, rel=0.05)


def test_profiles_move_to_the_closures_rows():
    y = np.linspace(0.1, 1, 7)
    moved = on_rows_of(ncl.NavierStokes(GRID, 0), y, {"U": 3 * y, "state": "short"})
    assert moved["U"] == pytest.approx(3 * GRID.centre_positions(1)[:8])
    assert moved["height"] == pytest.approx(heights(GRID)[:8])


def test_noise_is_the_error_of_profiles_that_are_off_by_their_sampling_errors():
    flow, y = ncl.NavierStokes(GRID, 0.1), [0, 1]
    reference = Reference(10, {"U": (y, [0, 4]), "uv": (y, [0, -2])})
    off = {"U": np.full(8, 0.4), "uv": np.full(8, 0.1)}
    assert reference.noise(off, flow) == pytest.approx(0.1**2 + 0.05**2)


@pytest.mark.parametrize("blown", [np.inf, np.nan])
@pytest.mark.parametrize(
    ("stable", "accurate", "steps"), [(1, 1, 2), (4, 4, 5), (4, 7, 7), (1, 9, 9), (9, 9, 9)]
)
def test_the_longest_good_step_is_found_and_in_one_whole_run_if_stability_limits_it(
    blown, stable, accurate, steps
):
    whole_runs = set()

    def error(step):
        if step.steps < stable:
            return blown
        whole_runs.add(step)
        return 1 if step.steps >= accurate else 2

    assert longest_free_step(error, 1.05, trial_steps(TimeStep(9), 1)) == TimeStep(steps)
    assert (len(whole_runs) == 1) == (stable == accurate)


def test_the_ladder_converges_to_poiseuille_flow_at_second_order():
    grid = ncl.Grid((4, 6), (20, 2), walls=True)
    flow, y = ncl.NavierStokes(grid, 1, ncl.PressureGradient(1)), np.linspace(0, 1, 2001)
    exact = Reference(1, {"U": (y, y * (1 - y / 2))})
    ensemble = FreeRunEnsemble(
        flow, torch.zeros(1, 2, 4, 6).double(), exact, AveragingPeriod(0.25, 20, 2)
    )
    grids = (grid, refined(grid, 3, 1e-9))
    flows = (ncl.NavierStokes(finer, 1, flow.forcing) for finer in grids)
    coarse, fine = map(ensemble.price_rung, flows)
    # The scheme's velocity is too high by h^2 / 8, and the peak is 1 / 2.
    assert coarse["error_mean"] == pytest.approx(((1 / 3) ** 2 / 4) ** 2, rel=0.02)
    assert fine["error_mean"] == pytest.approx(((1 / 9) ** 2 / 4) ** 2, rel=0.05)
    assert fine["step"] < coarse["step"] / 4


def test_a_rough_start_does_not_shorten_a_rungs_step():
    grid = ncl.Grid((8, 8), (2, 2), walls=True)
    flow, y = ncl.NavierStokes(grid, 0.05, ncl.PressureGradient(0.05)), np.linspace(0, 1, 201)
    exact = Reference(20**0.5, {"U": (y, y * (1 - y / 2) / 0.05**0.5)})
    noise = torch.randn(1, 2, 8, 8, generator=torch.Generator().manual_seed(0)).double()
    calm, rough = (
        FreeRunEnsemble(flow, size * noise, exact, LONG).price_rung(flow) for size in (0, 50)
    )
    assert rough["step"] == calm["step"]
    assert rough["error_mean"] == pytest.approx(calm["error_mean"], rel=0.01)


def test_a_closure_that_is_stable_at_the_safe_step_keeps_its_rung():
    # The steps that follow the flow know nothing of this drag, and are too long for some of these.
    grid, y = ncl.Grid((8, 8), (2, 2), walls=True), np.linspace(0, 1, 201)
    flow = ncl.NavierStokes(grid, 0.05, ncl.PressureGradient(0.05))
    exact = Reference(20**0.5, {"U": (y, y * (1 - y / 2) / 0.05**0.5)})
    noise = torch.randn(1, 2, 8, 8, generator=torch.Generator().manual_seed(0)).double()
    ensemble = FreeRunEnsemble(flow, noise, exact, AveragingPeriod(10, 15, 4))
    rungs = [
        ensemble.price_rung(ncl.LES(flow, partial(torch.mul, other=-k))) for k in np.r_[5:7.1:0.5]
    ]
    errors = [rung["error_mean"] for rung in rungs]
    assert np.isfinite(errors).all()
    assert errors == sorted(errors)


def test_a_large_rung_has_the_same_price_from_one_whole_run(monkeypatch):
    grid, y = ncl.Grid((4, 24), (2, 2), walls=True), np.linspace(0, 1, 201)
    flow = ncl.NavierStokes(grid, 0.05, ncl.PressureGradient(0.05))
    exact = Reference(20**0.5, {"U": (y, y * (1 - y / 2) / 0.05**0.5)})
    noise = torch.randn(1, 2, 4, 24, generator=torch.Generator().manual_seed(0)).double()
    ensemble = FreeRunEnsemble(flow, noise, exact, AveragingPeriod(0.5, 300, 200))
    monkeypatch.setattr(free_runs, "averaged_run", Mock(wraps=averaged_run))
    usual = ensemble.price_rung(flow)
    free_runs.averaged_run.reset_mock()
    large = ensemble._replace(ladder_cells=grid.cells).price_rung(flow)
    assert large["step"] == usual["step"] < 0.25
    assert large["error_mean"] == pytest.approx(usual["error_mean"], rel=0.01)
    assert [call.args[3].samples for call in free_runs.averaged_run.call_args_list].count(200) == 1


def test_a_speed_that_does_no_harm_does_not_shorten_a_rungs_step():
    # Nothing varies along a laminar channel, so its Courant number cannot blow it up.
    grid, y, viscosity = ncl.Grid((8, 8), (2, 2), walls=True), np.linspace(0, 1, 201), 0.05
    rest, steps = torch.zeros(1, 2, 8, 8, dtype=torch.float64), []
    for force in (0.005, 0.5):
        flow, friction = ncl.NavierStokes(grid, viscosity, ncl.PressureGradient(force)), force**0.5
        exact = Reference(friction / viscosity, {"U": (y, y * (1 - y / 2) * friction / viscosity)})
        steps.append(FreeRunEnsemble(flow, rest, exact, LONG).price_rung(flow)["step"])
    assert steps[0] == steps[1]


@pytest.mark.parametrize("source", [{}, WITHOUT_DNS])
@pytest.mark.slow
def test_a_channel_gets_its_verdict(source, cached, sketched):
    wanted = {"evaluation": {"profiles": [GIVEN], "worth": True, "ladder_cells": 1000}}
    experiment = compute(miniature(wanted, source), "plots")
    for scheme in ("staggered", "classical"):
        rungs = table(experiment, "worth", model="none", scheme=scheme)
        assert [row["grid"] for row in rungs] == ["8x6x4", "12x8x6"]
    assert all(float(row["classical_constant"]) > 0 for row in rungs)
    # With one step to an interval, no longer one is tried.
    for name in ("vreman", "stress"):
        priced, scored = (table(experiment, file, model=name) for file in ("worth", "summary"))
        assert column(priced, "error_mean") == pytest.approx(column(scored, "profile_error"))
        assert all(float(row["gain"]) > 0 and not row["gain_spectral"] for row in priced)
        assert all(float(row["gain_classical"]) > 0 for row in priced)
    assert "over a finer grid" in (output(experiment, "plots") / "summary.txt").read_text()


def test_a_channel_with_no_profiles_to_meet_has_no_ladder(here):
    bare = {"dns": {"scheme": "none"}, "models": [], "evaluation": {"worth": True}}
    assert "worth" not in {job.stage for job in plan(miniature(bare))}
