"""Equations. Steppers, losses and training see only `force` and `project`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.constants import constant
from ncl.solver import checks, diagnostics, differentiable, operators
from ncl.solver.clock import Time, as_time, is_timed, takes_time
from ncl.solver.grid import Grid, check_grid
from ncl.solver.stencils import Terms


class Equation(Protocol):
    """`du/dt = project(force(u))`, where `project` is linear and idempotent.

    One whose force depends on the time has `is_timed = True`, and is called as `force(u, t)`.
    """

    def force(self, u: Tensor) -> Tensor: ...

    def project(self, u: Tensor) -> Tensor: ...


def is_equation(value: object) -> bool:
    return hasattr(value, "force") and hasattr(value, "project")


def checked_force(equation: Any, u: Tensor, t: Time = 0.0) -> Tensor:
    force = equation.force(u, t) if is_timed(equation) else equation.force(u)
    return checks.checked_result(force, u, "force of", equation)


def checked_projection(equation: Equation, u: Tensor) -> Tensor:
    return checks.checked_result(equation.project(u), u, "projection of", equation)


@dataclass(frozen=True)
class Kolmogorov:
    """The force `amplitude * sin(2 pi wavenumber y / L_y)` along x, and `-drag * u`."""

    amplitude: float = 5.0
    wavenumber: int = 4
    drag: float = 0.0
    # Filtered data may lie on a grid too coarse for the wave, where their own force aliases too.
    may_alias: bool = field(default=False, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        checks.check_coefficient("the amplitude of a Kolmogorov", self.amplitude)
        checks.check_coefficient("the drag of a Kolmogorov", self.drag)
        # A drag that is being learned may pass below zero.
        if not torch.is_tensor(self.drag) and self.drag < 0:
            raise InputError(f"the drag of a Kolmogorov must not be negative, not {self.drag}")
        if not checks.is_whole(self.wavenumber) or (self.drives and self.wavenumber < 1):
            raise InputError(
                "the wavenumber of a Kolmogorov counts the waves across the box, so it must be "
                f"a positive whole number, not {self.wavenumber!r}"
            )
        object.__setattr__(self, "wavenumber", int(self.wavenumber))

    def check_fits(self, grid: Grid) -> None:
        if self.drives and not self.may_alias and 2 * self.wavenumber > grid.shape[1]:
            raise InputError(
                f"the wavenumber of a Kolmogorov: {grid.shape[1]} cells along y cannot hold "
                f"{self.wavenumber} waves. Lower it, or raise the resolution."
            )

    @property
    def drives(self) -> bool:
        """Whether it is more than a drag, as it may become if its amplitude is learned."""
        return torch.is_tensor(self.amplitude) or self.amplitude != 0


@dataclass(frozen=True)
class PressureGradient:
    """A uniform `force` along x, which is minus the gradient of the mean pressure."""

    force: float

    def __post_init__(self) -> None:
        checks.check_number("the force of a PressureGradient", self.force)


@dataclass(frozen=True)
class ConstantFlux:
    """Whatever uniform force along x holds the mean velocity at `bulk_velocity`."""

    bulk_velocity: float

    def __post_init__(self) -> None:
        checks.check_number("the bulk velocity of a ConstantFlux", self.bulk_velocity)


BuiltInForcing: TypeAlias = Kolmogorov | PressureGradient | ConstantFlux


def _forcing_profile(grid: Grid, forcing: BuiltInForcing | None) -> np.ndarray:
    rows = grid.shape[1]
    values = np.full(rows, float(forcing.force) if isinstance(forcing, PressureGradient) else 0.0)
    if isinstance(forcing, Kolmogorov):
        centres = np.arange(rows) + 0.5
        if grid.walls:
            centres = grid.centre_positions(1) / grid.spacing[1]
        values = forcing.amplitude * np.sin(2 * np.pi * forcing.wavenumber * centres / rows)
    return values.reshape(1, 1, 1, rows, *[1] * (grid.dimension - 2))


def _with_bulk_velocity(u: Tensor, grid: Grid, wanted: float) -> Tensor:
    grid.check_velocity(u)
    missing = wanted - diagnostics.bulk_velocity(u, grid)
    return torch.cat([u[:, :1] + missing.view(-1, *[1] * (u.ndim - 1)), u[:, 1:]], 1)


def _fits(force: Tensor, u: Tensor) -> bool:
    sizes = zip(force.shape, u.shape, strict=False)
    return (
        force.ndim == u.ndim and force.shape[1] == u.shape[1] and all(m in (1, n) for m, n in sizes)
    )


@dataclass(frozen=True)
class NavierStokes:
    """Incompressible flow. `forcing` may be any function of `u` that gives a force on the faces.

    If it has a parameter `t`, it gets the time too, as a tensor that broadcasts against `u`.
    """

    grid: Grid
    viscosity: float
    forcing: BuiltInForcing | Callable[..., Tensor] | None = None

    def __post_init__(self) -> None:
        check_grid(self.grid)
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

    @cached_property
    def is_timed(self) -> bool:
        return callable(self.forcing) and takes_time(self.forcing)

    @property
    def terms(self) -> Terms:
        drag = self.forcing.drag if isinstance(self.forcing, Kolmogorov) else 0
        return Terms(self.grid, self.viscosity, drag)

    @property
    def has_tensors(self) -> bool:
        """Whether a coefficient may need a gradient, or change."""
        is_driven = isinstance(self.forcing, Kolmogorov) and torch.is_tensor(self.forcing.amplitude)
        return is_driven or not self.terms.are_constant

    def body_force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        """The forcing but for a drag. It broadcasts against `u`, or against its first component."""
        if callable(self.forcing):
            return self.applied_force(u, t)
        if isinstance(self.forcing, ConstantFlux) and self.grid.walls:
            # Every other term only moves momentum around.
            friction = diagnostics.wall_shear(u, self.grid) * (
                2 * self.viscosity / self.grid.lengths[1]
            )
            return friction.view(-1, *[1] * (u.ndim - 1))
        if isinstance(self.forcing, Kolmogorov) and self.has_tensors:
            unit = Kolmogorov(1, self.forcing.wavenumber)
            return self.forcing.amplitude * constant(_forcing_profile, self.grid, unit, like=u)
        return constant(_forcing_profile, self.grid, self.forcing, like=u)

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
        """Convection, diffusion and forcing, before projection."""
        self.grid.check_velocity(u)
        return differentiable.force(u, self.body_force(u, t), self.terms)

    def project(self, u: Tensor) -> Tensor:
        """The divergence-free part of `u`."""
        self.grid.check_velocity(u)
        return differentiable.project(u, self.grid)


def _check_les(flow: object, closure: object) -> None:
    if not is_equation(flow):
        raise InputError(f"flow must be an equation, such as a NavierStokes, not {flow!r}")
    if not callable(closure) or isinstance(closure, type):
        raise InputError(f"closure must be a function of u, or a module, not {closure!r}")
    own, grid = getattr(closure, "grid", None), getattr(flow, "grid", None)
    if isinstance(own, Grid) and isinstance(grid, Grid) and own.only_looks_like(grid):
        raise InputError(
            f"the closure {checks.name_of(closure)} was built on {own}, but the flow is on {grid}. "
            "Build or load the closure with this flow."
        )


def _closure_force(closure: Callable[[Tensor], Tensor], u: Tensor) -> Tensor:
    """What a closure gives, checked, in the dtype and on the device of `u`."""
    return checks.checked_result(closure(u), u, "closure", closure).to(u)


@dataclass(frozen=True)
class LES:
    """`dv/dt = P(F(v) + m(v))`: the closure `m` acts inside the projection."""

    flow: NavierStokes
    closure: Callable[[Tensor], Tensor]

    def __post_init__(self) -> None:
        _check_les(self.flow, self.closure)

    def added_force(self, u: Tensor) -> Tensor:
        return _balanced(self, _closure_force(self.closure, u))

    @property
    def is_timed(self) -> bool:
        return is_timed(self.flow)

    def force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        return checked_force(self.flow, u, t) + self.added_force(u)

    def project(self, u: Tensor) -> Tensor:
        return self.flow.project(u)


@dataclass(frozen=True)
class InconsistentLES:
    """`dv/dt = P F(v) + m(v)`: the closure may add divergence."""

    flow: NavierStokes
    closure: Callable[[Tensor], Tensor]

    @property
    def is_timed(self) -> bool:
        return is_timed(self.flow)

    def force(self, u: Tensor, t: Time = 0.0) -> Tensor:
        resolved = self.flow.project(checked_force(self.flow, u, t))
        added = _closure_force(self.closure, u)
        if self.flow.grid.walls:
            added = torch.stack(operators.seal(added.unbind(1), self.flow.grid), 1)
        return resolved + _balanced(self, added)

    def project(self, u: Tensor) -> Tensor:
        return u


def _driven_at_constant_flux(equation: Equation) -> tuple[Grid, ConstantFlux] | None:
    if isinstance(equation, LES | InconsistentLES):
        return _driven_at_constant_flux(equation.flow)
    if isinstance(equation, NavierStokes) and isinstance(equation.forcing, ConstantFlux):
        return equation.grid, equation.forcing
    return None


def _balanced(equation: Equation, force: Tensor) -> Tensor:
    """A closure's force, less the part that a constant flux takes back."""
    driven = _driven_at_constant_flux(equation)
    return _with_bulk_velocity(force, driven[0], 0) if driven else force


def hold_flux(equation: Equation, u: Tensor) -> Tensor:
    """`u` with the bulk velocity that a `ConstantFlux` asks for; the force then keeps it."""
    driven = _driven_at_constant_flux(equation)
    return _with_bulk_velocity(u, driven[0], driven[1].bulk_velocity) if driven else u


FORMULATIONS: dict[str, Callable[[NavierStokes, Callable[[Tensor], Tensor]], Equation]] = {
    "consistent": LES,
    "inconsistent": InconsistentLES,
}
