"""Test data that a model is trained or validated on are refused, however they are reached."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from experiments import compute, output, tiny

import ncl
from ncl.errors import InputError
from ncl.planning.plan import plan
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out
from ncl.solver.filters import FILTERS
from ncl.store.trajectory import Trajectory
from ncl.store.trajectory_writer import TrajectoryWriter

CNN = {"name": "cnn", "closure": "cnn"}
FIXED = {"initial": {"kind": "taylor_green"}, "forcing": {"kind": "none"}}


def leaks(**settings):
    try:
        plan(tiny(**settings))
    except InputError as error:
        if "test data overlap the training or validation data" not in str(error):
            raise
        return True
    return False


def write(name, u, start=0, **stated):
    """As an import would, under a new fingerprint and with no word of where it came from."""
    like = Trajectory(Path("results/t/dns/train_0.zarr")).header.physics.attributes()
    times = start + 0.01 * np.arange(len(u))
    writer = TrajectoryWriter(Path(name), times, u.shape[2:], u.numpy().dtype, ["u"])
    for field in u.numpy():
        writer.append({"u": field})
    writer.finish({**like, "filter": "face", "fingerprint": name, **stated})
    return name


@pytest.fixture
def stores(evaluated):
    for role in ("train", "valid", "test"):
        shutil.copytree(evaluated / f"t/dns/{role}_0.zarr", f"{role}.zarr")
    return {role: f"{role}.zarr" for role in ("train", "valid", "test")}


DISGUISES = {
    "copy": lambda u: str(shutil.copytree("train.zarr", "copy.zarr")),
    "range": lambda u: {"path": "train.zarr", "start": 0.04},
    "filtered by ncl": lambda u: "results/t/data/8x8_face/train_0.zarr",
    "imported again": lambda u: write("again.zarr", u.double(), start=7),
    "part imported again": lambda u: write("part.zarr", u[5:]),
    "every other snapshot": lambda u: write("sparse.zarr", u[1::2]),
    "coarser grid": lambda u: write("coarse.zarr", ncl.face_average(u, (8, 8))),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_imported_data_are_known_by_their_content(disguise, stores):
    again = DISGUISES[disguise](ncl.open_data("train.zarr").u)
    lab = {"test_flows": {"name": "lab", "data": {"test": again}}}
    assert leaks(name="i", data={**stores, "test": again})
    assert leaks(name="i", data={"train": "valid.zarr", "valid": "train.zarr", "test": again})
    assert leaks(name="i", data=stores, evaluation=lab)
    assert leaks(name="i", evaluation=lab)
    assert not leaks(name="i", data={**stores, "train": "test.zarr", "test": again})


def test_a_store_of_the_planned_dns_is_known_before_that_has_run(stores):
    shutil.rmtree("results")
    for role, expected in (("train", True), ("test", False)):
        lab = {"test_flows": {"name": "lab", "data": {"test": stores[role]}}}
        assert leaks(evaluation=lab, dns={"store_resolution": 8}) == expected


def test_a_channel_is_known_on_a_coarser_grid(evaluated):
    faces = tuple(
        np.linspace(-1, 1, 13) * 0.75 + 0.25 * np.sin(np.linspace(-np.pi, np.pi, 13) / 2) + 1
    )
    grid = ncl.Grid((8, 12, 12), (3, 2, 1), True, faces)
    u, stated = torch.rand(12, 3, *grid.shape), {"lengths": grid.lengths}
    fine = write("fine.zarr", u[:6], faces=faces, **stated)
    for name, fields, expected in (("same", u[:6], True), ("other", u[6:], False)):
        coarse = write(name, FILTERS["face"](fields, (4, 4, 4), grid), faces=faces[::3], **stated)
        lab = {"test_flows": {"name": "lab", "data": {"test": coarse}}}
        data = {"train": fine, "valid": fine, "test": write("own", 2 * u, faces=faces, **stated)}
        assert leaks(data=data, evaluation=lab, les={"resolutions": 4}) == expected


@pytest.mark.parametrize(("start", "expected"), [(0.04, True), (0.05, False), (0.06, False)])
def test_ranges_of_one_store_may_touch(start, expected, stores):
    early = {"path": "train.zarr", "stop": 0.05}
    data = {"train": early, "valid": early, "test": {"path": "train.zarr", "start": start}}
    assert leaks(data=data) == expected


def test_only_the_data_that_a_model_uses_count(stores):
    lab = {
        "name": "lab",
        "data": {"train": "test.zarr", "valid": "valid.zarr", "test": "test.zarr"},
    }
    common = {"data": stores, "evaluation": {"test_flows": lab}}
    parent = {**CNN, "name": "parent", "train_on": "lab"}
    assert not leaks(**common, models=[CNN])
    assert leaks(**common, models=[parent, {**CNN, "start_from": "parent"}])


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (CNN, True),
        ({"closure": "smagorinsky"}, True),
        ({"closure": "smagorinsky", "options": {"constant": 0.1}}, False),
        ({"closure": "dynamic_smagorinsky"}, False),
        ({**CNN, "prior": {"iterations": 0}, "posterior": {"iterations": 0}}, False),
    ],
)
def test_a_fixed_start_is_refused_only_if_something_is_trained_or_fitted(model, expected):
    assert leaks(flow=FIXED, models=[{"name": "m", **model}]) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"dns": {"resolution": 64, "store_resolution": 8, "scheme": "spectral"}}, True),
        ({"dns": {"burn_in": 0.1}}, True),
        ({"dns": {"burn_in": 0.5}}, False),
        ({"flow": {**FIXED, "reynolds": 70}}, False),
    ],
)
def test_two_flows_may_reach_one_dns(changes, expected, stores):
    vortex = output(compute(tiny(name="v", flow=FIXED, models=[]), "dns"), "dns") / "dns.zarr"
    physics = Trajectory(vortex).header.physics.attributes()
    unseen = write("unseen.zarr", ncl.open_data("test.zarr").u, **physics)
    data = {"train": str(vortex), "valid": str(vortex), "test": unseen}
    flows = [{"name": "lab", "data": data}, {"name": "vortex", "flow": FIXED, **changes}]
    assert leaks(models=[{**CNN, "train_on": "lab"}], evaluation={"test_flows": flows}) == expected


@pytest.mark.parametrize(
    ("perturbation", "burn_in", "expected"),
    [(0, 9, True), (1e-3, 0, True), (1e-3, 2, False), (0.1, 0, False)],
)
def test_runs_from_one_snapshot_must_be_able_to_drift_apart(
    perturbation, burn_in, expected, stores
):
    initial = {"snapshot": "train.zarr", "perturbation": perturbation}
    settings = {"flow": {"initial": initial}, "dns": {"resolution": 16, "burn_in": burn_in}}
    assert leaks(**settings) == expected
    if not expected:
        assert "one perturbed snapshot" in plan(tiny(**settings))[-1].settings.warnings[0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, True), ({"dns": {"burn_in": 0.5}}, False), ({"flow": {"reynolds": 70}}, False)],
)
def test_a_dns_from_a_stores_first_snapshot_repeats_that_store(changes, expected, stores):
    flow = {"initial": {"snapshot": "test.zarr", "perturbation": 0}, **changes.get("flow", {})}
    dns = {"resolution": 16, "burn_in": 0, **changes.get("dns", {})}
    flows = [
        {"name": "rerun", "flow": flow, "dns": dns},
        {
            "name": "lab",
            "data": {"train": "test.zarr", "valid": "valid.zarr", "test": "train.zarr"},
        },
    ]
    model = {**CNN, "train_on": "lab"}
    assert leaks(seed=1, models=[model], evaluation={"test_flows": flows}) == expected


@pytest.mark.parametrize(
    ("seed", "models", "expected"), [("0", [CNN], True), ("0", [], False), ("seed", [CNN], False)]
)
def test_a_start_of_the_users_must_use_its_seed(seed, models, expected, here):
    code = f"import ncl\ndef start(grid, seed):\n    return ncl.random_field(grid, seed={seed})"
    Path("mine.py").write_text(code)
    jobs = plan(tiny(flow={"initial": {"kind": "mine.py:start"}}, models=models))
    trials = trials_for(jobs, jobs, 1e9)
    if expected:
        with pytest.raises(InputError, match="one field for different seeds"):
            list(map(try_out, trials))
    else:
        assert list(map(try_out, trials))
