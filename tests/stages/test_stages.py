"""Each stage on the smoke data, in this process."""

import logging
import math
import re
from functools import partial

import numpy as np
import pytest
import torch
import xarray
from experiments import SMALL_CNN, compute, numbers, output, result, smoke, summary
from support import distance

import ncl
from ncl.config.training import Posterior
from ncl.data.loading import open_data
from ncl.data.snapshots import Snapshots
from ncl.errors import InputError
from ncl.flows.building import build_flow
from ncl.learning.loop import Loop
from ncl.learning.losses import posterior_loss
from ncl.learning.sampling import posterior_batch
from ncl.store.trajectory import Trajectory


def coarse(experiment, label="16x16_face_test_0"):
    data = Trajectory(output(experiment, "filter", label) / "data.zarr")
    fields = (torch.tensor(data.read(name)) for name in ("u", "commutator"))
    return build_flow(data.header.physics), *fields


@pytest.mark.parametrize("kind", ["face", "volume", "gaussian", "spectral"])
@pytest.mark.parametrize("route", ["full store", "extra filter"])
def test_the_commutator_completes_the_time_derivative(kind, route, device, cached):
    extras = [
        {"filter": name, "resolutions": [[8, 16]]} for name in ("volume", "gaussian", "spectral")
    ]
    stored = (
        {"store_resolution": None}
        if route == "full store"
        else {"store_resolution": 16, "extra_filters": extras}
    )
    dns = {"resolution": [32, 48], "precision": "float64", "duration": 8e-4, "save_interval": 1e-4}
    config = smoke(
        device=device.type, seed=int(device.type == "cuda"), models=[],
        flow={"lengths": [1, 2]}, dns={**dns, **stored, "trajectories": {"train": 0, "valid": 0}},
        les={"resolutions": [[8, 16]], "filters": kind}, evaluation={"horizon": 1e-4},
    )  # fmt: skip
    flow, u, commutator = coarse(compute(config, "filter"), "8x16")
    derivative = (u[:-4] - 8 * u[1:-3] + 8 * u[3:-1] - u[4:]) / 12e-4
    resolved = flow.project(flow.force(u))
    assert distance((resolved + commutator)[2:-2], derivative) < 1e-6
    assert distance(resolved[2:-2], derivative) > 0.1


def test_coarse_data_opens_in_xarray_and_describes_itself(cached):
    compute(smoke(), "filter")
    data = xarray.open_zarr("results/smoke/data/16x16_face/train_0.zarr")
    assert data.u.dims == data.commutator.dims == ("time", "component", "x", "y")
    assert data.time.values == pytest.approx(0.01 * np.arange(31))
    assert (data.viscosity, data.attrs["filter"], data.format_version) == (1 / 500, "face", 1)
    assert "upper face" in data.staggering
    source = data.provenance["source"]
    assert (source["settings"]["seed"], source["path"]) == ([0, 0, 0], "c")
    assert {"versions", "commit", "device"} <= source.keys()


def test_an_under_resolved_dns_warns_and_a_resolved_one_does_not(here, caplog):
    compute(smoke(), "dns")
    assert "under-resolved" not in caplog.text
    compute(smoke(flow={"reynolds": 20000}), "dns")
    assert "under-resolved" in caplog.text


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_cuda_without_one_is_an_error(here):
    with pytest.raises(InputError, match="device: cuda was asked for"):
        compute(smoke(device="cuda"), "dns")


def test_errors_follow_their_definitions(cached):
    experiment = compute(smoke())
    metrics = result(experiment, "evaluate", "cnn_posterior", "metrics")
    flow, u, commutator = coarse(experiment)
    closure = ncl.load_closure(output(experiment, "posterior", "cnn"))

    def window_error(start):
        v, errors = u[start][None], []
        for truth in u[start + 1 : start + 11]:
            v = ncl.advance(ncl.LES(flow, closure), v, 0.005, 2)
            errors.append(distance(v[0], truth))
        return np.mean(errors)

    assert metrics["error_first_window"] == pytest.approx(window_error(0), rel=1e-4)
    assert metrics["error_mean"] == pytest.approx(
        np.mean([window_error(s) for s in (0, 10, 20)]), rel=1e-4
    )
    force = closure(u)
    assert metrics["prior_error"] == pytest.approx(distance(force[:11], commutator[:11]), rel=1e-4)
    assert metrics["prior_error_projected"] == pytest.approx(
        distance(flow.project(force)[:11], commutator[:11]), rel=1e-4
    )
    assert metrics["energy_transfer"] == pytest.approx((u * force).sum(1).mean().item(), rel=1e-3)


