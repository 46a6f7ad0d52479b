"""Channels from the config to the report."""

import re

import numpy as np
import pytest
import torch
from experiments import compute, computed, interrupted, output, result, run, snakemake, table
from support import ROOT

import ncl
from ncl.config.loading import load_config
from ncl.config.schema import merge
from ncl.errors import InputError
from ncl.export.exporting import export_closure
from ncl.pipeline.upgrade import wrong_trainings
from ncl.planning.plan import plan
from ncl.solver import diagnostics
from ncl.store.weights import read_description

STRESS = {"name": "stress", "closure": "stress", "options": {"channels": 4, "blocks": 1}}
MINIATURE = {
    "device": "cpu",
    "dns": {"resolution": [16, 24, 12], "store_resolution": [8, 12, 12], "burn_in": 0.06}
    | {"duration": 0.12, "save_interval": 0.01},
    "les": {"resolutions": [[8, 6, 4]], "substeps": 1},
    "models": [{"name": "vreman", "closure": "vreman"}, STRESS],
    "prior": {"iterations": 20, "batch_size": 2, "warmup": 0},
    "posterior": {"iterations": 4, "validation_unroll": 2},
    "evaluation": {"horizon": 0.04, "windows": 2, "worth": False}
    | {"statistics": {"burn_in": 0, "duration": 0.1}},
}
GIVEN = {
    "name": "mine",
    "friction_reynolds": 180,
    "columns": {"y": [0.02, 0.1, 0.5, 1], "U": [3.5, 12, 17, 18.3], "vv": [0.01, 0.2, 0.6, 0.4]},
}
WITHOUT_DNS = {
    "dns": {"scheme": "none"},
    "posterior": {"iterations": 12, "validate_every": 6, "validation_windows": 1},
    "evaluation": {"profiles": [GIVEN], "statistics": {"duration": 0.03, "until": 0.1}},
}


def miniature(*overrides):
    values = MINIATURE
    for override in overrides:
        values = merge(values, override)
    return load_config([ROOT / "config" / f"{n}.yaml" for n in ("config", "channel_small")], values)


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


@pytest.fixture
def finished(cached, sketched):
    return compute(miniature({"evaluation": {"profiles": [GIVEN]}}), "plots")


def test_coarse_data_keep_the_walls_the_flux_and_the_exact_commutator(cached):
    whole = {"dns": {"store_resolution": None}, "models": []}
    experiment = compute(miniature(whole, {"dns": {"trajectories": {"train": 0, "valid": 0}}}))
    fine = ncl.open_data(output(experiment, "dns") / "dns.zarr")
    data = ncl.open_data(output(experiment, "filter") / "data.zarr")
    grid, t = data.flow.grid, np.linspace(-1, 1, 7)
    assert grid.faces == pytest.approx(1 + np.tanh(1.7 * t) / np.tanh(1.7))
    assert data.header.attributes["format_version"] == 2
    assert diagnostics.relative_divergence(data.u, grid).max() < 1e-6
    bulk = (data.u[:, 0] * grid.heights).mean((1, 2, 3)) * 3
    assert bulk.tolist() == pytest.approx([15.7] * 13, rel=1e-5)

    u, dt = fine.u[5:6].double(), 1e-6
    ends = [ncl.advance(fine.flow, u, dt, steps) for steps in (1, 3)]
    slope = ncl.face_average(ends[1] - ends[0], grid.shape, fine.flow.grid) / (2 * dt)
    stated = data.flow.project(data.flow.force(data.u[5:6])) + data.commutator[5:6]
    assert (slope - stated).norm() < 2e-3 * data.commutator[5].norm()

    # The rows of the DNS in its own table, from the fields themselves.
    found = result(experiment, "evaluate", "none", "metrics")["data_statistics"]["dns"]
    folded = torch.cat([fine.u, fine.u.flip(3)]).double()[:, 0, :, :12]
    assert found["U"] == pytest.approx(folded.mean((0, 1, 3)).tolist(), rel=1e-5)
    assert found["u_rms"] == pytest.approx(folded.std((0, 1, 3), False).tolist(), rel=1e-4)


def test_errors_weigh_cells_by_their_volume(finished):
    data = ncl.open_data(output(finished, "filter", "8x6x4_face_test") / "data.zarr")
    v, heights = ncl.advance(data.flow, data.u[:1], 0.01), data.flow.grid.heights
    sizes = torch.stack([heights, (heights + heights.roll(-1, 1)) / 2, heights])
    squares = [(field.square() * sizes).sum() for field in (v - data.u[1], data.u[1])]
    found = result(finished, "evaluate", "none", "metrics")["error"][1]
    assert found == pytest.approx((squares[0] / squares[1]).sqrt().item(), rel=1e-3)


