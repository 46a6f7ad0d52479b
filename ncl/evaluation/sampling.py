"""Independent samples of a measure, from which the report takes its confidence intervals."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

# Means over spans of so many correlation times are as good as independent.
_MEMORIES_PER_SPAN = 5
# A run is cut into so many blocks to see whether it drifts, and into no more independent spans.
BLOCKS = 8
# In turnovers. A shorter run does not hold two independent spans.
SHORTEST = 4
# A drift counts if it exceeds both this share, and this many sampling errors.
_DRIFT, _SIGNIFICANCE = 0.02, 3


def standard_error(blocks: Sequence[Mapping[str, np.ndarray]], name: str) -> np.ndarray:
    values = np.array([block[name] for block in blocks])
    return values.std(0, ddof=1) / math.sqrt(len(blocks)) if len(blocks) > 1 else values[0] * np.nan


def differs(gap: float, size: float, error: float) -> bool:
    return abs(gap) > max(_DRIFT * size, _SIGNIFICANCE * error)


def drift(
    blocks: Sequence[Mapping[str, np.ndarray]], name: str, words: str, least_size: float = 0
) -> str | None:
    """Says how a quantity changes from the first half of the blocks to the last, if it does."""
    halves = blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]
    early, late = (float(np.mean([block[name] for block in half])) for half in halves)
    error = math.hypot(*(standard_error(half, name) for half in halves))
    if not differs(late - early, max(abs(late), least_size), error):
        return None
    return f"its {words} goes from {early:.4g} in the first half to {late:.4g} in the last"


def jackknife(measure: Callable[[np.ndarray], float], count: int) -> list[float]:
    """Returns pseudo-values of a measure that is no plain mean, which scatter as its samples would.

    `measure` takes the indices of those of the `count` samples that it may use.
    """
    everything = np.arange(count)
    whole = measure(everything)
    if count < 2:
        return [whole]
    others = (measure(np.delete(everything, index)) for index in everything)
    return [count * whole - (count - 1) * value for value in others]


def memory(series: np.ndarray) -> float:
    """Estimates how many values of a `(time, run)` series are worth one independent value.

    That is the integrated autocorrelation time, summed until the correlation first ends.
    """
    fluctuations, length = series - series.mean(), len(series)
    power = np.abs(np.fft.rfft(fluctuations, 2 * length, axis=0)) ** 2
    covariances = np.fft.irfft(power.sum(1))[:length]
    if not covariances[0] > 0:
        return 1.0
    lasting = np.logical_and.accumulate(covariances > 0)
    return float(2 * covariances[lasting].sum() / covariances[0] - 1)


def independent_spans(series: np.ndarray, most: int) -> int:
    """Decides into how many spans each run of `(time, run, quantity)` can be cut.

    Never fewer than two: the runs that seem to forget quickly are those that scatter little by
    chance, so intervals for those alone would be too narrow. Two spans give a wide one.
    """
    longest = max(memory(quantity) for quantity in np.moveaxis(series, -1, 0))
    return max(2, min(most, math.floor(len(series) / (_MEMORIES_PER_SPAN * longest))))


def span_count(slow: np.ndarray, turnovers: float) -> int:
    """Counts the `independent_spans` of runs that last so long. A short run is one span."""
    if turnovers >= SHORTEST and len(slow) >= BLOCKS:
        return independent_spans(slow, int(min(BLOCKS, 2 * turnovers / SHORTEST)))
    return 1


def turbulent_state(
    change: str | None, blocks: int, turnovers: float, unit: str
) -> tuple[str, str | None]:
    """Gives the state of a run that is not laminar, and any doubt that completes a sentence on it.

    `change` is its `drift`, and `unit` is what its turnovers are called.
    """
    if change:
        return "unsettled", f"has not settled: {change}. Lengthen its burn_in."
    if turnovers < SHORTEST or blocks < BLOCKS:
        return "short", (
            f"is too short to tell whether it has settled, or how large its sampling errors are. "
            f"That takes {SHORTEST} {unit} and {BLOCKS} samples."
        )
    return "turbulent", None
