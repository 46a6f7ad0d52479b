"""What the fluxes of `local` share: tables by row, reads that stop at walls, and corrections."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ncl.closures.walls import cube_sides
from ncl.solver import rows
from ncl.solver.grid import Grid
from ncl.solver.operators import Field, Vector, shift, total

# With these weights of the nearer and the farther differences, advection is of sixth order.
_SIXTH_ORDER = (-7 / 60, 1 / 60)
# The cell's Reynolds or Péclet number at which its feature is a half.
MIDDLE_REYNOLDS = 9.0


def by_row(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Makes a table `(component, row)` an input that broadcasts to the grid."""
    kept = values if grid.walls else values[:, :1]
    return kept.reshape(1, len(values), 1, -1, *[1] * (grid.dimension - 2))


def cell_sides(grid: Grid) -> np.ndarray:
    """Gives the cells' sides as `(axis, row)`."""
    sides = np.repeat(np.array(grid.spacing)[:, None], grid.shape[1], 1)
    sides[1] = rows.heights(grid)
    return sides


def diffusive_roots(grid: Grid, diffusivity: float) -> np.ndarray:
    """Gives for each row the root of the speed at which diffusion begins to matter in its cells."""
    return np.asarray(np.sqrt(MIDDLE_REYNOLDS * diffusivity / cube_sides(grid)))


def diffusion_rates(grid: Grid, viscosity: float) -> np.ndarray:
    """Stretched rows have no such correction, so the axis across walls has none."""
    rates = [grid.is_periodic(b) * viscosity / (12 * grid.spacing[b]) for b in grid.axes]
    return np.reshape(rates, (1, -1, *[1] * grid.dimension))


@dataclass(frozen=True)
class StaysInside:
    """The table that is 1 for each row whose neighbours at these offsets are in the fluid."""

    offsets: tuple[int, ...]

    def __call__(self, grid: Grid) -> np.ndarray:
        neighbours = np.arange(grid.shape[1]) + np.array(self.offsets)[:, None]
        return ((neighbours >= 0) & (neighbours < grid.shape[1])).all(0).astype(float)


def read(field: Field, axis: int, cells: int, grid: Grid) -> Field:
    """Beyond a wall, a field reads as zero."""
    if not cells:
        return field
    moved = shift(field, axis, cells)
    return moved if grid.is_periodic(axis) else rows.times(moved, StaysInside((cells,)), grid)


def if_connected(field: Field, gate: Callable[[Field], Field], axis: int, places: range) -> Field:
    """Zeroes a field wherever the `gate` of a body is shut at any of these places along an axis."""
    for place in places:
        field = shift(gate(shift(field, axis, -place)), axis, place)
    return field


def path_to(place: int) -> range:
    """Gives the places from here to another, without that one."""
    return range(place + 1, 1) if place < 0 else range(place)


def dispersion_flux(
    twice_the_speed: Field,
    difference: Callable[[int], Field],
    weights: Vector,
    grid: Grid,
    b: int,
    is_on_faces: bool,
) -> Field:
    """Each difference is carried by the speed midway to it, so that both fluxes see one speed.

    All lie where the flux along `b` does, which is on that axis's faces or else at its centres.
    """

    def carried(place: int) -> Field:
        """Gives four times the product at a near place, and twice that at a far one."""
        middle = (0, place) if abs(place) == 1 else (place // 2,)
        flux = total(read(twice_the_speed, b, m, grid) for m in middle) * difference(place)
        if grid.is_periodic(b):
            return flux
        # The last row of faces lies on the wall, and is coupled to no other.
        edge = int(is_on_faces)
        return rows.times(flux, StaysInside((edge, place, place + edge)), grid)

    near, far = weights[0] * (_SIXTH_ORDER[0] / 4), weights[1] * (_SIXTH_ORDER[1] / 2)
    return (carried(1) - carried(-1)) * near + (carried(2) - carried(-2)) * far


def diffusion_flux(difference: Callable[[int], Field], rate: Field) -> Field:
    """Makes the diffusion of fourth order along an axis, if that has a rate."""
    return (difference(1) + difference(-1) - difference(0) * 2) * rate
