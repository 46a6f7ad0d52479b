"""Refuses bad arguments of the library by name. No check waits for a GPU."""

import inspect
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.constants import is_tracing


def described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} of shape {tuple(value.shape)}"
    return type(value).__name__


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def is_whole(value: Any) -> bool:
    """Whether this is a number without a fraction, of whatever type."""
    try:
        return bool(value == int(value))
    except (TypeError, ValueError, OverflowError):
        return False


def cell_counts(shape: Any) -> tuple[int, ...]:
    is_list = isinstance(shape, Sequence) or getattr(shape, "ndim", 0) == 1
    if not (is_list and len(shape) in (2, 3) and all(is_whole(n) and n >= 1 for n in shape)):
        raise InputError(f"shape must be two or three positive whole numbers, not {shape!r}")
    return tuple(int(n) for n in shape)


def check_number(name: str, value: object) -> None:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}")


def number(name: str, value: Any) -> float:
    check_number(name, value)
    return float(value)


def numbers(name: str, values: Any) -> tuple[float, ...]:
    listed = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(listed, Sequence) or isinstance(listed, str):
        raise InputError(f"{name} must be a list of numbers, not {values!r}")
    return tuple(number(f"each entry of {name}", value) for value in listed)


def check_values(name: str, values: Tensor) -> None:
    """Values on a GPU are not read, since that would wait for it and rule out a CUDA graph."""
    if values.is_complex():
        raise InputError(f"{name} must be real, not {values.dtype}")
    if values.is_cpu and not is_tracing() and not values.isfinite().all():
        raise InputError(f"{name} must be finite, not {values.detach()}")


def check_coefficient(name: str, value: object) -> None:
    """A coefficient is a number or, to be learned, a tensor that holds one."""
    if not isinstance(value, Tensor):
        check_number(name, value)
    elif value.shape not in ((), (1,)):
        raise InputError(
            f"{name} must be a number or a tensor with no axes, not {described(value)}"
        )
    else:
        check_values(name, value)


def check_floating(name: str, field: object) -> None:
    if not isinstance(field, Tensor):
        raise InputError(f"{name} must be a torch tensor, not {described(field)}")
    if not field.is_floating_point():
        raise InputError(f"{name} must hold floating-point numbers, not {field.dtype}")


def check_state(u: object) -> None:
    """The state of an equation of the user's own may have any shape, and be complex."""
    if not (isinstance(u, Tensor) and (u.is_floating_point() or u.is_complex())):
        raise InputError(f"u must be a tensor of floating-point numbers, not {described(u)}")


def check_dtype(dtype: object) -> None:
    if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise InputError(f"dtype must be torch.float32 or torch.float64, not {dtype!r}")


def seeded(seed: int | Sequence[int]) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed must be an integer that is not negative, not {seed!r}") from None


def checked_result(result: object, u: Tensor, role: str, function: object) -> Tensor:
    """What a user's function gives for `u`. Any other shape than that of `u` would broadcast."""
    if (
        isinstance(result, Tensor)
        and result.shape == u.shape
        and (result.is_floating_point() or (result.is_complex() and u.is_complex()))
    ):
        return result
    raise InputError(
        f"the {role} {name_of(function)} must return a tensor like u, {described(u)}, "
        f"not {described(result)}."
    )


def has_parameter(part: Any, name: str) -> bool:
    """Whether a function, or a module's `forward`, has a parameter of this name."""
    function = part.forward if isinstance(part, torch.nn.Module) else part
    try:
        return name in inspect.signature(function).parameters
    except ValueError:
        # Compiled functions, such as `torch.neg`, state no parameters.
        return False
