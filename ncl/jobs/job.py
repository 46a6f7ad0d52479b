"""One unit of work, with everything that it needs to run frozen in a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from ncl.config.fields import Record
from ncl.config.identity import identity
from ncl.config.parts import Part, Recipe, parts_in
from ncl.config.schema import Runtime
from ncl.jobs.settings import Settings
from ncl.jobs.training import FitConstant, Learn
from ncl.parts.code_digest import with_code_digests
from ncl.parts.data_files import as_path, files_of
from ncl.parts.sources import modules_on_path
from ncl.store import RESULTS
from ncl.store.artifact import STORE, Artifact
from ncl.store.files import digest, read_json, write_json
from ncl.store.ledger import Damaged
from ncl.store.migrations import EarlierKeys, key_of_whole_fit

# Snakemake deletes and recreates what it knows as a job's output, so that is only a marker.
# The markers mirror the store, and are made afresh whenever the workflow is read.
MARKER = ".snakemake/ncl/{experiment}/{stage}/{job}.done"
FROZEN = "results/{experiment}/.jobs/{stage}/{job}.json"
PLAN = Path(".jobs", "plan.json")
LOG = "results/{experiment}/logs/{stage}/{job}.log"
CURVES = "results/{experiment}/logs/{training}.csv"
# Raise a stage's version when its results change for the same settings.
VERSIONS = {
    "dns": 1,
    "filter": 1,
    "prior": 1,
    "posterior": 1,
    "evaluate": 8,
    "worth": 10,
    "plots": 8,
}
STAGES = tuple(VERSIONS)


def key_of(stage: str, settings: Any, inputs: Mapping[str, Sequence[str]]) -> str:
    """`settings` are given as JSON, and `inputs` by their addresses."""
    return digest([stage, VERSIONS[stage], with_code_digests(settings), inputs])


def _files_read_by(part: Part) -> list[Path]:
    data = (
        path for name in part.files for path in (as_path(name), *files_of(as_path(name)).values())
    )
    return [*filter(Path.exists, data), *modules_on_path(part)]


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
    # Outside stores, which the settings identify by their fingerprints.
    outside: tuple[str, ...] = ()
    # Likewise, an outside weights file.
    weights: str | None = None
    # The parts of this job and of those before it that read code or data where these lie.
    unfrozen: tuple[Part, ...] = ()
    # Where parts of the output appear in the experiment's folder.
    links: dict[str, str]

    @classmethod
    def create(
        cls,
        stage: str,
        settings: Settings,
        inputs: Mapping[str, Sequence["Job"]],
        earlier: EarlierKeys,
        **details: Any,
    ) -> Self:
        addresses = {role: [job.address for job in jobs] for role, jobs in inputs.items()}
        upstream = [job for jobs in inputs.values() for job in jobs]
        stated = identity(settings)
        key = key_of(stage, stated, addresses)
        own = [part.part if isinstance(part, Recipe) else part for part in parts_in(settings)]
        if any(part.sources for part in own):
            files = [path for part in own for path in _files_read_by(part)]
            key = earlier.find(key, stated, addresses, files)
        if isinstance(settings, FitConstant):
            key = key_of_whole_fit(key)
        parts = [*own, *(part for job in upstream for part in job.unfrozen)]
        return cls(
            stage=stage,
            key=key,
            unfrozen=tuple({repr(part): part for part in parts if not part.is_frozen}.values()),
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
    def curves(self) -> Path | None:
        """Where a training shows its curves."""
        if not isinstance(self.settings, Learn):
            return None
        return Path(CURVES.format(experiment=self.experiment, training=self.label))

    @property
    def wants_gpu(self) -> bool:
        return self.cost.gpu_seconds is not None and self.runtime.device != "cpu"

    def input_folders(self, role: str) -> list[Path]:
        return [RESULTS / STORE / address / "output" for address in self.inputs.get(role, [])]
