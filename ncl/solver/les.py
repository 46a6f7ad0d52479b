"""The two ways in which a closure may join a flow's equation."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.solver import checks, operators
from ncl.solver.clock import Time, is_timed
from ncl.solver.equations import (
    Equation,
    FusedForm,
    NavierStokes,
    checked_force,
    fused_form,
    hold_flux,
    is_equation,
)
from ncl.solver.grid import Grid


@dataclass(frozen=True)
class _FlowWithClosure:
    flow: NavierStokes
    closure: Callable[[Tensor], Tensor]

    def __post_init__(self) -> None:
        flow, closure = self.flow, self.closure
        if not is_equation(flow):
            raise InputError(f"flow must be an equation, such as a NavierStokes, not {flow!r}")
        if not callable(closure) or isinstance(closure, type):
            raise InputError(f"closure must be a function of u, or a module, not {closure!r}")
        own, grid = getattr(closure, "grid", None), getattr(flow, "grid", None)
        if isinstance(own, Grid) and isinstance(grid, Grid) and own.only_looks_like(grid):
            raise InputError(
                f"the closure {checks.name_of(closure)} was built on {own}, "
                f"but the flow is on {grid}. Build or load the closure with this flow."
            )

    @property
    def grid(self) -> Grid:
        return self.flow.grid

    @property
    def is_timed(self) -> bool:
        return is_timed(self.flow)

    @property
    def held_bulk_velocity(self) -> float | None:
        return getattr(self.flow, "held_bulk_velocity", None)

    def _closure_force(self, u: Tensor) -> Tensor:
        return checks.checked_result(self.closure(u), u, "closure", self.closure).to(u)


class LES(_FlowWithClosure):
    """The large-eddy simulation `dv/dt = P(F(v) + m(v))`, with the force `F` of the `flow`.

    The closure `m` is any function or module that maps a velocity to a force of exactly the same
    shape, in length / time². A closure that has a `grid` must have been built on that of the flow.
    An `LES` has `force` and `project`, as a flow does.
    """

    def added_force(self, u: Tensor) -> Tensor:
        """Returns the closure's force, less the part that a constant flux takes back."""
        return hold_flux(self, self._closure_force(u), share=0)

    def force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        return checked_force(self.flow, u, t) + self.added_force(u)

    def project(self, u: Tensor) -> Tensor:
        return self.flow.project(u)

    def fused_form(self, u: Tensor) -> FusedForm | None:
        if not (form := fused_form(self.flow, u)):
            return None
        return FusedForm(
            form.terms,
            lambda u, t: [*form.pushes(u, t), self.added_force(u)],
            calls_a_function=True,
            has_closure=True,
        )


class InconsistentLES(_FlowWithClosure):
    """`dv/dt = P F(v) + m(v)`: the closure may add divergence."""

    def force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        resolved = self.flow.project(checked_force(self.flow, u, t))
        added = self._closure_force(u)
        if self.grid.walls:
            added = torch.stack(operators.seal(added.unbind(1), self.grid), 1)
        return resolved + hold_flux(self, added, share=0)

    def project(self, u: Tensor) -> Tensor:
        return u


FORMULATIONS: dict[str, Callable[[NavierStokes, Callable[[Tensor], Tensor]], Equation]] = {
    "consistent": LES,
    "inconsistent": InconsistentLES,
}
