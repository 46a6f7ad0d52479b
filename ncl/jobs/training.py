"""What decides the result of a training, or of the fit of a constant."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Self, TypeAlias

from ncl.config.fields import Record
from ncl.config.parts import Part, Recipe
from ncl.config.physics import Physics
from ncl.config.training import Posterior, Prior
from ncl.jobs.common import FreeRuns, OnDevice, Published, Rollouts

# With several flows or grids: how many trajectories of each lie in each input, in order.
Mix: TypeAlias = list[dict[str, int]]


class ProfileTarget(Record):
    """The profiles to train on: given ones, or else those of the data that have this name."""

    name: str
    given: Published | None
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


class _OverCases(Record):
    """A training is a list of cases. Each is a flow on a grid, with a target of its own."""

    recipe: Recipe
    mix: Mix = []

    def _of_case(self, index: int) -> dict[str, Any]:
        """The fields by which the settings of one case alone differ from those of the mix."""
        return {"mix": []}

    def case(self, index: int) -> Self:
        """The settings of a training on that case alone."""
        return self.model_copy(update=self._of_case(index))

    def cases(self, inputs: Mapping[str, list[str]]) -> Iterator[tuple[Self, dict[str, list[str]]]]:
        """Each case's settings, with its share of the job's inputs."""
        left = {role: iter(addresses) for role, addresses in inputs.items()}
        for index, counts in enumerate(self.mix or [{}]):
            own = {role: list(islice(left[role], count)) for role, count in counts.items()}
            yield self.case(index), {**inputs, **own}


class TrainPrior(_OverCases, OnDevice):
    seed: int
    training: Prior
    own_loss: Part | None = None
    # Without one, the score is the plain error, projected if the training's is.
    validation: Validation | None = None


class _ThroughSolver(_OverCases, Rollouts):
    # The profiles to meet, or None for windows of the snapshots. A mix may have one for each case.
    target: ProfileTarget | list[ProfileTarget | None] | None = None
    # The cases with walls that have no slip, although others have the `wall_model`.
    no_slip: list[int] = []

    def _of_case(self, index: int) -> dict[str, Any]:
        target = self.target[index] if isinstance(self.target, list) else self.target
        wall_model = None if index in self.no_slip else self.wall_model
        return {
            **super()._of_case(index),
            "target": target,
            "wall_model": wall_model,
            "no_slip": [],
        }


class TrainPosterior(_ThroughSolver):
    seed: int
    training: Posterior
    own_loss: Part | None = None
    # For each case, if any of them departs from `training`.
    changes: list[dict[str, int | float]] = []
    # The same for `training.statistics`.
    matchings: list[dict[str, float]] = []
    # For each case, unless all are scored by the plain error.
    validation: list[Validation] = []

    def _of_case(self, index: int) -> dict[str, Any]:
        training = self.training.model_copy(update=self.changes[index] if self.changes else {})
        if self.matchings and training.statistics:
            statistics = training.statistics.model_copy(update=self.matchings[index])
            training = training.model_copy(update={"statistics": statistics})
        own = {"training": training, "validation": self.validation[index:][:1]}
        return super()._of_case(index) | own | {"changes": [], "matchings": []}


class Scan(Record):
    windows: int
    unroll: int


class FitConstant(_ThroughSolver):
    # The windows of those cases that are fitted on snapshots.
    fit: Scan | None = None


Learn: TypeAlias = TrainPrior | TrainPosterior
Train: TypeAlias = Learn | FitConstant
