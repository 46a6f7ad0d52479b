"""Flows with scalars and rotation, as other solvers write them."""

from functools import cache

import h5py
import numpy as np
import pytest
import torch
import xarray
from experiments import compute, result, smoke
from foreign import refusal, write_hdf5
from scipy.interpolate import make_interp_spline
from support import channel, distance

import ncl
from ncl.cli import main

TIMES = 0.01 * np.arange(8)
GRID = channel((8, 12, 6), (3.0, 2.0, 1.5))
HEAT = ncl.Scalar("T", 0.04, (1, -1), 2, mean_gradient=(0.3, 0, -0.2))
DYE = ncl.Scalar("c", 0.01, wall_fluxes=(0.1, 0))
ROTATION = (0.5, 1.0, -2.0)
FLOW = ncl.NavierStokes(GRID, 0.02, None, [HEAT, DYE], ROTATION)
BOX = ["--lengths", "3", "2", "1.5", "--stretching", "1.5", "--reynolds", "50"]
OF_HEAT = ["--scalar", "T", "prandtl=0.5", "walls=1,-1", "buoyancy=2", "mean_gradient=0.3,0,-0.2"]
OF_DYE = ["--scalar", "c", "prandtl=2", "wall_fluxes=0.1,0"]
FLAGS = [*BOX, "--rotation", *map(str, ROTATION), *OF_HEAT, *OF_DYE]


@cache
def states():
    x, y, z = GRID.points()
    wave = torch.sin(2 * np.pi * x / 3) * torch.cos(2 * np.pi * z / 1.5) * y * (2 - y)
    scalars = torch.stack([1 - y + 0.5 * wave, 1 + wave.roll(2, 0) + 0 * y])[None]
    u = ncl.channel_start(GRID, bulk_velocity=0.2, noise=0.5, dtype=torch.float64)
    return ncl.rollout(FLOW, torch.cat([u, scalars], 1), TIMES, substeps=2)[0].numpy()


def arrays(**changes):
    return {"u": states()[:, :3], "T": states()[:, 3], "c": states()[:, 4], "t": TIMES, **changes}


def read(*words):
    main(["import", *map(str, words), "--out", "out"])
    return ncl.open_data("out/run.zarr")


def test_a_staggered_flow_arrives_as_it_was_and_is_evaluated(here):
    write_hdf5("run.h5", arrays())
    data = read("run.h5", *FLAGS)
    assert np.array_equal(data.u, states())
    assert (data.flow.scalars, data.flow.rotation) == ((HEAT, DYE), ROTATION)
    assert data.header.attributes["warnings"] == []
    les = {"resolutions": [GRID.shape], "substeps": 2}
    config = smoke(data={"test": "out/run.zarr"}, les=les, models=[], evaluation={"horizon": 0.02})
    errors = result(compute(config), "evaluate", "none", "metrics")["field_errors"]
    assert list(errors) == ["velocity", "T", "c"]
    assert max(errors.values()) < 1e-5


def test_vectors_follow_the_axes_of_a_file_whose_walls_are_normal_to_z(here):
    """The file is the mirror image in which y and z are swapped, so it turns the other way."""
    names = {"u": 0, "w": 1, "v": 2, "T": 3, "c": 4}
    fields = {name: (("time", "x", "z", "y"), states()[:, k]) for name, k in names.items()}
    ncl.import_data(
        xarray.Dataset(fields, {"time": TIMES}),
        "out",
        reynolds=50,
        lengths=[3, 1.5, 2],
        stretching=1.5,
        wall_normal="z",
        rotation=[-0.5, 2, -1],
        scalars=[
            {"name": "T", "prandtl": 0.5, "walls": [1, -1], "buoyancy": 2}
            | {"mean_gradient": [0.3, -0.2, 0]},
            {"name": "c", "prandtl": 2, "wall_fluxes": [0.1, 0]},
        ],
    )
    data = ncl.open_data(next((here / "out").glob("*.zarr")))
    assert np.array_equal(data.u, states())
    assert (data.flow.scalars, data.flow.rotation) == ((HEAT, DYE), ROTATION)
    assert data.header.attributes["warnings"] == []


def without(word, replacement=None):
    return [each for each in (replacement if f == word else f for f in FLAGS) if each]


def blank_at_the_end():
    values = states()[:, 4].copy()
    values[-1] = 0
    return values


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        (dict, without("prandtl=0.5", "prandtl=2"), "theirs is 4 times as large"),
        (dict, without("prandtl=0.5"), "--scalar T prandtl=VALUE"),
        (dict, without("walls=1,-1", "walls=2,0"), "contradict the walls of T"),
        (dict, without("walls=1,-1"), "walls=LOWER,UPPER"),
        (dict, without("walls=1,-1", "walls"), "KEY=VALUE"),
        (dict, without("T", "Tt"), "no scalar Tt"),
        (dict, without("c", "T"), "twice"),
        (dict, [*FLAGS, "--rayleigh", "1e4"], "Remove one"),
        (lambda: {"c": states()[:, 4, :, :-1]}, FLAGS, "the scalar c has the shape"),
        (lambda: {"c": blank_at_the_end()}, FLAGS, "never written"),
        (lambda: {"c": states()[:, 4] * np.nan}, FLAGS, "NaN"),
    ],
)
def test_a_scalar_that_cannot_be_trusted_is_refused_with_the_cause(changes, flags, message, here):
    write_hdf5("bad.h5", arrays(**changes()))
    assert message in refusal("bad.h5", *flags)


