"""A channel's step in plain torch, sharing no code with ncl: an oracle, and under `torch.compile`
the benchmark's rival. Its Poisson solve is two transforms and two products with eigenvectors.
"""

from collections.abc import Callable

import torch
from torch import Tensor

import ncl

Components = tuple[Tensor, Tensor, Tensor]
# Wray's weights for the newest force and for the one before it.
_WRAY = ((8 / 15, 0), (5 / 12, -17 / 60), (3 / 4, -5 / 12))


def _poisson_solver(grid: ncl.Grid, like: Tensor) -> Callable[[Tensor], Tensor]:
    (nx, ny, nz), (dx, _, dz), heights = grid.shape, grid.spacing, grid.heights.flatten()
    difference = torch.eye(ny, dtype=torch.float64).diff(dim=0) / heights.sqrt()
    gaps = (heights[1:] + heights[:-1]) / 2
    along_y, vectors = torch.linalg.eigh(difference.T @ (difference / gaps[:, None]))
    along_x, along_z = (
        (2 * torch.sin(torch.pi * torch.arange(count).double() / n) / h) ** 2
        for count, n, h in ((nx, nx, dx), (nz // 2 + 1, nz, dz))
    )
    inverse = -1 / (along_x[:, None, None] + along_y[:, None] + along_z.repeat_interleave(2))
    inverse[0, 0, :2] = 0
    there, back = vectors.T * heights.sqrt(), vectors / heights.sqrt()[:, None]
    there, back, inverse = there.to(like), back.to(like), inverse.to(like)

    def solve(source: Tensor) -> Tensor:
        modes = torch.view_as_real(torch.fft.rfftn(source, dim=(0, 2))).flatten(2)
        modes = (back @ (there @ modes * inverse)).unflatten(2, (-1, 2))
        return torch.fft.irfftn(torch.view_as_complex(modes), (nx, nz), (0, 2))

    return solve


def make_step(
    flow: ncl.NavierStokes, dt: float, like: Tensor, compiled: bool = False
) -> Callable[[Components], Components]:
    """One step of a 3D channel under a `PressureGradient`."""
    (dx, _, dz), nu, h = flow.grid.spacing, flow.viscosity, flow.grid.heights.to(like)
    gap, inside = (h + h.roll(-1, 1)) / 2, torch.ones_like(h)
    inside[:, -1] = 0
    drag = 2 * nu * (2 - inside - inside.roll(1, 1)) / h**2
    solve, push = _poisson_solver(flow.grid, like), flow.forcing.force

    def flux(carried: Tensor, carrier: Tensor, axis: int, conductance: Tensor | float) -> Tensor:
        following = carried.roll(-1, axis)
        return nu * conductance * (following - carried) - carrier * (following + carried) / 2

    def net(value: Tensor, axis: int) -> Tensor:
        return value - value.roll(1, axis)

    def force(u: Tensor, v: Tensor, w: Tensor, a: int) -> Tensor:
        own, weight, size = (u, v, w)[a], (h if a == 1 else 1), (gap if a == 1 else 1)
        cu, cw = ((c * weight + (c * weight).roll(-1, a)) / (2 * size) for c in (u, w))
        sides = net(flux(own, cu, 0, 1 / dx), 0) / dx + net(flux(own, cw, 2, 1 / dz), 2) / dz
        cv = (v + v.roll(-1, a)) / 2
        if a == 1:
            return inside * (sides + net(flux(v, cv, 1, 1 / h.roll(-1, 1)), 1) / gap)
        return sides + net(flux(own, cv, 1, inside / gap), 1) / h - drag * own + push * (a == 0)

    def predict(state: Components, earlier: Components, weights: Tensor) -> tuple:
        forces = tuple(force(*state, a) for a in range(3))
        parts = zip(state, forces, earlier, strict=True)
        u, v, w = (c + weights[0] * new + weights[1] * old for c, new, old in parts)
        return (u, v, w), forces, net(u, 0) / dx + net(v, 1) / h + net(w, 2) / dz

    def correct(state: Components, p: Tensor) -> Components:
        gains = (1 / dx, inside / gap, 1 / dz)
        return tuple(state[a] - (p.roll(-1, a) - p) * gains[a] for a in range(3))

    if compiled:
        predict, correct = (torch.compile(f, dynamic=False) for f in (predict, correct))
    stages = [like.new_tensor(weights) * dt for weights in _WRAY]
    nothing = tuple(like.new_zeros(flow.grid.shape) for _ in range(3))

    def step(state: Components) -> Components:
        forces = nothing
        for weights in stages:
            state, forces, source = predict(state, forces, weights)
            state = correct(state, solve(source))
        return state

    return step
