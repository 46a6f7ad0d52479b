"""What the settings of several stages share."""

from typing import TypeAlias

from ncl.config.fields import Precision, Record
from ncl.config.parts import Part
from ncl.config.physics import Physics
from ncl.config.scalars import ScalarStart

Shape: TypeAlias = tuple[int, ...]


class OnDevice(Record):
    precision: Precision
    deterministic: bool


class Rollouts(OnDevice):
    formulation: str
    substeps: int
    # It applies to each case that has walls.
    wall_model: Part | None = None


class Profiles(Record):
    """Each curve is `y / h` and the values there, in wall units."""

    friction_reynolds: float
    curves: dict[str, tuple[list[float], list[float]]]


class GivenStations(Record):
    """Each curve is the x, the y and the values of its points, in the flow's own units."""

    curves: dict[str, tuple[list[float], list[float], list[float]]]


Published: TypeAlias = Profiles | GivenStations
# Published profiles by name. The first ranks the runs, and a key ignores the order of a dict.
Given: TypeAlias = list[tuple[str, Published]]


class SpinUp(Record):
    """How a channel without a DNS becomes turbulent: on the LES grid, without a closure.

    With a `wall_model` it has Smagorinsky's, since nothing else would remove energy.
    """

    physics: Physics
    initial: Part
    seed: int
    burn_in: float
    cfl: float
    wall_model: Part | None = None
    scalar_starts: list[ScalarStart] = []


class FreeRuns(Record):
    """Counted in intervals. They start from the job's data, unless there is a `spin_up`."""

    spin_up: SpinUp | None
    count: int
    interval: float
    burn_in: int
    samples: int
    total: int
    # Whether profiles are compared as those of a wall-modelled LES.
    over_rows: bool = False
    # The name of the profiles that rank the runs, if it is not the usual first.
    reference: str | None = None
