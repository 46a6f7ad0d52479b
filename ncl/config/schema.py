"""The settings of an experiment. `config/config.yaml` shows the defaults."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ncl.columns import COLUMNS, LABELS, TRAINED_ON
from ncl.config.channel import GivenProfiles, Statistics, WallModel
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
    """The number of trajectories to train on, each a job of its own. There may be 10,000."""
    valid: Annotated[Whole, Field(le=_MOST_TRAJECTORIES)] = 1
    """The number of trajectories that choose the weights, and the time steps of `worth`."""
    test: Annotated[Count, Field(le=_MOST_TRAJECTORIES)] = 1
    """The number of trajectories to test on. Confidence intervals take two or more."""


class ExtraFilter(Section):
    filter: Name
    """A filter that the DNS applies as it runs, since it cannot be derived from the store."""
    resolutions: Distinct[Resolution]
    """The grids that it filters onto."""


class Dns(Section):
    always_stated = [
        "resolution", "store_resolution", "burn_in", "duration", "save_interval", "cfl",
        "precision", "trajectories", "extra_filters",
    ]  # fmt: skip

    scheme: Literal["staggered", "spectral", "none"] = "staggered"
    """The spectral scheme costs far less for the same accuracy, but needs a periodic box. With
    `none`, a channel trains on published profiles alone.
    """
    resolution: Resolution = [256]
    """The cells of the DNS: one number, or one for each axis."""
    store_resolution: Resolution | None = [64]
    """The grid of the stored face average. Any LES grid that divides it needs no new DNS. With
    `null`, the full field is stored.
    """
    burn_in: NonNegative = 0.3
    """The time that is simulated before the first snapshot."""
    duration: Positive = 1.5
    """The time that is simulated after the first snapshot."""
    save_interval: Positive = 0.005
    """The time between snapshots, of which there may be ten million."""
    cfl: Annotated[Positive, Field(le=1.2)] = 0.9
    """The time step as a share of its convective and viscous limits, up to 1.2."""
    precision: Precision = "float32"
    """The numbers that the DNS works in, and stores."""
    compact: bool = False
    """Stores the commutator in float16, and has the filtered data on a stored grid share the DNS's
    files through hard links. That takes 3/8 of the space.
    """
    trajectories: Trajectories = Field(default_factory=Trajectories)
    extra_filters: Listed[ExtraFilter] = []


class Stored(Section):
    """An imported trajectory, or the part of it from `start` to `stop` in its own time."""

    always_stated = ["start", "stop"]

    path: str
    """A store from `ncl import`. The path alone can stand for the whole entry."""
    start: Number | None = None
    """The first time to use."""
    stop: Number | None = None
    """The last time to use."""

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
    """The coarse grids. Each is a number, or a list with one for each axis: `[32, [64, 32]]`."""
    filters: Distinct[Annotated[str | Named, BeforeValidator(_filter)]] = ["face"]
    """Each is `face`, `volume`, `gaussian` or `spectral`, or an entry for one of your own."""
    formulations: Distinct[Literal["consistent", "inconsistent"]] = ["consistent"]
    """Whether the closure acts inside the pressure projection (`consistent`) or after it."""
    substeps: Count = 2
    """The time steps of the LES in one save interval."""
    precision: Precision = "float32"
    """The numbers that training and evaluation work in."""
    wall_model: WallModel | None = None
    """What gives the stress on the walls in place of no slip, in every run on an LES grid."""

    @property
    def filter_names(self) -> list[str]:
        return [entry if isinstance(entry, str) else entry.name for entry in self.filters]

    @property
    def own_filters(self) -> list[Named]:
        return [entry for entry in self.filters if isinstance(entry, Named)]


class TrainingFlow(Section):
    flow: Name = TRAINING_FLOW
    """`training` for the experiment's own flow, or a test flow's name. The name alone can stand for
    the whole entry.
    """
    resolutions: Distinct[Resolution] | None = None
    """The grids to train on. By default they are all those of that flow."""
    posterior: OwnWindows = Field(default_factory=OwnWindows)

    @model_validator(mode="before")
    @classmethod
    def _plain_name(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | cls) else {"flow": value}


class Model(Section):
    always_stated = ["options", "prior", "posterior", "training_seeds"]

    name: Name
    """What tables call the model. It must be unique whatever its case, and not `none`."""
    closure: Annotated[str, built_in_or_own("closure", BUILT_INS)]
    """A built-in closure, or your own as `file.py:Class` or `package.module:Class`."""
    options: dict[str, Any] | None = None
    """The closure's options, which your own gets as keyword arguments."""
    prior: dict[str, Any] | None = None
    """Settings of the section `prior` that differ for this model."""
    posterior: dict[str, Any] | None = None
    """Settings of the section `posterior` that differ for this model."""
    training_seeds: Distinct[Whole] | None = None
    """This model's own training seeds."""
    train_on: Distinct[TrainingFlow] | None = None
    """The flows and grids that one set of weights learns from. By default the model is trained on
    the experiment's flow, once for each grid.
    """
    start_from: str | None = None
    """The weights to start from: shipped ones, a path, or a model that is listed above."""
    network_precision: NetworkPrecision | None = None
    """The numbers that the network works in. By default they are `float32`, or those of
    `start_from`.
    """
    wall_model: WallModel | None = None
    """This model's own `les.wall_model`, which also replaces that of any flow."""
    sweep: dict[str, Distinct[Annotated[Any, BeforeValidator(parse_scalar)]]] | None = None
    """Settings, each with a list of values. The entry stands for a model per combination."""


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
    """The time of this spectrum, counted from the end of the burn-in."""
    flow: Name = TRAINING_FLOW
    """`training`, or the name of the test flow that the spectrum belongs to."""


