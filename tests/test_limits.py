"""Input that is too large is refused, or warned of, before the work starts."""

import pytest
from experiments import smoke

from ncl.errors import InputError
from ncl.pipeline import capacity
from ncl.pipeline.experiment import Experiment
from ncl.pipeline.trials import trials_for
from ncl.stages.preflight import try_out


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


def test_too_many_jobs_are_refused_while_they_are_counted(monkeypatch):
    monkeypatch.setattr("ncl.pipeline.assembly._MOST_JOBS", 50)
    with pytest.raises(InputError, match="over 50 jobs"):
        Experiment(smoke(training_seeds=list(range(10**4))))


@pytest.mark.parametrize(("reynolds", "is_long"), [(500, False), (1e-4, True)])
def test_a_job_of_many_hours_is_announced(reynolds, is_long):
    warning = capacity.long_jobs(Experiment(smoke(flow={"reynolds": reynolds})).jobs, local=True)
    assert ("h on one CPU core" in (warning or "")) == is_long
