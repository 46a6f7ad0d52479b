"""Settings of the optimiser, of the solver inside a rollout, and of both training stages."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from ncl.config.channel import Matching
from ncl.config.fields import Count, NonNegative, Positive, Section, Whole
from ncl.config.parts import built_in_or_own

LOSSES = ("relative", "squared")
UNROLLED = ("wray", "rk4")
FIXED_STEP = ("euler", "midpoint", "heun2", "heun3", "rk4_38")
ADAPTIVE = ("tsit5", "dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun")
Solver = Literal[
    "wray", "rk4",
    "euler", "midpoint", "heun2", "heun3", "rk4_38",
    "tsit5", "dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun",
]  # fmt: skip


class Optimisation(Section):
    iterations: Whole = 1000
    optimizer: Literal["adam", "adamw", "muon", "lbfgs"] = "adam"
    learning_rate: Positive = 1e-3
    final_learning_rate: NonNegative | None = None
    warmup: Whole = 0
    weight_decay: NonNegative = 0
    clip: Positive | None = None
    history: Count = 50
    validate_every: Count | None = None
    keep: Literal["best", "last"] = "best"
    patience: Count = 20


class Integration(Section):
    solver: Solver = "wray"
    gradient: Literal["direct", "checkpointed", "adjoint"] = "direct"
    substeps: Count | None = None
    rtol: Positive = 1e-5
    atol: Positive = 1e-7
    max_steps: Count = 1000

    @model_validator(mode="after")
    def _adjoint_needs_torchdiffeq(self) -> Self:
        if self.gradient == "adjoint" and self.solver in UNROLLED:
            raise ValueError(
                f"gradient: adjoint does not work with solver: {self.solver}. "
                "Use gradient: checkpointed, or a solver such as rk4_38 or tsit5."
            )
        return self


class Training(Optimisation):
    always_stated = [
        "iterations", "optimizer", "learning_rate", "final_learning_rate", "warmup",
        "weight_decay", "clip", "history", "validate_every", "patience", "loss",
    ]  # fmt: skip

    loss: Annotated[str, built_in_or_own("loss", LOSSES)] = "relative"
    noise: NonNegative = 0


class Prior(Training):
    always_stated = [*Training.always_stated, "batch_size", "projected", "augment"]

    iterations: Whole = 1500
    learning_rate: Positive = 3e-3
    batch_size: Count = 16
    projected: bool = False
    augment: bool = False


class Posterior(Training, Integration):
    always_stated = [
        *Training.always_stated, "solver", "gradient", "substeps", "rtol", "atol", "max_steps",
        "windows", "unroll", "initial_unroll", "max_stride", "segments", "continuity_weight",
        "energy_weight", "enstrophy_weight", "spectrum_weight", "validation_windows",
        "validation_unroll",
    ]  # fmt: skip

    iterations: Whole = 60
    learning_rate: Positive = 1e-4
    windows: Count = 5
    unroll: Count = 5
    initial_unroll: Count | None = None
    max_stride: Count = 1
    segments: Count = 1
    continuity_weight: NonNegative = 1
    energy_weight: NonNegative = 0
    enstrophy_weight: NonNegative = 0
    spectrum_weight: NonNegative = 0
    validation_windows: Count = 8
    validation_unroll: Count | None = None
    statistics: Matching | None = None

    @model_validator(mode="after")
    def _consistent_unroll(self) -> Self:
        for key, length in (("unroll", self.unroll), ("initial_unroll", self.initial_unroll)):
            if length and length % self.segments:
                raise ValueError(
                    f"{key} ({length}) must be a multiple of segments ({self.segments})."
                )
        if self.initial_unroll and self.initial_unroll > self.unroll:
            raise ValueError(f"initial_unroll must be at most unroll ({self.unroll}).")
        if self.initial_unroll and self.optimizer == "lbfgs":
            raise ValueError("lbfgs trains on one fixed batch, so remove initial_unroll.")
        return self


class OwnWindows(Section):
    """What one flow of a mix has in place of its model's a-posteriori settings."""

    windows: Count | None = None
    unroll: Count | None = None
    energy_weight: NonNegative | None = None
    enstrophy_weight: NonNegative | None = None
    spectrum_weight: NonNegative | None = None

    def changes(self, training: Posterior) -> dict[str, float]:
        return {name: own for name, own in self if own not in (None, getattr(training, name))}
