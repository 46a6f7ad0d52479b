"""The few fine fields that a held-out trajectory keeps, so that ladders can start from the DNS."""

import numpy as np

from ncl.data.snapshots import spread
from ncl.jobs.dns import START_COUNT, Simulate
from ncl.runtime.context import Context
from ncl.solver.steppers import Stepper
from ncl.store.checkpoint import State
from ncl.store.trajectory_writer import TrajectoryWriter

STARTS = "starts.zarr"


def start_snapshots(count: int) -> np.ndarray:
    """Those that are kept of a trajectory of so many."""
    return spread(np.arange(count), START_COUNT + 1)[:-1]


class LadderStarts:
    def __init__(
        self, context: Context[Simulate], times: np.ndarray, resumed: State | None
    ) -> None:
        self.context, self.snapshots = context, start_snapshots(len(times))
        self.shape, self.writer = context.settings.start_shape or (), None
        # A DNS that was paused by a release which kept none goes on without them.
        if self.shape and (not resumed or "starts" in resumed.arrays):
            self.writer = TrajectoryWriter(
                *(context.output / STARTS, times[self.snapshots], self.shape),
                *(context.settings.precision, ["u"]),
                written=int(resumed.arrays["starts"][0]) if resumed else 0,
                scalars=len(context.settings.physics.scalars),
            )

    def record(self, snapshot: int, stepper: Stepper) -> None:
        if self.writer and snapshot in self.snapshots:
            [fields] = stepper.filtered([("face", self.shape)])
            self.writer.append({"u": fields[0].cpu().numpy()})

    def flush(self) -> dict[str, np.ndarray]:
        """Returns what a checkpoint needs."""
        if not self.writer:
            return {}
        self.writer.flush()
        return {"starts": np.array([self.writer.written])}

    def finish(self) -> None:
        if self.writer:
            context = self.context
            origin = {
                "fingerprint": f"{context.job.key}/{STARTS}",
                "provenance": context.provenance(),
            }
            self.writer.finish(
                {**context.settings.physics.attributes(), "filter": "face", **origin}
            )
