"""One of each part that a flow or a study can bring. examples/my_parts.yaml uses them all."""

import torch
from torch import Tensor

import ncl


class Stir:
    """A steady force of four vortices, and a drag. It is built anew on each grid."""

    def __init__(self, grid: ncl.Grid, rate: float = 1) -> None:
        self.force = rate * cells(grid, waves=2)

    def __call__(self, u: Tensor) -> Tensor:
        return self.force - 0.1 * u


def cells(grid: ncl.Grid, waves: int) -> Tensor:
    field = torch.zeros(1, grid.dimension, *grid.shape)
    for component, across in enumerate((1, 0)):
        position = grid.points(component)[across] / grid.lengths[across]
        field[0, component] = torch.sin(2 * torch.pi * waves * position)
    return field


def start(grid: ncl.Grid, seed: int, noise: float = 0.5) -> Tensor:
    disturbance = ncl.random_field(grid, peak_wavenumber=6, energy=noise, seed=seed)
    return cells(grid, waves=1) + disturbance


def loss(predicted: Tensor, target: Tensor, flow: ncl.NavierStokes) -> Tensor:
    """The relative error of the vorticity, which weighs small scales more."""
    wrong, right = (ncl.operators.vorticity(u, flow.grid) for u in (predicted - target, target))
    return wrong.square().mean() / right.square().mean()


def peak(predicted: Tensor, target: Tensor, flow: ncl.NavierStokes) -> Tensor:
    return predicted.abs().max() / target.abs().max()


def box(u: Tensor, grid: ncl.Grid, shape: tuple[int, ...]) -> Tensor:
    """A face average after a three-point mean along each axis."""
    for axis in range(2, u.ndim):
        u = (u.roll(1, axis) + u + u.roll(-1, axis)) / 3
    return ncl.face_average(u, shape)
