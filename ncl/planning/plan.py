"""Expands a config into every job that it asks for, in an order in which they can run."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

from ncl.config.identity import identity
from ncl.config.parts import Part
from ncl.config.schema import SPLITS, TRAINING_FLOW, Config, Runtime
from ncl.errors import InputError
from ncl.jobs.common import FreeRuns, Shape
from ncl.jobs.evaluation import Evaluate
from ncl.jobs.job import Cost, Job
from ncl.jobs.report import PricedLabels, Report, Swept
from ncl.parts.describing import describe_named
from ncl.planning import costs, leaks
from ncl.planning.builder import Assembly
from ncl.planning.cases import Candidate, Case, Test
from ncl.planning.channels import Channels
from ncl.planning.pricing import add_pricing
from ncl.planning.sources import MOST_SNAPSHOTS
from ncl.planning.splits import distinct_grids, split_of
from ncl.planning.trainings import Trainings

_FINER_GRIDS = "evaluation.finer_resolutions"


def plan(config: Config) -> list[Job]:
    """Raises `InputError` for settings that do not fit together. The report comes last."""
    return _Planner(config).plan()


class _Planner:
    def __init__(self, config: Config) -> None:
        self.config, self.assembly = config, Assembly(config)
        self.splits = self.assembly.splits
        self.channels = Channels(self.splits)
        self.trainings = Trainings(self.assembly, self.channels)
        self.metrics = describe_named(config.evaluation.metrics, "evaluation.metrics")
        self.evaluations: dict[str, tuple[Test, Job]] = {}

    def plan(self) -> list[Job]:
        les, splits = self.config.les, self.splits
        listed = [*splits.shapes, *self.config.evaluation.finer_resolutions]
        finer = distinct_grids(listed, splits.dimension, _FINER_GRIDS)[len(splits.shapes) :]
        filters = les.filter_names if any(splits.sources.values()) else ["none"]
        cases = [self._tested_on(*pair) for pair in product(splits.shapes, filters)]
        data = [job for own, *_ in cases for s in SPLITS for job in self.assembly.data(own, s)]
        for tested, formulation in product(cases, les.formulations):
            for candidate in self._candidates(tested[0], formulation):
                for case in tested:
                    self._evaluate(Test(candidate, case, formulation))
        prices = self._prices()
        flows = [flow for flow in splits.test_flows if flow not in splits.own_grids]
        for shape, kind, formulation, flow in product(finer, filters, les.formulations, flows):
            case = Case(flow, shape, kind, _FINER_GRIDS)
            self._evaluate(Test(Candidate(case.labels("none")), case, formulation))
        self._report(data, cases[0], prices)
        return list(self.assembly.jobs.values())

    def _candidates(self, case: Case, formulation: str) -> Iterator[Candidate]:
        yield Candidate(case.labels("none"))
        for member in self.trainings.members:
            yield from self.trainings.candidates(member, case, formulation)

    def _tested_on(self, shape: Shape, kind: str) -> list[Case]:
        """Where the closures of one grid are tested. The experiment's own flow comes first."""
        grids = ((flow, *self.splits.grids(flow, [shape])) for flow in self.splits.test_flows)
        return [Case(flow, own, kind, key) for flow, shapes, key in grids for own in shapes]

    def _forecasts(self, flow: str, split: str, runs: FreeRuns | None) -> dict[str, Any]:
        evaluation = self.config.evaluation
        if not self.splits.has_data(split):
            if self.metrics and not any(self.splits.sources.values()):
                raise InputError("evaluation.metrics: they compare with a DNS, and there is none.")
            return {"horizon": 0, "windows": 0}
        return {
            "horizon": self.splits.horizon(split),
            "span": self.splits.span(split),
            "windows": evaluation.windows,
            "metrics": self.metrics,
            "spectrum_times": [given.time for given in evaluation.spectra if given.flow == flow],
            "until": None if runs else self.channels.statistics[flow].until,
        }

    def _intervals(self, split: str, until: float | None) -> int:
        """Of the longest run beside or beyond the data."""
        free = max((until or 0) / source.interval for source in self.splits.sources[split])
        if free >= MOST_SNAPSHOTS:
            raise InputError(
                f"evaluation.statistics.until: a run may last {MOST_SNAPSHOTS:,} save intervals, "
                f"not {free:.3g}. Lower it."
            )
        return max(int(free), self.splits.intervals(split))

    def _wall_model(self, test: Test) -> Part | None:
        flow, name = test.case.flow, test.candidate.labels.model
        for member in self.trainings.members:
            if member.model.name == name:
                return self.channels.wall_model_of(member, flow)
        return self.channels.wall_models[flow]

    def _evaluate(self, test: Test) -> None:
        candidate, case, split = test.candidate, test.case, split_of("test", test.case.flow)
        runs = self.channels.test_runs(case.flow, case.shape)
        settings = Evaluate(
            recipe=candidate.recipe,
            runs=runs,
            given=list(self.channels.given.get(case.flow, {}).items()),
            correlation_resolution=self.splits.correlation_grid(case.flow, case.shape),
            **self._forecasts(case.flow, split, runs),
            **self.assembly.rollouts(test.formulation, self._wall_model(test)),
        )
        data, name = self.assembly.data(case, "test"), test.name
        inputs = {"test": data, "model": [job for job in [candidate.training] if job]}
        intervals = self._intervals(split, settings.until) if data else 0
        cost = costs.evaluation(settings, case.shape, len(data), intervals)
        links = {f"metrics/{name}.json": "metrics.json"}
        job = self.assembly.add("evaluate", name, settings, inputs, cost, links)
        self.evaluations[name] = test, job

    def _prices(self) -> list[tuple[PricedLabels, Job]]:
        groups = defaultdict(list)
        for test, _ in self.evaluations.values():
            case = test.case
            runs = self.channels.test_runs(case.flow, case.shape)
            # Free runs are scored by their profiles, which no filter enters.
            groups[case.shape, case.flow, None if runs else case.filter].append(test)
        evaluation, prices = self.config.evaluation, []
        own = {each.name: each.worth for each in evaluation.test_flows if each.worth is not None}
        for (shape, flow, _), tests in groups.items():
            split, given = split_of("test", flow), self.channels.given.get(flow, {})
            if own.get(flow, evaluation.worth) and (given or self.splits.has_data(split)):
                runs = self.channels.test_runs(flow, shape)
                prices.append(add_pricing(self.assembly, tests, runs, given, self._wall_model))
        return prices

    def _report(
        self, data: list[Job], tested: list[Case], prices: list[tuple[PricedLabels, Job]]
    ) -> None:
        stated, members = identity(self.config), self.trainings.members
        firsts = {case.flow: case for case in reversed(tested)}
        others = [
            (flow, job)
            for flow in self.splits.test_flows
            if flow != TRAINING_FLOW
            for role in SPLITS
            for job in self.assembly.data(firsts[flow], role)
        ]
        settings = Report(
            config={key: value for key, value in stated.items() if key not in Runtime.model_fields},
            rows=[test.labels for test, _ in self.evaluations.values()],
            trainings=[labels for labels, _ in self.trainings.jobs],
            warnings=leaks.check(list(self.assembly.jobs.values())),
            test_flows=[name for name, _ in others],
            worth=[labels for labels, _ in prices],
            swept={
                m.model.name: Swept(family=m.family, values=m.swept) for m in members if m.swept
            },
            given=self.channels.given,
        )
        inputs = {
            "evaluations": [job for _, job in self.evaluations.values()],
            "worth": [job for _, job in prices],
            "trainings": [job for _, job in self.trainings.jobs],
            "data": data,
            "test_flows": [job for _, job in others],
        }
        cost = Cost(cpu_seconds=5 * len(settings.rows))
        self.assembly.add("plots", "report", settings, inputs, cost, {})
