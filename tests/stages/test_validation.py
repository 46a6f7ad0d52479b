"""A training's score holds what its loss teaches, and the members of a sweep share one score."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from experiments import compute, output, result, tiny
from test_channel_pipeline import STRESS, WITHOUT_DNS, miniature

import ncl
from ncl.errors import InputError
from ncl.learning.mixing import joint_error
from ncl.planning.plan import plan

CNN = {"name": "cnn", "closure": "cnn", "options": {"channels": [4]}}
# It leaves the weights as they are.
IDLE = {"iterations": 1, "learning_rate": 1e-30}
WINDOW = {"validation_windows": 1, "validation_unroll": 3, "unroll": 1}
CUBES = "def cubes(v, u, flow):\n    return (v - u).abs().pow(3).mean()\n"


def scores(experiment, stage, label=""):
    return [score for _, score in result(experiment, stage, label, "history")["validation"]]


def energy(u):
    return u.square().mean((1, 2, 3))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ({}, lambda v, u: (energy(v - u) / energy(u)).sqrt().mean()),
        (
            {"energy_weight": 50},
            lambda v, u: (
                (energy(v - u) / energy(u) + 50 * (energy(v) / energy(u) - 1) ** 2).mean().sqrt()
            ),
        ),
        ({"loss": "own.py:cubes"}, lambda v, u: (v - u).abs().pow(3).mean()),
    ],
    ids=["plain", "term", "own"],
)
def test_rollouts_are_scored_by_their_loss(evaluated, loss, expected):
    Path("own.py").write_text(CUBES)
    model = {**CNN, "prior": {"iterations": 0}, "posterior": IDLE | WINDOW | loss}
    experiment = compute(config := tiny(models=[model]), "posterior")
    data = ncl.open_data("results/t/data/8x8_face/valid_0.zarr")
    les = ncl.LES(data.flow, ncl.load_closure(output(experiment, "posterior")))
    with torch.no_grad():
        v = ncl.rollout(les, data.u[:1], data.time[:4], substeps=config.les.substeps)[0, 1:]
    truth = expected(v, data.u[1:4]).item()
    assert scores(experiment, "posterior") == pytest.approx([truth] * 2, rel=1e-4)


def test_commutators_are_scored_by_a_users_loss(evaluated):
    Path("own.py").write_text(CUBES)
    model = {**CNN, "prior": {**IDLE, "loss": "own.py:cubes"}, "posterior": {"iterations": 0}}
    experiment = compute(tiny(models=[model]), "prior")
    data = ncl.open_data("results/t/data/8x8_face/valid_0.zarr")
    force = ncl.load_closure(output(experiment, "prior"))(data.u)
    truth = (force - data.commutator).abs().pow(3).mean().item()
    assert scores(experiment, "prior")[0] == pytest.approx(truth, rel=1e-4)


@pytest.mark.parametrize(
    ("stage", "sweep"),
    [
        ("prior", {"prior.projected": [False, True]}),
        ("prior", {"prior.loss": ["relative", "own.py:cubes"]}),
        ("posterior", {"posterior.spectrum_weight": [0, 3]}),
        ("posterior", {"posterior.enstrophy_weight": [1, 3], "posterior.keep": ["best", "last"]}),
        ("posterior", {"posterior.loss": ["squared", "relative"], "posterior.energy_weight": [2]}),
    ],
)
def test_members_with_equal_weights_have_equal_scores(evaluated, stage, sweep):
    Path("own.py").write_text(CUBES)
    stages = {"prior": IDLE if stage == "prior" else {"iterations": 0}, "posterior": IDLE | WINDOW}
    experiment = compute(tiny(models=[{**CNN, **stages, "sweep": sweep}]), stage)
    found = [scores(experiment, stage, job.label) for job in experiment.jobs if job.stage == stage]
    assert len(found) > 1
    assert np.ptp(found) < 1e-6 * np.mean(found)


def test_a_sweep_over_the_projection_needs_rollouts_to_rank_it():
    model = {**CNN, "sweep": {"prior.projected": [False, True]}, "posterior": {"iterations": 0}}
    with pytest.raises(InputError, match="it takes rollouts to rank them"):
        plan(tiny(models=[model]))


def on_profiles(sweep):
    return miniature(WITHOUT_DNS, {"models": [{**STRESS, "sweep": sweep}]})


def test_members_share_the_weight_of_the_friction_in_their_score_and_not_in_their_loss():
    jobs = plan(on_profiles({"posterior.statistics.friction_weight": [10, 0]}))
    trainings = [job.settings for job in jobs if job.stage == "posterior"]
    weights = [(t.training.statistics.friction_weight, t.target.friction_weight) for t in trainings]
    assert weights == [(10, 10), (0, 10)]


@pytest.mark.parametrize("name", ["burn_in", "duration"])
def test_a_sweep_over_the_validation_itself_is_refused(name):
    with pytest.raises(InputError, match=re.escape(f"Remove posterior.statistics.{name}")):
        plan(on_profiles({f"posterior.statistics.{name}": [0.05, 0.1]}))


def test_a_flow_of_a_mix_is_scored_with_its_own_terms_unless_the_score_chooses_nothing():
    mix = [{"resolutions": [8], "posterior": {"spectrum_weight": 2}}, {"resolutions": [16]}]
    for keep, weights in (("best", [2, 0]), ("last", [])):
        model = {**CNN, "train_on": mix, "posterior": {"keep": keep}}
        [job] = (job for job in plan(tiny(models=[model])) if job.stage == "posterior")
        assert [each.spectrum_weight for each in job.settings.validation] == weights


def test_a_mix_can_be_scored_by_a_loss_that_is_negative():
    assert joint_error([2, 8]) == pytest.approx(4)
    assert joint_error([-2, 8]) == 3
