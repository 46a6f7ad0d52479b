"""The settings of a channel: its walls, its statistics, and profiles to compare those with."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ncl.config.fields import (
    Count,
    Name,
    NonNegative,
    Number,
    Positive,
    Section,
    Some,
    Whole,
    suggestion,
)
from ncl.config.parts import BuiltIn, built_in_or_own
from ncl.errors import InputError

# What the report calls the profiles of the data.
DNS, FILTERED_DNS = "dns", "filtered_dns"
PLACES = ("y", "y_plus")
VARIANCES = {"uu": "u_rms", "vv": "v_rms", "ww": "w_rms"}
QUANTITIES = ("U", *VARIANCES.values(), "uv")
WALL_STRESS = "wall_stress"
# What only a table of a flow past a body may have.
_PAST_A_BODY = ("x", "V", WALL_STRESS)
Stretching = Annotated[NonNegative, Field(le=8)]


def stretched_faces(cells: int, height: float, stretching: float) -> tuple[float, ...]:
    """`height / 2 * (1 + tanh(s t) / tanh(s))` for `t` from -1 to 1; even if `s` is 0."""

    def place(t: float) -> float:
        return math.tanh(stretching * t) / math.tanh(stretching) if stretching else t

    # Keys hash the faces, and the last digits of tanh differ between machines.
    shares = (round((1 + place(2 * j / cells - 1)) / 2, 12) for j in range(cells + 1))
    return tuple(height * share for share in shares)


def check_symmetric(faces: Sequence[float], key: str) -> None:
    for low, high in zip(faces, reversed(faces), strict=True):
        if abs(low + high - faces[-1]) > 1e-6 * faces[-1]:
            raise InputError(
                f"{key}: profiles fold the channel, so the faces must be symmetric about its "
                f"middle, and {low:.8g} and {high:.8g} are not."
            )


class Walls(Section):
    stretching: Stretching | None = None
    """With `s`, the faces lie at `y = h (1 + tanh(s t) / tanh(s))`, for even `t` from -1 to 1 and
    the half height `h`.
    """
    faces: Some[Number] | None = None
    """Your own faces, from wall to wall and symmetric about the middle. A coarser grid takes every
    so many.
    """

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.faces and self.stretching is not None:
            raise ValueError("give stretching or faces, and set the other to null.")
        if self.faces and (len(self.faces) < 3 or any(a >= b for a, b in pairwise(self.faces))):
            raise ValueError("faces must be three or more numbers that increase.")
        return self

    def faces_of(self, cells: int, height: float, key: str) -> tuple[float, ...]:
        """A grid that is coarser than the given faces takes every so many of them."""
        if self.faces is None:
            return stretched_faces(cells, height, self.stretching or 0)
        rows, first, last = len(self.faces) - 1, self.faces[0], self.faces[-1]
        if abs(last - first - height) > 1e-6 * height:
            raise InputError(
                f"flow.walls.faces: they span {last - first:g}, but flow.lengths makes the "
                f"channel {height:g} high. Change one of the two."
            )
        if rows % cells:
            raise InputError(
                f"{key}: flow.walls.faces has {rows + 1} faces, which make {rows} rows of cells, "
                f"not {cells}. Use {rows} along y, or a divisor of it."
            )
        faces = (*(y - first for y in self.faces[: -1 : rows // cells]), height)
        check_symmetric(faces, "flow.walls.faces")
        return faces


class EquilibriumOptions(Section):
    height: Positive | None = None
    """The distance from the wall at which the velocity is read. By default it is a tenth of the
    half height, but between the second and the third centre. With a solid, it is the first centre.
    """
    roughness: NonNegative = 0
    """The roughness length `z0` of the wall, as a length."""


WALL_MODELS = {"equilibrium": BuiltIn("ncl.solver.wall_models:Equilibrium", EquilibriumOptions)}


class WallModel(Section):
    kind: Annotated[str, built_in_or_own("wall model", ["none", *WALL_MODELS])]
    """`equilibrium`, `none` for no slip, or your own as `file.py:Class`. The kind alone can stand
    for this section.
    """
    options: dict[str, Any] | None = None
    """Its options. Those of `equilibrium` are `height` and `roughness`, both lengths."""

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, stated: Any) -> Any:
        return {"kind": stated} if isinstance(stated, str) else stated


class Averaging(Section):
    """A run without data beside it: the time that it gets to settle, and the time averaged."""

    burn_in: NonNegative | None = None
    """The time that a channel's free run gets to settle. If neither the training nor the evaluation
    states it, it is `dns.burn_in`, or 0 for imported data. A training follows the evaluation.
    """
    duration: Positive | None = None
    """The time over which it is then averaged. The default follows in the same way, and is
    `dns.duration` or the length of imported data.
    """

    def overridden_by(self, own: "Averaging | None") -> Self:
        return self.model_copy(update=own.model_dump(exclude_none=True) if own else {})


class Statistics(Averaging):
    until: Positive | None = None
    """Runs go on beyond their data up to this time, with walls or without."""
    reference: Name | None = None
    """The profiles that rank free runs: given ones by name, `dns` or `filtered_dns`. By default
    they are those of the DNS, or else the first given ones.
    """


class Target(Averaging):
    """The part of training on profiles that may differ between the flows of a mix."""

    target: Name | None = None
    """The profiles to train on: given ones by name, `dns` or `filtered_dns`. By default they are
    the first given ones, or else `dns`.
    """
    friction_weight: NonNegative | None = None
    """This flow's own `posterior.statistics.friction_weight`."""
    lookahead: NonNegative | None = None
    """This flow's own `posterior.statistics.lookahead`."""


