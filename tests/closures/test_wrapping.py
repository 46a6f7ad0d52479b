"""A closure that reads across the walls is refused, and no other is."""

import pytest
import torch
from experiments import smoke
from support import ROOT
from torch import nn

import ncl
from ncl.closures.wrapping import check_stencil
from ncl.config.channel import stretched_faces
from ncl.config.closures import BUILT_INS
from ncl.errors import InputError
from ncl.operators import eddy_force, flux_divergence, gradient
from ncl.planning.plan import plan
from ncl.planning.trials import trials_for
from ncl.runtime.preflight import try_out

PADDED, EDDY = (
    f"{ROOT}/examples/my_closure.py:MyClosure",
    f"{ROOT}/examples/eddy_network.py:EddyNetwork",
)
SHAPES = [(8, 6), (9, 16), (6, 12, 5)]


def channel(shape):
    lengths = (3, 2, 1.2)[: len(shape)]
    grid = ncl.Grid(shape, lengths, walls=True, faces=stretched_faces(shape[1], 2, 1.7))
    return ncl.NavierStokes(grid, 1 / 180)


class Function(nn.Module):
    def __init__(self, flow, function, scale=1.0):
        super().__init__()
        self.flow, self.function = flow, function
        self.scale = nn.Parameter(torch.tensor(scale))

    def forward(self, u):
        return self.scale * self.function(u, self.flow)


def slopes(u, flow):
    return gradient(u, flow.grid, centred=True)


def over_box(field):
    return field.square().flatten(1).mean(1).view(-1, *[1] * (field.ndim - 1))


WRAPPING = {
    "upward": lambda u, flow: u.roll(1, 3) - u,
    "downward": lambda u, flow: u.roll(-1, 3) - u,
    "faint": lambda u, flow: u + 0.01 * u.roll(1, 3),
    "filters the strain": lambda u, flow: eddy_force(
        slopes(u, flow).square().sum((1, 2)).roll(1, 2), u, flow.grid
    ),
}
SOUND = {
    "the resolved force": lambda u, flow: flow.force(u),
    "a projection": lambda u, flow: flow.project(flow.force(u)),
    "a centred flux": lambda u, flow: flux_divergence(
        slopes(u, flow) ** 2, flow.grid, centred=True
    ),
    "a mean over the box": lambda u, flow: u / over_box(slopes(u, flow)).flatten(1, 2).sqrt(),
    "the far wall's friction": lambda u, flow: u * over_box(u[:, :, :, -1:]),
    "that, and the place": lambda u, flow: u * over_box(u[:, :, :, -1:]) * flow.grid.points()[0],
}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("scale", [1.0, 0.0], ids=["as built", "starting at zero"])
@pytest.mark.parametrize("name", WRAPPING)
def test_a_stencil_that_wraps_is_refused(name, scale, shape):
    flow = channel(shape)
    with pytest.raises(InputError, match="wraps around in y"):
        check_stencil(Function(flow, WRAPPING[name], scale), flow, torch.float32)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_what_reaches_the_far_wall_in_other_ways_passes(shape):
    flow = channel(shape)
    closures = [Function(flow, function) for function in SOUND.values()]
    closures += [
        ncl.make_closure(name, flow)
        for name in (EDDY, *BUILT_INS)
        if name == EDDY or (BUILT_INS[name].walls and len(shape) in BUILT_INS[name].dimensions)
    ]
    for closure in closures:
        check_stencil(closure, flow, torch.float32)


@pytest.mark.parametrize("rows", [4, 6, 8])
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", ["cnn", "stress"])
def test_a_network_that_reaches_through_the_whole_channel_passes(name, rows, seed):
    torch.manual_seed(seed)
    flow = channel((8, rows))
    check_stencil(ncl.make_closure(name, flow), flow, torch.float32)


@pytest.mark.parametrize("rows", [20, 32])
@pytest.mark.parametrize("seed", range(5))
def test_a_deep_periodic_network_is_refused(rows, seed):
    torch.manual_seed(seed)
    periodic = ncl.make_closure("cnn", ncl.NavierStokes(ncl.Grid((16, rows)), 0.01))
    flow = channel((16, rows))
    with pytest.raises(InputError, match="wraps around"):
        check_stencil(Function(flow, lambda u, _: periodic(u / 16)), flow, torch.float32)


def test_make_closure_refuses_periodic_padding_between_walls_alone():
    ncl.make_closure(PADDED, ncl.NavierStokes(ncl.Grid((8, 6)), 0.01))
    with pytest.raises(InputError, match=r"MyClosure: .* wraps around in y"):
        ncl.make_closure(PADDED, channel((8, 12)))


WALLS = {"walls": True, "forcing": {"kind": "pressure_gradient"}, "initial": {"kind": "channel"}}


@pytest.mark.parametrize(
    "settings",
    [{"flow": WALLS}, {"evaluation": {"test_flows": [{"name": "slit", "flow": WALLS}]}}],
    ids=["trained there", "only tested there"],
)
def test_a_run_is_refused_before_any_job(settings, here):
    def try_all(closure):
        jobs = plan(smoke(models=[{"name": "mine", "closure": closure}], **settings))
        for trial in trials_for(jobs, jobs, memory=1e10):
            try_out(trial)

    try_all(EDDY)
    with pytest.raises(InputError, match=r"MyClosure: .* wraps around in y"):
        try_all(PADDED)
