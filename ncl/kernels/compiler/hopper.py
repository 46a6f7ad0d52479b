"""Tells whether a tensor lies on a Hopper card, for which the kernels are tuned."""

from functools import cache

import torch
from torch import Tensor


@cache
def _generation(device: torch.device) -> int:
    return torch.cuda.get_device_capability(device)[0]


def is_on_hopper(x: Tensor) -> bool:
    # AMD's gfx9 cards report a capability of 9 as well.
    return x.is_cuda and not torch.version.hip and _generation(x.device) == 9
