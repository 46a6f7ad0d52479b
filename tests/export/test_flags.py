"""Programs that are exported for another grid and physics than those of the training."""

import numpy as np
import pytest
import torch
from support import distance
from test_source import LOCAL, saved

import ncl
from ncl.cli import main


@pytest.mark.parametrize(
    ("flags", "flow"),
    [
        (
            "--grid 6 9 4 --lengths 3 2 1 --reynolds 50",
            ncl.NavierStokes(ncl.Grid((6, 9, 4), (3, 2, 1)), 0.02),
        ),
        pytest.param(
            "--grid 6 --lengths 1 --walls --prandtl 0.5",
            ncl.NavierStokes(ncl.Grid((6, 6, 6), walls=True), 1, scalars=[ncl.Scalar("T", 2)]),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["box", "walls"],
)
def test_a_program_is_written_for_the_grid_and_the_physics_of_its_flags(flags, flow, here):
    model = saved(here, "local", LOCAL)
    main(["export", str(model), "--out", "a.pt2", *flags.split()])
    u, closure = torch.randn(3, *flow.state_shape), ncl.load_closure(model, flow)
    truth = ncl.LES(flow, closure).modelled_force(u)
    assert distance(torch.export.load("a.pt2").module()(u), truth) < 1e-5


@pytest.mark.filterwarnings("ignore:The flow lies far")
def test_without_its_wall_model_a_program_gives_the_force_of_free_convection(here):
    flags = "--grid 6 --lengths 1 --reynolds 1000 --walls --prandtl 1 --no-slip"
    main(["export", "local_3d", "--out", "a.pt2", *flags.split()])
    heat = ncl.Scalar("T", 1e-3, (0.5, -0.5), buoyancy=1)
    flow = ncl.NavierStokes(ncl.Grid((6, 6, 6), walls=True), 1e-3, scalars=[heat])
    u = torch.randn(3, *flow.state_shape)
    truth = ncl.LES(flow, ncl.load_pretrained("local_3d", flow, network_precision="float32"))
    assert distance(torch.export.load("a.pt2").module()(u), truth.modelled_force(u)) < 1e-5


def test_shipped_weights_scale_with_the_box_that_they_are_exported_for(here):
    u = ncl.random_field(ncl.Grid((12, 10)), peak_wavenumber=2)
    forces = []
    for side in ("1", "2pi"):
        main(["export", "stress_2d", "--out", "a.pt2", "--grid", "12", "10", "--lengths", side])
        forces.append(torch.export.load("a.pt2").module()(u))
    assert distance(forces[0], 2 * np.pi * forces[1]) < 1e-4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("stress_3d --grid 8", "needs --lengths"),
        ("stress_3d --grid 8 8 --lengths 1", "the closure is 3D"),
        ("stress_3d --walls", "do not fit"),
        ("stress_3d --prandtl 1", "cannot handle scalars"),
        ("channel_550 --grid 16 --lengths 2", "say where the new rows lie"),
        ("channel_550 --periodic --walls", "only one of"),
        ("channel_550 --faces 0 1 2", "faces must be 33"),
        ("vreman", "Give --grid"),
    ],
)
def test_physics_that_the_weights_do_not_allow_is_refused(words, message, here):
    with pytest.raises(SystemExit, match=message):
        main(["export", *words.split(), "--out", "a.pt2"])
