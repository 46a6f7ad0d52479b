"""Flows that are stored in pieces, with halos or along other axes arrive as they were."""

import re
from functools import cache
from pathlib import Path

import foreign
import h5py
import numpy as np
import pytest
import xarray
from foreign import (
    PHYSICS,
    TIMED,
    TIMES,
    assert_is_the_source,
    dataset,
    imported,
    refusal,
    save,
    write_hdf5,
)
from support import ROOT, channel
from test_import_walls import BOX, FACES, FLAGS, GRID
from test_import_walls import TIMES as CHANNEL_TIMES
from test_import_walls import velocity as channel_velocity
from xarray.backends import BackendArray
from xarray.core import indexing

import ncl
from ncl.errors import InputError

pytestmark = pytest.mark.usefixtures("here")
UNBOXED = [*PHYSICS[:2], *PHYSICS[5:]]
VALUES = {"reynolds": 100, "lengths": (2, 1), "forcing": (0.5, 1, 0.1)}


def padded(values, *widths):
    return np.pad(values, [(0, 0)] * (values.ndim - len(widths)) + list(widths), "wrap")


@pytest.mark.parametrize("widths", [[(1, 1)] * 2, [(3, 3)] * 2, [(2, 3), (0, 0)]])
@pytest.mark.parametrize("kind", ["staggered", "collocated", "vorticity"])
def test_a_halo_is_cut_off_with_its_coordinates(kind, widths):
    fields = {"staggered": foreign.velocity, "collocated": foreign.collocated}
    if kind == "vorticity":
        data = xarray.Dataset({"omega": (("time", "x", "y"), padded(foreign.vorticity(), *widths))})
    else:
        data = dataset(padded(fields[kind](), *widths))
    for axis, (low, _), step in zip("xy", widths, foreign.GRID.spacing, strict=True):
        data[axis] = (np.arange(data.sizes[axis]) - low) * step
    assert_is_the_source(imported(save(data.assign(time=TIMES), "3.nc"), *UNBOXED)[0])


@pytest.mark.parametrize("halo", [0, 1])
def test_a_flow_of_short_period_is_not_taken_for_a_halo(halo):
    stream = np.tile(np.random.default_rng(0).normal(size=(4, 6)), (4, 3))
    u = np.stack([stream - np.roll(stream, 1, 1), np.roll(stream, 1, 0) - stream])
    np.save("u.npy", padded(u, (halo, halo), (halo, halo)))
    assert np.array_equal(imported("u.npy", "--lengths", 16, 18)[0].u[0], u)


def test_a_halo_that_holds_no_copies_is_named():
    np.savez("u.npz", u=np.pad(foreign.velocity(), [(0, 0), (0, 0), (1, 1), (1, 1)]))
    assert "halo" in refusal("u.npz", *TIMED)


@pytest.mark.parametrize("flags", [[], ["--staggering", "centres"]])
def test_an_average_to_the_centres_is_undone(flags):
    u = foreign.velocity()
    means = np.stack([(u[:, a] + np.roll(u[:, a], 1, a + 1)) / 2 for a in (0, 1)], 1)
    assert_is_the_source(imported(save(dataset(means), "3.nc"), *PHYSICS, *flags)[0])


def test_an_average_to_the_centres_is_undone_between_walls():
    # The shortest wave along an even axis has no average, so these sizes are odd.
    grid = channel((9, 12, 7), (3.0, 2.0, 1.5))
    u = ncl.channel_start(grid, bulk_velocity=2)[0].numpy()
    np.save("u.npy", [(u[a] + np.roll(u[a], 1, a)) / 2 for a in range(3)])
    assert np.allclose(imported("u.npy", *BOX, "--stretching", 1.5)[0].u[0], u, atol=1e-4)


