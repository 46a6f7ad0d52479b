"""What decides the result of an evaluation, and of the pricing of closures."""

from ncl.config.fields import Record
from ncl.config.parts import Part, Recipe
from ncl.jobs.common import FreeRuns, Given, OnDevice, Rollouts, Shape


class Evaluate(Rollouts):
    """A trained closure comes as the input `model`, and has no recipe here."""

    recipe: Recipe | None
    windows: int
    # In intervals. Where those differ, `span` gives it in time.
    horizon: int
    span: float | None = None
    metrics: dict[str, Part] = {}
    spectrum_times: list[float] = []
    # In a periodic box: the time to which runs go on after their data end.
    until: float | None = None
    correlation_resolution: Shape | None = None
    # With walls. Without a DNS these runs are all, and there are no windows.
    runs: FreeRuns | None = None
    given: Given = []


class Priced(Record):
    """Without a recipe it is the next input of `models`."""

    recipe: Recipe | None
    formulation: str
    wall_model: Part | None = None


class ImportedRange(Record):
    fingerprint: str
    range: tuple[int, int]


class PricedForecasts(Record):
    """The inputs `dns` and `data`, or `imported` for `dns`, list the same trajectories.

    The first `validation` of them choose the steps, and the other `trajectories` are test ones.
    The rest is as in `Evaluate`.
    """

    filter: str
    own_filter: Part | None
    validation: int
    trajectories: int
    imported: list[ImportedRange]
    expects_starts: bool
    windows: int
    horizon: int
    span: float | None
    correlation_resolution: Shape | None


class Price(OnDevice):
    """Closures are scored by the error of their `forecasts`, or by the profiles of free `runs`.

    Free runs all start from the input `test`, and share its reference.
    """

    closures: list[Priced]
    substeps: int
    forecasts: PricedForecasts | None
    runs: FreeRuns | None
    given: Given
    # These two are those of the ladders.
    wall_model: Part | None = None
    ladder_cells: int | None = None
