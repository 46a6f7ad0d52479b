"""What decides the result of a training, or of the fit of a constant."""

from typing import TypeAlias

from ncl.config.fields import Record
from ncl.config.parts import Part, Recipe
from ncl.config.physics import Physics
from ncl.config.training import Posterior, Prior
from ncl.jobs.common import FreeRuns, OnDevice, Profiles, Rollouts

# With several flows or grids: how many trajectories of each lie in each input, in order.
Mix: TypeAlias = list[dict[str, int]]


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


Learn: TypeAlias = TrainPrior | TrainPosterior | TrainOnProfiles
Train: TypeAlias = Learn | FitConstant | FitToProfiles
