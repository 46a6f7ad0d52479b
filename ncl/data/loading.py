"""A stored trajectory together with the flow that it obeys."""

import os
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ncl.flows.building import build_flow, build_grid
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.store.trajectory import Trajectory


class FlowData(Trajectory):
    """Fields are `(time, component, *grid)`, and are read when they are first used."""

    @cached_property
    def flow(self) -> NavierStokes:
        return build_flow(self.header.physics)

    @property
    def dns_grid(self) -> Grid | None:
        """That of the field before it was filtered, where the store says."""
        stated = self.header.attributes
        if "dns_shape" not in stated:
            return None
        fine = {"shape": stated["dns_shape"], "faces": stated.get("dns_faces")}
        return build_grid(self.header.geometry.model_copy(update=fine))

    @property
    def time(self) -> Tensor:
        return torch.from_numpy(self.times)

    @cached_property
    def u(self) -> Tensor:
        return torch.from_numpy(self.read("u"))

    @cached_property
    def commutator(self) -> Tensor | None:
        """None where the store has none."""
        return torch.from_numpy(self.read("commutator")) if "commutator" in self else None


def open_data(path: str | os.PathLike[str]) -> FlowData:
    """Opens a trajectory that the workflow or `ncl import` has written.

    The result has the attributes `flow`, `time`, `u` and `commutator`. The last two are CPU tensors
    `(time, component, *grid.shape)`, which are read when they are first used. `commutator` is None
    where the store has none.
    """
    return FlowData(Path(path).expanduser())
