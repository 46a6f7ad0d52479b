"""One experiment, and one training, over a periodic box and a channel."""

import re
from pathlib import Path

import pytest
import torch
from experiments import compute, output, result, tiny
from test_channel_pipeline import GIVEN, interrupted, table

import ncl
from ncl.config.schema import merge
from ncl.errors import InputError
from ncl.pipeline.resources import minutes
from ncl.planning.plan import plan
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out

# Each of its two weights acts on one kind of flow alone.
OWN = """
import torch

class Diffusion(torch.nn.Module):
    def __init__(self, flow):
        super().__init__()
        self.kind = int(flow.grid.walls)
        self.rates = torch.nn.Parameter(torch.ones(2))

    def forward(self, u):
        return self.rates[self.kind] * (u.roll(1, 2) + u.roll(-1, 2) - 2 * u)
"""
CHANNEL = {
    "name": "channel",
    "flow": {
        "lengths": [3, 2],
        "reynolds": 180,
        "walls": {"stretching": 1.5},
        "forcing": {"kind": "constant_flux"},
        "initial": {"kind": "channel"},
    },
    "dns": {"scheme": "none", "burn_in": 0.02},
    "resolutions": [[8, 6]],
}
EVALUATION = {
    "test_flows": [CHANNEL],
    "profiles": [{**GIVEN, "flow": "channel"}],
    "statistics": {"burn_in": 0, "duration": 0.04},
}
BOTH = ["training", "channel"]
MODEL = {"name": "own", "closure": "own.py:Diffusion", "prior": {"iterations": 0}}
TRAINING = {"iterations": 4, "learning_rate": 0.05, "keep": "last", "validation_windows": 1}


def both(*models, **overrides):
    Path("own.py").write_text(OWN)
    settings = {"models": list(models), "evaluation": EVALUATION, "posterior": TRAINING}
    return tiny(**merge(settings, overrides))


def rates(experiment, label):
    return ncl.load_closure(output(experiment, "posterior", label)).rates.detach()


def test_one_closure_trains_on_a_boxs_snapshots_and_a_channels_profiles_at_once(evaluated):
    models = [{**MODEL, "name": flow + "_only", "train_on": [flow]} for flow in BOTH]
    # Adam's first step is the same for any multiple of a gradient.
    config = both({**MODEL, "train_on": BOTH}, *models, posterior={"iterations": 1})
    experiment = compute(config, "evaluate")
    box, channel = (rates(experiment, model["name"]) for model in models)
    assert (box[1], channel[0]) == (1, 1)
    assert abs(box[0] - 1) > 0.01 < abs(channel[1] - 1)
    assert rates(experiment, "own") == pytest.approx(torch.stack([box[0], channel[1]]), abs=1e-3)

    joint, *alone = (
        result(experiment, "posterior", name, "history")["validation"][0][1]
        for name in ("own", "training_only", "channel_only")
    )
    assert joint == pytest.approx((alone[0] * alone[1]) ** 0.5)
    name = "channel_only_posterior_8x{}_face_consistent_seed0"
    assert result(experiment, "evaluate", name.format(8), "metrics")["error_mean"] > 0
    assert result(experiment, "evaluate", name.format(6), "metrics")["profile_error"] > 0


def test_one_report_holds_the_rows_of_a_box_and_of_a_channel(evaluated, sketched):
    model = {"name": "joint", "closure": "vreman", "train_on": BOTH}
    experiment = compute(both(model, evaluation={"statistics": {"until": 0.2}}), "plots")
    box, channel = (table(experiment, "summary", model="joint", test_flow=f)[0] for f in BOTH)
    for name in ("error_mean", "derivative_skewness", "free_spectrum_error"):
        assert (bool(box[name]), channel[name]) == (True, "")
    assert (box["profile_error"], bool(channel["profile_error"])) == ("", True)
    assert box["free_survival_time"] == channel["free_survival_time"] == "0.2"
    assert {row["test_flow"] for row in table(experiment, "channel")} == {"channel"}
    assert {row["test_flow"] for row in table(experiment, "statistics")} == {"training"}
    text = (output(experiment, "plots") / "summary.txt").read_text()
    assert "joint, fitted is scored on the profiles of mine, which it was fitted to" in text


