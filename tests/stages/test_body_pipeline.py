"""Flows past a body, from the config to the report."""

import math
import re

import numpy as np
import pytest
import torch
from experiments import compute, interrupted, output, result, run, table
from support import ROOT, sample

import ncl
from ncl.config.channel import GivenProfiles
from ncl.config.loading import load_config
from ncl.config.schema import merge
from ncl.config.training import Posterior
from ncl.data.published_profiles import read_profiles
from ncl.errors import InputError
from ncl.evaluation.bodies import bubble
from ncl.evaluation.stations import Stations
from ncl.export.exporting import export_closure
from ncl.learning.targets.profiles import ProfileLoss
from ncl.planning.plan import plan
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out
from ncl.solver import diagnostics, mean_fields

LOCAL = {"name": "local", "closure": "local", "options": {"channels": 8}}
CYLINDERS = {
    "device": "cpu",
    "flow": {"lengths": [3, 2], "reynolds": 300, "walls": False}
    | {"solid": {"options": {"centres": [[0.75, 0.5], [2.25, 1.5]]}}},
    "dns": {"resolution": [72, 48], "store_resolution": [24, 16], "burn_in": 3, "duration": 3}
    | {"save_interval": 0.05},
    "les": {"resolutions": [[24, 16]], "substeps": 2},
    "models": [{"name": "smagorinsky", "closure": "smagorinsky"}, LOCAL],
    "prior": {"iterations": 60, "batch_size": 4, "warmup": 0},
    "posterior": {"iterations": 6, "validate_every": 3, "validation_unroll": 3, "warmup": 0},
    "evaluation": {"horizon": 0.25, "windows": 2, "statistics": {"burn_in": 0, "duration": 3}},
}
COLUMNS = {"x": 1, "y": 2, "U": 3, "V": 4, "uu": 5, "vv": 6, "uv": 7}
STATIONS = {"name": "breuer", "path": str(ROOT / "config/hills/stations_10595.csv")}
WALL = {"name": "breuer", "path": str(ROOT / "config/hills/wall_10595.csv")}
GIVEN = [{**STATIONS, "columns": COLUMNS}, {**WALL, "columns": {"x": 1, "wall_stress": 2}}]
HILLS = {
    "device": "cpu",
    "flow": {"dimension": 2, "lengths": [9, 3.036]},
    "dns": {"burn_in": 20},
    "les": {"resolutions": [[24, 12]], "substeps": 3},
    "models": [{**LOCAL, "options": {"channels": 8, "wall_model": True}}],
    "posterior": {"iterations": 30, "validate_every": 15, "warmup": 0, "keep": "best"}
    | {"learning_rate": 1e-2, "statistics": {"burn_in": 10, "duration": 20, "target": "breuer"}},
    "evaluation": {"worth": False, "test_flows": [], "profiles": GIVEN}
    | {"statistics": {"burn_in": 10, "duration": 60}},
}
ONLY_TEST = {"dns": {"trajectories": {"train": 0, "valid": 0}}, "models": []}


def miniature(name, *overrides):
    values = {}
    for override in overrides:
        values = merge(values, override)
    return load_config([ROOT / "config" / f"{each}.yaml" for each in ("config", name)], values)


def cylinders(*overrides):
    return miniature("cylinders_small", CYLINDERS, *overrides)


def hills(*overrides):
    return miniature("hills", HILLS, *overrides)


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


@pytest.fixture
def finished(cached, sketched):
    return compute(cylinders(), "plots")


def test_the_data_hold_the_body_the_flux_and_the_exact_commutator(finished):
    data = ncl.open_data(output(finished, "filter", "24x16_face_test") / "data.zarr")
    grid = data.flow.grid
    assert data.header.attributes["format_version"] == 3
    assert not data.u[:, 0][:, grid.solid(*grid.points(0)) < 0].any()
    assert diagnostics.relative_divergence(data.u, grid).max() < 1e-5
    assert diagnostics.bulk_velocity(data.u, grid).tolist() == pytest.approx([1] * 61, rel=1e-5)
    stated = data.flow.project(data.flow.force(data.u[2:3])) + data.commutator[2:3]
    rate = (8 * (data.u[3] - data.u[1]) - data.u[4] + data.u[0]) / 0.6
    assert (stated[0] - rate).norm() < 0.02 * data.commutator[2].norm()


