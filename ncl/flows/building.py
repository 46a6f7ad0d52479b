"""The one way from stored physics to an equation."""

from ncl.config.physics import Physics
from ncl.solver.equations import Kolmogorov, NavierStokes
from ncl.solver.grid import Grid


def build_flow(physics: Physics) -> NavierStokes:
    grid = Grid(physics.shape, physics.lengths)
    return NavierStokes(grid, physics.viscosity, Kolmogorov(**dict(physics.forcing)))
