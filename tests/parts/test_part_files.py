"""What a part reads, other than its imports, is keyed or else refused before any job."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from experiments import catch_up, compute, output, run, tiny

import ncl
from ncl.errors import InputError
from ncl.pipeline.experiment import Experiment
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out

PARTS = """
import os
import ncl, numpy as np, torch

def number(path):
    return float(np.loadtxt(f"{path}/deep/rate.txt" if os.path.isdir(path) else path))

def forcing(grid, path):
    rate = number(path)
    return lambda u: -rate * u

def start(grid, seed, path):
    return ncl.random_field(grid, peak_wavenumber=2, energy=number(path), seed=seed)

def box(u, grid, shape, path):
    return number(path) * ncl.face_average(u, shape)

def metric(predicted, target, flow, path):
    return number(path)

class Drag(torch.nn.Module):
    def __init__(self, flow, path):
        super().__init__()
        self.rate, self.gain = number(path), torch.nn.Parameter(torch.ones(()))

    def forward(self, u):
        return -self.rate * self.gain * u
"""


def settings(role, path):
    own = {"kind": f"mine.py:{role}", "options": {"path": path}}
    model = {"name": "drag", "closure": "mine.py:Drag", "options": {"path": path}}
    return {
        "forcing": {"flow": {"forcing": own}},
        "start": {"flow": {"initial": own}},
        "box": {"les": {"filters": {"name": "box", **own}}, "dns": {"store_resolution": 32}},
        "Drag": {"models": [model], "posterior": {"iterations": 0}},
        "metric": {"evaluation": {"metrics": {"name": "rate", **own}}},
    }[role]


@pytest.fixture
def rate(here):
    (here / "mine.py").write_text(PARTS)
    (here / "tables/deep").mkdir(parents=True)
    (file := here / "tables/deep/rate.txt").write_text("0.5")
    return file


@pytest.mark.parametrize("path", ["tables/deep/rate.txt", "tables"])
@pytest.mark.parametrize(
    ("role", "stage"),
    [
        ("forcing", "dns"),
        ("start", "dns"),
        ("box", "filter"),
        ("Drag", "prior"),
        ("metric", "evaluate"),
    ],
)
def test_the_content_of_a_named_file_or_folder_is_keyed(role, stage, path, rate):
    def keys():
        return {job.key: job.stage for job in Experiment(tiny(**settings(role, path))).jobs}

    before = keys()
    rate.write_text("0.7")
    assert next(own for key, own in keys().items() if key not in before) == stage
    rate.write_text("0.5")
    (rate.parent / ".DS_Store").write_text("")
    assert keys() == before


def test_an_option_that_names_the_runs_own_folder_is_not_data(rate):
    before = Experiment(tiny(**settings("metric", "."))).report.key
    Path("notes.txt").write_text("")
    assert Experiment(tiny(**settings("metric", "."))).report.key == before


@pytest.mark.parametrize(
    ("role", "stage"), [("forcing", "dns"), ("forcing", "prior"), ("Drag", "evaluate")]
)
def test_a_file_that_changes_while_a_job_waits_stops_that_job(role, stage, rate):
    jobs = Experiment(tiny(**settings(role, "tables/deep/rate.txt"))).jobs
    waiting = next(j for j in jobs if j.stage == stage and not j.label.startswith("none"))
    for job in (job for job in jobs if job.address in waiting.ancestors):
        run(job)
    rate.write_text("0.7")
    with pytest.raises(
        InputError, match=r"tables/deep/rate\.txt, which mine.py:\w+ reads, has changed"
    ):
        run(waiting)
    assert not waiting.output.exists()


@pytest.mark.parametrize("path", ["tables/deep/rate.txt", "./tables"])
def test_trained_weights_keep_the_data_that_they_were_trained_with(path, rate, evaluated):
    folder = output(compute(tiny(**settings("Drag", path)), "prior"), "prior")
    rate.write_text("0.7")
    assert ncl.load_closure(folder).rate == 0.5
    shutil.rmtree("tables")
    assert ncl.load_closure(folder).rate == 0.5
    shutil.rmtree(folder / "data")
    with pytest.raises(InputError, match="reads, is missing"):
        ncl.load_closure(folder)


def test_a_changed_forcing_is_never_applied_to_old_data_and_their_weights_still_load(rate):
    experiment = compute(tiny(**settings("forcing", "tables/deep/rate.txt")), "prior")
    store = output(experiment, "filter") / "data.zarr"
    u = ncl.open_data(store).u
    assert torch.equal(ncl.open_data(store).flow.applied_force(u), -0.5 * u)
    rate.write_text("0.7")
    with pytest.raises(InputError, match="has changed"):
        ncl.open_data(store).flow.force(u)
    assert ncl.load_closure(output(experiment, "prior"))(u).isfinite().all()


def test_an_edit_to_the_file_gives_new_numbers_and_undoing_it_computes_nothing(rate, evaluated):
    config = tiny(**settings("Drag", "tables"))
    catch_up(config)
    rate.write_text("0.7")
    assert [title.split()[0] for title in catch_up(config)] == ["prior", "evaluate"]
    assert ncl.load_closure("results/t/models/drag_prior_8x8_face_seed0").rate == 0.7
    rate.write_text("0.5")
    assert catch_up(config) == []


def try_metric(body, **options):
    imports = "import importlib, os, runpy, sys\nimport numpy as np\n"
    Path("mine.py").write_text(f"{imports}def f(predicted, target, flow, **given):\n    {body}")
    own = {"name": "own", "kind": "mine.py:f", "options": options}
    jobs = Experiment(tiny(evaluation={"metrics": own})).jobs
    [trial] = trials_for(jobs, jobs, 1e9)
    try_out(trial)


@pytest.fixture
def hidden(rate, here, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "path_importer_cache", {})
    (here / "lib").mkdir()
    (here / "lib/hidden.py").write_text("N = 1")
    yield
    sys.modules.pop("hidden", None)


UNSEEN = {
    "computed path": "sys.path.append(os.path.abspath('lib')); import hidden; return hidden.N",
    "importlib": "sys.path.append('lib'); return importlib.import_module('hidden').N",
    "runpy": "return runpy.run_path('lib/hidden.py')['N']",
    "exec": "exec(open('lib/hidden.py').read(), found := {}); return found['N']",
    "data": "return float(np.loadtxt('tables/deep/rate.txt'))",
}


@pytest.mark.parametrize("way", UNSEEN)
def test_what_no_key_follows_is_refused_by_name(way, hidden):
    with pytest.raises(InputError, match=r"(hidden\.py|rate\.txt), which .* would repeat nothing"):
        try_metric(UNSEEN[way])


@pytest.mark.parametrize("way", UNSEEN)
def test_it_is_accepted_once_an_option_names_it(way, hidden):
    try_metric(UNSEEN[way], folders=["lib", "tables"])
    before = Experiment(tiny(**settings("metric", "lib"))).report.key
    Path("lib/hidden.py").write_text("N = 2")
    assert Experiment(tiny(**settings("metric", "lib"))).report.key != before


def test_a_part_may_write_a_file_unless_an_option_names_it(here):
    body = "open('log.txt', 'a').close(); import scipy.special; return 1.0"
    try_metric(body)
    with pytest.raises(InputError, match=r"it writes .*log\.txt"):
        try_metric(body, log="log.txt")
