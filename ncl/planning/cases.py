"""The axes along which an experiment varies, and the names that its results get from them."""

from dataclasses import dataclass
from typing import NamedTuple

from ncl.config.parts import Recipe
from ncl.config.schema import TRAINING_FLOW
from ncl.jobs.common import Shape
from ncl.jobs.job import Job
from ncl.jobs.report import Labels, TestLabels
from ncl.store.layout import resolution_label, shape_label


class Case(NamedTuple):
    """One flow on one coarse grid, by one filter. `key` is where the config asks for that grid."""

    flow: str
    shape: Shape
    filter: str
    key: str

    @property
    def label(self) -> str:
        return f"{shape_label(self.shape)}_{self.filter}"

    @property
    def resolution(self) -> str:
        return resolution_label(self.shape)

    def labels(self, model: str) -> Labels:
        return Labels(
            model=model,
            stage="none",
            resolution=self.resolution,
            filter=self.filter,
            formulation=None,
            seed=None,
        )

    def name(self, labels: Labels) -> str:
        stage = None if labels.stage == "none" else labels.stage
        seed = None if labels.seed is None else f"seed{labels.seed}"
        return "_".join(filter(None, [labels.model, stage, self.label, labels.formulation, seed]))

    def on_flow(self, name: str) -> str:
        return name if self.flow == TRAINING_FLOW else f"{name}_on_{self.flow}"


@dataclass(frozen=True)
class Candidate:
    """A closure to evaluate. Without a job that made it, its recipe is all there is to it."""

    labels: Labels
    training: Job | None = None
    recipe: Recipe | None = None
    # Whether the model has another training for each grid.
    is_per_grid: bool = False


class Test(NamedTuple):
    candidate: Candidate
    case: Case
    formulation: str

    @property
    def has_closure(self) -> bool:
        return bool(self.candidate.recipe or self.candidate.training)

    @property
    def labels(self) -> TestLabels:
        trained, case = self.candidate.labels, self.case
        has_moved = self.candidate.is_per_grid and trained.resolution != case.resolution
        tested = {"resolution": case.resolution, "formulation": self.formulation}
        tested |= {"test_flow": case.flow, "from_grid": trained.resolution if has_moved else ""}
        return TestLabels.model_validate({**dict(trained), **tested})

    @property
    def name(self) -> str:
        trained = self.candidate.labels
        name = self.case.name(trained) + ("" if trained.formulation else f"_{self.formulation}")
        origin = self.labels.from_grid
        return self.case.on_flow(f"{name}_from_{origin}" if origin else name)
