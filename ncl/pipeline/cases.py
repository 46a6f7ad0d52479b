"""The axes along which an experiment varies, and the names that its results get from them."""

from dataclasses import dataclass
from typing import Literal

from ncl.config.parts import Recipe
from ncl.pipeline.job import Job
from ncl.pipeline.settings import Labels, Shape
from ncl.pipeline.splits import TRAINING_FLOW
from ncl.store.layout import shape_label


@dataclass(frozen=True)
class Case:
    """One coarse grid and filter, with its filter jobs by split."""

    shape: Shape
    filter: str
    data: dict[str, list[Job]]

    @property
    def label(self) -> str:
        return f"{shape_label(self.shape)}_{self.filter}"

    def labels(
        self,
        model: str,
        stage: Literal["none", "prior", "posterior"] = "none",
        formulation: str | None = None,
        seed: int | None = None,
    ) -> Labels:
        square = len(set(self.shape)) == 1
        resolution = str(self.shape[0]) if square else shape_label(self.shape)
        return Labels(
            model=model,
            stage=stage,
            resolution=resolution,
            filter=self.filter,
            formulation=formulation,
            seed=seed,
        )

    def name(self, labels: Labels) -> str:
        stage = None if labels.stage == "none" else labels.stage
        seed = None if labels.seed is None else f"seed{labels.seed}"
        return "_".join(filter(None, [labels.model, stage, self.label, labels.formulation, seed]))

    def evaluation_name(self, labels: Labels, formulation: str, flow: str) -> str:
        name = self.name(labels) + ("" if labels.formulation else f"_{formulation}")
        return name if flow == TRAINING_FLOW else f"{name}_on_{flow}"


@dataclass(frozen=True)
class Candidate:
    """A closure to evaluate. Without a training job, its recipe is all there is to it."""

    labels: Labels
    training: Job | None = None
    recipe: Recipe | None = None
