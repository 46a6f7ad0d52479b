"""Rough memory, disk and time for each kind of job, to refuse what cannot fit and to ask Slurm.

The rates are those of a modest GPU and of one CPU core, so they err toward asking for too long.
"""

import math
from collections.abc import Sequence

import numpy as np

from ncl.config.parts import Recipe
from ncl.config.training import UNROLLED
from ncl.errors import InputError
from ncl.pipeline.flows import expected_flow
from ncl.pipeline.job import Cost
from ncl.pipeline.settings import (
    START_COUNT,
    Evaluate,
    FitConstant,
    FitToProfiles,
    FreeRuns,
    Price,
    PriceChannel,
    RandomStart,
    Simulate,
    Train,
    TrainOnProfiles,
    TrainPosterior,
    TrainPrior,
)

_SOLVER_CELL_STEPS_PER_SECOND = {"cpu": 2e7, "gpu": 2e9}
_NETWORK_CELL_PASSES_PER_SECOND = {"cpu": 1e5, "gpu": 1e7}
_GPU_SECONDS_PER_PASS = 1e-3
# Closures for channels are small, and a free run needs no gradient.
_PASS_IN_FREE_STEPS = 10
_DISK_BYTES_PER_SECOND = 2e7
_MOST_DNS_STEPS = 1e8


def dns(settings: Simulate) -> Cost:
    physics, itemsize = settings.physics, np.dtype(settings.precision).itemsize
    shape = physics.shape
    scalar = math.prod(shape) * itemsize
    stored = [settings.store_shape, *(grid for _, grid in settings.extra_filters)]
    output = settings.snapshots * 2 * len(shape) * sum(map(math.prod, stored)) * itemsize
    if starts := settings.start_shape:
        output += START_COUNT * len(shape) * math.prod(starts) * itemsize

    steps = _dns_steps(settings)
    # The spectral scheme works on 3/2 as many points per side, in four stages.
    work = scalar * (2 * 1.5 ** len(shape) if settings.scheme == "spectral" else 1)
    cpu, gpu = (
        steps * (1e-4 + work / 4 / speed) + output / _DISK_BYTES_PER_SECOND
        for speed in _SOLVER_CELL_STEPS_PER_SECOND.values()
    )
    fields = (3 * len(shape) + 3) * scalar
    return Cost(fields + (work * len(shape) if work > scalar else 0), output, cpu, gpu)


def _dns_steps(settings: Simulate) -> float:
    physics = settings.physics
    spacing = min(side / n for side, n in zip(physics.lengths, physics.shape, strict=True))
    energy = settings.initial.energy if isinstance(settings.initial, RandomStart) else 1
    convection = 4 * math.sqrt(energy) / spacing
    diffusion = 2 * len(physics.shape) * physics.viscosity / spacing**2
    if physics.faces:
        bulk, _ = expected_flow(physics) or (1, 0)
        convection = 1.5 * abs(bulk) * physics.shape[0] / physics.lengths[0]
        diffusion += 2 * physics.viscosity / np.diff(physics.faces).min() ** 2
    duration = settings.burn_in + settings.snapshots * settings.save_interval
    steps = duration * max(convection, diffusion) / settings.cfl
    if steps > _MOST_DNS_STEPS:
        remedy = "Raise flow.reynolds" if diffusion > convection else "Slow the flow down"
        remedy += ", weaken the stretching" * bool(physics.faces)
        raise InputError(
            f"dns: a trajectory would take about {steps:.1g} steps, and the limit is "
            f"{_MOST_DNS_STEPS:.0g}. {remedy}, lower dns.resolution, or shorten dns.duration."
        )
    return steps


def filtering(fine: Sequence[int], coarse: Sequence[int], snapshots: int, itemsize: int) -> Cost:
    read, written = (2 * len(shape) * math.prod(shape) * itemsize for shape in (fine, coarse))
    return Cost(read, snapshots * written, snapshots * read / _DISK_BYTES_PER_SECOND)


