"""The snapshots of several trajectories under one index, on the device or streamed from disk."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.graphs import upload
from ncl.solver.equations import NavierStokes

Batch = TypeVar("Batch")
# The allocator reuses a block of this size. A larger one is mapped anew, which is slower.
_READ_BYTES = 2**24
# Stored times may be off by this share of an interval, as those saved in single precision are.
_TIME_SLACK = 1e-2


class TrajectorySource(Protocol):
    """One trajectory, wherever it is kept."""

    times: np.ndarray

    @property
    def flow(self) -> NavierStokes: ...

    def __len__(self) -> int: ...

    def __contains__(self, variable: str) -> bool: ...

    def read(self, variable: str, snapshots: slice | np.ndarray) -> np.ndarray: ...


def spread(candidates: np.ndarray, count: int) -> np.ndarray:
    """Returns up to `count` of the candidates at even distances, starting with the first."""
    places = np.linspace(0, len(candidates) - 1, min(count, len(candidates)))
    return candidates[places.round().astype(int)]


class Snapshots:
    """Holds those of `variables` that it has on the device if they fit in `budget` bytes.

    Otherwise it reads them on demand.
    """

    def __init__(
        self,
        trajectories: Sequence[TrajectorySource],
        variables: Sequence[str],
        device: torch.device,
        dtype: torch.dtype,
        budget: float,
    ) -> None:
        self.trajectories, self.device, self.dtype = trajectories, device, dtype
        self.flow = trajectories[0].flow
        self.times = np.concatenate([trajectory.times for trajectory in trajectories])
        self.ends = np.cumsum([len(trajectory) for trajectory in trajectories])
        self.firsts = self.ends - [len(trajectory) for trajectory in trajectories]
        self.field_shape = self.flow.state_shape
        self._field_bytes = int(np.prod(self.field_shape)) * dtype.itemsize
        variables = [name for name in variables if name in self]
        self.streamed = len(self) * len(variables) * self._field_bytes > budget
        self._held = {} if self.streamed else {name: self._load(name) for name in variables}

    def __len__(self) -> int:
        return len(self.times)

    def __contains__(self, variable: str) -> bool:
        return all(variable in trajectory for trajectory in self.trajectories)

    @property
    def mean_interval(self) -> float:
        return float(np.mean([np.diff(t.times).mean() for t in self.trajectories]))

    def _load(self, variable: str) -> Tensor:
        held = torch.empty(len(self), *self.field_shape, dtype=self.dtype, device=self.device)
        block = max(1, _READ_BYTES // self._field_bytes)
        for first, trajectory in zip(self.firsts, self.trajectories, strict=True):
            for start in range(0, len(trajectory), block):
                values = torch.from_numpy(trajectory.read(variable, slice(start, start + block)))
                held[first + start : first + start + len(values)] = values
        return held

    def take(self, variable: str, indices: np.ndarray) -> Tensor:
        """Returns `(*indices.shape, component, *grid)` fields, on the host if they are streamed."""
        if not self.streamed:
            return self._held[variable][upload(torch.tensor(indices), self.device)]
        wanted, places = np.unique(indices, return_inverse=True)
        owners = self.owners(wanted)
        parts = [
            self.trajectories[owner].read(variable, wanted[owners == owner] - self.firsts[owner])
            for owner in np.unique(owners)
        ]
        return torch.from_numpy(np.concatenate(parts)[places.reshape(indices.shape)]).to(self.dtype)

    def on_device(self, variable: str, indices: np.ndarray) -> Tensor:
        return upload(self.take(variable, indices), self.device)

    def intervals(self, windows: np.ndarray) -> Tensor:
        """Returns the time between the snapshots of each window, on the host."""
        return torch.from_numpy(np.diff(self.times[windows])).to(self.dtype)

    def owners(self, snapshots: np.ndarray) -> np.ndarray:
        """Returns the trajectory in which each snapshot lies."""
        return np.searchsorted(self.ends, snapshots, side="right")

    def trajectory_means(self, values: np.ndarray, snapshots: np.ndarray) -> list[float]:
        """Averages the values at each trajectory's snapshots, for those that have any."""
        owners = self.owners(snapshots)
        return [float(values[owners == owner].mean()) for owner in np.unique(owners)]

    def starts(self, span: int) -> np.ndarray:
        """Returns every snapshot that has `span` more after it in its own trajectory."""
        bounds = zip(self.firsts, self.ends, strict=True)
        return np.concatenate([np.arange(first, end - span) for first, end in bounds])

    def windows(self, count: int, length: int) -> np.ndarray:
        """Returns the indices of up to `count` windows of `length` intervals, evenly spread."""
        return spread(self.starts(length), count)[:, None] + np.arange(length + 1)

    def windows_lasting(
        self, span: float, count: int, starts_of: Callable[[int], np.ndarray] = np.arange
    ) -> np.ndarray:
        """Returns up to `count` windows of each trajectory. A shorter one repeats its last index.

        `starts_of` says where they may start, in a trajectory of so many snapshots.
        """
        bounds = []
        for first, times in zip(self.firsts, (t.times for t in self.trajectories), strict=True):
            gaps = np.diff(times)
            reach = times + span + _TIME_SLACK * gaps.min()
            lasts = np.searchsorted(times, reach) - 1
            whole = (lasts > np.arange(len(times))) & (reach < times[-1] + gaps[-1])
            if not whole.any():
                raise InputError(
                    f"a horizon of {span:g} does not fit the data. "
                    f"Use from {gaps.min():g} to {gaps.sum():g}."
                )
            allowed = np.intersect1d(np.flatnonzero(whole), starts_of(len(times)))
            chosen = spread(allowed, count)
            bounds += [(first + i, first + lasts[i]) for i in chosen]
        starts, ends = np.array(bounds).T[..., None]
        return np.minimum(starts + np.arange((ends - starts).max() + 1), ends)


class Prefetched(Generic[Batch]):
    """Prepares the next few batches on other threads while the current one is in use."""

    def __init__(self, batches: Callable[[int], Batch], ahead: int = 3) -> None:
        self._batches, self._ahead = batches, ahead
        self._pool = ThreadPoolExecutor(ahead)
        self._coming: dict[int, Future[Batch]] = {}

    def __call__(self, iteration: int) -> Batch:
        self._coming = {
            index: self._coming.get(index) or self._pool.submit(self._batches, index)
            for index in range(iteration, iteration + self._ahead + 1)
        }
        return self._coming[iteration].result()
