"""Flows and measures that several test files share."""

from pathlib import Path

import pytest
import torch

import ncl
from ncl.config.channel import stretched_faces

ROOT = Path(__file__).parents[1]
# Unequal sizes and spacings, since cubes hide swapped axes.
PLANE = ncl.Grid((24, 10), (3.0, 0.7))
BOX = ncl.Grid((6, 9, 10), (1.0, 2.0, 0.7))
each_grid = pytest.mark.parametrize("grid", [PLANE, BOX], ids=["2d", "3d"])
# Lopsided, since symmetric stretching hides swapped walls.
SLIT = ncl.Grid((12, 7), (3.0, 0.7), walls=True, faces=[0, 0.04, 0.1, 0.22, 0.4, 0.52, 0.63, 0.7])
DUCT = ncl.Grid((6, 11, 5), (1.0, 2.0, 0.7), walls=True, faces=2 * torch.linspace(0, 1, 12) ** 1.4)
each_channel = pytest.mark.parametrize("grid", [SLIT, DUCT], ids=["2d walls", "3d walls"])
each_kind_of_grid = pytest.mark.parametrize(
    "grid", [PLANE, BOX, SLIT, DUCT], ids=["2d", "3d", "2d walls", "3d walls"]
)


def disc(x, y):
    return torch.hypot(x - 1.13, y - 0.41) - 0.23


# Bodies that lie across the cells at no special angle.
POSTS = ncl.Grid((20, 14), (2.0, 1.0), solid=disc)
HILL = ncl.Grid(
    (18, 11, 5),
    (6.0, 2.0, 0.7),
    walls=True,
    faces=2 * torch.linspace(0, 1, 12) ** 1.2,
    solid=ncl.periodic_hill((6.0, 2.0), 0.9),
)
RODS = ncl.Grid((15, 12, 4), (2.0, 1.0, 0.7), solid=disc)
RIB = ncl.Grid((16, 9), (3.0, 0.7), walls=True, solid=ncl.rib((3.0, 0.7), 0.3, 0.8))
each_body = pytest.mark.parametrize(
    "grid", [POSTS, RODS, RIB, HILL], ids=["2d disc", "3d disc", "2d rib", "3d hill"]
)
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
ROUND_OFF = {torch.float32: 2e-5, torch.float64: 1e-12}


def forced_flow(grid):
    forcing = ncl.Kolmogorov(amplitude=1.5, wavenumber=2, drag=0.1, may_alias=True)
    return ncl.NavierStokes(grid, 3e-3, forcing)


def heated_flow(grid, forcing=None):
    """Two scalars with every term between them, under rotation about every axis."""
    slope = (0.3, -0.7, 0.2)[: grid.dimension]
    held = {"walls": (0.5, -1.5)} if grid.walls else {}
    mixed = {"walls": (None, 2), "wall_fluxes": (0.1, None)} if grid.walls else {}
    if grid.body:
        held["solid"] = 0.8
    scalars = [
        ncl.Scalar("T", 5e-3, buoyancy=1.3, mean_gradient=slope, **held),
        ncl.Scalar("salt", 1e-3, buoyancy=-0.4, source=0.2, **mixed),
    ]
    rotation = (0.4, -0.9, 0.6) if grid.dimension == 3 else (0, 0, 0.6)
    return ncl.NavierStokes(grid, 3e-3, forcing or forced_flow(grid).forcing, scalars, rotation)


def state(flow, batch=2, dtype=torch.float64, device="cpu"):
    """Noise that is divergence-free, and has the flow's scalars."""
    return flow.project(torch.randn(batch, *flow.state_shape, dtype=dtype).to(device))


def channel(shape, lengths, stretching=1.5):
    faces = stretched_faces(shape[1], lengths[1], stretching)
    return ncl.Grid(shape, lengths[: len(shape)], walls=True, faces=faces)


def noise(grid, batch=2, dtype=torch.float64, device="cpu"):
    return torch.randn(batch, grid.dimension, *grid.shape, dtype=dtype).to(device)


def solenoidal(grid, **options):
    return forced_flow(grid).project(noise(grid, **options))


def distance(value, truth):
    value, truth = value.detach().cpu().double(), truth.detach().cpu().double()
    assert value.shape == truth.shape
    return float((value - truth).norm() / truth.norm())


def sample(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public sample {name} is not here")
    return path


def slopes(loss, tensors, step=1e-6):
    """The derivative along a random direction, by autograd and by central differences."""
    tensors = list(tensors)
    directions = [torch.randn(t.shape, dtype=t.dtype).to(t.device) for t in tensors]
    gradients = torch.autograd.grad(loss(), tensors)
    values = []
    with torch.no_grad():
        for move in (step, -2 * step, step):
            for tensor, direction in zip(tensors, directions, strict=True):
                tensor += move * direction
            values.append(float(loss()))
    exact = sum(float((g * d).sum()) for g, d in zip(gradients, directions, strict=True))
    return exact, (values[0] - values[1]) / (2 * step)


def triton_source(kernel, constants, integers=(), halves=(), tuples=()):
    """A kernel to compile without a GPU. Its other arguments are aligned arrays of float32,
    or of bfloat16 if they are among `halves`. Those among `tuples` are pairs of arrays.
    """
    from triton.compiler import ASTSource

    kinds = dict.fromkeys(constants, "constexpr") | dict.fromkeys(integers, "i32")
    known = dict.fromkeys(halves, "*bf16") | kinds
    signature = {name: known.get(name, "*fp32") for name in kernel.arg_names}
    signature |= {name: (signature[name],) * 2 for name in tuples}
    arrays = [
        (index, *within)
        for index, name in enumerate(kernel.arg_names)
        for within in ([(0,), (1,)] if name in tuples else [()])
        if name not in kinds
    ]
    aligned = {place: [["tt.divisibility", 16]] for place in arrays}
    return ASTSource(kernel, signature, constants, aligned)
