"""Tables computed once in float64 and kept on the device that uses them."""

from collections.abc import Callable, Hashable

import numpy as np
import torch
from torch import Tensor

# Never evicted: a captured CUDA graph may still read any of them.
_TABLES: dict[Hashable, Tensor] = {}


def is_tracing() -> bool:
    """Whether tensors are stand-ins, under `torch.compile`, export or `torch.func`."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def constant(build: Callable[..., np.ndarray], *arguments: Hashable, like: Tensor) -> Tensor:
    """`build(*arguments)` on the device of `like`; real numbers also take its precision."""
    key = (build, arguments, like.dtype, like.device)
    if key in _TABLES:
        return _TABLES[key]
    values = build(*arguments)
    dtype = like.dtype if values.dtype.kind == "f" else None
    if is_tracing():
        return torch.tensor(values, dtype=dtype, device=like.device)
    with torch.inference_mode(False):
        _TABLES[key] = torch.tensor(values, dtype=dtype, device=like.device).contiguous()
    return _TABLES[key]
