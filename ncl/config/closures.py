"""The built-in closures and their options, known here so that planning needs no torch."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ncl.config.fields import Count, Listed, NonNegative, Positive, Section, Some, Whole
from ncl.config.parts import BuiltIn, Part
from ncl.config.physics import Physics
from ncl.errors import InputError

_LARGEST_RADIUS = 128
USUAL_PRANDTL = 0.6
Activation = Literal["identity", "tanh", "relu", "gelu", "silu"]


class ConstantOptions(Section):
    always_stated = ["constant"]

    constant: NonNegative = 0.1
    """The constant. It is fitted unless you state it."""


class EddyOptions(ConstantOptions):
    prandtl: Positive | None = None
    """The turbulent Prandtl number, by which scalars mix. Unless you state it, it is fitted with
    the constant, or else is 0.6.
    """


class WALEOptions(EddyOptions):
    always_stated = []

    constant: NonNegative = 0.5


class AMDOptions(EddyOptions):
    always_stated = []

    constant: NonNegative = 0.3


class CNNOptions(Section):
    """`channels` lists the hidden widths; the other lists have one more entry, for the output."""

    always_stated = ["channels", "radii", "activations", "biases"]

    channels: Listed[Count] = [24, 24, 24, 24]
    """The widths of the hidden layers."""
    radii: Some[Annotated[Whole, Field(le=_LARGEST_RADIUS)]] = [2]
    """How many cells each layer reaches."""
    activations: Some[Activation] = ["tanh"]
    """The activation of each layer."""
    biases: Some[bool] = [True]
    """Whether each layer has a bias."""
    exact_input: bool = False
    """Whether the first layer also reads what rounding takes from its input."""

    @model_validator(mode="after")
    def _one_entry_per_layer(self) -> Self:
        hidden = len(self.channels)
        outputs: dict[str, Any] = {
            "radii": self.radii[0],
            "activations": "identity",
            "biases": False,
        }
        for key, output in outputs.items():
            values = getattr(self, key)
            if len(values) == 1 and (hidden or key not in self.model_fields_set):
                setattr(self, key, [*values * hidden, output])
            elif len(values) != hidden + 1:
                raise ValueError(
                    f"{key} has {len(values)} entries. Give one value, or {hidden + 1}: "
                    "one for each hidden layer in channels and one for the output layer."
                )
        return self


class DynamicOptions(Section):
    always_stated = ["clipping"]

    clipping: Literal["local", "mean"] = "local"
    """Whether negative parts are dropped before the average, or after it."""
    test_width: Annotated[Positive, Field(gt=1)] = 2
    """The width of the test filter, in cells."""
    prandtl: Positive = USUAL_PRANDTL
    """The turbulent Prandtl number, by which scalars mix."""


class AttentionOptions(CNNOptions):
    always_stated = [*CNNOptions.always_stated, "patch", "heads", "head_channels"]

    patch: Count = 8
    """The side of a patch, in cells."""
    heads: Count = 4
    """The number of heads."""
    head_channels: Count = 8
    """The width of each head."""


class FNOOptions(Section):
    always_stated = ["channels", "modes"]

    channels: Some[Count] = [16, 16, 16, 16]
    """The widths of the layers."""
    modes: Count = 8
    """The waves that each layer keeps along an axis."""


class CNOOptions(Section):
    always_stated = ["channels", "radius"]

    channels: Some[Count] = [16, 32]
    """The width at each level."""
    radius: Annotated[Count, Field(le=_LARGEST_RADIUS)] = 1
    """How many cells each convolution reaches."""


class EquivariantOptions(Section):
    always_stated = ["channels", "radius"]

    channels: Some[Count] = [4, 4, 4, 4]
    """The widths of the hidden layers, before their copies for each symmetry."""
    radius: Annotated[Count, Field(le=_LARGEST_RADIUS)] = 2
    """How many cells each convolution reaches."""


class TensorBasisOptions(Section):
    always_stated = ["channels"]

    channels: Some[Count] = [32, 32]
    """The widths of the hidden layers."""


class StressOptions(Section):
    always_stated = ["channels", "blocks"]

    channels: Count = 24
    """The width of the network."""
    blocks: Annotated[Count, Field(le=1000)] = 4
    """The number of its gated blocks."""
    bound: Positive | None = None
    """Between walls, this limits each flux to so many `u_tau^2`."""


class LocalOptions(Section):
    always_stated = ["channels", "backscatter"]

    channels: Count = 32
    """The width of the network."""
    backscatter: bool | Literal["modelled_walls"] = False
    """Whether the network may add energy to the flow. With `modelled_walls`, it may only between
    walls that have a wall model, and no body between them.
    """
    wall_model: bool = False
    """Whether it brings its own wall model, which is `equilibrium` with a learned intercept. In
    free convection that does not act.
    """
    scalars: bool = False
    """Whether it has weights for the flux of scalars. It gets them if it is built for, or trained
    on, a flow that has any.
    """


@dataclass(frozen=True, kw_only=True)
class Closure(BuiltIn):
    """`learned` closures train in both stages, `fitted` ones have a constant, `fixed` neither."""

    training: Literal["learned", "fitted", "fixed"] = "learned"
    dimensions: tuple[int, ...] = (2, 3)
    walls: bool = False
    scalars: bool = False
    bodies: bool = False


def _eddy_viscosity(path: str, options: type[Section] = EddyOptions, **traits: Any) -> Closure:
    traits = {"training": "fitted", "walls": True, "scalars": True, "bodies": True, **traits}
    return Closure(f"ncl.closures.{path}", options, **traits)


BUILT_INS = {
    "smagorinsky": _eddy_viscosity("smagorinsky:Smagorinsky"),
    "dynamic_smagorinsky": _eddy_viscosity(
        "dynamic_smagorinsky:DynamicSmagorinsky", DynamicOptions, training="fixed"
    ),
    "leith": _eddy_viscosity("leith:Leith", dimensions=(2,), walls=False, bodies=False),
    "clark": Closure(
        "ncl.closures.clark:Clark", ConstantOptions, training="fitted", walls=True, bodies=True
    ),
    "vreman": _eddy_viscosity("vreman:Vreman"),
    "wale": _eddy_viscosity("wale:WALE", WALEOptions),
    # On square cells in 2D it vanishes.
    "amd": _eddy_viscosity("amd:AMD", AMDOptions, dimensions=(3,)),
    "cnn": Closure("ncl.closures.cnn:CNN", CNNOptions, walls=True, scalars=True),
    "fno": Closure("ncl.closures.fno:FNO", FNOOptions),
    "cno": Closure("ncl.closures.cno:CNO", CNOOptions),
    "attention": Closure("ncl.closures.attention:AttentionCNN", AttentionOptions),
    "equivariant": Closure("ncl.closures.equivariant:EquivariantCNN", EquivariantOptions),
    "tensor_basis": Closure("ncl.closures.tensor_basis:TensorBasis", TensorBasisOptions),
    "skew_symmetric": Closure("ncl.closures.skew_symmetric:SkewSymmetric", CNNOptions),
    "stress": Closure("ncl.closures.stress:Stress", StressOptions, walls=True),
    "local": Closure(
        "ncl.closures.local:Local", LocalOptions, version=2, walls=True, scalars=True, bodies=True
    ),
}


def fitted_closures(physics: Physics) -> list[str]:
    return [
        name
        for name, closure in BUILT_INS.items()
        if closure.training == "fitted"
        and len(physics.shape) in closure.dimensions
        and (closure.walls or not physics.faces)
        and (closure.scalars or not physics.scalars)
        and (closure.bodies or not physics.solid)
    ]


def check_body(closure: Part, dimension: int) -> None:
    """Refuses a closure for a flow with a solid, unless it reads nothing through that."""
    if closure.kind in BUILT_INS and not BUILT_INS[closure.kind].bodies:
        able = ", ".join(name for name, built_in in BUILT_INS.items() if built_in.bodies)
        raise InputError(
            f"the closure {closure.kind} would read through a solid. Use {able} or your own."
        )
    if closure.kind == "dynamic_smagorinsky" and dimension == 2:
        raise InputError(
            "around a solid, the closure dynamic_smagorinsky averages along z, so it needs 3D."
        )


def check_boundaries(closure: Part, walls: bool) -> None:
    if walls and closure.kind in BUILT_INS and not BUILT_INS[closure.kind].walls:
        able = ", ".join(name for name, built_in in BUILT_INS.items() if built_in.walls)
        raise InputError(
            f"the closure {closure.kind} needs a periodic box. With walls, use {able} or your own."
        )
    if not walls and closure.kind == "stress" and closure.options.get("bound"):
        raise InputError("the bound of the closure stress is in wall units, so it needs walls.")


def check_scalars(closure: Part) -> None:
    """Refuses a closure for a flow with scalars, unless it can model their flux."""
    if closure.kind in BUILT_INS and not BUILT_INS[closure.kind].scalars:
        able = ", ".join(name for name, built_in in BUILT_INS.items() if built_in.scalars)
        raise InputError(
            f"the closure {closure.kind} cannot handle scalars. Use {able} or your own."
        )
    if closure.kind == "local" and not closure.options.get("scalars"):
        raise InputError(
            "the closure local has no weights for scalars, since it is not trained on any. "
            "Train it on a flow that has one."
        )
