"""A channel in a file: where its cells' faces lie, and whether it has the walls that ncl has."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.interpolate import make_interp_spline

from ncl.errors import InputError
from ncl.solver.grid import Grid

HINT = "For a channel give --walls, or --wall-normal z if its walls are normal to z."
_CAUSES = (
    "Either the walls or the frame move, which ncl does not describe, or the y coordinates are "
    f"not midway between faces: then give --lengths, which places the walls. {HINT}"
)
# Of the height. Coordinates may have been written as text, with few digits.
_SLACK = 1e-4
# Of the top speed: what a wall may show, and the row of cells beside one.
_ON_A_WALL, _BESIDE_A_WALL = 1e-4, 0.8


def _is_symmetric(y: np.ndarray) -> bool:
    return bool(np.ptp(y + y[::-1]) <= _SLACK * np.ptp(y))


def _around(centres: np.ndarray) -> np.ndarray:
    """The faces that these lie midway between, outward from the one in the middle."""
    middle = (centres[0] + centres[-1]) / 2
    upper = [middle]
    for centre in centres[len(centres) // 2 :]:
        upper.append(2 * centre - upper[-1])
    return np.array([*(2 * middle - y for y in upper[:0:-1]), *upper])


def _readings_of(lines: Sequence[np.ndarray], cells: int) -> Iterator[np.ndarray]:
    """The surest first: all faces, all but one wall, and the centres."""
    yield from (y for y in lines if len(y) == cells + 1)
    for y in (y for y in lines if len(y) == cells and not _is_symmetric(y)):
        yield np.append(y[0] - (y[-1] - y[-2]), y)
        yield np.append(y, y[-1] + y[1] - y[0])
    yield from (_around(y) for y in lines if len(y) == cells and not cells % 2 and _is_symmetric(y))


def find_faces(lines: Sequence[np.ndarray], cells: int) -> np.ndarray:
    """They start at 0, and are exactly symmetric."""
    for y in _readings_of(lines, cells):
        if _is_symmetric(y) and (np.diff(y) > 0).all():
            return (y - y[::-1] + y[-1] - y[0]) / 2
    raise InputError(
        f"no y coordinates give {cells + 1} faces that are symmetric about the middle of the "
        f"channel. Store them as y_faces, or give --stretching, which is 0 for even cells. {HINT}"
    )


def stated_points(lines: Sequence[np.ndarray], grid: Grid) -> np.ndarray:
    """Where values lie within their cells: as a line states, or else midway between the faces."""
    centres, heights = grid.centre_positions(1), np.diff(grid.face_positions(1))
    for y in (y for y in lines if len(y) == len(centres) and _is_symmetric(y)):
        points = y - y.mean() + grid.lengths[1] / 2
        if 0.01 < np.abs((points - centres) / heights).max() < 0.5:
            return points
    return centres


def chebyshev_lines(rows: int, height: float) -> list[np.ndarray]:
    """Gives the faces that lie between Gauss's points, and those points."""
    angles = np.arange(2 * rows + 1) * np.pi / (2 * rows)
    places = (1 - np.cos(angles)) * height / 2
    return [places[::2], places[1::2]]


def onto_rows(grid: Grid, y: np.ndarray, staggering: str, component: int | None) -> np.ndarray:
    """The matrix from collocated values at `y` to the upper faces, or to the cells' means.

    A component of the velocity vanishes on the walls, and a scalar, which is None, need not.
    """
    faces, units, is_normal = grid.face_positions(1), np.eye(len(y)), component == 1
    if staggering == "averaged":
        return np.linalg.inv((units + np.eye(len(y), k=-1)) / 2) if is_normal else units
    if staggering != "nodes" and component is not None:
        y, units = np.array([0, *y, faces[-1]]), np.pad(units, [(1, 1), (0, 0)])
    spline = make_interp_spline(y, units)
    if is_normal:
        return spline(faces[1:])
    return np.diff(spline.antiderivative()(faces), axis=0) / np.diff(faces)[:, None]


def _check_no_slip(means: np.ndarray, y: np.ndarray, speed: float, is_filtered: bool) -> None:
    """Extends the mean velocities of the three rows at distances `y` from a wall to that wall.

    An unresolved profile seems to slip along with the flow, but never against it.
    """
    near, far = np.moveaxis(np.diff(means) / np.diff(y), -1, 0)
    bend = (far - near) / (y[2] - y[0]) * y[0] * y[1]
    slip = means[..., 0] - near * y[0] + bend
    is_resolved = (np.abs(far - near) < 0.2 * np.abs(near)) & (not is_filtered)
    is_proven = (np.abs(slip) > 0.2 * speed + 3 * np.abs(bend)) & (is_resolved | (slip * near < 0))
    if is_proven.any():
        raise InputError(f"the velocity comes to {slip[is_proven][0]:.3g} at a wall. {_CAUSES}")


def check_at_rest(values: np.ndarray, y: np.ndarray, staggering: str, is_filtered: bool) -> None:
    """`values` are `(time, component, x, y[, z])` as the file has them, at the heights `y`."""
    rows = values.astype(float).swapaxes(2, 3).reshape(*values.shape[:2], len(y), -1)
    speeds = np.sqrt(np.square(rows).mean((0, 3)))
    ends, beside = speeds[:, [0, -1]], speeds[:, [1, -2]]
    on_walls = {"upper": ends[1, 1], "lower": ends[1, 0], "nodes": ends.max()}.get(staggering, 0)
    allowed = min(_ON_A_WALL * speeds.max(), 0.05 * beside.max())
    if on_walls > allowed or ends.max() > _BESIDE_A_WALL * speeds.max():
        raise InputError(f"the velocity does not fall to rest at the walls. {_CAUSES}")
    if staggering != "nodes":
        for means in (rows.mean(3)[:, ::2, :3], rows.mean(3)[:, ::2, :-4:-1]):
            _check_no_slip(means, y[:3], ends.max(), is_filtered)
