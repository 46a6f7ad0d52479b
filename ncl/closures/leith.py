"""Leith's eddy viscosity for two-dimensional flow."""

from ncl.closures.classical import EddyViscosity
from ncl.closures.tensors import safe_sqrt
from ncl.solver.grid import Grid
from ncl.solver.operators import Field, Vector, mean_down, slope_down, slope_up, total


class Leith(EddyViscosity):
    """`nu = (constant * width)^3 |grad(vorticity)|`, where the width is the cell's diagonal."""

    largest_constant = 0.5

    @staticmethod
    def viscosity(u: Vector, constant: Field, grid: Grid) -> Field:
        curl = slope_up(u[1], 0, grid) - slope_up(u[0], 1, grid)
        squares = (mean_down(slope_down(curl, a, grid) ** 2, 1 - a) for a in (0, 1))
        return (constant * grid.diagonal) ** 3 * safe_sqrt(total(squares))
