"""The two ways in which a closure may join a flow's equation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.solver import body_stress, checks, diagnostics, operators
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
from ncl.solver.wall_models import (
    Equilibrium,
    WallModel,
    add_wall_stress,
    beside_walls,
    excess_at_walls,
)

Force = TypeVar("Force", bound=Callable[..., Tensor])


def flux_divergence(force: Force) -> Force:
    """Marks a closure's `forward` that returns the divergence of a flux, in a new tensor.

    No such flux passes a wall, so an LES need not measure the mean of that force. The mark is on
    the function, so a subclass that changes the force loses it.
    """
    vars(force)["is_flux_divergence"] = True
    return force


@flux_divergence
def _no_force(u: Tensor) -> Tensor:
    return torch.zeros_like(u)


@dataclass(frozen=True)
class _FlowWithClosure:
    flow: NavierStokes
    closure: Callable[..., Tensor]
    wall_model: WallModel | str | None = None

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
        object.__setattr__(self, "wall_model", model := self._chosen_wall_model())
        if model is not None and self.grid.body and not hasattr(model, "on_body"):
            raise InputError(
                f"the wall model {checks.name_of(model)} knows only plane walls. For a solid, "
                "give it the method on_body(state, distance)."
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

    def measure_speeds(self, u: Tensor, t: Time = 0.0) -> Tensor:
        return self.flow.measure_speeds(u, t)

    def stable_step(self, speeds: Sequence[float], cfl: float) -> float:
        """It is the flow's own, which does not know what the closure adds."""
        return self.flow.stable_step(speeds, cfl)

    def applied_force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        return self.flow.applied_force(u, t)

    def _chosen_wall_model(self) -> WallModel | None:
        own, stated = getattr(self.closure, "wall_model", None), self.wall_model
        if stated is None and own is None:
            return None
        if not isinstance(self.flow, NavierStokes):
            raise InputError(f"a wall model needs a NavierStokes, not {self.flow!r}")
        if stated is not None:
            self.grid.check_bounded("a wall model")
        if own is not None:
            return own if getattr(own, "applies", self.grid.is_bounded) else None
        if stated == "equilibrium":
            return Equilibrium(self.flow)
        if not callable(stated) or isinstance(stated, type):
            raise InputError(
                f"wall_model must be 'equilibrium', a function of u, or None, not {stated!r}"
            )
        return stated

    @cached_property
    def _closure_takes_stress(self) -> bool:
        return checks.has_parameter(self.closure, "wall_stress")

    @cached_property
    def _is_flux_divergence(self) -> bool:
        return hasattr(getattr(self.closure, "forward", self.closure), "is_flux_divergence")

    def body_stress(self, u: Tensor) -> Tensor | None:
        """Returns what the wall model gives on each link of a body, if there are both."""
        if self.wall_model is None or not self.grid.body:
            return None
        return body_stress.modelled_stress(u, getattr(self.wall_model, "on_body"), self.flow)  # noqa: B009

    def _with_wall_model(self, force: Tensor, u: Tensor, stress: Tensor | None) -> Tensor:
        """It changes `force` in place."""
        if stress is not None:
            force = add_wall_stress(force, u, stress, self.flow)
        if (on_body := self.body_stress(u)) is not None:
            force = body_stress.add_body_stress(force, u, on_body, self.flow)
        return force

    def _wall_stress(self, u: Tensor) -> Tensor | None:
        if not (callable(model := self.wall_model) and self.grid.walls):
            return None
        return checks.checked_result(model(u), beside_walls(u), "wall model", model).to(u)

    def _closure_force(self, u: Tensor, stress: Tensor | None) -> Tensor:
        if stress is not None and self._closure_takes_stress:
            force = self.closure(u, wall_stress=stress)
        else:
            force = self.closure(u)
        return checks.checked_result(force, u, "closure", self.closure).to(u)

    def closure_force(self, u: Tensor) -> Tensor:
        return self._closure_force(u, self._wall_stress(u))

    def _modelled_force(self, u: Tensor, stress: Tensor | None) -> Tensor:
        force = self._closure_force(u, stress)
        if self.wall_model is None:
            return force
        # Any other closure may return a tensor that it keeps.
        own = force if self._is_flux_divergence else force.clone()
        return self._with_wall_model(own, u, stress)

    def modelled_wall_flux(self, u: Tensor) -> Tensor | None:
        """Returns what a wall model adds to the flux of each component into the walls."""
        stress = self._wall_stress(u)
        return None if stress is None else excess_at_walls(u, stress, self.flow)

    def modelled_force(self, u: Tensor) -> Tensor:
        """Returns all that the closure and the wall model add to the flow's own force."""
        return self._modelled_force(u, self._wall_stress(u))


