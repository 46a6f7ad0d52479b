"""Runs one frozen job: take its lock, resume or compute, publish, then mark it done."""

import logging
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from ncl.config.parts import parts_in
from ncl.errors import InputError
from ncl.parts.sources import check_unchanged
from ncl.pipeline.job import Job
from ncl.pipeline.views import show
from ncl.stages.context import Context
from ncl.store import locks
from ncl.store.artifact import Artifact
from ncl.store.checkpoint import Checkpoints, Interrupted
from ncl.store.files import write_bytes

log = logging.getLogger("ncl")
Stage: TypeAlias = Callable[[Context[Any]], None]


def main(stage: Stage, frozen: str, log_file: str) -> None:
    job = Job.thaw(frozen)
    plain, terminal = logging.FileHandler(log_file, encoding="utf-8"), logging.StreamHandler()
    plain.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    terminal.setFormatter(logging.Formatter(f"{job.title}: %(message)s"))
    terminal.setLevel(logging.WARNING)
    logging.basicConfig(handlers=[plain, terminal], force=True)
    log.setLevel(logging.INFO)
    try:
        run(stage, job, handle_signals=True)
    except Interrupted:
        log.warning("Stopped. The same command goes on from the last checkpoint.")
    except InputError as error:
        log.error("%s", error)
    except OSError as error:
        log.error(
            "%s. Once that is mended, the same command goes on from the last checkpoint.", error
        )
    except Exception:
        log.exception("The job failed.")
    else:
        write_bytes(Path(job.marker), b"")
        return
    sys.exit(1)


def run(stage: Stage, job: Job, handle_signals: bool = False) -> None:
    path = job.artifact().lock
    lock = locks.acquire(path)
    if lock is None:
        log.warning("Waiting for another process that computes the same result.")
        lock = locks.acquire(path, wait=True)
    assert lock is not None
    with lock:
        artifact = job.artifact()
        if not artifact.is_current():
            artifact.remove_partials(keep_current=True)
            if not artifact.is_sealed():
                _compute(stage, job, artifact, handle_signals)
            artifact.publish()
        artifact.remove_partials()
        show(job)


def _compute(stage: Stage, job: Job, artifact: Artifact, handle_signals: bool) -> None:
    started = time.perf_counter()
    artifact.draft.mkdir(parents=True, exist_ok=True)
    checkpoints = Checkpoints(artifact.partial, job.runtime.checkpoint_seconds)

    def stop(*_: object) -> None:
        if not checkpoints.in_use:
            raise Interrupted
        checkpoints.stop_requested = True

    if handle_signals:
        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
    for part in parts_in(job.settings):
        check_unchanged(part)
    context = Context(job, job.settings, artifact.draft, checkpoints)
    stage(context)
    seconds = round(time.perf_counter() - started, 1)
    artifact.seal({**context.provenance(), "seconds": seconds})
    log.info("Finished in %.1f s.", seconds)
