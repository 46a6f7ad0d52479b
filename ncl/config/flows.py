"""The settings of a flow, and the built-in forcings and initial fields."""

import math
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from ncl.config.channel import Walls
from ncl.config.fields import (
    Count,
    Listed,
    NonNegative,
    Number,
    Positive,
    Section,
    Some,
    parse_scalar,
)
from ncl.config.parts import BuiltIn, built_in_or_own
from ncl.config.physics import NO_RAYLEIGH_NUMBER, Sinusoid
from ncl.config.scalars import StatedScalar
from ncl.config.solid import ATTACHED, Solid


def _multiple_of_pi(value: Any) -> Any:
    spelling = r"(\d*\.?\d+)? *\*? *(?:pi|π)(?: */ *([1-9]\d*))?"
    match = isinstance(value, str) and re.fullmatch(spelling, value.strip(), re.IGNORECASE)
    return float(match[1] or 1) * math.pi / int(match[2] or 1) if match else value


def _within_range(length: float) -> float:
    if not 1e-30 <= length <= 1e30:
        raise ValueError(f"must be from 1e-30 to 1e30, not {length:g}. Use other units.")
    return length


Length = Annotated[Positive, AfterValidator(_within_range), BeforeValidator(_multiple_of_pi)]


class LinearOptions(Section):
    always_stated = ["rate"]

    rate: Number = 0.1
    """The force is `rate * u`."""


class BandOptions(Section):
    always_stated = ["power", "lowest", "highest"]

    power: NonNegative = 0.1
    """The force is `power * u_band / (2 E_band)`, which adds energy at this rate."""
    lowest: Count = 1
    """The first shell of the spectrum that is forced."""
    highest: Count = 2
    """The last shell that is forced."""


class PressureGradientOptions(Section):
    always_stated = ["force"]

    force: Number = 1
    """The uniform force along x."""


class ConstantFluxOptions(Section):
    always_stated = ["bulk_velocity"]

    bulk_velocity: Number = 15.7
    """The mean velocity along x that the force holds."""


class ChannelOptions(Section):
    """Without a bulk velocity, the start takes the one that the forcing leads to."""

    bulk_velocity: Number | None = None
    """By default it is that of the forcing, by Dean's correlation for a pressure gradient, and 1
    for any other.
    """
    noise: NonNegative = 0.15
    """The rms of the noise, as a share of the bulk velocity."""


class Spectrum(Section):
    """`E(k)`, with wavenumbers in radians per length."""

    wavenumbers: Some[Positive]
    """Increasing wavenumbers, in radians per length."""
    energies: Some[Positive]
    """The energy spectrum `E(k)` at each of them."""

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        if not 2 <= len(self.wavenumbers) == len(self.energies):
            raise ValueError("give two or more wavenumbers, and one energy for each.")
        if sorted(set(self.wavenumbers)) != self.wavenumbers:
            raise ValueError("the wavenumbers must increase.")
        return self


FORCINGS = {
    "linear": BuiltIn("ncl.flows.forcings:Linear", LinearOptions),
    "band": BuiltIn("ncl.flows.forcings:Band", BandOptions),
    "pressure_gradient": BuiltIn("ncl.flows.channel:pressure_gradient", PressureGradientOptions),
    "constant_flux": BuiltIn("ncl.flows.channel:constant_flux", ConstantFluxOptions),
}
STARTS = {
    "taylor_green": BuiltIn("ncl.flows.initial:taylor_green"),
    "spectrum": BuiltIn("ncl.flows.initial:from_spectrum", Spectrum),
    "channel": BuiltIn("ncl.flows.channel:channel_start", ChannelOptions),
    "rest": BuiltIn("ncl.flows.initial:at_rest"),
}
# These give one field, whatever the seed.
FIXED_STARTS = ("taylor_green", "rest")


class Forcing(Sinusoid):
    kind: Annotated[str, built_in_or_own("forcing", ["kolmogorov", "none", *FORCINGS])] = (
        "kolmogorov"
    )
    """`kolmogorov`, `none`, `linear`, `band`, `pressure_gradient`, `constant_flux`, or your own."""
    options: dict[str, Any] | None = None
    """The options of any kind but the first two."""

    @model_validator(mode="after")
    def _settings_of_its_kind(self) -> Self:
        if self.options and self.kind in ("kolmogorov", "none"):
            raise ValueError(f"kind: {self.kind} takes no options. Name another kind.")
        if self.drag and self.kind not in ("kolmogorov", "none"):
            raise ValueError(f"drag goes with kind: kolmogorov, not with {self.kind}. Set it to 0.")
        return self


