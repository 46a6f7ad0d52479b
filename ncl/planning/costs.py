"""Rough memory, disk and time for each kind of job, to refuse what cannot fit and to ask Slurm.

The rates are those of a modest GPU and of one CPU core, so they err toward asking for too long.
"""

import math
from collections.abc import Sequence

import numpy as np

from ncl.config.parts import Recipe
from ncl.config.physics import Physics, Sinusoid
from ncl.config.training import UNROLLED
from ncl.errors import InputError
from ncl.jobs.common import FreeRuns
from ncl.jobs.dns import START_COUNT, RandomStart, Simulate
from ncl.jobs.evaluation import Evaluate, Price
from ncl.jobs.job import Cost
from ncl.jobs.training import (
    FitConstant,
    ProfileTarget,
    Train,
    TrainPrior,
)
from ncl.planning.flows import expected_flow

_SOLVER_CELL_STEPS_PER_SECOND = {"cpu": 2e7, "gpu": 2e9}
_NETWORK_CELL_PASSES_PER_SECOND = {"cpu": 1e5, "gpu": 1e7}
# Than a convolutional network.
_LOCAL_IS_FASTER = 10
_GPU_SECONDS_PER_PASS = 1e-3
# Closures for channels are small, and a free run needs no gradient.
_PASS_IN_FREE_STEPS = 10
_DISK_BYTES_PER_SECOND = 2e7
_MOST_STEPS = 1e8
_LONGEST_HISTORY = 10_000


def dns(settings: Simulate) -> Cost:
    physics, itemsize = settings.physics, np.dtype(settings.precision).itemsize
    shape = physics.shape
    scalar = math.prod(shape) * itemsize
    stored = [settings.store_shape, *(grid for _, grid in settings.extra_filters)]
    per_value = itemsize + (2 if settings.compact else itemsize)
    output = settings.snapshots * physics.components * sum(map(math.prod, stored)) * per_value
    if starts := settings.start_shape:
        output += START_COUNT * physics.components * math.prod(starts) * itemsize

    energy = 1.0
    if isinstance(start := settings.initial, RandomStart):
        energy = start.energy + math.hypot(*start.mean_velocity) ** 2 / 2
    duration = settings.burn_in + settings.snapshots * settings.save_interval
    remedy = "lower dns.resolution, or shorten dns.burn_in or dns.duration"
    steps = _solver_steps(physics, duration, settings.cfl, energy, remedy)
    # The spectral scheme works on 3/2 as many points per side, in four stages.
    work = scalar * (2 * 1.5 ** len(shape) if settings.scheme == "spectral" else 1)
    cpu, gpu = (
        steps * (1e-4 + work / 4 / speed) + output / _DISK_BYTES_PER_SECOND
        for speed in _SOLVER_CELL_STEPS_PER_SECOND.values()
    )
    # The solve around a body keeps up to two more fields of modes.
    fields = (3 * physics.components + (5 if physics.solid else 3)) * scalar
    return Cost(fields + (work * physics.components if work > scalar else 0), output, cpu, gpu)


def _check_steps(steps: float, work: str, remedy: str) -> None:
    """Steps follow one another, so no machine is large enough for too many."""
    if not steps <= _MOST_STEPS:
        limit = f"the limit is {_MOST_STEPS:.0g}"
        raise InputError(f"{work} would take about {steps:.2g} steps, and {limit}. {remedy}.")


def _forced_speed(physics: Physics, duration: float) -> float:
    """Roughly the speed to which a built-in forcing drives a periodic flow."""
    forcing, side = physics.forcing, min(physics.lengths)
    if isinstance(forcing, Sinusoid):
        return min(math.sqrt(abs(forcing.amplitude) * side), abs(forcing.amplitude) * duration)
    if forcing.kind == "band":
        return math.cbrt(forcing.options["power"] * side)
    return max(0, forcing.options["rate"]) * side if forcing.kind == "linear" else 0


def _solver_steps(
    physics: Physics, duration: float, cfl: float, energy: float, remedy: str
) -> float:
    widths = physics.narrowest
    convection = max(4 * math.sqrt(energy), _forced_speed(physics, duration)) / min(widths)
    if lift := sum(abs(scalar.lift) for scalar in physics.scalars):
        convection = math.sqrt(lift * physics.lengths[1]) / widths[0]
    if expected := expected_flow(physics):
        convection = 1.5 * abs(expected[0]) / widths[0]
    diffusivity = max([physics.viscosity, *(scalar.diffusivity for scalar in physics.scalars)])
    diffusion = 2 * diffusivity * sum(width**-2 for width in widths)
    rates = {
        "Slow the flow down": convection,
        "Raise flow.reynolds": diffusion,
        "Lower flow.rotation": 8 * math.hypot(*physics.rotation),
        "Lower flow.forcing.drag": getattr(physics.forcing, "drag", 0) / 2,
    }
    cause = max(rates, key=rates.__getitem__)
    steps = duration * rates[cause] / cfl
    is_stretched = widths[1] < 0.99 * max(physics.heights)
    remedies = [cause, "weaken the stretching", remedy] if is_stretched else [cause, remedy]
    _check_steps(steps, "dns: a trajectory", ", ".join(remedies))
    return steps


def filtering(fine: Sequence[int], coarse: Sequence[int], snapshots: int, itemsize: int) -> Cost:
    read, written = (2 * len(shape) * math.prod(shape) * itemsize for shape in (fine, coarse))
    return Cost(read, snapshots * written, snapshots * (read + written) / _DISK_BYTES_PER_SECOND)


