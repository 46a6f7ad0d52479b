"""torchdiffeq's solvers and its continuous adjoint, with Tsit5 added."""

from collections.abc import Sequence
from typing import Any

import torch
import torchdiffeq
from torch import Tensor, nn
from torchdiffeq._impl.odeint import SOLVERS
from torchdiffeq._impl.rk_common import RKAdaptiveStepsizeODESolver, _ButcherTableau

from ncl.config.training import ADAPTIVE, Integration
from ncl.errors import SolverError
from ncl.solver.equations import Equation


def _vector(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


# fmt: off
_WEIGHTS = (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742,
            -3.290069515436081, 2.324710524099774)

class Tsit5(RKAdaptiveStepsizeODESolver):
    """The 5(4) pair of Tsitouras (2011)."""

    order = 5
    tableau = _ButcherTableau(
        alpha=_vector(0.161, 0.327, 0.9, 0.9800255409045097, 1, 1),
        beta=[
            _vector(0.161),
            _vector(-0.008480655492356989, 0.335480655492357),
            _vector(2.8971530571054935, -6.359448489975075, 4.3622954328695815),
            _vector(5.325864828439257, -11.748883564062828, 7.4955393428898365,
                    -0.09249506636175525),
            _vector(5.86145544294642, -12.92096931784711, 8.159367898576159,
                    -0.071584973281401, -0.028269050394068383),
            _vector(*_WEIGHTS),
        ],
        c_sol=_vector(*_WEIGHTS, 0),
        c_error=_vector(-0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995,
                        -0.1447110071732629, 0.5823571654525552, -0.45808210592918697, 1 / 66),
    )
    # The weights of the solution at half a step, for interpolation.
    mid = _vector(0.1074123523009687, 0.01135625, 0.395609030560453,
                  -0.3447521435259355, 1.3161853649581645, -1.0170608542936508, 0.03125)
# fmt: on


_METHODS = {"rk4_38": "rk4", "tsit5": "ncl_tsit5"}
SOLVERS["ncl_tsit5"] = Tsit5


def solve(
    equation: Equation, u: Tensor, dt: Tensor, how: Integration, parameters: Sequence[nn.Parameter]
) -> Tensor:
    """Advance each member of the batch by its own `dt`: one step, or as many as accuracy needs."""
    span = dt.reshape(-1, *[1] * (u.ndim - 1))

    # In units of each member's own span, the whole batch runs from 0 to 1.
    def slope(_: Tensor, state: Tensor) -> Tensor:
        return span * equation.project(equation.force(state))

    ends = torch.arange(2, dtype=u.dtype, device=u.device)
    arguments: dict[str, Any] = {"method": _METHODS.get(how.solver, how.solver)}
    if how.solver in ADAPTIVE:
        # A fixed first step and exact landings keep step sizes out of the gradient.
        options = {"max_num_steps": how.max_steps, "first_step": 1 / (how.substeps or 1)}
        arguments.update(rtol=how.rtol, atol=how.atol, options={**options, "step_t": ends})
    odeint = torchdiffeq.odeint
    if how.gradient == "adjoint":
        odeint, arguments["adjoint_params"] = torchdiffeq.odeint_adjoint, parameters
    try:
        return equation.project(odeint(slope, equation.project(u), ends, **arguments)[-1])
    except AssertionError as error:
        raise as_solver_error(error) from None


def as_solver_error(error: AssertionError) -> Exception:
    """torchdiffeq reports a failed solve by assertion. Any other assertion is passed on."""
    causes = {
        "max_num_steps": "it reached max_steps. Raise that, or loosen rtol and atol",
        "underflow in dt": "its step shrank to nothing, as when the solution blows up",
        "non-finite values": "the state is no longer finite",
    }
    for sign, cause in causes.items():
        if sign in str(error):
            return SolverError(f"the adaptive solver failed: {cause}.")
    return error
