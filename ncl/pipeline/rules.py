"""All that the Snakefile and its rules call."""

import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ncl
from ncl.config.loading import load_config, read_yaml
from ncl.config.schema import Config, merge
from ncl.pipeline import views
from ncl.pipeline.engine import Engine
from ncl.pipeline.experiment import Experiment
from ncl.pipeline.job import FROZEN, LOG, MARKER, Job
from ncl.pipeline.launch import Launch
from ncl.pipeline.terminal import plain_errors

_CONFIG = Path("config/config.yaml")
_BASE_MEMORY_MB = 3000
_BASE_MINUTES = 10
Input = Callable[[Any], list[str]]


def _config(engine: Engine, given: Mapping[str, Any]) -> Config:
    """A workflow around ncl may keep settings of its own, and ncl's under the key `ncl`."""
    for path in engine.workflow.overwrite_configfiles or []:
        read_yaml(Path(path))
    shipped = engine.folder / _CONFIG
    base = _CONFIG if _CONFIG.exists() and not engine.is_module else shipped
    values = merge(read_yaml(base), given)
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
        if workflow.is_main_process:
            with plain_errors():
                self.engine.check_paths()
                experiment = Experiment(_config(self.engine, config))
                self.launch = Launch(experiment, self.engine)
            self.name = re.escape(experiment.config.name)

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

    def threads(self, stage: str) -> Callable[[Any], int]:
        return lambda wildcards: self._job(stage, wildcards).runtime.threads

    def resources(self, stage: str) -> dict[str, Callable[..., int]]:
        """Estimates for a scheduler. Each retry asks for more."""

        def gpu(wildcards: Any) -> int:
            return int(self._job(stage, wildcards).wants_gpu)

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
