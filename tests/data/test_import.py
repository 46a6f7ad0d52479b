import pickle
import re
import shutil
import tracemalloc

import foreign
import numcodecs
import numpy as np
import pytest
import scipy.io
import torch
import xarray
import zarr
from experiments import SMALL_CNN, compute, output, result, smoke
from foreign import (
    LABELLED,
    PHYSICS,
    TIMED,
    TIMES,
    WRITERS,
    assert_is_the_source,
    imported,
    refusal,
    spoiled,
)
from support import distance, sample

import ncl
from ncl.cli import main
from ncl.errors import InputError
from ncl.planning.plan import plan
from ncl.solver.diagnostics import vorticity
from ncl.store.trajectory import Trajectory

VARIANTS = ["plain", "swapped", "single", "big-endian", "upper-case"]


def varied(values, variant):
    values = values.swapaxes(-1, -2) if variant == "swapped" else values
    return values.astype({"single": "<f4", "big-endian": ">f8"}.get(variant, "<f8"), order="C")


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", ["staggered", "collocated", "vorticity"])
@pytest.mark.parametrize("name", WRITERS)
def test_every_general_format_gives_the_same_trajectory(name, kind, variant, here, capsys):
    u = foreign.velocity() if kind == "staggered" else foreign.collocated()
    fields = {"omega": foreign.vorticity()} if kind == "vorticity" else {"u": u[:, 0], "v": u[:, 1]}
    case = str.upper if variant == "upper-case" else str.lower
    axes = ["time", *("yx" if variant == "swapped" else "xy")]
    arrays = {case(key): varied(values, variant) for key, values in fields.items()}
    dimensions = {**dict.fromkeys(arrays, tuple(map(case, axes))), case("time"): case("time")}
    WRITERS[name](here / name, {**arrays, case("time"): TIMES}, dimensions)
    flags = TIMED if name == "array.npy" else PHYSICS
    if kind == "vorticity" and name not in LABELLED:
        assert "Give --axes" in refusal(name, *flags)
        flags = [*flags, "--axes", case(",".join(axes))]
    [data] = imported(name, *flags)
    assert_is_the_source(data)
    assert data.u.dtype == (np.float32 if variant == "single" else np.float64)
    assert float(re.search(r"residual of (\S+)", capsys.readouterr().out)[1]) < 1e-3


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ["top.jld2", "records.jld2", "well.hdf5"])
def test_julia_and_well_files_give_the_same_trajectory_or_the_cause(name, variant, here):
    case = str.upper if variant == "upper-case" else str.lower
    if name == "well.hdf5":
        foreign.write_well(here / name, varied(foreign.collocated(0.5), variant), case)
    else:
        u = varied(foreign.velocity(), variant)
        foreign.write_jld2(here / name, u, case("uct"), records=2 * (name == "records.jld2"))
    flags = PHYSICS[5:] if name == "well.hdf5" and variant != "swapped" else [*PHYSICS]
    if variant == "swapped":
        flags += re.search(r"divergence-free with ([^.]*)\.", refusal(name, *flags))[1].split()
        flags += ["--staggering", "centres"] * (name == "well.hdf5")
    stores = imported(name, *flags)
    assert len(stores) == (1 if name == "top.jld2" else 2)
    assert_is_the_source(stores[-1])
    assert ("commutator" in stores[0]) == (stores[0].attrs["filter"] == "face") == ("jld2" in name)


@pytest.mark.parametrize("name", ["five.mat", "seven.mat"])
def test_the_fno_layout_is_a_vorticity_with_its_start_apart(name, here):
    w = np.stack([foreign.vorticity()] * 2)
    arrays = {"a": w[:, 0], "u": np.moveaxis(w[:, 1:], 1, -1), "t": TIMES[None, 1:]}
    WRITERS[name](here / name, arrays, None)
    assert_is_the_source(imported(name, *PHYSICS)[1])


