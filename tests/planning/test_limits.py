"""Input that is too large is refused, or warned of, before the work starts."""

import pytest
import torch
from experiments import smoke
from support import ROOT

import ncl
from ncl.closures.building import build_closure
from ncl.config.closures import BUILT_INS
from ncl.config.loading import load_config
from ncl.config.parts import Recipe
from ncl.config.schema import merge
from ncl.errors import InputError
from ncl.pipeline import capacity
from ncl.pipeline.experiment import Experiment
from ncl.planning import costs
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out


def model(closure, **options):
    return {"models": {"name": "huge", "closure": closure, "options": options}}


OVERSIZED = {
    "cnn channels": (model("cnn", channels=[40000, 40000]), "parameters need"),
    "cnn radius": (model("cnn", radii=10**6), "radii"),
    "stress channels": (model("stress", channels=10**5), "parameters need"),
    "stress blocks": (model("stress", blocks=10**8), "blocks"),
    "fno channels": (model("fno", channels=[10**5] * 2), "parameters need"),
    "trajectories": ({"dns": {"trajectories": {"train": 10**7}}}, "dns.trajectories.train"),
    "viscous steps": ({"flow": {"reynolds": 1e-6}}, "Raise flow.reynolds"),
    "convective steps": ({"flow": {"initial": {"energy": 1e20}}}, "Slow the flow down"),
    "cells": ({"dns": {"resolution": 2**18}, "flow": {"reynolds": 1e9}}, "dns.resolution"),
    "batch": ({"prior": {"batch_size": 10**10}}, "prior.batch_size"),
    "updates": ({"prior": {"iterations": 1e9}}, "prior.iterations"),
    "rollouts": ({"posterior": {"iterations": 5e7}}, "posterior.iterations"),
    "substeps": ({"les": {"substeps": 1e8}}, "les.substeps"),
    "history": ({"prior": {"optimizer": "lbfgs", "history": 1e9}}, "prior.history"),
    "drag": ({"flow": {"forcing": {"drag": 1e12}}}, "flow.forcing.drag"),
    "amplitude": ({"flow": {"forcing": {"amplitude": 1e20}}}, "Slow the flow down"),
    "horizon": ({"evaluation": {"horizon": 1e308}}, "evaluation.horizon"),
    "long box": ({"flow": {"lengths": 1e308}}, "flow.lengths"),
    "short box": ({"flow": {"lengths": 1e-300}}, "flow.lengths"),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_it_is_refused_with_its_cause(case, here):
    settings, cause = OVERSIZED[case]

    def start():
        jobs = Experiment(smoke(**settings)).jobs
        list(map(try_out, trials_for(jobs, jobs, 1e11)))
        capacity.check_memory(jobs)

    with pytest.raises(InputError, match=cause):
        start()


PROFILE = {"name": "a", "friction_reynolds": 180, "columns": {"y": [0, 0.1, 1], "U": [0, 11, 18]}}
ROWS = [[8, 10**8, 4]]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"posterior": {"statistics": {"skip": 1e9}}}, "posterior.statistics.skip"),
        ({"posterior": {"statistics": {"burn_in": 1e308}}}, "posterior.statistics"),
        ({"evaluation": {"statistics": {"until": 1e308}}}, "evaluation.statistics"),
        ({"dns": {"burn_in": 1e9}}, "dns.burn_in"),
        ({"les": {"resolutions": ROWS}}, "les.resolutions"),
        ({"evaluation": {"finer_resolutions": ROWS}}, "evaluation.finer_resolutions"),
        ({"dns": {"scheme": "staggered", "resolution": ROWS[0]}}, "dns.resolution"),
    ],
)
def test_an_oversized_channel_is_refused_with_its_cause(settings, cause, here):
    def planned(changes):
        on_profiles = {"dns": {"scheme": "none"}, "evaluation": {"profiles": [PROFILE]}}
        return Experiment(
            load_config([ROOT / "config/channel_small.yaml"], merge(on_profiles, changes))
        )

    planned({})
    with pytest.raises(InputError, match=cause):
        planned(settings)


def test_too_many_jobs_are_refused_while_they_are_counted(monkeypatch):
    monkeypatch.setattr("ncl.planning.builder._MOST_JOBS", 50)
    with pytest.raises(InputError, match="over 50 jobs"):
        Experiment(smoke(training_seeds=list(range(10**4))))


@pytest.mark.parametrize(("reynolds", "is_long"), [(500, False), (1e-4, True)])
def test_a_job_of_many_hours_is_announced(reynolds, is_long):
    warning = capacity.long_jobs(Experiment(smoke(flow={"reynolds": reynolds})).jobs, local=True)
    assert ("h on one CPU core" in (warning or "")) == is_long


def bytes_kept_for_the_gradient(closure, u):
    sizes = {}

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        closure(u.requires_grad_())
    return sum(sizes.values())


@pytest.mark.parametrize("shape", [(16, 16), (8, 8, 8)], ids=["2d", "3d"])
@pytest.mark.parametrize(
    ("name", "options", "precision"),
    [
        *((name, {}, "float32") for name, c in BUILT_INS.items() if c.training == "learned"),
        ("stress", {"channels": 32, "blocks": 8}, "bfloat16"),
        ("cnn", {"channels": [16]}, "bfloat16"),
        ("cno", {"channels": [8]}, "float32"),
        ("cno", {"channels": [8, 8, 8]}, "float32"),
    ],
)
def test_a_networks_memory_is_bounded_from_below_and_closely(name, options, precision, shape):
    grid, stated = ncl.Grid(shape), BUILT_INS[name].options(**options).model_dump()
    recipe = Recipe(closure=name, options=stated, network_precision=precision)
    closure, u = build_closure(recipe, ncl.NavierStokes(grid, 1e-3)), ncl.random_field(grid)
    # The difference leaves out the weights.
    one, two = (bytes_kept_for_the_gradient(closure, torch.cat([u] * n)) for n in (1, 2))
    estimate = 4 * grid.cells * costs.kept_fields(recipe, grid.dimension)
    assert estimate <= two - one < 4 * estimate
