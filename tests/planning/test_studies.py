"""Several flows and grids, warm starts and sweeps."""

import re
import shutil

import numpy as np
import pytest
import torch
from experiments import (
    NOTHING,
    catch_up,
    compute,
    output,
    result,
    snakemake,
    summary,
    tiny,
    write_config,
)
from support import ROOT

import ncl
from ncl import cli
from ncl.errors import InputError
from ncl.learning.mixing import Task, tie, together
from ncl.planning.plan import plan
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out
from ncl.store.weights import read_description

pytestmark = pytest.mark.usefixtures("sketched")
CNN = {"name": "cnn", "closure": "cnn", "options": {"channels": [4], "radii": 1}}
SKIP = {"iterations": 0}
SLOW = {"name": "slow", "flow": {"reynolds": 20}, "resolutions": 16}


def child(start_from, **settings):
    return {"name": "child", "closure": "cnn", "start_from": str(start_from), **settings}


def validation(experiment, stage, label):
    return [score for _, score in result(experiment, stage, label, "history")["validation"]]


def rollout_error(closure, data):
    """Over the one window of a whole trajectory."""
    return ncl.evaluate(closure, data, horizon=0.1, windows=1, substeps=1)["error_mean"]


def test_tied_closures_get_the_gradient_of_their_losses_geometric_mean():
    flows = [ncl.NavierStokes(ncl.Grid(shape, (1, 2)), 0.01) for shape in ((8, 12), (16, 8))]
    fields = [ncl.random_field(flow.grid, peak_wavenumber=2) for flow in flows]

    def task(closure, u):
        return Task(closure, lambda v: closure(v).square().mean(), lambda _: [u], lambda: 0)

    def build(flow):
        torch.manual_seed(0)
        return ncl.make_closure("stress", flow, channels=4, blocks=1)

    def gradient(task):
        found = torch.autograd.grad(task.loss(*task.batches(0)), list(task.model.parameters()))
        return torch.cat([part.flatten() for part in found])

    apart = [task(build(flow), u) for flow, u in zip(flows, fields, strict=True)]
    a, b = (each.loss(*each.batches(0)).item() for each in apart)
    expected = ((b / a) ** 0.5 * gradient(apart[0]) + (a / b) ** 0.5 * gradient(apart[1])) / 2
    first = build(flows[0])
    both = together([task(first, fields[0]), task(tie(build(flows[1]), first), fields[1])])
    assert both.loss(*both.batches(0)).item() == pytest.approx((a * b) ** 0.5, rel=1e-5)
    assert torch.allclose(gradient(both), expected, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("values", [(-2, 3), (-2, -1e-6), (0, 3), (1e-20, 1e6)])
def test_a_mix_lowers_each_loss_whatever_its_sign_and_size(values):
    model = torch.nn.ParameterList([torch.tensor(values, dtype=torch.float32)])
    tasks = [Task(model, lambda i=i: model[0][i], lambda _: [], lambda: 0) for i in (0, 1)]
    [slopes] = torch.autograd.grad(together(tasks).loss(), model[0])
    assert slopes.isfinite().all()
    assert (slopes > 0).all()


@pytest.mark.slow
def test_one_model_learns_from_two_flows_and_grids_and_every_model_is_tested_on_both(device, here):
    mix = {"train_on": ["training", "slow"]}
    models = [CNN, {**CNN, "name": "both", **mix}, {"name": "c", "closure": "smagorinsky", **mix}]
    config = tiny(device=device.type, models=models, evaluation={"test_flows": SLOW})
    experiment = compute(config, "plots")

    def mean_error(model, role):
        paths = (f"8x8_face/{role}_0", f"16x16_face/{role}_slow_0")
        sets = [ncl.open_data(f"results/t/data/{path}.zarr") for path in paths]
        weights = output(experiment, "posterior", model)
        return np.prod([rollout_error(ncl.load_closure(weights, d.flow), d) for d in sets]) ** 0.5

    for model, role in (("both", "valid"), ("c_", "train")):
        best = min(validation(experiment, "posterior", model))
        assert best == pytest.approx(
            mean_error(model, role), rel=1e-3 if device.type == "cuda" else 1e-4
        )
    rows = [row for row in summary(".", "t") if row["stage"] == "posterior"]
    origins = {"cnn": "training 8", "both": "training 8; slow 16", "c": "training 8; slow 16"}
    assert [(r["model"], r["trained_on"], r["test_flow"], r["resolution"]) for r in rows] == [
        (*origin, *tested)
        for origin in origins.items()
        for tested in (("training", "8"), ("slow", "16"))
    ]
    matrix = (here / "results/t/tables/matrix_face_filter_consistent.tex").read_text()
    own, other = (f"{float(row['error_mean']):.3g}" for row in rows[:2])
    assert re.search(rf"cnn, a-posteriori +& +training 8 +& +{own}\* +& +{other} ", matrix)
    assert "cnn, a-posteriori, from grid 8" in (here / "results/t/summary.txt").read_text()


def test_each_flow_of_a_mix_trains_on_its_own_windows_and_loss_terms(device):
    # These windows span whole trajectories, so they are the same whatever the seed.
    long = {"windows": 1, "unroll": 10, "spectrum_weight": 0.5, "energy_weight": 2}
    models = [
        {**CNN, "name": name, "prior": SKIP, **settings}
        for name, settings in {
            "both": {"train_on": ["training", {"flow": "slow", "posterior": long}]},
            "short": {},
            "long": {"train_on": "slow", "posterior": long},
        }.items()
    ]
    config = tiny(device=device.type, models=models, evaluation={"test_flows": SLOW})
    experiment = compute(config, "posterior")
    both, *apart = (
        result(experiment, "posterior", model["name"], "history")["losses"][0] for model in models
    )
    assert both == pytest.approx(np.prod(apart) ** 0.5, rel=1e-4)


def test_a_flows_own_windows_count_in_its_key_and_its_memory():
    def job(own, **shared):
        model = {**CNN, "train_on": {"posterior": own}, "posterior": shared}
        return next(job for job in plan(tiny(models=[model])) if job.stage == "posterior")

    assert job({"unroll": 3}, unroll=3).key == job({}, unroll=3).key
    assert job({"spectrum_weight": 0}, spectrum_weight=1).key != job({}, spectrum_weight=1).key
    # The model's own window would not fit the data, but no flow takes it.
    assert job({"unroll": 9}, unroll=99).cost == job({}, unroll=9).cost != job({}, unroll=3).cost


def test_imported_data_mix_with_a_simulated_flow(evaluated):
    shutil.copytree(evaluated / "t/dns/valid_0.zarr", "lab.zarr")
    shutil.copytree(evaluated / "t/dns/test_0.zarr", "unseen.zarr")
    lab = {"name": "lab", "data": {"train": "lab.zarr", "valid": "lab.zarr", "test": "unseen.zarr"}}
    model = {**CNN, "train_on": ["training", {"flow": "lab", "resolutions": [8, 16]}]}
    experiment = compute(tiny(models=[model], evaluation={"test_flows": lab}), "prior")
    assert len(result(experiment, "prior", "cnn", "record")["inputs"]["train"]) == 3


def test_a_flow_shares_its_dns_with_an_experiment_of_its_own():
    mixed = tiny(models=[{**CNN, "train_on": "slow"}], evaluation={"test_flows": SLOW})
    alone = tiny(models=[CNN], flow=SLOW["flow"], les={"resolutions": 16})
    assert {job.key for job in plan(alone)[:-1]} < {job.key for job in plan(mixed)}


def test_weights_that_depend_on_the_grid_are_refused_before_any_job(here):
    (here / "bias.py").write_text(
        "import torch\n"
        "class Bias(torch.nn.Module):\n"
        "    def __init__(self, flow):\n"
        "        super().__init__()\n"
        "        self.gain = torch.nn.Parameter(torch.zeros(flow.grid.shape))\n"
        "    def forward(self, u):\n"
        "        return self.gain * u\n"
    )
    model = {"name": "bias", "closure": "bias.py:Bias"}
    jobs = plan(tiny(models=[model], evaluation={"test_flows": SLOW}))
    with pytest.raises(InputError, match="for the grid 8x8 do not fit the grid 16x16"):
        list(map(try_out, trials_for(jobs, jobs, 1e9)))


def test_a_child_goes_on_from_where_its_parent_ended(evaluated):
    longer = child("cnn", prior=SKIP) | {"name": "longer"}
    config = tiny(models=[CNN, child("cnn"), longer])
    assert not any(" cnn_" in title for title in catch_up(config))
    experiment = compute(config, "posterior")
    for stage, name in (("prior", "child"), ("posterior", "longer")):
        assert validation(experiment, stage, name)[0] == min(validation(experiment, stage, "cnn"))


@pytest.mark.parametrize("stage", ["prior", "posterior"])
@pytest.mark.parametrize("name", ["network.layers.0", "network.layers.0.bias"])
def test_frozen_weights_stay_as_they_were_and_all_others_learn(evaluated, stage, name):
    own = {"frozen": [name], "weight_decay": 0.1, "keep": "last"}
    model = child("cnn", **{"prior": SKIP, "posterior": SKIP, stage: own})
    experiment = compute(tiny(models=[CNN, model]), "posterior")
    before, after = (
        ncl.load_closure(output(experiment, stage, label)).state_dict()
        for label in ("cnn", "child")
    )
    for weight in before:
        assert torch.equal(before[weight], after[weight]) == weight.startswith(name)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["lift", "gates"], "no weight 'gates' to be frozen. Did you mean 'gate'"),
        (["lift", "gate", "output", "dispersion"], "all of its weights are frozen"),
    ],
)
def test_what_cannot_be_frozen_is_refused_before_any_job(here, names, message):
    jobs = plan(tiny(models=[{"name": "m", "closure": "local", "posterior": {"frozen": names}}]))
    with pytest.raises(InputError, match=message):
        list(map(try_out, trials_for(jobs, jobs, 1e9)))


