"""Wray's method in low-storage form: one stencil kernel and one Poisson solve per stage."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ncl.kernels.compiler.backends import path_name, run
from ncl.kernels.graphs import Graphed
from ncl.kernels.poisson.recursive import RecursivePoisson
from ncl.kernels.poisson.transforms import RealTransform
from ncl.solver import diagnostics, differentiable, stencils
from ncl.solver.clock import Clock, Time, later
from ncl.solver.equations import LES, ConstantFlux, NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.poisson import decay_rates, solve_poisson, sweep_rows

# The shares of a step at which the second and the third stage take their forces.
_LATER_TIMES = (8 / 15, 2 / 3)


def _solver_between_walls(grid: Grid, source: Tensor) -> Callable[[Tensor, Tensor], object]:
    transform = RealTransform(source.transpose(2, 3), grid.dimension - 1)

    def solve(source: Tensor, pressure: Tensor) -> None:
        with torch.cuda.device_of(source):
            transform.forward(source.transpose(2, 3))
            sweep_rows(transform.modes, grid)
            transform.inverse(pressure.transpose(2, 3))

    return solve


def _poisson_solver(grid: Grid, source: Tensor) -> Callable[[Tensor, Tensor], object]:
    """A function that writes the solution for its first argument into its second."""
    if grid.walls:
        return _solver_between_walls(grid, source)
    if path_name(source) == "c":
        return RecursivePoisson(source, grid.spacing[0], decay_rates(grid))
    from ncl.kernels.poisson.tridiagonal import TridiagonalPoisson, chunk_sizes

    if chunk_sizes(grid.shape[0]):
        return TridiagonalPoisson(source, grid.spacing[0], decay_rates, grid)
    return lambda source, pressure: pressure.copy_(solve_poisson(source, grid))


def _flow_of(equation: NavierStokes | LES) -> NavierStokes:
    return equation.flow if isinstance(equation, LES) else equation


def _pushes(equation: NavierStokes | LES, u: Tensor, t: Time) -> list[Tensor]:
    """The forces that a stage's kernel takes as fields."""
    if not isinstance(equation, LES):
        return [equation.body_force(u, t)]
    return [equation.flow.body_force(u, t), equation.added_force(u)]


def fused_step(equation: NavierStokes | LES, u: Tensor, dt: Tensor, t: Time) -> Tensor:
    """One step that autograd can follow, though not to `dt`."""
    terms = _flow_of(equation).terms
    u, base = differentiable.stage(terms, stencils.WRAY_FIRST, u, dt, u, _pushes(equation, u, t))
    for weight, share in zip(stencils.WRAY_LATER, _LATER_TIMES, strict=True):
        pushes = _pushes(equation, u, later(t, dt, share, equation, u))
        [u] = differentiable.stage(terms, (weight,), u, dt, base, pushes)
    return u


class _Workspace:
    """Three velocities and three scalars: all the memory that stepping needs.

    Between stages a state still lacks its pressure correction; the next stage applies it
    as it reads. A step leaves the state in the other of two buffers. A forcing that is a function
    must see the corrected state, which takes a fourth velocity, and so must a closure.
    """

    def __init__(self, equation: NavierStokes | LES, u: Tensor, clock: Clock) -> None:
        self.equation, self.clock = equation, clock
        self.flow = flow = _flow_of(equation)
        self.terms = flow.terms
        self.projected = torch.empty_like(u) if callable(flow.forcing) else None
        self.states, self.base = (u, torch.empty_like(u)), torch.empty_like(u)
        self.source, self.pressure = (u.new_empty(len(u), 1, *u.shape[2:]) for _ in range(2))
        self.solve = _poisson_solver(flow.grid, self.source)
        # On the device, so that a captured step follows a changing time step.
        self.stage_steps = [u.new_empty([1] * u.ndim) for _ in range(3)]

    def step(self, parity: int) -> None:
        here, there = self.states[parity], self.states[1 - parity]
        first, second, third = self.stage_steps
        self._stage(stencils.first_stage, here, [first], [there, self.base])
        self.clock.forward(_LATER_TIMES[0])
        self._stage(stencils.later_stage, there, [second, self.base], [here])
        self.clock.forward(_LATER_TIMES[1] - _LATER_TIMES[0])
        self._stage(stencils.later_stage, here, [third, self.base], [there])
        self.clock.forward(1 - _LATER_TIMES[1])

    def _stage(
        self, stencil: Callable[..., object], state: Tensor, inputs: list[Tensor], out: list[Tensor]
    ) -> None:
        fields = (state, self.pressure, *inputs, *self.pushes(state))
        run(stencil, self.terms, *fields, out=[*out, self.source])
        self.solve(self.source, self.pressure)

    def pushes(self, state: Tensor) -> list[Tensor]:
        if isinstance(self.equation, LES):
            # In memory of its own, since a closure may keep its input.
            [state] = run(stencils.correct, self.terms.grid, state, self.pressure)
        elif self.projected is not None:
            state = self.correct(state, out=self.projected)
        return _pushes(self.equation, state, self.clock.now)

    def correct(self, state: Tensor, out: Tensor) -> Tensor:
        return run(stencils.correct, self.terms.grid, state, self.pressure, out=[out])[0]


@torch.no_grad()
def _repeats(equation: NavierStokes | LES, u: Tensor) -> bool:
    """False of a force that counts its calls or draws random numbers: a graph could freeze it."""
    if isinstance(equation, LES):
        force = equation.force
    elif callable(equation.forcing):
        force = equation.applied_force
    else:
        return True
    # A copy, since the steps overwrite `u`, and a force may keep its input.
    u = u.clone()
    first = force(u).clone()
    return bool(torch.dist(first, force(u)) <= 10 * torch.finfo(u.dtype).eps * first.norm())


class FusedStepper:
    """Steps `u` in place, under CUDA graphs on a GPU."""

    def __init__(self, equation: NavierStokes | LES, u: Tensor, t: Time = 0.0) -> None:
        self.u, self.clock = u, Clock(equation, u, t)
        # Apart from the graphs that refer to it, so that no cycle keeps its memory alive.
        self._work = _Workspace(equation, u, self.clock)
        replay = (
            u.is_cuda and not torch.cuda.is_current_stream_capturing() and _repeats(equation, u)
        )
        self._steps = [Graphed(partial(self._work.step, k), u.device, replay) for k in (0, 1)]

    @torch.no_grad()
    def advance(self, dt: float, steps: int) -> None:
        work = self._work
        for held, weight in zip(work.stage_steps, (1, *stencils.WRAY_LATER), strict=True):
            held.fill_(weight * dt)
        self.clock.set_step(dt)
        if steps and isinstance(work.flow.forcing, ConstantFlux):
            missing = work.flow.forcing.bulk_velocity - diagnostics.bulk_velocity(
                self.u, work.flow.grid
            )
            self.u[:, 0] += missing.view(-1, *[1] * work.flow.grid.dimension)
        work.pressure.zero_()
        for index in range(steps):
            self._steps[index % 2]()
        work.correct(work.states[steps % 2], out=self.u)

    @torch.no_grad()
    def tendency(self) -> Tensor:
        work = self._work
        work.pressure.zero_()
        run(stencils.force, work.terms, self.u, *work.pushes(self.u), out=[work.base])
        run(stencils.divergence, work.terms.grid, work.base, out=[work.source])
        work.solve(work.source, work.pressure)
        return work.correct(work.base, out=work.states[1])
