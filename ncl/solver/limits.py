"""How long a time step may be."""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np
import torch
from torch import Tensor

from ncl.kernels.constants import constant
from ncl.solver import bodies, rows
from ncl.solver.grid import Grid, scalars_of, velocity_of
from ncl.solver.scalars import Scalar

Force = Callable[[Tensor], Tensor]
# A parabola must follow a forcing through each step to this share of its size. A wave then gets ten
# steps a period, and its impulse is right to a thousandth.
_LARGEST_MISFIT = 3e-3
# The share of a step at which that is tried. It is irrational, so that no period can hide from it.
_PROBE = (5**0.5 - 1) / 4
# Steps per radian of an inertia-gravity wave. It then loses under 0.3% of its size in a period.
_STEPS_PER_RADIAN = 4


def _peaks(u: Tensor, kept: tuple[int, ...] = (1,)) -> Tensor:
    others = tuple(axis for axis in range(u.ndim) if axis not in kept)
    if u.is_cuda:
        return torch.linalg.vector_norm(u, math.inf, others)
    # On a CPU these two reductions are several times faster than one infinity norm.
    return torch.maximum(u.amax(others), -u.amin(others))


def _crossing_rates(grid: Grid) -> np.ndarray:
    """Per speed on a face along y, of the thinner cell beside it."""
    return np.maximum(rows.over_heights(grid), rows.over_next_heights(grid))


@cache
def diffusion_rate(grid: Grid) -> float:
    """Half the largest eigenvalue of minus the Laplacian."""
    rate = 2 * sum(grid.spacing[a] ** -2 for a in grid.axes if grid.is_periodic(a))
    if grid.walls:
        rate += np.linalg.eigvalsh(rows.laplacian(grid) + np.diag(rows.wall_drag(grid)))[-1] / 2
    if grid.body:
        rate += bodies.further_diffusion_rate(grid) / 2
    return float(rate)


def _chessboard(shape: tuple[int, ...]) -> np.ndarray:
    return reduce(np.logical_xor, np.ix_(*(np.arange(n) % 2 for n in shape)))


def _forcing_rate(force: Force, u: Tensor, grid: Grid, speed: Tensor) -> Tensor:
    """Returns how fast the force carries fluid at rest across a cell, or answers a change."""
    push, width = force(u), min(grid.spacing)
    acceleration = (_peaks(velocity_of(push)).max() / width).sqrt()
    nudge = 0.1 * torch.maximum(speed, acceleration * width).clamp_min(1e-10)
    # Half of a chessboard is the longest wave, and half the shortest.
    nudged = torch.addcmul(u, nudge, constant(_chessboard, grid.shape, like=u))
    return torch.maximum(acceleration, _peaks(force(nudged) - push).max() / nudge)


def wave_rate(scalars: Sequence[Scalar], rotation: Sequence[float]) -> float:
    """Returns the steps per time that the waves of rotation and of a mean gradient need."""
    squares = (abs(scalar.buoyancy) * math.hypot(*scalar.mean_gradient) for scalar in scalars)
    return _STEPS_PER_RADIAN * max(2 * math.hypot(*rotation), math.sqrt(sum(squares)))


def buoyancy_rate(fields: Tensor, scalars: Sequence[Scalar], width: float) -> Tensor:
    """Returns how fast the scalars' whole range carries fluid at rest across a cell.

    That also bounds the frequency of their waves. It is NaN once any scalar is not finite.
    """
    others = (0, *range(2, fields.ndim))
    pushes = []
    for scalar, low, high in zip(scalars, fields.amin(others), fields.amax(others), strict=True):
        for value in scalar.wall_values[scalar.is_held].tolist():
            low, high = low.clamp_max(value), high.clamp_min(value)
        pushes.append((high - low) * abs(scalar.buoyancy))
    return (torch.stack(pushes).sum() / width).sqrt()


@torch.no_grad()
def measure_speeds(
    u: Tensor, grid: Grid, force: Force | None, scalars: Sequence[Scalar] = ()
) -> Tensor:
    """Returns each axis's top speed, then the rates of stretched cells, buoyancy and `force`."""
    speeds, rates = _peaks(velocity_of(u), (1, 3) if grid.walls else (1,)), []
    if grid.walls:
        rates.append((speeds[1] * constant(_crossing_rates, grid, like=u)).max())
        speeds = speeds.amax(1)
    if scalars:
        rates.append(buoyancy_rate(scalars_of(u), scalars, min(grid.spacing)))
    if force:
        rates.append(_forcing_rate(force, u, grid, speeds.max()))
    return torch.cat([speeds, torch.stack(rates)]) if rates else speeds


def crossing_rate(speeds: Sequence[float], grid: Grid) -> float:
    """Returns the most cells that are crossed in a unit of time, from `measure_speeds`.

    Where no rate follows the speeds, that along y is taken to cross the thinnest cell.
    """
    rates = list(speeds[grid.dimension :])
    if grid.walls and not rates:
        rates.append(speeds[1] / float(rows.heights(grid).min()))
    return max(rates + [speeds[a] / grid.spacing[a] for a in grid.axes if grid.is_periodic(a)])


@torch.no_grad()
def forcing_excess(
    force: Callable[[float], Tensor], t: float, dt: float, steps: int
) -> list[float]:
    """Returns how many times too long each of these steps is for a force of the time alone.

    The parabola goes through the ends of a step, and through the force of Wray's last stage.
    """
    start = force(t)
    misfits, sizes = [], [_peaks(start).max()]
    # The forcing gets the time rounded to this share of a step, which no shorter step would mend.
    rounding = 4 * torch.finfo(start.dtype).eps * (abs(t) / dt + steps)
    for index in range(steps):
        probe, stage, end = (force(t + (index + share) * dt) for share in (_PROBE, 2 / 3, 1))
        parabola = start.lerp(stage, 1.5 * _PROBE).lerp(start.lerp(end, _PROBE), 3 * _PROBE - 2)
        misfits.append(_peaks(probe - parabola).max() - rounding * _peaks(end - start).max())
        sizes += [_peaks(value).max() for value in (probe, stage, end)]
        start = end
    shares = torch.stack(misfits) / (_LARGEST_MISFIT * torch.stack(sizes).max())
    return (shares.nan_to_num(0, 0).clamp_min(0) ** (1 / 3)).tolist()
