"""What is stated about a flow is held against its data."""

import re

import foreign
import numpy as np
import pytest
import torch
import xarray
from foreign import PHYSICS, TIMED, TIMES, assert_is_the_source, dataset, imported, refusal, save
from support import distance
from test_import_walls import BOX, FACES, GRID
from test_import_walls import TIMES as CHANNEL_TIMES
from test_import_walls import velocity as channel_velocity

import ncl
from ncl.solver.diagnostics import vorticity

pytestmark = pytest.mark.usefixtures("here")
CHANNEL = [*BOX, "--walls", "--reynolds", "50"]


@pytest.mark.parametrize(
    ("flags", "cause", "factor"),
    [
        (["--reynolds", 20], "viscosity", 0.2),
        (["--reynolds", 125], "viscosity", 1.25),
        (["--save-interval", 0.1], "times", 0.1),
        (["--save-interval", 0.005], "times", 2),
        (["--lengths", 4, 2], "box", 2),
        (["--forcing", "none"], "forcing", None),
        (["--forcing", -0.5, 1, 0.1], "forcing", None),
        (["--forcing", 0.5, 2, 0.1], "forcing", None),
        (["--forcing", 0.5, 1, 2], "forcing", None),
    ],
)
def test_a_wrong_statement_is_refused_by_name_and_size(flags, cause, factor):
    np.save("u.npy", foreign.velocity())
    message = refusal("u.npy", *TIMED, *flags)
    assert f"contradict the {cause}" in message
    if factor:
        assert float(re.search(r"(\S+) times as", message)[1]) == pytest.approx(factor, 0.01)


@pytest.mark.parametrize(("reynolds", "is_refused"), [(100, False), (50, True), (1000, True)])
def test_a_gross_error_shows_through_the_errors_of_another_scheme(reynolds, is_refused):
    """A drift that the stated equations lack stands for the other scheme's error of phase."""
    waves = np.fft.rfft(foreign.velocity(), axis=2)
    phases = np.exp(0.1j * TIMES[:, None, None, None] * np.arange(17)[:, None])
    np.save("u.npy", np.fft.irfft(waves * phases, axis=2))
    if is_refused:
        assert "contradict the viscosity" in refusal("u.npy", *TIMED, "--reynolds", reynolds)
    else:
        assert not imported("u.npy", *TIMED, "--reynolds", reynolds)[0].warnings


def test_a_vorticity_with_swapped_axes_is_refused():
    grid = ncl.Grid((32, 32))
    start = ncl.random_field(grid, peak_wavenumber=2, dtype=torch.float64)
    u = ncl.rollout(ncl.NavierStokes(grid, 0.01), start, 0.002 * np.arange(4), substeps=2)[0]
    np.save("w.npy", vorticity(u, grid))
    flags = ["--reynolds", 100, "--lengths", 1, "--save-interval", 0.002, "--axes"]
    assert "contradict the axes" in refusal("w.npy", *flags, "time,y,x")
    assert not imported("w.npy", *flags, "time,x,y")[0].warnings


def test_a_residual_that_no_one_statement_explains_is_a_warning():
    np.save("u.npy", foreign.velocity())
    [data] = imported("u.npy", *TIMED, "--reynolds", 20, "--forcing", 9, 3)
    assert "does not satisfy its stated equations" in data.warnings[0]


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("interval", [0.01, 0.3, 1.5])
@pytest.mark.parametrize("cells", [12, 32])
def test_an_exact_solution_is_never_contradicted(cells, interval, count):
    """A drifting Taylor-Green vortex, whose errors of differencing look like other physics."""
    line, t = np.arange(cells) * 2 * np.pi / cells, interval * np.arange(count)[:, None, None]
    x, y, size = line[:, None] - t, line, 0.1 * np.exp(-2 * t / 1000)
    u = np.stack([1 + size * np.sin(x) * np.cos(y), -size * np.cos(x) * np.sin(y)], 1)
    np.savez("u.npz", u=u[:, 0], v=u[:, 1], t=t.ravel())
    flags = ["--axes", "time,x,y", "--lengths", "2pi", "--reynolds", 1000]
    assert imported("u.npz", *flags)[0].viscosity == 1e-3


@pytest.mark.parametrize("count", [1, 8])
def test_the_bulk_velocity_is_that_of_the_data(count):
    np.savez("u.npz", u=channel_velocity()[:count], t=CHANNEL_TIMES[:count], y_faces=FACES)
    flags = [*CHANNEL, "--forcing", "constant_flux"]
    assert "bulk velocity of 2.1: theirs is 2 to 2" in refusal("u.npz", *flags, "bulk_velocity=2.1")
    assert imported("u.npz", *flags)[0].forcing["options"] == {"bulk_velocity": 2}


@pytest.mark.parametrize("interval", [0.005, 1.0])
def test_a_pressure_gradient_must_balance_the_friction(interval):
    """The longer interval is too long for the derivative of anything but the bulk velocity."""
    flow = ncl.NavierStokes(GRID, 1 / 50, ncl.PressureGradient(0.3))
    start = ncl.channel_start(GRID, bulk_velocity=2, noise=0.5, dtype=torch.float64)
    times = interval * np.arange(4)
    u = ncl.rollout(flow, start, times, substeps=max(2, int(25 * interval)))[0]
    np.savez("u.npz", u=u, t=times, y_faces=FACES)
    for wrong in ("none", "pressure_gradient"):
        assert "contradict the forcing" in refusal("u.npz", *CHANNEL, "--forcing", wrong)
    assert "bulk velocity" in refusal(
        "u.npz", *CHANNEL, "--forcing", "constant_flux", "bulk_velocity=3"
    )
    [data] = imported("u.npz", *CHANNEL, "--forcing", "pressure_gradient", "force=0.3")
    assert any("too far apart" in text for text in data.warnings) == (interval == 1)


