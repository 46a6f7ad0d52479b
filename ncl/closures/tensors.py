"""Second-order tensors on the staggered grid, as nested lists `[a][b]` of scalar fields.

A staggered tensor has its diagonal at cell centres and entry `[a][b]` on the upper `a, b` edges.
As in `ncl.solver.operators`, a field may be a symbolic term, so that all this compiles to kernels.
"""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from ncl.kernels.compiler.backends import run_fastest
from ncl.solver import bodies, rows
from ncl.solver.grid import Grid
from ncl.solver.operators import (
    Field,
    Vector,
    edges_to_centres,
    mean_down,
    mean_up,
    slope_at_walls,
    slope_down,
    stress_divergence,
    to_edges,
    total,
    velocity_gradient,
)
from ncl.solver.scalars import Scalar
from ncl.solver.stencils import Outputs
from ncl.solver.transport import whole_slope

Matrix: TypeAlias = list[list[Field]]


def tabulate(size: int, entry: Callable[[int, int], Field]) -> Matrix:
    return [[entry(a, b) for b in range(size)] for a in range(size)]


def packed(size: int, entry: Callable[[int, int], Field]) -> list[Field]:
    """The upper half of a symmetric tensor."""
    return [entry(a, b) for b in range(size) for a in range(b + 1)]


def unpacked(size: int, entries: Vector) -> Matrix:
    return tabulate(size, lambda a, b: entries[max(a, b) * (max(a, b) + 1) // 2 + min(a, b)])


def tabulate_symmetric(size: int, entry: Callable[[int, int], Field]) -> Matrix:
    return unpacked(size, packed(size, entry))


def strain_rate(u: Vector, grid: Grid) -> Matrix:
    """Staggered."""
    gradient = velocity_gradient(u, grid)
    return tabulate_symmetric(
        grid.dimension,
        lambda a, b: gradient[a][a] if a == b else (gradient[a][b] + gradient[b][a]) * 0.5,
    )


def centred_strain(u: Vector, grid: Grid, power: int = 1) -> Matrix:
    """Each entry's power at the centres. No edge holds the strain on a wall, so it is added."""
    strain = strain_rate(u, grid)

    def entry(a: int, b: int) -> Field:
        inside = edges_to_centres(strain[a][b] ** power, a, b, grid)
        if grid.is_periodic(a) == grid.is_periodic(b):
            return inside
        along = a + b - 1
        on_wall = slope_at_walls(bodies.outside(u[along], along, grid), grid) * 0.5
        return inside + mean_down(on_wall**power, along) * 0.5

    return tabulate_symmetric(grid.dimension, entry)


def strain_magnitude(u: Vector, grid: Grid) -> Field:
    """`sqrt(2 S:S)` at the centres."""
    return safe_sqrt(2 * total(entry for row in centred_strain(u, grid, 2) for entry in row))


def gradient_products(gradient: Matrix, grid: Grid) -> Matrix:
    """`sum(h_k^2 du_a/dx_k du_b/dx_k)` over the axes `k`."""

    def step(a: int, k: int) -> Field:
        slope = gradient[a][k]
        return (
            slope * grid.spacing[k]
            if grid.is_periodic(k)
            else rows.times(slope, rows.heights, grid)
        )

    steps = tabulate(grid.dimension, step)
    return tabulate_symmetric(grid.dimension, lambda a, b: contract([steps[a]], [steps[b]]))


def contract(left: Matrix, right: Matrix) -> Field:
    pairs = zip(left, right, strict=True)
    return total(x * y for pair in pairs for x, y in zip(*pair, strict=True))


def safe_sqrt(value: Field) -> Field:
    """The root, with slope zero instead of infinity where the value vanishes."""
    vanishes = value <= torch.finfo(value.dtype).tiny
    return value.masked_fill(vanishes, 1).sqrt().masked_fill(vanishes, 0)


def safe_divide(numerator: Field, denominator: Field) -> Field:
    """Zero, with finite slopes, where a non-negative denominator vanishes."""
    vanishes = denominator <= torch.finfo(denominator.dtype).tiny ** 0.5
    return (numerator / denominator.masked_fill(vanishes, 1)).masked_fill(vanishes, 0)


def _divergence_of_centred(grid: Grid, entries: Vector) -> Outputs:
    stress = unpacked(grid.dimension, entries)
    staggered = tabulate_symmetric(grid.dimension, lambda a, b: to_edges(stress[a][b], a, b))
    return [stress_divergence(staggered, grid)]


def force_of_centred(stress: Tensor, grid: Grid) -> Tensor:
    """The divergence of a packed tensor at the centres. It conserves momentum."""
    return run_fastest(_divergence_of_centred, grid, stress)[0]


def eddy_stress(viscosity: Field, u: Vector, grid: Grid) -> Matrix:
    """`2 nu S`, staggered."""
    strain = strain_rate(u, grid)
    return tabulate_symmetric(
        grid.dimension, lambda a, b: to_edges(2 * viscosity, a, b) * strain[a][b]
    )


def _eddy_divergences(
    setting: tuple[Grid, tuple[Scalar, ...]], u: Vector, viscosity: Vector, *prandtl: Vector
) -> Outputs:
    grid, scalars = setting

    def mixed(field: Field, scalar: Scalar) -> Field:
        fluxes = (
            mean_up(viscosity[0], a) * whole_slope(field, scalar.mean_gradient, a, grid)
            for a in grid.axes
        )
        return total(slope_down(flux, a, grid) for a, flux in enumerate(fluxes)) / prandtl[0][0]

    stress = eddy_stress(viscosity[0], u, grid)
    return [[*stress_divergence(stress, grid), *map(mixed, u[grid.dimension :], scalars)]]


def eddy_force(
    viscosity: Tensor,
    u: Tensor,
    grid: Grid,
    scalars: tuple[Scalar, ...] = (),
    prandtl: Tensor | None = None,
) -> Tensor:
    """`div(2 nu S)` for a viscosity at the centres. If that is not negative, it only dissipates.

    Each scalar diffuses by that viscosity over the turbulent Prandtl number.
    """
    mixing = [prandtl.to(u).reshape([1] * u.ndim)] if scalars and prandtl is not None else []
    return run_fastest(_eddy_divergences, (grid, scalars), u, viscosity, *mixing)[0]