@pytest.mark.parametrize(
    "arrange",
    [
        lambda u: np.moveaxis(u, 1, -1),
        lambda u: u.transpose(2, 3, 1, 0),
        lambda u: np.stack([np.roll(u[:, axis], 1, axis + 1) for axis in (0, 1)], 1),
        lambda u: np.pad(u, [(0, 0), (0, 0), (0, 1), (0, 1)], "wrap"),
        lambda u: np.asfortranarray(np.stack([u] * 3)),
    ],
    ids=["component last", "time last", "lower faces", "repeated end", "samples"],
)
def test_the_divergence_finds_an_unlabelled_layout(arrange, here):
    np.save("u.npy", arrange(foreign.velocity()))
    assert_is_the_source(imported("u.npy", *TIMED)[-1], 1e-14)


def test_a_3d_snapshot_with_reversed_axes(here):
    u = ncl.random_field(ncl.Grid((8, 10, 12), (1, 2, 3)), peak_wavenumber=3)[0].numpy()
    np.savez("u.npz", ux=u[0].T, uy=u[1].T, uz=u[2].T)
    assert np.array_equal(imported("u.npz", "--lengths", "1,2,3")[0].u[0], u)


def test_a_file_per_snapshot_joins_into_one_trajectory(here):
    for index, (time, u) in enumerate(zip(TIMES, foreign.velocity(), strict=True)):
        np.savez(f"{index}.npz", velocity=u, t=time)
    names = [f"{index}.npz" for index in range(len(TIMES))]
    assert "out of order" in refusal(*names[::-1], "--join", *PHYSICS)
    assert_is_the_source(imported(*names, "--join", *PHYSICS)[0])


@pytest.mark.parametrize("size", [2 * np.pi, (0, 2 * np.pi)])
def test_a_file_from_jax_cfd_equals_its_source(size, here):
    from jax_cfd.base import grids
    from jax_cfd.data import xarray_utils

    grid = ncl.Grid((16, 16), 2 * np.pi)
    fields = [ncl.random_field(grid, peak_wavenumber=3, seed=seed) for seed in range(6)]
    u = torch.cat(fields).unflatten(0, (2, 3)).numpy()
    xarray_utils.velocity_trajectory_to_xarray(
        (u[:, :, 0], u[:, :, 1]), grids.Grid(grid.shape, domain=[(0, 2 * np.pi)] * 2),
        time=TIMES[:3], attrs={"domain_size": size}, samples=True,
    ).to_netcdf("peer.nc")  # fmt: skip
    stores = imported("peer.nc", "--reynolds", "1e3", "--forcing", "1", "4", "0.1")
    assert np.array_equal([data.u for data in stores], u)
    assert stores[0].lengths == pytest.approx([2 * np.pi] * 2, rel=1e-14)
    assert stores[0].forcing == {"amplitude": 1, "wavenumber": 4, "drag": 0.1}


def channel():
    """Divergence-free, and at rest on two walls."""
    x, y = np.meshgrid(np.arange(1, 33) / 32, np.arange(25) / 24, indexing="ij")
    stream = (y * (1 - y)) ** 2 * (1 + np.sin(2 * np.pi * x))
    return np.stack([np.diff(stream) * 24, (np.roll(stream, 1, 0) - stream)[:, 1:] * 16])


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        (lambda u: {"u": channel()}, PHYSICS, "it has walls"),
        (
            lambda u: {"omega": foreign.vorticity()[..., :15]},
            [*TIMED, "--axes", "time,x,y"],
            "walls",
        ),
        (lambda u: {"u": u * np.array([1, 0.7])[:, None, None]}, TIMED, "compressible"),
        (lambda u: {"Vx": u[:, 0], "Vy": u[:, 1], "density": u[:, 0]}, TIMED, "compressible"),
        (lambda u: {"velocity": u, "particles": u, "force": u}, TIMED, "has walls"),
        (lambda u: {"u": spoiled((1, 0, 3, 3), np.nan)}, TIMED, "snapshot 1 holds NaN"),
        (lambda u: {"u": spoiled((-1, 0, 3, 3), np.inf)}, TIMED, "NaN or infinite"),
        (lambda u: {"u": u, "t": TIMES[[0, 2, 1, 3, 4, 5, 6, 7]]}, PHYSICS, "out of order"),
        (lambda u: {"u": u, "t": TIMES[1:]}, PHYSICS, "7 times for 8 snapshots"),
        (lambda u: {"u": u, "x": np.arange(32) ** 2, "y": np.arange(24)}, TIMED, "uniform grid"),
        (lambda u: {"u": u}, PHYSICS, "Give --save-interval"),
        (lambda u: {"u": u}, TIMED[2:], "Give --reynolds"),
        (lambda u: {"u": u}, ["--reynolds", "1"], "Give --lengths"),
        (lambda u: {"u": u}, [*TIMED, "--lengths", "1"], "--lengths is wrong"),
        (lambda u: {"u": u}, [*TIMED, "--reynolds", "-1"], "reynolds: must be greater than 0"),
        (lambda u: {"u": u}, [*TIMED, "--axes", "time,x,y"], "do not fit"),
        (lambda u: {"u": u}, [*TIMED, "--axes", "tim,x,y"], "Did you mean 'time'?"),
        (lambda u: {"u": u[:, 0]}, [*TIMED, "--axes", "time,x,y"], "named as a velocity"),
        (lambda u: {"u": u[:0]}, TIMED, "u is empty"),
        (lambda u: {"u": u + 0j}, TIMED, "Complex numbers"),
        (lambda u: {"u": u, "nu": np.nan}, TIMED[2:], "Give --reynolds"),
        (lambda u: {"flow": u}, TIMED, "Give --variable: flow"),
        (lambda u: {"flow": u}, [*TIMED, "--variable", "flwo"], "Did you mean 'flow'?"),
    ],
)
def test_unusable_data_are_refused_with_the_cause(arrays, flags, message, here):
    foreign.write_hdf5(here / "bad.h5", arrays(foreign.velocity()))
    assert message in refusal("bad.h5", *flags)


