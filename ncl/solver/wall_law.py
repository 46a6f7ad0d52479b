"""The law of the wall, solved for the stress and for each scalar's flux, as stencils."""

import math
from typing import NamedTuple

from ncl.solver.operators import Field, Vector, mean_down, mean_up, total
from ncl.solver.stencils import Outputs

KARMAN, INTERCEPT = 0.41, 5.2
# With this constant, Reichardt's law tends to the logarithmic one that has that intercept.
_REICHARDT = INTERCEPT - math.log(KARMAN) / KARMAN
# Below this Reynolds number the law is linear, and its logarithm would lose the digits.
_SMALLEST_REYNOLDS = 0.01
# They solve the law to about a hundred-thousandth.
_NEWTON_STEPS = 2
# The slope of Kader's law is this over Kármán's constant.
_TURBULENT_PRANDTL = 0.87
# A first centre resolves the wall up to the lower of these `y+`, and not at all from the higher.
_RESOLVED, _UNRESOLVED = 4.0, 12.0


class Law(NamedTuple):
    dimension: int
    # Of each scalar.
    prandtls: tuple[float, ...]
    # If the velocity is not, its components lie at one point, and it is parallel to the wall.
    is_staggered: bool = True
    # Whether no slip takes over where the first row resolves the wall.
    yields_to_no_slip: bool = False


def rough_guess(reynolds: Field) -> Field:
    """Gives `y+` squared where `y+ u+ = reynolds`, by a blend of the linear law and a power law."""
    return reynolds + (reynolds * (1 / 8.3)) ** 1.75


def _wall_distance(reynolds: Field, strength: Field) -> Field:
    """Solves `y+ u+(y+) = reynolds` for `y+`."""
    y = rough_guess(reynolds).sqrt()
    for _ in range(_NEWTON_STEPS):
        inner, slow, fast = y * KARMAN + 1, (y * (-1 / 11)).exp(), (y * (-1 / 3)).exp() * (1 / 11)
        velocity = inner.log() * (1 / KARMAN) - (slow + y * fast - 1) * strength
        slope = 1 / inner + (slow * (1 / 11) + (y * (1 / 3) - 1) * fast) * strength
        y = y - (y * velocity - reynolds) / (velocity + y * slope)
    return y


def _kader(y: Field, prandtl: Field) -> Field:
    """Gives a scalar's difference from the wall at `y+`, in wall units."""
    conducted = y * prandtl
    blend = conducted**3 * (conducted / (conducted * prandtl**2 * 5 + 1)) * 0.01
    intercept = ((prandtl.log() * (1 / 3)).exp() * 3.85 - 1.3) ** 2 + prandtl.log() * 2.12
    logarithmic = (y + 1).log() * 2.12 + intercept
    # The sum keeps the slope of the last factor finite where that factor has long vanished.
    return conducted * (blend * -1).exp() + logarithmic * (-1 / (blend + 1e-6)).exp()


def _fluxes(law: Law, u: Vector, scales: Vector, shift: Field) -> list[tuple[Field, Field]]:
    """Gives each component's flux into the wall, and the `y+` of its matching point."""
    dimension, is_staggered = law.dimension, law.is_staggered
    viscous, over_viscous, rough = scales
    at_a_point = total(u[a] * u[a] for a in range(dimension))

    def solved(square: Field) -> tuple[Field, Field, Field]:
        """Gives the speed, its Reynolds number and `y+`, from the square of that speed."""
        # The floor keeps every derivative finite at rest.
        floor = viscous * _SMALLEST_REYNOLDS
        speed = (square + floor * floor).sqrt()
        reynolds = speed * over_viscous
        return speed, reynolds, _wall_distance(reynolds, shift + _REICHARDT)

    def stress(a: int) -> tuple[Field, Field]:
        if is_staggered and a == 1:
            return u[a] * 0, u[a] * 0
        square = u[a] * u[a] if is_staggered else at_a_point
        if is_staggered and dimension == 3:
            other = mean_up(mean_down(u[2 - a], 2 - a), a)
            square = square + other * other
        speed, reynolds, y = solved(square)
        smooth = viscous * y * (y / reynolds)
        return u[a] * (smooth + (rough * speed - smooth).relu()), y

    def flux(difference: Field, prandtl: float) -> tuple[Field, Field]:
        centred = (mean_down(u[a], a) ** 2 for a in range(0, dimension, 2))
        speed, _, y = solved(total(centred) if is_staggered else at_a_point)
        smooth = viscous * y / _kader(y, viscous * 0 + prandtl)
        return difference * (smooth + (rough * speed * (1 / _TURBULENT_PRANDTL) - smooth).relu()), y

    return [*map(stress, range(dimension)), *map(flux, u[dimension:], law.prandtls)]


def at_points(law: Law, u: Vector, scales: Vector, shift: Vector) -> Outputs:
    """`u` is relative to the wall. `shift` is added to the smooth law's intercept.

    `scales` are the viscous stress per velocity, its inverse, and a rough wall's drag coefficient.
    """
    return [[flux for flux, _ in _fluxes(law, u, scales, shift[0])]]


def _resolved_share(y: Field, prandtl: Field) -> Field:
    """Above a Prandtl number of 1, a scalar's layer is thinner by the cube root of that number."""
    y = y * (((prandtl.log() * (1 / 3)).exp() - 1).relu() + 1)
    ramp = ((y - _UNRESOLVED) * (1 / (_RESOLVED - _UNRESOLVED))).relu()
    ramp = ramp - (ramp - 1).relu()
    return ramp * ramp * (ramp * -2 + 3)


def on_planes(
    law: Law, first: Vector, nearer: Vector, further: Vector, scales: Vector, shift: Vector
) -> Outputs:
    """It reads the row beside the wall, and the two around the matching height.

    After the `scales` of `at_points` come the matching height's share of the way between its rows,
    the first centre's share of that height, and each scalar's value on the wall.
    """
    (viscous, _, _, share, nearness), on_wall = scales[:5], scales[5:]

    def relative(state: Vector) -> Vector:
        scalars = zip(state[law.dimension :], on_wall, strict=True)
        return [*state[: law.dimension], *(field - value for field, value in scalars)]

    matched = [near + (far - near) * share for near, far in zip(nearer, further, strict=True)]
    found = _fluxes(law, relative(matched), scales[:3], shift[0])
    fluxes, prandtls = [flux for flux, _ in found], (1.0,) * law.dimension + law.prandtls
    if law.yields_to_no_slip:
        # The law does not see the first row, so only viscosity would keep that one from sliding.
        for k, (beside, (flux, y)) in enumerate(zip(relative(first), found, strict=True)):
            if k != 1:
                prandtl = viscous * 0 + prandtls[k]
                no_slip = beside * (viscous / (nearness * prandtl))
                fluxes[k] = flux + (no_slip - flux) * _resolved_share(y * nearness, prandtl)
    return [fluxes]
