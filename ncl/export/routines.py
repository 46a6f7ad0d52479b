"""The steps by which exported code gives a closure's fluxes, traced from its own stencils.

Each step reads some of a function's fields and writes others. Fields are named by their role, such
as `velocity`, and by their number within it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from ncl.closures import local, local_scalars, tensors
from ncl.closures.clark import Clark
from ncl.closures.classical import EddyViscosity
from ncl.closures.learned_wall import LARGEST_SHIFT
from ncl.closures.smagorinsky import Smagorinsky
from ncl.config.channel import EquilibriumOptions
from ncl.export.block import Block, Boundary
from ncl.kernels.compiler.trace import Matrix, Program, Term
from ncl.solver import operators, stencils, transport, wall_law
from ncl.solver.operators import Vector, off_wall, to_edges
from ncl.solver.wall_models import yields_to_no_slip

Place: TypeAlias = tuple[str, int]


class Step(NamedTuple):
    """`margins` are the cells by which it reaches below and above the block, along each axis."""

    program: Program
    inputs: dict[int, Place]
    # The names of the weights, by the array that holds them.
    weights: dict[int, str]
    outputs: dict[Place, str]
    margins: tuple[int, int]

    @property
    def halo(self) -> int:
        offsets = [offset for access in self.program.loads for offset in access.offset]
        return max(self.margins[0] - min(offsets), self.margins[1] + max(offsets), *self.margins)


class Tracer:
    """Gives a step its block, its fields and its weights as terms."""

    def __init__(self, dimension: int, boundary: Boundary, dtype: torch.dtype) -> None:
        self.program = Program([], dtype)
        self.block, self.size = Block(self.program, dimension, boundary), dimension
        self.inputs, self.weights = dict[int, Place](), dict[int, str]()

    def fields(self, role: str, count: int) -> list[Term]:
        found = []
        for number in range(count):
            self.inputs[array := len(self.program.inputs)] = role, number
            self.program.inputs.append((1, 1, *self.block.shape))
            found.append(self.program.load(array, 0))
        return found

    def matrix(self, name: str, weights: Tensor) -> Matrix:
        self.weights[array := len(self.program.inputs)] = name
        self.program.inputs.append(tuple(weights.shape))
        return Matrix(array, range(weights.shape[0]), range(weights.shape[1]))

    def numbers(self, values: Tensor) -> list[Term]:
        return [self.program.constant(value) for value in values.flatten().tolist()]

    def step(self, margins: tuple[int, int], **outputs: Vector) -> Step:
        here = (0,) * self.size
        names = {(role, k): t.at(here) for role, own in outputs.items() for k, t in enumerate(own)}
        return Step(self.program, self.inputs, self.weights, names, margins)


Routine: TypeAlias = Callable[[Tracer], Step]
# The divergence reads a flux one cell beyond the block, and an edge reads a centre beyond that.
_FOR_A_DIVERGENCE, _FOR_THE_EDGES, _FOR_THE_FACES = (1, 1), (1, 2), (1, 0)


def matrices_of(closure: nn.Module) -> dict[str, Tensor]:
    return {name.replace(".", "_"): w for name, w in closure.named_parameters() if w.ndim == 2}


def _stress_step(tracer: Tracer, entry: Callable[[int, int], Term]) -> Step:
    """Nothing passes through a wall, so those entries are 0."""
    pairs = product(tracer.block.axes, repeat=2)
    stress = [entry(a, b) if a == b else off_wall(entry(a, b), b, tracer.block) for a, b in pairs]
    return tracer.step(_FOR_A_DIVERGENCE, stress=stress)


def _local_fluxes(closure: local.Local, tracer: Tracer, has_scalar: bool) -> Vector:
    block, names = tracer.block, {id(w): name for name, w in matrices_of(closure).items()}
    setting = closure.setting(block, "ieee", ((),) if has_scalar else ())
    state = tracer.fields("velocity", tracer.size) + tracer.fields("scalar", has_scalar)
    for_scalar: list[Any] = []
    if has_scalar and (own := closure.scalar_weights):
        outputs = [tracer.matrix(names[id(w)], w) for w in closure.scalar_outputs(setting)]
        for_scalar = [block.scalar_tables(), tracer.numbers(own.dispersion), *outputs]
    [fluxes] = local.cell_fluxes(
        setting,
        state,
        block.features(),
        block.areas(),
        block.diffusion_rates(block.named("viscosity")),
        tracer.numbers(closure.dispersion),
        *(tracer.matrix(names[id(w)], w) for w in closure.networks(setting)),
        *for_scalar,
    )
    return fluxes


def _local_stress(closure: local.Local, tracer: Tracer) -> Step:
    fluxes = _local_fluxes(closure, tracer, has_scalar=False)
    return _stress_step(tracer, lambda a, b: fluxes[a * tracer.size + b])


def _local_sides(closure: local.Local, tracer: Tracer) -> Step:
    """Gives each cell's share of the flux through its upper faces, and through its lower ones."""
    sides = _local_fluxes(closure, tracer, has_scalar=True)[tracer.size**2 :]
    return tracer.step(_FOR_A_DIVERGENCE, flux=sides[::2], work=sides[1::2])


