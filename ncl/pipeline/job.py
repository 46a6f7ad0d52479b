"""One unit of work, with everything that it needs to run frozen in a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from ncl.config.fields import Record
from ncl.config.identity import identity
from ncl.config.schema import Runtime
from ncl.pipeline.settings import Settings
from ncl.store.artifact import STORE, Artifact
from ncl.store.files import digest, read_json, write_json
from ncl.store.ledger import Damaged

RESULTS = Path("results")
# Snakemake deletes and recreates what it knows as a job's output, so that is only a marker.
# The markers mirror the store, and are made afresh whenever the workflow is read.
MARKER = ".snakemake/ncl/{experiment}/{stage}/{job}.done"
FROZEN = "results/{experiment}/.jobs/{stage}/{job}.json"
LOG = "results/{experiment}/logs/{stage}/{job}.log"
# Raise a stage's version when its results change for the same settings.
VERSIONS = {
    "dns": 1,
    "filter": 1,
    "prior": 1,
    "posterior": 1,
    "evaluate": 4,
    "worth": 4,
    "plots": 4,
}
STAGES = tuple(VERSIONS)


class Cost(NamedTuple):
    """Rough needs, in bytes and seconds. Memory is a lower bound."""

    memory: float = 0
    disk: float = 0
    cpu_seconds: float = 0
    gpu_seconds: float | None = None


class Entry(Record):
    """A job as a plan lists it: enough to name it, and to find its result."""

    stage: str
    label: str
    key: str
    ancestors: list[str]

    @property
    def title(self) -> str:
        return f"{self.stage} {self.label}"

    @property
    def address(self) -> str:
        return f"{self.stage}/{self.key}"

    @property
    def output(self) -> Path:
        return RESULTS / STORE / self.address / "output"

    def artifact(self) -> Artifact:
        return Artifact(RESULTS, self.address, self.ancestors)


class Job(Entry):
    """`settings` and `inputs` decide the result, and nothing else is hashed into the key."""

    experiment: str
    settings: Settings
    # The jobs before it, by role: their addresses in the store, and their markers.
    inputs: dict[str, list[str]]
    needs: dict[str, list[str]]
    cost: Cost
    runtime: Runtime
    deterministic: bool
    # An outside store, which the settings identify by its fingerprint.
    outside: str | None = None
    # Likewise, an outside weights file.
    weights: str | None = None
    # Where parts of the output appear in the experiment's folder.
    links: dict[str, str]

    @classmethod
    def create(
        cls, stage: str, settings: Settings, inputs: Mapping[str, Sequence["Job"]], **details: Any
    ) -> Self:
        addresses = {role: [job.address for job in jobs] for role, jobs in inputs.items()}
        upstream = [job for jobs in inputs.values() for job in jobs]
        return cls(
            stage=stage,
            key=digest([stage, VERSIONS[stage], identity(settings), addresses]),
            settings=settings,
            inputs=addresses,
            ancestors=sorted({name for job in upstream for name in (job.address, *job.ancestors)}),
            needs={role: [job.marker for job in jobs] for role, jobs in inputs.items()},
            **details,
        )

    @classmethod
    def thaw(cls, path: str) -> Self:
        try:
            return cls.model_validate(read_json(Path(path), "plan"))
        except ValidationError:
            raise Damaged(f"{path} is damaged, or from another version of ncl.") from None

    def freeze(self) -> str:
        write_json(Path(self.file(FROZEN)), identity(self), "plan")
        return self.file(FROZEN)

    def file(self, pattern: str) -> str:
        name = f"{self.label}-{self.key}"
        return pattern.format(experiment=self.experiment, stage=self.stage, job=name)

    @property
    def marker(self) -> str:
        return self.file(MARKER)

    @property
    def wants_gpu(self) -> bool:
        return self.cost.gpu_seconds is not None and self.runtime.device != "cpu"

    def input_folders(self, role: str) -> list[Path]:
        return [RESULTS / STORE / address / "output" for address in self.inputs.get(role, [])]
