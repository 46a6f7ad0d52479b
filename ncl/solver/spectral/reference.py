"""The scheme in plain torch: the classical Runge-Kutta method under an integrating factor.

Convection is in Basdevant's form. Taking the last component's square off the diagonal of `u u`
changes only the pressure, and leaves 2 products to transform in 2D and 5 in 3D.
"""

import torch
from torch import Tensor

from ncl.solver.clock import Clock
from ncl.solver.equations import NavierStokes
from ncl.solver.spectral.forcing import ModalForcing
from ncl.solver.spectral.modes import Modes
from ncl.solver.transport import coriolis_pairs


class ReferenceScheme:
    """Steps `state` in place."""

    def __init__(
        self, state: Tensor, modes: Modes, flow: NavierStokes, forcing: ModalForcing, clock: Clock
    ) -> None:
        self.state, self.modes, self.forcing = state, modes, forcing
        self.clock, self.flow, squares = clock, flow, modes.squared_wavenumbers(state)
        self.rates = forcing.growth - flow.viscosity * squares
        if flow.scalars:
            of_scalars = [-scalar.diffusivity * squares for scalar in flow.scalars]
            self.rates = torch.stack([self.rates] * modes.grid.dimension + of_scalars)

    def _add_scalars(self, slope: Tensor, block: Tensor, values: Tensor) -> None:
        modes, size = self.modes, self.modes.grid.dimension
        for channel, scalar in enumerate(self.flow.scalars, size):
            fluxes = modes.analyse(values[:, :size] * values[:, channel, None])
            for axis, k in enumerate(modes.wavenumbers(block)):
                slope[:, channel].addcmul_(-1j * k, fluxes[:, axis])
                slope[:, channel].sub_(block[:, axis], alpha=scalar.gradient_along(axis))
            modes.mean_of(slope)[:, channel].add_(scalar.source)
            slope[:, 1].add_(block[:, channel], alpha=scalar.buoyancy)

    def _add_coriolis(self, slope: Tensor, block: Tensor) -> None:
        for a, b, rate in coriolis_pairs(self.flow.rotation):
            slope[:, a].add_(block[:, b], alpha=rate)
        if any(self.flow.rotation) and self.flow.held_bulk_velocity is not None:
            self.modes.mean_of(slope)[:, 0].zero_()

    def _slope(self, block: Tensor) -> Tensor:
        """All of the tendency that the integrating factor leaves."""
        modes, forcing = self.modes, self.forcing
        values = modes.synthesise(block, modes.points)
        u = values.unbind(1)[: modes.grid.dimension]
        pairs = [(a, b) for b in modes.grid.axes for a in range(b + 1)][:-1]
        last = u[-1].square()
        products = [u[a] * u[b] - last if a == b else u[a] * u[b] for a, b in pairs]
        fluxes = modes.analyse(torch.stack(products, 1)).unbind(1)
        slope, derivatives = torch.zeros_like(block), [-1j * k for k in modes.wavenumbers(block)]
        for (a, b), flux in zip(pairs, fluxes, strict=True):
            slope[:, a].addcmul_(derivatives[b], flux)
            if a != b:
                slope[:, b].addcmul_(derivatives[a], flux)
        self._add_scalars(slope, block, values)
        self._add_coriolis(slope, block)
        force = forcing.varying(forcing.window(block)) if forcing.varying else forcing.steady
        if force is not None:
            forcing.window(slope)[:, : force.shape[1]].add_(force)
        return modes.project(slope)

    def advance(self, dt: float, steps: int) -> None:
        # The change over a whole step is too near to zero to be left to `exp` in float32.
        half, change = torch.exp(dt / 2 * self.rates), torch.expm1(dt * self.rates)
        u = self.state
        for _ in range(steps):
            decayed, first = half * u, half * self._slope(u)
            self.clock.forward(1 / 2)
            second = self._slope(decayed.add(first, alpha=dt / 2))
            third = self._slope(decayed.add(second, alpha=dt / 2))
            self.clock.forward(1 / 2)
            fourth = self._slope(half * decayed.add(third, alpha=dt))
            total = fourth + half * first.add(second + third, alpha=2)
            ahead = self.modes.project(u + (change * u).add(total, alpha=dt / 6))
            u.copy_(self.modes.make_real(ahead))

    def tendency(self) -> Tensor:
        return self._slope(self.state) + self.rates * self.state

    def values(self) -> Tensor:
        """The state at the points where products are taken."""
        return self.modes.synthesise(self.state, self.modes.points)
