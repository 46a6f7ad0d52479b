"""Filters from a fine staggered grid to a coarse one whose cells it tiles."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.kernels.constants import constant
from ncl.solver import bodies, diagnostics, differentiable, through_flow
from ncl.solver.checks import cell_counts, check_floating
from ncl.solver.grid import SAME_FACE, Grid, scalars_of, velocity_of
from ncl.solver.operators import shift

Coarse: TypeAlias = Sequence[int] | Grid
# A smaller share of a cell is round-off.
_SLIVER = 1e-4


def _cells(shape: Coarse) -> tuple[int, ...]:
    return shape.shape if isinstance(shape, Grid) else cell_counts(shape)


def _ratios(u: Tensor, shape: Sequence[int]) -> list[int]:
    check_floating("a velocity", u)
    fine = tuple(u.shape[2:])
    if u.ndim < 4 or u.shape[1] < len(fine):
        raise InputError(f"a velocity has shape (batch, component, *grid), not {tuple(u.shape)}")
    if len(shape) != len(fine) or any(n % m for n, m in zip(fine, shape, strict=True)):
        raise InputError(f"the coarse grid {tuple(shape)} does not divide the fine grid {fine}")
    return [n // m for n, m in zip(fine, shape, strict=True)]


@cache
def _coarsened(grid: Grid, shape: tuple[int, ...]) -> Grid:
    return grid.coarsened(shape)


def _coarse_grid(u: Tensor, shape: Coarse, grid: Grid | None) -> Grid | None:
    """Only between walls does a filter need more than the shapes."""
    if grid is None:
        if isinstance(shape, Grid) and shape.is_bounded:
            raise InputError(
                "a filter between walls or around a solid needs the fine grid too: pass grid="
            )
        return None
    grid.check_state(u)
    coarse = shape if isinstance(shape, Grid) else _coarsened(grid, _cells(shape))
    if (coarse.lengths, coarse.walls) != (grid.lengths, grid.walls):
        raise InputError(f"the coarse {coarse} does not have the box and the walls of {grid}")
    return coarse if coarse.walls else None


def _shared_faces(fine: Grid, coarse: Grid) -> np.ndarray:
    """The index of each coarse face along y among the fine ones."""
    gaps = np.abs(coarse.face_positions(1)[:, None] - fine.face_positions(1))
    if (strays := gaps.min(1) > SAME_FACE * fine.lengths[1]).any():
        stray = coarse.face_positions(1)[strays.argmax()]
        raise InputError(f"the coarse face at y = {stray:g} is not a face of the fine grid")
    return gaps.argmin(1)


def _row_shares(fine: Grid, coarse: Grid, kind: str) -> np.ndarray:
    """The matrix that averages over the `cells`, over the `volumes` around faces, or on `faces`."""
    shared, y = _shared_faces(fine, coarse), fine.face_positions(1)
    if kind == "faces":
        return np.eye(fine.shape[1])[shared[1:] - 1]
    old, new = y, y[shared]
    if kind == "volumes":
        old, new = (np.append((ends[1:] + ends[:-1]) / 2, y[-1]) for ends in (old, new))
    overlaps = np.minimum.outer(new[1:], old[1:]) - np.maximum.outer(new[:-1], old[:-1])
    shares = overlaps.clip(min=0) / np.diff(new)[:, None]
    if kind == "volumes":
        shares[-1] = 0
    return shares


def _row_sources(fine: Grid, coarse: Grid, kind: str) -> np.ndarray:
    """Equally many fine rows for each coarse one, which include all that have a share in it."""
    shares = _row_shares(fine, coarse, kind)
    return np.argsort(-shares, 1, kind="stable")[:, : np.count_nonzero(shares, 1).max()]


def _source_shares(fine: Grid, coarse: Grid, kind: str) -> np.ndarray:
    sources = _row_sources(fine, coarse, kind)
    shares = np.take_along_axis(_row_shares(fine, coarse, kind), sources, 1)
    return shares.reshape(*shares.shape, *[1] * (fine.dimension - 2))


def _average_rows(field: Tensor, *setting: Hashable) -> Tensor:
    # Not a matrix product, which tensor cores would round if the user has allowed them to.
    sources, shares = (constant(b, *setting, like=field) for b in (_row_sources, _source_shares))
    return (field[:, :, sources] * shares).sum(3)


def _mean_across(field: Tensor, normal: int | None, ratios: Sequence[int]) -> Tensor:
    for axis, ratio in enumerate(ratios):
        if axis != normal:
            field = field.unflatten(axis + 1, (-1, ratio)).mean(axis + 2)
    return field


def _on_faces(field: Tensor, axis: int, ratios: Sequence[int]) -> Tensor:
    faces = field.unflatten(axis + 1, (-1, ratios[axis])).select(axis + 2, -1)
    return _mean_across(faces, axis, ratios)


def _around_faces(field: Tensor, axis: int, ratios: Sequence[int]) -> Tensor:
    ratio = ratios[axis]
    aligned = shift(_mean_across(field, axis, ratios), axis, (ratio - 1) // 2)
    blocks = aligned.unflatten(axis + 1, (-1, ratio))
    if ratio % 2:
        return blocks.mean(axis + 2)
    # An even ratio has a fine face on both ends of the volume.
    return (blocks.sum(axis + 2) + shift(blocks.select(axis + 2, 0), axis, 1)) / (ratio + 1)


def _average(u: Tensor, shape: Coarse, grid: Grid | None, kind: str) -> Tensor:
    walled, cells = _coarse_grid(u, shape, grid), _cells(shape)
    # Between walls the rows need not join evenly, so they are averaged last and by themselves.
    ratios = _ratios(u, cells if walled is None else (cells[0], u.shape[3], *cells[2:]))
    average = _on_faces if kind == "faces" else _around_faces
    fields = [average(u[:, axis], axis, ratios) for axis in range(len(cells))]
    fields += [_mean_across(scalar, None, ratios) for scalar in scalars_of(u).unbind(1)]
    if walled is not None:
        kinds = (kind if component == 1 else "cells" for component in range(len(fields)))
        fields = [_average_rows(f, grid, walled, k) for f, k in zip(fields, kinds, strict=True)]
    return torch.stack(fields, 1)


def _wet_cells(grid: Grid, like: Tensor) -> Tensor:
    return bodies.field_of(bodies.wet_cells, grid, like=like)[:, None]


def _around_body(
    u: Tensor, fine: Grid, coarse: Grid, average: Callable[[Tensor], Tensor]
) -> Tensor:
    """The coarse grid closes other faces, so the average is projected, and given back its flux.

    A scalar is averaged over the fine cells that are as wet, or as dry, as the coarse one.
    """
    plain = average(u)
    state = differentiable.project(plain, coarse)
    if not through_flow.is_blocked(coarse):
        state = through_flow.with_bulk_velocity(state, coarse, diagnostics.bulk_velocity(u, fine))
    if u.shape[1] == fine.dimension:
        return state
    wet = _wet_cells(fine, u).expand_as(u)
    of_wet, wet_share = average(u * wet), average(wet)
    is_wet = _wet_cells(coarse, u) > 0
    alike = torch.where(is_wet, of_wet, plain - of_wet)
    share = torch.where(is_wet, wet_share, 1 - wet_share)
    means = torch.where(share > _SLIVER, alike / share.clamp_min(_SLIVER), plain)
    return torch.cat([velocity_of(state), scalars_of(means)], 1)


def face_average(u: Tensor, shape: Coarse, grid: Grid | None = None) -> Tensor:
    """Filters a velocity onto a coarser grid, by the mean of the faces that tile each coarse one.

    `shape` must divide that of `u`. The result is `(batch, component, *shape)`, and is
    divergence-free if `u` is. Between walls it needs the `grid` of `u`, and `shape` may then be a
    coarse `Grid` with any of the fine faces. Without `grid`, the box is taken to be periodic.
    A scalar is averaged over each coarse cell, which keeps its total.

    If the `grid` has a solid, the result is also projected around it, and keeps its flux along x. A
    scalar then keeps its level beside the body, and its total only roughly.
    """
    if grid is None or not grid.body:
        return _average(u, shape, grid, "faces")
    coarse = shape if isinstance(shape, Grid) else _coarsened(grid, _cells(shape))
    if not coarse.body:
        raise InputError(f"the coarse {coarse} does not have the solid of {grid}")
    return _around_body(u, grid, coarse, partial(_average, shape=coarse, grid=grid, kind="faces"))


def volume_average(u: Tensor, shape: Coarse, grid: Grid | None = None) -> Tensor:
    """Filters a velocity by the mean over a coarse cell's volume, centred on each coarse face.

    The arguments are those of `face_average`. The result is not divergence-free.
    """
    if grid:
        grid.check_no_body("the volume filter", "face")
    return _average(u, shape, grid, "volumes")


def _overlaps(fine: Grid, coarse: Grid, axis: int, is_normal: bool) -> np.ndarray:
    """The matrix along one axis that averages over coarse cells, or interpolates to their faces."""
    old, new = fine.face_positions(axis), coarse.face_positions(axis)
    if is_normal:
        # The first face is the last one.
        units = np.eye(fine.shape[axis])
        return np.stack([np.interp(new[1:], old, [unit[-1], *unit]) for unit in units], 1)
    shared = np.minimum.outer(new[1:], old[1:]) - np.maximum.outer(new[:-1], old[:-1])
    return np.asarray(shared.clip(min=0) / np.diff(new)[:, None])


def face_average_onto(u: Tensor, fine: Grid, coarse: Grid) -> Tensor:
    """The face average for any two grids of one box, whose faces need not be shared."""

    def moved(field: Tensor, component: int) -> Tensor:
        for axis in fine.axes:
            matrix = constant(_overlaps, fine, coarse, axis, axis == component, like=u)
            field = (field.movedim(axis + 1, -1) @ matrix.T).movedim(-1, axis + 1)
        return field

    def average(state: Tensor) -> Tensor:
        return torch.stack([moved(field, k) for k, field in enumerate(state.unbind(1))], 1)

    return _around_body(u, fine, coarse, average) if fine.body else average(u)


def _resampling(old: int, new: int, offset: float, gaussian: bool, keeps_total: bool) -> np.ndarray:
    """The matrix that filters one axis and samples it at `offset` cells into each new cell."""
    waves = np.arange(1, ((old if gaussian else min(old, new)) + 1) // 2)
    gain = np.exp(-((2 * np.pi * waves / new) ** 2) / 24) if gaussian else 1.0
    if keeps_total:
        # The new cells would take these waves for a part of the mean.
        gain = gain * (waves % new != 0)
    source = 2 * np.pi * np.outer(waves, (np.arange(old) + offset) / old)
    target = 2 * np.pi * np.outer((np.arange(new) + offset) / new, waves)
    kernel = (gain * np.cos(target)) @ np.cos(source) + (gain * np.sin(target)) @ np.sin(source)
    return (1 + 2 * kernel) / old


def resample(
    field: Tensor, shape: Sequence[int], normal: int | None = None, gaussian: bool = False
) -> Tensor:
    """Move the trailing axes to another grid, keeping the waves that both grids hold.

    Values lie at cell centres, or on the upper faces along the axis `normal`. A component past
    the last axis is a scalar, and keeps its total.
    """
    is_scalar = normal is not None and normal >= len(shape)
    for axis in reversed(range(len(shape))):
        dim, offset = axis - len(shape), 1 if axis == normal else 0.5
        matrix = constant(
            _resampling, field.shape[dim], shape[axis], offset, gaussian, is_scalar, like=field
        )
        field = (field.movedim(dim, -1) @ matrix.T).movedim(-1, dim)
    return field


def _fourier_filter(u: Tensor, shape: Coarse, grid: Grid | None = None, *, name: str) -> Tensor:
    if grid:
        grid.check_no_body(f"the {name} filter", "face")
    if _coarse_grid(u, shape, grid) is not None:
        raise InputError(f"the {name} filter needs a periodic box. With walls, use face or volume.")
    cells = _cells(shape)
    _ratios(u, cells)
    return torch.stack(
        [resample(u[:, a], cells, a, name == "gaussian") for a in range(u.shape[1])], 1
    )


# Each is called like `face_average`.
FILTERS: dict[str, Callable[..., Tensor]] = {
    "face": face_average,
    "volume": volume_average,
    "gaussian": partial(_fourier_filter, name="gaussian"),
    "spectral": partial(_fourier_filter, name="spectral"),
}