def test_stated_walls_are_refused(here):
    foreign.write_well(here / "well.h5", foreign.collocated(0.5), boundary="wall")
    assert "has walls" in refusal("well.h5")


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused(name, here):
    u = foreign.velocity()
    WRITERS[name](
        here / name, {"u": u[:, 0], "v": u[:, 1]}, dict.fromkeys("uv", ("time", "x", "y"))
    )
    files = [path for path in (here / name).rglob("*") if path.is_file()] or [here / name]
    largest = max(files, key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: largest.stat().st_size * 3 // 4])
    assert "truncated" in refusal(name, *TIMED)
    if name.endswith(".zarr"):
        largest.unlink()
        assert "truncated" in refusal(name, *TIMED)


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pkl", "a.zarr"])
def test_nothing_is_unpickled(name, here):
    objects = np.array([[Trap()]])
    np.save("a.npy", objects)
    np.savez("a.npz", u=objects)
    (here / "a.pkl").write_bytes(pickle.dumps(objects))
    zarr.create_array(
        "a.zarr", shape=(8, 8), dtype="f8", zarr_format=2, compressors=numcodecs.Pickle()
    )
    (here / "a.zarr" / "0.0").write_bytes(pickle.dumps(objects))
    assert "never read" in refusal(name, *TIMED, "--axes", "x,y")
    assert not (here / "unpickled").exists()


def test_a_volume_average_needs_its_flag_and_its_layout(here):
    u = ncl.volume_average(ncl.random_field(ncl.Grid((64, 64)), peak_wavenumber=16), (8, 8)).numpy()
    np.save("u.npy", u)
    assert "--filter volume" in refusal("u.npy", "--lengths", "1")
    flags = ["--lengths", "1", "--filter", "volume", "--axes", "time,component,x,y"]
    assert "Give --staggering" in refusal("u.npy", *flags)
    assert np.array_equal(imported("u.npy", *flags, "--staggering", "upper")[0].u, u)


def test_an_earlier_import_is_never_replaced(here):
    np.save("u.npy", foreign.velocity())
    assert imported("u.npy", *TIMED)[0].identical(imported("u.npy", *TIMED)[0])
    with pytest.raises(SystemExit, match="holds other data"):
        imported("u.npy", *TIMED, "--reynolds", "101")
    assert xarray.open_zarr("out/u.zarr").viscosity == 0.01


@pytest.mark.parametrize(
    ("name", "files"), [("plain.h5", 1), ("arrays.npz", 1), ("netcdf4.nc", 1), ("array.npy", 300)]
)
@pytest.mark.slow
def test_memory_stays_far_below_the_size_of_the_data(name, files, here):
    u = ncl.random_field(ncl.Grid((128, 128)), dtype=torch.float64).numpy()
    u = np.broadcast_to(u, (600, *u.shape[1:]))
    names = [f"{index}{name}" for index in range(files)]
    for each, part in zip(names, np.split(u, files), strict=True):
        WRITERS[name](here / each, {"u": part}, {"u": ("time", "component", "x", "y")})
    flags = [*TIMED, "--lengths", "1", "--axes", "time,component,x,y", "--staggering", "upper"]
    tracemalloc.start()
    main(["import", *names, "--join", "--out", "out", *flags])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(Trajectory(next(here.glob("out/*.zarr")))) == 600
    shutil.rmtree(here)
    assert peak < u.nbytes / 3


def test_two_samples_of_vorticity_are_not_mistaken_for_a_velocity(here):
    np.save("w.npy", np.stack([foreign.vorticity()] * 2))
    assert "it is a vorticity (--axes" in refusal("w.npy", *TIMED)
    assert len(imported("w.npy", *TIMED, "--axes", "sample,time,x,y")) == 2


@pytest.mark.slow
def test_the_julia_sample_goes_through_every_stage(here):
    imported(sample("ins_filtered_16.jld2"), "--reynolds", "1000", "--lengths", "1")
    first, second = (f"out/ins_filtered_16_{index}.zarr" for index in (0, 1))
    data = {"train": first, "valid": first, "test": second}
    experiment = compute(
        smoke(data=data, prior={"iterations": 400}, evaluation={"horizon": 0.05}), "plots"
    )
    losses = result(experiment, "prior", "cnn", "history")["losses"]
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:10])
    page = (here / "results" / "smoke" / "report.html").read_text()
    plain = result(experiment, "evaluate", "none", "metrics")["error_mean"]
    for stage in ("prior", "posterior"):
        loses = result(experiment, "evaluate", f"cnn_{stage}", "metrics")["error_mean"] > plain
        assert (f"cnn, a-{stage}i loses to no closure" in page) == loses


