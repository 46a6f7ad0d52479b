"""Whatever a file says about itself is honoured, or refused by name."""

from fractions import Fraction

import foreign
import h5py
import numpy as np
import pytest
import scipy.io
import xarray
from foreign import PHYSICS, TIMED, TIMES, assert_is_the_source, dataset, imported, refusal, save

from ncl.data.importing import units

pytestmark = pytest.mark.usefixtures("here")
UNBOXED = [*PHYSICS[:2], *PHYSICS[5:]]
PACKING = {"scale_factor": 1e-4, "add_offset": 0.25}


def located(offset=0.5):
    return dataset(foreign.collocated(offset)).assign_coords(foreign.lines(offset))


def in_units(data, **units):
    """Each of `units` is its name, and how many of it make up a metre or a second."""
    for name, (text, count) in units.items():
        data[name] = (data[name].dims, data[name].values * count, {"units": text})
    return data


@pytest.mark.parametrize("name", ["3.nc", "4.nc", "2.zarr", "3.zarr", "plain.h5"])
def test_packed_values_are_unpacked(name):
    if name == "plain.h5":
        with h5py.File(name, "w") as file:
            file["velocity"] = np.round((foreign.velocity() - 0.25) * 1e4).astype("i2")
            file["velocity"].attrs.update(PACKING, add_offset="0.25")
            file["t"] = 10 * np.arange(8)
            file["t"].attrs["units"] = np.array([b"ms"])
    else:
        packing = {"dtype": "int16", "_FillValue": -32768, **PACKING}
        save(dataset(), name, encoding={"u": packing, "v": packing})
    [data] = imported(name, *PHYSICS)
    assert_is_the_source(data, 2e-4)
    assert not data.warnings


@pytest.mark.parametrize(
    ("text", "size", "powers"),
    [
        *((text, 1, (1, -1)) for text in ("m/s", "m s-1", "m s**-1", "m.s^-1", "ms-1", "[m/s]")),
        *((text, 1, (0, -1)) for text in ("1/s", "s-1", "s⁻¹", "rad/s", "/s", "per second")),
        ("Metres per second", 1, (1, -1)),
        ("km/day", Fraction(1000, 86400), (1, -1)),
        ("knots", Fraction(1852, 3600), (1, -1)),
        ("cm2 s-1", Fraction(1, 10**4), (2, -1)),
        ("ms", Fraction(1, 1000), (0, 1)),
        ("µs", Fraction(1, 10**6), (0, 1)),
        ("hours since 2000-01-01 00:00", 3600, (0, 1)),
    ],
)
def test_units_are_understood_as_people_spell_them(text, size, powers):
    assert units.parse(text)[:2] == (size, powers)


@pytest.mark.parametrize(
    "stated",
    [
        {"time": ("milliseconds", 1e3)},
        {"time": ("days since 2000-01-01", 1 / 86400), "u": ("m/s", 1), "v": ("m/s", 1)},
        {"u": ("cm/s", 100), "v": ("mm s-1", 1e3), "x": ("m", 1), "y": ("km", 1e-3)},
        {"viscosity": ("cm2/s", 1e4), "x": ("m", 1), "y": ("m", 1)},
        # Units that agree with each other are kept, whatever they are.
        {"u": ("mm/ms", 1), "v": ("mm/ms", 1), "x": ("mm", 1), "y": ("mm", 1), "time": ("ms", 1)},
        {"time": ("nondimensional", 1), "u": ("1", 1)},
    ],
    ids=lambda stated: " ".join(text for text, _ in stated.values()),
)
def test_units_are_brought_to_one_system(stated):
    data = in_units(located().assign(viscosity=0.01), **stated)
    [data] = imported(save(data, "3.nc"), *PHYSICS[5:])
    assert_is_the_source(data)
    assert not data.warnings


@pytest.mark.parametrize(
    ("stated", "flags"),
    [
        ({"time": ("months since 2000-01-01", 3)}, ["--save-interval", "0.01"]),
        ({"x": ("degrees_east", 180)}, ["--lengths", "2", "1"]),
        ({"u": ("m2/s", 1)}, None),
    ],
)
def test_units_that_cannot_be_converted_are_named(stated, flags):
    [(text, _)] = stated.values()
    message = refusal(save(in_units(located(), **stated), "3.nc"), *UNBOXED)
    assert f"'{text}' is not a fixed unit" in message
    if flags:
        assert flags[0] in message
        assert_is_the_source(imported("3.nc", *UNBOXED, *flags)[0])


