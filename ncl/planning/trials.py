"""The parts that are tried before any job starts, each with what is needed to try it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from ncl.config.closures import BUILT_INS
from ncl.config.fields import Precision, Record
from ncl.config.parts import NetworkPrecision, Part
from ncl.config.physics import Physics
from ncl.config.training import ADAPTIVE
from ncl.jobs.common import Rollouts, Shape, SpinUp
from ncl.jobs.dns import Coarsen, Simulate
from ncl.jobs.evaluation import Evaluate
from ncl.jobs.job import Job
from ncl.jobs.settings import spin_up_of
from ncl.jobs.training import Adopt, Learn, Train, TrainPosterior, TrainPrior
from ncl.planning.leaks import apart_by_seed

# A trial runs on a CPU, which may be a login node's. On larger grids the job is the first to try.
_MOST_CELLS = 2**24
# Up to this multiple of its default options, a built-in closure fits in any memory.
_SAFE_GROWTH = 4
_MOST_SEEDS = 8
Seed: TypeAlias = tuple[int, ...]


class Trial(Record):
    role: Literal[
        "closure", "size", "transfer", "momentum", "forcing", "start", "loss", "metric", "filter",
        "wall_model", "solid", "frozen",
    ]  # fmt: skip
    part: Part
    physics: Physics
    precision: Precision = "float32"
    network_precision: NetworkPrecision = "float32"
    trains: bool = False
    frozen: tuple[str, ...] = ()
    memory: float = 0
    coarse_shape: Shape = ()
    # What the weights were made on.
    origin: Physics | None = None
    # The setting, if any, by which a closure's training must not draw random numbers.
    forbids_dropout: str = ""
    # Of a start: the seeds of test trajectories, and of those trained or validated on.
    test_seeds: tuple[Seed, ...] = ()
    training_seeds: tuple[Seed, ...] = ()


class Trials(Record):
    device: str
    trials: list[Trial]


def _may_be_huge(closure: Part) -> bool:
    defaults = BUILT_INS[closure.kind].options()
    return any(
        np.sum(value) > _SAFE_GROWTH * np.sum(getattr(defaults, name))
        for name, value in closure.options.items()
        if np.asarray(value).dtype.kind == "i"
    )


def _of_flow(settings: Simulate | SpinUp, precision: Precision) -> Iterator[Trial]:
    trial = partial(Trial, physics=settings.physics, precision=precision)
    if settings.physics.solid:
        yield trial(role="solid", part=settings.physics.solid)
    if isinstance(forcing := settings.physics.forcing, Part) and forcing.sources:
        yield trial(role="forcing", part=forcing)
    if isinstance(settings.initial, Part) and settings.initial.sources:
        yield trial(role="start", part=settings.initial)


def _of_dns(settings: Simulate) -> Iterator[Trial]:
    yield from _of_flow(settings, settings.precision)
    trial = partial(Trial, physics=settings.physics, precision=settings.precision)
    for name, shape in settings.extra_filters:
        if name in settings.own_filters:
            yield trial(role="filter", part=settings.own_filters[name], coarse_shape=shape)


def _of_filter(settings: Coarsen) -> Iterator[Trial]:
    physics = settings.physics
    if physics.solid:
        yield Trial(role="solid", part=physics.solid, physics=physics)
    if isinstance(physics.forcing, Part):
        yield Trial(role="forcing", part=physics.forcing, physics=physics)
    if own := settings.own_filter:
        fine = physics.on_grid(own.fine_shape)
        yield Trial(role="filter", part=own.part, physics=fine, coarse_shape=physics.shape)


def _forbids_dropout(job: Job) -> str:
    """These evaluate the closure twice at one state, and count on the same answer."""
    if not isinstance(job.settings, TrainPosterior):
        return ""
    training = job.settings.training
    if training.solver in ADAPTIVE:
        return f"solver: {training.solver}"
    if training.gradient == "checkpointed" and job.wants_gpu:
        return "gradient: checkpointed, unless with device: cpu"
    return "gradient: adjoint" if training.gradient == "adjoint" else ""


def _of_model(job: Job, physics: Physics, memory: float) -> Iterator[Trial]:
    settings = job.settings
    assert isinstance(settings, Train | Evaluate)
    trial = partial(Trial, physics=physics, precision=settings.precision)
    if settings.recipe:
        closure, trains = settings.recipe.part, isinstance(settings, Train)
        if closure.sources:
            yield trial(
                role="closure",
                part=closure,
                trains=trains,
                network_precision=settings.recipe.network_precision,
                forbids_dropout=_forbids_dropout(job),
            )
        elif _may_be_huge(closure):
            yield trial(role="size", part=closure, trains=trains, memory=memory)
    if isinstance(settings, Rollouts) and settings.wall_model:
        yield trial(role="wall_model", part=settings.wall_model)
    if isinstance(settings, TrainPrior | TrainPosterior) and settings.own_loss:
        yield trial(role="loss", part=settings.own_loss)
    if isinstance(settings, Evaluate):
        yield from (trial(role="metric", part=part) for part in settings.metrics.values())


def _cases(job: Job) -> list[tuple[SpinUp | None, list[str]]]:
    """For each flow and grid that a job runs: its spin-up, or else the addresses of its data."""
    if isinstance(job.settings, Evaluate):
        return [(spin_up_of(job.settings), job.inputs["test"])]
    assert isinstance(job.settings, Train)
    return [(spin_up_of(own), inputs["train"]) for own, inputs in job.settings.cases(job.inputs)]


def _physics_of(job: Job, planned: Mapping[str, Job]) -> list[Physics]:
    """The coarse flows that a job gives or works on."""
    if isinstance(job.settings, Coarsen | Adopt):
        return [job.settings.physics]
    return [
        spin_up.physics if spin_up else _physics_of(planned[data[0]], planned)[0]
        for spin_up, data in _cases(job)
    ]


def _transfers(job: Job, planned: Mapping[str, Job]) -> Iterator[Trial]:
    """One set of weights must fit every grid that it meets."""
    maker = planned[job.inputs["model"][0]] if job.inputs["model"] else job
    if isinstance(maker.settings, Adopt | Train):
        origin, closure = _physics_of(maker, planned)[0], maker.settings.recipe.part
        for physics in _physics_of(job, planned):
            if physics.layout != origin.layout:
                yield Trial(role="transfer", part=closure, physics=physics, origin=origin)


def _trials(job: Job, planned: Mapping[str, Job], memory: float) -> Iterator[Trial]:
    if isinstance(job.settings, Simulate):
        yield from _of_dns(job.settings)
    elif isinstance(job.settings, Coarsen):
        yield from _of_filter(job.settings)
    elif isinstance(job.settings, Train | Evaluate):
        for spin_up, _ in _cases(job):
            if spin_up:
                yield from _of_flow(spin_up, job.settings.precision)
        for physics in _physics_of(job, planned):
            yield from _of_model(job, physics, memory)
        yield from _transfers(job, planned)
        if isinstance(job.settings, Learn) and (names := tuple(job.settings.training.frozen)):
            closure, physics = job.settings.recipe.part, _physics_of(job, planned)[0]
            yield Trial(role="frozen", part=closure, physics=physics, frozen=names)


def _of_seeds(planned: Sequence[Job]) -> Iterator[Trial]:
    """A user's start may ignore its seed, and so make the test data the training data."""
    groups: dict[str, tuple[Trial, set[Seed]]] = {}
    for test, others in apart_by_seed(planned):
        if isinstance(test.initial, Part) and test.initial.sources:
            seeds = tuple(sorted({other.seed for other in others})[:_MOST_SEEDS])
            trial = Trial(
                role="start", part=test.initial, physics=test.physics, training_seeds=seeds
            )
            groups.setdefault(repr(trial), (trial, set()))[1].add(test.seed)
    for trial, own in groups.values():
        yield trial.model_copy(update={"test_seeds": tuple(sorted(own)[:_MOST_SEEDS])})


