"""The weights that ship in the package."""

import math
import runpy

import pytest
import torch
from support import ROOT, distance

import ncl
from benchmarks.measuring import published_flow
from ncl.errors import InputError
from ncl.evaluation.free_run import FreeRun


@pytest.mark.slow
def test_the_weights_follow_a_new_dns_far_better_than_no_closure():
    fine, coarse = published_flow((512, 512)), published_flow((64, 64))
    start = ncl.advance(fine, ncl.random_field(fine.grid, peak_wavenumber=12, seed=5), 2.5e-4, 800)
    truth = ncl.face_average(ncl.advance(fine, start, 2.5e-4, 200), (64, 64))
    with torch.no_grad():
        learned, plain = (
            distance(ncl.advance(equation, ncl.face_average(start, (64, 64)), 1.25e-3, 40), truth)
            for equation in (ncl.LES(coarse, ncl.load_pretrained("stress_2d_64")), coarse)
        )
    assert learned < 0.2 * plain


@pytest.mark.slow
def test_the_channel_weights_restore_the_friction_in_a_box_that_they_never_saw():
    own = ncl.load_pretrained("channel_550").grid
    grid = ncl.Grid((32, 32, 16), (math.pi, 2, math.pi / 2), walls=True, faces=own.faces)
    flow = ncl.NavierStokes(grid, 1 / 546.74, ncl.ConstantFlux(18.4))
    start = ncl.advance(flow, ncl.channel_start(grid, bulk_velocity=18.4), 1e-3, 8000)
    les = ncl.LES(flow, ncl.load_pretrained("channel_550", flow, network_precision="float32"))
    learned, plain = (
        FreeRun(equation, flow, start, 0.04, 20, 25, 50).statistics()["friction_reynolds"]
        for equation in (les, flow)
    )
    assert abs(learned - 546.74) < 0.5 * abs(plain - 546.74)


@pytest.mark.slow
def test_the_example_runs(capsys):
    u = runpy.run_path(str(ROOT / "examples" / "pretrained_les.py"))["u"]
    energy = float(capsys.readouterr().out.split()[-1])
    assert energy == pytest.approx(u.square().sum(1).mean().item() / 2, abs=1e-3)
    assert 1.4 < energy < 1.9


@pytest.mark.parametrize("name", ["stress", "", "../pretrained/stress_2d_64", "stress_2d_*"])
def test_an_unknown_name_is_refused_with_the_known_ones(name):
    with pytest.raises(InputError, match="Use channel_550 or stress_2d_64"):
        ncl.load_pretrained(name)


def test_a_flow_of_another_dimension_is_refused():
    with pytest.raises(InputError, match=r"do not fit the grid \(8, 8, 8\)"):
        ncl.load_pretrained("stress_2d_64", ncl.NavierStokes(ncl.Grid((8, 8, 8)), 0.01))
