"""Every use of Snakemake's internals, for what a Snakefile has no words for.

Those of its Slurm executor are in `slurm.py`.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from snakemake.io import Mtime
from snakemake.logging import logger

from ncl.errors import InputError
from ncl.pipeline import slurm

_SCREEN = "DefaultStreamHandler"


class Engine:
    def __init__(self, workflow: Any) -> None:
        self.workflow, self._modifier = workflow, workflow.modifier
        self.is_module = not self._modifier.is_main_snakefile()
        self.is_whole_workflow = len(workflow.included_stack) == 1
        self.folder = Path(str(workflow.current_basedir))
        self._first_outputs: dict[int, str] = {}

    def check_paths(self) -> None:
        if self._modifier.modify_path("results/x", "output") != "results/x":
            raise InputError(
                "ncl keeps its results in results/. Remove the module's prefix, "
                "and give the experiment a name of its own."
            )

    def rule_name(self, name: str) -> str:
        """What a workflow that uses ncl as a module calls this rule."""
        return str(self._modifier.modify_rulename(name))

    def has_rule(self, name: str) -> bool:
        return bool(self.workflow.is_rule(self.rule_name(name)))

    def own_config_files(self) -> list[Path]:
        """Those that a workflow around ncl names itself."""
        return [Path(path) for path in self.workflow.configfiles]

    def config_arguments(self) -> dict[str, str]:
        """What follows `--config`, as it was typed."""
        words = self.workflow.config_settings.config_args or []
        return {key: text for key, _, text in (word.partition("=") for word in words)}

    def local_cores(self) -> int | None:
        """Those that this process shares among jobs. None if it submits them, or is one itself."""
        is_local = self.workflow.is_main_process and self.workflow.local_exec
        return self.workflow.resource_settings.cores if is_local else None

    def _before_run(self, prepare: Callable[[Any], None]) -> None:
        """`prepare(executor)` is called once every rule is defined."""
        original = self.workflow.execute

        def wrapper(executor_plugin: Any, *arguments: Any, **options: Any) -> None:
            prepare(executor_plugin)
            original(executor_plugin, *arguments, **options)

        self.workflow.execute = wrapper

    def allow_remote_threads(self, threads: int) -> None:
        """Snakemake caps a cluster job at `--cores`, though `all` counts those of this machine."""

        def prepare(executor: Any) -> None:
            settings = self.workflow.resource_settings
            if not executor.common_settings.local_exec and (settings.cores or threads) < threads:
                settings.cores = self.workflow.global_resources["_cores"] = threads

        self._before_run(prepare)

    def watch_slurm_jobs(self) -> None:
        """A job that Slurm ends in any way then fails, and is retried like any other."""

        def prepare(executor: Any) -> None:
            if executor.name == "slurm":
                slurm.notice_every_end()

        self._before_run(prepare)

    def adjust_resources(
        self, name: str, adjust: Callable[[Any, dict[str, Any]], dict[str, Any]]
    ) -> None:
        """`adjust(wildcards, resources)` has the last word, after profiles and the command line."""

        def prepare(_: Any) -> None:
            if not self.has_rule(name):
                return
            rule = self.workflow.get_rule(self.rule_name(name))
            expand = rule.expand_resources

            def adjusted(wildcards: Any, *arguments: Any, **options: Any) -> Any:
                stated = expand(wildcards, *arguments, **options)
                return type(stated)(fromdict=adjust(wildcards, dict(stated.items())))

            rule.expand_resources = adjusted

        self._before_run(prepare)

    def forced_rules(self) -> set[str]:
        return {rule.name for rule in self.workflow.dag.forcerules}

    def forced_files(self) -> set[str]:
        return set(map(str, self.workflow.dag.forcefiles))

    def force(self, paths: Iterable[str]) -> None:
        self.workflow.dag.forcefiles.update(paths)

    def date_by_link(self, link: Path) -> None:
        """Snakemake dates an input by a link's target, which after an undo is an old result."""
        changed = max(link.lstat().st_mtime, link.stat().st_mtime)
        self.workflow.iocache.mtime[str(link)] = Mtime(local=changed)

    def outputs(self, due_only: bool) -> set[str]:
        dag = self.workflow.dag
        jobs = dag.needrun_jobs() if due_only else dag.jobs
        return {str(path) for job in jobs for path in job.output}

    def first_output(self, job_id: int) -> str:
        """Empty for a rule that only gathers its inputs."""
        if job_id not in self._first_outputs:
            dag = self.workflow.dag
            self._first_outputs = {dag.jobid(j): str(next(iter(j.output), "")) for j in dag.jobs}
        return self._first_outputs.get(job_id, "")

    @contextmanager
    def filtering_screen(self, screen: logging.Filter) -> Iterator[None]:
        handlers = [handler for handler in logger.handlers if handler.name == _SCREEN]
        for handler in handlers:
            handler.addFilter(screen)
        try:
            yield
        finally:
            for handler in handlers:
                handler.removeFilter(screen)

    def around_run(self, run: Callable[[Callable[[Callable[[], None]], None]], None]) -> None:
        """Has `run(execute)` called in place of Snakemake's own execution.

        `execute(start)` calls `start` before the first job, if there is one. The handlers
        `onstart` and `onsuccess` will not do: a module's are ignored, and a host's replace them.
        """
        workflow, original = self.workflow, self.workflow.execute

        def wrapper(*arguments: Any, **options: Any) -> None:
            def execute(start: Callable[[], None]) -> None:
                if workflow.execution_settings.no_hooks:
                    workflow._onstart = workflow._onsuccess = workflow._onerror = lambda log: None
                    workflow.execution_settings.no_hooks = False
                own = workflow._onstart

                def onstart(log: list[str]) -> None:
                    start()
                    own(log)

                workflow._onstart = onstart
                original(*arguments, **options)

            run(execute)

        workflow.execute = wrapper
