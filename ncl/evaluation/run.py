"""The one loop of every run that needs no gradient, and the one test of whether it has blown up."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.kernels import shared_weights
from ncl.kernels.compiler.rehearsal import rehearse
from ncl.kernels.graphs import Graphed, upload
from ncl.solver.diagnostics import energy, norm
from ncl.solver.equations import Equation
from ncl.solver.grid import Grid, scalars_of
from ncl.solver.steppers import Stepper
from ncl.solver.stepping import advance, kind_of

# An equation together with its time stepping. It yields the field at each time, the first included.
Stepped: TypeAlias = Callable[[Tensor, np.ndarray], Iterator[Tensor]]
# A look at the energies waits for the GPU, so a watch takes one only at every so many times.
_LOOK_EVERY = 25
# A state that is all NaN stays so, and needs no more steps.
_ASK_IF_LOST_EVERY = 64


@torch.no_grad()
def run(
    equation: Stepped,
    start: Tensor,
    times: np.ndarray,
    observers: Sequence[Callable[[int, Tensor], bool | None]],
) -> Tensor:
    """Shows each observer the index of each time and the field then, and returns the last field.

    An observer ends the run by returning True. It must copy a field that it keeps, since the next
    step may overwrite it.
    """
    for index, v in enumerate(equation(start, times)):
        if any(observe(index, v) for observe in observers):
            break
    return v


def stepped_by_member(equation: Equation, substeps: int, device: torch.device) -> Stepped:
    """Each member of a batch may have its own times. On a GPU, each interval is one CUDA graph."""

    def over_interval(v: Tensor, span: Tensor, t: Tensor) -> Tensor:
        with shared_weights():
            return advance(equation, v, span / substeps, substeps, t=t)

    interval = Graphed(over_interval, device)

    def fields(v: Tensor, times: np.ndarray) -> Iterator[Tensor]:
        yield v
        spans, starts = torch.from_numpy(np.diff(times)).to(v.dtype), torch.tensor(times[..., :-1])
        by_time = (
            upload(each.expand(len(v), -1).T.contiguous(), device) for each in (spans, starts)
        )
        for index, (span, t) in enumerate(zip(*by_time, strict=True)):
            if not index:
                rehearse(partial(interval, v, span, t), device, ("by member", kind_of(equation, v)))
            elif index % _ASK_IF_LOST_EVERY == 0 and v.isnan().all():
                yield from repeat(v, spans.shape[-1] - index)
                return
            v = interval(v, span, t)
            yield v

    return fields


def stepped_together(
    make_stepper: Callable[[Tensor], Stepper],
    substeps: int | np.ndarray,
    field_of: Callable[[Any], Tensor] = attrgetter("u"),
    *,
    start_times: np.ndarray | float,
) -> Stepped:
    """The whole batch shares its intervals, and each member may start at a time of its own.

    `substeps` may give a number for each interval.
    """

    def fields(start: Tensor, times: np.ndarray) -> Iterator[Tensor]:
        stepper = make_stepper(start)
        stepper.clock.start_at(torch.tensor(start_times, dtype=torch.float64).reshape(-1))
        yield field_of(stepper)
        for span, steps in np.broadcast(np.diff(times), substeps):
            stepper.advance(float(span / steps), int(steps))
            yield field_of(stepper)

    return fields


def watched_energy(v: Tensor, grid: Grid) -> Tensor:
    """Gives the kinetic energy, or NaN once a scalar has blown up, even a passive one."""
    if not (fields := scalars_of(v)).numel():
        return energy(v, grid)
    return energy(v, grid) + 0 * norm(fields)


class BlowUpWatch:
    """An observer that records each member's energy, and ends the run once one is not finite."""

    def __init__(self, grid: Grid, start: Tensor, times: np.ndarray) -> None:
        self.grid = grid
        self.energies = start.new_full((len(start), len(times)), torch.nan)

    def __call__(self, index: int, v: Tensor) -> bool:
        self.energies[:, index] = watched_energy(v, self.grid)
        return (index - 1) % _LOOK_EVERY == 0 and not self.energies[:, index].isfinite().all()
