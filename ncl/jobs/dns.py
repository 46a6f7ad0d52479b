"""What decides the result of a DNS, and of the filtering of a trajectory."""

import math

from ncl.config.fields import Precision, Record
from ncl.config.parts import Part
from ncl.config.physics import Physics
from ncl.config.scalars import ScalarStart
from ncl.config.schema import SPLITS
from ncl.jobs.common import Shape

START_COUNT, _MOST_START_CELLS = 8, 2**21


class RandomStart(Record):
    peak_wavenumber: float
    energy: float
    mean_velocity: tuple[float, ...] = ()


class SnapshotStart(Record):
    """`snapshot` is the fingerprint of the store that holds it."""

    snapshot: str
    peak_wavenumber: float
    perturbation: float


class Simulate(Record):
    physics: Physics
    initial: RandomStart | SnapshotStart | Part
    seed: tuple[int, ...]
    burn_in: float
    snapshots: int
    save_interval: float
    cfl: float
    precision: Precision
    store_shape: Shape
    extra_filters: list[tuple[str, Shape]]
    own_filters: dict[str, Part] = {}
    scheme: str = "staggered"
    scalar_starts: list[ScalarStart] = []
    compact: bool = False

    @property
    def stored_filter(self) -> str:
        """A spectral field is divergence-free on a staggered grid only as a face average."""
        is_whole = self.store_shape == self.physics.shape and self.scheme == "staggered"
        return "none" if is_whole else "face"

    @property
    def start_shape(self) -> Shape | None:
        """A held-out trajectory keeps a few fields on this finer grid, to start ladders from."""
        if self.physics.is_bounded or (self.seed and SPLITS[self.seed[1]] == "train"):
            return None

        def fits(shape: Shape) -> bool:
            sizes = zip(shape, self.physics.shape, strict=True)
            if self.scheme == "spectral":
                return all(n <= 4 * waves for n, waves in sizes)
            return shape != self.physics.shape and not any(cells % n for n, cells in sizes)

        finer = (tuple(n * factor for n in self.store_shape) for factor in (16, 8, 4, 2))
        return next((s for s in finer if math.prod(s) <= _MOST_START_CELLS and fits(s)), None)


class OwnFilter(Record):
    part: Part
    fine_shape: Shape


class Coarsen(Record):
    """`physics` is on the coarse grid; `store` names the DNS's store to read."""

    filter: str
    physics: Physics
    store: str
    own_filter: OwnFilter | None = None


class CoarsenImported(Coarsen):
    fingerprint: str
    range: tuple[int, int]
