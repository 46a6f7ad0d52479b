"""Where trajectories come from: a DNS to run, or stores that were imported."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ncl.config.boundaries import check_filter, check_same_walls
from ncl.config.channel import check_symmetric
from ncl.config.fields import suggestion
from ncl.config.flows import FIXED_STARTS, Flow
from ncl.config.parts import Part
from ncl.config.physics import Physics
from ncl.config.schema import FILTERS, SPLITS, Dns, Stored
from ncl.errors import InputError
from ncl.jobs.common import Shape
from ncl.jobs.dns import Coarsen, CoarsenImported, OwnFilter, RandomStart, Simulate, SnapshotStart
from ncl.parts.code_digest import with_code_digests
from ncl.planning.flows import named_start, per_axis, physics_of, scalar_starts
from ncl.store.layout import Header, shape_label
from ncl.store.outside import EDITED, read_outside

MOST_SNAPSHOTS = 10_000_000


def check_divides(coarse: Sequence[int], fine: Sequence[int], key: str, fine_key: str) -> None:
    for m, n in zip(coarse, fine, strict=True):
        if n % m:
            divisors = [d for d in range(4, min(n, 2**14) + 1) if n % d == 0]
            nearest = sorted(sorted(divisors, key=lambda d: abs(math.log(d / m)))[:2])
            raise InputError(
                f"{key}: {shape_label(coarse)} does not divide {fine_key} ({shape_label(fine)}). "
                f"Use a divisor of {n}, such as {' or '.join(map(str, nearest or [n]))}."
            )


def whole_intervals(span: float, interval: float) -> int:
    """The count stays finite, so that a limit can refuse it."""
    return math.floor(min(span / interval * (1 + 1e-6), sys.maxsize))


@dataclass(frozen=True)
class Simulated:
    """A trajectory that a DNS will give. `start` is the store that holds its initial field."""

    settings: Simulate
    start: str | None
    has_target = True

    @property
    def physics(self) -> Physics:
        return self.settings.physics

    @property
    def is_unfiltered(self) -> bool:
        """Whether the profiles of the field before any filter are known."""
        return True

    @property
    def shape(self) -> Shape:
        return self.settings.store_shape

    @property
    def snapshots(self) -> int:
        return self.settings.snapshots

    @property
    def interval(self) -> float:
        return self.settings.save_interval

    @property
    def itemsize(self) -> int:
        return np.dtype(self.settings.precision).itemsize

    def shares_files(self, kind: str, shape: Shape) -> bool:
        """Whether the data with that filter and grid take no space of their own."""
        stored = [(self.settings.stored_filter, self.shape), *self.settings.extra_filters]
        return self.settings.compact and (kind, shape) in stored

    def coarsening(self, kind: str, own: Part | None, shape: Shape, key: str) -> Coarsen:
        settings = self.settings
        check_filter(kind, self.physics, "les.filters")
        if (kind, shape) in settings.extra_filters:
            physics = settings.physics.on_grid(shape)
            return Coarsen(filter=kind, physics=physics, store=f"{kind}_{shape_label(shape)}.zarr")
        extra = f"{{filter: {kind}, resolutions: [{list(shape)}]}} to dns.extra_filters."
        whole = "Set dns.store_resolution to dns.resolution, or add"
        remedy = f"{whole if settings.scheme == 'staggered' else 'Add'} {extra}"
        _check_derives(kind, shape, settings.stored_filter, self.shape, remedy)
        check_divides(shape, self.shape, key, "dns.store_resolution")
        own_filter = OwnFilter(part=own, fine_shape=self.shape) if own else None
        physics = settings.physics.on_grid(shape)
        return Coarsen(filter=kind, physics=physics, store="dns.zarr", own_filter=own_filter)


@dataclass(frozen=True)
class Imported:
    """The snapshots of an imported store from `first` up to `end`."""

    header: Header
    first: int
    end: int

    @property
    def fingerprint(self) -> str:
        return str(self.header.attributes["fingerprint"])

    @property
    def physics(self) -> Physics:
        return self.header.physics

    @property
    def is_unfiltered(self) -> bool:
        return self.header.attributes["filter"] == "none" or "dns_moments" in self.header.arrays

    @property
    def shape(self) -> Shape:
        return self.header.shape

    @property
    def snapshots(self) -> int:
        return self.end - self.first

    @cached_property
    def times(self) -> np.ndarray:
        return self.header.times[self.first : self.end]

    @property
    def interval(self) -> float:
        return float(self.times[-1] - self.times[0]) / (self.snapshots - 1)

    @property
    def itemsize(self) -> int:
        return self.header.dtype.itemsize

    @property
    def has_target(self) -> bool:
        unfiltered = self.header.attributes["filter"] == "none"
        return unfiltered or bool({"commutator", "tendency"} & self.header.arrays.keys())

    def coarsening(self, kind: str, own: Part | None, shape: Shape, key: str) -> CoarsenImported:
        check_filter(kind, self.physics, "les.filters")
        stored = self.header.attributes["filter"]
        remedy = f"Set les.filters to [{stored}] and les.resolutions to [{list(self.shape)}]."
        _check_derives(kind, shape, stored, self.shape, remedy)
        check_divides(shape, self.shape, key, f"the grid of {self.header.path}")
        return CoarsenImported(
            filter=kind,
            physics=self.header.physics.on_grid(shape),
            store="dns.zarr",
            own_filter=OwnFilter(part=own, fine_shape=self.shape) if own else None,
            fingerprint=self.fingerprint,
            range=(self.first, self.end),
        )


Source: TypeAlias = Simulated | Imported


def _check_derives(kind: str, shape: Shape, stored: str, fine: Shape, remedy: str) -> None:
    if not (stored == "none" or stored == kind == "face" or (stored, fine) == (kind, shape)):
        raise InputError(
            f"les.filters: the {kind} filter at {shape_label(shape)} cannot be derived exactly "
            f"from {stored}-filtered data at {shape_label(fine)}. {remedy}"
        )


def _read(path: str, key: str) -> Header:
    try:
        header = read_outside(Path(path).expanduser())
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    if header.attributes["fingerprint"].startswith(EDITED):
        warning = f"Warning: {path} has changed since ncl wrote it, and counts as new data."
        print(warning, file=sys.stderr)
    return header


def _random_start(flow: Flow) -> RandomStart:
    initial, mean = flow.initial, tuple(flow.initial.mean_velocity or ())
    if mean and len(mean) != flow.dimension:
        raise InputError(
            f"flow.initial.mean_velocity: give {flow.dimension} numbers, one for each axis, "
            f"not {len(mean)}."
        )
    if any(mean) and flow.walls:
        raise InputError(
            "flow.initial.mean_velocity needs a periodic box. With walls, use kind: channel."
        )
    return RandomStart(
        peak_wavenumber=initial.peak_wavenumber,
        energy=initial.energy,
        mean_velocity=mean if any(mean) else (),
    )


def _start(flow: Flow, physics: Physics) -> RandomStart | SnapshotStart | Part:
    initial, shape, lengths = flow.initial, physics.shape, physics.lengths
    if initial.kind not in ("random", "snapshot"):
        return named_start(flow, physics)
    if initial.snapshot is None:
        return _random_start(flow)
    header = _read(initial.snapshot, "flow.initial.snapshot")
    stored = header.attributes["lengths"]
    if header.shape != shape or not np.allclose(stored, lengths, rtol=1e-4):
        raise InputError(
            f"flow.initial.snapshot: {header.path} is on another grid than the DNS. "
            f"Set dns.resolution to {list(header.shape)} and flow.lengths to {stored}."
        )
    check_same_walls(header.geometry, physics, f"flow.initial.snapshot: {header.path}")
    if len(header.geometry.scalars) not in (0, len(physics.scalars)):
        raise InputError(
            f"flow.initial.snapshot: {header.path} has {len(header.geometry.scalars)} scalars, "
            f"and flow.scalars lists {len(physics.scalars)}. List as many."
        )
    settings = initial.model_dump(include={"peak_wavenumber", "perturbation"})
    return SnapshotStart(snapshot=header.attributes["fingerprint"], **settings)


def simulated(
    flow: Flow, dns: Dns, own_filters: Mapping[str, Part], seed: int, split: str
) -> list[Simulated]:
    def grid(values: Sequence[int], key: str) -> tuple[int, ...]:
        coarse = per_axis(values, flow.dimension, key)
        # Modes can be filtered onto any grid.
        if dns.scheme == "staggered":
            check_divides(coarse, shape, key, "dns.resolution")
        return coarse

    shape = per_axis(dns.resolution, flow.dimension, "dns.resolution")
    physics = physics_of(flow, shape, "dns.resolution")
    stored = grid(dns.store_resolution or shape, "dns.store_resolution")
    if not 1 - 1e-6 <= dns.duration / dns.save_interval < MOST_SNAPSHOTS:
        raise InputError(
            f"dns.save_interval: dns.duration must hold from 1 to {MOST_SNAPSHOTS:,} intervals, "
            f"not {dns.duration / dns.save_interval:.3g}. Change one of the two."
        )
    extras = {
        (e.filter, grid(r, "dns.extra_filters")) for e in dns.extra_filters for r in e.resolutions
    }
    for name in {name for name, _ in extras} - {*FILTERS, *own_filters}:
        remedy = suggestion(name, [*FILTERS, *own_filters])
        raise InputError(f"dns.extra_filters: {name!r} is not a filter. {remedy}")
    for name, _ in extras:
        check_filter(name, physics, "dns.extra_filters")
    settings = Simulate(
        physics=physics,
        initial=_start(flow, physics),
        scalar_starts=scalar_starts(flow),
        seed=(seed, SPLITS.index(split)),
        snapshots=whole_intervals(dns.duration, dns.save_interval) + 1,
        store_shape=stored,
        extra_filters=sorted(extras),
        own_filters={name: own_filters[name] for name, _ in extras if name in own_filters},
        **dns.model_dump(
            include={"burn_in", "save_interval", "cfl", "precision", "scheme", "compact"}
        ),
    )
    seeds = [(*settings.seed, index) for index in range(getattr(dns.trajectories, split))]
    # From rest, the noise of a buoyant scalar is what sets the trajectories apart.
    is_stirred = any(scalar.buoyancy and scalar.first_field().noise for scalar in flow.scalars)
    if flow.initial.kind in FIXED_STARTS and not (flow.initial.kind == "rest" and is_stirred):
        seeds = [()] * len(seeds)
    is_stored = isinstance(settings.initial, SnapshotStart)
    start = str(Path(flow.initial.snapshot or "").expanduser()) if is_stored else None
    return [Simulated(settings.model_copy(update={"seed": seed}), start) for seed in seeds]


def imported(entry: Stored, key: str) -> Imported:
    header = _read(entry.path, key)
    check_symmetric(header.attributes.get("faces", ()), key)
    times = header.times
    slack = 1e-3 * np.diff(times).min() if len(times) > 1 else 0
    first = 0 if entry.start is None else int(np.searchsorted(times, entry.start - slack))
    end = len(times) if entry.stop is None else int(np.searchsorted(times, entry.stop + slack))
    if end - first < 2:
        raise InputError(
            f"{key}: this selects fewer than two snapshots of {entry.path}, whose times run from "
            f"{times[0]:g} to {times[-1]:g}. Widen start and stop; a single snapshot can only "
            "start a DNS, as flow.initial.snapshot."
        )
    return Imported(header, first, end)


def check_same_flow(sources: Sequence[Source]) -> None:
    """Imported trajectories are batched together, so they must obey one equation."""
    headers = [source.header for source in sources if isinstance(source, Imported)]
    for first, header in pairwise(headers):
        mine, theirs = (with_code_digests(each.physics.attributes()) for each in (header, first))
        for name in {**mine, **theirs}:
            if (value := mine.get(name)) != (other := theirs.get(name)):
                raise InputError(
                    f"data: {header.path} has {name} {value}, but {first.path} has {other}. "
                    "List trajectories of one flow, and any other under evaluation.test_flows."
                )
