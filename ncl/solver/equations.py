"""What an equation declares, and the Navier-Stokes equations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ncl import kernels
from ncl.errors import InputError
from ncl.kernels.constants import constant
from ncl.solver import (
    capacitance,
    checks,
    diagnostics,
    differentiable,
    limits,
    through_flow,
    transport,
    volumes,
)
from ncl.solver.clock import Time, as_time, is_timed, takes_time
from ncl.solver.forcings import BuiltInForcing, Drive, Kolmogorov
from ncl.solver.grid import Grid, check_grid
from ncl.solver.scalars import Scalar
from ncl.solver.stencils import Terms


class Equation(Protocol):
    """`du/dt = project(force(u))`, where `project` is linear and idempotent.

    An equation may declare more:

    - `is_timed = True`, to be called as `force(u, t)`;
    - `held_bulk_velocity` with its `grid`, to be held at that mean velocity along x;
    - `fused_form()`, to be stepped by the fused kernels;
    - `measure_speeds` and `stable_step`, so that a DNS can choose its steps.
    """

    def force(self, u: Tensor) -> Tensor: ...

    def project(self, u: Tensor) -> Tensor: ...


class FusedForm(NamedTuple):
    """A force as the fused kernels take it: their own `terms`, plus the fields `pushes(u, t)`."""

    terms: Terms
    pushes: Callable[[Tensor, Time], list[Tensor]]
    # Whether a function of `u` gives any of the pushes, and whether that is a closure.
    calls_a_function: bool
    has_closure: bool = False
    # A body's drag is known only with the pressure, so this bulk velocity is held after each stage.
    flux_past_body: float | None = None


def is_equation(value: object) -> bool:
    return hasattr(value, "force") and hasattr(value, "project")


def checked_force(equation: Any, u: Tensor, t: Time = 0.0) -> Tensor:
    force = equation.force(u, t) if is_timed(equation) else equation.force(u)
    return checks.checked_result(force, u, "force of", equation)


def checked_projection(equation: Equation, u: Tensor) -> Tensor:
    return checks.checked_result(equation.project(u), u, "projection of", equation)


def fused_form(equation: Equation, u: Tensor) -> FusedForm | None:
    """Returns the form that the equation's own class declares, if kernels can step `u`.

    An inherited form does not count, since a subclass may have changed the force.
    """
    declare = vars(type(equation)).get("fused_form")
    if not (declare and (form := declare(equation, u))):
        return None
    return form if kernels.available(u) else None


def hold_flux(equation: Any, u: Tensor, share: float = 1) -> Tensor:
    """Gives `u` that share of the equation's bulk velocity, if it declares one."""
    if getattr(equation, "held_bulk_velocity", None) is None:
        return u
    equation.grid.check_state(u)
    if equation.grid.body:
        wanted = share * equation.held_bulk_velocity
        return through_flow.with_bulk_velocity(u, equation.grid, wanted, is_force=not share)
    missing = share * equation.held_bulk_velocity - diagnostics.bulk_velocity(u, equation.grid)
    return torch.cat([u[:, :1] + missing.view(-1, *[1] * (u.ndim - 1)), u[:, 1:]], 1)


def _fits(force: Tensor, u: Tensor) -> bool:
    if force.ndim != u.ndim or force.shape[1] not in (u.ndim - 2, u.shape[1]):
        return False
    return all(m in (1, n) for m, n in zip(force[:, 0].shape, u[:, 0].shape, strict=True))


def _checked_scalars(scalars: Any, grid: Grid) -> tuple[Scalar, ...]:
    if not (isinstance(scalars, Sequence) and all(isinstance(s, Scalar) for s in scalars)):
        raise InputError(f'scalars must be a list such as [Scalar("T", 1e-3)], not {scalars!r}')
    names = [scalar.name for scalar in scalars]
    if len(set(names)) < len(names):
        raise InputError(f"each scalar needs a name of its own, unlike {', '.join(names)}")
    for scalar in scalars:
        scalar.check_fits(grid)
    return tuple(scalars)


