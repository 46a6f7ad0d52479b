"""Keeps an experiment's folder in step with the store, which alone says what is done."""

import os
from pathlib import Path
from typing import IO

import yaml

from ncl.config.schema import Config
from ncl.errors import InputError
from ncl.pipeline.job import RESULTS, STAGES, Job
from ncl.pipeline.plan import plan
from ncl.store import locks
from ncl.store.files import write_bytes, write_json

_LINK_FOLDERS = ("dns", "data", "models", "metrics")


class Experiment:
    def __init__(self, config: Config) -> None:
        self.config, self.folder = config, RESULTS / config.name
        self.jobs = plan(config)
        self._lock: IO[bytes] | None = None

    def up_to(self, stage: str) -> list[Job]:
        return [job for job in self.jobs if STAGES.index(job.stage) <= STAGES.index(stage)]

    def mark(self) -> list[Job]:
        """Give exactly the current jobs a marker, none older than its inputs, and return them."""
        current = []
        for job in self.jobs:
            if not job.artifact().is_current():
                job.marker.unlink(missing_ok=True)
                continue
            current.append(job)
            write_bytes(job.marker, b"")
            times = (os.stat(need).st_mtime_ns for need in job.needs if os.path.exists(need))
            newest = max(times, default=0)
            if job.marker.stat().st_mtime_ns < newest:
                os.utime(job.marker, ns=(newest, newest))
        return current

    def open(self) -> None:
        """Claim the folder until this process ends, and freeze the settings for its jobs."""
        self._lock = locks.acquire(self.folder / ".jobs" / "lock")
        if self._lock is None:
            raise InputError(
                f"experiment '{self.config.name}' is already running in this folder. "
                "Wait for that run, or give this one another name."
            )
        for job in self.jobs:
            job.freeze()
        markers = [job.marker.relative_to(self.folder).as_posix() for job in self.jobs]
        write_json(self.folder / ".jobs" / "plan.json", {"markers": markers})
        resolved = yaml.safe_dump(
            self.config.model_dump(), sort_keys=False, default_flow_style=None
        )
        write_bytes(self.folder / "config.yaml", resolved.encode())
        self.refresh()

    def refresh(self) -> None:
        current = self.mark()
        for job in current:
            job.show()
        if self.jobs[-1] in current:
            self._remove_leftovers()

    def _remove_leftovers(self) -> None:
        """Drop what earlier configs showed here. Their results stay in the store."""
        shown = {place for job in self.jobs for place in job.views()}
        for name in _LINK_FOLDERS:
            for path in _links(self.folder / name):
                if path not in shown:
                    path.unlink()
                    if not any(path.parent.iterdir()):
                        path.parent.rmdir()
        for path in (self.folder / "figures").glob("*.png"):
            if path not in shown and _is_generated(path):
                path.unlink()
        planned = {job.marker.with_suffix("") for job in self.jobs}
        for path in (self.folder / ".jobs").glob("*/*"):
            if path.with_suffix("") not in planned:
                path.unlink()
                (self.folder / "logs" / path.parent.name / f"{path.stem}.log").unlink(
                    missing_ok=True
                )


def _is_generated(figure: Path) -> bool:
    """Tells the report's figures from any that a person has put beside them."""
    with figure.open("rb") as file:
        return b"Software\0ncl" in file.read(256)


def _links(folder: Path) -> list[Path]:
    entries = (Path(top, name) for top, dirs, files in os.walk(folder) for name in dirs + files)
    return [path for path in entries if path.is_symlink()]


def linked_outputs(folder: Path) -> list[Path]:
    """What an experiment's links point to, which may be older than its plan."""
    return [path.resolve() for name in _LINK_FOLDERS for path in _links(folder / name)]
