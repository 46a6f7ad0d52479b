"""Plans how each training is scored on validation data.

The score holds the terms of the training's loss, or it would discard what those have taught. The
members of a sweep are ranked by their scores, so they are all scored alike.
"""

from collections.abc import Sequence
from typing import Any

from ncl.config.training import LOSSES, OwnWindows, Posterior, Prior, Training
from ncl.errors import InputError
from ncl.jobs.training import Validation

_WEIGHTS = ("energy_weight", "enstrophy_weight", "spectrum_weight")


def _loss_counts(rivals: Sequence[Training]) -> bool:
    """A lone training that keeps its last weights chooses nothing by its score."""
    return len(rivals) > 1 or rivals[0].keep == "best"


def _shared_loss(rivals: Sequence[Training]) -> str:
    losses = {rival.loss for rival in rivals}
    return losses.pop() if len(losses) == 1 else "relative"


def _is_by_own_loss(rivals: Sequence[Training]) -> bool:
    return _loss_counts(rivals) and _shared_loss(rivals) not in LOSSES


def of_prior(own: Prior, rivals: Sequence[Prior], formulations: Sequence[str]) -> Validation | None:
    """`rivals` are all the trainings of its sweep, or else itself. None is the plain error."""
    projected = own.projected
    if any(rival.projected != projected for rival in rivals):
        # The consistent LES feels only the projected force.
        projected = "consistent" in formulations
    found = Validation(projected=projected, own_loss=_is_by_own_loss(rivals))
    return None if found == Validation(projected=own.projected) else found


def of_posterior(rivals: Sequence[Posterior], windows: Sequence[OwnWindows]) -> list[Validation]:
    """One for each flow and grid of a mix. An empty list is the plain error on all of them."""
    if not _loss_counts(rivals):
        return []
    found = []
    for own in windows or [OwnWindows()]:
        trainings = [rival.model_copy(update=own.changes(rival)) for rival in rivals]
        terms: dict[str, Any] = {
            name: max(getattr(training, name) for training in trainings) for name in _WEIGHTS
        }
        is_squared = any(terms.values()) and _shared_loss(rivals) == "squared"
        found.append(Validation(own_loss=_is_by_own_loss(rivals), squared=is_squared, **terms))
    return [] if all(each == Validation() for each in found) else found


def for_free_runs(own: Posterior, rivals: Sequence[Posterior]) -> Posterior:
    """The settings by which the free runs of a training on profiles are scored."""
    if not own.statistics:
        return own
    weight = max(rival.statistics.friction_weight for rival in rivals if rival.statistics)
    statistics = own.statistics.model_copy(update={"friction_weight": weight})
    return own.model_copy(update={"statistics": statistics})


def check_can_be_ranked(priors: Sequence[Prior], rivals: Sequence[Posterior], key: str) -> None:
    """Refuses a sweep whose last stage has no score that is the same test for every member."""
    if len({prior.projected for prior in priors}) > 1 and not rivals:
        raise InputError(
            f"{key}.sweep: with prior.projected, each a-priori error is the loss of some members, "
            "so it takes rollouts to rank them. Raise posterior.iterations, or list them as "
            "separate models."
        )
    if len({rival.statistics is None for rival in rivals}) > 1:
        raise InputError(
            f"{key}.sweep: some members train on profiles and some on snapshots, so their "
            "validation errors cannot be ranked. List them as separate models."
        )
    for name in ("target", "burn_in", "duration"):
        if len({getattr(rival.statistics, name, None) for rival in rivals}) > 1:
            raise InputError(
                f"{key}.sweep: the members must be validated alike. Remove "
                f"posterior.statistics.{name}, or list them as separate models."
            )
