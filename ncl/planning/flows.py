"""From a config's flow to its physics and its start, on one grid."""

import math
from collections.abc import Sequence
from typing import TypeVar

from ncl.config.flows import STARTS, Flow
from ncl.config.parts import Part
from ncl.config.physics import Physics, Sinusoid
from ncl.config.scalars import ScalarStart
from ncl.config.solid import SOLIDS
from ncl.errors import InputError
from ncl.parts.describing import describe, describe_forcing

Value = TypeVar("Value")


def per_axis(values: Sequence[Value], dimension: int, key: str) -> tuple[Value, ...]:
    if len(values) not in (1, dimension):
        raise InputError(
            f"{key}: {list(values)} has {len(values)} entries for a flow in {dimension} "
            "dimensions. Give one number, or one per axis."
        )
    return tuple(values) * (dimension // len(values))


def physics_of(flow: Flow, shape: tuple[int, ...], key: str) -> Physics:
    """`key` is where the config names the grid."""
    lengths = per_axis(flow.lengths, flow.dimension, "flow.lengths")
    forcing = describe_forcing(flow.forcing, "flow.forcing")
    if isinstance(forcing, Sinusoid) and forcing.amplitude and 2 * forcing.wavenumber >= shape[1]:
        raise InputError(
            f"flow.forcing.wavenumber: {shape[1]} cells cannot hold {flow.forcing.wavenumber} "
            f"waves. Lower it, or raise {key}."
        )
    stated = flow.solid
    return Physics(
        solid=describe(stated.kind, stated.options, SOLIDS, "flow.solid") if stated else None,
        shape=shape,
        lengths=lengths,
        viscosity=flow.viscosity,
        scalars=tuple(s.with_diffusivity(flow.viscosity / s.prandtl) for s in flow.scalars),
        rotation=tuple(flow.rotation) if flow.rotation and any(flow.rotation) else (),
        forcing=forcing,
        faces=flow.faces(shape[1], lengths[1], key),
    )


def expected_flow(physics: Physics) -> tuple[float, float] | None:
    """A driven channel's bulk velocity and friction Reynolds number, by Dean's correlation."""
    forcing, height, viscosity = physics.forcing, physics.lengths[1], physics.viscosity
    if isinstance(forcing, Part) and forcing.kind == "constant_flux":
        bulk = forcing.options["bulk_velocity"]
        return bulk, 0.09 * (abs(bulk) * height / viscosity) ** 0.88
    if isinstance(forcing, Part) and forcing.kind == "pressure_gradient":
        force = forcing.options["force"]
        friction = math.sqrt(abs(force) * (height / 2) ** 3) / viscosity
        # At low Reynolds numbers the correlation outruns laminar flow, which nothing does.
        reynolds = min((friction / 0.09) ** (1 / 0.88), 2 * friction**2 / 3)
        return math.copysign(reynolds * viscosity / height, force), friction
    return None


def scalar_starts(flow: Flow) -> list[ScalarStart]:
    return [scalar.first_field() for scalar in flow.scalars]


def named_start(flow: Flow, physics: Physics) -> Part:
    """Any start but a random or a stored one."""
    options = flow.initial.options or {}
    if flow.initial.kind == "channel" and options.get("bulk_velocity") is None:
        expected = expected_flow(physics)
        # Keys hash it, and the last digits of a power differ between machines.
        options = {**options, "bulk_velocity": f"{expected[0] if expected else 1:.6g}"}
    return describe(flow.initial.kind, options, STARTS, "flow.initial")
