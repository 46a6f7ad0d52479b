"""Runs a flow through time with CFL-limited steps, without leaving a GPU idle."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.graphs import Readback
from ncl.solver import limits
from ncl.solver.equations import NavierStokes
from ncl.solver.les import LES
from ncl.solver.stepping import SCHEMES

log = logging.getLogger(__name__)
# Steps between two measurements of the top speed.
BLOCK = 32
# The Courant number at which no block survives.
_HOPELESS = 8
# How far a block that ends between that and the scheme's limit may lie from one with shorter steps.
_AGREEMENT = 0.01
# A smaller relative change in a speed says nothing of its trend.
_VISIBLE_CHANGE = 1e-3
# Far more than any acceleration needs. Without a bound, a singular flow would crawl on for ever.
_HALVINGS = 10
# A forcing may shorten the step by the second factor. From the first on, a block may hold one jump.
_REFINEMENT_AT_A_JUMP, _MOST_REFINEMENT = 16, 10**4
# A GPU keeps the start of a block if it has room for so many fields, since snapshots need some.
_ROOM = 8
_HOST = torch.device("cpu")


def check_bounded(size: float) -> None:
    if not size < 1e15:
        raise InputError("the DNS has blown up. Lower dns.cfl, or raise dns.resolution.")


class _Past(NamedTuple):
    """The last two blocks. A span of zero stands for a block that is no guide to the next."""

    older_speeds: Sequence[float] = ()
    older_span: float = 0
    last_span: float = 0
    last_unchecked_step: float = 0

    def forecast(self, speeds: Sequence[float], span: float) -> list[float]:
        """From those before the last block, the speeds after one of `span` that follows it.

        A fast fall counts as a fast rise, since it may hide one. The faster a change is, the more
        it may also speed up, as an instability does when its strongest mode takes over.
        """
        reach = (self.last_span + span) / self.older_span
        changes = (
            abs(math.log((new + 1e-300) / (old + 1e-300))) + _VISIBLE_CHANGE
            for new, old in zip(speeds, self.older_speeds, strict=True)
        )
        growths = (min(change * (1 + change) * reach, 100) for change in changes)
        return [speed * math.exp(growth) for speed, growth in zip(speeds, growths, strict=True)]


class Simulation:
    """Each block's step follows the speed measured one block earlier.

    That measurement has reached the host by the time it is needed, while the GPU works on the
    block in between. At the start, and while the speed changes fast, the host waits for each
    block instead, and repeats it with a shorter step if the flow has outrun it.
    `u` is a staggered velocity, or the `state` of an earlier simulation's stepper.
    """

    def __init__(
        self,
        flow: NavierStokes | LES,
        u: Tensor,
        cfl: float,
        earlier_speeds: list[float] | None = None,
        scheme: str = "staggered",
        t: float = 0.0,
    ) -> None:
        self.flow, self.cfl = flow, cfl
        self.stepper = SCHEMES[scheme](flow, u)
        self._set_time(t)
        now = self._measure()
        count, saved = len(now.get()), earlier_speeds or []
        earlier = Readback(torch.tensor(saved[:count], dtype=u.dtype)) if saved else now
        self._speeds = deque([earlier, now], maxlen=2)
        self._past = _Past(saved[count : 2 * count], *saved[2 * count :])

    @property
    def earlier_speeds(self) -> list[float]:
        """All that a resumed run needs beside the field: the speeds, then any that came before."""
        older_speeds, *times = self._past
        return [*self._speeds[0].get().tolist(), *older_speeds, *(times if older_speeds else ())]

    def advance(self, remaining: float, until: float | None = None) -> tuple[float, int]:
        """One block. Returns the time that remains, exactly zero at the end, and the steps.

        With `until`, the time at which none remains, a resumed run has the very same clock.
        """
        until = self.t + remaining if until is None else until
        remaining, steps = self._block(remaining)
        self._set_time(until - remaining)
        return remaining, steps

    def _set_time(self, t: float) -> None:
        self.t = t
        self.stepper.clock.set(t)

    def _return_to(self, start: Tensor) -> None:
        """Goes back to the start of the block."""
        self.stepper.state.copy_(start)
        self.stepper.clock.set(self.t)

    def _block(self, remaining: float) -> tuple[float, int]:
        speeds = self._speeds[0].get().tolist()
        check_bounded(sum(speeds))
        needed = math.ceil(remaining / self.stepper.stable_step(speeds, self.cfl))
        if self.flow.is_timed:
            needed = self._steps_for_the_forcing(remaining, needed)
        dt, steps = remaining / needed, min(needed, BLOCK)
        older_span, unchecked_step = self._past.last_span, 0.0
        if self._looks_safe(speeds, dt, steps) or self._is_past_mending():
            self._speeds.append(self._run(dt, steps))
            unchecked_step = dt
        else:
            start = self._copy(self._place_for_a_start)
            end = self._run(dt, steps)
            courant = self._courant(dt, end)
            if not (
                courant <= self.stepper.courant_limit
                or self._came_through(start, dt, steps, courant)
            ):
                return self._repeat(start, remaining, needed)
            self._speeds.append(end)
            if courant > self._alarm:
                older_span = 0
        self._past = _Past(speeds, older_span, dt * steps, unchecked_step)
        return remaining * (needed - steps) / needed, steps

    def _steps_for_the_forcing(self, remaining: float, fewest: int) -> int:
        """Adds steps until those of the next block follow the forcing's changes in time."""
        force, needed = partial(self.flow.applied_force, self.stepper.u), fewest
        while needed <= _MOST_REFINEMENT * fewest:
            excess = sorted(
                limits.forcing_excess(force, self.t, remaining / needed, min(needed, BLOCK))
            )
            worst = excess[-2] if needed >= _REFINEMENT_AT_A_JUMP * fewest else excess[-1]
            if worst <= 1:
                return needed
            needed = math.ceil(1.1 * worst * needed)
        raise InputError(
            f"the forcing changes too fast at t = {self.t:.6g}, even for a step that is "
            f"{_MOST_REFINEMENT:,} times shorter than the flow needs. Make it smooth in time."
        )

    def field_after(self, span: float) -> Tensor:
        while span:
            span, _ = self.advance(span)
        return self.stepper.u

    @property
    def _alarm(self) -> float:
        """The Courant number from which blocks are checked, which leaves room for surprises."""
        return (self.cfl + self.stepper.courant_limit) / 2

    def _looks_safe(self, speeds: list[float], dt: float, steps: int) -> bool:
        return self._past.older_span > 0 and dt <= self.stepper.stable_step(
            self._past.forecast(speeds, dt * steps), self._alarm
        )

    def _is_past_mending(self) -> bool:
        """Shorter steps would only hide what an unchecked block has spoilt."""
        return (
            self._courant(self._past.last_unchecked_step, self._speeds[1])
            > self.stepper.courant_limit
        )

    def _came_through(self, start: Tensor, dt: float, steps: int, courant: float) -> bool:
        """A short spell beyond the limit often does no harm, which shorter steps then confirm."""
        if courant > _HOPELESS:
            return False
        result, parts = self._copy(), math.ceil(courant / self.cfl)
        self._return_to(start)
        self.stepper.advance(dt / parts, steps * parts)
        finer = self._copy()
        self.stepper.state.copy_(result)
        return bool(torch.dist(result, finer) <= _AGREEMENT * finer.norm())

    def _repeat(self, start: Tensor, remaining: float, needed: int) -> tuple[float, int]:
        """Halve the step until a block ends within `cfl`, and go on from there as from a start."""
        for halvings in range(1, _HALVINGS + 1):
            needed *= 2
            dt, steps = remaining / needed, min(needed, BLOCK)
            self._return_to(start)
            end = self._run(dt, steps)
            if self._courant(dt, end) <= self.cfl:
                log.info("The flow outran its step, which is now %d times shorter.", 2**halvings)
                break
        else:
            check_bounded(math.inf)
        self._speeds.extend([end, end])
        self._past = _Past()
        return remaining * (needed - steps) / needed, steps

    def _run(self, dt: float, steps: int) -> Readback:
        self.stepper.advance(dt, steps)
        return self._measure()

    def _measure(self) -> Readback:
        return Readback(self.stepper.measure_speeds())

    @cached_property
    def _place_for_a_start(self) -> torch.device:
        """A copy to the host outlasts a block, but the largest grids leave no room on a GPU."""
        state = self.stepper.state
        if state.is_cuda and torch.cuda.mem_get_info(state.device)[0] < _ROOM * state.nbytes:
            return _HOST
        return state.device

    def _copy(self, place: torch.device = _HOST) -> Tensor:
        return self.stepper.state.to(place, copy=True)

    def _courant(self, dt: float, measured: Readback) -> float:
        speeds = measured.get().tolist()
        return dt / self.stepper.stable_step(speeds, 1) if sum(speeds) < 1e15 else math.inf