def test_a_child_knows_the_flows_that_its_parent_was_trained_on(evaluated):
    model = child("stress_2d", closure="stress", prior={"iterations": 1}, posterior=SKIP)
    experiment = compute(tiny(models=[model, CNN]), "prior")
    own, both = (
        read_description(output(experiment, "prior", label))["trained_range"]["cell_reynolds"]
        for label in ("cnn", "child_prior")
    )
    assert own[1] < 66.3
    assert both == [own[0], 262]


def test_replacing_a_parents_weights_retrains_its_child_and_the_old_child_still_loads(evaluated):
    def adopt(stage):
        shutil.copy(next(evaluated.glob(f"t/models/cnn_{stage}_*/weights.safetensors")), stage)

    adopt("prior"), adopt("posterior")
    config = tiny(name="warm", models=[child("parent", prior=SKIP)])
    shutil.copy("prior", "parent")
    old = output(compute(config), "posterior", "child")
    u = ncl.open_data(evaluated / "t/data/8x8_face/test_0.zarr").u
    force = ncl.load_closure(old)(u)
    shutil.copy("prior", "parent")
    assert catch_up(config) == []

    shutil.copy("posterior", "parent")
    assert [title.split()[0] for title in catch_up(config)] == ["prior", "posterior", "evaluate"]
    first = validation(compute(config), "posterior", "child")[0]
    assert first == min(validation(compute(tiny()), "posterior", "cnn"))
    assert torch.equal(ncl.load_closure(old)(u), force)


