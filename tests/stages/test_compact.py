"""A compact DNS, beside the same one with its full tendency."""

import pytest
import xarray
from experiments import catch_up, compute, interrupted, output, tiny
from support import distance
from test_body_pipeline import cylinders
from test_channel_pipeline import miniature
from test_scalar_pipeline import miniature as convection

import ncl
from ncl.errors import InputError
from ncl.pipeline.experiment import Experiment
from ncl.store.files import disk_use

ONE = {"train": 0, "valid": 0, "test": 1}
BOX = {
    "resolution": [32, 48],
    "store_resolution": 16,
    "extra_filters": [{"filter": "volume", "resolutions": [[8, 16], 16]}],
}


def box(overrides, **dns):
    les = {"resolutions": [[8, 16], 16], "filters": ["face", "volume"]}
    return tiny(
        dns={**BOX, **dns, **overrides["dns"]}, les=les, models=[], device=overrides["device"]
    )


def stores(experiment, stage):
    folders = (job.artifact().output for job in experiment.jobs if job.stage == stage)
    return [store for folder in folders for store in sorted(folder.glob("*.zarr"))]


@pytest.mark.parametrize(
    "config",
    [
        box,
        pytest.param(lambda overrides: box(overrides, scheme="spectral"), marks=pytest.mark.slow),
        pytest.param(
            lambda overrides: box(overrides, store_resolution=None, precision="float64"),
            marks=pytest.mark.slow,
        ),
        miniature,
        cylinders,
        convection,
    ],
    ids=["box", "spectral", "whole", "channel", "body", "scalar"],
)
def test_the_data_are_the_same_but_for_the_rounding_of_the_commutator(config, device, here):
    plain, compact = (
        compute(config({"dns": {"compact": choice}, "device": device.type}), "filter")
        for choice in (False, True)
    )
    for paths in zip(stores(plain, "filter"), stores(compact, "filter"), strict=True):
        full, halved = map(ncl.open_data, paths)
        assert halved.u.equal(full.u)
        assert halved.commutator.dtype == full.commutator.dtype
        assert distance(halved.commutator, full.commutator) < 5e-4
    for path in (
        s for each in (plain, compact) for job in ("dns", "filter") for s in stores(each, job)
    ):
        assert (xarray.open_zarr(path).u.values == ncl.open_data(path).u.numpy()).all()


def test_it_takes_three_eighths_of_the_space_and_the_plan_knows_that(here):
    def space(compact):
        dns = {"resolution": 64, "store_resolution": 32, "trajectories": ONE, "compact": compact}
        dns |= {"duration": 0.2, "save_interval": 0.001}
        experiment = compute(tiny(dns=dns, les={"resolutions": [32]}, models=[]), "filter")
        jobs = experiment.up_to("filter")
        used = sum(disk_use(job.artifact().output) for job in jobs)
        assert used == pytest.approx(sum(job.cost.disk for job in jobs), rel=0.05)
        return used

    assert space(True) / space(False) == pytest.approx(3 / 8, abs=0.02)


def test_it_resumes_with_the_same_bits(tmp_path, monkeypatch):
    config, found = tiny(dns={"compact": True}), []
    for name in ("whole", "resumed"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        if name == "resumed":
            interrupted(Experiment(config).up_to("dns")[0], monkeypatch)
        found.append(ncl.open_data(output(compute(config, "dns"), "dns") / "dns.zarr").commutator)
    assert found[0].equal(found[1])


def test_damage_to_a_shared_file_is_repaired_in_both_stores(here):
    config = box({"dns": {"compact": True, "trajectories": ONE}, "device": "cpu"})
    catch_up(config)
    store = output(Experiment(config), "filter", "16x16_face") / "data.zarr"
    before = ncl.open_data(store).commutator
    with (store / "commutator" / "0.0.0.0").open("r+b") as file:
        file.write(b"damage")
    assert catch_up(config) == ["dns test_0", "filter 16x16_face_test_0"]
    assert ncl.open_data(store).commutator.equal(before)


@pytest.mark.parametrize("speed", [1e-6, 1e4])
def test_a_flow_outside_the_range_of_float16_is_stopped(speed, here):
    flow = {"reynolds": 500 / speed, "forcing": {"kind": "none"}, "initial": {"energy": speed**2}}
    times = {"burn_in": 0, "duration": 0.02 / speed, "save_interval": 0.01 / speed}
    config = tiny(
        flow=flow,
        dns={**times, "trajectories": ONE, "compact": True},
        models=[],
        evaluation={"horizon": 0.01 / speed},
    )
    with pytest.raises(InputError, match="outside the range of float16"):
        compute(config, "dns")
