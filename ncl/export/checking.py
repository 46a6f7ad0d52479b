"""Compares an exported closure with the closure itself, on ordinary and on extreme fields."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.solver.grid import Grid

Closure: TypeAlias = Callable[[Tensor], Tensor]
TOLERANCE = 1e-4
# A file rounds in its own way at every operation, and so errs by more than one rounding does.
_ROUNDINGS = 10


class Agreement(NamedTuple):
    """The relative `gap` on ordinary fields, and the fields on which the closure is not finite."""

    gap: float
    undefined: list[str]


def _extreme_fields(u: Tensor, grid: Grid) -> dict[str, Tensor]:
    """Fields made from the ordinary one `u`, on which guards against 0 / 0 and overflow act."""
    partly_still, uniform = torch.zeros_like(u), torch.zeros_like(u)
    middle = (slice(None), slice(None), *(slice(n // 3, 2 * n // 3 + 1) for n in grid.shape))
    partly_still[middle] = u[middle]
    for axis in filter(grid.is_periodic, grid.axes):
        uniform[:, axis] = u[:, axis].abs().max()
    return {
        "still fluid": torch.zeros_like(u),
        "partly still fluid": partly_still,
        "a uniform flow": uniform,
        "a flow with divergence": torch.cat([2 * u[:, :1], u[:, 1:]], 1),
        **{f"a tiny field (times {scale:.0e})": scale * u for scale in (1e-3, 1e-5, 1e-20)},
        **{f"a huge field (times {scale:.0e})": scale * u for scale in (1e3, 1e6)},
    }


def _force(closure: Closure, u: Tensor) -> Tensor:
    """The force in float64, whose norms cannot overflow. A singular matrix makes it NaN."""
    try:
        return closure(u.clone()).double()
    except torch.linalg.LinAlgError:
        return torch.full_like(u, torch.nan).double()


def _gap(found: Tensor, truth: Tensor, field: str, round_off: float) -> float:
    if found.shape != truth.shape:
        raise InputError(f"on {field}, its result has another shape than the closure's")
    if not found.isfinite().all():
        raise InputError(f"on {field}, its result is not finite, and the closure's is")
    error, size = float((found - truth).norm()), float(truth.norm())
    if not error <= TOLERANCE * size + round_off:
        raise InputError(f"on {field}, its result is off by {error:.2g} in a force of {size:.2g}")
    return error / size if size else 0


def _round_off(closure: Closure, nudged: Tensor, truth: Tensor) -> float:
    return _ROUNDINGS * float((_force(closure, nudged) - truth).nan_to_num(0, 0, 0).norm())


def compare(exported: Closure, closure: Closure, fields: Tensor, grid: Grid) -> Agreement:
    """Refuses a file that differs on the batch of ordinary `fields`, or on any extreme field.

    Where terms cancel, a force may be all round-off. So the file may also differ by a few times
    the closure's own response to a change in the last digits of that field or an ordinary one.
    """
    truth = _force(closure, fields)
    if not truth.isfinite().all():
        raise InputError("the closure itself is not finite on ordinary fields")
    if torch.dist(_force(closure, fields), truth) > TOLERANCE * truth.norm():
        raise InputError("the closure gives two answers for one field")
    last_digit = torch.finfo(fields.dtype).eps * fields.roll(1, 0)
    round_off = _round_off(closure, fields + last_digit, truth)
    gap = _gap(_force(exported, fields), truth, "ordinary fields", round_off)
    ordinary, undefined = fields[:1], []
    for name, u in _extreme_fields(ordinary, grid).items():
        truth = _force(closure, u)
        if not truth.isfinite().all():
            undefined.append(name)
            continue
        scale = (_ROUNDINGS * u.abs().max() / ordinary.abs().max()).clamp_min(1)
        round_off = _round_off(closure, u + scale * last_digit[:1], truth)
        _gap(_force(exported, u), truth, name, round_off)
    return Agreement(gap, undefined)
