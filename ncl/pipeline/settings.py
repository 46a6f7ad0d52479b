"""What decides the result of each kind of job. A key hashes `identity(settings)`.

Give a new field a default that means what jobs did without it, and no key changes.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal, TypeAlias

from ncl.config.fields import Item, Precision, Record
from ncl.config.parts import Part, Recipe
from ncl.config.physics import Physics
from ncl.config.schema import SPLITS
from ncl.config.training import Posterior, Prior

Shape: TypeAlias = tuple[int, ...]
# With several flows or grids: how many trajectories of each lie in each input, in order.
Mix: TypeAlias = list[dict[str, int]]
START_COUNT, _MOST_START_CELLS = 8, 2**21


class RandomStart(Record):
    peak_wavenumber: float
    energy: float


class SnapshotStart(Record):
    """`snapshot` is the fingerprint of the store that holds it."""

    snapshot: str
    peak_wavenumber: float
    perturbation: float


class Simulate(Record):
    physics: Physics
    initial: RandomStart | SnapshotStart | Part
    seed: tuple[int, ...]
    burn_in: float
    snapshots: int
    save_interval: float
    cfl: float
    precision: Precision
    store_shape: Shape
    extra_filters: list[tuple[str, Shape]]
    own_filters: dict[str, Part] = {}
    scheme: str = "staggered"

    @property
    def stored_filter(self) -> str:
        """A spectral field is divergence-free on a staggered grid only as a face average."""
        is_whole = self.store_shape == self.physics.shape and self.scheme == "staggered"
        return "none" if is_whole else "face"

    @property
    def start_shape(self) -> Shape | None:
        """A held-out trajectory keeps a few fields on this finer grid, to start ladders from."""
        if self.physics.faces or (self.seed and SPLITS[self.seed[1]] == "train"):
            return None

        def fits(shape: Shape) -> bool:
            sizes = zip(shape, self.physics.shape, strict=True)
            if self.scheme == "spectral":
                return all(n <= 4 * waves for n, waves in sizes)
            return shape != self.physics.shape and not any(cells % n for n, cells in sizes)

        finer = (tuple(n * factor for n in self.store_shape) for factor in (16, 8, 4, 2))
        return next((s for s in finer if math.prod(s) <= _MOST_START_CELLS and fits(s)), None)


class OwnFilter(Record):
    part: Part
    fine_shape: Shape


class Coarsen(Record):
    """`physics` is on the coarse grid; `store` names the DNS's store to read."""

    filter: str
    physics: Physics
    store: str
    own_filter: OwnFilter | None = None


class CoarsenImported(Coarsen):
    fingerprint: str
    range: tuple[int, int]


class OnDevice(Record):
    precision: Precision
    deterministic: bool


class Rollouts(OnDevice):
    formulation: str
    substeps: int


class Profiles(Record):
    """Each curve is `y / h` and the values there, in wall units."""

    friction_reynolds: float
    curves: dict[str, tuple[list[float], list[float]]]


# Published profiles by name. The first ranks the runs, and a key ignores the order of a dict.
Given: TypeAlias = list[tuple[str, Profiles]]


class SpinUp(Record):
    """How a channel without a DNS becomes turbulent: on the LES grid, without a closure."""

    physics: Physics
    initial: Part
    seed: int
    burn_in: float
    cfl: float


class FreeRuns(Record):
    """Counted in intervals. They start from the job's data, unless there is a `spin_up`."""

    spin_up: SpinUp | None
    count: int
    interval: float
    burn_in: int
    samples: int
    total: int


class Target(Record):
    """The profiles to train on: given ones, or else those of the data that have this name."""

    name: str
    given: Profiles | None
    friction_weight: float
    runs: FreeRuns


class Adopt(Record):
    """Weights from outside the experiment. `physics` is what they were trained on."""

    recipe: Recipe
    fingerprint: str
    physics: Physics


class Validation(Record):
    """What a training's score holds beside the plain error, or in its place."""

    projected: bool = False
    own_loss: bool = False
    # Whether the terms are plain squares, and not relative ones.
    squared: bool = False
    energy_weight: float = 0
    enstrophy_weight: float = 0
    spectrum_weight: float = 0


class TrainPrior(OnDevice):
    recipe: Recipe
    seed: int
    training: Prior
    own_loss: Part | None = None
    mix: Mix = []
    # Without one, the score is the plain error, projected if the training's is.
    validation: Validation | None = None


