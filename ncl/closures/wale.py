"""The wall-adapting local eddy viscosity of Nicoud and Ducros."""

from ncl.closures import tensors
from ncl.closures.classical import EddyViscosity
from ncl.closures.tensors import Matrix, contract, safe_sqrt, tabulate, tabulate_symmetric
from ncl.closures.walls import cube_sides
from ncl.config.closures import WALEOptions
from ncl.solver import rows
from ncl.solver.grid import Grid
from ncl.solver.operators import Field, Vector, centred_gradient, total


def _symmetric_part(matrix: Matrix) -> Matrix:
    return tabulate_symmetric(len(matrix), lambda a, b: (matrix[a][b] + matrix[b][a]) * 0.5)


class WALE(EddyViscosity):
    """`nu = (constant * side)^2 |D|^3 / (|S|^5 + |D|^2.5)`, which falls as `y^3` at a wall.

    `D` is the traceless symmetric part of the squared gradient, in 2D as of a plane 3D flow.
    """

    largest_constant = 0.8
    options = WALEOptions

    def c_s(self) -> float:
        """Nicoud and Ducros match the two models with `constant^2 = 10.6 C_s^2`."""
        return self.constant.item() / 10.6**0.5

    @staticmethod
    def viscosity(u: Vector, constant: Field, grid: Grid) -> Field:
        size, gradient = grid.dimension, centred_gradient(u, grid)
        # The fifth power of a gradient would overflow or vanish in float32.
        norm = safe_sqrt(contract(gradient, gradient))
        unit = tabulate(size, lambda a, b: tensors.safe_divide(gradient[a][b], norm))
        square = tabulate(size, lambda a, b: total(unit[a][k] * unit[k][b] for k in grid.axes))
        strain, squared = _symmetric_part(unit), _symmetric_part(square)
        trace = total(square[a][a] for a in grid.axes)
        traceless = (contract(squared, squared) - trace**2 / 3).relu()
        ratio = tensors.safe_divide(
            traceless**1.5, contract(strain, strain) ** 2.5 + traceless**1.25
        )
        return rows.times(constant, cube_sides, grid) ** 2 * norm * ratio
