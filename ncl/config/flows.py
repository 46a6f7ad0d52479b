"""The settings of a flow, and the built-in forcings and initial fields."""

import math
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from ncl.config.channel import Walls
from ncl.config.fields import Count, NonNegative, Number, Positive, Section, Some, parse_scalar
from ncl.config.parts import BuiltIn, built_in_or_own
from ncl.config.physics import Sinusoid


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


class BandOptions(Section):
    always_stated = ["power", "lowest", "highest"]

    power: NonNegative = 0.1
    lowest: Count = 1
    highest: Count = 2


class PressureGradientOptions(Section):
    always_stated = ["force"]

    force: Number = 1


class ConstantFluxOptions(Section):
    always_stated = ["bulk_velocity"]

    bulk_velocity: Number = 15.7


class ChannelOptions(Section):
    """Without a bulk velocity, the start takes the one that the forcing leads to."""

    bulk_velocity: Number | None = None
    noise: NonNegative = 0.15


class Spectrum(Section):
    """`E(k)`, with wavenumbers in radians per length."""

    wavenumbers: Some[Positive]
    energies: Some[Positive]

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
}
# These give one field, whatever the seed.
FIXED_STARTS = ("taylor_green",)


class Forcing(Sinusoid):
    kind: Annotated[str, built_in_or_own("forcing", ["kolmogorov", "none", *FORCINGS])] = (
        "kolmogorov"
    )
    options: dict[str, Any] | None = None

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
    options: dict[str, Any] | None = None
    peak_wavenumber: Annotated[Number, Field(ge=1)] = 10
    energy: Positive = 1.6
    snapshot: str | None = None
    perturbation: NonNegative = 1e-3

    @model_validator(mode="after")
    def _settings_of_its_kind(self) -> Self:
        if self.options and self.kind in ("random", "snapshot"):
            raise ValueError(f"kind: {self.kind} takes no options. Name another kind.")
        if self.kind == "snapshot" and self.snapshot is None:
            raise ValueError("kind: snapshot needs the key snapshot, with the path of a store.")
        return self


class Flow(Section):
    always_stated = ["dimension", "lengths", "reynolds", "forcing", "initial"]

    dimension: Annotated[Count, Field(ge=2, le=3)] = 2
    lengths: Some[Length] = [1]
    reynolds: Positive = 2000
    forcing: Forcing = Field(default_factory=Forcing)
    initial: Initial = Field(default_factory=Initial)
    walls: Walls | None = None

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
