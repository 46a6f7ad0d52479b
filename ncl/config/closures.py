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


class BuiltIn(NamedTuple):
    """`learned` closures train in both stages, `fitted` ones have a constant, `fixed` neither."""

    path: str
    kind: Literal["learned", "fitted", "fixed"]
    options: type[Section] = Section
    dimensions: tuple[int, ...] = (2, 3)


BUILT_INS = {
    "smagorinsky": BuiltIn("ncl.closures.smagorinsky:Smagorinsky", "fitted", ConstantOptions),
    "cnn": BuiltIn("ncl.closures.cnn:CNN", "learned", CNNOptions),
}
