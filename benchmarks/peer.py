"""The same scheme in jax-cfd. The tests use it as an oracle, and the benchmark as a rival."""

import os
from collections.abc import Callable, Sequence
from typing import Any

# JAX would otherwise take most of the GPU's memory from torch.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import numpy as np
from jax_cfd.base import advection, boundaries, diffusion, grids, pressure, time_stepping

import ncl

WRAY = time_stepping.ButcherTableau(a=[[8 / 15], [1 / 4, 5 / 12]], b=[1 / 4, 0, 3 / 4])
Components = tuple[jax.Array, ...]


def make_step(
    flow: ncl.NavierStokes, dt: float, closure: Callable[[Components], Components] | None = None
) -> Callable[[Components], Components]:
    """One step of one field, given as an array per component."""
    grid = grids.Grid(flow.grid.shape, domain=[(0, side) for side in flow.grid.lengths])
    periodic = boundaries.periodic_boundary_conditions(grid.ndim)
    forcing = flow.forcing or ncl.Kolmogorov(amplitude=0)
    y = (np.arange(grid.shape[1]) + grid.cell_faces[0][1]) / grid.shape[1]
    profile = forcing.amplitude * np.sin(2 * np.pi * forcing.wavenumber * y)

    def wrap(arrays: Sequence[jax.Array]) -> tuple[grids.GridVariable, ...]:
        placed = zip(arrays, grid.cell_faces, strict=True)
        return tuple(grids.GridVariable(grids.GridArray(a, o, grid), periodic) for a, o in placed)

    def force(v: Any) -> Any:
        pairs = zip(advection.convect_linear(v), v, strict=True)
        terms = [(carried + diffusion.diffuse(u, flow.viscosity)).data for carried, u in pairs]
        terms[0] += profile.reshape(-1, *[1] * (grid.ndim - 2)).astype(terms[0].dtype)
        if forcing.drag:
            terms = [term - forcing.drag * u.data for term, u in zip(terms, v, strict=True)]
        if closure:
            terms = [a + b for a, b in zip(terms, closure(tuple(u.data for u in v)), strict=True)]
        return wrap(terms)

    equation = time_stepping.ExplicitNavierStokesODE(force, pressure.projection)
    step = time_stepping.navier_stokes_rk(WRAY, equation, dt)
    return lambda arrays: tuple(u.data for u in step(wrap(arrays)))


def repeated(step: Callable[[Components], Components], count: int) -> Callable[..., Components]:
    return lambda u: jax.lax.scan(lambda state, _: (step(state), None), u, length=count)[0]


def cnn(weights: Sequence[jax.Array], u: Components) -> Components:
    """The published 2D network. Weights are `(out, x, y, in)`, each but the last with a bias."""
    x = jnp.stack([(c + jnp.roll(c, 1, axis)) / 2 for axis, c in enumerate(u)], -1)[None]
    x = x.astype(weights[0].dtype)
    for index in range(0, len(weights), 2):
        halo = (weights[index].shape[1] // 2,) * 2
        padded = jnp.pad(x, ((0, 0), halo, halo, (0, 0)), mode="wrap")
        x = jax.lax.conv_general_dilated(
            padded, weights[index], (1, 1), "VALID", dimension_numbers=("NHWC", "OHWI", "NHWC")
        )
        if index + 1 < len(weights):
            x = jnp.tanh(x + weights[index + 1])
    x = x.astype(u[0].dtype)
    return tuple((x[0, ..., axis] + jnp.roll(x[0, ..., axis], -1, axis)) / 2 for axis in (0, 1))


def make_loss_and_gradient(
    flow: ncl.NavierStokes, interval: float, substeps: int, network_precision: str
) -> Any:
    """Of the mean relative squared error over windows `(window, time, component, x, y)`."""

    def loss(weights: Sequence[jax.Array], windows: jax.Array) -> jax.Array:
        def closure(u: Components) -> Components:
            # Cast at each use, so that the uses' gradients are summed in float32, as ncl's are.
            return cnn([weight.astype(network_precision) for weight in weights], u)

        advance = repeated(make_step(flow, interval / substeps, closure), substeps)

        def compare(state: Components, truth: jax.Array) -> tuple[Components, jax.Array]:
            state = advance(state)
            return state, jnp.sum((jnp.stack(state) - truth) ** 2) / jnp.sum(truth**2)

        return jax.vmap(lambda w: jax.lax.scan(compare, tuple(w[0]), w[1:])[1])(windows).mean()

    return jax.value_and_grad(loss)