@pytest.mark.parametrize("text", ["turnovers", "H"])
def test_an_unknown_unit_is_kept_with_a_warning(text):
    [data] = imported(save(in_units(dataset(), time=(text, 1)), "3.nc"), *PHYSICS)
    assert_is_the_source(data)
    assert f"'{text}'" in data.warnings[0]


def test_units_tell_a_velocity_from_a_vorticity():
    data = xarray.Dataset({"zeta": (("time", "x", "y"), foreign.vorticity(), {"units": "m/s"})})
    assert "as a velocity" in refusal(save(data, "3.nc"), *TIMED)
    data = in_units(data, zeta=("1/min", 60), time=("s", 0.01))
    assert_is_the_source(imported(save(data, "3.nc"), *PHYSICS)[0])


def test_numpy_time_spans_are_seconds():
    np.savez("u.npz", u=foreign.velocity(), t=np.arange(8) * np.timedelta64(10, "ms"))
    assert_is_the_source(imported("u.npz", *PHYSICS)[0])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", ["five.mat", "plain.h5"])
def test_names_that_differ_in_case_are_kept_apart(name, order, here):
    u = foreign.velocity()
    arrays = {"u": u[:, 0], "v": u[:, 1], "t": TIMES, "nu": 0.01}
    arrays |= {"U": 2 * u[:, 0], "V": 2 * u[:, 1], "T": 0.07, "Nu": 9.0}
    foreign.WRITERS[name](here / name, dict(list(arrays.items())[::order]), None)
    assert_is_the_source(imported(name, *PHYSICS[2:])[0])
    (here / "out").rename("lower")
    assert np.array_equal(imported(name, *PHYSICS, "--variable", "U,V")[0].u, 2 * u)


def c_grid(both_ends):
    u, faces, centres = foreign.velocity(), foreign.lines(), foreign.lines(0.5)
    lower = [np.roll(u[:, axis], 1, axis + 1) for axis in (0, 1)]
    if both_ends:
        lower = [np.concatenate([c, c.take([0], a)], a) for a, c in enumerate(lower, 1)]
        faces = {"x": [*faces["x"], 2], "y": [*faces["y"], 1]}
    return xarray.Dataset(
        {"u": (("time", "xF", "yC"), lower[0]), "v": (("time", "xC", "yF"), lower[1])},
        {"time": TIMES, "xF": faces["x"], "yF": faces["y"], "xC": centres["x"], "yC": centres["y"]},
    )


def by_attribute():
    data = located()
    for axis in ("time", "x", "y"):
        data[axis].attrs["axis"] = axis[0].upper()
    return data.rename(time="a", x="b", y="d")


def swirl():
    omega = (("time", "x", "y"), foreign.vorticity())
    return xarray.Dataset({"omega": omega}, {"time": TIMES, **foreign.lines()})


