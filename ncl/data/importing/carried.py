"""The scalars of an imported flow: their arrays, and the physics that flags or files state."""

from collections.abc import Sequence

from ncl.config.fields import suggestion
from ncl.config.importing import ImportedScalar, ImportSettings
from ncl.config.physics import NO_RAYLEIGH_NUMBER, ScalarPhysics
from ncl.data.importing.arrays import Array, as_written
from ncl.data.importing.file_metadata import Statements
from ncl.errors import InputError
from ncl.solver.grid import Grid

# The Well keeps fields with one component, and its parameters, in groups of their own.
_WELL_FIELDS, _WELL_NUMBERS = "t0_fields/", "scalars/"
_WELL_BUOYANCY = ImportedScalar(name="buoyancy", walls=[1, 0], buoyancy=1)


def stated_number(said: Statements, *names: str) -> float | None:
    stated = said.number(*names, *(_WELL_NUMBERS + name for name in names))
    values = set(as_written(stated.read()).tolist()) if stated else set()
    return values.pop() if len(values) == 1 else None


def is_convection_of_the_well(said: Statements) -> bool:
    has_field = said.container.get(_WELL_FIELDS + _WELL_BUOYANCY.name)
    return bool(has_field and stated_number(said, "rayleigh"))


def wanted_scalars(said: Statements, flags: ImportSettings) -> list[ImportedScalar]:
    """The velocity of The Well's convection obeys no equation without its buoyancy."""
    names = [scalar.name.lower() for scalar in flags.scalars]
    if len(set(names)) < len(names):
        raise InputError("--scalar names one array twice.")
    if is_convection_of_the_well(said) and _WELL_BUOYANCY.name not in names:
        return [_WELL_BUOYANCY, *flags.scalars]
    return flags.scalars


def find_array(said: Statements, name: str) -> Array:
    container = said.container
    found = (container.get(group + name) for group in (said.group, _WELL_FIELDS))
    if not (array := next((each for each in found if each and each.is_field), None)):
        fields = [key.rpartition("/")[2] for key, each in container.arrays.items() if each.is_field]
        raise InputError(f"it has no scalar {name}. {suggestion(name, fields):.200}")
    return array


def _prandtl(said: Statements, scalar: ImportedScalar) -> float:
    if not (found := scalar.prandtl or stated_number(said, "prandtl", "schmidt", "pr")):
        raise InputError(
            f"the file does not state the diffusivity of {scalar.name}. "
            f"Give --scalar {scalar.name} prandtl=VALUE."
        )
    return found


def viscosity_at(
    rayleigh: float, said: Statements, scalars: Sequence[ImportedScalar], grid: Grid
) -> float:
    if not (first := next((scalar for scalar in scalars if scalar.buoyancy), None)):
        raise InputError(NO_RAYLEIGH_NUMBER)
    return first.viscosity_at(rayleigh, _prandtl(said, first), grid.lengths[1])


def physics_of(
    said: Statements, scalar: ImportedScalar, viscosity: float | None, grid: Grid
) -> ScalarPhysics:
    """A lone snapshot, which has no viscosity, needs no physics either."""
    if viscosity is None:
        return scalar.with_diffusivity(0)
    conditions = zip(scalar.walls or [None] * 2, scalar.wall_fluxes or [None] * 2, strict=True)
    if grid.walls and (None, None) in conditions:
        raise InputError(
            f"the file does not state what the walls do to {scalar.name}. Give --scalar "
            f"{scalar.name} walls=LOWER,UPPER, or wall_fluxes=0,0 if they let nothing through."
        )
    return scalar.with_diffusivity(viscosity / _prandtl(said, scalar))
