"""The settings of an experiment. `config/config.yaml` shows the defaults."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ncl.config.closures import BUILT_INS
from ncl.config.fields import (
    Count,
    Distinct,
    Listed,
    Name,
    NonNegative,
    Number,
    Positive,
    Precision,
    Resolution,
    Section,
    Some,
    Whole,
    suggestion,
)
from ncl.config.physics import Forcing
from ncl.config.training import Posterior, Prior

Filter = Literal["face", "volume", "gaussian", "spectral"]
SPLITS = ("train", "valid", "test")


class Initial(Section):
    peak_wavenumber: Annotated[Number, Field(ge=1)] = 10
    energy: Positive = 1.6
    snapshot: str | None = None
    perturbation: NonNegative = 1e-3


class Flow(Section):
    dimension: Annotated[Count, Field(ge=2, le=3)] = 2
    lengths: Some[Positive] = [1]
    reynolds: Positive = 2000
    forcing: Forcing = Field(default_factory=Forcing)
    initial: Initial = Field(default_factory=Initial)

    @field_validator("forcing", mode="before")
    @classmethod
    def _null_is_unforced(cls, value: Any) -> Any:
        return {"amplitude": 0} if value in (None, False, "none", "false") else value


class Trajectories(Section):
    train: Whole = 3
    valid: Whole = 1
    test: Count = 1


class ExtraFilter(Section):
    filter: Filter
    resolutions: Distinct[Resolution]


class Dns(Section):
    resolution: Resolution = [256]
    store_resolution: Resolution | None = [64]
    burn_in: NonNegative = 0.3
    duration: Positive = 1.5
    save_interval: Positive = 0.005
    cfl: Annotated[Positive, Field(le=1.2)] = 0.9
    precision: Precision = "float32"
    trajectories: Trajectories = Field(default_factory=Trajectories)
    extra_filters: Listed[ExtraFilter] = []


class Stored(Section):
    """An imported trajectory, or the part of it from `start` to `stop` in its own time."""

    path: str
    start: Number | None = None
    stop: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _plain_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class Data(Section):
    train: Listed[Stored] = []
    valid: Listed[Stored] = []
    test: Some[Stored]


class Les(Section):
    resolutions: Distinct[Resolution] = [[32]]
    filters: Distinct[Filter] = ["face"]
    formulations: Distinct[Literal["consistent", "inconsistent"]] = ["consistent"]
    substeps: Count = 2
    precision: Precision = "float32"


class Model(Section):
    name: Name
    closure: str
    options: dict[str, Any] | None = None
    prior: dict[str, Any] | None = None
    posterior: dict[str, Any] | None = None
    training_seeds: Distinct[Whole] | None = None

    @field_validator("closure")
    @classmethod
    def _built_in_or_path(cls, value: str) -> str:
        if value not in BUILT_INS and not re.fullmatch(r".+:[^\W\d]\w*", value):
            raise ValueError(
                f"unknown closure '{value}'. {suggestion(value, BUILT_INS)} "
                "Name your own as file.py:Class or package.module:Class."
            )
        return value


def _default_models() -> list[Model]:
    recipe = {"projected": True, "augment": True, "learning_rate": 5e-3, "warmup": 50, "clip": 1}
    stress = Model(
        name="stress",
        closure="stress",
        options={"channels": 16},
        prior=recipe,
        posterior={"learning_rate": 5e-4},
    )
    return [*(Model(name=name, closure=name) for name in ("smagorinsky", "cnn")), stress]


class OtherFlow(Section):
    """A flow to test on, as overrides of the one trained on."""

    name: Name
    flow: dict[str, Any] | None = None
    dns: dict[str, Any] | None = None


class Evaluation(Section):
    horizon: Positive = 0.27
    windows: Count = 8
    finer_resolutions: Listed[Resolution] = []
    test_flows: Listed[OtherFlow] = []


class Runtime(Section):
    """How jobs run. None of this is part of what identifies a result."""

    device: str = "auto"
    threads: Count = 1
    checkpoint_seconds: NonNegative = 300
    data_cache_gb: NonNegative | None = None

    @field_validator("device")
    @classmethod
    def _known_device(cls, value: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", value):
            raise ValueError(f"unknown device '{value}'. Use auto, cpu, cuda or cuda:N.")
        return value


class Config(Runtime):
    name: Name = "default"
    seed: Whole = 0
    training_seeds: Distinct[Whole] = [0]
    deterministic: bool = False
    flow: Flow = Field(default_factory=Flow)
    dns: Dns = Field(default_factory=Dns)
    data: Data | None = None
    les: Les = Field(default_factory=Les)
    models: Listed[Model] = Field(default_factory=_default_models)
    prior: Prior = Field(default_factory=Prior)
    posterior: Posterior = Field(default_factory=Posterior)
    evaluation: Evaluation = Field(default_factory=Evaluation)

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        groups = {
            "models": ("none", [model.name for model in self.models]),
            "evaluation.test_flows": ("training", [f.name for f in self.evaluation.test_flows]),
        }
        for key, (reserved, names) in groups.items():
            # Some file systems ignore case.
            seen = [name.lower() for name in names]
            for index, name in enumerate(names):
                if name.lower() in (reserved, *seen[:index]):
                    cause = "reserved" if name.lower() == reserved else "used twice"
                    raise ValueError(f"{key}: the name '{name}' is {cause}. Choose another.")
        return self


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Merge dictionaries key by key and replace everything else, as Snakemake does."""
    merged = dict(base)
    for key, value in (overrides or {}).items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged
