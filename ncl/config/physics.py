"""What a trajectory obeys, as it is stored with data and weights."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ncl.config.fields import (
    Count,
    Listed,
    Name,
    NonNegative,
    Number,
    Record,
    Section,
    parse_scalar,
)
from ncl.config.identity import identity
from ncl.config.parts import Part
from ncl.errors import InputError

NO_RAYLEIGH_NUMBER = (
    "rayleigh needs a buoyant scalar whose walls make the lower fluid the lighter, as the walls "
    "0.5 and -0.5 do with a buoyancy of 1. Otherwise give reynolds."
)
_OrNull = Annotated[Number | None, BeforeValidator(parse_scalar)]
PerWall = Annotated[list[_OrNull], Field(min_length=2, max_length=2)]


class Sinusoid(Section):
    """Kolmogorov's forcing."""

    always_stated = ["amplitude", "wavenumber", "drag"]

    amplitude: Number = 5
    """Kolmogorov's force along x is `amplitude * sin(2 pi wavenumber y / L_y)`. With 0, the flow
    decays.
    """
    wavenumber: Count = 4
    """The number of its waves across y."""
    drag: NonNegative = 0
    """Adds the force `-drag * u` to the kinds `kolmogorov` and `none`."""


class ScalarTerms(Section):
    """What a scalar's equation holds beside its diffusivity."""

    name: Name
    """What tables call the scalar."""
    walls: PerWall | None = None
    """Its values on the lower and the upper wall. Either may be `null`."""
    wall_fluxes: PerWall | None = None
    """Its fluxes into the fluid through those walls. A wall with neither lets nothing through."""
    buoyancy: Number = 0
    """The force along y is this number times the scalar."""
    source: Number = 0
    """A uniform rate at which it is made."""
    mean_gradient: Listed[Number] = []
    """A slope that is kept up, with one number for each axis. It adds the source `-u . gradient`.
    """

    solid: Number | None = None
    """Its value on the flow's solid. Without one, the solid lets nothing through."""

    @model_validator(mode="after")
    def _one_condition_a_wall(self) -> Self:
        pairs = zip(self.walls or (), self.wall_fluxes or (), strict=False)
        if any(None not in pair for pair in pairs):
            raise ValueError("a wall has both a value and a flux. Set one of them to null.")
        return self

    @field_validator("name")
    @classmethod
    def _is_free(cls, name: str) -> str:
        if name.lower() == "velocity":
            raise ValueError(f"the name '{name}' is reserved. Choose another.")
        return name

    @property
    def ends(self) -> tuple[float, float]:
        """Those of the profile of conduction, without any source or flux."""
        held = [value for value in self.walls or () if value is not None] or [0.0]
        return held[0], held[-1]

    @property
    def lift(self) -> float:
        """The force on the fluid at the lower wall, less that on the fluid at the upper."""
        return self.buoyancy * (self.ends[0] - self.ends[1])

    def viscosity_at(self, rayleigh: float, prandtl: float, height: float) -> float:
        if not self.lift > 0:
            raise InputError(NO_RAYLEIGH_NUMBER)
        return math.sqrt(prandtl * self.lift * height**3 / rayleigh)

    def with_diffusivity(self, diffusivity: float) -> "ScalarPhysics":
        terms = self.model_dump(include={*ScalarTerms.model_fields})
        return ScalarPhysics(**terms, diffusivity=diffusivity)


class ScalarPhysics(ScalarTerms):
    diffusivity: NonNegative


class Physics(Record):
    """All that is needed to rebuild a flow on one grid."""

    shape: tuple[int, ...]
    lengths: tuple[float, ...]
    viscosity: float
    forcing: Sinusoid | Part
    # Of the cells along y, from wall to wall. A periodic box has none.
    faces: tuple[float, ...] | None = None
    scalars: tuple[ScalarPhysics, ...] = ()
    # The angular velocity about x, y and z, if there is any.
    rotation: tuple[float, ...] = ()
    solid: Part | None = None

    @property
    def is_bounded(self) -> bool:
        """Whether the fluid meets any wall, be it a plane one or that of a body."""
        return bool(self.faces or self.solid)

    @property
    def components(self) -> int:
        """Counts those of the state: the velocity's, and the scalars."""
        return len(self.shape) + len(self.scalars)

    def on_grid(self, shape: Sequence[int]) -> Self:
        faces = self.faces and self.faces[:: self.shape[1] // shape[1]]
        return self.model_copy(update={"shape": tuple(shape), "faces": faces})

    @property
    def heights(self) -> list[float]:
        """Of the rows of cells along y."""
        if self.faces:
            return [upper - lower for lower, upper in pairwise(self.faces)]
        return [self.lengths[1] / self.shape[1]] * self.shape[1]

    @property
    def narrowest(self) -> list[float]:
        """The side of the narrowest cell along each axis."""
        sides = [length / cells for length, cells in zip(self.lengths, self.shape, strict=True)]
        return [sides[0], min(self.heights), *sides[2:]]

    @property
    def layout(self) -> str:
        """Names all of the flow that the shapes of a closure's weights may depend on."""
        cells, count = "x".join(map(str, self.shape)), len(self.scalars)
        parts = ["walls"] if self.faces else []
        if self.solid:
            parts.append("a solid")
        if count:
            parts.append(f"{count} scalar{'s' if count > 1 else ''}")
        return f"{cells} with {' and '.join(parts)}" if parts else cells

    def attributes(self) -> dict[str, Any]:
        """As a trajectory states it. Its arrays give the shape."""
        return {name: value for name, value in identity(self).items() if name != "shape"}

    @property
    def format_version(self) -> int:
        """Of the data and weights that state it: the earliest that can, so more readers do."""
        if self.scalars or self.rotation or self.solid:
            return 3
        return 1 if isinstance(self.forcing, Sinusoid) and not self.faces else 2
