"""A channel in a file: where its cells' faces lie, and whether it has the walls that ncl has."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.interpolate import make_interp_spline

from ncl.errors import InputError
from ncl.solver.grid import Grid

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
    """From 0, and exactly symmetric."""
    rising = [y[::-1] if y[0] > y[-1] else y for y in lines]
    for y in _readings_of(rising, cells):
        if _is_symmetric(y) and (np.diff(y) > 0).all():
            return (y - y[::-1] + y[-1] - y[0]) / 2
    if any(len(y) - cells in (0, 1) for y in lines):
        raise InputError(
            f"its y coordinates do not give {cells + 1} faces that are symmetric about the middle "
            "of the channel. Store those as y_faces, or give --stretching."
        )
    raise InputError(
        "the file does not state where its cells lie between the walls. Store their faces as "
        "y_faces, or give --stretching, which is 0 for even cells."
    )


def onto_rows(grid: Grid, at_nodes: bool, is_normal: bool) -> np.ndarray:
    """The matrix from collocated values along y to the upper faces, or to the cells' means."""
    y = faces = grid.face_positions(1)
    units = np.eye(len(faces))
    if not at_nodes:
        y = np.concatenate([[0], grid.centre_positions(1), faces[-1:]])
        units = np.eye(len(y))[:, 1:-1]
    spline = make_interp_spline(y, units)
    if is_normal:
        return spline(faces[1:])
    return np.diff(spline.antiderivative()(faces), axis=0) / np.diff(faces)[:, None]


def check_at_rest(values: np.ndarray, staggering: str) -> None:
    """`values` are `(time, component, x, y[, z])`, as the file has them."""
    rows = np.moveaxis(values.astype(float), (1, 3), (0, 1)).reshape(*values.shape[1:4:2], -1)
    speeds = np.sqrt(np.square(rows).mean(2))
    ends = speeds[:, [0, -1]]
    on_walls = {"upper": ends[1, 1], "lower": ends[1, 0], "nodes": ends.max()}.get(staggering, 0)
    if on_walls > _ON_A_WALL * speeds.max() or ends.max() > _BESIDE_A_WALL * speeds.max():
        raise InputError(
            "the velocity does not fall to rest at both ends of y, as --walls says. Walls must "
            "stand still, and be normal to y: --axes can rename the file's axes."
        )