@pytest.mark.parametrize("pattern", ["U{axis}/3D/{step}", "{name}/{step}", "flow/{name}/{step:04}"])
def test_an_array_per_step_is_one_trajectory(pattern):
    arrays = {
        pattern.format(axis=axis, name=name, step=5 * index): u[axis]
        for index, u in enumerate(foreign.velocity())
        for axis, name in enumerate("uv")
    }
    write_hdf5("run.h5", arrays)
    [data] = imported("run.h5", *TIMED)
    assert_is_the_source(data, 1e-14)


def test_a_missing_step_contradicts_the_interval_but_not_stated_times():
    with h5py.File("run.h5", "w") as file:
        for index in (0, 1, 2, 4, 5):
            file[f"omega/{index}"] = foreign.vorticity()[index]
            file[f"omega/{index}"].attrs["time"] = TIMES[index]
    assert "uneven" in refusal("run.h5", *TIMED, "--axes", "x,y")
    [data] = imported("run.h5", *PHYSICS, "--axes", "x,y")
    assert np.array_equal(data.time, TIMES[[0, 1, 2, 4, 5]])
    assert np.allclose(data.u, foreign.velocity()[[0, 1, 2, 4, 5]], atol=1e-5)


@pytest.mark.parametrize(("count", "flags"), [(2, ["--axes", "y,x,component"]), (8, [])])
def test_every_named_snapshot_is_kept(count, flags):
    arrays = {f"Velocity_{i:04}": u.T for i, u in enumerate(foreign.velocity()[:count])}
    write_hdf5("cut.h5", arrays)
    [data] = imported("cut.h5", *TIMED, *flags, "--variable", *arrays)
    assert np.array_equal(data.u, foreign.velocity()[:count])


def test_links_are_followed_once_and_a_broken_one_is_refused(here):
    u = foreign.velocity()
    write_hdf5("other.h5", {"values": u, "u": h5py.SoftLink("/values")})
    links = {"b": h5py.ExternalLink("other.h5", "/"), "latest": h5py.SoftLink("/a")}
    write_hdf5("all.h5", {"a/u": u, "a/top": h5py.ExternalLink("all.h5", "/"), **links})
    stores = imported("all.h5", *TIMED)
    assert len(stores) == 2
    assert_is_the_source(stores[1], 1e-14)
    (here / "out").rename("whole")
    (here / "other.h5").unlink()
    assert "'b' is a broken link" in refusal("all.h5", *TIMED)


@pytest.mark.parametrize("name", ["array.npy", "plain.h5", "netcdf3.nc"])
def test_a_file_per_component_is_one_flow(name, here):
    names = [f"run_{component}{Path(name).suffix}" for component in "uv"]
    for axis, component in enumerate("uv"):
        arrays = {component: foreign.velocity()[:, axis]}
        foreign.WRITERS[name](here / names[axis], arrays, {component: ("time", "x", "y")})
    assert_is_the_source(imported(*names[::-1], *TIMED)[0], 1e-14)
    assert [store.name for store in here.glob("out/*")] == ["run.zarr"]


def test_components_that_do_not_belong_together_are_refused():
    for name, index in (("u", 0), ("u", 1), ("v", 1)):
        values = foreign.velocity()[index, "uv".index(name)]
        np.savez(f"{name}{index}.npz", **{name: values, "t": TIMES[index]})
    assert "different times" in refusal("u0.npz", "v1.npz", *PHYSICS)
    assert "equally many" in refusal("u0.npz", "u1.npz", "v1.npz", *PHYSICS)


@pytest.mark.parametrize("flat_y", [False, True])
def test_u_and_w_are_a_flow_in_the_plane_of_x_and_z(flat_y):
    data = dataset(foreign.collocated()).assign_coords(foreign.lines()).rename(y="z", v="w")
    data = data.assign(v=0 * data.u).expand_dims("y", 2) if flat_y else data
    assert_is_the_source(imported(save(data, "3.nc"), *UNBOXED)[0])


def test_a_lone_w_is_a_vorticity_only_if_it_is_named():
    np.savez("w.npz", w=foreign.vorticity())
    flags = [*TIMED, "--axes", "time,x,y"]
    assert "Give --variable: w" in refusal("w.npz", *flags)
    assert_is_the_source(imported("w.npz", *flags, "--variable", "w")[0])


