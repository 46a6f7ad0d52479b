"""How the two ends of an axis meet. `rows` always has that axis first."""

import numpy as np

# A seam this much rougher than the rows beside it is a wall, or the edge of a cut-out.
_SEAM_ROUGHNESS = 3
_FEWEST_ROWS = 8
# A halo of four cells on either side, and a last face that is the first.
LARGEST_OVERLAP = 9


def _sizes(rows: np.ndarray) -> np.ndarray:
    return np.linalg.norm(rows.reshape(len(rows), -1), axis=1)


def _is_torn(rows: np.ndarray) -> bool:
    roughness = _sizes(np.roll(rows, 1, 0) - 2 * rows + np.roll(rows, -1, 0))
    beside = max(roughness[[1, 2, -3, -2]].max(), roughness.mean() / 10)
    return bool(roughness[[0, -1]].max() > _SEAM_ROUGHNESS * beside)


def _kink(rows: np.ndarray) -> float:
    """The largest high difference across the seam, over the largest elsewhere."""
    order = min(6, len(rows) // 2)
    across = np.diff(np.concatenate([rows[-order:], rows[:order]]), order, axis=0)
    return _sizes(across).max() / max(_sizes(np.diff(rows, order, axis=0)).max(), 1e-300)


def _sticks(rows: np.ndarray) -> bool:
    """Whether the whole velocity falls to rest at both ends, as it does at no-slip walls."""
    speeds = _sizes(rows)
    ends, beside = speeds[[0, -1]], speeds[[2, -3]]
    if not ((ends < beside / 2).all() and (beside > speeds.mean() / 10).all()):
        return False
    # A periodic shear flow passes through rest as smoothly as through any other speed. Where
    # walls are too poorly resolved to stand out, they still do not reverse the flow.
    reverses = np.vdot(rows[1], rows[-2]) < -0.9 * speeds[1] * speeds[-2]
    is_resolved = _sizes(np.diff(rows, 6, axis=0)).max() < 0.01 * speeds.max()
    return _kink(rows) > 1.5 or not (reverses or is_resolved)


def is_broken(rows: np.ndarray, is_velocity: bool) -> bool:
    return len(rows) >= _FEWEST_ROWS and (_is_torn(rows) or (is_velocity and _sticks(rows)))


def overlap(rows: np.ndarray) -> int | None:
    """How many of the last rows are the first again. It is None if nothing varies."""
    if (rows == rows[0]).all():
        return None
    for count in range(2, min(LARGEST_OVERLAP, len(rows) // 2) + 1):
        alike = 1e-4 * np.abs(np.diff(rows[: count + 1], axis=0)).max()
        # A flow may itself repeat after so many rows.
        if np.abs(rows[:count] - rows[-count:]).max() < alike:
            return count if np.abs(rows[count:] - rows[:-count]).max() > alike else 0
    alike = 1e-4 * np.abs(rows[0] - rows[1]).max()
    if not np.abs(rows[0] - rows[-1]).max() < alike:
        return 0
    # The ends of a cosine at the cell centres are alike too, as each other's mirror images.
    is_mirrored = np.abs(rows[1] - rows[-2]).max() < alike
    return int(not is_mirrored or _kink(rows[:-1].astype(float)) <= _kink(rows.astype(float)))
