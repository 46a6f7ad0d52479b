"""A user's forcing, start, loss, metric and filter, from the config to the report."""

import shutil

import numpy as np
import pytest
import torch
import yaml
from experiments import SMALL_CNN, compute, output, result, smoke, snakemake, summary, write_config
from support import ROOT, distance

import ncl
from examples import my_parts
from ncl.config.schema import merge
from ncl.errors import InputError
from ncl.pipeline.experiment import Experiment
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out

BRIEF = {"models": [SMALL_CNN], "prior": {"iterations": 30}, "posterior": {"iterations": 3}}
ALL_FIVE = merge(yaml.safe_load((ROOT / "examples" / "my_parts.yaml").read_text()), BRIEF)
FILE = "examples/my_parts.py"


def copy_parts(folder):
    (folder / "examples").mkdir(exist_ok=True)
    return shutil.copy(ROOT / FILE, folder / FILE)


def check_all_five(folder):
    """Each part is called here as it is written, and must explain what was stored."""
    fine = ncl.open_data(folder / "results/my_parts/dns/test_0.zarr")
    data = ncl.open_data(folder / "results/my_parts/data/16x16_box/test_0.zarr")
    grid = fine.flow.grid
    assert fine.header.attributes["format_version"] == 2
    stirred = ncl.NavierStokes(grid, 1 / 500, my_parts.Stir(grid, rate=2))
    tendency = torch.from_numpy(fine.read("tendency"))
    assert distance(tendency, stirred.project(stirred.force(fine.u))) < 1e-4
    assert (fine.u[0] * my_parts.cells(grid, 1)).sum(1).mean() == pytest.approx(1, abs=0.2)
    assert distance(data.u, my_parts.box(fine.u, grid, (16, 16))) < 1e-6
    resolved = data.flow.project(data.flow.force(data.u))
    assert distance(resolved + data.commutator, my_parts.box(tendency, grid, (16, 16))) < 1e-5

    peaks = [
        my_parts.peak(
            ncl.advance(data.flow, data.u[[first]], 0.005, 2 * n), data.u[first + n], None
        )
        for first in (0, 10, 20)
        for n in range(1, 11)
    ]
    plain = summary(folder, "my_parts")[0]
    assert (plain["model"], plain["filter"]) == ("none", "box")
    assert float(plain["peak"]) == pytest.approx(np.mean(peaks), rel=1e-4)
    return data


@pytest.mark.slow
def test_the_workflow_runs_with_all_five_and_stores_them_with_what_they_made(here):
    copy_parts(here)
    write_config(here, **ALL_FIVE)
    snakemake(here)
    (here / FILE).unlink()
    data = check_all_five(here)
    closure = ncl.load_closure(here / "results/my_parts/models/cnn_prior_16x16_box_seed0")
    assert closure(data.u).isfinite().all()


@pytest.mark.gpu
def test_all_five_run_on_a_gpu(here):
    copy_parts(here)
    compute(smoke(**ALL_FIVE, device="cuda"), "plots")
    check_all_five(here)


@pytest.mark.parametrize("stage", ["prior", "posterior"])
def test_training_minimises_the_loss_that_was_named(stage, cached):
    (cached / "losses.py").write_text(
        "def double(predicted, target, flow):\n    return 2 * (predicted - target).square().mean()"
    )
    first = []
    for loss in ("squared", "losses.py:double"):
        config = smoke(**merge(BRIEF, {stage: {"loss": loss}}))
        first.append(result(compute(config, stage), stage, "cnn", "history")["losses"][0])
    assert first[1] == pytest.approx(2 * first[0], rel=1e-4)


ROLES = {
    "forcing": ({"flow": {"forcing": {"kind": "mine.py:Stir"}}}, "dns"),
    "start": ({"flow": {"initial": {"kind": "mine.py:start"}}}, "dns"),
    "filter": (
        {
            "les": {"filters": {"name": "box", "kind": "mine.py:box"}},
            "dns": {"store_resolution": 64},
        },
        "filter",
    ),
    "loss": ({"prior": {"loss": "mine.py:loss"}}, "prior"),
    "metric": ({"evaluation": {"metrics": {"name": "peak", "kind": "mine.py:peak"}}}, "evaluate"),
}
RESULTS = {
    "forcing": "self.force - 0.1 * u",
    "start": "cells(grid, waves=1) + disturbance",
    "filter": "ncl.face_average(u, shape)",
    "loss": "wrong.square().mean() / right.square().mean()",
    "metric": "predicted.abs().max() / target.abs().max()",
}
FAULTS = {
    "wrong shape": ("({}).flatten().repeat(3)", "shape"),
    "nan": ("({}) * float('nan')", "not finite"),
    "exception": ("({}) * {{}}['gain']", "KeyError: 'gain'"),
}