def assert_is_the_channel(data):
    assert np.array_equal(data.u, channel_velocity())
    assert data.time.values == pytest.approx(CHANNEL_TIMES)
    assert data.faces == pytest.approx(GRID.faces)
    assert data.lengths == pytest.approx(GRID.lengths)
    assert (data.forcing["options"], data.warnings) == ({"bulk_velocity": 2}, [])


@pytest.mark.parametrize(
    ("axes", "flags"),
    [
        ("xzy", ["--wall-normal", "z"]),
        ("xzy", ["--wall-normal", "z", "--lengths", 3, 1.5, 2]),
        ("xzy", ["--walls", "--axes", "time,x,y,z", "--variable", "u,w,v"]),
        ("yxz", ["--wall-normal", "x"]),
    ],
)
def test_walls_may_be_normal_to_any_axis(axes, flags):
    """`axes` are the file's names for ncl's x, y and z."""
    names = ["uvw"["xyz".index(axis)] for axis in axes]
    fields = {name: (("time", *axes), channel_velocity()[:, i]) for i, name in enumerate(names)}
    lines = {axis: GRID.centre_positions(index) for index, axis in enumerate(axes)}
    save(xarray.Dataset(fields, {"time": CHANNEL_TIMES, **lines}), "3.nc")
    assert "--wall-normal" in refusal("3.nc", *FLAGS, "--walls")
    assert_is_the_channel(imported("3.nc", *FLAGS, *flags)[0])


@cache
def as_cans_holds_it():
    """Per snapshot, each component over (z, y, x), with z normal to the walls."""
    return [
        {name: u[axis].transpose(1, 2, 0) for name, axis in zip("uvw", (0, 2, 1), strict=True)}
        for u in channel_velocity()
    ]


def with_cans_halo(name, values, lines):
    """Beyond a wall lies the mirror image with its sign changed, and w is 0 on the lower wall."""
    values = padded(values, (1, 1), (1, 1))
    low, high = (0 * values[0], values[-1]) if name == "w" else (-values[0], -values[-1])
    longer = {a: np.pad(line, 1, "reflect", reflect_type="odd") for a, line in lines.items()}
    return np.array([low, *values, high]), longer


@pytest.mark.parametrize("halo", [False, True])
def test_the_hdf5_files_of_cans(halo, here):
    for step, (time, fields) in enumerate(zip(CHANNEL_TIMES, as_cans_holds_it(), strict=True)):
        for (name, values), own in zip(fields.items(), "xyz", strict=True):
            lines = {
                axis: GRID.face_positions(i)[1:] if axis == own else GRID.centre_positions(i)
                for i, axis in enumerate("xzy")
            }
            values, lines = with_cans_halo(name, values, lines) if halo else (values, lines)
            arrays = {f"fields/{name}": values, "meta/time": [time, step] if halo else [time]}
            arrays |= {f"grid/{axis}": line for axis, line in lines.items()}
            write_hdf5(f"fld_{step:07}_{name}.h5", arrays)
    flags = ["--join", "--wall-normal", "z", "--reynolds", 50, "--forcing", "constant_flux"]
    assert_is_the_channel(imported(*sorted(here.glob("fld_*_[uvw].h5")), *flags)[0])


def test_the_raw_files_of_cans_come_in_as_the_docs_show(here):
    for step, (time, fields) in enumerate(zip(CHANNEL_TIMES, as_cans_holds_it(), strict=True)):
        for name, values in fields.items():
            np.append(values, [time, step]).tofile(f"fld_{step:07}_{name}.bin")
    heights = np.diff(FACES)
    np.concatenate([heights, heights, GRID.centre_positions(1), FACES[1:]]).tofile("grid.bin")
    (here / "geometry.out").write_text("  8  6  12\n  3.0  1.5  2.0\n")
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/how-to/your-data.md").read_text(), re.S
    )
    [code] = [block for block in blocks if "memmap" in block]
    exec(re.sub(r"reynolds=\d+", "reynolds=50", code), {})
    assert_is_the_channel(xarray.open_zarr("imported/data.zarr"))


