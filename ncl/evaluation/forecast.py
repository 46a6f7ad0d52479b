"""Rollouts without gradients beside the data, for validation, fitting and evaluation."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from ncl.evaluation.snapshots import Snapshots
from ncl.kernels.graphs import Graphed, upload
from ncl.solver.diagnostics import norm
from ncl.solver.equations import Equation
from ncl.solver.stepping import advance

# Windows run together up to this many numbers per state, which bounds the memory.
BATCH_NUMBERS = 2**23


def batch_limit(data: Snapshots) -> int:
    return max(1, BATCH_NUMBERS // int(np.prod(data.field_shape)))


class Forecaster:
    """Steps with Wray's method. On a GPU, each save interval is one CUDA graph."""

    def __init__(self, equation: Equation, substeps: int, data: Snapshots) -> None:
        self.data = data

        @torch.no_grad()
        def interval(v: Tensor, span: Tensor) -> Tensor:
            return advance(equation, v, span / substeps, substeps)

        self.interval = Graphed(interval, data.device)

    def states(self, windows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """The forecast and the data at each time of the windows, their start included."""
        v = self.data.on_device("u", windows[:, 0])
        yield v, v
        spans = upload(self.data.intervals(windows).T.contiguous(), self.data.device)
        for span, indices in zip(spans, windows.T[1:], strict=True):
            v = self.interval(v, span)
            yield v, self.data.on_device("u", indices)

    def errors(self, windows: np.ndarray, tick: Callable[[], None] = lambda: None) -> np.ndarray:
        """`|v - u| / |u|` as `(window, time after the start)`; infinite after a blow-up."""
        limit, grid, rows = batch_limit(self.data), self.data.flow.grid, []
        for start in range(0, len(windows), limit):
            columns = []
            for v, u in self.states(windows[start : start + limit]):
                columns.append(norm(v - u, grid) / norm(u, grid))
                tick()
            rows.append(torch.stack(columns[1:], 1))
        errors = torch.cat(rows).double().cpu().numpy()
        return np.where(np.isfinite(errors), errors, np.inf)
