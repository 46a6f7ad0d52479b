"""Rollouts without gradients beside the data, for validation, fitting and evaluation."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ncl.data.snapshots import Snapshots
from ncl.evaluation.run import run, stepped_by_member
from ncl.solver.diagnostics import by_field, norm
from ncl.solver.equations import Equation
from ncl.solver.grid import Grid

Value = TypeVar("Value")
# Windows run together up to this many numbers per state, which bounds the memory.
BATCH_NUMBERS = 2**23


def batch_limit(data: Snapshots) -> int:
    return max(1, BATCH_NUMBERS // int(np.prod(data.field_shape)))


def field_errors(v: Tensor, u: Tensor, grid: Grid) -> Tensor:
    """Gives `|v - u| / |u|` as `(batch, field)`. A scalar's size is that of its variation."""
    pairs = zip(by_field(v - u, grid), by_field(u, grid, centred=True), strict=True)
    return torch.stack([norm(gap) / norm(truth) for gap, truth in pairs], 1)


def relative_error(v: Tensor, u: Tensor, grid: Grid) -> Tensor:
    """The velocity and each scalar count alike, whatever their units."""
    return field_errors(v, u, grid).mean(1)


def window_means(errors: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Averages `(window, time after the start)` errors, each weighted by the interval before it.

    The mean of a window that blew up is infinite.
    """
    gaps = np.broadcast_to(np.diff(times), errors.shape)
    means = np.average(np.where(gaps > 0, errors, 0), axis=1, weights=gaps)
    return np.where(np.isfinite(means), means, np.inf)


class Forecaster:
    """Runs an equation from the first snapshot of each window through the times of the others."""

    def __init__(self, equation: Equation, substeps: int, data: Snapshots) -> None:
        self.data, self.equation = data, stepped_by_member(equation, substeps, data.device)

    def compare(
        self, windows: np.ndarray, quantity: Callable[[Tensor, Tensor], Value]
    ) -> list[Value]:
        """Returns `quantity(forecast, data)` at each time after the windows' start."""
        data, values = self.data, []

        def observe(index: int, v: Tensor) -> None:
            if index:
                values.append(quantity(v, data.on_device("u", windows[:, index])))

        run(self.equation, data.on_device("u", windows[:, 0]), data.times[windows], [observe])
        return values

    def errors(self, windows: np.ndarray) -> np.ndarray:
        """Returns the `relative_error` as `(window, time after the start)`."""
        return np.asarray(self.errors_by_field(windows).mean(-1))

    def errors_by_field(
        self, windows: np.ndarray, tick: Callable[[], None] = lambda: None
    ) -> np.ndarray:
        """Returns them as `(window, time after the start, field)`, infinite after a blow-up."""

        def error(v: Tensor, u: Tensor) -> Tensor:
            tick()
            return field_errors(v, u, self.data.flow.grid)

        limit = batch_limit(self.data)
        batches = np.split(windows, range(limit, len(windows), limit))
        rows = [torch.stack(self.compare(batch, error), 1) for batch in batches]
        errors = torch.cat(rows).double().cpu().numpy()
        return np.where(np.isfinite(errors), errors, np.inf)
