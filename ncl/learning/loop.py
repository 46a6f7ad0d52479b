"""The one training loop. It knows nothing of fluids."""

import logging
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ncl.config.loading import validate as validate_settings
from ncl.config.training import Optimisation
from ncl.errors import InputError
from ncl.kernels.graphs import Readback, upload
from ncl.learning.objective import Objective
from ncl.learning.optimisers.adam import Adam
from ncl.learning.optimisers.lbfgs import Lbfgs
from ncl.learning.optimisers.muon import Muon
from ncl.store.checkpoint import Checkpoints, State
from ncl.store.migrations import with_all_curves

log = logging.getLogger(__name__)
# The host reads each loss this many iterations late, so the GPU always has work queued.
_LAG = 2
_OPTIMISERS: dict[str, type[Adam | Lbfgs]] = {
    "adam": Adam,
    "adamw": Adam,
    "muon": Muon,
    "lbfgs": Lbfgs,
}


@dataclass
class History:
    """What `fit` returns. A skipped update has the loss NaN; `stopped` says why it ended early."""

    losses: list[float] = field(default_factory=list)
    validation: list[tuple[int, float]] = field(default_factory=list)
    best_iteration: int = 0
    skipped: int = 0
    stopped: str | None = None
    cuda_graph: bool = False
    learning_rates: list[float] = field(default_factory=list)
    gradient_norms: list[float] = field(default_factory=list)


def _has_stalled(scores: Sequence[float], count: int) -> bool:
    """Until some score is finite, there is nothing to improve on."""
    earlier = min(scores[:-count], default=math.inf)
    return earlier < math.inf and earlier <= min(scores[-count:])


def fit(
    model: nn.Module,
    loss: Callable[..., Tensor],
    batches: Callable[[int], Sequence[Tensor] | Tensor] | None = None,
    *,
    validate: Callable[[], Tensor | float] | None = None,
    progress: Callable[[int, float], None] | None = None,
    cuda_graph: bool = False,
    **settings: Any,
) -> History:
    """Minimises `loss(*batches(iteration))`, or `loss()`, over the model's trainable parameters.

    It knows nothing of fluids. Each batch is moved to the model's device, and L-BFGS keeps the
    first.

    - `validate` returns a score. The model then ends with the weights that scored lowest, unless
      `keep` is `"last"` or `"average"`.
    - `progress` is called with each iteration and its loss.
    - `cuda_graph` replays each iteration as one graph. The loss must then depend on tensors alone.
    - The `settings` are `iterations` (1000), `learning_rate` (1e-3), `optimizer`,
      `final_learning_rate`, `warmup`, `weight_decay`, `clip`, `history`, `validate_every`, `keep`,
      `patience` and `stop_after`, as in a config.

    The result has `losses`, `learning_rates` and `gradient_norms` for each iteration, `validation`
    as pairs of an iteration and its score, `best_iteration`, the number of `skipped` updates, whose
    loss is NaN, and the reason if it `stopped` early.
    """
    optimisation = validate_settings(Optimisation, settings)
    if optimisation.stop_after and not validate:
        raise InputError("stop_after counts validations, so it needs validate.")
    return Loop(model, loss, optimisation, cuda_graph, validate, progress).run(batches)