def test_the_tables_agree_with_each_other(finished):
    dns, run_ = (table(finished, "profiles", model=name) for name in ("dns", "vreman"))
    assert (len(dns), len(run_), dns[0]["resolution"]) == (12, 3, "16x24x12")
    y, heights = column(run_, "y"), column(run_, "height")
    squares = sum(
        (column(run_, name) - np.interp(y, column(dns, "y"), column(dns, name))) ** 2
        / np.abs(column(dns, name)).max() ** 2
        for name in ("U", "u_rms", "v_rms", "w_rms", "uv")
    )
    [summary] = table(finished, "summary", model="vreman")
    assert float(summary["profile_error"]) == pytest.approx(squares.mean(), rel=1e-4)
    assert float(summary["profile_error_weighted"]) == pytest.approx(squares @ heights, rel=1e-4)
    reynolds = (180 * column(run_, "U")[0] / y[0]) ** 0.5
    assert float(summary["friction_reynolds"]) == pytest.approx(reynolds, rel=1e-5)
    references = [row["reference"] for row in table(finished, "channel", model="vreman")]
    assert references == ["dns", "mine", "filtered_dns"]
    text = (output(finished, "plots") / "summary.txt").read_text()
    assert re.search("The free run of no closure (has not settled|is too short)", text)
    assert len(list(output(finished, "plots").glob("figures/[ps][rl]*.png"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_a_trained_closure_exports_with_its_walls(finished, suffix, tmp_path):
    model = output(finished, "posterior", "stress")
    assert "Wrote" in export_closure(model, tmp_path / f"closure{suffix}")
    assert len(read_description(model)["physics"]["faces"]) == 7
    assert read_description(model)["format_version"] == 2


@pytest.mark.parametrize(
    ("overrides", "stage", "files"),
    [
        ({"dns": {"burn_in": 0.01}}, "dns", "dns.zarr/*/0*"),
        (merge(WITHOUT_DNS, {"models": [STRESS]}), "posterior", "[wh]*"),
    ],
)
def test_an_interrupted_job_ends_with_the_same_bits(overrides, stage, files, here, monkeypatch):
    job = next(job for job in plan(miniature(overrides)) if job.stage == stage)
    run(job)
    whole = {path.relative_to(job.output): path.read_bytes() for path in job.output.glob(files)}
    (here / "again").mkdir()
    monkeypatch.chdir(here / "again")
    resumed = interrupted(job, monkeypatch)
    assert len(whole) > 1
    assert whole == {path.relative_to(resumed): path.read_bytes() for path in resumed.glob(files)}


def test_profiles_alone_train_and_fit_without_a_dns(cached, sketched):
    experiment = compute(miniature(WITHOUT_DNS, {"posterior": {"learning_rate": 1e-2}}), "plots")
    assert {job.stage for job in experiment.jobs} == {"posterior", "evaluate", "plots"}
    scores = dict(result(experiment, "posterior", "stress", "history")["validation"])
    assert scores[12] < scores[0]
    plain, trained = (table(experiment, "summary", model=name)[0] for name in ("none", "stress"))
    assert float(trained["profile_error"]) < float(plain["profile_error"])
    assert (trained["error_mean"], trained["free_survival_time"]) == ("", "0.1")
    text = (output(experiment, "plots") / "summary.txt").read_text()
    assert "is scored on the profiles of mine, which it was trained on" in text
    assert ncl.load_closure(output(experiment, "posterior", "stress")).grid.walls


@pytest.mark.slow
def test_a_driven_plane_channel_settles_on_the_parabola_and_says_that_it_is_laminar(cached):
    flow = {"dimension": 2, "lengths": [3, 2], "reynolds": 4, "walls": {"stretching": 1}}
    settings = {
        "flow": {**flow, "forcing": {"kind": "pressure_gradient", "options": {"force": 1}}},
        "dns": {"resolution": [8, 16], "store_resolution": [4, 8], "burn_in": 8}
        | {"trajectories": {"train": 0, "valid": 0}},
        "les": {"resolutions": [[4, 8]]},
        "models": [],
    }
    experiment = compute(miniature(settings), "plots")
    dns = table(experiment, "profiles", model="dns")
    y = column(dns, "y")
    assert column(dns, "U") == pytest.approx(2 * y * (2 - y), abs=0.02)
    text = (output(experiment, "plots") / "summary.txt").read_text()
    assert "The DNS at 8x16 went laminar" in text
    assert "The free run of no closure went laminar" in text


OWN = """
import torch

class Drag(torch.nn.Module):
    def __init__(self, flow):
        super().__init__()
        self.register_buffer("heights", flow.grid.heights.float(), persistent=False)
        self.rate = torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, u):
        return self.rate * self.heights * (u.mean((2, 4), keepdim=True) - u)
"""
SLOWING = """
class Slowing(Drag):
    def forward(self, u):
        return -0.01 * self.rate * u
"""


@pytest.mark.slow
def test_an_own_closure_trains_on_the_profiles_of_a_dns_and_meets_a_flow_without_one(here):
    (here / "own.py").write_text(OWN)
    other = {"name": "other", "flow": {"walls": {"stretching": 1}}, "dns": {"scheme": "none"}}
    settings = {
        "models": [{"name": "drag", "closure": "own.py:Drag"}, {"name": "amd", "closure": "amd"}],
        "posterior": {"statistics": {}, "gradient": "checkpointed"},
        "evaluation": {"test_flows": [other], "profiles": [{**GIVEN, "flow": "other"}]},
    }
    experiment = compute(miniature(settings), "plots")
    rows = table(experiment, "summary", model="drag", stage="posterior")
    found = [(row["test_flow"], row["profile_reference"], bool(row["error_mean"])) for row in rows]
    assert found == [("training", "dns", True), ("other", "mine", False)]
    assert np.isfinite(column(rows, "profile_error")).all()
    first = table(experiment, "profiles", model="drag", test_flow="other")[0]
    assert float(first["height"]) == pytest.approx(1 - np.tanh(2 / 3) / np.tanh(1))
    text = (output(experiment, "plots") / "summary.txt").read_text()
    assert "amd, fitted is scored on the profiles of DNS" in text


def test_a_training_that_saw_the_viscous_stress_alone_repeats_unless_that_was_all(here):
    (here / "own.py").write_text(OWN + SLOWING)
    models = [{"name": name, "closure": f"own.py:{name}"} for name in ("Drag", "Slowing")]
    config = miniature(WITHOUT_DNS, {"models": models, "posterior": {"iterations": 1}})
    (here / "experiment.yaml").write_text(config.model_dump_json(exclude_unset=True))
    # Outside Snakemake, a job leaves its folder as an earlier release did.
    compute(config, "posterior")
    before = computed(here)
    snakemake(here, "posterior")
    repeated = computed(here).items() - before.items()
    assert [job.label.split("_")[0] for job in plan(config) if job.address in dict(repeated)] == [
        "Slowing"
    ]
    assert not wrong_trainings(plan(config))


def test_a_step_that_is_too_long_is_named(here):
    config = miniature(WITHOUT_DNS, {"dns": {"save_interval": 0.2}, "models": [STRESS]})
    config.evaluation.statistics.duration = 2
    plain, training, *_ = plan(config)
    with pytest.raises(InputError, match=r"Raise les\.substeps from 1"):
        run(training)
    run(plain)
    assert "Raise les.substeps" in (plain.output / "metrics.json").read_text()


def model(**entry):
    return {"models": [{**STRESS, **entry}]}


def given(**changes):
    return merge(WITHOUT_DNS, {"evaluation": {"profiles": [{**GIVEN, **changes}]}})


def faces(*values):
    return {"flow": {"walls": {"stretching": None, "faces": list(values)}}}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"flow": {"walls": {"faces": [0, 1, 2]}}}, "give stretching or faces"),
        (faces(0, 1, 2), "has 3 faces, which make 2 rows of cells, not 24"),
        (faces(0, 0.5, 1), "they span 1, but flow.lengths makes the channel 2 high"),
        (faces(0, 2, 1), "increase"),
        (faces(*np.linspace(0, 2**0.5, 25) ** 2), "must be symmetric"),
        ({"flow": {"walls": None}}, "channel needs flow.walls"),
        ({"flow": {"initial": {"kind": "random"}}}, "With walls, use channel"),
        ({"flow": {"forcing": {"kind": "band"}}}, "band needs a periodic box"),
        ({"dns": {"scheme": "spectral"}}, "spectral needs a periodic box"),
        ({"les": {"filters": ["gaussian"]}}, "gaussian needs a periodic box"),
        ({"les": {"resolutions": [[8, 16, 4]]}}, "does not divide"),
        (model(closure="fno", options={}), "models[0]: the closure fno needs a periodic box"),
        (model(prior={"noise": 1}), "models[0].prior.noise"),
        (model(name="DNS"), "reserved"),
        (model(posterior={"statistics": {"target": "dsn"}}), "Did you mean 'dns'?"),
        (model(posterior={"statistics": {}, "optimizer": "lbfgs"}), "lbfgs needs one fixed batch"),
        (model(posterior={"statistics": {}, "energy_weight": 1}), "that setting is for snapshots"),
        ({"dns": {"scheme": "none"}}, "Give evaluation.profiles"),
        ({"dns": {"scheme": "none"}, "flow": {"walls": False}}, "need flow.walls"),
        ({"evaluation": {"statistics": {"duration": 1e-3}}}, "at least one interval"),
        (given(friction_reynolds=550), "and this flow one of about 180"),
        (given(flow="other"), "evaluation.profiles[0].flow"),
        (given(columns={"y": [0, 1], "urms": [1, 2]}), "Did you mean 'u_rms'?"),
        (given(columns={"y": 1, "U": 2}), "give a path"),
        (given(columns={"y": 0, "U": 1}, path="a.txt"), "greater than or equal to 1"),
        (given(columns={"y": 1, "U": 2}, path="absent.txt"), "cannot read absent.txt"),
    ],
)
def test_a_bad_channel_names_the_key_and_the_cause(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(miniature(overrides))