def test_the_report_knows_the_profiles_of_a_fit_on_any_grid_and_by_any_name(evaluated, sketched):
    columns = GIVEN["columns"]
    tables = {
        "renamed": {"y": columns["y"], "U": columns["U"]},
        "other": {**columns, "U": [3, 11, 16, 18]},
    }
    evaluation = {
        "test_flows": [
            {**CHANNEL, "resolutions": [[8, 6], [10, 6]]},
            *({**CHANNEL, "name": name} for name in tables),
        ],
        "profiles": [
            *EVALUATION["profiles"],
            *({**GIVEN, "name": name, "flow": name, "columns": c} for name, c in tables.items()),
        ],
    }
    on = [{"flow": "channel", "resolutions": [[8, 6]]}]
    model = {"name": "fit", "closure": "vreman", "train_on": on}
    experiment = compute(both(model, evaluation=evaluation), "plots")
    text = (output(experiment, "plots") / "summary.txt").read_text()
    counts = [text.count(f"scored on the profiles of {name},") for name in ("mine", *tables)]
    assert counts == [2, 1, 0]


def test_such_a_training_resumes_with_the_same_bits(evaluated, monkeypatch):
    experiment = compute(both({**MODEL, "train_on": BOTH, "prior": {"iterations": 2}}), "posterior")
    [first, job] = (job for job in experiment.jobs if job.stage in ("prior", "posterior"))
    assert (len(first.inputs["train"]), first.settings.mix) == (1, [])
    assert minutes(job, attempt=3) == minutes(job, attempt=1)
    whole = (job.output / "weights.safetensors").read_bytes()
    job.artifact().outdate()
    assert (interrupted(job, monkeypatch) / "weights.safetensors").read_bytes() == whole


def test_one_constant_is_fitted_to_both(evaluated):
    flows = {"box": ["training"], "channel": ["channel"], "joint": BOTH}
    models = [{"name": name, "closure": "vreman", "train_on": on} for name, on in flows.items()]
    experiment = compute(both(*models), "posterior")
    box, channel, joint = (result(experiment, "posterior", name, "history") for name in flows)
    assert joint["target"] == [None, "mine"]
    for index in range(11):
        errors = [history["validation"][index][1] for history in (box, channel, joint)]
        assert errors[2] == pytest.approx((errors[0] * errors[1]) ** 0.5)


def test_weights_that_do_not_fit_both_are_refused_before_any_job(here):
    jobs = plan(both({"name": "net", "closure": "cnn"}))
    [trial] = (trial for trial in trials_for(jobs, jobs, 1e9) if trial.role == "transfer")
    with pytest.raises(InputError, match="for the grid 8x8 do not fit the grid 8x6 with walls"):
        try_out(trial)


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        ({"closure": "fno"}, {}, "the closure fno needs a periodic box"),
        ({}, {"evaluation": {"profiles": [GIVEN]}}, "profiles[0].flow: only a flow with walls"),
        ({"train_on": BOTH}, {"evaluation": {"profiles": []}}, "Give evaluation.profiles"),
        ({"train_on": BOTH, "posterior": {"optimizer": "lbfgs"}}, {}, "lbfgs needs one fixed"),
        (
            {"train_on": ["training", {"flow": "channel", "posterior": {"energy_weight": 1}}]},
            {},
            "train_on.posterior.energy_weight: this trains on profiles",
        ),
    ],
)
def test_what_one_kind_of_flow_cannot_take_is_refused(here, model, overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(both({**MODEL, **model}, **overrides))
