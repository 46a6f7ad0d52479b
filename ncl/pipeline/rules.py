"""All that the Snakefile and its rules call."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ncl
from ncl.config import names
from ncl.config.fields import is_safe_name
from ncl.config.loading import load_config, read_yaml
from ncl.config.schema import Config, merge
from ncl.errors import InputError
from ncl.jobs.job import FROZEN, LOG, MARKER, STAGES, Job
from ncl.pipeline import capacity, memory, resources, slurm, views
from ncl.pipeline.engine import Engine
from ncl.pipeline.experiment import Experiment
from ncl.pipeline.launch import Launch
from ncl.pipeline.terminal import plain_errors

_CONFIG = Path("config/config.yaml")
_PRIORITIES = {"dns": 8, "prior": 6, "posterior": 4, "filter": 2}
Input = Callable[[Any], list[str]]


def _as_typed(engine: Engine, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Also refuses a file from the command line that sets a key twice."""
    typed: dict[str, Any] = {}
    for path in engine.own_config_files():
        with suppress(InputError):
            typed = merge(typed, read_yaml(path))
    for path in engine.config_file_arguments():
        typed = merge(typed, read_yaml(path))
    typed |= {key: text for key, text in engine.config_arguments().items() if is_safe_name(text)}
    # A module may have been given any one section.
    for section in (typed, *(typed.values() if engine.is_module else ())):
        given = names.restore(given, section)
    return given


def _config(engine: Engine, given: Mapping[str, Any]) -> Config:
    """A workflow around ncl may keep settings of its own, and ncl's under the key `ncl`."""
    shipped = engine.folder / _CONFIG
    base = _CONFIG if _CONFIG.exists() and not engine.is_module else shipped
    values = merge(read_yaml(base), _as_typed(engine, given))
    if "ncl" in values and not engine.is_whole_workflow:
        return load_config([shipped], values["ncl"])
    return load_config([], values)


class Pipeline:
    """The main process plans from the config. A cluster job reads only its frozen settings."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.engine = Engine(workflow)
        self.launch: Launch | None = None
        # Jobs must import the very ncl that planned them, installed or not.
        root = Path(ncl.__file__).parents[1]
        if (root / "Snakefile").exists():
            paths = [str(root), os.environ.get("PYTHONPATH")]
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        # What the wildcard `experiment` may be. Other experiments' files are plain inputs.
        self.name = "[^/]+"
        if self.engine.is_main_process:
            with plain_errors():
                self.engine.check_paths()
                experiment = Experiment(_config(self.engine, config))
                self.launch = Launch(experiment, self.engine)
            self.name = re.escape(experiment.config.name)
            self.engine.allow_remote_threads(experiment.config.threads)
            self.engine.before_slurm_run(slurm.notice_every_end)
        else:
            memory.pass_on_slurm_limit()
        for stage in STAGES:
            self.engine.adjust_resources(f"run_{stage}", partial(self._flags_for_slurm, stage))

    def marker(self, stage: str) -> str:
        return MARKER.format(experiment=f"{{experiment,{self.name}}}", stage=stage, job="{job}")

    def frozen(self, stage: str) -> str:
        return FROZEN.replace("{stage}", stage)

    def log(self, stage: str) -> str:
        return LOG.replace("{stage}", stage)

    def _job(self, stage: str, wildcards: Any) -> Job:
        if self.launch:
            return self.launch.by_marker[MARKER.format(stage=stage, **wildcards)]
        return Job.thaw(FROZEN.format(stage=stage, **wildcards))

    def up_to(self, stage: str) -> Input:
        """Every job of this stage and of those before it."""
        jobs = self.launch.experiment.up_to(stage) if self.launch else []
        return lambda _: self._request([job.marker for job in jobs])

    def inputs(self, stage: str, role: str) -> Input:
        """The jobs that serve one role in a job of this stage."""
        return lambda wildcards: self._request(self._job(stage, wildcards).needs.get(role, []))

    def _request(self, markers: list[str]) -> list[str]:
        return self.launch.request(markers) if self.launch else markers

    def made_by(self, stage: str, pattern: str) -> Input:
        """The job whose result belongs at this path."""

        def markers(wildcards: Any) -> list[str]:
            place = pattern.format(**wildcards)
            job = self.launch.by_place.get(place) if self.launch else None
            if not self.launch or not job or job.stage != stage:
                return [f"(no {stage} job of this experiment makes {place})"]
            return self.launch.request_view(place)

        return markers

    def stored(self, wildcards: Any, output: Any) -> list[str]:
        """Where the store has a rule's outputs: as a link's target, or as the files to copy."""
        assert self.launch
        places = list(map(Path, output))
        job = self.launch.by_place[str(places[0])]
        if job.links:
            return [str(views.link_target(place, views.views(job)[place])) for place in places]
        return [str(job.output / place.name) for place in places]

    def priority(self, stage: str) -> Callable[[Any], float]:
        """The quickest data are filtered first, and train on a GPU while the others are filtered.

        An evaluation comes last, since it holds its core until its GPU is quiet.
        """

        def priority(wildcards: Any) -> float:
            seconds = self._job(stage, wildcards).cost.cpu_seconds if stage == "filter" else 0
            return _PRIORITIES[stage] + 1 / (1 + seconds)

        return priority

    def threads(self, stage: str) -> Callable[[Any], int]:
        def threads(wildcards: Any) -> int:
            job, cores = self._job(stage, wildcards), self.engine.local_cores()
            return capacity.cores_for(job, cores) if cores else job.runtime.threads

        return threads

    def resources(self, stage: str) -> dict[str, Callable[..., int]]:
        """Estimates for a scheduler."""
        job = partial(self._job, stage)
        return {
            "gpu": lambda wildcards: int(job(wildcards).wants_gpu),
            "mem_mb": lambda wildcards, attempt: resources.megabytes(job(wildcards), attempt),
            "runtime": lambda wildcards, attempt: resources.minutes(job(wildcards), attempt),
        }

    def _flags_for_slurm(
        self, stage: str, wildcards: Any, stated: dict[str, Any]
    ) -> dict[str, Any]:
        job = self._job(stage, wildcards)
        return resources.one_memory_request(resources.one_gpu_request(job, stated))