def test_shipped_weights_are_evaluated_as_they_are(evaluated):
    model = child("stress_2d_64", closure="stress", prior=SKIP, posterior=SKIP)
    found = result(compute(tiny(models=[model])), "evaluate", "child", "metrics")
    data = ncl.open_data(evaluated / "t/data/8x8_face/test_0.zarr")
    closure = ncl.load_pretrained("stress_2d_64", data.flow)
    expected = ncl.evaluate(closure, data, horizon=0.03, windows=2, substeps=1)
    assert found["error_mean"] == expected["error_mean"]
    assert found["validation_error"] is None


@pytest.mark.slow
def test_shipped_weights_are_exported_by_name(here, monkeypatch):
    monkeypatch.setattr("sys.argv", ["ncl", "export", "stress_2d_64", "--out", "shipped.pt2"])
    cli.main()
    u = torch.cat([ncl.random_field(ncl.Grid((64, 64)), seed=seed) for seed in (0, 1)])
    force = ncl.load_pretrained("stress_2d_64")(u)
    assert (torch.export.load("shipped.pt2").module()(u) - force).norm() < 1e-4 * force.norm()


def test_a_sweep_is_its_members_and_only_the_best_on_validation_data_is_ranked(evaluated):
    sweep = {"prior.learning_rate": ["1e-5", 3e-2], "options.channels": [[4], [2, 2]]}
    model = {**CNN, "name": "s", "sweep": sweep, "posterior": SKIP}
    experiment = compute(tiny(models=[model]), "plots")
    third = plan(tiny(models=[{**CNN, "prior": {"learning_rate": 3e-2}}]))
    assert output(experiment, "prior", "s_3") in [job.output for job in third]
    rows = summary(".", "t")[1:]
    assert [(row["prior.learning_rate"], row["options.channels"]) for row in rows] == [
        (rate, channels) for rate in ("1e-05", "0.03") for channels in ("[4]", "[2, 2]")
    ]
    for row in rows:
        best = min(validation(experiment, "prior", row["model"]))
        assert float(row["validation_error"]) == pytest.approx(best, rel=1e-6)
    chosen = min(rows, key=lambda row: float(row["validation_error"]))["model"]
    ranking = (evaluated / "t/tables/ranking_8_face_consistent_training.tex").read_text()
    assert set(re.findall(r"s\\_\d", ranking)) == {chosen.replace("_", r"\_")}


