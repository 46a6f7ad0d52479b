"""Runs one frozen job: take its lock, resume or compute, publish, then mark it done."""

import gc
import logging
import shutil
import signal
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

from ncl.errors import InputError
from ncl.jobs.job import RESULTS, Job
from ncl.parts.data_files import check_files
from ncl.parts.sources import check_unchanged
from ncl.pipeline.views import show
from ncl.runtime.context import Context
from ncl.store import locks
from ncl.store.artifact import Artifact
from ncl.store.checkpoint import Checkpoints, Interrupted
from ncl.store.files import write_bytes
from ncl.store.ledger import Damaged, keeping_ledger
from ncl.store.outside import read_outside

log = logging.getLogger("ncl")
Stage: TypeAlias = Callable[[Context[Any]], None]


def load(name: str) -> Stage:
    """Imports a stage, and hides its libraries from the garbage collector.

    They live as long as the job, and searching them takes a third of its start and exit.
    """
    gc.disable()
    stage: Stage = import_module(f"ncl.stages.{name}").run
    gc.freeze()
    gc.enable()
    return stage


def main(stage: Stage, frozen: str, log_file: str) -> None:
    try:
        job = Job.thaw(frozen)
        plain, terminal = logging.FileHandler(log_file, encoding="utf-8"), logging.StreamHandler()
    except (InputError, OSError) as error:
        sys.exit(f"{error} Run the same command again.")
    # On a full disk each line for the log would print a traceback, and bury the cause.
    logging.raiseExceptions = False
    plain.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    terminal.setFormatter(logging.Formatter(f"{job.title}: %(message)s"))
    terminal.setLevel(logging.WARNING)
    logging.basicConfig(handlers=[plain, terminal], force=True)
    log.setLevel(logging.INFO)
    try:
        run(stage, job, handle_signals=True)
        write_bytes(Path(job.marker), b"")
    except Interrupted:
        log.warning("Stopped. The same command goes on from its last checkpoint, if it has one.")
    except InputError as error:
        log.error("%s", error)
    except OSError as error:
        log.error(
            "%s. Once that is mended, the same command goes on from the last checkpoint.", error
        )
    except Exception:
        log.exception("The job failed.")
    else:
        return
    sys.exit(1)


def run(stage: Stage, job: Job, handle_signals: bool = False) -> None:
    path = job.artifact().lock
    lock = locks.acquire(path)
    if lock is None:
        holder = locks.holder(path) or "another process"
        log.warning("Waiting for %s, which computes the same result.", holder)
        lock = locks.wait_for(path)
    with lock:
        artifact = job.artifact()
        if not artifact.is_current():
            artifact.remove_partials(keep_current=True)
            guard = _guard(job, lock)
            try:
                _produce(stage, job, artifact, guard, handle_signals)
            except Damaged as error:
                guard()
                log.warning("%s The job starts afresh.", error)
                artifact.remove_partials()
                _produce(stage, job, artifact, guard, handle_signals)
        artifact.remove_partials()
        show(job)


def _guard(job: Job, lock: locks.Lock) -> Callable[[], None]:
    """A check that the job still has its lock, and the inputs that it began with."""

    def fingerprint(path: str) -> str:
        return str(read_outside(Path(path)).attributes["fingerprint"])

    inputs = [Artifact(RESULTS, address) for role in job.inputs.values() for address in role]
    outside = {path: fingerprint(path) for path in job.outside}

    def guard() -> None:
        lock.check()
        try:
            for artifact in inputs:
                artifact.check()
        except Damaged as error:
            raise InputError(f"{error} The same command makes that input again.") from None
        for path, first in outside.items():
            if fingerprint(path) != first:
                raise InputError(f"{path} has changed since this run began. Start it again.")
        for part in job.unfrozen:
            check_files(part)

    return guard


def _produce(
    stage: Stage, job: Job, artifact: Artifact, guard: Callable[[], None], handle_signals: bool
) -> None:
    if not artifact.is_sealed():
        guard()
        _compute(stage, job, artifact, guard, handle_signals)
    guard()
    artifact.publish()


def _compute(
    stage: Stage, job: Job, artifact: Artifact, guard: Callable[[], None], handle_signals: bool
) -> None:
    started = time.perf_counter()
    for part in job.unfrozen:
        check_unchanged(part)
    with keeping_ledger(artifact.draft) as ledger:
        checkpoints = Checkpoints(artifact.partial, job.runtime.checkpoint_seconds, ledger, guard)
        if artifact.draft.exists() and not checkpoints.exist():
            shutil.rmtree(artifact.draft)
        artifact.draft.mkdir(parents=True, exist_ok=True)
        if handle_signals:
            _stop_at_next(checkpoints)
        context = Context(job, job.settings, artifact.draft, checkpoints)
        try:
            stage(context)
        except Exception:
            # Damage shows as any error at all, so look for it before that one is blamed.
            guard()
            ledger.check(dict(ledger.entries))
            raise
    guard()
    seconds = round(time.perf_counter() - started, 1)
    artifact.seal({**context.provenance(), "seconds": seconds}, ledger)
    log.info("Finished in %.1f s.", seconds)


def _stop_at_next(checkpoints: Checkpoints) -> None:
    def stop(*_: object) -> None:
        if not checkpoints.in_use:
            raise Interrupted
        checkpoints.stop_requested = True

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
