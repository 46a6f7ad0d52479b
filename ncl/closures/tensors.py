"""Second-order tensors on the staggered grid, as nested lists `[a][b]` of scalar fields.

A staggered tensor has its diagonal at cell centres and entry `[a][b]` on the upper `a, b` edges.
"""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from ncl.solver import operators, rows
from ncl.solver.grid import Grid
from ncl.solver.operators import mean_down, mean_up, stress_divergence, total, velocity_gradient

Matrix: TypeAlias = list[list[Tensor]]


def tabulate(size: int, entry: Callable[[int, int], Tensor]) -> Matrix:
    return [[entry(a, b) for b in range(size)] for a in range(size)]


def tabulate_symmetric(size: int, entry: Callable[[int, int], Tensor]) -> Matrix:
    upper = {(a, b): entry(a, b) for b in range(size) for a in range(b + 1)}
    return tabulate(size, lambda a, b: upper[min(a, b), max(a, b)])


def at_centres(field: Tensor, a: int, b: int) -> Tensor:
    """Move a field from where entry `[a][b]` lies."""
    return field if a == b else mean_down(mean_down(field, a), b)


def from_centres(field: Tensor, a: int, b: int) -> Tensor:
    return field if a == b else mean_up(mean_up(field, a), b)


def strain_rate(u: Tensor, grid: Grid) -> Matrix:
    """Staggered."""
    gradient = velocity_gradient(u.unbind(1), grid)
    return tabulate_symmetric(
        grid.dimension,
        lambda a, b: gradient[a][a] if a == b else (gradient[a][b] + gradient[b][a]) * 0.5,
    )


def centred_gradient(u: Tensor, grid: Grid) -> Matrix:
    return operators.centred_gradient(u.unbind(1), grid)


def _centred_power(strain: Matrix, u: Tensor, grid: Grid, power: int) -> Matrix:
    """Each entry's power at the centres. No edge holds the strain on a wall, so it is added."""

    def entry(a: int, b: int) -> Tensor:
        inside = at_centres(strain[a][b] ** power, a, b)
        if grid.is_periodic(a) == grid.is_periodic(b):
            return inside
        along = a + b - 1
        on_wall = rows.times(u[:, along], rows.wall_slopes, grid) * 0.5
        return inside + mean_down(on_wall**power, along) * 0.5

    return tabulate_symmetric(grid.dimension, entry)


def strain_magnitude(strain: Matrix, u: Tensor, grid: Grid) -> Tensor:
    """`sqrt(2 S:S)` at the centres."""
    squares = _centred_power(strain, u, grid, 2)
    return safe_sqrt(2 * total(entry for row in squares for entry in row))


def centred_strain(u: Tensor, grid: Grid) -> Matrix:
    return _centred_power(strain_rate(u, grid), u, grid, 1)


def gradient_products(gradient: Matrix, grid: Grid) -> Matrix:
    """`sum(h_k^2 du_a/dx_k du_b/dx_k)` over the axes `k`."""

    def step(a: int, k: int) -> Tensor:
        slope = gradient[a][k]
        return (
            slope * grid.spacing[k]
            if grid.is_periodic(k)
            else rows.times(slope, rows.heights, grid)
        )

    steps = tabulate(grid.dimension, step)
    return tabulate_symmetric(grid.dimension, lambda a, b: contract([steps[a]], [steps[b]]))


def contract(left: Matrix, right: Matrix) -> Tensor:
    pairs = zip(left, right, strict=True)
    return total(x * y for pair in pairs for x, y in zip(*pair, strict=True))


def safe_sqrt(value: Tensor) -> Tensor:
    """The root, with slope zero instead of infinity where the value vanishes."""
    vanishes = value <= torch.finfo(value.dtype).tiny
    return torch.where(vanishes, 0, torch.where(vanishes, 1, value).sqrt())


def safe_divide(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Zero, with finite slopes, where a non-negative denominator vanishes."""
    vanishes = denominator <= torch.finfo(denominator.dtype).tiny ** 0.5
    return torch.where(vanishes, 0, numerator / torch.where(vanishes, 1, denominator))


def force_of(stress: Matrix, grid: Grid) -> Tensor:
    """The divergence of a staggered tensor. It sums to zero, so it conserves momentum."""
    return torch.stack(stress_divergence(stress, grid), 1)


def force_of_centred(stress: Callable[[int, int], Tensor], grid: Grid) -> Tensor:
    """The same for a symmetric tensor whose entries are given at the centres."""
    staggered = tabulate_symmetric(grid.dimension, lambda a, b: from_centres(stress(a, b), a, b))
    return force_of(staggered, grid)


def eddy_force(viscosity: Tensor, strain: Matrix, grid: Grid) -> Tensor:
    """`div(2 nu S)` for a viscosity at the centres. If that is not negative, it only dissipates."""
    stress = tabulate_symmetric(
        grid.dimension, lambda a, b: from_centres(2 * viscosity, a, b) * strain[a][b]
    )
    return force_of(stress, grid)