class Matching(Target):
    """Training on profiles. The free runs are those that choose the weights."""

    skip: Whole = 1
    """The save intervals without a gradient before each window."""
    friction_weight: NonNegative = 1
    """The weight of the squared relative error of the wall stress, and of each Nusselt number, in
    the loss and in validation. With a mean flow, the loss has no Nusselt number.
    """
    lookahead: NonNegative = 1
    """The turnovers by which the gradient extrapolates the mean flow. Around a solid, they are the
    passes through the box over which the loss averages the flow.
    """
    stiffness_weight: NonNegative = 0
    """The weight of a penalty on a closure that answers a disturbance faster than one time step.
    Try 1 if a training blows up after it has run well for a while.
    """


class _Column(Section):
    number: Count | None = None
    values: Some[Number] | None = None


def _column(value: Any) -> Any:
    """Chosen here, since a union would report the faults of both its members."""
    if isinstance(value, list):
        return _Column(values=value).values
    return _Column(number=value).number


class GivenProfiles(Section):
    """One table. Each column is a number, counted from 1, or the values.

    It is in wall units for a channel, and in the flow's own for a flow past a body.
    """

    name: Name
    """The name of published profiles. Entries of one name are joined."""
    flow: Name = "training"
    """`training`, or the name of the test flow that they belong to."""
    path: str | None = None
    """The file, as you downloaded it."""
    columns: dict[str, Annotated[int | list[float], BeforeValidator(_column)]]
    """For each quantity, its column in the file. Without a `path`, it is the list of its values."""
    friction_reynolds: Positive | None = None
    """Their Re_tau. It is needed unless both `y` and `y_plus` are given."""
    station: Number | None = None
    """Around a solid: the x at which the profile stands, unless the table has a column `x`."""
    first_line: Count | None = None
    """The line from which to read, in a file of several tables."""

    @property
    def numbers(self) -> dict[str, int]:
        """The columns that are read from the file, counted from 0."""
        return {name: n - 1 for name, n in self.columns.items() if isinstance(n, int)}

    @property
    def is_past_a_body(self) -> bool:
        return self.station is not None or "x" in self.columns

    def _check_places(self) -> None:
        columns, places = self.columns.keys(), {*PLACES, "x"}
        if not self.is_past_a_body and not columns.isdisjoint(_PAST_A_BODY):
            raise ValueError("V and wall_stress go with a solid, and need a station or a column x.")
        if self.is_past_a_body and ("y_plus" in columns or self.friction_reynolds):
            raise ValueError("a station is in the flow's own units, and has no wall units.")
        if self.station is not None and "x" in columns:
            raise ValueError("give a station or a column x, and not both.")
        needs_height = columns - places - {WALL_STRESS}
        if (needs_height and columns.isdisjoint(PLACES)) or columns <= places:
            raise ValueError("columns needs y or y_plus, and at least one quantity.")

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        known, columns = (*PLACES, *QUANTITIES, *VARIANCES, *_PAST_A_BODY), self.columns
        for name in columns.keys() - known:
            raise ValueError(f"columns: unknown quantity '{name}'. {suggestion(name, known)}")
        self._check_places()
        if any(isinstance(column, list) == bool(self.path) for column in columns.values()):
            raise ValueError("give a path and each column's number, or no path and their values.")
        if not self.path and len({len(c) for c in columns.values() if isinstance(c, list)}) > 1:
            raise ValueError("the columns must be equally long.")
        if self.first_line and not self.path:
            raise ValueError("first_line counts the lines of a file, so it needs a path.")
        if self.path and len(set(columns.values())) < len(columns):
            raise ValueError("two quantities have the same column.")
        return self