@pytest.mark.parametrize("cells", [-12, -5, 7])
@pytest.mark.parametrize("kind", ["staggered", "nodes", "centres"])
def test_the_forcing_stays_where_the_coordinates_put_it(kind, cells):
    offset = 0.0 if kind == "nodes" else 0.5
    u = foreign.velocity() if kind == "staggered" else foreign.collocated(offset)
    lines = foreign.lines(offset)
    lines["y"] = lines["y"] + cells * foreign.GRID.spacing[1]
    data = dataset(np.roll(u, -cells, 3)).assign_coords(lines)
    [data] = imported(save(data, "3.nc"), *PHYSICS)
    assert_is_the_source(data)
    assert not data.warnings


def test_a_users_forcing_stays_put_along_every_axis(here):
    (here / "mine.py").write_text(
        "import torch\n"
        "def push(grid):\n"
        "    wave = torch.sin(torch.pi * grid.points(1)[0])\n"
        "    return lambda u: torch.stack([0 * wave, wave])[None]\n"
    )
    lines = foreign.lines(0.5)
    data = dataset(np.roll(foreign.velocity()[:1], (8, 6), (2, 3)))
    data = data.assign_coords(x=lines["x"] - 0.5, y=lines["y"] - 0.25)
    [data] = imported(save(data, "3.nc"), "--forcing", "mine.py:push")
    # It does not depend on y, so nothing moves along y.
    assert np.array_equal(data.u, np.roll(foreign.velocity()[:1], 6, 3))


def test_an_origin_between_cells_is_refused_only_under_a_forcing_that_feels_it():
    lines = foreign.lines(0.5)
    save(dataset().isel(time=[0]).assign_coords(x=lines["x"], y=lines["y"] + 0.305), "3.nc")
    assert "by its coordinates the box starts" in refusal("3.nc", *PHYSICS)
    assert np.array_equal(imported("3.nc")[0].u, foreign.velocity()[:1])


def poiseuille(y):
    """Point values of U = 1.5 (1 - y^2) and a wave, from the stream function that is returned."""

    def stream(x, y):
        return 1.5 * y - y**3 / 2 + 0.1 * (1 - y**2) ** 2 * np.sin(x)

    x, step = (np.arange(16)[:, None] + 0.5) * np.pi / 8, 1e-30j
    fields = {"u": stream(x, y + step).imag * 1e30, "v": -stream(x + step, y).imag * 1e30}
    data = xarray.Dataset({k: (("x", "y"), f) for k, f in fields.items()}, {"x": x[:, 0], "y": y})
    return save(data, "3.nc"), stream


@pytest.mark.parametrize("rows", [32, 256])
def test_gauss_points_give_the_true_wall_shear_once_the_walls_are_placed(rows):
    name, stream = poiseuille(-np.cos(np.pi * (np.arange(rows) + 0.5) / rows))
    assert "not midway" in refusal(name, "--walls")
    [data] = imported(name, "--walls", "--lengths", "2pi", 2)
    faces = np.array(data.faces) - 1
    exact = np.diff(stream(np.arange(1, 17)[:, None] * np.pi / 8, faces)) / np.diff(faces)
    assert data.u.values[0, 0, :, 0] == pytest.approx(exact[:, 0], 1e-3)
    assert distance(torch.tensor(data.u.values[0, 0]), torch.tensor(exact)) < 1e-4


def sheared(profile, axis=0, rows=48):
    faces = np.tanh(2 * np.linspace(-1, 1, rows + 1)) / np.tanh(2)
    y, u = (faces[1:] + faces[:-1]) / 2, np.zeros((3, 4, rows, 6))
    u[0] = (1 - y**8)[:, None]
    u[axis] += profile(y)[:, None]
    np.savez("u.npz", u=u[0], v=u[1], w=u[2], y_faces=faces)
    return "u.npz", *CHANNEL, "--axes", "x,y,z"


@pytest.mark.parametrize(
    ("profile", "axis", "speed"),
    [
        (lambda y: 0 * y - 0.45, 0, -0.45),
        (lambda y: 0 * y + 0.2, 0, 0.2),
        (lambda y: 0.2 * (1 + y), 0, 0.4),
        (lambda y: 0.3 * y, 2, -0.3),
    ],
    ids=["moving frame", "against the flow", "upper wall", "spanwise"],
)
def test_walls_that_move_are_refused_with_their_speed(profile, axis, speed):
    message = refusal(*sheared(profile, axis))
    assert float(re.search(r"comes to (\S+) at a wall", message)[1]) == pytest.approx(speed, 0.01)


@pytest.mark.parametrize("friction_reynolds", [180, 1000, 20000])
def test_an_unresolved_wall_layer_is_no_moving_wall(friction_reynolds):
    def law_of_the_wall(y):
        plus = friction_reynolds * (1 - np.abs(y))
        return np.minimum(plus, np.log(1 + plus) / 0.41 + 5.2)

    [data] = imported(*sheared(law_of_the_wall, rows=16))
    assert np.array_equal(data.u[0, 0], np.load("u.npz")["u"])
