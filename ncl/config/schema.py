"""The settings of an experiment. `config/config.yaml` shows the defaults."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ncl.columns import COLUMNS, LABELS, TRAINED_ON
from ncl.config.channel import GivenProfiles, Statistics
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
    parse_scalar,
    suggestion,
)
from ncl.config.flows import Flow, Spectrum
from ncl.config.parts import Named, NetworkPrecision, built_in_or_own
from ncl.config.training import OwnWindows, Posterior, Prior

FILTERS = ("face", "volume", "gaussian", "spectral")
SPLITS = ("train", "valid", "test")
TRAINING_FLOW = "training"
_MOST_TRAJECTORIES = 10_000


def _is_built_in_filter(name: str) -> str:
    if name not in FILTERS:
        raise ValueError(
            f"{name!r} is not a choice. {suggestion(name, FILTERS)} "
            "Give your own as {name: box, kind: file.py:function}."
        )
    return name


def _filter(value: Any) -> "str | Named":
    """Chosen here, since a union would report the faults of both its members."""
    is_own = isinstance(value, Mapping | Named)
    return Named.model_validate(value) if is_own else _is_built_in_filter(value)


class Trajectories(Section):
    always_stated = ["train", "valid", "test"]

    train: Annotated[Whole, Field(le=_MOST_TRAJECTORIES)] = 3
    valid: Annotated[Whole, Field(le=_MOST_TRAJECTORIES)] = 1
    test: Annotated[Count, Field(le=_MOST_TRAJECTORIES)] = 1


class ExtraFilter(Section):
    filter: Name
    resolutions: Distinct[Resolution]


class Dns(Section):
    always_stated = [
        "resolution", "store_resolution", "burn_in", "duration", "save_interval", "cfl",
        "precision", "trajectories", "extra_filters",
    ]  # fmt: skip

    scheme: Literal["staggered", "spectral", "none"] = "staggered"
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

    always_stated = ["start", "stop"]

    path: str
    start: Number | None = None
    stop: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _plain_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class Data(Section):
    always_stated = ["train", "valid"]

    train: Listed[Stored] = []
    valid: Listed[Stored] = []
    test: Some[Stored]


class Les(Section):
    always_stated = ["resolutions", "filters", "formulations", "substeps", "precision"]

    resolutions: Distinct[Resolution] = [[32]]
    filters: Distinct[Annotated[str | Named, BeforeValidator(_filter)]] = ["face"]
    formulations: Distinct[Literal["consistent", "inconsistent"]] = ["consistent"]
    substeps: Count = 2
    precision: Precision = "float32"

    @property
    def filter_names(self) -> list[str]:
        return [entry if isinstance(entry, str) else entry.name for entry in self.filters]

    @property
    def own_filters(self) -> list[Named]:
        return [entry for entry in self.filters if isinstance(entry, Named)]


class TrainingFlow(Section):
    flow: Name = TRAINING_FLOW
    resolutions: Distinct[Resolution] | None = None
    posterior: OwnWindows = Field(default_factory=OwnWindows)

    @model_validator(mode="before")
    @classmethod
    def _plain_name(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | cls) else {"flow": value}


class Model(Section):
    always_stated = ["options", "prior", "posterior", "training_seeds"]

    name: Name
    closure: Annotated[str, built_in_or_own("closure", BUILT_INS)]
    options: dict[str, Any] | None = None
    prior: dict[str, Any] | None = None
    posterior: dict[str, Any] | None = None
    training_seeds: Distinct[Whole] | None = None
    train_on: Distinct[TrainingFlow] | None = None
    start_from: str | None = None
    network_precision: NetworkPrecision | None = None
    sweep: dict[str, Distinct[Annotated[Any, BeforeValidator(parse_scalar)]]] | None = None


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


class GivenSpectrum(Spectrum):
    """A measured or published spectrum, to plot the runs against."""

    time: NonNegative
    flow: Name = TRAINING_FLOW


class OtherFlow(Section):
    """A further flow: overrides of the experiment's own, or imported data."""

    always_stated = ["flow", "dns"]

    name: Name
    flow: dict[str, Any] | None = None
    dns: dict[str, Any] | None = None
    data: Data | None = None
    resolutions: Distinct[Resolution] | None = None
    horizon: Positive | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.data and (self.flow or self.dns):
            raise ValueError("data replaces flow and dns. Remove it, or those.")
        return self


class Evaluation(Section):
    always_stated = ["horizon", "windows", "finer_resolutions", "test_flows"]

    horizon: Positive = 0.27
    windows: Count = 8
    worth: bool = True
    correlation_resolution: Resolution | None = None
    finer_resolutions: Listed[Resolution] = []
    test_flows: Listed[OtherFlow] = []
    metrics: Listed[Named] = []
    spectra: Listed[GivenSpectrum] = []
    statistics: Statistics = Field(default_factory=Statistics)
    profiles: Listed[GivenProfiles] = []


class Runtime(Section):
    """How jobs run. None of this is part of what identifies a result."""

    device: str = "auto"
    threads: Count = 1
    jobs_per_gpu: Count | None = None
    checkpoint_seconds: NonNegative = 300
    data_cache_gb: NonNegative | None = None

    @field_validator("device")
    @classmethod
    def _known_device(cls, value: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", value):
            raise ValueError(f"unknown device '{value}'. Use auto, cpu, cuda or cuda:N.")
        return value


class Config(Runtime):
    always_stated = [
        "name", "seed", "training_seeds", "deterministic", "flow", "dns", "data", "les", "models",
        "prior", "posterior", "evaluation",
    ]  # fmt: skip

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
        groups: dict[str, tuple[Sequence[str], list[str]]] = {
            "models": (["none"], [model.name for model in self.models]),
            "evaluation.test_flows": (
                [TRAINING_FLOW],
                [f.name for f in self.evaluation.test_flows],
            ),
            "les.filters": (["none", *FILTERS], [own.name for own in self.les.own_filters]),
            "evaluation.metrics": (
                [*LABELS, TRAINED_ON, *(measure.name for measure in COLUMNS)],
                [m.name for m in self.evaluation.metrics],
            ),
        }
        for key, (reserved, names) in groups.items():
            # Some file systems ignore case.
            seen = [name.lower() for name in names]
            for index, name in enumerate(names):
                if name.lower() in (*reserved, *seen[:index]):
                    cause = "reserved" if name.lower() in reserved else "used twice"
                    raise ValueError(f"{key}: the name '{name}' is {cause}. Choose another.")
        return self


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Merge dictionaries key by key and replace everything else, as Snakemake does.

    A part of another `kind` is replaced whole, so that it inherits no options.
    """
    merged = dict(base)
    for key, value in (overrides or {}).items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        if nested and "kind" in value:
            nested = merged[key].get("kind", value["kind"]) == value["kind"]
        merged[key] = merge(merged[key], value) if nested else value
    return merged