WAYS = {
    "adam": {},
    "adamw": {"optimizer": "adamw", "weight_decay": 0.01, "warmup": 3, "clip": 0.1},
    "muon": {"optimizer": "muon"},
    "lbfgs": {"optimizer": "lbfgs", "iterations": 6},
    "noise": {"noise": 1},
    "squared": {"loss": "squared"},
    "energy": {"energy_weight": 1e3},
    "enstrophy": {"enstrophy_weight": 1e2},
    "spectrum": {"spectrum_weight": 1e2},
    "multiple shooting": {"unroll": 4, "segments": 2},
    "growing": {"initial_unroll": 1},
    "uneven": {"max_stride": 2},
    "checkpointed": {"solver": "rk4", "gradient": "checkpointed", "substeps": 1},
    "fixed step": {"solver": "midpoint"},
    "adaptive": {"solver": "tsit5", "rtol": 1e-3, "atol": 1e-3, "substeps": 1},
    "adjoint": {"solver": "rk4_38", "gradient": "adjoint", "substeps": 1},
}
QUICK_WAYS = ("adam", "lbfgs", "multiple shooting", "adjoint")


@pytest.mark.parametrize("precision", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "way", [pytest.param(way, marks=() if way in QUICK_WAYS else pytest.mark.slow) for way in WAYS]
)
def test_every_way_of_training_lowers_its_own_loss(way, precision, device, cached, caplog):
    caplog.set_level(logging.INFO)
    settings = {"iterations": 12, "learning_rate": 3e-3, "substeps": 2, "unroll": 3, **WAYS[way]}
    config = smoke(
        device=device.type, training_seeds=int(device.type == "cuda"), models=[SMALL_CNN],
        les={"precision": precision}, prior={"iterations": 20}, posterior=settings,
    )  # fmt: skip
    experiment = compute(config, "posterior")
    history = result(experiment, "posterior", "cnn", "history")
    assert (len(history["losses"]), history["skipped"]) == (settings["iterations"], 0)

    # Batches differ too much to compare, so the same settings are also run on one fixed batch.
    training, dtype = Posterior(**settings), getattr(torch, precision)
    train = open_data(output(experiment, "filter", "16x16_face_train") / "data.zarr")
    batch = posterior_batch(Snapshots([train], ["u"], device, dtype, math.inf), training, 0, 11)
    flow = train.flow
    closure = ncl.load_closure(output(experiment, "prior")).to(device)
    loss = partial(posterior_loss, ncl.LES(flow, closure), flow.grid, training)
    losses = Loop(closure, loss, training, cuda_graph=True).run(lambda _: batch).losses
    assert losses[-1] < 0.99 * losses[0]
    assert ("from the direct one" in caplog.text) == (way == "adjoint")
    if way not in ("adaptive", "adjoint", "fixed step"):
        assert result(experiment, "posterior", "cnn", "record")["cuda_graph"] == (
            device.type == "cuda"
        )


@pytest.mark.parametrize(
    "way",
    [
        {"optimizer": "lbfgs", "iterations": 15},
        {"loss": "squared"},
        {"projected": True},
        {"augment": True, "iterations": 300},
    ],
    ids=str,
)
def test_every_way_of_prior_training_lowers_its_loss(way, device, cached):
    config = smoke(
        device=device.type, training_seeds=int(device.type == "cuda"), models=[SMALL_CNN], prior=way
    )
    losses = result(compute(config, "prior"), "prior", "cnn", "history")["losses"]
    third = len(losses) // 3
    assert np.mean(losses[-third:]) < 0.97 * np.mean(losses[:third])


def test_windows_stay_inside_one_trajectory_and_segments_join(cached):
    experiment = compute(smoke(), "filter")
    stores = [
        open_data(job.artifact().output / "data.zarr")
        for job in experiment.jobs
        if job.stage == "filter"
    ]
    data = Snapshots(stores, ["u"], torch.device("cpu"), torch.float64, math.inf)
    training = Posterior(windows=50, unroll=6, segments=3, max_stride=4)
    windows, intervals = posterior_batch(data, training, seed=0, iteration=0)
    assert set((intervals / 0.01).round().flatten().tolist()) == {1, 2, 3, 4}
    segments = windows.unflatten(0, (50, 3))
    assert torch.equal(segments[:, :-1, -1], segments[:, 1:, 0])


@pytest.mark.slow
def test_streamed_data_give_the_same_bits_as_resident_data(device, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    found = []
    for limit in (None, 0):
        (tmp_path / str(limit)).mkdir()
        monkeypatch.chdir(tmp_path / str(limit))
        short = {
            "prior": {"iterations": 10},
            "posterior": {"iterations": 5},
            "dns": {"trajectories": {"train": 2}},
        }
        compute(
            smoke(
                device=device.type,
                deterministic=True,
                data_cache_gb=limit,
                models=[SMALL_CNN],
                **short,
            )
        )
        found.append(numbers(tmp_path / str(limit)))
        assert ("Streaming" in caplog.text) == (limit == 0)
    assert found[0] == found[1]


def test_a_model_that_blows_up_is_a_row_and_the_others_go_on(cached, sketched):
    (cached / "wild.py").write_text(
        "import torch\n"
        "class Wild(torch.nn.Module):\n"
        "    def __init__(self, flow):\n"
        "        super().__init__()\n"
        "        self.gain = torch.nn.Parameter(torch.tensor(1e5))\n"
        "    def forward(self, u):\n"
        "        return self.gain * u\n"
    )
    wild = {"name": "wild", "closure": "wild.py:Wild", "posterior": {"patience": 3}}
    experiment = compute(smoke(name="wild", models=[wild, SMALL_CNN]), "plots")
    metrics = result(experiment, "evaluate", "wild_posterior", "metrics")
    assert (metrics["error_mean"], metrics["survival_time"]) == (math.inf, 0)
    assert result(experiment, "evaluate", "cnn_posterior", "metrics")[
        "survival_time"
    ] == pytest.approx(0.3)
    page = (cached / "results" / "wild" / "report.html").read_text()
    assert "wild, a-posteriori loses to no closure" in page
    assert "stopped early, since 3 updates in a row failed" in page
    assert "Best: cnn" in page


@pytest.mark.slow
def test_the_leaderboard_has_seeds_other_flows_and_finer_grids(cached, sketched):
    other = {"name": "calm", "flow": {"reynolds": 200, "forcing": {"wavenumber": 2}}}
    config = smoke(
        name="board", training_seeds=[0, 1], models=[SMALL_CNN], posterior={"iterations": 0},
        evaluation={"finer_resolutions": 32, "test_flows": other},
    )  # fmt: skip
    compute(config, "plots")
    rows = summary(cached, "board")
    errors = {
        (r["model"], r["resolution"], r["seed"], r["test_flow"]): float(r["error_mean"])
        for r in rows
    }
    assert len(errors) == len(set(errors.values())) == 8
    assert errors["none", "32", "", "training"] < errors["none", "16", "", "training"] / 2
    low, high = sorted(errors["cnn", "16", seed, "calm"] for seed in "01")
    page = (cached / "results" / "board" / "report.html").read_text()
    assert f"({low:.3g} to {high:.3g})" in page.partition("tested on flow calm")[2]
    assert "<h3>Grid 32" not in page


def test_an_les_step_that_is_too_long_is_named_before_training_and_in_the_report(here, sketched):
    hasty = {"dns": {"save_interval": 0.1, "duration": 1.5}, "les": {"substeps": 1}}
    with pytest.raises(InputError, match=r"Raise les.substeps from 1 to (\d+)") as caught:
        compute(smoke(**hasty, prior={"iterations": 0}, models=[SMALL_CNN]), "posterior")
    compute(smoke(**hasty, models=[]), "plots")
    assert "les.substeps" in (here / "results/smoke/report.html").read_text()
    advised = int(str(caught.value).rstrip(".").split()[-1])
    mended = compute(smoke(dns=hasty["dns"], les={"substeps": advised}, models=[]))
    assert result(mended, "evaluate", "none", "metrics")["survival_time"] == pytest.approx(1.5)


def test_a_closure_that_turns_nan_late_hands_on_its_last_sound_weights(cached, caplog):
    caplog.set_level(logging.INFO)
    (cached / "late.py").write_text(
        "import torch\n"
        "class Late(torch.nn.Module):\n"
        "    def __init__(self, flow, limit):\n"
        "        super().__init__()\n"
        "        self.gain, self.limit = torch.nn.Parameter(torch.tensor(0.0)), limit\n"
        "    def forward(self, u):\n"
        "        return self.gain * u + 0 * (self.limit - self.gain.abs()).sqrt()\n"
    )
    models = [
        {"name": name, "closure": "late.py:Late", "options": {"limit": limit}}
        for name, limit in (("late", 0.05), ("never", -1))
    ]
    experiment = compute(smoke(models=models, posterior={"iterations": 2}), "posterior")
    late, never = (result(experiment, "posterior", name, "history") for name in ("late", "never"))
    assert "failed" in result(experiment, "prior", "late", "history")["stopped"]
    assert math.isfinite(late["validation"][0][1])
    assert (never["losses"], "not finite" in never["stopped"]) == ([], True)
    assert "validation error of inf" not in caplog.text


def test_an_under_resolved_test_flow_is_warned_of_in_the_report(cached, sketched):
    other = {"name": "fast", "flow": {"reynolds": 20000}}
    compute(smoke(name="fast", models=[], evaluation={"test_flows": other}), "plots")
    for name in ("report.html", "summary.txt"):
        text = (cached / "results" / "fast" / name).read_text()
        assert re.search("fast.{0,40}under-resolved", text)
