from importlib import import_module

import pytest
import torch
from support import ROOT

from benchmarks import closures
from benchmarks.measuring import published_flow
from examples import heat_equation, integral_constraint, neural_ode_windows

CASES = {
    "neural_ode_windows": (neural_ode_windows, 0.01),
    "heat_equation": (heat_equation, 0.01),
    "integral_constraint": (integral_constraint, 0.02),
}


@pytest.mark.parametrize("name", CASES)
def test_a_brief_run_lowers_the_error(name, device):
    example, _ = CASES[name]
    assert example.main(str(device), iterations=80) < example.main(str(device), iterations=0) / 4


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_full_run_meets_its_bound(name, device):
    example, bound = CASES[name]
    error = example.main(str(device))
    print(f"{name} on {device}: {error:.2e}")
    assert error < bound


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("benchmarks/[a-z]*.py")))
def test_every_benchmark_still_imports(name):
    assert import_module(f"benchmarks.{name}").__doc__


def test_the_benchmark_of_closures_prices_a_step():
    flow = published_flow([8, 8])
    costs = closures.step_costs(flow, flow.grid, torch.device("cpu"))
    assert 0 < costs["ns_per_cell_and_stage"] * 3 * 64 <= costs["step_ms"] * 1e6 * (1 + 1e-9)
