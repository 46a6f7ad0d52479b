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


class Scan(Record):
    windows: int
    unroll: int


class FitConstant(Rollouts):
    recipe: Recipe
    fit: Scan


class Evaluate(Rollouts):
    """A trained closure comes as the input `model`, and has no recipe here."""

    recipe: Recipe | None
    windows: int
    # In intervals. Where those differ, `span` gives it in time.
    horizon: int
    span: float | None = None
    metrics: dict[str, Part] = {}
    spectrum_times: list[float] = []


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


Train: TypeAlias = TrainPrior | TrainPosterior | FitConstant
Settings: TypeAlias = Simulate | Coarsen | CoarsenImported | Train | Evaluate | Report