class LES(_FlowWithClosure):
    """The large-eddy simulation `dv/dt = P(F(v) + m(v))`, with the force `F` of the `flow`.

    The closure `m` is any function or module that maps a velocity to a force of exactly the same
    shape, in length / time². With scalars it maps the whole state, and also gives what it adds to
    the tendency of each. A closure that has a `grid` must have been built on that of the flow.
    An `LES` has `force` and `project`, as a flow does.

    Between walls, a `wall_model` takes the place of no slip. It is `"equilibrium"`, an
    `Equilibrium` with options, or any function that maps the velocity to the stress on the walls,
    in length² / time². The stress has the shape of `u[:, :, :, [0, -1]]`, and the sign of the
    velocity that it slows. A scalar's component is its flux into the wall, which counts only where
    that wall holds a value. A closure whose attribute `wall_model` is not None brings its own,
    which takes precedence. A closure with a parameter `wall_stress` also gets the stress.

    For a solid, a wall model also needs the method `on_body(state, distance)`. It gets the state
    `(batch, component, point, z)` at the `distance` `(point, 1)` from the surface, relative to the
    body and without the velocity along its normal. It returns the stress in the same shape.
    """

    def added_force(self, u: Tensor) -> Tensor:
        """Returns the modelled force, less the part that a constant flux takes back."""
        return hold_flux(self, self.modelled_force(u), share=0)

    def force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        return checked_force(self.flow, u, t) + self.added_force(u)

    def project(self, u: Tensor) -> Tensor:
        return self.flow.project(u)

    def _pushes(self, flow: FusedForm, u: Tensor, t: Time) -> list[Tensor]:
        """Gives the flow's pushes and the terms of `added_force`, which the kernels sum."""
        force = self._modelled_force(u, stress := self._wall_stress(u))
        is_held_here = self.held_bulk_velocity is not None and flow.flux_past_body is None
        if not is_held_here or (self._is_flux_divergence and stress is None):
            return [*flow.pushes(u, t), force]
        uniform = (-1, *[1] * (u.ndim - 1))
        if stress is not None and self._is_flux_divergence and not any(self.flow.rotation):
            # The modelled stress is then all that a constant flux must make up for.
            friction = stress[:, 0].flatten(1).mean(1) * (2 / self.grid.lengths[1])
            return [friction.view(uniform), force]
        mean = diagnostics.bulk_velocity(force, self.grid)
        return [*flow.pushes(u, t), force, -mean.view(uniform)]

    def fused_form(self, u: Tensor) -> FusedForm | None:
        if not (form := fused_form(self.flow, u)):
            return None
        pushes = partial(self._pushes, form)
        return form._replace(pushes=pushes, calls_a_function=True, has_closure=True)


class InconsistentLES(_FlowWithClosure):
    """`dv/dt = P F(v) + m(v)`: the closure may add divergence. A wall model belongs to `F`."""

    def force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        resolved, stress = checked_force(self.flow, u, t), self._wall_stress(u)
        if self.wall_model is not None:
            resolved = hold_flux(self, self._with_wall_model(resolved, u, stress), share=0)
        added = self._closure_force(u, stress)
        if self.grid.is_bounded:
            added = torch.stack(operators.seal(added.unbind(1), self.grid), 1)
        return self.flow.project(resolved) + hold_flux(self, added, share=0)

    def project(self, u: Tensor) -> Tensor:
        return u


FORMULATIONS: dict[str, type[LES | InconsistentLES]] = {
    "consistent": LES,
    "inconsistent": InconsistentLES,
}


def les_equation(
    flow: NavierStokes,
    closure: Callable[[Tensor], Tensor] | None,
    formulation: str = "consistent",
    wall_model: WallModel | None = None,
) -> Equation:
    """Without a closure or a wall model, the consistent formulation is the flow itself."""
    if closure is None and wall_model is None and formulation == "consistent":
        return flow
    force = _no_force if closure is None else closure
    return FORMULATIONS[formulation](flow, force, wall_model)
