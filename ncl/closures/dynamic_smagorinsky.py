"""Smagorinsky's model with the coefficient of Germano and Lilly, found anew for each field."""

from typing import Any

from torch import Tensor

from ncl.closures import tensors
from ncl.closures.classical import Mixing
from ncl.closures.tensors import Matrix, contract, packed, safe_sqrt, tabulate_symmetric, unpacked
from ncl.closures.walls import grid_beside
from ncl.config.closures import DynamicOptions
from ncl.kernels.compiler.backends import run_fastest
from ncl.solver.differentiable import to_centres
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid, velocity_of
from ncl.solver.les import flux_divergence
from ncl.solver.operators import Field, Vector, mean_down, mean_up
from ncl.solver.stencils import Outputs


def _homogeneous_axes(grid: Grid) -> list[int]:
    return [axis for axis in grid.axes if grid.is_homogeneous(axis)]


def _magnitude(strain: Matrix) -> Field:
    return safe_sqrt(2 * contract(strain, strain))


def _products(grid: Grid, u: Vector, centred: Vector) -> Outputs:
    """All that the test filter acts on: the velocity, its products, the strain and the stress."""
    size, strain = grid.dimension, tensors.centred_strain(u, grid)
    rate = _magnitude(strain)
    return [
        [
            *centred,
            *packed(size, lambda a, b: centred[a] * centred[b]),
            *packed(size, lambda a, b: strain[a][b]),
            *packed(size, lambda a, b: rate * strain[a][b]),
        ]
    ]


def _test_filter(grid: Grid, scalar: Vector) -> Outputs:
    [field] = scalar
    for axis in _homogeneous_axes(grid):
        field = mean_down(mean_up(field, axis), axis)
    return [[field]]


def _fit(setting: tuple[Grid, str, float], smooth: Vector) -> Outputs:
    """The numerator and the denominator of the least-squares coefficient."""
    grid, clipping, test_width = setting
    size, half = grid.dimension, (len(smooth) - grid.dimension) // 3
    products, strain, stress = (unpacked(size, smooth[size + k * half :]) for k in range(3))
    leonard = tabulate_symmetric(size, lambda a, b: products[a][b] - smooth[a] * smooth[b])
    # Twice the squared ratio of the filters' widths.
    gain = 2 * test_width ** (2 * len(_homogeneous_axes(grid)) / size)
    rate = gain * _magnitude(strain)
    modelled = tabulate_symmetric(size, lambda a, b: 2 * stress[a][b] - rate * strain[a][b])
    overlap = contract(leonard, modelled)
    overlap = overlap.relu() if clipping == "local" else overlap
    return [[overlap, contract(modelled, modelled)]]


def _viscosity(u: Vector, coefficient: Field, grid: Grid) -> Field:
    return coefficient * tensors.strain_magnitude(u, grid)


class DynamicSmagorinsky(Mixing):
    """The coefficient is a least-squares fit along the axes in which the flow is homogeneous.

    Those are all axes in a box, x and z between walls, and z around a body. It is never negative.
    """

    def __init__(self, flow: NavierStokes, **options: Any) -> None:
        super().__init__()
        self.grid, self.options = flow.grid, DynamicOptions(**options)
        self.set_up_mixing(flow, self.options.prandtl)

    def _coefficient(self, u: Tensor, grid: Grid) -> Tensor:
        """The eddy viscosity per unit of strain."""
        centred = to_centres(velocity_of(u), grid if grid.body else None)
        box = tuple(2 + axis for axis in _homogeneous_axes(grid))
        # Without the mean flow, which would only cancel at a loss of digits.
        [fine] = run_fastest(_products, grid, u, centred - centred.mean(box, keepdim=True))
        [smooth] = run_fastest(_test_filter, grid, fine.flatten(0, 1)[:, None])
        setting = (grid, self.options.clipping, self.options.test_width)
        [terms] = run_fastest(_fit, setting, smooth.view_as(fine))
        overlap, size = terms.mean(box, keepdim=True).split(1, 1)
        return tensors.safe_divide(overlap.relu(), size)

    @flux_divergence
    def forward(self, u: Tensor, wall_stress: Tensor | None = None) -> Tensor:
        self.grid.check_state(u, len(self.scalars))
        grid = grid_beside(self.grid, wall_stress)
        return self.eddy_force(_viscosity, u, self._coefficient(u, grid), grid)