class OtherFlow(Section):
    """A further flow: overrides of the experiment's own, or imported data."""

    always_stated = ["flow", "dns"]

    name: Name
    """The name of a further flow to test on, or to train on."""
    flow: dict[str, Any] | None = None
    """Settings of the section `flow` that differ for this flow."""
    dns: dict[str, Any] | None = None
    """Settings of the section `dns` that differ for this flow."""
    data: Data | None = None
    """Imported trajectories in place of those two, as in the section `data`."""
    resolutions: Distinct[Resolution] | None = None
    """This flow's own LES grids."""
    horizon: Positive | None = None
    """This flow's own length of a window."""
    wall_model: WallModel | None = None
    """This flow's own `les.wall_model`. With `none` its walls have no slip."""
    statistics: Statistics | None = None
    """Settings of the section `evaluation.statistics` that differ for this flow."""
    worth: bool | None = None
    """This flow's own `evaluation.worth`."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.data and (self.flow or self.dns):
            raise ValueError("data replaces flow and dns. Remove it, or those.")
        return self


class Evaluation(Section):
    always_stated = ["horizon", "windows", "finer_resolutions", "test_flows"]

    horizon: Positive = 0.27
    """The length in time of a forecast's window. It is rounded down to a saved time."""
    windows: Count = 8
    """The number of windows along each test trajectory."""
    worth: bool = True
    """Whether each closure's cost is set against that of finer grids."""
    ladder_cells: Count | None = None
    """With walls or a solid, the most cells that one of those grids may have. By default they are
    2²⁴ on a GPU, and 2¹⁷ on a CPU.
    """
    correlation_resolution: Resolution | None = None
    """A coarser grid, on whose face averages `correlation_time` is taken. It must divide the grid
    that is tested on.
    """
    finer_resolutions: Listed[Resolution] = []
    """Grids that run without a closure only. Each is scored against the DNS filtered to it."""
    test_flows: Listed[OtherFlow] = []
    metrics: Listed[Named] = []
    """Measures of your own. Each becomes a column of the summary."""
    spectra: Listed[GivenSpectrum] = []
    """Measured or published spectra, which the report sets the runs beside."""
    statistics: Statistics = Field(default_factory=Statistics)
    profiles: Listed[GivenProfiles] = []
    """Published profiles of a channel, to compare with or to train on."""


class Runtime(Section):
    """How jobs run. None of this is part of what identifies a result."""

    device: str = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`. To ask for a GPU that is missing is an error."""
    threads: Count = 1
    """The CPU threads of each job. They change the rounding, so they never follow `--cores`."""
    jobs_per_gpu: Count | None = None
    """The jobs on one card at once. By default there are as many as fit."""
    checkpoint_seconds: NonNegative = 300
    """The time between two checkpoints of a DNS or a training."""
    data_cache_gb: NonNegative | None = None
    """A larger split streams from disk, with prefetching. By default it follows the free memory."""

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
    """Results go to `results/<name>/`. A name has up to 60 letters, digits, `_`, `.` and `-`, and
    is kept as typed, so `1.10` is not `1.1`.
    """
    seed: Whole = 0
    """The seed of the DNS. Each trajectory joins it with its split and number, so a new one changes
    no other.
    """
    training_seeds: Distinct[Whole] = [0]
    """Each learned model is trained once for each of these seeds."""
    deterministic: bool = False
    """Makes training on a GPU repeat bit for bit."""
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
