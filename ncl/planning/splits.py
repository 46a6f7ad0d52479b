"""The trajectories of an experiment by split, and whether windows fit in them."""

from collections.abc import Sequence

import numpy as np

from ncl.config.boundaries import check_flow
from ncl.config.channel import Matching
from ncl.config.fields import suggestion
from ncl.config.flows import Flow
from ncl.config.loading import validate
from ncl.config.schema import (
    SPLITS,
    TRAINING_FLOW,
    Config,
    Data,
    Dns,
    Model,
    OtherFlow,
    TrainingFlow,
    merge,
)
from ncl.config.training import Posterior
from ncl.errors import InputError
from ncl.jobs.common import Shape
from ncl.jobs.training import Scan
from ncl.parts.describing import describe_named
from ncl.planning import sources
from ncl.planning.flows import per_axis
from ncl.planning.sources import Imported, Source, whole_intervals
from ncl.store.layout import shape_label

_GRIDS = "les.resolutions"


def split_of(role: str, flow: str) -> str:
    return role if flow == TRAINING_FLOW else f"{role}_{flow}"


def distinct_grids(listed: Sequence[Sequence[int]], dimension: int, key: str) -> list[Shape]:
    shapes = [per_axis(grid, dimension, key) for grid in listed]
    if len(set(shapes)) < len(shapes):
        raise InputError(f"{key}: a grid is listed twice. Remove one.")
    return shapes


