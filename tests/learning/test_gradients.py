"""Gradients through the solver, against finite differences and across devices."""

import copy
import math
from functools import partial

import pytest
import torch
from support import PLANE, distance, each_grid, forced_flow, slopes, solenoidal

import ncl
from ncl.closures.cnn import CNN
from ncl.config.training import ADAPTIVE, FIXED_STEP, UNROLLED, Posterior
from ncl.errors import InputError, SolverError
from ncl.learning.losses import posterior_loss
from ncl.solver.les import FORMULATIONS

SMALL = ncl.Grid((6, 5), (1.5, 1.0))
TIMES = torch.tensor([[0, 0.004, 0.01], [1, 1.007, 1.009]], dtype=torch.float64)
PAIRINGS = [
    (solver, gradient)
    for solver in (*UNROLLED, *FIXED_STEP, *ADAPTIVE)
    for gradient in ("direct", "checkpointed", "adjoint")
    if not (solver in UNROLLED and gradient == "adjoint")
]


def small_problem(grid=SMALL, device="cpu"):
    flow = forced_flow(grid)
    closure = CNN(flow, channels=[4], radii=1).double().to(device)
    return flow, closure, solenoidal(grid, device=device).requires_grad_()


def misfit(equation, u, **settings):
    return ncl.rollout(equation, u, TIMES, **settings)[:, 1:].sin().sum()


def gradient_of(loss, closure):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(closure.parameters()))])


@each_grid
@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_rollout_gradients_match_finite_differences(grid, formulation, device):
    flow, closure, u = small_problem(grid, device)
    les = FORMULATIONS[formulation](flow, closure)
    for tensors in ([u], list(closure.parameters())) * 2:
        exact, estimate = slopes(lambda: ncl.advance(les, u, 2e-3, 5).sin().sum(), tensors)
        assert exact == pytest.approx(estimate, rel=1e-6)


@pytest.mark.parametrize(("solver", "gradient"), PAIRINGS)
def test_every_solver_and_gradient_matches_finite_differences(solver, gradient, device):
    flow, closure, u = small_problem(device=device)
    # The adjoint is exact only in the limit of small steps, which low orders approach slowly.
    continuous = gradient == "adjoint"
    substeps, tolerance = {"euler": (40, 3e-3)}.get(solver, (8, 1e-4)) if continuous else (2, 1e-6)
    accuracy = 1e-8 if solver in ("tsit5", "dopri5", "dopri8") else 1e-5
    settings = {"solver": solver, "gradient": gradient, "rtol": accuracy, "atol": accuracy}
    loss = partial(misfit, ncl.LES(flow, closure), u, substeps=substeps, **settings)
    for tensors in ([u], list(closure.parameters())):
        exact, estimate = slopes(loss, tensors, step=1e-5)
        assert exact == pytest.approx(estimate, rel=tolerance)


@pytest.mark.parametrize("solver", ["wray", "rk4", "midpoint", "tsit5"])
def test_checkpointed_gradients_are_the_direct_ones(solver, device):
    flow, closure, u = small_problem(device=device)
    direct, checkpointed = (
        gradient_of(
            misfit(ncl.LES(flow, closure), u, solver=solver, gradient=mode, substeps=2), closure
        )
        for mode in ("direct", "checkpointed")
    )
    assert distance(checkpointed, direct) < 1e-14


@pytest.mark.parametrize("solver", [*UNROLLED, *FIXED_STEP, *ADAPTIVE])
def test_each_member_follows_its_own_time_stamps(solver):
    times = torch.tensor([[0, 0.1, 0.5], [2, 2.3, 2.35]], dtype=torch.float64)
    start = torch.tensor([[1.0], [0.5]], dtype=torch.float64)
    states = ncl.rollout(lambda y: -(y**2), start, times, solver=solver, substeps=50, rtol=1e-6)
    exact = 1 / (1 / start + times - times[:, :1])
    assert distance(states[..., 0], exact) < (2e-3 if solver == "euler" else 1e-4)


