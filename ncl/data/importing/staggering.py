"""Moves a field from where a file has it to the upper faces."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ncl.solver import operators
from ncl.solver.grid import Grid

AcrossRows = Callable[[Tensor, int | None], Tensor]
STAGGERINGS = {
    "upper": "on the upper faces",
    "lower": "on the lower faces",
    "centres": "at the cell centres",
    "averaged": "averaged from the faces to the cell centres",
    "nodes": "at the nodes, from 0",
    "corners": "at the upper corners",
}
COLLOCATED = {"nodes": 0.0, "centres": 0.5, "averaged": 0.5, "corners": 1.0}


def _phases(grid: Grid) -> list[Tensor]:
    """Per axis, the angle by which each wave of `rfftn` turns over one cell; 0 between walls."""
    last = grid.dimension - 1
    lines = [
        (torch.fft.rfftfreq if axis == last else torch.fft.fftfreq)(n, dtype=torch.float64)
        * grid.is_periodic(axis)
        for axis, n in enumerate(grid.shape)
    ]
    return [2 * math.pi * line.reshape(-1, *[1] * (last - a)) for a, line in enumerate(lines)]


def _moved(field: Tensor, grid: Grid, cells: list[float], gain: Tensor) -> Tensor:
    """Sample `cells` further along each axis. The shortest wave has no phase, and is dropped."""
    waves = torch.fft.rfftn(field.double()) * gain
    for phase, distance in zip(_phases(grid), cells, strict=True):
        waves *= torch.exp(1j * phase * distance) * (phase.abs() < math.pi * (1 - 1e-9))
    return torch.fft.irfftn(waves, s=grid.shape)


def _from_collocated(u: Tensor, grid: Grid, staggering: str, across_rows: AcrossRows) -> Tensor:
    phases, components = _phases(grid), []
    for normal in grid.axes:
        cells = [(1 if axis == normal else 0.5) - COLLOCATED[staggering] for axis in grid.axes]
        if staggering == "averaged":
            gain = 1 / torch.cos(phases[normal] / 2)
        else:
            gain = torch.ones(())
            for axis in set(grid.axes) - {normal}:
                gain = gain * torch.sinc(phases[axis] / (2 * math.pi))
        components.append(_moved(across_rows(u[0, normal], normal), grid, cells, gain))
    return torch.stack(components)[None].to(u.dtype)


def velocity_on_faces(u: Tensor, grid: Grid, staggering: str, across_rows: AcrossRows) -> Tensor:
    """Collocated values become face averages, which keep a field divergence-free.

    Those are exact along a periodic axis. Along any other, `across_rows(field, component)`
    gives them.
    """
    if staggering == "lower":
        u = torch.stack([operators.shift(u[:, axis], axis, 1) for axis in grid.axes], 1)
    elif staggering in COLLOCATED:
        u = _from_collocated(u, grid, staggering, across_rows)
    return torch.stack(operators.seal(u.unbind(1), grid), 1)


def scalars_in_cells(
    fields: Tensor, grid: Grid, staggering: str, across_rows: AcrossRows
) -> Tensor:
    """Point values become means over the cells. Those of a staggered solver stay as they are."""
    if staggering not in COLLOCATED or staggering == "averaged":
        return fields[None]
    cells, gain = [0.5 - COLLOCATED[staggering]] * grid.dimension, torch.ones(())
    for phase in _phases(grid):
        gain = gain * torch.sinc(phase / (2 * math.pi))
    means = [_moved(across_rows(field, None), grid, cells, gain) for field in fields]
    return torch.stack(means)[None].to(fields.dtype)


def velocity_from_vorticity(vorticity: Tensor, grid: Grid, staggering: str) -> Tensor:
    """Differences of the stream function on the corners. The mean flow is lost."""
    squares = operators.total(
        (p / h) ** 2 for p, h in zip(_phases(grid), grid.spacing, strict=True)
    )
    squares[0, 0] = math.inf
    stream = _moved(vorticity[0, 0], grid, [1 - COLLOCATED[staggering]] * 2, 1 / squares)[None]
    u = [operators.slope_down(stream, 1, grid), -operators.slope_down(stream, 0, grid)]
    return torch.stack(u, 1).to(vorticity.dtype)