def test_the_last_weights_can_be_kept_though_worse_and_state_their_own_error():
    harmful = {"iterations": 2, "learning_rate": 1, "validate_every": 1}
    models = [
        {**CNN, "name": keep, "prior": {**harmful, "keep": keep}, "posterior": SKIP}
        for keep in ("best", "last")
    ]
    experiment = compute(tiny(models=models), "prior")
    scores = validation(experiment, "prior", "last")
    best, last = (
        read_description(output(experiment, "prior", keep))["validation_error"]
        for keep in ("best", "last")
    )
    assert best == min(scores) < last == scores[-1]


def test_members_with_other_windows_are_validated_alike():
    jobs = plan(tiny(models=[{**CNN, "sweep": {"posterior.unroll": [1, 2]}}]))
    trainings = [job.settings.training for job in jobs if job.stage == "posterior"]
    assert [(t.unroll, t.validation_unroll) for t in trainings] == [(1, 10), (2, 10)]


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([{**CNN, "train_on": "slwo"}], "models[0].train_on: no flow is named 'slwo'. Did you"),
        ([{**CNN, "train_on": {"resolutions": 5}}], "models[0].train_on[0].resolutions: 5x5"),
        ([{**CNN, "train_on": ["slow", {"flow": "slow", "resolutions": 16}]}], "listed twice"),
        ([{**CNN, "train_on": {"posterior": {"unroll": 11}}}], "train_on[0].posterior.unroll: a"),
        ([{**CNN, "train_on": {"posterior": {"unrol": 2}}}], "Did you mean 'unroll'?"),
        (
            [{**CNN, "train_on": {"posterior": {"unroll": 3}}, "posterior": {"segments": 2}}],
            "train_on[0].posterior: unroll (3) must be a multiple of segments (2)",
        ),
        ([child("cnn"), CNN], "from above it"),
        ([child("child")], "from above it"),
        ([child("stress_2d_46")], "Did you mean 'stress_2d_64'?"),
        ([child("stress_2d_64")], "models[0].closure: 'stress_2d_64' is a stress, not a cnn"),
        ([child(ROOT / "README.md")], "is damaged, or is not a weights file"),
        ([CNN, child("cnn", options={"channels": [8]})], "models[1].options: they come from"),
        ([{**CNN, "prior": SKIP}, child("cnn")], "Give this one prior: {iterations: 0}"),
        ([{**CNN, "sweep": {"flow.reynolds": [1, 2]}}], "'flow.reynolds' is not a setting under"),
        ([{**CNN, "sweep": {"prior.learning_rat": [1, 2]}}], "Did you mean 'learning_rate'?"),
        ([{**CNN, "sweep": {"prior.clip": ["1e-3", 0.001]}}], "listed twice"),
        ([{**CNN, "sweep": {"prior.clip": []}}], "models[0].sweep"),
        ([{**CNN, "sweep": {"prior.warmup": list(range(1001))}}], "the limit is 1,000"),
        ([{**CNN, "sweep": {"prior.clip": 1}}, {**CNN, "name": "CNN_1"}], "Rename one"),
    ],
)
def test_what_cannot_be_meant_is_refused_by_name(models, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(tiny(models=models, evaluation={"test_flows": SLOW}))


@pytest.mark.slow
def test_the_workflow_runs_a_study_with_all_of_them(tmp_path):
    models = [
        {**CNN, "sweep": {"prior.learning_rate": [1e-3, 1e-2]}, "posterior": SKIP},
        child("cnn_2", train_on=["training", "slow"]),
        child("stress_2d_64", name="shipped", closure="stress", prior=SKIP, posterior=SKIP),
    ]
    evaluation = {"test_flows": {**SLOW, "resolutions": 32}, "worth": True}
    write_config(tmp_path, models=models, evaluation=evaluation, prior={"iterations": 20})
    printed = snakemake(tmp_path)
    assert "Sweep cnn: a-priori" in printed
    assert "Worth at grid 32, tested on flow slow" in printed
    assert len(summary(tmp_path)) == 12
    assert NOTHING in snakemake(tmp_path)