def test_tsit5_is_of_fifth_order():
    start, errors = torch.ones(1, 1, dtype=torch.float64), []
    for steps in (16, 32):
        times = torch.linspace(0, 1, steps + 1, dtype=torch.float64)
        end = ncl.rollout(torch.cos, start, 4 * times, solver="tsit5", rtol=1, atol=1)[0, -1]
        errors.append(abs(end.item() - math.asin(math.tanh(4 + math.atanh(math.sin(1))))))
    assert math.log2(errors[0] / errors[1]) == pytest.approx(5, abs=0.6)


def test_adaptive_solves_fail_clearly():
    start = torch.ones(1, 1, dtype=torch.float64)
    with pytest.raises(SolverError, match="max_steps"):
        ncl.rollout(lambda y: -1e4 * y, start, [0, 1], solver="tsit5", max_steps=20)
    with pytest.raises(SolverError, match="blows up"):
        ncl.rollout(lambda y: y**2, start, [0, 2], solver="tsit5", max_steps=10**5)
    with pytest.raises(InputError, match="checkpointed"):
        ncl.rollout(torch.cos, start, [0, 1], gradient="adjoint")


@pytest.mark.parametrize("gradient", ["direct", "adjoint"])
def test_small_cnn_trains_with_tsit5_from_host_snapshots_and_device_times(gradient, device):
    flow = ncl.NavierStokes(ncl.Grid((16, 16)), 1e-3)
    closure = CNN(flow, channels=[2], radii=3, activations=["tanh", "identity"], biases=False)
    assert sum(p.numel() for p in closure.parameters()) == 392
    times = torch.tensor([0, 0.01, 0.02])
    start = ncl.random_field(flow.grid, peak_wavenumber=4)
    snapshots = ncl.rollout(ncl.NavierStokes(flow.grid, 5e-3), start, times, substeps=4)
    times, les = times.to(device), ncl.LES(flow, closure.to(device))

    def loss(truth):
        forecast = ncl.rollout(
            les, truth[:, 0], times, solver="tsit5", gradient=gradient, rtol=1e-3, atol=1e-4
        )
        return (forecast - truth).square().mean()

    history = ncl.fit(
        closure, loss, lambda _: snapshots, iterations=25, learning_rate=0.03, cuda_graph=True
    )
    assert history.skipped == 0
    assert history.losses[-1] < history.losses[0] / 4


def test_a_repeated_window_counts_twice(device):
    flow, closure, u = small_problem(PLANE, device)
    windows = ncl.rollout(flow, u.detach(), TIMES).requires_grad_()
    intervals, training = TIMES.diff().to(device), Posterior(substeps=1)

    def gradients(members):
        loss = posterior_loss(
            ncl.LES(flow, closure), PLANE, training, windows[members], intervals[members]
        )
        return torch.cat(
            [g.flatten() for g in torch.autograd.grad(loss, [windows, *closure.parameters()])]
        )

    assert distance(gradients([0, 1, 0]), (2 * gradients([0]) + gradients([1])) / 3) < 1e-12


@pytest.mark.parametrize(
    ("solver", "gradient"), [("wray", "direct"), ("wray", "checkpointed"), ("tsit5", "direct")]
)
def test_hessian_vector_products_match_finite_differences(solver, gradient, device):
    flow, closure, u = small_problem(device=device)
    tensors = [u, *closure.parameters()]
    vectors = [torch.randn_like(tensor) for tensor in tensors]

    def slope_along_vectors():
        with torch.enable_grad():
            loss = misfit(ncl.LES(flow, closure), u, solver=solver, gradient=gradient, rtol=1e-8)
            found = torch.autograd.grad(loss, tensors, create_graph=True)
        return sum((g * v).sum() for g, v in zip(found, vectors, strict=True))

    exact, estimate = slopes(slope_along_vectors, tensors)
    assert exact == pytest.approx(estimate, rel=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize(("solver", "gradient"), PAIRINGS)
def test_gradients_agree_across_devices(solver, gradient):
    flow, closure, u = small_problem(PLANE)
    found = []
    for device in ("cpu", "cuda"):
        moved = copy.deepcopy(closure).to(device)
        loss = misfit(
            ncl.LES(flow, moved),
            u.to(device),
            solver=solver,
            gradient=gradient,
            rtol=1e-3,
            atol=1e-3,
        )
        found.append(gradient_of(loss, moved))
    assert distance(*found) < 1e-9
