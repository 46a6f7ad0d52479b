"""Expands a config into every job that it asks for, in an order in which they can run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from ncl.config.closures import BUILT_INS, check_boundaries
from ncl.config.identity import identity
from ncl.config.loading import validate
from ncl.config.schema import SPLITS, Config, Model, Runtime, merge
from ncl.config.training import LOSSES, Posterior, Prior, Training
from ncl.errors import InputError
from ncl.parts.describing import describe, describe_closure, describe_named
from ncl.pipeline import costs, sources
from ncl.pipeline.cases import Candidate, Case
from ncl.pipeline.channels import Channels, check_for_profiles
from ncl.pipeline.flows import per_axis
from ncl.pipeline.job import Cost, Job
from ncl.pipeline.pricing import Tested, pricing
from ncl.pipeline.settings import (
    Evaluate,
    FitConstant,
    FitToProfiles,
    Labels,
    Learn,
    PricedLabels,
    Report,
    Settings,
    Shape,
    TestLabels,
    Train,
    TrainOnProfiles,
    TrainPosterior,
    TrainPrior,
)
from ncl.pipeline.sources import Imported, Source
from ncl.pipeline.splits import TRAINING_FLOW, Splits
from ncl.store.layout import shape_label

_MOST_JOBS = 30_000
_GRIDS, _FINER_GRIDS = "les.resolutions", "evaluation.finer_resolutions"


def plan(config: Config) -> list[Job]:
    """Raises `InputError` for settings that do not fit together. The report comes last."""
    return _Planner(config).plan()


def _trained_by(training: Training, key: str) -> dict[str, Any]:
    if training.loss in LOSSES:
        return {"training": training}
    loss = describe(training.loss, None, {}, f"{key}.loss")
    return {"training": training.model_copy(update={"loss": loss.kind}), "own_loss": loss}


def _grids(config: Config, dimension: int) -> tuple[list[Shape], list[Shape]]:
    shapes = [per_axis(grid, dimension, _GRIDS) for grid in config.les.resolutions]
    finer = [per_axis(g, dimension, _FINER_GRIDS) for g in config.evaluation.finer_resolutions]
    for key, listed in ((_GRIDS, shapes), (_FINER_GRIDS, shapes + finer)):
        if len(set(listed)) < len(listed):
            raise InputError(f"{key}: a grid is listed twice. Remove one.")
    return shapes, finer


class _Planner:
    def __init__(self, config: Config) -> None:
        self.config, self.splits = config, Splits(config)
        self.channels = Channels(self.splits)
        self.runtime = Runtime(**config.model_dump(include={*Runtime.model_fields}))
        self.jobs: dict[tuple[str, str], Job] = {}
        self.evaluations: list[tuple[TestLabels, Job]] = []
        self.tested: dict[tuple[Shape, str], list[Tested]] = defaultdict(list)
        self.prices: list[tuple[PricedLabels, Job]] = []
        self.trainings: dict[Labels, Job] = {}
        self.metrics = describe_named(config.evaluation.metrics, "evaluation.metrics")
        self.on_device: dict[str, Any] = {
            "precision": config.les.precision,
            "deterministic": config.deterministic,
        }

    def plan(self) -> list[Job]:
        les, splits = self.config.les, self.splits
        shapes, finer = _grids(self.config, splits.dimension)
        filters = les.filter_names if any(splits.sources.values()) else ["none"]
        cases = [self._case(*pair, splits.sources, _GRIDS) for pair in product(shapes, filters)]
        for case, formulation in product(cases, les.formulations):
            self._evaluate(case, formulation, Candidate(case.labels("none")))
            for index, model in enumerate(self.config.models):
                for candidate in self._candidates(case, formulation, model, f"models[{index}]"):
                    self._evaluate(case, formulation, candidate)
        for shape, kind in product(finer, filters):
            case = self._case(shape, kind, splits.test_flows.values(), _FINER_GRIDS)
            for formulation in les.formulations:
                self._evaluate(case, formulation, Candidate(case.labels("none")))
        if self.config.evaluation.worth and not splits.walls:
            for shape, flow in product(shapes, splits.test_flows):
                self._price(shape, flow)
        self._report(cases)
        return list(self.jobs.values())

    def _add(
        self,
        stage: str,
        label: str,
        settings: Settings,
        inputs: Mapping[str, Sequence[Job]],
        cost: Cost,
        links: dict[str, str],
        outside: str | None = None,
    ) -> Job:
        job = Job.create(
            *(stage, settings, inputs),
            label=label,
            cost=cost,
            links=links,
            outside=outside,
            experiment=self.config.name,
            runtime=self.runtime,
            deterministic=self.config.deterministic,
        )
        if self.jobs.setdefault((stage, label), job).key != job.key:
            raise InputError(f"two {stage} jobs would be named {label}. Rename a model or flow.")
        if len(self.jobs) > _MOST_JOBS:
            raise InputError(
                f"this config asks for over {_MOST_JOBS:,} jobs. Use fewer trajectories, grids, "
                "models or seeds, or split it into experiments."
            )
        return job

    def _case(self, shape: Shape, kind: str, splits: Iterable[str], key: str) -> Case:
        case = Case(shape, kind, {split: [] for split in splits})
        for split, jobs in case.data.items():
            for index, source in enumerate(self.splits.sources[split]):
                jobs.append(self._filter(case, source, f"{split}_{index}", key))
        return case

    def _filter(self, case: Case, source: Source, name: str, key: str) -> Job:
        settings = source.coarsening(
            case.filter, self.splits.own_filters.get(case.filter), case.shape, key
        )
        inputs, outside = {}, None
        if isinstance(source, Imported):
            outside = str(source.header.path)
        else:
            cost, links = costs.dns(source.settings), {f"dns/{name}.zarr": "dns.zarr"}
            inputs["dns"] = [self._add("dns", name, source.settings, {}, cost, links, source.start)]
        cost = costs.filtering(source.shape, case.shape, source.snapshots, source.itemsize)
        links = {f"data/{case.label}/{name}.zarr": "data.zarr"}
        return self._add("filter", f"{case.label}_{name}", settings, inputs, cost, links, outside)

    def _rollouts(self, formulation: str) -> dict[str, Any]:
        return {**self.on_device, "formulation": formulation, "substeps": self.config.les.substeps}

    def _candidates(
        self, case: Case, formulation: str, model: Model, key: str
    ) -> Iterator[Candidate]:
        config, closure = self.config, describe_closure(model, self.splits.dimension, key)
        try:
            check_boundaries(closure, self.splits.walls)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        kind = BUILT_INS[model.closure].training if model.closure in BUILT_INS else "learned"
        prior = validate(Prior, merge(config.prior.model_dump(), model.prior), f"{key}.prior")
        as_it_is = Candidate(case.labels(model.name), recipe=closure)
        # A constant that the config states is meant, so it is not fitted.
        if kind == "fixed" or (kind == "fitted" and "constant" in (model.options or {})):
            yield as_it_is
            return
        common = {"recipe": closure, **self._rollouts(formulation)}
        if kind == "fitted":
            fit = self._fit(case, self.splits.posterior(model, key, "train"), key, common)
            yield self._train(case, case.labels(model.name, "posterior", formulation), fit)
            return
        posterior = self.splits.posterior(model, key)
        for stage, training in (("prior", prior), ("posterior", posterior)):
            if training.noise and training.iterations and self.splits.walls:
                raise InputError(f"{key}.{stage}.noise: it needs a periodic box. Set it to 0.")
        if not prior.iterations and not posterior.iterations:
            yield as_it_is
            return
        if not self.splits.have_targets() and not posterior.iterations:
            raise InputError(f"{key}: the data have no commutator. Raise posterior.iterations.")
        for seed in model.training_seeds or config.training_seeds:
            start = None
            if prior.iterations and self.splits.have_targets():
                first = TrainPrior(
                    recipe=closure,
                    seed=seed,
                    **_trained_by(prior, f"{key}.prior"),
                    **self.on_device,
                )
                candidate = self._train(case, case.labels(model.name, "prior", None, seed), first)
                start = candidate.training
                yield candidate
            if posterior.iterations:
                second = self._second(case, posterior, key, {**common, "seed": seed})
                labels = case.labels(model.name, "posterior", formulation, seed)
                yield self._train(case, labels, second, start)

    def _fit(self, case: Case, training: Posterior, key: str, common: dict[str, Any]) -> Train:
        if training.statistics:
            target = self.channels.target(training, case.shape, key, "train")
            return FitToProfiles(target=target, **common)
        return FitConstant(fit=self.splits.scan(training), **common)

    def _second(self, case: Case, training: Posterior, key: str, common: dict[str, Any]) -> Train:
        if training.statistics:
            check_for_profiles(training, key)
            target = self.channels.target(training, case.shape, key, "valid")
            return TrainOnProfiles(training=training, target=target, **common)
        return TrainPosterior(**_trained_by(training, f"{key}.posterior"), **common)

    def _train(
        self, case: Case, labels: Labels, settings: Train, start: Job | None = None
    ) -> Candidate:
        splits = ["train", "valid"] if isinstance(settings, Learn) else ["train"]
        inputs = {split: case.data[split] for split in splits} | {"model": [start] if start else []}
        name, cost = case.name(labels), costs.training(settings, case.shape)
        job = self._add(labels.stage, name, settings, inputs, cost, {f"models/{name}": "."})
        self.trainings[labels] = job
        return Candidate(labels, job)

    def _forecasts(self, flow: str, split: str) -> dict[str, Any]:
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
        }

    def _evaluate(self, case: Case, formulation: str, candidate: Candidate) -> None:
        for flow, split in self.splits.test_flows.items():
            settings = Evaluate(
                recipe=candidate.recipe,
                runs=self.channels.test_runs(split, case.shape),
                given=self.channels.given.get(flow, {}),
                **self._forecasts(flow, split),
                **self._rollouts(formulation),
            )
            inputs = {"test": case.data[split], "model": [j for j in [candidate.training] if j]}
            intervals = self.splits.intervals(split) if case.data[split] else 0
            size = (case.shape, len(case.data[split]), intervals)
            name = case.evaluation_name(candidate.labels, formulation, flow)
            links = {f"metrics/{name}.json": "metrics.json"}
            job = self._add(
                "evaluate", name, settings, inputs, costs.evaluation(settings, *size), links
            )
            labels = {**dict(candidate.labels), "formulation": formulation, "test_flow": flow}
            self.evaluations.append((TestLabels(**labels), job))
            self.tested[case.shape, flow].append(
                Tested(TestLabels(**labels), case, formulation, candidate)
            )

    def _price(self, shape: Shape, flow: str) -> None:
        tested, split = self.tested[shape, flow], self.splits.test_flows[flow]
        names = (("dns", f"{split}_{index}") for index in range(len(self.splits.sources[split])))
        dns = [self.jobs[name] for name in names if name in self.jobs]
        settings, inputs, outside = pricing(tested, self.splits, dns, self.on_device)
        label = shape_label(shape) + ("" if flow == TRAINING_FLOW else f"_on_{flow}")
        job = self._add(
            "worth", label, settings, inputs, costs.pricing(settings, shape), {}, outside
        )
        rows = [entry.labels for entry in tested if entry.has_closure]
        resolution = tested[0].labels.resolution
        self.prices.append((PricedLabels(resolution=resolution, test_flow=flow, rows=rows), job))

    def _report(self, cases: list[Case]) -> None:
        stated, data = identity(self.config), cases[0].data
        others = [
            (n, job) for n, s in self.splits.test_flows.items() if s != "test" for job in data[s]
        ]
        settings = Report(
            config={key: value for key, value in stated.items() if key not in Runtime.model_fields},
            rows=[labels for labels, _ in self.evaluations],
            trainings=list(self.trainings),
            warnings=sources.leaks(self.splits.sources),
            test_flows=[name for name, _ in others],
            worth=[labels for labels, _ in self.prices],
            given=self.channels.given,
        )
        inputs = {
            "evaluations": [job for _, job in self.evaluations],
            "worth": [job for _, job in self.prices],
            "trainings": list(self.trainings.values()),
            "data": [job for case in cases for split in SPLITS for job in case.data[split]],
        }
        if others:
            inputs["test_flows"] = [job for _, job in others]
        self._add("plots", "report", settings, inputs, Cost(cpu_seconds=5 * len(settings.rows)), {})
