"""The weights that ship in the package."""

import math
import runpy
from dataclasses import replace

import pytest
import torch
from support import ROOT, distance

import ncl
from benchmarks.measuring import published_flow
from ncl.config.loading import load_config
from ncl.config.physics import Physics
from ncl.errors import InputError
from ncl.evaluation.averaging import AveragingPeriod, averaged_run
from ncl.flows.building import build_flow
from ncl.planning.plan import plan
from ncl.store.weights import read_description, shipped


def error_over_no_closures(name, fine, shape, start, dt, steps, ratio):
    """After `steps` of the DNS, of which the LES takes `ratio` at once."""
    coarse = replace(fine, grid=ncl.Grid(shape, fine.grid.lengths))
    truth = ncl.face_average(ncl.advance(fine, start, dt, steps), shape)
    v = ncl.face_average(start, shape)
    with torch.no_grad():
        learned, plain = (
            distance(ncl.advance(equation, v, dt * ratio, steps // ratio), truth)
            for equation in (ncl.LES(coarse, ncl.load_pretrained(name, coarse)), coarse)
        )
    return learned / plain


@pytest.mark.parametrize(
    ("cells", "dt", "spin_up", "steps", "ratio"),
    [(256, 5e-4, 200, 40, 2), pytest.param(512, 2.5e-4, 800, 200, 5, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("name", ["stress_2d_64", "stress_2d"])
def test_the_2d_weights_follow_a_new_dns_far_better_than_no_closure(
    name, cells, dt, spin_up, steps, ratio
):
    flow = published_flow((cells, cells))
    if name == "stress_2d":
        flow = ncl.NavierStokes(flow.grid, 1 / 4000, ncl.Kolmogorov(3, 2))
    start = ncl.advance(flow, ncl.random_field(flow.grid, peak_wavenumber=12, seed=5), dt, spin_up)
    assert error_over_no_closures(name, flow, (64, 64), start, dt, steps, ratio) < 0.2


@pytest.mark.parametrize(
    ("cells", "reynolds", "peak", "dt", "spin_up", "steps"),
    [
        (48, 1000, 2, 5e-3, 80, 20),
        pytest.param(96, 2000, 3, 2.5e-3, 200, 60, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(("name", "most"), [("stress_3d", 0.6), ("local_3d", 0.7)])
def test_the_3d_weights_follow_a_new_dns_better_than_no_closure(
    name, most, cells, reynolds, peak, dt, spin_up, steps
):
    flow = ncl.NavierStokes(ncl.Grid((cells,) * 3), 1 / reynolds)
    start = ncl.random_field(flow.grid, peak_wavenumber=peak, energy=0.5, seed=5)
    start = ncl.advance(flow, start, dt, spin_up)
    assert error_over_no_closures(name, flow, (cells // 4,) * 3, start, dt, steps, 4) < most


def test_the_channel_weights_give_the_force_that_they_were_released_with():
    own = ncl.load_pretrained("channel_550").grid
    grid = ncl.Grid((16, 32, 8), (math.pi / 2, 2, math.pi / 4), walls=True, faces=own.faces)
    flow = ncl.NavierStokes(grid, 1 / 546.74, ncl.ConstantFlux(18.4))
    u = ncl.channel_start(grid, bulk_velocity=18.4)
    force = ncl.load_pretrained("channel_550", flow, network_precision="float32")(u)
    work = (force * u).mean((0, 2, 3, 4))
    assert work.tolist() == pytest.approx([-12.2609, -0.644708, -5.94622], rel=1e-4)


@pytest.mark.slow
def test_the_channel_weights_restore_the_friction_in_a_box_that_they_never_saw():
    own = ncl.load_pretrained("channel_550").grid
    grid = ncl.Grid((32, 32, 16), (math.pi, 2, math.pi / 2), walls=True, faces=own.faces)
    flow = ncl.NavierStokes(grid, 1 / 546.74, ncl.ConstantFlux(18.4))
    start = ncl.advance(flow, ncl.channel_start(grid, bulk_velocity=18.4), 1e-3, 8000)
    les = ncl.LES(flow, ncl.load_pretrained("channel_550", flow, network_precision="float32"))
    learned, plain = (
        averaged_run(equation, flow, start, AveragingPeriod(0.04, 25, 50), 20)[0][
            "friction_reynolds"
        ]
        for equation in (les, flow)
    )
    assert abs(learned - 546.74) < 0.5 * abs(plain - 546.74)


def test_local_3d_alone_holds_a_channel_whose_wall_no_grid_resolves():
    """Lee and Moser have a friction Reynolds number of 1000.5 at this bulk velocity."""
    grid = ncl.Grid((24, 16, 12), (math.pi, 2, math.pi / 2), walls=True)
    flow = ncl.NavierStokes(grid, 1 / 1000.5, ncl.ConstantFlux(19.99))
    les = ncl.LES(flow, ncl.load_pretrained("local_3d", flow))
    start = ncl.channel_start(grid, bulk_velocity=19.99)
    with torch.no_grad():
        found, _ = averaged_run(les, flow, start, AveragingPeriod(0.012, 350, 250), 4)
    assert found["friction_reynolds"] == pytest.approx(1000.5, rel=0.04)


def test_local_3d_keeps_a_slow_poiseuille_flow():
    grid = ncl.Grid((2, 24, 2), (0.75, 2, 0.375), walls=True)
    flow = ncl.NavierStokes(grid, 0.01, ncl.PressureGradient(0.02))
    les = ncl.LES(flow, ncl.load_pretrained("local_3d", flow))
    with torch.no_grad():
        u = ncl.advance(les, torch.zeros(1, *flow.state_shape), 0.15, 2000)
    assert u[0, 0].mean().item() == pytest.approx(2 / 3, rel=0.02)


@pytest.mark.slow
def test_the_example_runs(capsys):
    u = runpy.run_path(str(ROOT / "examples" / "pretrained_les.py"))["u"]
    energy = float(capsys.readouterr().out.split()[-1])
    assert energy == pytest.approx(u.square().sum(1).mean().item() / 2, abs=1e-3)
    assert 1.4 < energy < 1.9


def test_local_3d_is_the_result_of_its_config():
    jobs = plan(load_config([ROOT / "config" / "local_3d.yaml"]))
    [training] = [job for job in jobs if job.stage == "posterior"]
    assert read_description(shipped()["local_3d"])["key"] == training.key


@pytest.mark.parametrize("name", ["stress", "", "../pretrained/stress_2d_64", "stress_2d_*"])
def test_an_unknown_name_is_refused_with_the_known_ones(name):
    with pytest.raises(
        InputError, match="Use channel_550, local_3d, stress_2d, stress_2d_64, stress_3d"
    ):
        ncl.load_pretrained(name)


def test_a_flow_of_another_dimension_is_refused():
    with pytest.raises(InputError, match=r"do not fit the grid \(8, 8, 8\): they are for 2D"):
        ncl.load_pretrained("stress_2d_64", ncl.NavierStokes(ncl.Grid((8, 8, 8)), 0.01))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("stress_3d", {"viscosity": 1e-6}, "a Reynolds number of"),
        ("stress_2d", {"viscosity": 0.1}, "a Reynolds number of"),
        (
            "stress_3d",
            {"grid": ncl.Grid((16, 64, 16), 6)},
            "longest to shortest side of 4, against 1",
        ),
        ("local_3d", {"rotation": (0, 0, 1)}, "it has rotation"),
        ("local_3d", {"viscosity": 1e-7}, "a Reynolds number of"),
        ("stress_2d_64", {"rotation": (0, 0, 1)}, "it has rotation"),
        ("channel_550", {"grid": ncl.Grid((64, 20, 32), (6, 2, 3), True)}, "against 24.5"),
    ],
)
def test_shipped_weights_say_when_a_flow_is_far_from_their_training(name, change, message, recwarn):
    description = read_description(shipped()[name])
    flow = build_flow(Physics(**description["physics"]))
    ncl.load_pretrained(name, flow)
    assert not recwarn
    with pytest.warns(UserWarning, match=message):
        ncl.load_pretrained(name, replace(flow, **change))