class TrainPosterior(Rollouts):
    recipe: Recipe
    seed: int
    training: Posterior
    own_loss: Part | None = None
    mix: Mix = []
    # For each flow and grid, if any of them departs from `training`.
    changes: list[dict[str, int | float]] = []
    # For each flow and grid, unless all are scored by the plain error.
    validation: list[Validation] = []

    def training_of(self, index: int) -> Posterior:
        return self.training.model_copy(update=self.changes[index] if self.changes else {})


class TrainOnProfiles(Rollouts):
    recipe: Recipe
    seed: int
    training: Posterior
    target: Target


class Scan(Record):
    windows: int
    unroll: int


class FitConstant(Rollouts):
    recipe: Recipe
    fit: Scan
    mix: Mix = []


class FitToProfiles(Rollouts):
    recipe: Recipe
    target: Target


class Evaluate(Rollouts):
    """A trained closure comes as the input `model`, and has no recipe here."""

    recipe: Recipe | None
    windows: int
    # In intervals. Where those differ, `span` gives it in time.
    horizon: int
    span: float | None = None
    metrics: dict[str, Part] = {}
    spectrum_times: list[float] = []
    # In a periodic box: the time to which runs go on after their data end.
    until: float | None = None
    correlation_resolution: Shape | None = None
    # With walls. Without a DNS these runs are all, and there are no windows.
    runs: FreeRuns | None = None
    given: Given = []


class Priced(Record):
    """Without a recipe it is the next input of `models`."""

    recipe: Recipe | None
    formulation: str


class ImportedRange(Record):
    fingerprint: str
    range: tuple[int, int]


class Price(OnDevice):
    """The inputs `dns` and `data`, or `imported` for `dns`, list the same trajectories.

    The first `validation` of them choose the steps, and the other `trajectories` are test ones.
    The rest is as in `Evaluate`.
    """

    closures: list[Priced]
    filter: str
    own_filter: Part | None
    validation: int
    trajectories: int
    imported: list[ImportedRange]
    expects_starts: bool
    substeps: int
    windows: int
    horizon: int
    span: float | None
    correlation_resolution: Shape | None = None


class PriceChannel(OnDevice):
    """Between walls, all closures start from the one group in `test`, and share its reference."""

    closures: list[Priced]
    substeps: int
    runs: FreeRuns
    given: Given


class Labels(Record):
    """The identifying columns of the report's tables."""

    model: str
    stage: Literal["none", "prior", "posterior"]
    resolution: str
    filter: str
    formulation: str | None
    seed: int | None
    trained_on: list[tuple[str, str]] = []


class TestLabels(Labels):
    """`from_grid` tells apart the trainings of one model on grids other than this."""

    test_flow: str
    from_grid: str = ""


class Swept(Record):
    family: str
    values: dict[str, Any]


class PricedLabels(Record):
    """Of one job that prices closures: a row for each of them."""

    resolution: str
    filter: str
    test_flow: str
    rows: list[TestLabels]


class Report(Record):
    """`rows`, `trainings`, `worth` and `test_flows` go with their inputs, in order."""

    config: dict[str, Any]
    rows: list[TestLabels]
    trainings: list[Labels]
    warnings: list[str]
    test_flows: list[str] = []
    worth: list[PricedLabels] = []
    # By model.
    swept: dict[str, Swept] = {}
    # By flow and name.
    given: dict[str, dict[str, Profiles]] = {}


Learn: TypeAlias = TrainPrior | TrainPosterior | TrainOnProfiles
Train: TypeAlias = Learn | FitConstant | FitToProfiles
# Those that run a flow on the coarse grid.
CoarseRun: TypeAlias = Train | Evaluate | PriceChannel
Settings: TypeAlias = (
    Simulate | Coarsen | CoarsenImported | Adopt | Train | Evaluate | Price | PriceChannel | Report
)


def spin_up_of(settings: CoarseRun) -> SpinUp | None:
    """What a job has in place of data, if its flow has no DNS."""
    if isinstance(settings, TrainOnProfiles | FitToProfiles):
        return settings.target.runs.spin_up
    runs = settings.runs if isinstance(settings, Evaluate | PriceChannel) else None
    return runs.spin_up if runs else None


def mixed(settings: Train | Evaluate, role: str, inputs: Sequence[Item]) -> list[Sequence[Item]]:
    """The inputs of a role, by flow and grid."""
    if not isinstance(settings, TrainPrior | TrainPosterior | FitConstant) or not settings.mix:
        return [inputs]
    ends = accumulate((counts[role] for counts in settings.mix), initial=0)
    return [inputs[first:end] for first, end in pairwise(ends)]