def test_the_drag_of_the_dns_is_the_power_of_its_forcing(finished):
    """The force that holds a unit flux works at a rate that is the drag over the fluid's area."""
    [dns] = table(finished, "body", model="filtered_dns")
    power = ncl.open_data(output(finished, "dns", "test") / "dns.zarr").read("dns_power").mean()
    assert float(dns["drag"]) == pytest.approx(power * (6 - math.pi / 8), rel=0.02)


def test_training_lowers_the_error_and_the_tables_agree(finished):
    plain, trained = (
        table(finished, "summary", model=model, stage=stage)[0]
        for model, stage in (("none", "none"), ("local", "posterior"))
    )
    assert float(trained["error_mean"]) < 0.9 * float(plain["error_mean"])
    assert plain["drag"] == table(finished, "body", model="none")[0]["drag"]
    assert "friction_reynolds" not in plain
    u = ncl.open_data(output(finished, "filter", "24x16_face_test") / "data.zarr").u
    # The first station lies midway between two faces, and the first rows are clear of the bodies.
    found = table(finished, "stations", model="filtered_dns", x="0.1875")[2:4]
    means = u[:, 0, :2, :2].mean((0, 1)).numpy()
    assert column(found, "U") == pytest.approx(
        np.interp(column(found, "y"), [1 / 16, 3 / 16], means), 1e-4
    )
    figures = {path.name.split("_24x16")[0] for path in output(finished, "plots").glob("figures/*")}
    assert {"streamlines", "stations", "wall"} <= figures
    assert ncl.load_closure(output(finished, "posterior", "local")).grid.body


def test_published_stations_train_a_closure_and_its_wall_model(cached, sketched):
    experiment = compute(hills(), "plots")
    scores = dict(result(experiment, "posterior", "local", "history")["validation"])
    assert min(scores[15], scores[30]) < scores[0]
    assert ncl.load_closure(output(experiment, "posterior")).wall_model.intercept.any()
    [row] = table(experiment, "summary", model="local")
    # The error again, from the report's own profiles, which have other heights.
    given, gaps = np.loadtxt(STATIONS["path"], delimiter=",", skiprows=3), []
    for x in np.unique(given[:, 0]):
        own, (_, y, wanted) = (
            table(experiment, "stations", model="local", x=f"{x:g}"),
            given[given[:, 0] == x].T[:3],
        )
        gaps.append(np.interp(y, column(own, "y"), column(own, "U")) - wanted)
    assert float(row["mean_velocity_error"]) == pytest.approx(np.sqrt(np.square(gaps).mean()), 0.02)
    assert "which it was trained on" in (output(experiment, "plots") / "summary.txt").read_text()


