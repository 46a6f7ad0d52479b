"""Wray's method in low-storage form: one stencil kernel and one Poisson solve per stage."""

from functools import partial

import torch
from torch import Tensor

from ncl.kernels.compiler.backends import Stencil, run
from ncl.kernels.graphs import Graphed
from ncl.solver import diagnostics, stencils, through_flow
from ncl.solver.clock import Clock, Time
from ncl.solver.equations import Equation, FusedForm
from ncl.solver.fused_poisson import poisson_solver
from ncl.solver.methods import WRAY_TIMES
from ncl.solver.steppers import StaggeredStepper, can_replay


class _Workspace:
    """Three states and three scalar fields: all the memory that stepping needs.

    Between stages a state still lacks its corrections, by the pressure and to a held flux past a
    body; the next stage applies them as it reads. A step leaves the state in the other of two
    buffers. A forcing that is a function must see the corrected state, which takes a fourth state,
    and so must a closure.
    """

    def __init__(self, form: FusedForm, u: Tensor, clock: Clock) -> None:
        self.form, self.terms, self.clock = form, form.terms, clock
        is_forced = form.calls_a_function and not form.has_closure
        self.projected = torch.empty_like(u) if is_forced else None
        self.states, self.base = (u, torch.empty_like(u)), torch.empty_like(u)
        self.source, self.pressure = (u.new_empty(len(u), 1, *u.shape[2:]) for _ in range(2))
        self.solve = poisson_solver(form.terms.grid, self.source)
        self.corrections = [self.pressure]
        if form.flux_past_body is not None:
            self.corrections.append(through_flow.lacking(u, self.terms.grid, 0).contiguous())
        # On the device, so that a captured step follows a changing time step.
        self.stage_steps = [u.new_empty([1] * u.ndim) for _ in range(3)]

    def step(self, parity: int) -> None:
        here, there = self.states[parity], self.states[1 - parity]
        first, second, third = self.stage_steps
        self._stage(stencils.first_stage, here, [first], [there, self.base])
        self.clock.forward(WRAY_TIMES[0])
        self._stage(stencils.later_stage, there, [second, self.base], [here])
        self.clock.forward(WRAY_TIMES[1] - WRAY_TIMES[0])
        self._stage(stencils.later_stage, here, [third, self.base], [there])
        self.clock.forward(1 - WRAY_TIMES[1])

    def _stage(
        self, stencil: Stencil, state: Tensor, inputs: list[Tensor], out: list[Tensor]
    ) -> None:
        fields, out = [state, *self.corrections], [*out, self.source]
        if self.form.calls_a_function:
            fields = [self.for_a_function(state)]
        pushes = self.form.pushes(fields[0], self.clock.now)
        setting = stencils.LowStorageStage(stencil, self.terms, len(fields) - 1)
        run(stencils.low_storage_stage, setting, *fields, *inputs, *pushes, out=out)
        self.solve(self.source, self.pressure)
        if (wanted := self.form.flux_past_body) is not None:
            self.corrections[1].copy_(through_flow.lacking(out[0], self.terms.grid, wanted))

    def for_a_function(self, state: Tensor) -> Tensor:
        """Gives the corrected state. A closure may keep its input, so it gets a new tensor."""
        out = torch.empty_like(state) if self.projected is None else self.projected
        return self.correct(state, out=out)

    def correct(self, state: Tensor, out: Tensor) -> Tensor:
        return run(stencils.correct, self.terms.grid, state, *self.corrections, out=[out])[0]

    def clear_corrections(self) -> None:
        for field in self.corrections:
            field.zero_()


def _all_pushes(form: FusedForm, u: Tensor) -> Tensor:
    """They differ in their shapes, since a forcing may leave out the scalars."""
    return torch.cat([push.flatten() for push in form.pushes(u, 0.0)])


class FusedStepper(StaggeredStepper):
    """Steps an equation's fused form in place, under CUDA graphs on a GPU."""

    def __init__(self, equation: Equation, form: FusedForm, u: Tensor, t: Time = 0.0) -> None:
        super().__init__(equation, u, t)
        # Apart from the graphs that refer to it, so that no cycle keeps its memory alive.
        self._work = _Workspace(form, u, self.clock)
        replay = not form.calls_a_function or can_replay(partial(_all_pushes, form), u)
        self._steps = [Graphed(partial(self._work.step, k), u.device, replay) for k in (0, 1)]

    @torch.no_grad()
    def advance(self, dt: float, steps: int) -> None:
        work = self._work
        for held, weight in zip(work.stage_steps, (1, *stencils.WRAY_LATER), strict=True):
            held.fill_(weight * dt)
        self.clock.set_step(dt)
        wanted = getattr(self.equation, "held_bulk_velocity", None)
        if steps and work.form.flux_past_body is not None:
            self.u[:, :2] += through_flow.lacking(self.u, work.terms.grid, work.form.flux_past_body)
        elif steps and wanted is not None:
            # In place, since the largest grids leave no room for another field.
            missing = wanted - diagnostics.bulk_velocity(self.u, work.terms.grid)
            self.u[:, 0] += missing.view(-1, *[1] * work.terms.grid.dimension)
        work.clear_corrections()
        for index in range(steps):
            self._steps[index % 2]()
        work.correct(work.states[steps % 2], out=self.u)

    @torch.no_grad()
    def tendency(self) -> Tensor:
        work = self._work
        work.clear_corrections()
        seen = work.for_a_function(self.u) if work.form.calls_a_function else self.u
        pushes = work.form.pushes(seen, self.clock.now)
        run(stencils.force, work.terms, self.u, *pushes, out=[work.base])
        if work.form.flux_past_body is not None:
            work.base[:, :2] += through_flow.lacking(work.base, work.terms.grid, 0, is_force=True)
        run(stencils.divergence, work.terms.grid, work.base, out=[work.source])
        work.solve(work.source, work.pressure)
        return work.correct(work.base, out=work.states[1])