def _around(due: Sequence[Job], planned: Mapping[str, Job], memory: float) -> Iterator[Trial]:
    """Stored results may rest on parts that were never tried, and a DNS may be too large to try."""
    own, before = {job.address for job in due}, {name for job in due for name in job.ancestors}
    for address, job in planned.items():
        if address in before and address not in own:
            yield from (trial for trial in _trials(job, planned, memory) if trial.part.sources)
        elif isinstance(job.settings, Coarsen) and own.intersection(job.ancestors):
            yield from (
                t for t in _of_filter(job.settings) if t.role == "forcing" and t.part.sources
            )
    if due:
        yield from _of_seeds(list(planned.values()))


def momentum_trial(job: Job, planned: Sequence[Job]) -> Trial:
    """It fails unless the closure of this training conserves momentum."""
    assert isinstance(job.settings, Train)
    physics = _physics_of(job, {each.address: each for each in planned})[0]
    return Trial(role="momentum", part=job.settings.recipe.part, physics=physics)


def trials_for(due: Sequence[Job], planned: Sequence[Job], memory: float) -> list[Trial]:
    """Solids and forcings come first, since every other trial builds the flow."""
    jobs = {job.address: job for job in planned}
    trials = [trial for job in due for trial in _trials(job, jobs, memory)]
    found = {repr(trial): trial for trial in (*trials, *_around(due, jobs, memory))}.values()
    small = (
        t
        for t in found
        if t.role in ("closure", "solid") or math.prod(t.physics.shape) <= _MOST_CELLS
    )
    return sorted(small, key=lambda trial: (trial.role != "solid", trial.role != "forcing"))
