"""Unwritten data, restarts and walls are told from sound files that resemble them."""

import subprocess
import sys

import foreign
import h5py
import numpy as np
import pytest
import xarray
import zarr
from foreign import (
    PHYSICS,
    TIMED,
    TIMES,
    assert_is_the_source,
    dataset,
    imported,
    refusal,
    save,
    spoiled,
)

from ncl.data.importing import seams

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    ("index", "value"),
    [(2, 0), (slice(3, None), 0), ((2, 1), 0), (2, -32767), ((2, 0, 5, 5), 9.969209968386869e36)],
)
def test_an_unwritten_snapshot_is_refused(index, value):
    np.save("u.npy", spoiled(index, value).astype("f4"))
    message = refusal("u.npy", *TIMED)
    assert "never written" in message
    assert f"snapshot {3 if isinstance(index, slice) else 2} " in message


@pytest.mark.parametrize("name", ["3.nc", "2.zarr", "3.zarr"])
def test_a_stated_fill_value_is_missing(name):
    save(dataset(spoiled((2, 0, 5, 5), np.nan)), name, encoding={"u": {"_FillValue": -9.0}})
    assert "snapshot 2 holds NaN or infinite values, or fill" in refusal(name, *PHYSICS)


@pytest.mark.parametrize(
    ("options", "attributes", "message"),
    [
        ({"fillvalue": -9}, {}, "fill values"),
        ({}, {"missing_value": [-9, -8]}, "fill values"),
        ({}, {"valid_range": [-5.0, 5.0]}, "valid_range"),
        ({}, {"scale_factor": "tenths"}, "scale_factor"),
    ],
)
def test_hdf5_marks_missing_values_too(options, attributes, message):
    with h5py.File("u.h5", "w") as file:
        file.create_dataset("u", data=spoiled((2, 0, 5, 5), -9), **options).attrs.update(attributes)
    assert message in refusal("u.h5", *TIMED)


@pytest.mark.parametrize(
    ("index", "warning"),
    [
        ((2, 1, slice(20, None)), "snapshot 2 is zero over a part"),
        ((0, 1), "snapshot 0 is not divergence-free"),
        (slice(2), "snapshot 1 is zero everywhere"),
        (0, None),
    ],
)
def test_what_may_be_unwritten_is_warned_of_but_for_a_forced_start_from_rest(index, warning):
    np.save("u.npy", spoiled(index, 0))
    found = [text for text in imported("u.npy", *TIMED)[0].warnings if "written" in text]
    assert [warning in text for text in found] == [True] * bool(warning)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_arrays_of_zeros_are_whole(version, here):
    u = np.sin(2 * np.pi * foreign.lines()["y"]) * np.ones((8, 32, 1))
    group = zarr.open_group("u.zarr", mode="w", zarr_format=version)
    for name, values in {"u": u, "v": np.zeros_like(u), "p": np.zeros_like(u)}.items():
        labels = {"_ARRAY_DIMENSIONS": ["time", "x", "y"]}
        group.create_array(name, shape=u.shape, dtype="f8", attributes=labels)[:] = values
    assert not group["v"].nchunks_initialized
    assert np.array_equal(imported("u.zarr", *TIMED)[0].u, np.stack([u, 0 * u], 1))


@pytest.mark.parametrize("lost", [[], ["0/1/0"], ["3/0/0"], ["0/0/0", "0/1/0"]])
def test_a_sharded_store_is_read_unless_a_shard_is_lost(lost, here):
    group = zarr.open_group("w.zarr", mode="w")
    options = {"chunks": (1, 8, 24), "shards": (2, 16, 24), "dimension_names": ["t", "x", "y"]}
    group.create_array("omega", shape=(8, 32, 24), dtype="f8", **options)[:] = foreign.vorticity()
    for key in lost:
        (here / "w.zarr/omega/c" / key).unlink()
    if lost:
        assert "truncated" in refusal("w.zarr", *TIMED)
    else:
        assert_is_the_source(imported("w.zarr", *TIMED)[0])


def restarted(*spans):
    return [save(dataset().isel(time=span), f"3{'abc'[i]}.nc") for i, span in enumerate(spans)]


@pytest.mark.parametrize(
    "spans",
    [
        [slice(4), slice(3, None)],
        [slice(5), slice(2, 6), slice(5, None)],
        [[0, 1, 2, 3, 4, 2, 3, 4, 5, 6, 7, 7]],
    ],
)
def test_a_restart_replaces_what_it_repeats(spans):
    assert_is_the_source(imported(*restarted(*spans), "--join", *PHYSICS)[0], 1e-14)


