"""What a trajectory obeys, as it is stored with data and weights."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

from ncl.config.fields import Count, NonNegative, Number, Record, Section
from ncl.config.identity import identity
from ncl.config.parts import Part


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


class Physics(Record):
    """All that is needed to rebuild a flow on one grid."""

    shape: tuple[int, ...]
    lengths: tuple[float, ...]
    viscosity: float
    forcing: Sinusoid | Part
    # Of the cells along y, from wall to wall. A periodic box has none.
    faces: tuple[float, ...] | None = None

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
        """Names all of the grid that the shapes of a closure's weights may depend on."""
        cells = "x".join(map(str, self.shape))
        return f"{cells} with walls" if self.faces else cells

    def attributes(self) -> dict[str, Any]:
        """As a trajectory states it. Its arrays give the shape."""
        return {name: value for name, value in identity(self).items() if name != "shape"}

    @property
    def format_version(self) -> int:
        """Of the data and weights that state it: the earliest that can, so more readers do."""
        return 1 if isinstance(self.forcing, Sinusoid) and not self.faces else 2
