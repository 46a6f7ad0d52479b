"""Every kind of gradient reaches all that a rollout depends on, or says that it cannot."""

import math
import warnings
from typing import Any, NamedTuple

import pytest
import torch
from support import distance, forced_flow, slopes, solenoidal

import ncl
from ncl.errors import InputError, SolverError
from ncl.kernels import Layer, convolve

each_gradient = pytest.mark.parametrize("gradient", ["direct", "checkpointed", "adjoint"])
ADJOINT = {"solver": "tsit5", "gradient": "adjoint"}


def number(value, device="cpu"):
    return torch.tensor(value, dtype=torch.float64, device=device)


def end_of(force, start=None, times=(0, 0.4, 1), gradient="adjoint"):
    start = number([[1.0]]) if start is None else start
    states = ncl.rollout(force, start, times, solver="tsit5", gradient=gradient, rtol=1e-7)
    return states[:, -1].sum()


class Slotted(NamedTuple):
    force: Any
    project: Any


# Each is du/dt = -a u at a = 0.5, built from the leaf `a`.
DECAYS = {
    "closed over": lambda a: lambda u: -a * u,
    "computed": lambda a: (lambda b: lambda u: -b * u)(a.exp().log()),
    "computed and not": lambda a: (lambda b: lambda u: -(b / a) * u)(a * a),
    "in a list": lambda a: (lambda b: lambda u: -torch.stack([*b]).sum() * u)(
        (a.repeat(2) / 2).unbind()
    ),
    "held without attributes": lambda a: Slotted(lambda u: -a * u, lambda u: u),
}


@each_gradient
@pytest.mark.parametrize("build", DECAYS)
def test_a_rate_gets_its_gradient_however_it_is_held(build, gradient, device):
    a = number(0.5, device).requires_grad_()
    end_of(DECAYS[build](a), number([[1.0]], device), gradient=gradient).backward()
    assert a.grad.item() == pytest.approx(-math.exp(-0.5), rel=1e-5)


def test_a_computed_tensor_gets_its_own_gradient_and_passes_it_on_once():
    a = number(0.25).requires_grad_()
    rate, passes = 2 * a, []
    rate.retain_grad()
    rate.register_hook(passes.append)
    (end_of(lambda u: -rate * u) + rate).backward()
    assert rate.grad.item() == pytest.approx(1 - math.exp(-0.5), rel=1e-5)
    assert a.grad.item() == pytest.approx(2 * rate.grad.item())
    assert len(passes) == 1


def test_a_force_may_read_the_start_or_ignore_the_state():
    start = number([[1.0]]).requires_grad_()
    assert torch.autograd.grad(end_of(lambda u: start, start), start)[0] == pytest.approx(2)
    assert torch.autograd.grad(end_of(torch.ones_like, start), start)[0] == pytest.approx(1)


def test_a_force_may_use_autograd_itself():
    a = number(0.5).requires_grad_()

    @torch.enable_grad()
    def force(u):
        scale = torch.ones_like(u, requires_grad=True)
        return -torch.autograd.grad((a * u * scale**2 / 2).sum(), scale, create_graph=True)[0]

    end_of(force).backward()
    assert a.grad.item() == pytest.approx(-math.exp(-0.5), rel=1e-5)


def test_a_forcing_and_computed_weights_of_a_closure_get_their_gradients(device):
    grid = ncl.Grid((6, 5), (1.5, 1.0))
    rate = number(0.3, device).requires_grad_()
    weight = torch.randn(2, 3, 3, 2, dtype=torch.float64).to(device).requires_grad_()
    u = solenoidal(grid, device=device)

    def loss():
        layers = [Layer(weight.tanh())]
        flow = ncl.NavierStokes(grid, forced_flow(grid).viscosity, lambda v: rate * v)
        les = ncl.LES(flow, lambda v: convolve(v, layers))
        return end_of(les, u, (0, 0.01)) + ncl.rollout(les, u, (0, 0.01), **ADJOINT).sin().sum()

    for tensor in (rate, weight):
        exact, estimate = slopes(loss, [tensor], step=1e-5)
        assert exact == pytest.approx(estimate, rel=1e-4)


