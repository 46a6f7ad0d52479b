"""What a stage is given, and how it reports progress."""

import logging
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from tqdm import tqdm

from ncl.config.identity import identity
from ncl.errors import InputError
from ncl.jobs.job import Job
from ncl.jobs.settings import Settings
from ncl.store.checkpoint import Checkpoints
from ncl.store.layout import Header, read_header
from ncl.store.outside import read_outside
from ncl.store.provenance import software

log = logging.getLogger(__name__)
_LOG_SECONDS = 10
Stated = TypeVar("Stated", bound=Settings, covariant=True)


@dataclass(frozen=True)
class Context(Generic[Stated]):
    job: Job
    settings: Stated
    output: Path
    checkpoints: Checkpoints
    # The device and the path that ran; filled in by the stage.
    facts: dict[str, Any] = field(default_factory=lambda: {"device": "cpu"})

    def header(self, role: str) -> Header:
        """What the coarse data of a role say about themselves."""
        return read_header(self.job.input_folders(role)[0] / "data.zarr")

    def outside(self, fingerprint: str) -> Path:
        """That store outside `results/`, of those that this job reads."""
        for header in map(read_outside, map(Path, self.job.outside)):
            if header.attributes["fingerprint"] == fingerprint:
                return header.path
        changed = " or ".join(self.job.outside)
        raise InputError(f"{changed} has changed since this run began. Start it again.")

    def provenance(self) -> dict[str, Any]:
        job = self.job
        origin = {
            "stage": job.stage,
            "key": job.key,
            "settings": identity(job.settings),
            "inputs": job.inputs,
        }
        return {**origin, **software(), "threads": job.runtime.threads, **self.facts}


class Progress:
    """A bar with the time left in a terminal, and a plain line in the log now and then.

    Where no bar can be drawn, a long job prints such a line at each quarter.
    """

    def __init__(self, context: Context[Settings], total: float) -> None:
        self.title, self.total = context.job.title, total
        self._bar: tqdm | None = None
        self._done = self._printed = 0.0

    def __call__(self, done: float, note: str = "") -> None:
        # A search may go on past its usual length.
        now, done = time.monotonic(), min(done, self.total)
        self._done = done
        if self._bar is None:
            layout = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
            self._bar = tqdm(
                desc=self.title, total=self.total, initial=done, bar_format=layout,
                disable=None, leave=False, mininterval=0.5,
            )  # fmt: skip
            self._first, self._started, self._logged = done, now, now
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(done - self._bar.n)
        if now - self._logged >= _LOG_SECONDS and done > self._first:
            left = (self.total - done) * (now - self._started) / (done - self._first)
            share = done / self.total
            line = f"{share:.0%}, {tqdm.format_interval(left)} left. {note}".strip()
            log.info("%s", line)
            if self._bar.disable and share >= self._printed + 0.25:
                print(f"{self.title}: {line}", file=sys.stderr, flush=True)
                self._printed = share
            self._logged = now

    def tick(self) -> None:
        self(self._done + 1)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
