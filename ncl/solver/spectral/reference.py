"""The scheme in plain torch: the classical Runge-Kutta method under an integrating factor.

Convection is in Basdevant's form. Taking the last component's square off the diagonal of `u u`
changes only the pressure, and leaves 2 products to transform in 2D and 5 in 3D.
"""

import torch
from torch import Tensor

from ncl.solver.clock import Clock
from ncl.solver.spectral.forcing import ModalForcing
from ncl.solver.spectral.modes import Modes


class ReferenceScheme:
    """Steps `state` in place."""

    def __init__(
        self, state: Tensor, modes: Modes, viscosity: float, forcing: ModalForcing, clock: Clock
    ) -> None:
        self.state, self.modes, self.forcing = state, modes, forcing
        self.clock = clock
        self.rates = forcing.growth - viscosity * modes.squared_wavenumbers(state)

    def _slope(self, block: Tensor) -> Tensor:
        """All of the tendency that the integrating factor leaves."""
        modes, forcing = self.modes, self.forcing
        u = modes.synthesise(block, modes.points).unbind(1)
        pairs = [(a, b) for b in modes.grid.axes for a in range(b + 1)][:-1]
        last = u[-1].square()
        products = [u[a] * u[b] - last if a == b else u[a] * u[b] for a, b in pairs]
        fluxes = modes.analyse(torch.stack(products, 1)).unbind(1)
        slope, derivatives = torch.zeros_like(block), [-1j * k for k in modes.wavenumbers(block)]
        for (a, b), flux in zip(pairs, fluxes, strict=True):
            slope[:, a].addcmul_(derivatives[b], flux)
            if a != b:
                slope[:, b].addcmul_(derivatives[a], flux)
        force = forcing.varying(forcing.window(block)) if forcing.varying else forcing.steady
        if force is not None:
            forcing.window(slope).add_(force)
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
        """The velocity at the points where products are taken."""
        return self.modes.synthesise(self.state, self.modes.points)
