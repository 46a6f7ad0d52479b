"""jax-cfd's pseudo-spectral solver at its best: float32, jitted scans, the force precomputed."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

import ncl
from benchmarks.peer import grids, jax, jnp

# isort: split
from jax_cfd.spectral import equations, time_stepping, utils

METHODS = ("crank_nicolson_rk3", "crank_nicolson_rk4", "imex_rk_sil3")


class Peer:
    """Its state is the transform of the vorticity at the points `i h`, in a square unit box."""

    def __init__(self, flow: ncl.NavierStokes, method: str) -> None:
        self.grid = grids.Grid(flow.grid.shape, domain=[(0, 1)] * 2)
        rows, waves = flow.grid.shape[1], 2 * np.pi * flow.forcing.wavenumber
        curl = -flow.forcing.amplitude * waves * np.cos(waves * np.arange(rows) / rows)
        force = np.fft.rfft2(np.broadcast_to(curl, flow.grid.shape)).astype(np.complex64)

        class Forced(equations.NavierStokes2D):
            def explicit_terms(self, vorticity: jax.Array) -> jax.Array:
                return super().explicit_terms(vorticity) + force

        self._stepper = partial(getattr(time_stepping, method), Forced(flow.viscosity, self.grid))

    def scan(self, steps: int, dt: float | None = None) -> Callable[..., jax.Array]:
        """A function of the state, and of the step unless that is compiled in."""

        def run(state: jax.Array, dt: float | None = dt) -> jax.Array:
            step = self._stepper(dt)
            return jax.lax.scan(lambda w, _: (step(w), None), state, length=steps)[0]

        return jax.jit(run)

    def _phases(self) -> np.ndarray:
        """From the points to the faces of each component."""
        x, y = (
            np.pi * np.asarray(k, float) / n
            for k, n in zip(self.grid.rfft_mesh(), self.grid.shape, strict=True)
        )
        return np.exp(1j * np.array([2 * x + y, x + 2 * y]))

    def state(self, u: Tensor) -> jax.Array:
        modes = np.fft.rfft2(u[0].double().cpu().numpy()) / self._phases()
        x, y = (np.asarray(k, float) for k in self.grid.rfft_mesh())
        return jnp.asarray(2j * np.pi * (x * modes[1] - y * modes[0]), jnp.complex64)

    def velocity(self, state: jax.Array) -> Tensor:
        modes = np.array(utils.vorticity_to_velocity(self.grid)(state))
        return torch.from_numpy(np.fft.irfft2(modes * self._phases()))[None]
