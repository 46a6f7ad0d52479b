"""What decides the result of each kind of job. A key hashes `identity(settings)`.

Give a new field a default that means what jobs did without it, and no key changes.
"""

from typing import Any, Literal, TypeAlias

from ncl.config.fields import Precision, Record
from ncl.config.parts import Part, Recipe
from ncl.config.physics import Physics
from ncl.config.training import Posterior, Prior

Shape: TypeAlias = tuple[int, ...]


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


class TrainPrior(OnDevice):
    recipe: Recipe
    seed: int
    training: Prior
    own_loss: Part | None = None


class TrainPosterior(Rollouts):
    recipe: Recipe
    seed: int
    training: Posterior
    own_loss: Part | None = None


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
    # With walls. Without a DNS these runs are all, and there are no windows.
    runs: FreeRuns | None = None
    given: dict[str, Profiles] = {}


class Labels(Record):
    """The identifying columns of the report's tables."""

    model: str
    stage: Literal["none", "prior", "posterior"]
    resolution: str
    filter: str
    formulation: str | None
    seed: int | None


class TestLabels(Labels):
    test_flow: str


class Report(Record):
    """`rows`, `trainings` and `test_flows` go with their inputs, in order."""

    config: dict[str, Any]
    rows: list[TestLabels]
    trainings: list[Labels]
    warnings: list[str]
    test_flows: list[str] = []
    # By flow and name.
    given: dict[str, dict[str, Profiles]] = {}


Learn: TypeAlias = TrainPrior | TrainPosterior | TrainOnProfiles
Train: TypeAlias = Learn | FitConstant | FitToProfiles
Settings: TypeAlias = Simulate | Coarsen | CoarsenImported | Train | Evaluate | Report


def spin_up_of(settings: Train | Evaluate) -> SpinUp | None:
    """What a job has in place of data, if its flow has no DNS."""
    if isinstance(settings, TrainOnProfiles | FitToProfiles):
        return settings.target.runs.spin_up
    return settings.runs.spin_up if isinstance(settings, Evaluate) and settings.runs else None
