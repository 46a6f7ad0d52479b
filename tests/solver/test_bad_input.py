"""The library refuses by name what it would otherwise broadcast, truncate or turn into NaN."""

import math
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import PLANE, SLIT, distance, noise

import ncl
from ncl import kernels
from ncl.config.physics import Physics
from ncl.errors import InputError
from ncl.flows.building import build_flow
from ncl.solver.les import InconsistentLES
from ncl.solver.stepping import make_stepper

FLOW = ncl.NavierStokes(PLANE, 0.01)
U = torch.cat([ncl.random_field(PLANE, seed=seed) for seed in (0, 1)])


def on_reference_path(les):
    with kernels.reference_path():
        ncl.advance(les, U, 1e-3)


def with_constant_flux(les):
    ncl.advance(ncl.LES(ncl.NavierStokes(PLANE, 0.01, ncl.ConstantFlux(1)), les.closure), U, 1e-3)


PATHS = {
    "force": lambda les: les.force(U),
    "reference": on_reference_path,
    "rk4": lambda les: ncl.advance(les, U, 1e-3, method="rk4"),
    "fused": lambda les: make_stepper(les, U.clone()).advance(1e-3, 1),
    "differentiable": lambda les: ncl.advance(les, U.clone().requires_grad_(), 1e-3),
    "constant flux": with_constant_flux,
    "inconsistent": lambda les: InconsistentLES(FLOW, les.closure).force(U),
    "rollout": lambda les: ncl.rollout(les, U, [0, 1e-3]),
    "adjoint": lambda les: ncl.rollout(les, U, [0, 1e-3], solver="tsit5", gradient="adjoint"),
}
WRONG_RESULTS = [
    lambda u: u[:1],
    lambda u: u[:, :1],
    lambda u: u[0],
    lambda u: u[0, 0, 0],
    lambda u: u.mean(2, keepdim=True),
    lambda u: u[None],
    lambda u: u.sum(),
    lambda u: u > 0,
    lambda u: 1j * u,
    lambda u: 0.5,
    lambda u: None,
]


@pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)
def test_a_wrong_result_of_a_closure_is_named_on_every_path(path):
    for closure in WRONG_RESULTS:
        with pytest.raises(InputError, match=r"closure <lambda> must return .*\(2, 2, 24, 10\)"):
            path(ncl.LES(FLOW, closure))


@pytest.mark.parametrize("path", ["force", "reference", "rk4", "fused", "rollout", "adjoint"])
def test_a_forcing_may_broadcast_but_not_over_the_components(path):
    def les(forcing):
        return ncl.LES(ncl.NavierStokes(PLANE, 0.01, forcing), torch.zeros_like)

    PATHS[path](les(lambda u: u[:1, :, :1]))
    with pytest.raises(InputError, match="forcing <lambda> must return"):
        PATHS[path](les(lambda u: u[:, :1]))


@pytest.mark.parametrize("solver", ["wray", "euler", "tsit5"])
def test_a_wrong_result_of_an_equation_is_named(solver):
    for wrong in WRONG_RESULTS:
        equations = {
            "equation <lambda>": wrong,
            "force of SimpleNamespace": SimpleNamespace(force=wrong, project=torch.clone),
            "projection of SimpleNamespace": SimpleNamespace(force=torch.sin, project=wrong),
        }
        for name, equation in equations.items():
            with pytest.raises(InputError, match=f"{name} must return"):
                ncl.rollout(equation, U, [0, 1e-3], solver=solver)


@pytest.mark.parametrize("path", [nullcontext, kernels.reference_path])
def test_a_closure_of_another_precision_leaves_that_of_the_state(path):
    with path():
        found = ncl.advance(ncl.LES(FLOW, lambda u: -u.double()), U, 1e-3)
        assert found.dtype == torch.float32
        assert torch.equal(found, ncl.advance(ncl.LES(FLOW, torch.neg), U, 1e-3))


def closure_on(name, grid):
    return ncl.make_closure(name, ncl.NavierStokes(grid, 0.01))


EVEN_SLIT = ncl.Grid(SLIT.shape, SLIT.lengths, walls=True)
REFUSED = {
    "wavenumber .* whole number": [
        *(lambda k=k: ncl.Kolmogorov(5, k) for k in (2.5, math.nan, math.inf, -2, 0, "4", None)),
    ],
    "10 cells along y cannot hold 6 waves": [
        lambda: ncl.NavierStokes(PLANE, 0.01, ncl.Kolmogorov(1, 6)),
        lambda: ncl.NavierStokes(PLANE, 0.01, ncl.Kolmogorov(torch.tensor(0.0), 6)),
    ],
    "amplitude of a Kolmogorov": [
        lambda: ncl.Kolmogorov(math.nan),
        lambda: ncl.Kolmogorov(1j),
        lambda: ncl.Kolmogorov(torch.tensor(math.inf)),
        lambda: ncl.Kolmogorov(torch.ones(10)),
    ],
    "drag of a Kolmogorov": [
        *(lambda d=d: ncl.Kolmogorov(drag=d) for d in (math.nan, -0.1, torch.ones(10))),
    ],
    "force of a PressureGradient": [lambda: ncl.PressureGradient(math.nan)],
    "bulk velocity of a ConstantFlux": [lambda: ncl.ConstantFlux(math.inf)],
    "viscosity must": [
        *(lambda v=v: ncl.NavierStokes(PLANE, v) for v in (math.nan, -1, "1e-3", torch.ones(10))),
    ],
    "built on a flow, .* not on a Grid": [
        lambda: ncl.make_closure("cnn", PLANE),
        lambda: ncl.load_pretrained("stress_2d", PLANE),
    ],
    "grid must be a Grid": [
        lambda: ncl.NavierStokes((8, 8), 0.1),
        lambda: ncl.random_field((8, 8)),
        lambda: ncl.channel_start((8, 8)),
    ],
    "shape must be": [
        *(lambda s=s: ncl.Grid(s) for s in (8, (8, math.nan), (8, math.inf), (8, 2.5), "88")),
        lambda: ncl.face_average(U, (12, 2.5)),
        lambda: ncl.volume_average(U, (-12, 5)),
        lambda: ncl.face_average(U, 2),
        lambda: SLIT.coarsened((6, 3.5)),
    ],
    "lengths must be": [
        *(lambda s=s: ncl.Grid((8, 8), s) for s in (math.nan, -1, None, [1], [1, 1j], [[1, 1]])),
    ],
    "closure must be": [lambda: ncl.LES(FLOW, None), lambda: ncl.LES(FLOW, torch.nn.Identity)],
    "flow must be": [lambda: ncl.LES(torch.sin, FLOW)],
    "was built on": [
        lambda: ncl.LES(FLOW, closure_on("stress", ncl.Grid(PLANE.shape))),
        lambda: ncl.LES(ncl.NavierStokes(SLIT, 0.01), closure_on("smagorinsky", EVEN_SLIT)),
    ],
    "on this grid has shape": [
        *(lambda n=n: closure_on(n, ncl.Grid((8, 8)))(U) for n in ("stress", "tensor_basis")),
        lambda: closure_on("cnn", SLIT)(U[:, :, :, :7]),
    ],
    "dt (must|holds)": [
        *(lambda dt=dt: ncl.advance(FLOW, U, dt) for dt in (math.nan, math.inf, 1j, [1e-3] * 2)),
        lambda: ncl.advance(FLOW, U, torch.tensor([1e-3, math.nan])),
        lambda: ncl.advance(FLOW, U, torch.tensor(1j)),
        lambda: ncl.advance(FLOW, U, torch.ones(3)),
    ],
    "steps must": [*(lambda n=n: ncl.advance(FLOW, U, 1e-3, n) for n in (2.5, -1, math.nan))],
    "equation must": [
        lambda: ncl.advance(PLANE, U, 1e-3),
        lambda: ncl.rollout(PLANE, U, [0, 1]),
    ],
    "times must": [
        lambda: ncl.rollout(FLOW, U, [0, math.nan]),
        lambda: ncl.rollout(FLOW, U, [[0, 1], [0, math.inf]]),
        lambda: ncl.rollout(FLOW, U, torch.tensor([0, 1j])),
    ],
    "must be the batch": [lambda: ncl.rollout(torch.sin, torch.tensor(1.0), [0, 1])],
    "floating-point": [
        lambda: ncl.advance(FLOW, U.numpy(), 1e-3),
        lambda: ncl.advance(FLOW, U.long(), 1e-3),
        lambda: ncl.face_average(U.long(), (12, 5)),
    ],
    "must be a torch tensor": [
        lambda: ncl.spectrum(U.numpy(), PLANE),
        lambda: ncl.volume_average(U.numpy(), (12, 5)),
        lambda: ncl.operators.gradient(U.numpy(), PLANE),
    ],
    "seed must": [
        lambda: ncl.random_field(PLANE, seed=-1),
        lambda: ncl.channel_start(SLIT, seed=0.5),
    ],
    "dtype must": [
        lambda: ncl.random_field(PLANE, dtype=torch.complex64),
        lambda: ncl.channel_start(SLIT, dtype=torch.int32),
    ],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_argument_is_named(message):
    for call in REFUSED[message]:
        with pytest.raises(InputError, match=message):
            call()


def test_numbers_of_any_type_give_the_same_result():
    grid = ncl.Grid(np.array([24.0, 10.0]), torch.tensor(PLANE.lengths, dtype=torch.float64))
    assert grid == PLANE
    assert ncl.Grid((8, 8), np.float32(2)).lengths == (2, 2)
    plain, typed = (ncl.NavierStokes(grid, 0.01, ncl.Kolmogorov(1, k)) for k in (2, np.float64(2)))
    assert torch.equal(ncl.advance(typed, U, np.float64(1e-3), 2.0), ncl.advance(plain, U, 1e-3, 2))
    assert torch.equal(ncl.face_average(U, (12.0, np.int64(5))), ncl.face_average(U, (12, 5)))


def test_stored_data_keep_their_flow_on_a_grid_too_coarse_for_the_wave():
    physics = Physics(shape=(4, 4), lengths=(1, 1), viscosity=0.1, forcing={"wavenumber": 3})
    force = build_flow(physics).force(torch.zeros(1, 2, 4, 4))
    assert (
        distance(force[0, 0, 0], 5 * torch.sin(6 * torch.pi * (torch.arange(4) + 0.5) / 4)) < 1e-5
    )


def test_a_drag_alone_needs_no_wave():
    u, damped = noise(PLANE), ncl.NavierStokes(PLANE, 0.01, ncl.Kolmogorov(0, 0, drag=0.5))
    assert distance(damped.force(u), FLOW.force(u) - 0.5 * u) < 1e-12


def test_no_check_reads_a_tensor_on_a_device():
    """The meta device holds no values, so a check that would wait for a GPU fails on it."""
    u, number = U.to("meta"), torch.ones((), device="meta")
    flow = ncl.NavierStokes(PLANE, 0.01, ncl.Kolmogorov(number, 2, number))
    les = ncl.LES(flow, torch.sin)
    assert ncl.advance(les, u, number).shape == U.shape
    assert ncl.rollout(les, u, torch.ones(3, device="meta")).shape == (2, 3, *U.shape[1:])
