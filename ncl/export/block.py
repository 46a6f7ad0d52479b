"""One block of another solver's grid, whose sizes are known only when the exported code runs.

The stencils are traced on it as on any grid. Its spacings and its coefficients per row are terms
that name the fields of the C struct `g`, so the source holds no size.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product
from operator import mul
from typing import Literal, TypeAlias

from ncl.closures import local_stencil
from ncl.closures.walls import DAMPING_LENGTH, cube_sides
from ncl.kernels.compiler.trace import Program, Term
from ncl.solver import rows
from ncl.solver.grid import Grid
from ncl.solver.operators import shift, total

Boundary: TypeAlias = Literal["periodic", "no_slip", "modelled"]
BOUNDARIES: tuple[Boundary, ...] = ("periodic", "no_slip", "modelled")


def least(a: Term, b: Term) -> Term:
    return a - (a - b).relu()


def greatest(a: Term, b: Term) -> Term:
    return b + (a - b).relu()


class Block(Grid):
    program: Program

    def __init__(self, program: Program, dimension: int, boundary: Boundary) -> None:
        vars(self).update(
            program=program,
            shape=(2,) * dimension,
            walls=boundary != "periodic",
            has_modelled_walls=boundary == "modelled",
        )

    def named(self, field: str) -> Term:
        return self.program.variable(f"g->{field}")

    def _by_row(self, function: str) -> Term:
        return Term(self.program, lambda offset: f"{function}(g, j + {offset[1]})")

    @property
    def spacing(self) -> tuple[Term, ...]:  # type: ignore[override]
        return tuple(self.named(f"spacing[{axis}]") for axis in self.axes)

    @property
    def diagonal(self) -> Term:  # type: ignore[override]
        return total(side * side for side in self.spacing).sqrt()

    @property
    def height(self) -> Term:
        return self._by_row("height") if self.walls else self.spacing[1]

    @property
    def sides(self) -> list[Term]:
        return [self.height if axis == 1 else side for axis, side in enumerate(self.spacing)]

    @property
    def cube_side(self) -> Term:
        return (reduce(mul, self.sides).log() * (1 / self.dimension)).exp()

    def damping(self) -> Term | float:
        """Gives van Driest's factor."""
        if not self.walls:
            return 1.0
        per_length = self.named("friction_velocity") / self.named("viscosity")
        return (self._by_row("wall_distance") * per_length * (-1 / DAMPING_LENGTH)).exp() * -1 + 1

    @property
    def rows_below(self) -> Term:
        return self._by_row("rows_below")

    @property
    def rows_above(self) -> Term:
        return self.named("rows") - 1 - self.rows_below

    def is_inside(self, *offsets: int) -> Term:
        """Is 1 in each row whose neighbours at these offsets lie between the walls."""
        lowest, highest = (self.program.constant(float(n)) for n in (-min(offsets), max(offsets)))
        return (lowest <= self.rows_below) * (highest <= self.rows_above)

    @property
    def gap(self) -> Term:
        """From a centre to the next, also across a wall."""
        return (self.height + shift(self.height, 1, 1)) * 0.5

    def diffusive_root(self, diffusivity: Term) -> Term:
        return (diffusivity * local_stencil.MIDDLE_REYNOLDS / self.cube_side).sqrt()

    def diffusion_rates(self, diffusivity: Term) -> list[Term]:
        return [diffusivity * (self.is_periodic(b) / 12) / self.sides[b] for b in self.axes]

    def features(self) -> list[Term]:
        """Gives those of `local`."""
        width, zero = self.cube_side, self.program.constant(0.0)
        shape = [(side - width) / (side + width) * 2 for side in self.sides]
        found = [self.diffusive_root(self.named("viscosity")), *shape, zero + 1]
        if not self.walls:
            return found
        lower, upper = 1 / (self.rows_below + 1), 1 / (self.rows_above + 1)
        return [*found, lower + upper, *(lower - upper if a == 1 else zero for a in self.axes)]

    def areas(self) -> list[Term]:
        """Gives those that the fluxes of `local` pass through, as shares of the largest."""

        def area(a: int, b: int) -> Term:
            is_on_a_face = self.walls and (a == 1) != (b == 1)
            is_open = self.is_inside(0, 1) if is_on_a_face else self.program.constant(1.0)
            height = self.gap if is_on_a_face else self.height
            return is_open if b == 1 else is_open * height / self.sides[b]

        found = [area(a, b) for a, b in product(self.axes, repeat=2)]
        return [each / reduce(greatest, found) for each in found]

    def scalar_tables(self) -> list[Term]:
        """Gives those of `local` for one scalar."""
        roots = [(reduce(least, self.sides) / side).sqrt() for side in self.sides]
        diffusivity = self.named("diffusivity")
        return [*roots, self.diffusive_root(diffusivity), *self.diffusion_rates(diffusivity)]


_TABLES: dict[rows.Table, Callable[[Block], Term]] = {
    rows.heights: lambda block: block.height,
    rows.over_heights: lambda block: 1 / block.height,
    rows.open_faces: lambda block: block.is_inside(0, 1),
    rows.gaps: lambda block: block.is_inside(0, 1) * block.gap,
    rows.over_gaps: lambda block: block.is_inside(0, 1) / block.gap,
    rows.wall_slopes: lambda block: (
        ((block.rows_below <= 0) - (block.rows_above <= 0)) * 2 / block.height
    ),
    rows.over_first_gap: lambda block: (block.rows_below <= 0) / block.gap,
    rows.over_last_gap: lambda block: (block.rows_above <= 0) / shift(block.gap, 1, -1),
    cube_sides: lambda block: block.cube_side,
}


@rows.as_term.register
def _as_term(block: Block, table: rows.Table, program: Program) -> Term:
    if isinstance(table, local_stencil.StaysInside):
        return block.is_inside(*table.offsets)
    return _TABLES[table](block)
