"""A training's own loss on validation data, where the plain error would miss what it teaches."""

from collections.abc import Callable
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation.forecast import Forecaster, batch_limit
from ncl.evaluation.metrics import blocks
from ncl.evaluation.snapshots import Snapshots
from ncl.learning.losses import Comparison


@torch.no_grad()
def snapshot_loss(loss: Callable[..., Tensor], data: Snapshots, snapshots: np.ndarray) -> float:
    """The mean of `loss(u, commutator)` over the snapshots."""
    total = sum(
        len(block) * loss(data.on_device("u", block), data.on_device("commutator", block))
        for block in blocks(data, snapshots)
    )
    return float(total / len(snapshots))


@torch.no_grad()
def window_loss(compare: Comparison, forecaster: Forecaster, windows: np.ndarray) -> float:
    """The mean of `compare(forecast, data)` over the times after each window's start."""
    size = batch_limit(forecaster.data)
    total = sum(
        len(v) * compare(v, u)
        for first in range(0, len(windows), size)
        for v, u in islice(forecaster.states(windows[first : first + size]), 1, None)
    )
    return float(total / windows[:, 1:].size)
