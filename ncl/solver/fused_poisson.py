"""The Poisson solves of the fused stepper, which keep their buffers from one call to the next."""

import torch
from torch import Tensor

from ncl.kernels.compiler.backends import path_name
from ncl.kernels.poisson.recursive import RecursivePoisson
from ncl.kernels.poisson.transforms import RealTransform
from ncl.solver import capacitance
from ncl.solver.grid import Grid
from ncl.solver.poisson import (
    Solve,
    decay_rates,
    periodic_elimination,
    solve_in_small_planes,
    solve_in_the_box,
    sweep_rows,
)

# Past this share of the rows, the copies of a body's rows cost what their transforms save.
_TALL = 2 / 3


def _planes(field: Tensor) -> Tensor:
    return field.transpose(2, 3)


def _around_the_body(in_the_box: Solve, grid: Grid) -> Solve:
    def solve(source: Tensor, pressure: Tensor) -> None:
        in_the_box(source, pressure)
        capacitance.close_faces(source, pressure, grid)
        in_the_box(source, pressure)

    return solve if grid.body else in_the_box


def _around_a_low_body(grid: Grid, source: Tensor, whole: RealTransform, rows: slice) -> Solve:
    """The body reads and changes only its own `rows`, so only those are transformed twice."""
    own = RealTransform(_planes(source)[:, :, rows], grid.dimension - 1)
    without_the_body = torch.empty_like(whole.modes)

    def solve(source: Tensor, pressure: Tensor) -> None:
        with torch.cuda.device_of(source):
            whole.forward(_planes(source))
            own.modes.copy_(sweep_rows(without_the_body.copy_(whole.modes), grid)[:, :, rows])
            own.inverse(_planes(pressure)[:, :, rows])
            capacitance.close_faces(source, pressure, grid)
            own.forward(_planes(source)[:, :, rows])
            whole.modes[:, :, rows] = own.modes
            sweep_rows(whole.modes, grid)
            whole.inverse(_planes(pressure))

    return solve


def _between_walls(grid: Grid, source: Tensor) -> Solve:
    if solve_in_small_planes(source.zero_(), grid) is not None:
        return _around_the_body(lambda f, out: solve_in_small_planes(f, grid, out), grid)
    transform = RealTransform(_planes(source), grid.dimension - 1)
    if grid.body:
        touched = capacitance.touched_rows(grid)
        # cuFFT wants a real field to start where a complex number could.
        rows = slice(touched.start // 2 * 2, touched.stop)
        if len(touched) <= _TALL * grid.shape[1]:
            return _around_a_low_body(grid, source, transform, rows)

    def solve(source: Tensor, pressure: Tensor) -> None:
        with torch.cuda.device_of(source):
            transform.forward(_planes(source))
            sweep_rows(transform.modes, grid)
            transform.inverse(_planes(pressure))

    return _around_the_body(solve, grid)


def _in_a_periodic_box(grid: Grid, source: Tensor) -> Solve:
    if path_name(source) == "c":
        return RecursivePoisson(source, grid.spacing[0], decay_rates(grid))
    if eliminate := periodic_elimination(source, grid):
        return eliminate
    return lambda source, pressure: pressure.copy_(solve_in_the_box(source, grid))


def poisson_solver(grid: Grid, source: Tensor) -> Solve:
    """Gives the solve for fields like `source`."""
    if grid.walls:
        return _between_walls(grid, source)
    return _around_the_body(_in_a_periodic_box(grid, source), grid)
