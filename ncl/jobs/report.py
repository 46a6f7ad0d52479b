"""What decides the content of the report."""

from typing import Any, Literal

from ncl.config.fields import Record
from ncl.jobs.common import Published


class Labels(Record):
    """The identifying columns of the report's tables."""

    model: str
    stage: Literal["none", "prior", "posterior"]
    resolution: str
    filter: str
    formulation: str | None
    seed: int | None
    trained_on: list[tuple[str, str]] = []


class TestLabels(Labels):
    """`from_grid` tells apart the trainings of one model on grids other than this."""

    test_flow: str
    from_grid: str = ""


class Swept(Record):
    family: str
    values: dict[str, Any]


class PricedLabels(Record):
    """Of one job that prices closures: a row for each of them."""

    resolution: str
    filter: str
    test_flow: str
    rows: list[TestLabels]


class Report(Record):
    """`rows`, `trainings`, `worth` and `test_flows` go with their inputs, in order."""

    config: dict[str, Any]
    rows: list[TestLabels]
    trainings: list[Labels]
    warnings: list[str]
    test_flows: list[str] = []
    worth: list[PricedLabels] = []
    # By model.
    swept: dict[str, Swept] = {}
    # By flow and name.
    given: dict[str, dict[str, Published]] = {}