def test_a_tensor_that_only_later_states_use_is_found_in_a_module_and_else_refused():
    class Switching(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.late = torch.nn.Parameter(number(0.0))

        def forward(self, u):
            return torch.ones_like(u) + (self.late * (u - 1.4) if u.item() > 1.4 else 0)

    model, start = Switching(), number([[1.0]]).requires_grad_()
    end_of(model, start).backward()
    assert model.late.grad.item() == pytest.approx(0.6**2 / 2, rel=1e-5)
    with pytest.raises(InputError, match="would miss it"):
        end_of(model.forward, start).backward()


@each_gradient
@pytest.mark.parametrize("form", ["tensor", "per member", "list"])
def test_times_get_their_gradients(form, gradient, device):
    first, middle, last = stamps = [number(t).requires_grad_() for t in (0.2, 0.5, 1.2)]
    row = torch.stack(stamps)
    times = {"tensor": row, "per member": row.expand(2, 3), "list": [first, middle, last]}[form]
    end = end_of(lambda u: -u / 2, number([[1.0], [2.0]], device), times, gradient)
    found = torch.stack(torch.autograd.grad(end, stamps))
    assert distance(found, 1.5 * math.exp(-0.5) * number([1, 0, -1])) < 1e-5


def test_a_failing_backward_solve_is_a_solver_error_and_a_skipped_update():
    model = torch.nn.Linear(1, 1, bias=False).double()
    torch.nn.init.constant_(model.weight, -1e4)

    def loss():
        # The state is at rest, so only the adjoint is stiff.
        return ncl.rollout(model, number([[0.0]]), [0, 1], max_steps=10, **ADJOINT).sum()

    value = loss()
    with pytest.raises(SolverError, match=r"backward pass.*max_steps"):
        value.backward()
    assert "max_steps" in ncl.fit(model, loss, iterations=3, patience=2).stopped


def test_the_adjoint_warns_when_it_cannot_retrace_the_solution():
    def gradient(rate):
        a = number(rate).requires_grad_()
        return torch.autograd.grad(end_of(lambda u: a * (1 - u), number([[2.0]]), (0, 1)), a)[0]

    with warnings.catch_warnings(action="error"):
        assert gradient(2.0).item() == pytest.approx(-math.exp(-2), rel=1e-4)
    with pytest.warns(RuntimeWarning, match="unreliable"):
        gradient(30.0)


def test_the_adjoint_refuses_second_derivatives():
    a = number(0.5).requires_grad_()
    with pytest.raises(InputError, match="second derivatives"):
        torch.autograd.grad(end_of(lambda u: -a * u) ** 2, a, create_graph=True)


@each_gradient
def test_a_random_force_gets_its_exact_gradient_or_a_warning(gradient, device):
    start = torch.ones(1, 8, device=device, requires_grad=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        states = ncl.rollout(
            lambda u: torch.rand_like(u) * u, start, [0, 0.1], solver="euler", gradient=gradient
        )
    is_exact = distance(torch.autograd.grad(states[:, 1].sum(), start)[0], states[:, 1]) < 1e-6
    assert is_exact != any("random numbers" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("gradient", ["direct", "adjoint"])
@pytest.mark.parametrize("solver", ["tsit5", "dopri5", "bosh3"])
def test_members_at_rest_do_not_loosen_the_tolerance_of_another(solver, gradient):
    results = []
    for members in (1, 1000):
        start = torch.zeros(members, 2, dtype=torch.float64)
        start[0, 0] = 1
        states = ncl.rollout(
            lambda u: u.flip(1) * number([1, -1]),
            start.requires_grad_(),
            [0, 3],
            solver=solver,
            gradient=gradient,
            rtol=1e-4,
        )
        [of_start] = torch.autograd.grad(states[0, -1, 0], start)
        results.append(torch.cat([states[0, -1], of_start[0]]))
    assert (
        distance(results[0], number([math.cos(3), -math.sin(3), math.cos(3), math.sin(3)])) < 1e-3
    )
    assert distance(*results) < 1e-12


@pytest.mark.parametrize("solver", ["wray", "euler", "tsit5"])
def test_whole_numbers_are_refused_as_a_start_and_taken_as_times(solver):
    for start in (torch.tensor([[1]]), torch.tensor([[True]]), [[1.0]]):
        with pytest.raises(InputError, match="floating-point"):
            ncl.rollout(torch.neg, start, [0, 0.5], solver=solver)
    times = torch.tensor([3, 1], dtype=torch.uint8)
    states = ncl.rollout(torch.ones_like, number([[0.0]]), times, solver=solver)
    assert states.flatten().tolist() == pytest.approx([0, -2])


def test_a_rollout_needs_the_time_of_its_start():
    with pytest.raises(InputError, match="empty"):
        ncl.rollout(torch.neg, number([[1.0]]), [])