def test_the_later_run_is_kept_whatever_its_precision_and_its_clock():
    dates = np.datetime64("2020-01-01", "ns") + np.arange(8) * np.timedelta64(10, "ms")
    first = dataset(spoiled(3, 1.01 * foreign.velocity()[3])).assign(time=dates).isel(time=slice(4))
    second = dataset().astype("f4").assign(time=dates).isel(time=slice(2, None))
    names = save(first, "4a.nc"), save(second, "4b.nc")
    assert_is_the_source(imported(*names, "--join", *PHYSICS)[0], 1e-7)


@pytest.mark.parametrize(
    "times", [[0, 1, 2, 3, 0, 1, 2, 3], [0, 0, 1, 1, 2, 2, 3, 3], [0, 1, 2, 3, 4, 5, 0, 0]]
)
def test_repeated_times_of_other_snapshots_are_no_restart(times):
    np.savez("u.npz", u=foreign.velocity(), t=times)
    assert "out of order" in refusal("u.npz", *TIMED)


def test_files_of_other_physics_are_not_joined():
    first = save(dataset().isel(time=slice(4)).assign_attrs(nu=0.01), "3a.nc")
    second = save(dataset().isel(time=slice(4, None)).assign_attrs(nu=0.02), "3b.nc")
    assert "another viscosity" in refusal(first, second, "--join", *PHYSICS[2:])


@pytest.mark.parametrize("offset", [0, 0.5])
def test_a_shear_flow_is_periodic_and_lies_where_its_coordinates_say(offset):
    h = 2 * np.pi / 64
    line = (np.arange(64) + offset) * h
    x, y = np.meshgrid(line, line, indexing="ij")
    fields = {"u": (("x", "y"), np.sin(4 * y)), "v": (("x", "y"), 0.05 * np.sin(x))}
    [data] = imported(save(xarray.Dataset(fields, {"x": line, "y": line}), "3.nc"))
    x, y = x - offset * h, y - offset * h
    exact = np.stack([np.cos(4 * y) - np.cos(4 * (y + h)), 0.2 * (np.cos(x) - np.cos(x + h))])
    assert np.allclose(data.u[0], exact / (4 * h))


@pytest.mark.parametrize(("n", "noise"), [(32, 0), (256, 0), (32, 0.01), (64, 0.01)])
@pytest.mark.parametrize("offset", [0, 0.5])
def test_walls_are_told_from_periodic_profiles_that_pass_through_rest(n, offset, noise):
    y = (np.arange(n)[:, None] + offset) / n
    random = np.random.default_rng(0).normal(0, noise, (n, 64))
    for waves in (1, 2, 4):
        assert not seams.is_broken(np.sin(2 * np.pi * waves * y) + random, True)
    for profile in (y * (1 - y), np.sin(np.pi * y), np.tanh(8 * y) * np.tanh(8 - 8 * y)):
        assert seams.is_broken(profile * (1 + 10 * random), True)


def test_mirrored_ends_are_no_repeated_row():
    x, y = (2 * np.pi * (np.arange(n) + 0.5) / n for n in (16, 12))
    np.save("w.npy", np.outer(np.cos(x), np.cos(y)))
    [data] = imported("w.npy", "--lengths", "2pi", "--axes", "x,y", "--staggering", "centres")
    corners = np.outer(np.cos(x + np.pi / 16), np.cos(y + np.pi / 12)) / 2
    assert np.allclose(data.u[0, 0], (corners - np.roll(corners, 1, 1)) * 6 / np.pi)


@pytest.mark.parametrize(
    ("head", "cause"),
    [(b"CDF\x05", "CDF-5"), (b"\x1f\x8b", "gzip"), (b"version https://git-lfs", "Git LFS")],
)
def test_a_format_that_is_not_read_is_named(head, cause, here):
    (here / "u.nc").write_bytes(head + bytes(200))
    message = refusal("u.nc")
    assert cause in message
    assert "damaged" not in message


def test_a_missing_filter_is_named():
    u = foreign.velocity()
    with h5py.File("u.h5", "w") as file:
        options = {"chunks": u.shape, "compression": 32015, "allow_unknown_filter": True}
        stored = file.create_dataset("u", u.shape, "f8", **options)
        stored.id.write_direct_chunk((0, 0, 0, 0), u.tobytes())
        file["t"] = TIMES
    assert "HDF5 filter or a codec that is not installed" in refusal("u.h5", *PHYSICS)


def test_a_missing_codec_is_named(here):
    zarr.create_array("u.zarr", data=foreign.velocity())
    described = here / "u.zarr" / "zarr.json"
    described.write_text(described.read_text().replace("zstd", "rare"))
    assert "codec that is not installed" in refusal("u.zarr", *TIMED)


@pytest.mark.slow
def test_only_netcdf_4_needs_h5netcdf():
    code = "import sys; sys.modules['h5netcdf'] = None; from ncl.cli import main; main()"
    for name, status in (("3.nc", 0), ("4.nc", 1)):
        words = ["import", save(dataset(), name), "--out", "out", *PHYSICS]
        done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
        assert (done.returncode, "h5netcdf" in done.stderr) == (status, status)
