"""A solid body as a grid sees it: its signed distance at the faces, and which of those it closes.

A body is constant along z, so all of this is two-dimensional. Arrays are `(place, x, y)`, where the
places are the faces along x, the faces along y, and the centres. The faces along z share the last.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np
import torch

from ncl.errors import InputError
from ncl.solver import checks

Solid: TypeAlias = Callable[..., Any]
CENTRES = 2
# A face is closed if the wall is nearer than this share of a cell, since it would shorten the step.
_NEAREST = 0.15
# Samples within a cell, along each axis. They find a plate that lies between two faces.
_SAMPLES = 8
# The slope of a signed distance is 1. Beyond this factor, a function is not even close to one.
_STEEPEST = 2


def _evaluated(solid: Solid, *points: np.ndarray) -> np.ndarray:
    shape = np.broadcast_shapes(*(np.shape(line) for line in points))
    found = torch.as_tensor(solid(*(torch.tensor(line, dtype=torch.float64) for line in points)))
    if not found.is_floating_point() or not found.isfinite().all():
        raise InputError(
            "solid must return the signed distance to the body, which is finite, and negative "
            "inside. A mask of the body is not enough."
        )
    try:
        return np.array(np.broadcast_to(found.detach().double().numpy(), shape))
    except ValueError:
        raise InputError(
            f"solid must return a distance for each point, {shape}, not {tuple(found.shape)}"
        ) from None


def _in_the_plane(solid: Solid, lines: Sequence[np.ndarray]) -> Solid:
    """Gives a function of x and y, also for a body that takes z and does not vary along it."""
    if not checks.has_parameter(solid, "z"):
        return solid
    if len(lines) < 3:
        raise InputError("solid takes z, but the grid has only x and y")
    x, y, depths = lines[0][:, None], lines[1][None], lines[2]
    first = _evaluated(solid, x, y, depths[0])
    if any(np.abs(_evaluated(solid, x, y, z) - first).max() > 1e-9 * x.max() for z in depths):
        raise InputError(
            "the solid varies along z. In 3D a body must be constant along z, as a cylinder, a rib "
            "or a hill is, and a sphere is not."
        )
    return lambda x, y: solid(x, y, torch.tensor(depths[0]))


def neighbours(values: np.ndarray, walls: bool) -> np.ndarray:
    """Gives the values before and after each along x, and then along y. No wall is crossed."""
    found = np.stack([np.roll(values, step, axis) for axis in (-2, -1) for step in (1, -1)])
    if walls:
        found[2, ..., 0], found[3, ..., -1] = values[..., 0], values[..., -1]
    return found


@dataclass(frozen=True)
class Body:
    """Two bodies are equal if a grid cannot tell them apart."""

    digest: bytes
    solid: Solid = field(compare=False)
    distances: np.ndarray = field(compare=False)
    is_open: np.ndarray = field(compare=False)
    # The gradient of the distance, as `(axis, place, x, y)`.
    slopes: np.ndarray = field(compare=False)

    @classmethod
    def on_faces(cls, solid: Solid, faces: Sequence[np.ndarray], walls: bool) -> Self:
        """`faces` holds the positions of all faces along each axis."""
        if not callable(solid) or isinstance(solid, type):
            raise InputError(f"solid must be a function of x and y, not {solid!r}")
        solid = _in_the_plane(solid, faces)
        found = [_sampled(solid, faces, place, walls) for place in range(CENTRES + 1)]
        distances, is_open, slopes = (np.stack(each, -3) for each in zip(*found, strict=True))
        if walls:
            # The walls themselves close their row of faces.
            is_open[1, :, -1] = True
        _check(is_open, slopes, walls)
        digest = hashlib.sha256(distances.tobytes()).digest()
        return cls(digest, solid, distances, is_open, slopes)

    def distance_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _evaluated(self.solid, x, y)

    def normal_at(self, x: np.ndarray, y: np.ndarray, step: float) -> np.ndarray:
        """Gives the unit vector away from the body, as `(axis, *points)`."""
        return unit(_slopes(self.solid, x, y, step))


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.hypot(*vectors).clip(min=1e-30))


def _slopes(solid: Solid, x: np.ndarray, y: np.ndarray, step: float) -> np.ndarray:
    along_x = _evaluated(solid, x + step, y) - _evaluated(solid, x - step, y)
    along_y = _evaluated(solid, x, y + step) - _evaluated(solid, x, y - step)
    return np.stack([along_x, along_y]) / (2 * step)


def _sampled(
    solid: Solid, faces: Sequence[np.ndarray], place: int, walls: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives one place's distances, whether each of its points is open, and their slopes."""

    def line(axis: int, offset: float = 0) -> np.ndarray:
        cells = len(faces[axis]) - 1
        index = np.arange(cells) + (1 if axis == place else 0.5) + offset
        return np.interp(
            np.where(index > cells, index - cells, index), range(cells + 1), faces[axis]
        )

    x, y = line(0)[:, None], line(1)[None]
    distances = _evaluated(solid, x, y)
    around = neighbours(distances, walls)
    is_open = distances > _NEAREST * (distances - around).max(0).clip(min=0)
    for axis in (0, 1):
        is_crossed = np.zeros_like(is_open)
        for offset in np.linspace(-0.5, 0.5, _SAMPLES + 1):
            moved = (line(0, offset)[:, None], y) if axis == 0 else (x, line(1, offset)[None])
            is_crossed |= _evaluated(solid, *moved) <= 0
        # A thick body reaches the next point, and a plate must close the one that it is nearest to.
        is_plate = is_crossed & (distances > 0) & (around[2 * axis : 2 * axis + 2].min(0) > 0)
        is_plate &= distances <= around[2 * axis : 2 * axis + 2].min(0)
        distances, is_open = np.where(is_plate, 0, distances), is_open & ~is_plate
    return distances, is_open, _slopes(solid, x, y, 1e-3 * np.diff(faces[1]).min())


def _check(is_open: np.ndarray, slopes: np.ndarray, walls: bool) -> None:
    if is_open.all():
        raise InputError(
            "the solid covers no face of this grid. It must be negative inside the body, and the "
            "body must lie within the box."
        )
    if not is_open[0].any():
        raise InputError("the solid fills the whole box. It must be positive in the fluid.")
    is_beside = is_open & ~neighbours(is_open, walls).all(0)
    slope = float(np.median(np.hypot(*slopes)[is_beside]))
    if not 1 / _STEEPEST <= slope <= _STEEPEST:
        raise InputError(
            f"solid must return a distance, whose slope at the surface is 1, and not {slope:.2g}. "
            "For a circle, that is hypot(x - a, y - b) - radius."
        )
