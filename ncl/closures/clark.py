"""Clark's gradient model."""

from torch import Tensor

from ncl.closures.classical import ConstantClosure
from ncl.closures.tensors import force_of_centred, gradient_products, packed
from ncl.closures.walls import grid_beside
from ncl.kernels.compiler.backends import run_fastest
from ncl.solver.grid import Grid
from ncl.solver.les import flux_divergence
from ncl.solver.operators import Vector, centred_gradient
from ncl.solver.stencils import Outputs


class Clark(ConstantClosure):
    """The subgrid stress is `constant * sum(h_k^2 du_a/dx_k du_b/dx_k)`; a box filter has 1/12."""

    @staticmethod
    def stress(grid: Grid, u: Vector, constant: Vector) -> Outputs:
        """Minus the subgrid stress at the centres, packed."""
        products = gradient_products(centred_gradient(u, grid), grid)
        return [packed(grid.dimension, lambda a, b: -1 * constant[0] * products[a][b])]

    @flux_divergence
    def forward(self, u: Tensor, wall_stress: Tensor | None = None) -> Tensor:
        self.grid.check_velocity(u)
        grid = grid_beside(self.grid, wall_stress)
        [stress] = run_fastest(self.stress, grid, u, self.local_constant(u))
        return force_of_centred(stress, self.grid)
