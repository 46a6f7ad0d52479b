"""Settings of the optimiser, of the solver inside a rollout, and of both training stages."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from ncl.config.channel import Matching, Target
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
    """The number of updates. With 0, the stage is skipped."""
    optimizer: Literal["adam", "adamw", "muon", "lbfgs"] = "adam"
    """The method of the updates."""
    learning_rate: Positive = 1e-3
    """The peak of the learning rate. `lbfgs` ignores it."""
    final_learning_rate: NonNegative | None = None
    """The rate at the end of the cosine decay. By default it is a hundredth of the peak."""
    warmup: Whole = 0
    """The iterations over which the rate rises linearly to its peak."""
    weight_decay: NonNegative = 0
    """The weight of an L2 term, which `adamw` and `muon` decouple from the gradient."""
    clip: Positive | None = None
    """The largest norm of the gradient. `lbfgs` ignores it."""
    history: Count = 50
    """The pairs of vectors that `lbfgs` keeps."""
    validate_every: Count | None = None
    """The iterations between validations. By default they are a twentieth of all, and at least 10.
    """
    keep: Literal["best", "last", "average"] = "best"
    """Whether to keep the weights that validate best, the last with a finite error, or their
    average over the second half of the training.
    """
    patience: Count = 20
    """So many failed updates in a row stop the training."""
    stop_after: Count | None = None
    """So many validations in a row without improvement stop the training."""


class Integration(Section):
    solver: Solver = "wray"
    """The method of the time steps."""
    gradient: Literal["direct", "checkpointed", "adjoint"] = "direct"
    """How the gradient passes back through the time steps."""
    substeps: Count | None = None
    """The time steps in one interval, or an adaptive solver's first try. By default they are
    `les.substeps`.
    """
    rtol: Positive = 1e-5
    """The relative tolerance of an adaptive solver."""
    atol: Positive = 1e-7
    """The absolute tolerance of an adaptive solver."""
    max_steps: Count = 1000
    """The most steps that an adaptive solver may take in one interval."""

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
    """The squared error, either `relative` to the target or plain (`squared`), or your own."""
    noise: NonNegative = 0
    """Teaches the closure to damp noise of up to this size, relative to the differences between
    neighbouring cells.
    """
    balance: Literal["losses", "gradients"] = "losses"
    """How several flows or grids share an update. Either it lowers the geometric mean of their
    `losses`, or their `gradients` are each scaled to one length.
    """
    frozen: list[str] = []
    """The weights that this stage leaves as they are, by their own names or their modules'."""

    @model_validator(mode="after")
    def _lbfgs_needs_a_true_gradient(self) -> Self:
        if self.optimizer == "lbfgs" and self.balance == "gradients":
            raise ValueError("lbfgs needs the gradient of one loss, so use balance: losses.")
        return self


class Prior(Training):
    always_stated = [*Training.always_stated, "batch_size", "projected", "augment"]

    iterations: Whole = 1500
    learning_rate: Positive = 3e-3
    batch_size: Count = 16
    """The snapshots in a batch."""
    projected: bool = False
    """Whether only the divergence-free part of the force is held against the commutator."""
    augment: bool = False
    """Whether each batch is reflected, and its axes are swapped, at random."""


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
    """The windows in a batch."""
    unroll: Count = 5
    """The save intervals in a window."""
    initial_unroll: Count | None = None
    """Windows start at this length, and grow to `unroll` over the first half of training."""
    max_stride: Count = 1
    """Windows skip up to so many snapshots at a time, unevenly."""
    segments: Count = 1
    """Cuts each window into segments that each start from the data (multiple shooting)."""
    continuity_weight: NonNegative = 1
    """The weight of the jumps between those segments."""
    energy_weight: NonNegative = 0
    """The weight of the error in the kinetic energy."""
    enstrophy_weight: NonNegative = 0
    """The weight of the error in the enstrophy."""
    spectrum_weight: NonNegative = 0
    """The weight of the error in the logarithm of the spectrum."""
    validation_windows: Count = 8
    """The number of rollouts that validate, or that fit a classical closure's constant."""
    validation_unroll: Count | None = None
    """The save intervals in each of those. By default they are five times `unroll`."""
    statistics: Matching | None = None
    """With this section, a channel trains on profiles and not on snapshots."""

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
    """This flow's own `posterior.windows`."""
    unroll: Count | None = None
    """This flow's own `posterior.unroll`."""
    energy_weight: NonNegative | None = None
    """This flow's own `posterior.energy_weight`."""
    enstrophy_weight: NonNegative | None = None
    """This flow's own `posterior.enstrophy_weight`."""
    spectrum_weight: NonNegative | None = None
    """This flow's own `posterior.spectrum_weight`."""
    statistics: Target | None = None
    """Settings of the section `posterior.statistics` that differ for this flow."""

    def matching(self) -> dict[str, float]:
        """Gives those of its `statistics` that the loss reads."""
        names = {"friction_weight", "lookahead"}
        return (
            self.statistics.model_dump(include=names, exclude_none=True) if self.statistics else {}
        )

    def changes(self, training: Posterior) -> dict[str, float]:
        own = self.model_dump(exclude={"statistics"}, exclude_none=True)
        return {name: value for name, value in own.items() if value != getattr(training, name)}
