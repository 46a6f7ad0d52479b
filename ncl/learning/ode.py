"""torchdiffeq's solvers, with Tsit5 added."""

from collections.abc import Callable
from typing import Any

import torch
import torchdiffeq
from torch import Tensor
from torchdiffeq._impl.odeint import SOLVERS
from torchdiffeq._impl.rk_common import RKAdaptiveStepsizeODESolver, _ButcherTableau

from ncl.config.training import ADAPTIVE, Integration
from ncl.errors import SolverError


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
# torchdiffeq reports a failed solve by an assertion with these words.
_FAILURES = {
    "max_num_steps": "it reached max_steps. Raise that, or loosen rtol and atol",
    "underflow in dt": "its step shrank to nothing, as when the solution blows up",
    "non-finite values": "the state is no longer finite",
}


def member_sizes(values: Tensor) -> Tensor:
    """The root mean square of each member of the batch."""
    return values.abs().square().reshape(len(values), -1).mean(1).sqrt()


def _worst_member(errors: Tensor) -> Tensor:
    """A mean over the batch would let its quiet members hide the error of the others."""
    return member_sizes(errors).max()


def solve_unit_interval(
    slope: Callable[[Tensor, Any], Any],
    state: Any,
    how: Integration,
    norm: Callable[[Any], Tensor] = _worst_member,
    backward: bool = False,
) -> Any:
    """Take a tensor, or a tuple of them, from 0 to 1: in one step, or as many as accuracy needs."""
    like = state if isinstance(state, Tensor) else state[0]
    ends = torch.arange(2, dtype=like.real.dtype, device=like.device)
    arguments: dict[str, Any] = {"method": _METHODS.get(how.solver, how.solver)}
    if how.solver in ADAPTIVE:
        # A fixed first step and exact landings keep step sizes out of the gradient.
        steps = {"first_step": 1 / (how.substeps or 1), "step_t": ends}
        options = {**steps, "max_num_steps": how.max_steps, "norm": norm}
        arguments.update(rtol=how.rtol, atol=how.atol, options=options)
    times = ends.flip(0) if backward else ends
    try:
        path = torchdiffeq.odeint(slope, state, times, **arguments)
    except AssertionError as error:
        for sign, cause in _FAILURES.items():
            if sign in str(error):
                where = " in the adjoint's backward pass" if backward else ""
                raise SolverError(f"the adaptive solver failed{where}: {cause}.") from None
        raise
    # Copies, since a view would keep the first state alive too.
    return path[-1].clone() if like is state else tuple(part[-1].clone() for part in path)