class Initial(Section):
    always_stated = ["peak_wavenumber", "energy", "snapshot", "perturbation"]

    kind: Annotated[str, built_in_or_own("initial field", ["random", "snapshot", *STARTS])] = (
        "random"
    )
    """`random`, `snapshot`, `taylor_green`, `spectrum`, `channel`, `rest`, or your own."""
    options: dict[str, Any] | None = None
    """The options of any kind but the first two."""
    peak_wavenumber: Annotated[Number, Field(ge=1)] = 10
    """The scale of the random start, in waves across the box."""
    energy: Positive = 1.6
    """The random start's mean of half the squared speed."""
    mean_velocity: Some[Number] | None = None
    """A uniform velocity that is added to the random start, with one number for each axis."""
    snapshot: str | None = None
    """An imported store on the grid of the DNS, whose first field starts each trajectory."""
    perturbation: NonNegative = 1e-3
    """The relative size of the random field that is added to that snapshot."""

    @model_validator(mode="after")
    def _settings_of_its_kind(self) -> Self:
        if self.options and self.kind in ("random", "snapshot"):
            raise ValueError(f"kind: {self.kind} takes no options. Name another kind.")
        if self.kind == "snapshot" and self.snapshot is None:
            raise ValueError("kind: snapshot needs the key snapshot, with the path of a store.")
        if self.mean_velocity and (self.kind != "random" or self.snapshot):
            raise ValueError("mean_velocity goes with the random start only. Remove it.")
        return self


class Flow(Section):
    always_stated = ["dimension", "lengths", "reynolds", "forcing", "initial"]

    dimension: Annotated[Count, Field(ge=2, le=3)] = 2
    """2 or 3."""
    lengths: Some[Length] = [1]
    """The sides of the box: one number, or one for each axis. `2pi` and `4pi/3` work too."""
    reynolds: Positive = 2000
    """The viscosity is the inverse of this number."""
    rayleigh: Positive | None = None
    """With this number, the viscosity follows from it and not from `reynolds`. It is that of the
    first buoyant scalar, on the whole gap and the difference between its walls.
    """
    forcing: Forcing = Field(default_factory=Forcing)
    initial: Initial = Field(default_factory=Initial)
    walls: Walls | None = None
    """Puts no-slip walls at both ends of y. With `true`, the cells between them are even."""
    solid: Solid | None = None
    scalars: Listed[StatedScalar] = []
    rotation: Annotated[list[Number], Field(min_length=3, max_length=3)] | None = None
    """The angular velocity about x, y and z. It adds the force `-2 rotation x u`."""

    @property
    def is_bounded(self) -> bool:
        """Whether the fluid meets any wall, be it a plane one or that of a body."""
        return bool(self.walls or self.solid)

    @property
    def viscosity(self) -> float:
        if self.rayleigh is None:
            return 1 / self.reynolds
        scalar = next(scalar for scalar in self.scalars if scalar.buoyancy)
        height = self.lengths[min(1, len(self.lengths) - 1)]
        return scalar.viscosity_at(self.rayleigh, scalar.prandtl, height)

    @model_validator(mode="after")
    def _scalars_and_rotation_fit(self) -> Self:
        names = [scalar.name.lower() for scalar in self.scalars]
        if len(set(names)) < len(names):
            raise ValueError("scalars: two have the same name. Rename one.")
        for scalar in self.scalars:
            scalar.check_fits(self.dimension, self.walls is not None, self.solid is not None)
        if self.rayleigh and not next((s.lift for s in self.scalars if s.buoyancy), 0) > 0:
            raise ValueError(NO_RAYLEIGH_NUMBER)
        if self.dimension == 2 and any((self.rotation or ())[:2]):
            raise ValueError("rotation about x or y would turn a 2D flow out of its plane.")
        return self

    @model_validator(mode="after")
    def _solid_has_its_wall(self) -> Self:
        if self.solid and self.solid.kind in ATTACHED and not self.walls:
            raise ValueError(f"solid: a {self.solid.kind} stands on a wall. Set flow.walls: true.")
        return self

    def faces(self, cells: int, height: float, key: str) -> tuple[float, ...] | None:
        """Returns those of so many cells along y. `key` is where the config asks for them."""
        return self.walls.faces_of(cells, height, key) if self.walls else None

    @field_validator("walls", mode="before")
    @classmethod
    def _true_is_even(cls, value: Any) -> Any:
        switch = parse_scalar(value)
        return ({} if switch else None) if isinstance(switch, bool) else value

    @field_validator("forcing", mode="before")
    @classmethod
    def _null_is_unforced(cls, value: Any) -> Any:
        return {"amplitude": 0} if value in (None, False, "none", "false") else value