def _network(shape: Sequence[int], batch: int, passes: float, fields: float) -> Cost:
    """`passes` evaluations of a closure on `batch` fields, keeping scalar fields for each."""
    cells = batch * math.prod(shape)
    work = passes * cells * 5 ** (len(shape) - 2)
    cpu, gpu = (work / speed for speed in _NETWORK_CELL_PASSES_PER_SECOND.values())
    return Cost(4 * cells * fields, 0, cpu, gpu + passes * _GPU_SECONDS_PER_PASS)


def kept_fields(recipe: Recipe, dimension: int) -> float:
    """At least this many float32 scalar fields are kept for one evaluation's backward pass.

    A Hopper card may halve those of a tanh, but a plan does not know its card.
    """
    options = {} if recipe.sources else recipe.options
    widths = np.atleast_1d(options.get("channels") or 0)
    hidden = {
        # A block keeps its input, and both halves of its gate.
        "stress": widths[0] * (1 + 3 * options.get("blocks", 0)),
        # Its backward pass computes the network again.
        "local": 0,
        # Each channel has a copy for each symmetry of the grid.
        "equivariant": widths.sum() * 2**dimension * math.factorial(dimension),
        "fno": 3 * widths.sum(),
        # Its activations work at twice the resolution.
        "cno": widths[0] * 2**dimension * min(1 + len(widths), 4),
    }.get(recipe.kind, widths.sum())
    return float(dimension + hidden) / (2 if recipe.network_precision == "bfloat16" else 1)


def _free_runs(runs: FreeRuns, shape: Sequence[int], substeps: int, times: float = 1) -> Cost:
    steps, start_steps = runs.total * substeps, 0.0
    _check_steps(steps, "a free run", "Lower les.substeps, or shorten the statistics' duration")
    if start := runs.spin_up:
        remedy = "lower les.resolutions, or shorten dns.burn_in"
        start_steps = _solver_steps(start.physics, start.burn_in, start.cfl, 1, remedy)
    return _network(shape, runs.count, (times * steps + start_steps) / _PASS_IN_FREE_STEPS, 50)


def _both(first: Cost, second: Cost) -> Cost:
    cpu, gpu = (
        first.cpu_seconds + second.cpu_seconds,
        sum(c.gpu_seconds or 0 for c in (first, second)),
    )
    return Cost(max(first.memory, second.memory), 0, cpu, gpu)


def together(first: Cost, second: Cost) -> Cost:
    return _both(first, second)._replace(memory=first.memory + second.memory)


def training(settings: Train, shape: Sequence[int]) -> Cost:
    """Of a training on one case."""
    cost = _training(settings, shape)
    if settings.recipe.kind != "local":
        return cost
    cpu, gpu = (seconds / _LOCAL_IS_FASTER for seconds in (cost.cpu_seconds, cost.gpu_seconds or 0))
    return cost._replace(cpu_seconds=cpu, gpu_seconds=gpu)


def _training(settings: Train, shape: Sequence[int]) -> Cost:
    fields = kept_fields(settings.recipe, len(shape))
    if isinstance(settings, FitConstant):
        if isinstance(settings.target, ProfileTarget):
            return _free_runs(settings.target.runs, shape, settings.substeps, 21)
        assert settings.fit
        passes = 10 * settings.fit.unroll * settings.substeps
        _check_steps(passes, "fitting a constant", "Lower les.substeps")
        return _network(shape, settings.fit.windows, passes, 20)
    stage = "prior" if isinstance(settings, TrainPrior) else "posterior"
    if settings.training.optimizer == "lbfgs" and settings.training.history > _LONGEST_HISTORY:
        raise InputError(
            f"{stage}.history: lbfgs keeps up to {_LONGEST_HISTORY:,} steps. Lower it."
        )
    _check_steps(settings.training.iterations, "a training", f"Lower {stage}.iterations")
    if isinstance(settings, TrainPrior):
        return _network(shape, settings.training.batch_size, settings.training.iterations, fields)
    plan = settings.training
    stages = 3 if plan.solver in UNROLLED else 6
    steps = plan.unroll * (plan.substeps or 1)
    remedy = "Lower posterior.iterations, unroll or substeps"
    _check_steps(plan.iterations * steps, "a training", remedy)
    kept = steps * fields if plan.gradient == "direct" else fields
    cost = _network(shape, plan.windows, 1.5 * plan.iterations * steps * stages, 3 * kept)
    if isinstance(settings.target, ProfileTarget):
        assert plan.statistics
        skipped = plan.iterations * plan.statistics.skip * (plan.substeps or 1)
        _check_steps(skipped, "a training", "Lower posterior.statistics.skip or the iterations")
        cost = _both(cost, _network(shape, plan.windows, skipped / _PASS_IN_FREE_STEPS, 0))
        validations = 1 + plan.iterations / (plan.validate_every or max(10, plan.iterations // 20))
        return _both(cost, _free_runs(settings.target.runs, shape, settings.substeps, validations))
    return cost


def evaluation(settings: Evaluate, shape: Sequence[int], trajectories: int, intervals: int) -> Cost:
    steps = (min(settings.windows, intervals) * settings.horizon + intervals) * settings.substeps
    _check_steps(steps, "an evaluation", "Lower les.substeps, evaluation.windows or its horizon")
    cost = _network(shape, trajectories, steps, 50)
    return (
        _both(cost, _free_runs(settings.runs, shape, settings.substeps)) if settings.runs else cost
    )


def pricing(settings: Price, shape: Sequence[int]) -> Cost:
    """A search for the step takes about as long as an evaluation, and a ladder as a few."""
    if settings.runs:
        return _free_runs(settings.runs, shape, settings.substeps, 3 * len(settings.closures) + 50)
    forecasts = settings.forecasts
    assert forecasts
    steps = min(forecasts.windows, START_COUNT) * forecasts.horizon * settings.substeps
    return _network(shape, forecasts.trajectories, (len(settings.closures) + 24) * steps, 50)