LAYOUTS = {
    "a level": lambda: located().expand_dims("lev", 1),
    "a flat z and its w": lambda: located().assign(w=lambda d: 0 * d.u).expand_dims("z", 1),
    "a vorticity at a level": lambda: swirl().expand_dims(["lev", "z"], [1, 4]),
    "members after time": lambda: located().expand_dims({"case": 2}, 1),
    "time over steps": lambda: located().rename_dims(time="step").expand_dims({"case": 2}, 1),
    "axis attributes": by_attribute,
    "a C-grid": lambda: c_grid(both_ends=False),
    "a C-grid with both ends": lambda: c_grid(both_ends=True),
    "one component transposed": lambda: located().assign(v=lambda d: d.v.T),
    "falling y": lambda: located().isel(y=slice(None, None, -1)),
    "a vorticity with falling x": lambda: swirl().isel(x=slice(None, None, -1)),
    "one end repeated": lambda: swirl().pad(x=(0, 1), mode="wrap").assign(x=np.arange(33) / 16),
    "named components": lambda: (
        located()[["v", "u"]].to_dataarray("component").to_dataset(name="u")
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_axes_and_coordinates_are_honoured(layout):
    stores = imported(save(LAYOUTS[layout](), "3.nc"), *UNBOXED)
    assert len(stores) == 1 + ("case" in LAYOUTS[layout]().dims)
    assert_is_the_source(stores[-1])


def test_coordinates_tell_the_staggering_of_a_volume_average():
    data = save(c_grid(both_ends=False), "3.nc")
    assert_is_the_source(imported(data, *UNBOXED, "--filter", "volume")[0], 1e-14)


@pytest.mark.parametrize("flags", [[], ["--axes", "time,x,y"], ["--axes", "time,z,x,y"]])
def test_an_unnamed_axis_of_length_one_is_passed_over(flags):
    u = foreign.velocity()
    np.savez("u.npz", u=u[:, :1], v=u[:, 1:], t=TIMES)
    [data] = imported("u.npz", *PHYSICS, *flags)
    assert_is_the_source(data)


def test_names_of_axes_are_never_overruled_in_silence():
    data = dataset(axes=("time", "y", "x")).rename(time="step")
    assert "divergence-free with --axes time,x,y" in refusal(save(data, "3.nc"), *TIMED)


def test_a_mesh_states_the_box_and_the_centres():
    u, (x, y) = foreign.collocated(0.5), np.meshgrid(*foreign.lines(0.5).values(), indexing="ij")
    scipy.io.savemat("u.mat", {"run": {"u": u[:, 0], "v": u[:, 1], "X": x, "Y": y, "t": TIMES}})
    assert_is_the_source(imported("u.mat", *UNBOXED)[0])


def test_an_offset_is_trusted_over_the_coordinates():
    data = dataset(foreign.collocated(1.0)).assign_coords(foreign.lines(0.5))
    data.u.attrs["offset"] = data.v.attrs["offset"] = [1.0, 1.0]
    assert_is_the_source(imported(save(data, "3.nc"), *UNBOXED)[0])


def test_each_sample_may_have_its_own_times():
    np.savez("u.npz", u=[foreign.velocity()] * 2, t=[TIMES + 1, TIMES], Lx=2, Ly=1)
    first, second = imported("u.npz", *UNBOXED)
    assert first.time.values == pytest.approx(TIMES + 1)
    assert_is_the_source(second)


@pytest.mark.parametrize("name", ["4.nc", "3.zarr"])
def test_groups_state_their_own_physics(name, here):
    save(xarray.Dataset(attrs={"viscosity": 0.0101}), name)
    save(located(), name, group="run1", mode="a")
    save(located().assign_attrs(viscosity=0.01), name, group="run11", mode="a")
    assert [data.viscosity for data in imported(name, *PHYSICS[5:])] == [0.0101, 0.01]
    (here / "out").rename("both")
    [data] = imported(name, *PHYSICS[5:], "--variable", "/run11/u", "/run11/v")
    assert_is_the_source(data)


def test_older_netcdf_4_has_no_coordinates_for_a_bare_axis():
    with h5py.File(save(dataset(), "4.nc"), "a") as file:
        del file.attrs["_NCProperties"]
    assert_is_the_source(imported("4.nc", *PHYSICS)[0])


def test_a_group_per_snapshot_states_its_time():
    with h5py.File("u.h5", "w") as file:
        for index, u in enumerate(foreign.velocity()):
            file[f"step{5 * index}/u"] = u
            file[f"step{5 * index}"].attrs["time"] = TIMES[index]
    assert_is_the_source(imported("u.h5", "--join", *PHYSICS)[0])


@pytest.mark.parametrize("tuples", [False, True])
def test_julia_vectors_of_snapshots(tuples):
    foreign.write_julia_series("run.jld2", foreign.velocity(), tuples)
    [data] = imported("run.jld2", *PHYSICS)
    assert_is_the_source(data, 1e-14)
    assert np.array_equal(data.commutator, 1e-4 * foreign.velocity())


@pytest.mark.parametrize("flags", [[], ["--variable", "zzz"]])
def test_a_refusal_lists_only_a_few_names(flags):
    np.savez("u.npz", **{f"field{index}": np.ones((2, 2)) for index in range(100)})
    assert len(refusal("u.npz", *flags)) < 400


@pytest.mark.parametrize("name", ["4.nc", "2.zarr"])
def test_a_fingerprint_never_changes(name):
    """Keys of results hang on it. Whole numbers give the same bits on every machine."""
    stream = np.random.RandomState(0).randint(-9, 9, (3, 8, 8)).astype("f4")
    u = np.stack([stream - np.roll(stream, 1, 2), np.roll(stream, 1, 1) - stream], 1)
    data = dataset(u).assign_coords(time=np.float32([0, 0.1, 0.2])).assign_attrs(nu=0.5)
    data.time.attrs["units"] = "seconds since 2000-01-01"
    data.u.attrs["units"] = data.v.attrs["units"] = "cm/s"
    assert imported(save(data, name), "--lengths", "1")[0].fingerprint == "7fde3840e3fd131c"
