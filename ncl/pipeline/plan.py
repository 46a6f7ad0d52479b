"""Every job that a config asks for, in an order in which they can run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from ncl.config.closures import BUILT_INS
from ncl.config.identity import identity
from ncl.config.loading import validate
from ncl.config.schema import SPLITS, Config, Dns, Flow, Model, Runtime, merge
from ncl.config.training import Posterior, Prior
from ncl.errors import InputError
from ncl.pipeline import costs, sources
from ncl.pipeline.job import Cost, Job
from ncl.pipeline.recipes import recipe
from ncl.pipeline.sources import Source, per_axis, whole_intervals
from ncl.store.layout import shape_label

TRAINING_FLOW = "training"
Shape = tuple[int, ...]


@dataclass(frozen=True)
class _Case:
    """One coarse grid and filter, with its filter jobs by split or test flow."""

    shape: Shape
    filter: str
    data: dict[str, list[Job]]

    @property
    def label(self) -> str:
        return f"{shape_label(self.shape)}_{self.filter}"


@dataclass(frozen=True)
class _Candidate:
    """A closure to evaluate. Without a training job, its recipe is all there is to it."""

    model: str = "none"
    stage: str = "none"
    seed: int | None = None
    training: Job | None = None
    recipe: dict[str, Any] | None = None


def plan(config: Config) -> list[Job]:
    """Raises `InputError` for settings that do not fit together."""
    return _Planner(config).plan()


class _Planner:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.runtime = config.model_dump(include={*Runtime.model_fields, "deterministic"})
        self.jobs: dict[tuple[str, str], Job] = {}
        self.rows: list[dict[str, Any]] = []
        self.evaluations: list[Job] = []
        self.trainings: list[tuple[dict[str, Any], Job]] = []
        self.sources = {split: self._split_sources(split) for split in SPLITS}
        if config.data:
            sources.check_same_flow([s for split in self.sources.values() for s in split])
        self.dimension = len(self.sources["test"][0].shape)
        self.test_flows = {TRAINING_FLOW: "test"}
        self._add_test_flows()

    def _split_sources(self, split: str) -> list[Source]:
        config = self.config
        if config.data is None:
            return sources.simulated(config.flow, config.dns, config.seed, split)
        entries = enumerate(getattr(config.data, split))
        return [sources.imported(entry, f"data.{split}[{index}]") for index, entry in entries]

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
            self.test_flows[other.name] = f"test_{other.name}"
            self.sources[f"test_{other.name}"] = sources.simulated(flow, dns, config.seed, "test")

    def _add(
        self,
        stage: str,
        label: str,
        settings: dict[str, Any],
        inputs: Mapping[str, Sequence[Job]],
        cost: Cost,
        **details: Any,
    ) -> Job:
        details.update(experiment=self.config.name, label=label, cost=cost, runtime=self.runtime)
        job = Job.create(stage, settings, inputs, **details)
        if self.jobs.setdefault((stage, label), job).key != job.key:
            raise InputError(f"two {stage} jobs would be named {label}. Rename a model or flow.")
        return job

    def plan(self) -> list[Job]:
        les, finer_key = self.config.les, "evaluation.finer_resolutions"
        shapes = [per_axis(grid, self.dimension, "les.resolutions") for grid in les.resolutions]
        finer = [
            per_axis(g, self.dimension, finer_key) for g in self.config.evaluation.finer_resolutions
        ]
        for key, listed in (("les.resolutions", shapes), (finer_key, shapes + finer)):
            if len(set(listed)) < len(listed):
                raise InputError(f"{key}: a grid is listed twice. Remove one.")
        cases = [
            self._case(*pair, self.sources, "les.resolutions")
            for pair in product(shapes, les.filters)
        ]
        for case, formulation in product(cases, les.formulations):
            self._evaluate(case, formulation, _Candidate())
            for index, model in enumerate(self.config.models):
                for candidate in self._candidates(case, formulation, model, f"models[{index}]"):
                    self._evaluate(case, formulation, candidate)
        for shape, kind in product(finer, les.filters):
            case = self._case(shape, kind, self.test_flows.values(), finer_key)
            for formulation in les.formulations:
                self._evaluate(case, formulation, _Candidate())
        self._report(cases)
        return list(self.jobs.values())

    def _case(self, shape: Shape, kind: str, splits: Iterable[str], key: str) -> _Case:
        case = _Case(shape, kind, {split: [] for split in splits})
        for split, jobs in case.data.items():
            for index, source in enumerate(self.sources[split]):
                jobs.append(self._filter(case, source, f"{split}_{index}", key))
        return case

    def _filter(self, case: _Case, source: Source, name: str, key: str) -> Job:
        physics = (
            identity(source.imported.physics) if source.imported else source.settings["physics"]
        )
        settings = {
            "filter": case.filter,
            "physics": {**physics, "shape": list(case.shape)},
            "store": source.store_for(case.filter, case.shape, key),
        }
        inputs: dict[str, list[Job]] = {}
        if not source.imported:
            cost, links = costs.dns(source.settings), {f"dns/{name}.zarr": "dns.zarr"}
            dns = self._add("dns", name, source.settings, {}, cost, links=links, paths=source.paths)
            inputs["dns"] = [dns]
        return self._add(
            "filter",
            f"{case.label}_{name}",
            {**settings, **source.settings} if source.imported else settings,
            inputs,
            costs.filtering(source.shape, case.shape, source.snapshots, source.itemsize),
            links={f"data/{case.label}/{name}.zarr": "data.zarr"},
            paths=source.paths,
        )

    def _needed(self, split: str) -> list[Source]:
        if not self.sources[split]:
            key = f"data.{split}" if self.config.data else f"dns.trajectories.{split}"
            raise InputError(f"{key}: the models need at least one such trajectory.")
        return self.sources[split]

    def _intervals(self, split: str) -> int:
        return min(source.snapshots for source in self._needed(split)) - 1

    def _posterior_settings(self, model: Model, key: str, validated_on: str) -> Posterior:
        values = merge(self.config.posterior.model_dump(), model.posterior)
        training = validate(Posterior, values, f"{key}.posterior")
        spans = {
            "unroll": (training.unroll * training.max_stride, "train"),
            "validation_unroll": (training.validation_unroll or 0, validated_on),
        }
        for name, (span, split) in spans.items():
            if training.iterations and span > self._intervals(split):
                raise InputError(
                    f"posterior.{name}: a window of model '{model.name}' spans {span} intervals, "
                    f"but the {split} data hold {self._intervals(split)}. "
                    "Shorten the window or lengthen the data."
                )
        training.substeps = training.substeps or self.config.les.substeps
        if training.iterations and not training.validation_unroll:
            training.validation_unroll = min(5 * training.unroll, self._intervals(validated_on))
        return training

    def _candidates(
        self, case: _Case, formulation: str, model: Model, key: str
    ) -> Iterator[_Candidate]:
        config, closure = self.config, recipe(model, self.dimension, key)
        kind = BUILT_INS[model.closure].kind if model.closure in BUILT_INS else "learned"
        common = {"recipe": closure, **config.model_dump(include={"deterministic"})}
        common["precision"] = config.les.precision
        prior = validate(Prior, merge(config.prior.model_dump(), model.prior), f"{key}.prior")
        # A constant that the config states is meant, so it is not fitted.
        if kind == "fixed" or (kind == "fitted" and "constant" in (model.options or {})):
            yield _Candidate(model.name, recipe=closure)
            return
        posterior = self._posterior_settings(model, key, "train" if kind == "fitted" else "valid")
        rollouts = {**common, "formulation": formulation, "substeps": config.les.substeps}
        if kind == "fitted":
            windows = posterior.validation_windows
            unroll = posterior.validation_unroll or min(
                5 * posterior.unroll, self._intervals("train")
            )
            settings = {**rollouts, "fit": {"windows": windows, "unroll": unroll}}
            cost = costs.network(case.shape, windows, 10 * unroll * config.les.substeps, 20)
            yield self._train(model, "posterior", case, settings, cost, ["train"])
            return

        if not prior.iterations and not posterior.iterations:
            yield _Candidate(model.name, recipe=closure)
            return
        has_target = all(s.has_target for s in (*self._needed("train"), *self._needed("valid")))
        if not posterior.iterations and not has_target:
            raise InputError(f"{key}: the data have no commutator. Raise posterior.iterations.")
        for seed in model.training_seeds or config.training_seeds:
            start = None
            if prior.iterations and has_target:
                settings = {**common, "seed": seed, "training": prior.model_dump()}
                fields = costs.activations(closure, self.dimension)
                cost = costs.network(case.shape, prior.batch_size, prior.iterations, fields)
                candidate = self._train(model, "prior", case, settings, cost, ["train", "valid"])
                start = candidate.training
                yield candidate
            if posterior.iterations:
                settings = {**rollouts, "seed": seed, "training": posterior.model_dump()}
                cost = costs.posterior(closure, case.shape, posterior)
                yield self._train(
                    model, "posterior", case, settings, cost, ["train", "valid"], start
                )

    def _train(
        self,
        model: Model,
        stage: str,
        case: _Case,
        settings: dict[str, Any],
        cost: Cost,
        splits: list[str],
        start: Job | None = None,
    ) -> _Candidate:
        seed, formulation = settings.get("seed"), settings.get("formulation")
        parts = [
            model.name,
            stage,
            case.label,
            formulation,
            None if seed is None else f"seed{seed}",
        ]
        label = "_".join(filter(None, parts))
        is_new = (stage, label) not in self.jobs
        inputs = {split: case.data[split] for split in splits} | {"model": [start] if start else []}
        job = self._add(stage, label, settings, inputs, cost, links={f"models/{label}": "."})
        candidate = _Candidate(model.name, stage, seed, job)
        if is_new:
            self.trainings.append((_describe(case, formulation, candidate), job))
        return candidate

    def _evaluate(self, case: _Case, formulation: str, candidate: _Candidate) -> None:
        config = self.config
        for flow, split in self.test_flows.items():
            interval = max(source.interval for source in self.sources[split])
            horizon = whole_intervals(config.evaluation.horizon, interval)
            if not 1 <= horizon <= self._intervals(split):
                raise InputError(
                    f"evaluation.horizon: {config.evaluation.horizon:g} does not fit the {split} "
                    f"data. Use from {interval:g} to {self._intervals(split) * interval:g}, "
                    "or lengthen the data."
                )
            settings = {
                "recipe": candidate.recipe,
                "formulation": formulation,
                "horizon": horizon,
                "windows": config.evaluation.windows,
                "deterministic": config.deterministic,
                **config.les.model_dump(include={"substeps", "precision"}),
            }
            inputs = {"test": case.data[split], "model": [j for j in [candidate.training] if j]}
            steps = config.evaluation.windows * horizon + self._intervals(split)
            cost = costs.network(case.shape, len(case.data[split]), steps * config.les.substeps, 50)
            trained = candidate.training
            name = trained.label if trained else f"{candidate.model}_{case.label}"
            name += "" if candidate.stage == "posterior" else f"_{formulation}"
            label = name if flow == TRAINING_FLOW else f"{name}_on_{flow}"
            links = {f"metrics/{label}.json": "metrics.json"}
            self.evaluations.append(
                self._add("evaluate", label, settings, inputs, cost, links=links)
            )
            self.rows.append({**_describe(case, formulation, candidate), "test_flow": flow})

    def _report(self, cases: list[_Case]) -> None:
        settings = {
            "config": self.config.model_dump(exclude=set(Runtime.model_fields)),
            "rows": self.rows,
            "trainings": [description for description, _ in self.trainings],
            "warnings": sources.leaks(self.sources),
        }
        inputs = {
            "evaluations": self.evaluations,
            "trainings": [job for _, job in self.trainings],
            "data": [job for case in cases for split in SPLITS for job in case.data[split]],
        }
        self._add("plots", "report", settings, inputs, Cost(cpu_seconds=5 * len(self.rows)))


def _describe(case: _Case, formulation: str | None, candidate: _Candidate) -> dict[str, Any]:
    square = len(set(case.shape)) == 1
    return {
        "model": candidate.model,
        "stage": candidate.stage,
        "resolution": str(case.shape[0]) if square else shape_label(case.shape),
        "filter": case.filter,
        "formulation": formulation,
        "seed": candidate.seed,
    }
