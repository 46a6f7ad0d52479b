"""The wall-adapting local eddy viscosity of Nicoud and Ducros."""

from torch import Tensor

from ncl.closures import tensors
from ncl.closures.classical import ConstantClosure
from ncl.closures.tensors import Matrix, contract, safe_sqrt, tabulate, tabulate_symmetric
from ncl.closures.walls import cube_side
from ncl.config.closures import WALEOptions
from ncl.solver.operators import total


def _symmetric_part(matrix: Matrix) -> Matrix:
    return tabulate_symmetric(len(matrix), lambda a, b: (matrix[a][b] + matrix[b][a]) * 0.5)


class WALE(ConstantClosure):
    """`nu = (constant * side)^2 |D|^3 / (|S|^5 + |D|^2.5)`, which falls as `y^3` at a wall.

    `D` is the traceless symmetric part of the squared gradient, in 2D as of a plane 3D flow.
    """

    largest_constant = 0.8
    options = WALEOptions

    def forward(self, u: Tensor) -> Tensor:
        grid, size = self.grid, self.grid.dimension
        gradient = tensors.centred_gradient(u, grid)
        # The fifth power of a gradient would overflow or vanish in float32.
        norm = safe_sqrt(contract(gradient, gradient))
        unit = tabulate(size, lambda a, b: tensors.safe_divide(gradient[a][b], norm))
        square = tabulate(size, lambda a, b: total(unit[a][k] * unit[k][b] for k in grid.axes))
        strain, squared = _symmetric_part(unit), _symmetric_part(square)
        trace = total(square[a][a] for a in grid.axes)
        traceless = (contract(squared, squared) - trace.square() / 3).relu()
        ratio = tensors.safe_divide(
            traceless**1.5, contract(strain, strain) ** 2.5 + traceless**1.25
        )
        viscosity = (self.constant * cube_side(grid, u)) ** 2 * norm * ratio
        return tensors.eddy_force(viscosity, tensors.strain_rate(u, grid), grid)
