"""Keeps an experiment's folder in step with the store, which alone says what is done."""

from collections.abc import Collection, Sequence
from pathlib import Path

import yaml
from pydantic import ValidationError

from ncl.config.identity import identity
from ncl.config.schema import Config
from ncl.errors import InputError
from ncl.jobs.job import FROZEN, LOG, PLAN, RESULTS, STAGES, Entry, Job, key_of
from ncl.pipeline import views
from ncl.pipeline.named_paths import NamedPaths
from ncl.planning.plan import plan
from ncl.store import locks, migrations
from ncl.store.artifact import STORE
from ncl.store.files import write_bytes, write_json
from ncl.store.ledger import Damaged

LOCK = Path(".jobs", "holder")
_LINK_FOLDERS = ("dns", "data", "models", "metrics")


class Experiment:
    def __init__(self, config: Config) -> None:
        self.config, self.folder = config, RESULTS / config.name
        self.jobs = plan(config)
        self.report = self.jobs[-1]
        self.named = NamedPaths(config, self.jobs)
        self.named.check()

    def up_to(self, stage: str) -> list[Job]:
        return [job for job in self.jobs if STAGES.index(job.stage) <= STAGES.index(stage)]

    def current(self) -> list[Job]:
        return [job for job in self.jobs if job.artifact().is_current()]

    def due(self, current: Collection[Job], forced: Collection[str] = ()) -> list[Job]:
        """The jobs to run. One that follows a repair will find whether it has anything to do."""
        kept = {job.address for job in current}
        changing = {job.address for job in self.jobs} - kept | set(forced)
        return [job for job in self.jobs if changing.intersection([job.address, *job.ancestors])]

    def claim(self) -> locks.Lock:
        lock = locks.acquire(self.folder / LOCK)
        if lock is None:
            holder = locks.holder(self.folder / LOCK) or "another process"
            raise InputError(
                f"experiment '{self.config.name}' is already running in this folder, as {holder}. "
                "Wait for that run, or give this one another name. If it was killed on another "
                f"machine, try again in {locks.LEASE_SECONDS:.0f} s."
            )
        return lock

    def open(self, due: Sequence[Job]) -> None:
        """Make the folder describe this config, and freeze the settings of the jobs to run."""
        for job in due:
            job.freeze()
            views.make_room(job)
        for job in self.jobs:
            if (key := key_of(job.stage, identity(job.settings), job.inputs)) != job.key:
                migrations.note_present_key(job.artifact().folder, key)
        entries = [job.model_dump(include={*Entry.model_fields}) for job in self.jobs]
        write_json(self.folder / PLAN, {"jobs": entries, "named": self.named.addresses()}, "plan")
        resolved = yaml.safe_dump(
            self.config.model_dump(), sort_keys=False, default_flow_style=None
        )
        write_bytes(self.folder / "config.yaml", resolved.encode())

    def show(self, current: Sequence[Job]) -> None:
        for job in current:
            views.show(job)
        if len(current) == len(self.jobs):
            self._remove_leftovers()

    def _remove_leftovers(self) -> None:
        """Drop what earlier configs showed here, unless this one reads it. The store keeps all."""
        shown = {place for job in self.jobs for place in views.views(job)}
        for name in _LINK_FOLDERS:
            for path in views.links_under(self.folder / name):
                is_needed = path in shown or self.named.name_for(path)
                if not is_needed and STORE in path.readlink().parts:
                    path.unlink()
                    if not any(path.parent.iterdir()):
                        path.parent.rmdir()
        for path in set(views.report_copies(self.folder)) - shown:
            path.unlink()
        for path in set(views.curve_tables(self.folder)) - {job.curves for job in self.jobs}:
            path.unlink()
        planned = {Path(job.file(FROZEN)) for job in self.jobs}
        frozen = {path for stage in STAGES for path in (self.folder / ".jobs" / stage).glob("*")}
        for path in frozen - planned:
            path.unlink()
            if path.suffix == ".json":
                log = LOG.format(experiment=self.config.name, stage=path.parent.name, job=path.stem)
                Path(log).unlink(missing_ok=True)


def read_plan(folder: Path) -> list[Entry]:
    """The jobs of the config that last ran in an experiment's folder."""
    try:
        jobs = migrations.read_plan(folder / PLAN)["jobs"]
        return [Entry(**{name: job[name] for name in Entry.model_fields}) for job in jobs]
    except (KeyError, TypeError, ValidationError):
        raise Damaged(f"{folder / PLAN} is damaged.") from None


def read_named(folder: Path) -> list[str]:
    """The addresses of other results, which that config names by a path."""
    return list(migrations.read_plan(folder / PLAN)["named"])