class Splits:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.own_filters = describe_named(config.les.own_filters, "les.filters")
        # The flow behind each split that is not imported.
        self.flows: dict[str, tuple[Flow, Dns]] = {}
        self.sources: dict[str, list[Source]] = {}
        # The config's key for each split's trajectories.
        self._keys: dict[str, str] = {}
        # The names of the flows that have walls or a solid, and so have free runs and profiles.
        self.channels: set[str] = set()
        self.with_bodies: set[str] = set()
        self.with_scalars: set[str] = set()
        origin = config.data or (config.flow, config.dns)
        self.dimension = self._add(TRAINING_FLOW, origin, SPLITS, "")
        # The split that holds each flow's test trajectories.
        self.test_flows = {TRAINING_FLOW: "test"}
        self.shapes = distinct_grids(config.les.resolutions, self.dimension, _GRIDS)
        # For each flow that has grids of its own: those, and their key.
        self.own_grids: dict[str, tuple[list[Shape], str]] = {}
        self._horizons = {"test": (config.evaluation.horizon, "evaluation.horizon")}
        for index, other in enumerate(config.evaluation.test_flows):
            self._add_other(other, f"evaluation.test_flows[{index}]")
        self._check_spectra()

    def _add(
        self, name: str, origin: Data | tuple[Flow, Dns], roles: Sequence[str], prefix: str
    ) -> int:
        """Returns the flow's dimension."""
        for role in roles:
            split = split_of(role, name)
            if isinstance(origin, Data):
                key = self._keys[split] = f"{prefix}data.{role}"
                entries = enumerate(getattr(origin, role))
                self.sources[split] = [sources.imported(e, f"{key}[{i}]") for i, e in entries]
            else:
                self._keys[split] = f"{prefix}dns.trajectories.{role}"
                self.sources[split] = self._simulated(*origin, split, role)
        found = [source for role in roles for source in self.sources[split_of(role, name)]]
        sources.check_same_flow(found)
        flow = found[0].physics if isinstance(origin, Data) else origin[0]
        if flow.is_bounded:
            self.channels.add(name)
        if flow.solid:
            self.with_bodies.add(name)
        if flow.scalars:
            self.with_scalars.add(name)
        return len(found[0].shape) if isinstance(origin, Data) else origin[0].dimension

    def _simulated(self, flow: Flow, dns: Dns, split: str, role: str) -> list[Source]:
        self.flows[split] = flow, dns
        check_flow(flow, dns.scheme)
        if dns.scheme == "none":
            return []
        return [*sources.simulated(flow, dns, self.own_filters, self.config.seed, role)]

    def has_data(self, split: str = "test") -> bool:
        """Whether the split's flow has a DNS, or was imported."""
        return split not in self.flows or self.flows[split][1].scheme != "none"

    def correlation_grid(self, flow: str, tested: Shape) -> Shape | None:
        key, stated = (
            "evaluation.correlation_resolution",
            self.config.evaluation.correlation_resolution,
        )
        if stated and self.channels >= self.test_flows.keys():
            raise InputError(f"{key}: correlations are taken in periodic boxes only. Remove it.")
        if stated is None or flow in self.channels:
            return None
        shape = per_axis(stated, self.dimension, key)
        if np.remainder(tested, shape).any():
            raise InputError(
                f"{key}: {shape_label(shape)} does not divide the grid {shape_label(tested)}."
            )
        return shape

    def _add_other(self, other: OtherFlow, key: str) -> None:
        config = self.config
        if config.data and not other.data:
            raise InputError(
                f"{key}: test flows vary the DNS, and data replaces it. Give this one data too."
            )
        origin = other.data or (
            validate(Flow, merge(config.flow.model_dump(), other.flow), f"{key}.flow"),
            validate(Dns, merge(config.dns.model_dump(), other.dns), f"{key}.dns"),
        )
        place = f"{key}.{'data' if other.data else 'flow'}"
        if not isinstance(origin, Data):
            self._check_dimension(origin[0].dimension, place)
        taught = {entry.flow for model in config.models for entry in model.train_on or []}
        roles = SPLITS if other.name in taught else ["test"]
        self._check_dimension(self._add(other.name, origin, roles, f"{key}."), place)
        split = self.test_flows[other.name] = split_of("test", other.name)
        own = other.horizon and (other.horizon, f"{key}.horizon")
        self._horizons[split] = own or self._horizons["test"]
        if other.resolutions:
            key = f"{key}.resolutions"
            self.own_grids[other.name] = distinct_grids(other.resolutions, self.dimension, key), key

    def _check_dimension(self, dimension: int, key: str) -> None:
        if dimension != self.dimension:
            raise InputError(f"{key}.dimension: must be that of the training flow.")

    def grids(self, flow: str, usual: Sequence[Shape]) -> tuple[Sequence[Shape], str]:
        """A flow's own grids or else the usual ones, and their key."""
        return self.own_grids.get(flow, (usual, _GRIDS))

    def _check_spectra(self) -> None:
        for index, given in enumerate(self.config.evaluation.spectra):
            key = f"evaluation.spectra[{index}]"
            if given.flow not in self.test_flows:
                raise InputError(f"{key}.flow: {suggestion(given.flow, self.test_flows)}")
            tests = self.sources[self.test_flows[given.flow]]
            if not tests:
                raise InputError(f"{key}: spectra are compared beside a DNS, and there is none.")
            last = min((source.snapshots - 0.5) * source.interval for source in tests)
            if given.time > last:
                raise InputError(f"{key}.time: the test data end before {given.time:g}.")

    def _needed(self, split: str) -> list[Source]:
        if not self.sources[split]:
            raise InputError(f"{self._keys[split]}: the models need at least one such trajectory.")
        return self.sources[split]

    def intervals(self, split: str) -> int:
        return min(source.snapshots for source in self._needed(split)) - 1

    def _fewest_intervals(self, role: str, flows: Sequence[str]) -> int:
        return min(self.intervals(split_of(role, flow)) for flow in flows)

    def have_targets(self, flows: Sequence[str]) -> bool:
        """Whether the commutator is known, as a-priori training needs."""
        splits = [split_of(role, flow) for flow in flows for role in ("train", "valid")]
        return bool(flows) and all(s.has_target for split in splits for s in self._needed(split))

    def with_data(self, flows: Sequence[str]) -> list[str]:
        return [flow for flow in flows if self.has_data(split_of("test", flow))]

    def on_snapshots(self, training: Posterior, flows: Sequence[str]) -> list[str]:
        """With a `statistics` section, the channels among the flows train on profiles instead."""
        return [flow for flow in flows if not (training.statistics and flow in self.channels)]

    def horizon(self, split: str) -> int:
        """The intervals in an evaluation's window."""
        span, key = self._horizons[split]
        intervals = [source.interval for source in self.sources[split]]
        counts = [whole_intervals(span, interval) for interval in intervals]
        lengths = [source.snapshots - 1 for source in self.sources[split]]
        if not all(1 <= count <= length for count, length in zip(counts, lengths, strict=True)):
            raise InputError(
                f"{key}: {span:g} does not fit the {split} data. Use from "
                f"{max(intervals):g} to {min(np.multiply(intervals, lengths)):g}, "
                "or lengthen the data."
            )
        return min(counts)

    def span(self, split: str) -> float | None:
        """The horizon in time, where a number of intervals would not say it."""
        imported = [source for source in self.sources[split] if isinstance(source, Imported)]
        gaps = np.concatenate([[], *(np.diff(source.times) for source in imported)])
        is_even = not imported or np.ptp(gaps) <= 1e-2 * gaps.mean()
        return None if is_even else self._horizons[split][0]

    def posterior(
        self, model: Model, key: str, flows: Sequence[str], validated_on: str = "valid"
    ) -> Posterior:
        """A model's settings, with those that follow from the data filled in."""
        values = merge(self.config.posterior.model_dump(), model.posterior)
        training = validate(Posterior, values, f"{key}.posterior")
        training.substeps = training.substeps or self.config.les.substeps
        if self.with_data(flows) != list(flows):
            training.statistics = training.statistics or Matching()
        if training.statistics and not self.channels:
            raise InputError(f"{key}.posterior.statistics: only a flow with walls has profiles.")
        if not (flows := self.on_snapshots(training, flows)):
            return training
        spans = []
        for index, entry in enumerate(model.train_on or [TrainingFlow()]):
            place, changes = f"{key}.train_on[{index}].posterior", entry.posterior.changes(training)
            own = validate(Posterior, values | changes, place)
            name = f"{place if 'unroll' in changes else 'posterior'}.unroll"
            if entry.flow in flows:
                spans.append((name, own.unroll * own.max_stride, "train", [entry.flow]))
        validated = training.validation_unroll or 0
        spans.append(("posterior.validation_unroll", validated, validated_on, list(flows)))
        for name, span, role, sampled in spans:
            if training.iterations and span > (held := self._fewest_intervals(role, sampled)):
                raise InputError(
                    f"{name}: a window of model '{model.name}' spans {span} intervals, "
                    f"but the {role} data hold {held}. Shorten the window or lengthen the data."
                )
        if training.iterations:
            training.validation_unroll = self._validation_unroll(training, validated_on, flows)
        return training

    def scan(self, training: Posterior, flows: Sequence[str]) -> Scan:
        """The windows on which a classical closure's constant is fitted."""
        unroll = self._validation_unroll(training, "train", flows)
        return Scan(windows=training.validation_windows, unroll=unroll)

    def _validation_unroll(self, training: Posterior, role: str, flows: Sequence[str]) -> int:
        longest = self._fewest_intervals(role, flows)
        return training.validation_unroll or min(5 * training.unroll, longest)