def _joined_sides(tracer: Tracer) -> Step:
    sides = zip(tracer.fields("flux", tracer.size), tracer.fields("work", tracer.size), strict=True)
    joined = [local_scalars.joined(*pair, b, tracer.block) for b, pair in enumerate(sides)]
    return tracer.step(_FOR_THE_FACES, flux=joined)


def _viscosity(closure: EddyViscosity, tracer: Tracer) -> Step:
    block, [constant] = tracer.block, tracer.numbers(closure.constant)
    if isinstance(closure, Smagorinsky):
        constant = constant * block.damping()
    viscosity = closure.viscosity(tracer.fields("velocity", tracer.size), constant, block)
    return tracer.step(_FOR_THE_EDGES, work=[viscosity])


def _eddy_stress(tracer: Tracer) -> Step:
    [viscosity] = tracer.fields("work", 1)
    stress = tensors.eddy_stress(viscosity, tracer.fields("velocity", tracer.size), tracer.block)
    return _stress_step(tracer, lambda a, b: stress[a][b] * -1)


def _eddy_flux(closure: EddyViscosity, tracer: Tracer) -> Step:
    [viscosity], [field], block = tracer.fields("work", 1), tracer.fields("scalar", 1), tracer.block
    diffusivity = viscosity * (-1 / closure.prandtl.item())
    slopes = (transport.whole_slope(field, (), axis, block) for axis in block.axes)
    flux = [operators.mean_up(diffusivity, axis) * slope for axis, slope in enumerate(slopes)]
    return tracer.step(_FOR_THE_FACES, flux=flux)


def _clark_at_centres(closure: Clark, tracer: Tracer) -> Step:
    u, constant = tracer.fields("velocity", tracer.size), tracer.numbers(closure.constant)
    return tracer.step(_FOR_THE_EDGES, work=closure.stress(tracer.block, u, constant)[0])


def _clark_stress(tracer: Tracer) -> Step:
    entries = tracer.fields("work", tracer.size * (tracer.size + 1) // 2)
    centred = tensors.unpacked(tracer.size, entries)
    return _stress_step(tracer, lambda a, b: to_edges(centred[a][b], a, b) * -1)


def _add_force(tracer: Tracer) -> Step:
    [added] = stencils.linear(
        (stencils.INFLOW, tracer.block), tracer.fields("stress", tracer.size**2)
    )
    force = tracer.fields("force", tracer.size)
    return tracer.step((0, 0), force=[old + new for old, new in zip(force, added, strict=True)])


def _add_source(tracer: Tracer) -> Step:
    [source] = tracer.fields("source", 1)
    outflow = operators.divergence(tracer.fields("flux", tracer.size), tracer.block)
    return tracer.step((0, 0), source=[source - outflow])


def routines_of(closure: nn.Module) -> dict[str, list[Routine]]:
    """Gives the steps of each exported function that works on a whole block."""
    found: dict[str, list[Routine]]
    if isinstance(closure, local.Local):
        found = {"stress": [partial(_local_stress, closure)]}
        if closure.scalar_weights:
            found["scalar_flux"] = [partial(_local_sides, closure), _joined_sides]
    elif isinstance(closure, EddyViscosity):
        viscosity = partial(_viscosity, closure)
        found = {"stress": [viscosity, _eddy_stress]}
        found["scalar_flux"] = [viscosity, partial(_eddy_flux, closure)]
    else:
        assert isinstance(closure, Clark)
        found = {"stress": [partial(_clark_at_centres, closure), _clark_stress]}
    found["add_force"] = [_add_force]
    if "scalar_flux" in found:
        found["add_source"] = [_add_source]
    return found


def _learned_shift(intercept: Sequence[Term], block: Block) -> Term:
    """It follows the cells beside the lower wall, on both walls."""
    sides = [block.named("lowest_cell") if a == 1 else block.spacing[a] for a in block.axes]
    height = block.named("lowest_matching")
    features = [(side / height).log() for side in sides]
    features.append((height / block.named("usual_matching") - 1).relu())
    shift = operators.total([intercept[0], *map(Term.__mul__, intercept[1:], features)])
    growth = (shift * (2 / LARGEST_SHIFT)).exp()
    return (growth - 1) / (growth + 1) * LARGEST_SHIFT


def wall_step(
    tracer: Tracer, intercept: Tensor | None, options: EquilibriumOptions, has_scalar: bool
) -> Step:
    """Works on one plane, with the row beside the wall and the two around the matching height."""
    block, count, roughness = tracer.block, tracer.size + has_scalar, options.roughness
    first, nearer, further = (tracer.fields(role, count) for role in ("first", "nearer", "further"))
    height, viscosity = block.named("matching"), block.named("viscosity")
    rough = (wall_law.KARMAN / (height / roughness).log()) ** 2 if roughness else height * 0
    shift = height * 0 if intercept is None else _learned_shift(tracer.numbers(intercept), block)
    prandtls: Any = (viscosity / block.named("diffusivity"),) if has_scalar else ()
    law = wall_law.Law(tracer.size, prandtls, True, yields_to_no_slip(options.height, roughness))
    named = map(block.named, ["share", "nearness", *["wall_value"] * has_scalar])
    scales = [viscosity / height, height / viscosity, rough, *named]
    [found] = wall_law.on_planes(law, first, nearer, further, scales, [shift])
    return tracer.step((0, 0), result=found[tracer.size :] if has_scalar else found)
