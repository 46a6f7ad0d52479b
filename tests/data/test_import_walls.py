"""Channels, as other solvers write them."""

from functools import cache

import numpy as np
import pytest
import torch
from experiments import compute, result, smoke
from foreign import refusal, write_hdf5
from support import channel, distance

import ncl
from ncl.cli import main

GRID = channel((8, 12, 6), (3.0, 2.0, 1.5))
FLAGS = ["--reynolds", "50", "--forcing", "constant_flux", "bulk_velocity=2"]
BOX = ["--lengths", "3", "2", "1.5"]
TIMES, FACES = np.arange(8) * 0.005, np.array(GRID.faces)


@cache
def velocity():
    flow = ncl.NavierStokes(GRID, 1 / 50, ncl.ConstantFlux(2))
    start = ncl.channel_start(GRID, bulk_velocity=2, dtype=torch.float64)
    return ncl.rollout(flow, start, TIMES, substeps=2)[0].numpy()


def components(u):
    return {name: u[:, axis] for axis, name in enumerate("uvw")}


def lower_faces_with_both_walls():
    u, v, w = components(velocity()).values()
    v = np.pad(v, [(0, 0), (0, 0), (1, 0), (0, 0)])
    return {"u": np.roll(u, 1, 1), "v": v, "w": np.roll(w, 1, 3)}


def read(here, arrays, *flags):
    write_hdf5(here / "run.h5", {**arrays, "t": TIMES[: len(arrays["u"])]})
    main(["import", "run.h5", "--out", "out", *FLAGS, *flags])
    return ncl.open_data(here / "out" / "run.zarr")


@pytest.mark.parametrize(
    ("arrays", "flags"),
    [
        (lambda: {"u": velocity()}, [*BOX, "--stretching", "1.5"]),
        (lambda: {"u": velocity(), "y_faces": np.float32(FACES - 1)}, [*BOX, "--walls"]),
        (lambda: {"u": velocity(), "y": FACES[1:]}, [*BOX, "--walls"]),
        (lambda: {**lower_faces_with_both_walls(), "yv": FACES}, [*BOX, "--walls"]),
        (
            lambda: (
                components(velocity().transpose(0, 1, 4, 3, 2))
                | dict(zip("xyz", map(GRID.centre_positions, range(3)), strict=True))
            ),
            ["--walls"],
        ),
    ],
    ids=["stretching", "faces", "upper faces", "both walls", "centres, reversed"],
)
def test_a_staggered_channel_arrives_as_it_was(arrays, flags, here):
    data = read(here, arrays(), *flags)
    assert data.flow.grid.faces == pytest.approx(GRID.faces, abs=1e-6)
    assert data.flow.grid.lengths == pytest.approx(GRID.lengths)
    assert np.array_equal(data.u, velocity())
    assert data.header.attributes["warnings"] == []


@pytest.mark.parametrize("at_nodes", [True, False], ids=["nodes", "centres"])
def test_a_collocated_channel_becomes_its_face_averages(at_nodes, here):
    faces = 1 - np.cos(np.linspace(0, np.pi, 25))
    y = faces if at_nodes else (faces[1:] + faces[:-1]) / 2
    x = (np.arange(16)[:, None] + 0.5 * (not at_nodes)) * np.pi / 8

    def stream(x, y):
        return y**2 - y**3 / 3 + np.sin(x) * np.sin(np.pi * y / 2) ** 2

    step = 1e-30j
    u = np.stack([stream(x, y + step).imag, -stream(x + step, y).imag]) * 1e30
    data = read(here, {"u": u[None], "x": x[:, 0], "y": y}, "--walls", "--forcing", "none")
    corners = stream(np.arange(17)[:, None] * np.pi / 8, faces)
    exact = [np.diff(corners[1:]) / np.diff(faces), -np.diff(corners[:, 1:], axis=0) * 8 / np.pi]
    assert distance(data.u, torch.tensor(np.array([exact]))) < 1e-4
    assert data.header.attributes["warnings"] == []


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        (lambda u: {"u": u}, [], "--walls"),
        (lambda u: {"u": u}, ["--walls"], "give --stretching"),
        (lambda u: {"u": u}, ["--stretching", "1.2"], "Check --lengths, and --stretching"),
        (lambda u: {"u": u, "y": FACES**2 / 2}, ["--walls"], "symmetric"),
        (
            lambda u: {"u": u - np.eye(3)[0, :, None, None, None] * 2},
            ["--stretching", "1.5"],
            "rest",
        ),
        (lambda u: {"omega": u[:, 0, ..., 0]}, ["--walls", "--axes", "time,x,y"], "the velocity"),
    ],
)
def test_an_unusable_channel_is_refused_with_the_cause(arrays, flags, message, here):
    write_hdf5(here / "bad.h5", {**arrays(velocity()), "t": TIMES})
    assert message in refusal("bad.h5", *FLAGS, *BOX, *flags)


def test_an_imported_channel_is_evaluated_and_starts_a_dns(here):
    read(here, {"u": velocity()}, *BOX, "--stretching", "1.5")
    common = {"les": {"resolutions": [[4, 6, 6]]}, "models": [], "evaluation": {"horizon": 0.01}}
    experiment = compute(smoke(data={"test": "out/run.zarr"}, **common))
    found = result(experiment, "evaluate", "none", "metrics")
    mean = velocity()[:, 0].mean((0, 1, 3))
    assert found["data_statistics"]["dns"]["U"] == pytest.approx((mean + mean[::-1])[:6] / 2)
    assert found["free_survival_time"] == pytest.approx(0.035)

    flow = {"dimension": 3, "lengths": GRID.lengths, "reynolds": 50, "walls": {"stretching": 1.5}}
    flow |= {"forcing": {"kind": "none"}, "initial": {"snapshot": "out/run.zarr"}}
    dns = {"resolution": GRID.shape, "store_resolution": None, "burn_in": 0, "duration": 0.01}
    first = compute(smoke(flow=flow, dns=dns, **common), "dns").jobs[0]
    start = ncl.open_data(first.output / "dns.zarr").u[0]
    assert 1e-4 < distance(start, torch.tensor(velocity()[0])) < 1e-2
    with pytest.raises(ncl.errors.InputError, match="other walls"):
        compute(smoke(flow={**flow, "walls": True}, dns=dns, **common))
