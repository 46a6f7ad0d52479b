"""Refuses a closure whose stencil wraps around from one wall to the other."""

import torch
from torch import Tensor, nn

from ncl.errors import InputError
from ncl.flows.building import trial_fields
from ncl.solver.equations import NavierStokes

# A response below this share of that in the disturbed row is round-off.
_ROUND_OFF = 1e-4
# A closure may reach across the fluid, as a projection does. A wrap must beat that by this factor.
_MARGIN = 2


def _responses(closure: nn.Module, u: Tensor, row: int) -> Tensor:
    """Returns how much the force in each row depends on where along x that row is disturbed.

    `u` does not vary along x. So a mean over a plane or the box, such as the wall friction, is the
    same for both disturbances, and only a stencil shows.
    """
    bump = 0.3 * u.square().mean().sqrt()
    first, second = u.clone(), u.clone()
    # The component along y is left out, since it must stay zero on a wall.
    disturbed = [component for component in range(u.shape[1]) if component != 1]
    first[:, disturbed, 0, row] += bump
    second[:, disturbed, u.shape[2] // 2, row] += bump
    change = closure(first).double() - closure(second).double()
    return change.movedim(3, 0).flatten(1).norm(dim=1)


@torch.no_grad()
def check_stencil(closure: nn.Module, flow: NavierStokes, dtype: torch.dtype) -> None:
    """It changes the closure's weights, so give it one that is not used afterwards."""
    grid = flow.grid
    if not grid.walls or grid.shape[1] < 4:
        return
    closure, generator = closure.to(dtype).eval(), torch.Generator().manual_seed(0)
    # A last layer that starts at zero would hide all that comes before it.
    for parameter in closure.parameters():
        if parameter.requires_grad and not parameter.any():
            parameter.add_(torch.randn(parameter.shape, generator=generator), alpha=0.1)
    u = trial_fields(flow, dtype, 0)
    u = u[:, :, :1].expand_as(u).contiguous()
    middle = grid.shape[1] // 2
    from_middle = _responses(closure, u, middle)
    for near, far in ((0, -1), (-1, 0)):
        from_wall = _responses(closure, u, near)
        across = from_wall[far] - _ROUND_OFF * from_wall[near]
        # Through the fluid, the way from wall to wall would lead by the middle.
        if across > _MARGIN * max(from_wall[middle], from_middle[far]):
            raise InputError(
                "its force beside one wall depends on the velocity beside the other, so its "
                "stencil wraps around in y. Between walls, pad y with zeros and not periodically, "
                "or take derivatives with ncl.operators."
            )
