"""A user's loss, metric or filter, as the function that a stage calls."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from ncl.config.parts import Part
from ncl.errors import InputError
from ncl.parts.loading import load
from ncl.solver.equations import NavierStokes
from ncl.solver.filters import FILTERS
from ncl.solver.grid import Grid


def check_tensor(value: Any, shape: Sequence[int]) -> Tensor:
    if not isinstance(value, Tensor) or value.shape != tuple(shape) or value.is_complex():
        found = type(value).__name__
        if isinstance(value, Tensor):
            found = f"{value.dtype} of shape {tuple(value.shape)}"
        wanted = f"a real tensor of shape {tuple(shape)}" if shape else "a real scalar tensor"
        raise InputError(f"it must return {wanted}, not {found}.")
    if not value.isfinite().all():
        raise InputError("it returns values that are not finite.")
    return value


def own_function(part: Part) -> Callable[..., Any]:
    return partial(load(part, {}), **part.options)


def own_loss(part: Part | None, flow: NavierStokes) -> Callable[[Tensor, Tensor], Tensor] | None:
    if part is None:
        return None
    loss = own_function(part)
    return lambda predicted, target: loss(predicted, target, flow)


def coarsening(
    name: str, part: Part | None, fine: Grid, shape: Sequence[int]
) -> Callable[[Tensor], Tensor]:
    """The built-in filter of this name, unless there is a part."""
    if part is None:
        return lambda u: FILTERS[name](u, shape, fine)
    apply = own_function(part)
    return lambda u: apply(u, fine, tuple(shape)).to(u)