def test_an_interrupted_training_on_stations_ends_with_the_same_bits(here, monkeypatch):
    short = {"iterations": 6, "statistics": {"burn_in": 0, "duration": 1}}
    job = next(job for job in plan(hills({"posterior": short})) if job.stage == "posterior")
    run(job)
    whole = (job.output / "weights.safetensors").read_bytes()
    (here / "again").mkdir()
    monkeypatch.chdir(here / "again")
    assert whole == (interrupted(job, monkeypatch) / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("flow", ["cylinders", pytest.param("hills", marks=pytest.mark.slow)])
def test_a_closure_is_priced_against_finer_grids_around_the_same_body(flow, cached, sketched):
    fixed = {"name": "fixed", "closure": "vreman", "options": {"constant": 0.1}}
    priced = {
        "models": [fixed],
        "evaluation": {
            "worth": True,
            "ladder_cells": 1000,
            "statistics": {"burn_in": 0.4, "duration": 2},
        },
    }
    rows = table(compute(globals()[flow](priced), "plots"), "worth")
    assert len({row["grid"] for row in rows if row["scheme"] == "staggered"}) == 2
    assert any(row["classical_closure"] for row in rows)
    assert np.isfinite(column(rows, "error_mean")).all()


OWN = """
import torch

def wedge(x, y, height=0.5, **others):
    return (y - height + (x - 1.5).abs()) / 2**0.5

def ball(x, y, z):
    return (x * x + y * y + z * z).sqrt() - 0.5
"""


def test_a_users_body_and_wall_model_carry_heat_on_stretched_rows(here, sketched):
    (here / "own.py").write_text(OWN)
    flow = {"solid": {"kind": "own.py:wedge", "options": {"height": 0.8}}}
    flow |= {"walls": {"stretching": 1}, "scalars": [{"name": "T", "solid": 1, "walls": [0, 0]}]}
    settings = {"flow": flow, "les": {"wall_model": "equilibrium", "substeps": 8}}
    experiment = compute(cylinders(ONLY_TEST, settings, {"dns": {"duration": 0.5}}), "plots")
    data = ncl.open_data(output(experiment, "filter") / "data.zarr")
    assert data.u[-1, 2, 12, 0] == pytest.approx(1)
    assert 0.01 < data.u[-1, 2, 20, 4] < 1
    wall = table(experiment, "wall", model="none")
    assert column(wall, "y") == pytest.approx(
        (0.8 - abs(column(wall, "x") - 1.5)).clip(0), abs=1e-6
    )
    assert float(table(experiment, "summary")[0]["error_of_T"]) < 1


@pytest.mark.slow
def test_a_closure_around_a_body_exports(finished, tmp_path):
    assert "Wrote" in export_closure(output(finished, "posterior", "local"), tmp_path / "a.pt2")


@pytest.mark.parametrize(
    ("stress", "period", "ends"),
    [
        ([1, -1, -1, 3, -1, 1], None, (0.5, 2.25)),
        ([-1, -1, 1, 1, 1, -1], 6, (4.5, 1.5)),
        ([1, 1, 1, -1, -1, -1], None, (2.5, math.nan)),
        ([-1, -1, -1, 1, -1, 1], None, (3.5, 4.5)),
        ([1, 1, 1, 1, 1, 1], 6, (math.nan, math.nan)),
        ([-1, -1, -1, -1, -1, -1], 6, (math.nan, math.nan)),
    ],
)
def test_the_bubble_is_the_longest_stretch_of_reversed_stress(stress, period, ends):
    assert bubble(np.arange(6.0), np.array(stress), period) == pytest.approx(ends, nan_ok=True)


@pytest.mark.parametrize("shift", range(16))
def test_an_eddy_within_a_bubble_does_not_cut_it_and_a_far_bubble_is_not_joined(shift):
    stress = np.roll([1, -1, -1, 1, -1, -1, -1, -1, 1, -1, -1, 1, 1, -1, 1, 1], shift)
    ends = (np.array([0.5, 10.5]) + shift) % 16
    assert bubble(np.arange(16.0), stress, 16) == pytest.approx(tuple(ends))


def test_no_bubble_reaches_from_one_body_to_the_next():
    found = bubble(np.array([0, 1, 2, 7, 8, 9]), np.array([1, -1, -1, -1, -1, 1]), None)
    assert found == pytest.approx((0.5, math.nan), nan_ok=True)


def test_published_files_read_as_downloaded_and_give_the_error_of_the_shipped_figures():
    places = [0.05, 0.5, 1, 2, 3, 4, 5, 6, 7, 8]
    files = [f"reference/hills/Re10595/UFR3-30_C_10595_data_MB-{k:03}.dat" for k in range(1, 11)]
    tables = [
        GivenProfiles(name="a", station=x, path=str(sample(file)), columns={"y": 1, "U": 2})
        for x, file in zip(places, files, strict=True)
    ]
    grid = ncl.Grid((48, 24), (9, 3.036), walls=True, solid=ncl.periodic_hill((9, 3.036)))
    u = ncl.channel_start(grid, bulk_velocity=0.67, noise=0, dtype=torch.float64)
    moments = mean_fields.moments(u, ncl.NavierStokes(grid, 1))
    whole, shipped = (
        Stations(read_profiles(each).curves).velocity_error(moments, grid)
        for each in (tables, [GivenProfiles(**GIVEN[0])])
    )
    assert whole == pytest.approx(shipped, rel=0.02)
    for file, columns in (
        ("Re5600/MGLET_Re5600_wall.dat", {"x": 1, "wall_stress": 2}),
        ("Re2800/MGLET_Re2808_wall.dat", {"x": 1, "wall_stress": 2}),
    ):
        path = str(sample(f"reference/hills/{file}"))
        wall = GivenProfiles(name="a", path=path, columns=columns, first_line=1)
        x, _, stress = read_profiles([tables[0], wall]).curves["wall_stress"]
        assert 5 < bubble(np.array(x), np.array(stress), None)[1] < 5.6
    measured = sample("reference/hills/Re5600/UFR3-30_X_5600_data_CR-002.dat")
    table_ = GivenProfiles(name="a", station=0.5, path=str(measured), columns={"y": 1, "U": 2})
    assert 1 < max(read_profiles([table_]).curves["U"][2]) < 1.2


@pytest.mark.parametrize("growth", [30, 1e4, math.inf])
def test_a_run_that_blows_up_leaves_no_trace_in_the_average_that_is_trained_on(growth):
    lengths = (9, 3.036)
    grid = ncl.Grid((24, 12), lengths, walls=True, solid=ncl.periodic_hill(lengths))
    flow = ncl.NavierStokes(grid, 1e-3)
    start = ncl.channel_start(grid, bulk_velocity=0.67, dtype=torch.float64)
    target = Stations(read_profiles([GivenProfiles(**GIVEN[0])]).curves)
    settings = Posterior(unroll=1, substeps=1, statistics={"skip": 0})
    calm, upset = (ProfileLoss(flow, flow, target, start, 1e-6, settings) for _ in range(2))
    upset.state["runs"] *= growth
    assert upset().isnan()
    assert upset() == calm()


def given(**entry):
    return {"evaluation": {"profiles": [{"name": "a", **entry}]}}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"flow": {"solid": {"kind": "cilinder"}}}, "Did you mean 'cylinder'?"),
        ({"flow": {"walls": False}}, "stands on a wall"),
        ({"flow": {"solid": {"kind": "rib", "options": {"hight": 1}}}}, "Did you mean 'height'?"),
        ({"flow": {"solid": {"kind": "periodic_hill", "options": {"height": 3}}}}, "does not fit"),
        ({"flow": {"solid": {"kind": "rib", "options": {"height": 4}}}}, "blocks the flow"),
        ({"flow": {"solid": "own.py:ball"}}, "solid takes z"),
        ({"flow": {"solid": None}}, "goes with a flow that has a solid"),
        ({"models": [{"name": "cnn", "closure": "cnn"}]}, "cnn would read through a solid"),
        (given(station=1, columns={"y": [1, 2], "y_plus": [1, 2], "U": [1, 1]}), "no wall units"),
        (given(columns={"y": [1, 2], "V": [1, 1]}), "need a station"),
        (given(columns={"y": [0.5, 1], "U": [9, 10]}, friction_reynolds=99), "needs one"),
        (given(columns={"x": [1, 2], "wall_stress": [1, 1]}), "not enough"),
        (given(station=1, columns={"y": [1, 1], "U": [1, 2]}), "two values at one point"),
        (given(station=1, columns={"y": [1, 2], "uu": [1, -2]}), "uu is negative"),
    ],
)
def test_a_bad_body_is_refused_before_any_job(overrides, message, here):
    (here / "own.py").write_text(OWN)

    def check():
        jobs = plan(hills(overrides))
        for trial in trials_for(jobs, jobs, 1e9):
            try_out(trial)

    with pytest.raises(InputError, match=re.escape(message)):
        check()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"dns": {"scheme": "spectral"}}, "spectral needs a periodic box"),
        ({"les": {"filters": ["volume"]}, "dns": {"store_resolution": None}}, "Use face"),
        ({"flow": {"scalars": [{"name": "T", "solid": 1}], "solid": None}}, "needs flow.solid"),
    ],
)
def test_what_cannot_handle_a_body_is_refused_by_name(overrides, message):
    with pytest.raises(InputError, match=message):
        plan(cylinders(overrides))
