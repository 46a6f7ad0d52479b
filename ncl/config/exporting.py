"""The flags of `ncl export`, and the physics that they ask for."""

from typing import Any, Self

from pydantic import field_validator, model_validator

from ncl.config.channel import Stretching, stretched_faces
from ncl.config.fields import Count, Listed, Number, Positive, Precision, Section
from ncl.config.flows import Length
from ncl.config.physics import Physics, ScalarPhysics, Sinusoid
from ncl.errors import InputError

_OF_THE_FLOW = (
    "grid",
    "lengths",
    "reynolds",
    "walls",
    "periodic",
    "stretching",
    "faces",
    "prandtl",
    "no_slip",
)


class ExportSettings(Section):
    grid: Listed[Count] = []
    lengths: Listed[Length] = []
    reynolds: Positive | None = None
    walls: bool = False
    periodic: bool = False
    stretching: Stretching | None = None
    faces: Listed[Number] = []
    prandtl: Listed[Positive] = []
    no_slip: bool = False
    precision: Precision | None = None
    options: dict[str, Any] = {}

    @field_validator("options", mode="before")
    @classmethod
    def _from_words(cls, value: Any) -> Any:
        if isinstance(value, list) and not all("=" in word for word in value):
            raise ValueError("give KEY=VALUE, such as constant=0.0635.")
        return dict(word.split("=", 1) for word in value) if isinstance(value, list) else value

    @model_validator(mode="after")
    def _one_boundary(self) -> Self:
        asks_for_walls = self.walls or self.faces or self.stretching is not None
        if (self.periodic and asks_for_walls) or (self.faces and self.stretching is not None):
            raise ValueError("give only one of --periodic, --stretching and --faces.")
        return self

    @property
    def flow_flags(self) -> list[str]:
        given = (name for name in _OF_THE_FLOW if name in self.model_fields_set)
        return [f"--{name.replace('_', '-')}" for name in given]

    def _faces(self, trained: Physics, rows: int, height: float) -> tuple[float, ...] | None:
        if self.faces:
            return tuple(y - self.faces[0] for y in self.faces)
        if self.periodic or not (self.walls or self.stretching is not None or trained.faces):
            return None
        if self.walls or self.stretching is not None:
            return stretched_faces(rows, height, self.stretching or 0)
        assert trained.faces
        if rows != trained.shape[1]:
            raise InputError(
                "these weights were trained between walls, so say where the new rows lie: give "
                "--walls for even ones, --stretching or --faces, or else --periodic."
            )
        return tuple(y * height / trained.lengths[1] for y in trained.faces)

    def physics(self, trained: Physics) -> Physics:
        """What the flags leave open is as the weights were trained."""
        if not self.flow_flags:
            return trained
        size = len(trained.shape)
        for flag, values in (("--grid", self.grid), ("--lengths", self.lengths)):
            if len(values) not in (0, 1, size):
                raise InputError(f"{flag}: the closure is {size}D, so give one number or {size}.")
        if self.grid and not self.lengths:
            raise InputError("--grid needs --lengths, since the force depends on the cells' size.")
        shape = tuple(self.grid * (size // max(1, len(self.grid)))) or trained.shape
        lengths = tuple(self.lengths * (size // max(1, len(self.lengths)))) or trained.lengths
        viscosity = 1 / self.reynolds if self.reynolds else trained.viscosity
        return Physics(
            shape=shape,
            lengths=lengths,
            viscosity=viscosity,
            # A closure does not read the forcing, which need not fit the new grid.
            forcing=Sinusoid(amplitude=0),
            faces=self._faces(trained, shape[1], lengths[1]),
            scalars=tuple(
                ScalarPhysics(name=f"scalar_{index}", diffusivity=viscosity / prandtl)
                for index, prandtl in enumerate(self.prandtl, 1)
            ),
        )