def test_a_forgotten_force_does_not_pass_unseen(here):
    write_hdf5("run.h5", arrays())
    assert read("run.h5", *without("buoyancy=2")).header.attributes["warnings"]


def at_points(states, flow, x, y):
    """Gives `(time, component, x, y)` at points, by splines through each component's own places."""
    grid = flow.grid

    def sampled(component):
        places = grid.points(component if component < 2 else None)
        xs, ys = (line.flatten().numpy() for line in places)
        values = np.tile(states[:, component], (1, 3, 1))
        xs = np.concatenate([xs + side * grid.lengths[0] for side in (-1, 0, 1)])
        if grid.walls:
            ends = flow.scalars[0].walls if component == 2 else (0, 0)
            inside = values[..., ys < grid.lengths[1]]
            values = np.pad(inside, [(0, 0), (0, 0), (1, 1)], constant_values=[(0, 0)] * 2 + [ends])
            ys = [0, *ys[ys < grid.lengths[1]], grid.lengths[1]]
        else:
            values = np.tile(values, (1, 1, 3))
            ys = np.concatenate([ys + side * grid.lengths[1] for side in (-1, 0, 1)])
        return make_interp_spline(ys, make_interp_spline(xs, values, axis=1)(x), axis=2)(y)

    return np.stack([sampled(component) for component in range(3)], 1)


def write_well(fields, scalar, numbers, lines, y_boundary):
    with h5py.File("run.h5", "w") as file:
        file["t1_fields/velocity"] = np.float32(np.moveaxis(fields[None, :, :2], 2, -1))
        file[f"t0_fields/{scalar}"] = np.float32(fields[None, :, 2])
        file["t0_fields/pressure"] = np.float32(0 * fields[None, :, 2])
        file["dimensions/time"] = TIMES
        for name, value in numbers.items():
            file[f"scalars/{name}"] = value
        for name, line, kind in zip("xy", lines, ("PERIODIC", y_boundary), strict=True):
            file[f"dimensions/{name}"] = line
            file.create_group(f"boundary_conditions/{name}").attrs["bc_type"] = kind


@cache
def convection():
    grid = ncl.Grid((128, 96), (4, 1), walls=True)
    viscosity = (2 / 1e5) ** 0.5
    flow = ncl.NavierStokes(grid, viscosity, scalars=[ncl.Scalar("b", viscosity / 2, (1, 0), 1)])
    x, y = grid.points()
    start = torch.zeros(1, 3, *grid.shape, dtype=torch.float64)
    start[:, 2] = 1 - y + 0.2 * torch.sin(np.pi * y) * torch.cos(np.pi * x + 1)
    return flow, ncl.rollout(flow, ncl.advance(flow, start, 0.004, 600), TIMES, substeps=2)[
        0
    ].numpy()


@pytest.mark.parametrize("on_gauss_points", [True, False])
def test_the_convection_of_the_well_needs_no_flag_for_its_physics(on_gauss_points, here):
    (flow, fine), x, even = convection(), np.arange(64) / 16, (np.arange(48) + 0.5) / 48
    y = (1 - np.cos(np.pi * even)) / 2 if on_gauss_points else even
    fields = at_points(fine, flow, x, y)
    write_well(fields, "buoyancy", {"Rayleigh": 1e5, "Prandtl": 2.0}, (x, even), "WALL")
    data = read("run.h5", "--walls", "--lengths", 4, 1)
    [scalar], grid = data.flow.scalars, data.flow.grid
    assert (data.flow.viscosity, scalar.diffusivity) == pytest.approx(
        (flow.viscosity, flow.viscosity / 2)
    )
    assert (scalar.walls, scalar.buoyancy) == ((1, 0), 1)
    assert bool(grid.heights.min() < 0.002) == on_gauss_points
    assert data.header.attributes["warnings"] == []

    # The mean of b v is the heat flux, whichever way the fields were shifted along x.
    def heat_flux(state, grid):
        at_centres = (state[1] + np.roll(state[1], 1, 1)) / 2
        return (at_centres * state[2] * grid.heights.numpy()).sum(1).mean()

    assert heat_flux(data.u[-1].numpy(), grid) == pytest.approx(
        heat_flux(fine[-1], flow.grid), 0.01
    )


def test_the_tracer_of_the_well_takes_its_schmidt_number_from_the_file(here):
    grid = ncl.Grid((96, 96), (1, 2))
    flow = ncl.NavierStokes(grid, 0.01, scalars=[ncl.Scalar("tracer", 0.002)])
    x, y = grid.points()
    tracer = (torch.sin(2 * np.pi * x) * torch.cos(2 * np.pi * y))[None, None]
    u = ncl.random_field(grid, peak_wavenumber=1, energy=0.02, dtype=torch.float64)
    fine = ncl.rollout(flow, torch.cat([u, tracer], 1), TIMES, substeps=4)[0]
    lines = (np.arange(48) + 0.5) / 48, (np.arange(48) + 0.5) / 24
    fields = at_points(fine.numpy(), flow, *lines)
    write_well(fields, "tracer", {"Reynolds": 100.0, "Schmidt": 5.0}, lines, "PERIODIC")
    data = read("run.h5", "--scalar", "tracer")
    assert data.flow.scalars[0].diffusivity == pytest.approx(0.002)
    assert distance(data.u[:, 2], torch.nn.functional.avg_pool2d(fine[:, 2], 2)) < 2e-3
    assert data.header.attributes["warnings"] == []
