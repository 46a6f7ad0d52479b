"""The columns of summary.csv, which planning and the report must know without importing torch.

Each file in `ncl/evaluation/measures/` declares its measures beside their observer. Those files
import torch, so the declarations are read from their source, and must be written with literals.
"""

import ast
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

LABELS = ("model", "stage", "resolution", "filter", "formulation", "seed", "test_flow")
# Only where a model is trained on other flows or grids than it is tested on.
TRAINED_ON = "trained_on"

# What an evaluation has: forecasts beside test data; such forecasts in a periodic box; a run with
# no data beside it; such a run in a periodic box; time averages of profiles; those between
# plane walls; those around a body; and forecasts, or a channel's averages, of a flow with scalars.
Feature: TypeAlias = Literal[
    "always", "data", "periodic", "free_run", "long_run", "profiles", "channel", "body", "scalars",
    "scalar_profiles",
]  # fmt: skip


class Measure(NamedTuple):
    """A result that an evaluation has if it has the feature `applies`.

    The `observer` is the class that finds it. `column` is its place in summary.csv, or None if it
    is no single value. With a `title`, it is also in the report's ranking, at the place `shown`.
    A measure that states no places comes last. The report and the manual give its `meaning`.
    """

    name: str
    applies: Feature
    observer: type
    title: str = ""
    column: float | None = math.inf
    shown: float = math.inf
    meaning: str = ""


def _declared(path: Path) -> Iterator[Measure]:
    """Yields the measures of one file, with None in place of their observers."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Measure":
            node.args[2] = ast.Constant(None)
            named = {str(word.arg): ast.literal_eval(word.value) for word in node.keywords}
            yield Measure(*map(ast.literal_eval, node.args), **named)


MEASURE_FILES = sorted((Path(__file__).parent / "evaluation" / "measures").glob("[a-z]*.py"))
COLUMNS = sorted(
    (measure for path in MEASURE_FILES for measure in _declared(path) if measure.column),
    key=lambda measure: measure.column or 0,
)


def summary_columns(features: Collection[str]) -> list[str]:
    """Those of forecasts are always there. The others are if some row has their feature."""
    shown = {"always", "data", "periodic", *features}
    return [measure.name for measure in COLUMNS if measure.applies in shown]
