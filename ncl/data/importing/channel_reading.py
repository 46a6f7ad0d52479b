"""What walls at both ends of y change in the reading of a recording."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncl.config.channel import stretched_faces
from ncl.data.importing import channel_layout
from ncl.data.importing.reading import Reading
from ncl.data.importing.recordings import Recording
from ncl.solver.grid import Grid


class ChannelReading(Reading):
    bounded_axes = (1,)
    # Most readings of a channel give no box, so that is no likely fault of the file.
    misfit_without_box = math.inf
    causes_of_divergence = (
        "Check --lengths, and --stretching or the y coordinates, and --wall-normal."
    )

    @staticmethod
    def staggerings(recording: Recording) -> list[str]:
        return ["upper", "lower", "centres", "nodes", "averaged"]

    @cached_property
    def _wall_lines(self) -> list[np.ndarray]:
        axis, label = self.space[1], self._label(self.space[1])
        stated = [*self.recording.said.lines_along(label), self.recording.coordinates.get(label)]
        lines = [self._positions(axis, line) for line in stated if line]
        if self.on_gauss_points and lines:
            return channel_layout.chebyshev_lines(self.size(axis), lines[-1][0] + lines[-1][-1])
        return lines

    def _length(self, axis: str, cells: int) -> float | None:
        if axis != self.space[1]:
            return super()._length(axis, cells)
        is_needed = self._wall_lines and not (self.flags.lengths or self.recording.lengths)
        return channel_layout.find_faces(self._wall_lines, cells)[-1] if is_needed else None

    @cached_property
    def grid(self) -> Grid:
        shape = [self.size(axis) - count for axis, count in self.overlaps.items()]
        if self.staggering == "nodes":
            shape[1] -= 1
        box = self._box(shape)
        if self.flags.stretching is not None:
            faces = np.array(stretched_faces(shape[1], 1, self.flags.stretching))
        else:
            faces = channel_layout.find_faces(self._wall_lines, shape[1])
        return Grid(shape, box, True, faces * (box[1] / faces[-1]))

    @cached_property
    def _rows(self) -> np.ndarray:
        """The heights at which the file has the first component."""
        if self.staggering == "centres":
            return channel_layout.stated_points(self._wall_lines, self.grid)
        at_nodes = self.staggering == "nodes"
        return self.grid.face_positions(1) if at_nodes else self.grid.centre_positions(1)

    def check_ends(self) -> None:
        values, kind = self.inside(self.probes), self.flags.filter or self.recording.filter
        channel_layout.check_at_rest(values, self._rows, self.staggering, kind != "none")
        super().check_ends()

    def boundary_attributes(self) -> dict[str, Any]:
        return {"faces": self.grid.face_positions(1).tolist()}

    def describe_boundaries(self) -> list[str]:
        heights = f"{self.grid.heights.min():.4g} to {self.grid.heights.max():.4g}"
        points = ", around Chebyshev's Gauss points" if self.on_gauss_points else ""
        return [f"walls normal to {self.space[1]}, with cells from {heights} high{points}"]

    def _across_rows(self, field: Tensor, component: int | None) -> Tensor:
        """It takes a cubic spline through the values."""
        matrix = channel_layout.onto_rows(self.grid, self._rows, self.staggering, component)
        return (field.double().movedim(1, -1) @ torch.from_numpy(matrix).T).movedim(-1, 1)