@pytest.mark.parametrize(
    "flags",
    [
        VALUES,
        {
            "reynolds": 100.0,
            "lengths": np.array([2, 1]),
            "forcing": "0.5 1 0.1",
            "axes": ("time", "x", "y"),
        },
        {**VALUES, "forcing": {"amplitude": 0.5, "wavenumber": 1, "drag": 0.1}, "filter": None},
    ],
)
def test_a_dataset_gives_the_store_that_its_file_gives(flags, here):
    [store] = ncl.import_data(dataset(), "mine", name="run.1", **flags)
    assert store == Path("mine/run.1.zarr")
    [expected] = imported(save(dataset(), "3.nc"), *PHYSICS)
    assert xarray.open_zarr(store).fingerprint == expected.fingerprint


def test_a_dataset_that_xarray_has_decoded_keeps_its_times_and_values():
    dates = np.datetime64("2020-01-01", "ns") + np.arange(8) * np.timedelta64(10, "ms")
    packing = {"dtype": "int32", "scale_factor": 1e-7, "_FillValue": -(2**31)}
    save(dataset().assign(time=dates), "4.nc", encoding={"u": packing, "v": packing})
    with xarray.open_dataset("4.nc") as data:
        halves = [data.isel(time=slice(4)), data.isel(time=slice(4, None))]
        [store] = ncl.import_data(halves, "out", join=True, **VALUES)
    assert_is_the_source(xarray.open_zarr(store))


class Watched(BackendArray):
    def __init__(self, values):
        self.values, self.shape, self.dtype, self.most = values, values.shape, values.dtype, 0

    def __getitem__(self, key):
        part = self.values[key.tuple]
        self.most = max(self.most, len(part))
        return part


def test_a_dataset_is_read_in_blocks(monkeypatch):
    monkeypatch.setattr("ncl.data.importing.reading._BLOCK_BYTES", 3 * foreign.velocity()[0].nbytes)
    source = Watched(foreign.velocity())
    u = xarray.Variable(("time", "component", "x", "y"), indexing.LazilyIndexedArray(source))
    [store] = ncl.import_data(xarray.Dataset({"u": u}, {"time": TIMES}), "out", **VALUES)
    assert_is_the_source(xarray.open_zarr(store), 1e-14)
    assert source.most == 3


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (lambda: dataset().u, VALUES, "takes an xarray.Dataset"),
        (dataset, {**VALUES, "reynold": 1}, "Did you mean 'reynolds'"),
        (dataset, {**VALUES, "lengths": -1}, "greater than 0"),
        (dataset, {**VALUES, "forcing": 5}, "AMPLITUDE WAVENUMBER"),
        (dataset, {**VALUES, "reynolds": 10}, "contradict the viscosity"),
    ],
)
def test_a_bad_call_is_refused_with_the_cause(data, flags, message, here):
    with pytest.raises(InputError, match=message):
        ncl.import_data(data(), "out", **flags)
    assert not list(here.glob("out/*"))


@pytest.mark.parametrize(
    "write",
    [
        lambda file: foreign.velocity().tofile(file),
        lambda file: np.savez(file, flow=foreign.velocity()),
        lambda file: np.savez(file, omega=foreign.vorticity()),
        lambda file: np.savez(file, u=foreign.velocity()[:, ::-1]),
        lambda file: np.savez(file, u=foreign.vorticity(), v=foreign.vorticity()[1:, 2:]),
    ],
    ids=["raw", "names", "axes", "components", "shapes"],
)
def test_the_refusal_of_a_layout_points_to_import_data(write):
    write("run.npz")
    assert "ncl.import_data" in refusal("run.npz", *TIMED)
