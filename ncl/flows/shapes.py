"""The built-in bodies. Each gives the signed distance that `Grid` takes as its `solid`."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ncl.errors import InputError
from ncl.solver.outline import Solid

# The hill of Almeida, Durão and Heitor, in millimetres: where each cubic ends, and its
# coefficients.
_HILL_HEIGHT = 28
_HILL = {
    9: (28, 0, 6.775070969851e-3, -2.124527775800e-3),
    14: (25.07355893131, 0.9754803562315, -0.1016116352781, 1.889794677828e-3),
    20: (25.79601052357, 0.8206693007457, -9.055370274339e-2, 1.626510569859e-3),
    30: (40.46435022819, -1.379581654948, 1.945884504128e-2, -2.070318932190e-4),
    40: (17.92461334664, 0.8743920332081, -5.567361123058e-2, 6.277731764683e-4),
    54: (56.39011190988, -2.010520359035, 1.644919857549e-2, 2.674976141766e-5),
}
_HILL_WIDTH, _HILL_POINTS = max(_HILL) / _HILL_HEIGHT, 2000


def _from_nearest(x: Tensor, centre: float, period: float) -> Tensor:
    """Gives the distance along one axis to the nearest periodic image of a centre."""
    return ((x - centre + period / 2) % period - period / 2).abs()


def hill_height(x: np.ndarray) -> np.ndarray:
    """Gives the height at a distance from the crest, both in heights of the hill."""
    place = np.abs(x) * _HILL_HEIGHT
    cubics = [np.polynomial.polynomial.polyval(place, terms) for terms in _HILL.values()]
    return (
        np.select([place <= end for end in _HILL], cubics, 0).clip(0, _HILL_HEIGHT) / _HILL_HEIGHT
    )


def _to_hill(period: float, height: float, x: Tensor, y: Tensor) -> Tensor:
    line = np.linspace(0, _HILL_WIDTH, _HILL_POINTS)
    curve = np.stack([line, hill_height(line)], -1)
    points = (
        torch.stack(torch.broadcast_tensors(_from_nearest(x, 0, period), y), -1).numpy() / height
    )
    # Most points lie far from the curve, where the default tree is three times as slow.
    tree = KDTree(curve, leafsize=40, compact_nodes=False, balanced_tree=False)
    first = tree.query(points)[1].clip(1, _HILL_POINTS - 2) - 1
    chord, offset = curve[first + 2] - curve[first], points - curve[first]
    share = ((offset * chord).sum(-1) / (chord * chord).sum(-1)).clip(0, 1)
    distance = np.linalg.norm(offset - share[..., None] * chord, axis=-1)
    is_inside = (points[..., 0] < _HILL_WIDTH) & (points[..., 1] < hill_height(points[..., 0]))
    return torch.from_numpy(np.where(is_inside, -distance, distance) * height)


def periodic_hill(lengths: Sequence[float], height: float = 1.0) -> Solid:
    """Returns the hill of the periodic-hill benchmark, on the lower wall of a box of `lengths`.

    Its crest is at `x = 0`. The usual box is 9 by 3.036 by 4.5 of its heights.
    """
    if not 0 < 2 * _HILL_WIDTH * height <= lengths[0] or height >= lengths[1]:
        raise InputError(
            f"a hill of height {height:g} is {2 * _HILL_WIDTH * height:.3g} wide, and does not fit "
            f"a box of {lengths[0]:g} by {lengths[1]:g}"
        )
    return partial(_to_hill, lengths[0], height)


def _to_cylinders(
    lengths: Sequence[float], centres: np.ndarray, radius: float, walls: bool, x: Tensor, y: Tensor
) -> Tensor:
    def to_centre(a: float, b: float) -> Tensor:
        across = y - b if walls else _from_nearest(y, b, lengths[1])
        return torch.hypot(_from_nearest(x, a, lengths[0]), across)

    return torch.stack([to_centre(a, b) for a, b in centres]).amin(0) - radius


def cylinder(
    lengths: Sequence[float],
    radius: float | None = None,
    centres: Sequence[Sequence[float]] | None = None,
    *,
    walls: bool = False,
) -> Solid:
    """Returns circular cylinders along z, which repeat with a box of `lengths`.

    `centres` lists pairs of x and y, and is the middle of the box by default. The default `radius`
    is an eighth of the box's height. With `walls`, they do not repeat along y.
    """
    places = np.array(centres or [[lengths[0] / 2, lengths[1] / 2]], float)
    if places.shape[1:] != (2,):
        raise InputError(f"centres must be a list of pairs such as [[1, 0.5]], not {centres!r}")
    return partial(_to_cylinders, lengths, places, radius or lengths[1] / 8, walls)


def _to_rib(period: float, centre: float, width: float, top: float, x: Tensor, y: Tensor) -> Tensor:
    beside, above = _from_nearest(x, centre, period) - width / 2, y - top
    return torch.hypot(beside.relu(), above.relu()) + torch.maximum(beside, above).clamp_max(0)


def rib(
    lengths: Sequence[float],
    height: float | None = None,
    width: float | None = None,
    centre: float | None = None,
) -> Solid:
    """Returns a rectangular rib on the lower wall of a box of `lengths`.

    By default it is square, a fifth of the box high, and has its `centre` halfway along x.
    """
    top = height or lengths[1] / 5
    middle = lengths[0] / 2 if centre is None else centre
    return partial(_to_rib, lengths[0], middle, width or top, top)
