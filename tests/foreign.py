"""One small trajectory, written the way other programs write theirs, and read back."""

from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch
import xarray
import zarr
from support import distance

import ncl
from ncl.cli import main

GRID = ncl.Grid((32, 24), (2.0, 1.0))
FLOW = ncl.NavierStokes(GRID, 0.01, ncl.Kolmogorov(0.5, 1, 0.1))
TIMES = 0.01 * np.arange(8)
PHYSICS = ["--reynolds", "100", "--lengths", "2", "1", "--forcing", "0.5", "1", "0.1"]
TIMED = [*PHYSICS, "--save-interval", "0.01"]


def imported(*words):
    main(["import", *map(str, words), "--out", "out"])
    stores = sorted(Path("out").glob("*.zarr"))
    return [xarray.open_zarr(store) for store in stores]


def refusal(*words):
    with pytest.raises(SystemExit) as stopped:
        imported(*words)
    assert not list(Path("out").glob("*"))
    return str(stopped.value)


def assert_is_the_source(data, tolerance=1e-5):
    assert distance(torch.tensor(data.u.values), torch.tensor(velocity())) < tolerance
    assert data.time.values == pytest.approx(TIMES)
    assert (data.lengths, data.viscosity) == ([2, 1], 0.01)


@cache
def velocity():
    """`(time, component, x, y)` on the upper faces."""
    states = [ncl.random_field(GRID, peak_wavenumber=2, energy=0.1, dtype=torch.float64)]
    for _ in TIMES[1:]:
        states.append(ncl.advance(FLOW, states[-1], 0.005, 2))
    return torch.cat(states).numpy()


def _sampled(field, offsets, target, across=()):
    """From means over the axes `across` at `offsets` within a cell, to point values at `target`."""
    waves = np.fft.fft2(field)
    for axis, n in enumerate(GRID.shape):
        f = np.fft.fftfreq(n).reshape(-1, *[1] * (1 - axis))
        waves *= np.exp(2j * np.pi * f * (target - offsets[axis])) / np.sinc(f * (axis in across))
    return np.fft.ifft2(waves).real


def collocated(target=0.0):
    u = velocity()
    parts = (_sampled(u[:, 0], (1, 0.5), target, [1]), _sampled(u[:, 1], (0.5, 1), target, [0]))
    return np.stack(parts, 1)


def vorticity():
    """At the nodes, `(time, x, y)`."""
    u, v = np.fft.fft2(collocated()).swapaxes(0, 1)
    kx, ky = (
        2j * np.pi * np.fft.fftfreq(n, h) for n, h in zip(GRID.shape, GRID.spacing, strict=True)
    )
    return np.fft.ifft2(kx[:, None] * v - ky * u).real


def _dataset(arrays, dimensions):
    return xarray.Dataset({name: (dimensions[name], values) for name, values in arrays.items()})


def write_hdf5(path, arrays, dimensions=None, **options):
    with h5py.File(path, "w", **options) as file:
        for name, values in arrays.items():
            file[name] = values


def write_matlab73(path, arrays, dimensions=None):
    write_hdf5(path, {k: np.atleast_2d(v).T for k, v in arrays.items()}, userblock_size=512)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def write_plain_zarr(path, arrays, dimensions=None):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    for name, values in arrays.items():
        group.create_array(name, data=values)


def write_npy(path, arrays, dimensions=None):
    fields = [values for values in arrays.values() if values.ndim > 1]
    np.save(path, fields[0] if len(fields) == 1 else np.stack(fields, 1).astype(fields[0].dtype))


WRITERS = {
    "netcdf3.nc": lambda p, a, d: _dataset(a, d).to_netcdf(p, engine="scipy"),
    "netcdf4.nc": lambda p, a, d: _dataset(a, d).to_netcdf(p, engine="h5netcdf"),
    "xarray.zarr": lambda p, a, d: _dataset(a, d).to_zarr(p, consolidated=False),
    "plain.zarr": write_plain_zarr,
    "plain.h5": write_hdf5,
    "array.npy": write_npy,
    "arrays.npz": lambda p, a, d: np.savez_compressed(p, **a),
    "five.mat": lambda p, a, d: scipy.io.savemat(p, a),
    "seven.mat": write_matlab73,
}
LABELLED = ("netcdf3.nc", "netcdf4.nc", "xarray.zarr")


