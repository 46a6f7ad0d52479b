"""The curves of a training, as a table with a row for each iteration."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple


class Point(NamedTuple):
    """The validation error is that after the update. A value that is not known is NaN."""

    iteration: int
    loss: float
    validation_error: float
    learning_rate: float
    gradient_norm: float


HEADER = ",".join(Point._fields) + "\n"


def points(history: Mapping[str, Any], first: int = 0, end: int | None = None) -> Iterator[Point]:
    """Yields those of a range of iterations. Iteration 0 has only the starting weights' error."""
    errors = dict(history["validation"])
    curves = [history[name] for name in ("losses", "learning_rates", "gradient_norms")]
    for iteration in range(first, len(history["losses"]) + 1 if end is None else end):
        loss, rate, norm = (curve[iteration - 1] if iteration else math.nan for curve in curves)
        yield Point(iteration, loss, errors.get(iteration, math.nan), rate, norm)


def as_csv(rows: Iterable[Point]) -> str:
    def line(iteration: int, *values: float) -> str:
        cells = ("" if math.isnan(value) else f"{value:.7g}" for value in values)
        return ",".join([str(iteration), *cells]) + "\n"

    return "".join(line(*row) for row in rows)
