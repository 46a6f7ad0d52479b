"""The jobs of a plan as it grows, and the ones that make its data."""

from collections.abc import Mapping, Sequence
from typing import Any

from ncl.config.parts import Part
from ncl.config.schema import Config, Runtime
from ncl.errors import InputError
from ncl.jobs.job import PLAN, RESULTS, VERSIONS, Cost, Job, key_of
from ncl.jobs.settings import Settings
from ncl.planning import costs
from ncl.planning.cases import Case
from ncl.planning.sources import Imported, Simulated, Source
from ncl.planning.splits import Splits, split_of
from ncl.store.migrations import EarlierKeys

_MOST_JOBS = 30_000


class Assembly:
    def __init__(self, config: Config) -> None:
        self.config, self.splits = config, Splits(config)
        self.jobs: dict[tuple[str, str], Job] = {}
        self.on_device: dict[str, Any] = {
            "precision": config.les.precision,
            "deterministic": config.deterministic,
        }
        self._runtime = Runtime(**config.model_dump(include={*Runtime.model_fields}))
        self._data: dict[tuple[str, str], list[Job]] = {}
        self._earlier = {
            stage: EarlierKeys(stage, version, RESULTS / config.name / PLAN, key_of)
            for stage, version in VERSIONS.items()
        }

    def add(
        self,
        stage: str,
        label: str,
        settings: Settings,
        inputs: Mapping[str, Sequence[Job]],
        cost: Cost,
        links: dict[str, str],
        **outside: Any,
    ) -> Job:
        job = Job.create(
            stage,
            settings,
            inputs,
            self._earlier[stage],
            label=label,
            cost=cost,
            links=links,
            experiment=self.config.name,
            runtime=self._runtime,
            deterministic=self.config.deterministic,
            **outside,
        )
        if self.jobs.setdefault((stage, label), job).key != job.key:
            raise InputError(f"two {stage} jobs would be named {label}. Rename a model or flow.")
        if len(self.jobs) > _MOST_JOBS:
            raise InputError(
                f"this config asks for over {_MOST_JOBS:,} jobs. Use fewer trajectories, grids, "
                "models or seeds, or split it into experiments."
            )
        return job

    def rollouts(self, formulation: str, wall_model: Part | None) -> dict[str, Any]:
        stated = {"formulation": formulation, "substeps": self.config.les.substeps}
        return {**self.on_device, **stated, "wall_model": wall_model}

    def data(self, case: Case, role: str) -> list[Job]:
        """The filter jobs of a case's train, valid or test trajectories."""
        split = split_of(role, case.flow)
        if (case.label, split) not in self._data:
            numbered = enumerate(self.splits.sources.get(split, []))
            jobs = [self._filter(case, source, f"{split}_{index}") for index, source in numbered]
            self._data[case.label, split] = jobs
        return self._data[case.label, split]

    def _filter(self, case: Case, source: Source, name: str) -> Job:
        own = self.splits.own_filters.get(case.filter)
        settings = source.coarsening(case.filter, own, case.shape, case.key)
        inputs, outside = {}, []
        if isinstance(source, Imported):
            outside = [str(source.header.path)]
        else:
            cost, links = costs.dns(source.settings), {f"dns/{name}.zarr": "dns.zarr"}
            start = [source.start] if source.start else []
            dns = self.add("dns", name, source.settings, {}, cost, links, outside=start)
            inputs["dns"] = [dns]
        # The store of an extra filter is on the coarse grid already.
        read = source.shape if settings.store == "dns.zarr" else case.shape
        cost = costs.filtering(read, case.shape, source.snapshots, source.itemsize)
        if isinstance(source, Simulated) and source.shares_files(case.filter, case.shape):
            cost = cost._replace(disk=0)
        label, links = f"{case.label}_{name}", {f"data/{case.label}/{name}.zarr": "data.zarr"}
        return self.add("filter", label, settings, inputs, cost, links, outside=outside)
