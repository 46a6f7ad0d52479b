"""A small field, and what the closure itself gives for it, against which exported C is tested."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ncl.closures.building import build_closure
from ncl.closures.walls import WallUnits
from ncl.config.channel import EquilibriumOptions
from ncl.config.closures import BUILT_INS
from ncl.config.parts import Recipe
from ncl.solver.equations import NavierStokes
from ncl.solver.grid import Grid
from ncl.solver.les import LES
from ncl.solver.scalars import Scalar
from ncl.solver.wall_models import Equilibrium

_SHAPE, _SIDES = (5, 8, 4), (1.1, 2.0, 0.7)
_SHARES = np.array([0, 0.07, 0.17, 0.3, 0.46, 0.64, 0.79, 0.91, 1])
# The first centres then lie on either side of the `y+` at which a wall model yields to no slip.
_VISCOSITY, _DIFFUSIVITY, _WALL_VALUE = 2e-4, 3e-4, 0.5


@torch.no_grad()
def known_answers(
    closure: nn.Module, recipe: Recipe, dimension: int, wall: EquilibriumOptions, has_scalar: bool
) -> dict[str, Any]:
    """It has a case for each kind of boundary that the closure knows."""
    # The box grows until it holds the wall model's own lengths.
    scale = max(1, 4 * (wall.height or 0), 0 if wall.height else 20 * wall.roughness)
    shape, lengths = _SHAPE[:dimension], [scale * side for side in _SIDES[:dimension]]
    walled = Grid(shape, lengths, True, _SHARES * lengths[1])
    values = np.random.default_rng(0).standard_normal((1, dimension + has_scalar, *shape))
    state, cases = torch.from_numpy(values.round(3)), list[dict[str, Any]]()
    state[:, 1, :, -1] = 0
    boundaries = [(Grid(shape, lengths), False)]
    if BUILT_INS[recipe.kind].walls:
        boundaries += [(walled, False), (walled, True)]
    for grid, is_modelled in boundaries:
        held = None if grid.is_periodic(1) else (_WALL_VALUE, _WALL_VALUE)
        scalars = [Scalar("T", _DIFFUSIVITY, held)] if has_scalar else []
        flow = NavierStokes(grid, _VISCOSITY, scalars=scalars)
        own = build_closure(recipe, flow).double()
        own.load_state_dict(closure.state_dict())
        stress = None
        if is_modelled:
            model = LES(flow, own, Equilibrium(flow, wall.height, wall.roughness)).wall_model
            assert callable(model)
            stress = model(state)
        cases.append(
            {
                "wall_axis": 1 if held else -1,
                "friction_velocity": WallUnits(flow).velocity(state, stress).item() if held else 0,
                "force": own(state, wall_stress=stress),
                "on_walls": None if stress is None else stress.movedim(3, 0),
            }
        )
    return {
        "shape": shape,
        "spacing": walled.spacing,
        "faces": walled.faces,
        "viscosity": _VISCOSITY,
        "diffusivity": _DIFFUSIVITY,
        "wall_value": _WALL_VALUE,
        "state": state,
        "cases": cases,
    }
