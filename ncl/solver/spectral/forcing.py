"""Forcings as they act on Fourier modes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ncl.errors import InputError
from ncl.solver.clock import Clock
from ncl.solver.equations import NavierStokes
from ncl.solver.forcings import Drive
from ncl.solver.spectral.faces import from_faces, to_faces
from ncl.solver.spectral.modes import Modes


@dataclass(frozen=True)
class ModalForcing:
    """The force `growth * u`, plus one on the modes of up to `reach` waves per side.

    That one is `steady`, or `varying(u)`. Both they and this `u` hold those modes alone. `u` is
    the whole state, whereas the growth acts on the velocity, and the force may leave out scalars.
    `rate(u)`, of one element, is how fast a varying force acts, and limits the step.
    """

    reach: tuple[int, ...]
    growth: float = 0.0
    steady: Tensor | None = None
    varying: Callable[[Tensor], Tensor] | None = None
    rate: Callable[[Tensor], Tensor] | None = None

    def window(self, block: Tensor) -> Tensor:
        """A view of the forced modes."""
        for dim, count in enumerate(self.reach[:-1], 2):
            block = block.narrow(dim, block.shape[dim] // 2 - count, 2 * count + 1)
        return block[..., : self.reach[-1] + 1]


def check_reach(reach: tuple[int, ...], modes: Modes) -> None:
    if any(count > kept for count, kept in zip(reach, modes.reach, strict=True)):
        raise InputError(
            f"the forcing has up to {reach} waves per side, but the spectral scheme keeps "
            f"{modes.reach} on the grid {modes.grid.shape}. Raise the resolution."
        )


def _driven(drive: Drive, modes: Modes, like: Tensor) -> ModalForcing:
    """Without walls it takes no force to hold a flux."""
    waves, dimension = drive.wavenumber if drive.amplitude else 0, modes.grid.dimension
    reach = (0, waves, 0)[:dimension]
    if not (drive.amplitude or drive.mean):
        return ModalForcing(reach, -drive.drag)
    check_reach(reach, modes)
    along_y = np.zeros(2 * waves + 1, complex)
    along_y[0], along_y[-1] = 0.5j * drive.amplitude, -0.5j * drive.amplitude
    along_y[waves] = drive.mean
    profile = along_y[waves:] if dimension == 2 else along_y[:, None]
    steady = like.new_zeros(1, dimension, 1, *profile.shape)
    steady[0, 0, 0] = torch.from_numpy(profile)
    return ModalForcing(reach, -drive.drag, steady)


def modal_forcing(flow: NavierStokes, modes: Modes, like: Tensor, clock: Clock) -> ModalForcing:
    """A forcing's own `on_modes(modes, like)`, or else its force at the faces, transformed."""
    if not callable(forcing := flow.forcing):
        return _driven(flow.drive, modes, like)
    # Not an inherited one, since a subclass may have changed the force.
    if on_modes := vars(type(forcing)).get("on_modes"):
        return on_modes(forcing, modes, like)

    def sampled(block: Tensor) -> Tensor:
        u = to_faces(block, modes, modes.grid.shape)
        force = flow.applied_force(u, clock.now)
        return from_faces(force.expand(len(u), -1, *u.shape[2:]), modes)

    def rate(block: Tensor) -> Tensor:
        return flow.measure_speeds(to_faces(block, modes, modes.grid.shape), clock.now)[-1:]

    return ModalForcing(modes.reach, varying=sampled, rate=rate)