class Loop:
    def __init__(
        self,
        model: nn.Module,
        loss: Callable[..., Tensor],
        settings: Optimisation,
        cuda_graph: bool,
        validate: Callable[[], Tensor | float] | None = None,
        progress: Callable[[int, float], None] | None = None,
        carried: Mapping[str, Tensor] | None = None,
    ) -> None:
        # What the loss changes in place from one iteration to the next.
        self.carried = carried or {}
        self.model, self.settings, self.validate, self.progress = (
            model,
            settings,
            validate,
            progress,
        )
        self.objective = Objective(model, loss)
        self.optimiser = _OPTIMISERS[settings.optimizer](self.objective, settings, cuda_graph)
        self.history = History()
        self.best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        # Of the parameters, over the second half of the iterations.
        self.means = [
            p.detach().clone() for p in self.objective.parameters if settings.keep == "average"
        ]
        self._unread: deque[Readback] = deque()

    def run(
        self,
        batches: Callable[[int], Sequence[Tensor] | Tensor] | None,
        checkpoints: Checkpoints | None = None,
    ) -> History:
        settings, modes = self.settings, {part: part.training for part in self.model.modules()}
        every = settings.validate_every or max(10, settings.iterations // 20)
        if checkpoints and (state := checkpoints.load()):
            self._restore(state)
        else:
            self._score(0)
        self.model.train()
        fixed = self._batch(batches, 0) if settings.optimizer == "lbfgs" else None
        for iteration in range(len(self.history.losses), settings.iterations):
            batch = self._batch(batches, iteration) if fixed is None else fixed
            self._unread.append(Readback(self.optimiser.step(iteration, batch)))
            last = iteration + 1 == settings.iterations or self.optimiser.converged
            self._average(iteration, last)
            scores = self.validate is not None and (last or (iteration + 1) % every == 0)
            saves = checkpoints is not None and not last and checkpoints.due()
            self._read_losses(leave=0 if last or scores or saves else _LAG)
            if scores and not self.history.stopped:
                self._score(iteration + 1)
                if not last:
                    self._stop_if_stalled()
            if last or self.history.stopped:
                break
            if checkpoints and saves:
                checkpoints.save(self._state())
        if self.validate:
            self.model.load_state_dict(self.best)
            if all(score == math.inf for _, score in self.history.validation):
                log.warning("No validation error was finite, so no weights could be chosen by it.")
        for module, mode in modes.items():
            module.training = mode
        self.history.cuda_graph = self.optimiser.graph.captured
        return self.history

    @torch.no_grad()
    def _average(self, iteration: int, is_last: bool) -> None:
        if self.means and (count := iteration + 1 - self.settings.iterations // 2) > 0:
            torch._foreach_lerp_(self.means, list[Tensor](self.objective.parameters), 1 / count)
            if is_last:
                torch._foreach_copy_(list[Tensor](self.objective.parameters), self.means)

    def _batch(self, batches: Callable[[int], Any] | None, iteration: int) -> tuple[Tensor, ...]:
        tensors = batches(iteration) if batches else ()
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        return tuple(upload(tensor, self.objective.device) for tensor in tensors)

    def _read_losses(self, leave: int) -> None:
        history, patience = self.history, self.settings.patience
        while len(self._unread) > leave and not history.stopped:
            loss, norm = self._unread.popleft().get().tolist()
            history.learning_rates.append(self.optimiser.rate(len(history.losses)))
            history.gradient_norms.append(norm)
            history.losses.append(loss)
            if not self.validate:
                history.best_iteration = len(history.losses)
            if self.progress:
                self.progress(len(history.losses), loss)
            if math.isnan(loss):
                history.skipped += 1
                if len(history.losses) >= patience and all(
                    map(math.isnan, history.losses[-patience:])
                ):
                    history.stopped = (
                        f"{patience} updates in a row failed: {self.objective.failure}"
                    )
                    log.warning("Training stopped, since %s", history.stopped)

    def _score(self, iteration: int) -> None:
        if self.validate is None:
            return
        self.model.eval()
        with torch.no_grad():
            score = float(self.validate())
        self.model.train()
        score = score if math.isfinite(score) else math.inf
        lowest = min((earlier for _, earlier in self.history.validation), default=math.inf)
        self.history.validation.append((iteration, score))
        bar = lowest if self.settings.keep == "best" else math.inf
        # Until some score is finite, the most trained weights are the best guess.
        if score < bar or lowest == math.inf:
            self.history.best_iteration = iteration
            for name, tensor in self.model.state_dict().items():
                self.best[name].copy_(tensor)

    def _stop_if_stalled(self) -> None:
        count, scores = self.settings.stop_after, [score for _, score in self.history.validation]
        if count and _has_stalled(scores, count):
            self.history.stopped = (
                f"the {count} validations up to iteration {len(self.history.losses):,} brought no "
                "improvement, at which stop_after ends it."
            )
            log.info("Training stopped, since %s", self.history.stopped)

    def _tensors(self) -> dict[str, Tensor]:
        groups: dict[str, Mapping[str, Tensor]] = {
            "model": self.model.state_dict(),
            "best": self.best,
            "optimiser": self.optimiser.state,
            "carried": self.carried,
            "mean": dict(zip(self.objective.names, self.means, strict=False)),
        }
        return {f"{group}/{name}": t for group, held in groups.items() for name, t in held.items()}

    def _state(self) -> State:
        tensors = {**self._tensors(), "random": torch.get_rng_state()}
        return State({name: t.cpu().numpy() for name, t in tensors.items()}, asdict(self.history))

    def _restore(self, state: State) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.from_numpy(state.arrays[name]))
        torch.set_rng_state(torch.from_numpy(state.arrays["random"]))
        self.history = History(**with_all_curves(state.values))
        log.info("Resuming from iteration %d.", len(self.history.losses))
