"""What each axis of an array stands for. "" is an unknown axis, or an unused one of length one."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, permutations

SPACE = ("x", "y", "z")
SMALLEST_SIDE = 4
# An axis of length one that is known to be neither a sample nor a time.
UNUSED = "-"
_NAMES = {
    # The faces and centres of staggered grids, as in xF, x_face, XG, xu and Xp1.
    **{axis: rf"n?{axis}(_.*|[cfghqstuvw]|p1|face|cent(er|re))?" for axis in SPACE},
    "time": r"n?t|times|(.*_)?time(_.*)?",
    "sample": r"samples?|trajector(y|ies)|batch|reali[sz]ations?|members?|ensemble|runs?|seeds?",
    "component": r"components?|comp|c|channels?",
}


def meaning(name: str) -> str:
    return next((axis for axis, form in _NAMES.items() if re.fullmatch(form, name, re.I)), "")


def without_flat(axes: Sequence[str], shape: Sequence[int]) -> tuple[str, ...]:
    """A single level or channel is no axis of the flow."""
    pairs = zip(axes, shape, strict=True)
    return tuple(UNUSED if n == 1 and a in (*SPACE, "component") else a for a, n in pairs)


def fitted(axes: Sequence[str], shape: Sequence[int], labels: Sequence[str]) -> tuple[str, ...]:
    """A user's list of axes, which may leave out those of length one."""
    flat = [place for place, size in enumerate(shape) if size == 1]
    flat.sort(key=lambda place: (labels[place] in axes, -place))
    for left_out in combinations(flat, len(shape) - len(axes)) if len(shape) >= len(axes) else ():
        given = iter(axes)
        whole = [UNUSED if place in left_out else next(given) for place in range(len(shape))]
        return without_flat(whole, shape)
    return tuple(axes)


def _completed(axes: list[str], shape: Sequence[int], times: int) -> tuple[str, ...] | None:
    """Unknown axes are samples and then times, unless the number of times says otherwise."""
    unknown = [place for place, axis in enumerate(axes) if not axis]
    timed = [place for place in unknown if shape[place] == times > 1]
    if timed and "time" not in axes:
        axes[timed[-1]] = "time"
        unknown.remove(timed[-1])
    free = [role for role in ("sample", "time") if role not in axes]
    if len(unknown) > len(free):
        unknown = [place for place in unknown if shape[place] > 1]
    if len(unknown) > len(free):
        return None
    roles = dict(zip(unknown[::-1], free[::-1], strict=False))
    return tuple(axis or roles.get(place, UNUSED) for place, axis in enumerate(axes))


def possible_axes(
    shape: Sequence[int], arrays: int, labels: Sequence[str], times: int
) -> Iterator[tuple[str, ...]]:
    """Every way to see a velocity that agrees with the labels, its axes of space side by side."""
    places = [None] if arrays > 1 else [i for i, n in enumerate(shape) if n in (2, 3)]
    for place in places:
        size = arrays if place is None else shape[place]
        rest = [i for i, n in enumerate(shape) if i != place and n > 1]
        for start in range(len(rest) - size, -1, -1):
            sides = rest[start : start + size]
            if min(shape[i] for i in sides) < SMALLEST_SIDE:
                continue
            for space in permutations("xz" if size == 2 and "z" in labels else SPACE[:size]):
                roles = dict(zip([place, *sides], ["component", *space], strict=True))
                axes = [roles.get(i, label) for i, label in enumerate(labels)]
                known = [axis for axis in axes if axis not in ("", UNUSED)]
                agrees = all(label in ("", axis) for label, axis in zip(labels, axes, strict=True))
                is_whole = set(known) <= {"sample", "time", *roles.values()}
                if agrees and is_whole and len(set(known)) == len(known):
                    yield from filter(None, [_completed(axes, shape, times)])


def listed(axes: Sequence[str]) -> list[str]:
    return [axis for axis in axes if axis != UNUSED]