def _checked_rotation(stated: Any, grid: Grid) -> tuple[float, ...]:
    rotation = (0.0, 0.0, 0.0) if stated is None else checks.numbers("rotation", stated)
    if len(rotation) != 3:
        raise InputError(f"rotation must be three numbers, about x, y and z, not {stated!r}")
    if grid.dimension == 2 and any(rotation[:2]):
        raise InputError(
            "rotation about x or y would turn a 2D flow out of its plane. Use a 3D grid, "
            "which may have one cell along z."
        )
    return rotation


@dataclass(frozen=True)
class NavierStokes:
    """The incompressible flow `du/dt = P(-div(u u) + viscosity * laplacian(u) + forcing)`.

    `P` projects onto divergence-free fields, which accounts for the pressure. `viscosity` is
    kinematic, in length² / time. To learn it, or the amplitude or drag of a `Kolmogorov`, make it a
    tensor with no axes. Steps are then slower.

    `forcing` is a built-in one, or any function or module that takes `u` and returns a force on the
    faces, in length / time². The force has the shape of `u`, but any axis other than the
    component's may have length 1. It must not change `u`. If it has a parameter `t`, it also gets
    the time of each stage, as a tensor that broadcasts against `u`.

    With `scalars`, a list of `Scalar`, the state `u` has one more component for each, after those
    of the velocity. A forcing or a closure gets that whole state. A forcing may return the
    velocity's components alone, or also a source for each scalar. `rotation` is the angular
    velocity about x, y and z, in 1 / time, and adds the force `-2 rotation x u`.
    """

    grid: Grid
    viscosity: float
    forcing: BuiltInForcing | Callable[..., Tensor] | None = None
    scalars: Sequence[Scalar] = ()
    rotation: Sequence[float] = (0, 0, 0)

    def __post_init__(self) -> None:
        check_grid(self.grid)
        object.__setattr__(self, "scalars", _checked_scalars(self.scalars, self.grid))
        object.__setattr__(self, "rotation", _checked_rotation(self.rotation, self.grid))
        checks.check_coefficient("viscosity", self.viscosity)
        if not 0 <= self.viscosity < math.inf:
            raise InputError(f"viscosity must be finite and not negative, not {self.viscosity}")
        if isinstance(self.forcing, Kolmogorov):
            self.forcing.check_fits(self.grid)
        known = self.forcing is None or isinstance(self.forcing, BuiltInForcing)
        if not (known or callable(self.forcing)) or isinstance(self.forcing, type):
            raise InputError(
                "forcing must be a function of u, or a built-in one such as Kolmogorov(5, 4), "
                f"not {self.forcing!r}"
            )
        if self.grid.body:
            capacitance.check_size(self.grid)
        if self.flux_past_body is not None:
            through_flow.check_passable(self.grid)

    @cached_property
    def is_timed(self) -> bool:
        return callable(self.forcing) and takes_time(self.forcing)

    @cached_property
    def drive(self) -> Drive:
        return Drive() if self.forcing is None or callable(self.forcing) else self.forcing.drive

    @property
    def held_bulk_velocity(self) -> float | None:
        return self.drive.bulk_velocity

    @property
    def flux_past_body(self) -> float | None:
        return self.held_bulk_velocity if self.grid.body else None

    @property
    def is_driven(self) -> bool:
        """Whether a forcing may push the flow along x."""
        drive = self.drive
        return bool(callable(self.forcing) or drive.mean or drive.amplitude or drive.bulk_velocity)

    @property
    def is_free_convection(self) -> bool:
        return not self.is_driven and any(scalar.buoyancy for scalar in self.scalars)

    @property
    def terms(self) -> Terms:
        scalars, rotation = tuple(self.scalars), tuple(self.rotation)
        return Terms(self.grid, self.viscosity, self.drive.drag, scalars, rotation)

    @property
    def state_shape(self) -> tuple[int, ...]:
        """The shape of one state, without the batch."""
        return self.grid.dimension + len(self.scalars), *self.grid.shape

    def check_state(self, u: Tensor) -> None:
        self.grid.check_state(u, len(self.scalars))

    def fused_form(self, u: Tensor) -> FusedForm | None:
        """There is none if a coefficient is a tensor, which may need a gradient, or change."""
        self.check_state(u)
        if torch.is_tensor(self.drive.amplitude) or not self.terms.are_constant:
            return None
        return FusedForm(
            self.terms,
            lambda u, t: [self.body_force(u, t)],
            calls_a_function=callable(self.forcing),
            flux_past_body=self.flux_past_body,
        )

    def body_force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        """The forcing but for a drag. It broadcasts against `u`, or against its first component."""
        if callable(self.forcing):
            return self.applied_force(u, t)
        grid, drive = self.grid, self.drive._replace(drag=0.0)
        is_balanced = drive.bulk_velocity is not None and not grid.body
        if is_balanced and (losses := self._losses_of_flux(u)):
            return sum(losses[1:], losses[0]).view(-1, *[1] * (u.ndim - 1))
        if torch.is_tensor(drive.amplitude):
            unit = drive._replace(amplitude=1.0)
            return drive.amplitude * constant(Drive.profile, unit, grid, like=u)
        return constant(Drive.profile, drive, grid, like=u)

    def _losses_of_flux(self, u: Tensor) -> list[Tensor]:
        """Gives the mean forces against x. Every other term only moves momentum around."""
        grid, losses = self.grid, []
        if grid.walls:
            losses.append(diagnostics.wall_shear(u, grid) * (2 * self.viscosity / grid.lengths[1]))
        for a, b, rate in transport.coriolis_pairs(self.rotation):
            # No mean flow passes between walls, whatever a state holds before its projection.
            if a == 0 and grid.is_periodic(b):
                losses.append(volumes.mean(u[:, b], grid) * -rate)
        return losses

    def applied_force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        """What a forcing function gives, checked, in the dtype and on the device of `u`."""
        assert callable(self.forcing)
        if self.is_timed:
            force = self.forcing(u, t=as_time(t, u).to(u.dtype).view(-1, *[1] * (u.ndim - 1)))
        else:
            force = self.forcing(u)
        if not (isinstance(force, Tensor) and _fits(force, u) and not force.is_complex()):
            name, found = checks.name_of(self.forcing), checks.described(force)
            raise InputError(
                f"the forcing {name} must return a real tensor of the shape of u, "
                f"{tuple(u.shape)}, not {found}. Any axis but the component's may have length 1."
            )
        return force.to(u)

    def force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        """Returns every term at the time `t` but the pressure's, in the shape of `u`."""
        self.check_state(u)
        force = differentiable.force(u, self.body_force(u, t), self.terms)
        return hold_flux(self, force, share=0) if self.grid.body else force

    def project(self, u: Tensor) -> Tensor:
        """Returns the divergence-free part of `u`. Scalars stay as they are."""
        self.check_state(u)
        return differentiable.project(u, self.grid)

    def measure_speeds(self, u: Tensor, t: Time = 0.0) -> Tensor:
        """Returns each axis's top speed, then any rate that limits the step and depends on `u`."""
        force = partial(self.applied_force, t=t) if callable(self.forcing) else None
        return limits.measure_speeds(u, self.grid, force, self.scalars)

    def stable_step(self, speeds: Sequence[float], cfl: float) -> float:
        """Returns the longest step, given what `measure_speeds` found."""
        damping = self.largest_diffusivity * limits.diffusion_rate(self.grid) + self.drive.drag
        convection = limits.crossing_rate(speeds, self.grid)
        waves = limits.wave_rate(self.scalars, self.rotation)
        return cfl / max(convection, damping, waves, self.drive.rate(self.grid.spacing[0]))

    @property
    def largest_diffusivity(self) -> float:
        return max([self.viscosity, *(scalar.diffusivity for scalar in self.scalars)])
