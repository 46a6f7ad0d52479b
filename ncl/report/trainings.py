"""What went wrong in a training, as its history shows."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

# A training overfits if so many validations follow its best one, while its loss falls on.
_VALIDATIONS = 3
# Either the loss halves to no avail, or it falls a little while the validation error rises clearly.
_HALVED, _FALLEN, _RISEN = 0.5, 0.9, 1.1


def _overfitting(history: Mapping[str, Any]) -> str | None:
    iterations, errors = np.array(history["validation"], dtype=float).T
    losses, best = np.array(history["losses"], dtype=float), int(errors.argmin())
    late = errors[best + 1 :][-_VALIDATIONS:]
    # Profiles have no held-out data, and an infinite error is a blow-up.
    if history["target"] or len(late) < _VALIDATIONS or not np.isfinite(late).all():
        return None
    # Single batches are noisy, so each loss is the median of the updates between two validations.
    start, span = int(iterations[best]), int(iterations[1])
    then, now = (np.nanmedian(part) for part in (losses[start : start + span], losses[-span:]))
    bar = _FALLEN if late.min() > _RISEN * errors[best] else _HALVED
    if not 0 <= now < bar * then:
        return None
    return (
        f"overfits. Its validation error was lowest at iteration {start:,} of {len(losses):,}, "
        f"with {errors[best]:.3g}, and ended at {errors[-1]:.3g}. Meanwhile its loss fell from "
        f"{then:.3g} to {now:.3g}. Give it more trajectories or fewer parameters, set "
        "prior.augment, or save the time with stop_after."
    )


def _ends_at_largest(history: Mapping[str, Any]) -> bool:
    best = np.argmin([error for _, error in history["validation"]])
    return bool(history["constants"][best] == max(history["constants"]))


def training_cautions(history: Mapping[str, Any]) -> Iterator[str]:
    """Yields the ends of sentences that begin with the training's name."""
    if history["losses"] and (overfitting := _overfitting(history)):
        yield overfitting
    if history["stopped"]:
        yield f"stopped early, since {history['stopped']}"
    elif not any(math.isfinite(score) for _, score in history["validation"]):
        yield "never had a finite validation error."
    elif history["skipped"]:
        yield f"skipped {history['skipped']} failed updates."
    elif history["constants"] and _ends_at_largest(history):
        yield (
            f"ended at {max(history['constants']):.3g}, the largest constant that is tried, so a "
            "larger one may do better. State one under the model's options."
        )
    if history["losses"] and history["best_iteration"] == 0:
        yield (
            "never improved on validation data, so it keeps its starting weights. "
            "Try another learning_rate, or more iterations."
        )
