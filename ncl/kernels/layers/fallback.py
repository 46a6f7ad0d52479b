"""When layers run as kernels. Those are compiled for each size, so no probe can vouch for all."""

import logging
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import Tensor

from ncl.kernels.compiler.backends import TRITON_DTYPES, backend_name, path_name
from ncl.kernels.compiler.failures import tried_twice
from ncl.kernels.layers.precision import working_dtype

Result = TypeVar("Result")
log = logging.getLogger(__name__)
abandoned: set[str] = set()
_DTYPES = {
    "triton": TRITON_DTYPES,
    "c": (torch.float32, torch.bfloat16),
    "reference": (),
}


def has_kernels(x: Tensor) -> bool:
    return x.dtype in _DTYPES[path_name(x, TRITON_DTYPES)]


def launcher(layers: str, x: Tensor) -> Any:
    """The module that runs `convolution` or `bilinear` layers where `x` is."""
    ending = "launch" if backend_name(x) == "triton" else "cpu"
    return import_module(f"ncl.kernels.layers.{layers}_{ending}")


def is_fusable(x: Tensor, weights: Sequence[Tensor]) -> bool:
    return (
        has_kernels(x)
        and working_dtype(x) in _DTYPES[backend_name(x)]
        and x.dtype in (torch.float32, working_dtype(x))
        and all((w.dtype, w.device) == (torch.float32, x.device) for w in weights)
    )


def reference_gradients(
    reference: Callable[..., Tensor], inputs: Sequence[Any], needed: Sequence[bool], of: Tensor
) -> list[Tensor | None]:
    """A backward pass by plain torch, which can be differentiated in its turn."""
    higher_order = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases, so that a weight's earlier uses, which lie behind a field, are not counted here.
        inputs = [tensor if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        output = reference(*inputs)
    wanted = [tensor for tensor, need in zip(inputs, needed, strict=True) if need]
    found = iter(torch.autograd.grad(output, wanted, of, create_graph=higher_order))
    return [next(found) if need else None for need in needed]


def attempt(kind: str, launch: Callable[..., Result], *arguments: Any) -> Result | None:
    """The result of `launch`, or None if kernels of this kind cannot run here."""
    if kind in abandoned:
        return None
    try:
        return tried_twice(launch, *arguments)
    except (torch.OutOfMemoryError, OSError):
        # A full memory or disk may pass, and must not decide how a result is rounded.
        raise
    except Exception as error:  # Triton's compilers fail in many ways.
        abandoned.add(kind)
        log.warning("Running %s by the slower reference path: a kernel failed (%s).", kind, error)
        return None
