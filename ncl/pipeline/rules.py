"""All that the Snakefile and its rules call."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ncl
from ncl.config.loading import load_config, read_yaml
from ncl.errors import InputError
from ncl.pipeline import capacity
from ncl.pipeline.experiment import Experiment
from ncl.pipeline.job import RESULTS, Job

LOCAL_CONFIG = Path("config/config.yaml")
_BASE_MEMORY_MB = 3000
_BASE_MINUTES = 10


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        # Snakemake would wrap any other exception in a traceback.
        sys.exit(f"ncl cannot start:\n{error}")


def marker(stage: str) -> str:
    return f"{RESULTS}/{{experiment}}/.jobs/{stage}/{{job}}.done"


def log_file(stage: str) -> str:
    return f"{RESULTS}/{{experiment}}/logs/{stage}/{{job}}.log"


class Pipeline:
    """The main process plans from the config. A cluster job reads only its frozen settings."""

    def __init__(self, workflow: Any, overrides: Mapping[str, Any]) -> None:
        self.workflow = workflow
        self.experiment: Experiment | None = None
        # Jobs must import the very ncl that planned them, installed or not.
        root = Path(ncl.__file__).parents[1]
        if (root / "Snakefile").exists():
            paths = [str(root), os.environ.get("PYTHONPATH")]
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if not workflow.is_main_process:
            return
        with _plain_errors():
            for path in workflow.overwrite_configfiles or []:
                read_yaml(Path(path))
            base = LOCAL_CONFIG if LOCAL_CONFIG.exists() else Path(workflow.basedir, LOCAL_CONFIG)
            self.experiment = Experiment(load_config([base], overrides))
            if workflow.output_settings.dryrun:
                self.experiment.mark()
            else:
                self.experiment.open()

    def _job(self, stage: str, wildcards: Any) -> Job:
        return self._job_at(Path(marker(stage).format(**wildcards)))

    def _job_at(self, path: Path) -> Job:
        planned = (
            (job for job in self.experiment.jobs if job.marker == path) if self.experiment else ()
        )
        return next(iter(planned), None) or Job.thaw(path)

    def everything(self, wildcards: Any) -> list[str]:
        return [str(self.experiment.jobs[-1].marker)] if self.experiment else []

    def up_to(self, stage: str) -> Callable[[Any], list[str]]:
        def markers(wildcards: Any) -> list[str]:
            # The stage's rule only gathers its jobs, so forcing it has to force theirs.
            forced = self.workflow.dag.forcerules
            if self.workflow.get_rule(stage) in forced:
                forced.add(self.workflow.get_rule(f"run_{stage}"))
            return (
                [str(job.marker) for job in self.experiment.up_to(stage)] if self.experiment else []
            )

        return markers

    def needs(self, stage: str) -> Callable[[Any], list[str]]:
        return lambda wildcards: self._job(stage, wildcards).needs

    def threads(self, stage: str) -> Callable[[Any], int]:
        return lambda wildcards: self._job(stage, wildcards).runtime["threads"]

    def resources(self, stage: str) -> dict[str, Callable[..., int]]:
        """Estimates for a scheduler. Each retry asks for more."""

        def gpu(wildcards: Any) -> int:
            job = self._job(stage, wildcards)
            return int(job.cost.gpu_seconds is not None and job.runtime["device"] != "cpu")

        def mem_mb(wildcards: Any, attempt: int) -> int:
            # Beside a GPU, the host holds little more than a checkpoint.
            share = 0.7 if gpu(wildcards) else 2.5
            needed = _BASE_MEMORY_MB + share * self._job(stage, wildcards).cost.memory / 1e6
            # Slowly, since most retries follow a time limit, and must still fit on a node.
            return int(needed * (3 + attempt) / 4)

        def runtime(wildcards: Any, attempt: int) -> int:
            cost = self._job(stage, wildcards).cost
            seconds = cost.gpu_seconds if gpu(wildcards) else cost.cpu_seconds
            return attempt * (_BASE_MINUTES + math.ceil((seconds or 0) / 60))

        return {"gpu": gpu, "mem_mb": mem_mb, "runtime": runtime}

    def start(self) -> None:
        """Check the jobs that are about to run, then outdate those that the user forced."""
        if self.experiment is None:
            return
        dag, local = self.workflow.dag, self.workflow.local_exec
        due = [
            (self._job_at(Path(j.output[0])), dag.reason(j)) for j in dag.needrun_jobs() if j.output
        ]
        jobs, threads = [job for job, _ in due], self.experiment.config.threads
        with _plain_errors():
            if local and threads > self.workflow.cores:
                raise InputError(
                    f"threads: {threads} is more than --cores. Lower it, or raise that."
                )
            if local:
                capacity.check_memory(jobs)
            capacity.check_disk(jobs)
            capacity.check_with_torch(jobs, local)
        for job, reason in due:
            if reason.forced:
                job.artifact().outdate()

    def finish(self) -> None:
        if self.experiment:
            self.experiment.refresh()