def test_the_py2d_snapshot_starts_a_dns(here):
    path = sample("py2d_vorticity_256.mat")
    imported(path, "--lengths", "2pi", "--axes", "x,y")
    config = smoke(
        flow={"lengths": 2 * np.pi, "initial": {"snapshot": "out/py2d_vorticity_256.zarr"}},
        dns={"resolution": 256, "store_resolution": None, "burn_in": 0, "duration": 0.01},
        evaluation={"horizon": 0.01},
        models=[],
    )
    u = Trajectory(output(compute(config, "dns"), "dns") / "dns.zarr").read("u")[:1]
    # The upper corner of cell i is node i + 1.
    found = vorticity(torch.tensor(u), ncl.Grid((256, 256), 2 * np.pi))[0].roll((1, 1), (0, 1))
    assert distance(found, torch.tensor(scipy.io.loadmat(path)["Omega"])) < 0.03


@pytest.mark.parametrize("kind", ["none", "face"])
def test_time_ranges_of_one_trajectory_train_with_or_without_a_target(kind, here):
    np.save("u.npy", foreign.velocity())
    imported("u.npy", *TIMED, "--filter", kind)
    spans = {"train": (0, 0.03), "valid": (0.03, 0.05), "test": (0.05, None)}
    data = {split: {"path": "out/u.zarr", "start": a, "stop": b} for split, (a, b) in spans.items()}
    short = {"posterior": {"unroll": 2}, "evaluation": {"horizon": 0.02}, "models": [SMALL_CNN]}
    with pytest.raises(InputError, match="does not divide the grid of out/u"):
        plan(smoke(data=data, **short))
    experiment = compute(smoke(data=data, les={"resolutions": [[8, 6]]}, **short))
    assert ("prior" in {job.stage for job in experiment.jobs}) == (kind == "none")
    test = Trajectory(output(experiment, "filter", "8x6_face_test") / "data.zarr")
    assert test.times == pytest.approx(TIMES[5:])
    metrics = result(experiment, "evaluate", "cnn_posterior", "metrics")
    assert (metrics["prior_error"] is not None) == (kind == "none")
    assert 0 < metrics["error_mean"] < 1
