"""One unit of work, with everything that it needs to run frozen in a file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ncl.store.artifact import STORE, Artifact
from ncl.store.files import digest, read_json, replacing, write_bytes, write_json

RESULTS = Path("results")
# Raise a stage's version when its results change for the same settings.
VERSIONS = {"dns": 1, "filter": 1, "prior": 1, "posterior": 1, "evaluate": 2, "plots": 1}
STAGES = tuple(VERSIONS)


@dataclass(frozen=True)
class Cost:
    """Rough needs, in bytes and seconds. Memory is a lower bound."""

    memory: float = 0
    disk: float = 0
    cpu_seconds: float = 0
    gpu_seconds: float | None = None


@dataclass
class Job:
    """`settings` and `inputs` decide the result, and nothing else is hashed into the key."""

    experiment: str
    stage: str
    label: str
    key: str
    settings: dict[str, Any]
    inputs: dict[str, list[str]]
    ancestors: list[str]
    needs: list[str]
    cost: Cost
    runtime: dict[str, Any]
    # Outside files, which the settings identify by their content.
    paths: dict[str, str] = field(default_factory=dict)
    # Where parts of the output appear in the experiment's folder.
    links: dict[str, str] = field(default_factory=dict)

    @classmethod
    def create(
        cls,
        stage: str,
        settings: dict[str, Any],
        inputs: Mapping[str, Sequence["Job"]],
        **details: Any,
    ) -> "Job":
        addresses = {role: [job.address for job in jobs] for role, jobs in inputs.items()}
        upstream = [job for jobs in inputs.values() for job in jobs]
        return cls(
            stage=stage,
            key=digest([stage, VERSIONS[stage], settings, addresses]),
            settings=settings,
            inputs=addresses,
            ancestors=sorted({name for job in upstream for name in (job.address, *job.ancestors)}),
            needs=sorted({job.marker.as_posix() for job in upstream}),
            **details,
        )

    @classmethod
    def thaw(cls, marker: Path) -> "Job":
        values = read_json(marker.with_suffix(".json"))
        return cls(**{**values, "cost": Cost(**values["cost"])})

    def freeze(self) -> None:
        write_json(self.marker.with_suffix(".json"), asdict(self))

    @property
    def address(self) -> str:
        return f"{self.stage}/{self.key}"

    @property
    def marker(self) -> Path:
        """The only file that Snakemake knows as this job's output, and so may delete."""
        return RESULTS / self.experiment / ".jobs" / self.stage / f"{self.label}-{self.key}.done"

    def artifact(self) -> Artifact:
        return Artifact(RESULTS, self.address, self.ancestors)

    def input_folders(self, role: str) -> list[Path]:
        return [RESULTS / STORE / address / "output" for address in self.inputs.get(role, [])]

    def views(self) -> dict[Path, Path]:
        """Each place in the experiment's folder, and what it shows."""
        output, folder = RESULTS / STORE / self.address / "output", RESULTS / self.experiment
        if self.stage == "plots":
            files = (p for p in output.rglob("*") if p.is_file() and p.name != "record.json")
            return {folder / path.relative_to(output): path for path in files}
        return {folder / place: output / part for place, part in self.links.items()}

    def show(self) -> None:
        for place, source in self.views().items():
            target = Path(os.path.relpath(source, place.parent))
            if self.stage == "plots":
                # Copies, since people mail these files and open them in spreadsheets.
                write_bytes(place, source.read_bytes())
            elif place.is_symlink() or not place.exists():
                if not place.is_symlink() or place.readlink() != target:
                    with replacing(place) as draft:
                        draft.symlink_to(target)
            else:
                _set_aside(place)
                place.symlink_to(target)


def _set_aside(place: Path) -> None:
    """A copy that followed links has left a real folder here; it may be all that someone has."""
    names = (place.with_name(f"{place.name}.copy{number}") for number in range(1, 10_000))
    place.rename(next(name for name in names if not name.exists()))
