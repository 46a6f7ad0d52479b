"""The trajectories of an experiment by split, and whether windows fit in them."""

import numpy as np

from ncl.config.fields import suggestion
from ncl.config.flows import Flow
from ncl.config.loading import validate
from ncl.config.schema import SPLITS, Config, Dns, Model, merge
from ncl.config.training import Posterior
from ncl.config.walls import Matching
from ncl.errors import InputError
from ncl.parts.describing import describe_named
from ncl.pipeline import sources
from ncl.pipeline.settings import Scan
from ncl.pipeline.sources import Imported, Source, whole_intervals

TRAINING_FLOW = "training"


class Splits:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.own_filters = describe_named(config.les.own_filters, "les.filters")
        # The flow behind each split that is not imported.
        self.flows: dict[str, tuple[Flow, Dns]] = {}
        self.sources = {split: self._sources(split) for split in SPLITS}
        sources.check_same_flow([source for split in SPLITS for source in self.sources[split]])
        first = self.sources["test"][0] if config.data else None
        self.dimension = len(first.shape) if first else config.flow.dimension
        self.walls = first.walls if first else bool(config.flow.walls)
        # The split that holds each flow's test trajectories.
        self.test_flows = {TRAINING_FLOW: "test"}
        self._add_test_flows()
        self._check_spectra()

    def _sources(self, split: str) -> list[Source]:
        config = self.config
        if config.data is None:
            return self._simulated(config.flow, config.dns, split, split)
        entries = enumerate(getattr(config.data, split))
        return [sources.imported(entry, f"data.{split}[{index}]") for index, entry in entries]

    def _simulated(self, flow: Flow, dns: Dns, split: str, role: str) -> list[Source]:
        self.flows[split] = flow, dns
        if dns.scheme != "none":
            return [*sources.simulated(flow, dns, self.own_filters, self.config.seed, role)]
        if not flow.walls:
            raise InputError(
                "dns.scheme: none leaves only profiles to learn from, which need flow.walls."
            )
        return []

    def has_data(self, split: str = "test") -> bool:
        """Whether the split's flow has a DNS, or was imported."""
        return split not in self.flows or self.flows[split][1].scheme != "none"

    def _add_test_flows(self) -> None:
        config = self.config
        for index, other in enumerate(config.evaluation.test_flows):
            key = f"evaluation.test_flows[{index}]"
            if config.data:
                raise InputError(f"{key}: test flows vary the DNS, and data replaces it. Drop one.")
            flow = validate(Flow, merge(config.flow.model_dump(), other.flow), f"{key}.flow")
            dns = validate(Dns, merge(config.dns.model_dump(), other.dns), f"{key}.dns")
            if flow.dimension != self.dimension:
                raise InputError(f"{key}.flow.dimension: must be that of the training flow.")
            if bool(flow.walls) != self.walls:
                raise InputError(f"{key}.flow.walls: both flows must have walls, or neither.")
            split = self.test_flows[other.name] = f"test_{other.name}"
            self.sources[split] = self._simulated(flow, dns, split, "test")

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
            key = f"data.{split}" if self.config.data else f"dns.trajectories.{split}"
            raise InputError(f"{key}: the models need at least one such trajectory.")
        return self.sources[split]

    def intervals(self, split: str) -> int:
        return min(source.snapshots for source in self._needed(split)) - 1

    def have_targets(self) -> bool:
        """Whether the commutator is known, as a-priori training needs."""
        return self.has_data() and all(
            s.has_target for s in (*self._needed("train"), *self._needed("valid"))
        )

    def horizon(self, split: str) -> int:
        """The intervals in an evaluation's window."""
        span = self.config.evaluation.horizon
        intervals = [source.interval for source in self.sources[split]]
        counts = [whole_intervals(span, interval) for interval in intervals]
        lengths = [source.snapshots - 1 for source in self.sources[split]]
        if not all(1 <= count <= length for count, length in zip(counts, lengths, strict=True)):
            raise InputError(
                f"evaluation.horizon: {span:g} does not fit the {split} data. Use from "
                f"{max(intervals):g} to {min(np.multiply(intervals, lengths)):g}, "
                "or lengthen the data."
            )
        return min(counts)

    def span(self, split: str) -> float | None:
        """The horizon in time, where a number of intervals would not say it."""
        imported = [source for source in self.sources[split] if isinstance(source, Imported)]
        gaps = np.concatenate([[], *(np.diff(source.times) for source in imported)])
        is_even = not imported or np.ptp(gaps) <= 1e-2 * gaps.mean()
        return None if is_even else self.config.evaluation.horizon

    def posterior(self, model: Model, key: str, validated_on: str = "valid") -> Posterior:
        """A model's settings, with those that follow from the data filled in."""
        values = merge(self.config.posterior.model_dump(), model.posterior)
        training = validate(Posterior, values, f"{key}.posterior")
        training.substeps = training.substeps or self.config.les.substeps
        if not self.has_data():
            training.statistics = training.statistics or Matching()
        if training.statistics:
            return training
        spans = {
            "unroll": (training.unroll * training.max_stride, "train"),
            "validation_unroll": (training.validation_unroll or 0, validated_on),
        }
        for name, (span, split) in spans.items():
            if training.iterations and span > self.intervals(split):
                raise InputError(
                    f"posterior.{name}: a window of model '{model.name}' spans {span} intervals, "
                    f"but the {split} data hold {self.intervals(split)}. "
                    "Shorten the window or lengthen the data."
                )
        if training.iterations:
            training.validation_unroll = self._validation_unroll(training, validated_on)
        return training

    def scan(self, training: Posterior) -> Scan:
        """The windows on which a classical closure's constant is fitted."""
        unroll = self._validation_unroll(training, "train")
        return Scan(windows=training.validation_windows, unroll=unroll)

    def _validation_unroll(self, training: Posterior, split: str) -> int:
        return training.validation_unroll or min(5 * training.unroll, self.intervals(split))