def _network(shape: Sequence[int], batch: int, passes: float, fields: float) -> Cost:
    """`passes` evaluations of a closure on `batch` fields, keeping scalar fields for each."""
    cells = batch * math.prod(shape)
    work = passes * cells * 5 ** (len(shape) - 2)
    cpu, gpu = (work / speed for speed in _NETWORK_CELL_PASSES_PER_SECOND.values())
    return Cost(4 * cells * fields, 0, cpu, gpu + passes * _GPU_SECONDS_PER_PASS)


def kept_fields(recipe: Recipe, dimension: int) -> float:
    """At least this many float32 scalar fields are kept for one evaluation's backward pass."""
    options = {} if recipe.sources else recipe.options
    widths = np.atleast_1d(options.get("channels") or 0)
    hidden = {
        # A block keeps its input, and both halves of its gate.
        "stress": widths[0] * (1 + 3 * options.get("blocks", 0)),
        # Each channel has a copy for each symmetry of the grid.
        "equivariant": widths.sum() * 2**dimension * math.factorial(dimension),
        "fno": 3 * widths.sum(),
        # Its activations work at twice the resolution.
        "cno": widths[0] * 2**dimension * min(1 + len(widths), 4),
    }.get(recipe.kind, widths.sum())
    return float(dimension + hidden) / (2 if recipe.network_precision == "bfloat16" else 1)


def _free_runs(runs: FreeRuns, shape: Sequence[int], substeps: int, times: float = 1) -> Cost:
    return _network(shape, runs.count, times * runs.total * substeps / _PASS_IN_FREE_STEPS, 50)


def _both(first: Cost, second: Cost) -> Cost:
    cpu, gpu = (
        first.cpu_seconds + second.cpu_seconds,
        sum(c.gpu_seconds or 0 for c in (first, second)),
    )
    return Cost(max(first.memory, second.memory), 0, cpu, gpu)


def together(first: Cost, second: Cost) -> Cost:
    return _both(first, second)._replace(memory=first.memory + second.memory)


def training(settings: Train, shape: Sequence[int], index: int = 0) -> Cost:
    """Of the flow and grid at `index` in a mix."""
    fields = kept_fields(settings.recipe, len(shape))
    if isinstance(settings, FitConstant):
        passes = 10 * settings.fit.unroll * settings.substeps
        return _network(shape, settings.fit.windows, passes, 20)
    if isinstance(settings, FitToProfiles):
        return _free_runs(settings.target.runs, shape, settings.substeps, 21)
    if isinstance(settings, TrainPrior):
        return _network(shape, settings.training.batch_size, settings.training.iterations, fields)
    plan = (
        settings.training_of(index) if isinstance(settings, TrainPosterior) else settings.training
    )
    stages = 3 if plan.solver in UNROLLED else 6
    steps = plan.unroll * (plan.substeps or 1)
    kept = steps * fields if plan.gradient == "direct" else fields
    cost = _network(shape, plan.windows, 1.5 * plan.iterations * steps * stages, 3 * kept)
    if isinstance(settings, TrainOnProfiles):
        validations = 1 + plan.iterations / (plan.validate_every or max(10, plan.iterations // 20))
        return _both(cost, _free_runs(settings.target.runs, shape, settings.substeps, validations))
    return cost


def evaluation(settings: Evaluate, shape: Sequence[int], trajectories: int, intervals: int) -> Cost:
    steps = (settings.windows * settings.horizon + intervals) * settings.substeps
    cost = _network(shape, trajectories, steps, 50)
    return (
        _both(cost, _free_runs(settings.runs, shape, settings.substeps)) if settings.runs else cost
    )


def pricing(settings: Price | PriceChannel, shape: Sequence[int]) -> Cost:
    """A search for the step takes about as long as an evaluation, and a ladder as a few."""
    if isinstance(settings, PriceChannel):
        return _free_runs(settings.runs, shape, settings.substeps, 3 * len(settings.closures) + 50)
    steps = min(settings.windows, START_COUNT) * settings.horizon * settings.substeps
    return _network(shape, settings.trajectories, (len(settings.closures) + 8) * steps, 50)
