"""What a stage is given, and how it reports progress."""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ncl.pipeline.job import Job
from ncl.store.checkpoint import Checkpoints
from ncl.store.layout import Header, read_header
from ncl.store.provenance import software

log = logging.getLogger(__name__)
_LOG_SECONDS = 10


@dataclass
class Context:
    job: Job
    output: Path
    checkpoints: Checkpoints
    # The device and the path that ran; filled in by the stage.
    facts: dict[str, Any] = field(default_factory=lambda: {"device": "cpu"})

    @property
    def settings(self) -> dict[str, Any]:
        return self.job.settings

    def header(self, role: str) -> Header:
        """What the coarse data of a role say about themselves."""
        return read_header(self.job.input_folders(role)[0] / "data.zarr")

    def provenance(self) -> dict[str, Any]:
        job = self.job
        identity = {
            "stage": job.stage,
            "key": job.key,
            "settings": job.settings,
            "inputs": job.inputs,
        }
        return {**identity, **software(), "threads": job.runtime["threads"], **self.facts}


class Progress:
    """A bar with the time left in a terminal, and a plain line in the log now and then."""

    def __init__(self, context: Context, total: float) -> None:
        self.title, self.total = f"{context.job.stage} {context.job.label}", total
        self._bar: tqdm | None = None
        self._done = 0.0

    def __call__(self, done: float, note: str = "") -> None:
        now, self._done = time.monotonic(), done
        if self._bar is None:
            layout = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
            self._bar = tqdm(
                desc=self.title, total=self.total, initial=done, bar_format=layout,
                disable=None, leave=False, mininterval=0.5,
            )  # fmt: skip
            self._first, self._started, self._logged = done, now, now
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(min(done, self.total) - self._bar.n)
        if now - self._logged >= _LOG_SECONDS and done > self._first:
            left = (self.total - done) * (now - self._started) / (done - self._first)
            log.info(
                "%.0f%%, %s left. %s", 100 * done / self.total, tqdm.format_interval(left), note
            )
            self._logged = now

    def tick(self) -> None:
        self(self._done + 1)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
