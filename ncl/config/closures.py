"""The built-in closures and their options, known here so that planning needs no torch."""

from typing import Any, Literal, NamedTuple, Self

from pydantic import model_validator

from ncl.config.fields import Count, Listed, NonNegative, Section, Some, Whole

Activation = Literal["identity", "tanh", "relu", "gelu", "silu"]


class ConstantOptions(Section):
    constant: NonNegative = 0.1


class CNNOptions(Section):
    """`channels` lists the hidden widths; the other lists have one more entry, for the output."""

    channels: Listed[Count] = [24, 24, 24, 24]
    radii: Some[Whole] = [2]
    activations: Some[Activation] = ["tanh"]
    biases: Some[bool] = [True]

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
    clipping: Literal["local", "mean"] = "local"


class AttentionOptions(CNNOptions):
    patch: Count = 8
    heads: Count = 4
    head_channels: Count = 8


class FNOOptions(Section):
    channels: Some[Count] = [16, 16, 16, 16]
    modes: Count = 8


class CNOOptions(Section):
    channels: Some[Count] = [16, 32]
    radius: Count = 1


class EquivariantOptions(Section):
    channels: Some[Count] = [4, 4, 4, 4]
    radius: Count = 2


class TensorBasisOptions(Section):
    channels: Some[Count] = [32, 32]


class StressOptions(Section):
    channels: Count = 24
    blocks: Count = 4


class BuiltIn(NamedTuple):
    """`learned` closures train in both stages, `fitted` ones have a constant, `fixed` neither."""

    class_name: str
    kind: Literal["learned", "fitted", "fixed"]
    options: type[Section]
    dimensions: tuple[int, ...] = (2, 3)


# Each lives in the module of its name, in `ncl.closures`.
BUILT_INS = {
    "smagorinsky": BuiltIn("Smagorinsky", "fitted", ConstantOptions),
    "dynamic_smagorinsky": BuiltIn("DynamicSmagorinsky", "fixed", DynamicOptions),
    "leith": BuiltIn("Leith", "fitted", ConstantOptions, dimensions=(2,)),
    "clark": BuiltIn("Clark", "fitted", ConstantOptions),
    "vreman": BuiltIn("Vreman", "fitted", ConstantOptions),
    "cnn": BuiltIn("CNN", "learned", CNNOptions),
    "fno": BuiltIn("FNO", "learned", FNOOptions),
    "cno": BuiltIn("CNO", "learned", CNOOptions),
    "attention": BuiltIn("AttentionCNN", "learned", AttentionOptions),
    "equivariant": BuiltIn("EquivariantCNN", "learned", EquivariantOptions),
    "tensor_basis": BuiltIn("TensorBasis", "learned", TensorBasisOptions),
    "skew_symmetric": BuiltIn("SkewSymmetric", "learned", CNNOptions),
    "stress": BuiltIn("Stress", "learned", StressOptions),
}