def write_jld2(path, u, names="uct", records=0):
    """`u` is `(time, component, x, y)`. Julia's arrays appear with their axes reversed."""
    padded = np.pad(u, [(0, 0), (0, 0), (1, 1), (1, 1)], "wrap").swapaxes(2, 3)
    arrays = dict(zip(names, (padded, np.zeros_like(padded), TIMES.astype(u.dtype)), strict=True))
    if not records:
        return write_hdf5(path, arrays)
    with h5py.File(path, "w") as file:
        kind = np.dtype([(name, h5py.ref_dtype) for name in names])
        parts = tuple(file.create_dataset(None, data=values) for values in arrays.values())
        record = file.create_dataset(None, data=np.array(tuple(p.ref for p in parts), kind))
        file.create_dataset("data", data=[record.ref] * records, dtype=h5py.ref_dtype)
        # HDF5 drops an object that no link counts, where JLD2 keeps it.
        for index, item in enumerate((*parts, record)):
            file[f"_kept/{index}"] = item


def write_well(path, u, case=str.lower, boundary="PERIODIC"):
    """`u` is `(time, component, x, y)` at the cell centres."""
    with h5py.File(path, "w") as file:
        file[case("t1_fields/velocity")] = np.moveaxis(np.stack([u, u]), 2, -1).astype(u.dtype)
        file[case("dimensions/time")] = TIMES
        file[case("scalars/reynolds")] = 100.0
        for name, n, side in zip("xy", u.shape[2:], GRID.lengths, strict=True):
            file[case(f"dimensions/{name}")] = (np.arange(n) + 0.5) * side / n
            file.create_group(case(f"boundary_conditions/{name}")).attrs["bc_type"] = boundary


def dataset(u=None, axes=("time", "x", "y")):
    """`u` is `(time, component, x, y)`."""
    u = velocity().copy() if u is None else u
    return xarray.Dataset({"u": (axes, u[:, 0]), "v": (axes, u[:, 1])}, {"time": TIMES[: len(u)]})


def lines(offset=0.0):
    """The coordinates of points that lie `offset` cells past the nodes."""
    sides = zip("xy", GRID.shape, GRID.spacing, strict=True)
    return {axis: (np.arange(n) + offset) * h for axis, n, h in sides}


def save(data, name, **options):
    if name.endswith(".zarr"):
        data.to_zarr(name, consolidated=False, zarr_format=2 if "2" in name else 3, **options)
    else:
        data.to_netcdf(name, engine="scipy" if "3" in name else "h5netcdf", **options)
    return name


def write_julia_series(path, u, tuples):
    """Snapshots in a vector, each one array or a tuple of components, with `t` further up."""
    padded = np.pad(u, [(0, 0), (0, 0), (1, 1), (1, 1)], "wrap").swapaxes(2, 3)
    with h5py.File(path, "w") as file:

        def kept(values):
            return file.create_dataset(f"_{len(file)}", data=values).ref

        def record(fields):
            return np.array(tuple(fields.values()), [(key, h5py.ref_dtype) for key in fields])

        def series(values):
            if tuples:
                return kept(np.stack([record({"1": kept(a), "2": kept(b)}) for a, b in values]))
            return kept(np.array([kept(snapshot) for snapshot in values], h5py.ref_dtype))

        fields = kept(record({"u": series(padded), "c": series(1e-4 * padded)}))
        data = kept(np.array([fields], h5py.ref_dtype))
        file["run"] = np.array([kept(record({"data": data, "t": kept(TIMES)}))], h5py.ref_dtype)


def spoiled(index, value):
    u = velocity().copy()
    u[index] = value
    return u