def break_part(folder, role, fault):
    """Returns the lines from the part's first to the one that was broken."""
    text = (ROOT / FILE).read_text()
    (folder / "mine.py").write_text(
        text.replace(RESULTS[role], FAULTS[fault][0].format(RESULTS[role]))
    )
    before = text[: text.index(RESULTS[role])]
    first = max(before.rfind("\ndef "), before.rfind("\nclass "))
    return range(before[:first].count("\n") + 2, before.count("\n") + 2)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("role", ROLES)
def test_a_broken_part_is_named_with_its_file_and_line(role, fault, here):
    lines = break_part(here, role, fault)
    jobs = Experiment(smoke(**ROLES[role][0])).jobs
    with pytest.raises(InputError, match=FAULTS[fault][1]) as caught:
        list(map(try_out, trials_for(jobs, jobs, 1e9)))
    places = lines[-1:] if fault == "exception" else lines
    assert any(f"(mine.py, line {line})" in str(caught.value) for line in places)


def test_a_broken_part_stops_the_workflow_before_any_job(here):
    lines = break_part(here, "metric", "exception")
    write_config(here, **ROLES["metric"][0])
    assert f"(mine.py, line {lines[-1]})" in snakemake(here, succeeds=False)
    assert not (here / "results").exists()


@pytest.mark.parametrize("role", ROLES)
def test_an_edit_changes_the_keys_from_the_parts_stage_on(role, here):
    settings, stage = ROLES[role]
    shutil.copy(ROOT / FILE, here / "mine.py")
    before = Experiment(smoke(**settings)).jobs
    break_part(here, role, "nan")
    after = Experiment(smoke(**settings)).jobs
    changed = [new for old, new in zip(before, after, strict=True) if old.key != new.key]
    assert changed[0].stage == stage
    assert ({job.stage for job in changed} & {"dns"} == set()) == (stage != "dns")


@pytest.mark.parametrize("edited", [*ROLES, "comment"])
@pytest.mark.parametrize("role", ROLES)
def test_an_edit_to_another_part_in_the_same_file_changes_no_key(role, edited, here):
    text = (ROOT / FILE).read_text()
    (here / "mine.py").write_text(text)
    before = [job.key for job in Experiment(smoke(**ROLES[role][0])).jobs]
    if edited == "comment":
        (here / "mine.py").write_text(text.replace("A steady", "One steady") + "# The end.\n")
    else:
        break_part(here, edited, "nan")
    after = [job.key for job in Experiment(smoke(**ROLES[role][0])).jobs]
    assert (after == before) == (edited != role)


def test_the_example_parts_pass_their_trials(here):
    copy_parts(here)
    jobs = Experiment(smoke(**ALL_FIVE)).jobs
    trials = trials_for(jobs, jobs, 1e9)
    list(map(try_out, trials))
    assert {trial.role for trial in trials} == set(ROLES)


@pytest.mark.parametrize("scheme", ["staggered", "spectral"])
def test_a_dns_applies_the_users_filter_as_it_runs(scheme, device, here):
    copy_parts(here)
    dns = {
        **{"scheme": scheme, "resolution": 32, "store_resolution": 32, "duration": 0.1},
        "extra_filters": {"filter": "box", "resolutions": 16},
        "trajectories": {"train": 0, "valid": 0},
    }
    config = smoke(**merge(ALL_FIVE, {"dns": dns, "models": [], "device": device.type}))
    folder = output(compute(config, "filter"), "dns")
    fine, coarse = (ncl.open_data(folder / name) for name in ("dns.zarr", "box_16x16.zarr"))
    # A spectral DNS stores face averages, and gives the filter the values at the faces.
    bound = 1e-6 if scheme == "staggered" else 0.03
    assert distance(coarse.u, my_parts.box(fine.u, fine.flow.grid, (16, 16))) < bound
