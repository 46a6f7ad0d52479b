"""Every use of the internals of Snakemake and of its Slurm executor.

They do what a Snakefile has no words for. No other module imports Snakemake or touches its
objects, so a new version of it can break only this file.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from snakemake.io import Mtime, ancient
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from ncl.errors import InputError

_SCREEN = "DefaultStreamHandler"
_EVENTS: dict[LogEvent | None, str] = {
    LogEvent.RUN_INFO: "plan",
    LogEvent.JOB_INFO: "job",
    LogEvent.JOB_FINISHED: "finished",
    LogEvent.JOB_ERROR: "failed",
}
_WORTH_READING = ("Nothing to be done", "This was a dry-run", "has been submitted")
_SAID_IN_OTHER_WORDS = ("CalledProcessError in file", "Exiting because", "Shutting down")


class Message(NamedTuple):
    """Something that Snakemake is about to print."""

    # "plan" for its table of jobs; "job", "finished" or "failed" for one job; or else None.
    event: str | None
    # The first output of the job that it is about, if there is one.
    output: str
    # Whether it tells something that ncl's own lines do not.
    is_news: bool
    # A failed job has its logs, and may have a scheduler's verdict, such as TIMEOUT.
    logs: list[str]
    verdict: str


class Engine:
    """One invocation of Snakemake, as the Snakefile's `workflow` object shows it."""

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._modifier = workflow, workflow.modifier
        self.is_module = not self._modifier.is_main_snakefile()
        self.is_main_process = bool(workflow.is_main_process)
        self.is_whole_workflow = len(workflow.included_stack) == 1
        self.folder = Path(str(workflow.current_basedir))
        self._first_outputs: dict[int, str] = {}
        output = workflow.output_settings
        self.is_dry_run, self.is_quiet = bool(output.dryrun), bool(output.quiet)
        self.is_verbose = bool(output.verbose or output.printshellcmds)
        self.prints_to_stdout = bool(output.stdout)

    @property
    def submits_jobs(self) -> bool:
        return bool(self._workflow.non_local_exec)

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
        return bool(self._workflow.is_rule(self.rule_name(name)))

    def own_config_files(self) -> list[Path]:
        """Those that a workflow around ncl names itself."""
        return [Path(path) for path in self._workflow.configfiles]

    def config_file_arguments(self) -> list[Path]:
        """The files that follow `--configfile`."""
        return [Path(path) for path in self._workflow.overwrite_configfiles or []]

    def config_arguments(self) -> dict[str, str]:
        """What follows `--config`, as it was typed."""
        words = self._workflow.config_settings.config_args or []
        return {key: text for key, _, text in (word.partition("=") for word in words)}

    def local_cores(self) -> int | None:
        """Those that this process shares among jobs. None if it submits them, or is one itself."""
        is_local = self.is_main_process and self._workflow.local_exec
        return self._workflow.resource_settings.cores if is_local else None

    def _before_run(self, prepare: Callable[[Any], None]) -> None:
        """`prepare(executor)` is called once every rule is defined."""
        original = self._workflow.execute

        def wrapper(executor_plugin: Any, *arguments: Any, **options: Any) -> None:
            prepare(executor_plugin)
            original(executor_plugin, *arguments, **options)

        self._workflow.execute = wrapper

    def allow_remote_threads(self, threads: int) -> None:
        """Snakemake caps a cluster job at `--cores`, though `all` counts those of this machine."""

        def prepare(executor: Any) -> None:
            settings = self._workflow.resource_settings
            if not executor.common_settings.local_exec and (settings.cores or threads) < threads:
                settings.cores = self._workflow.global_resources["_cores"] = threads

        self._before_run(prepare)

    def before_slurm_run(self, action: Callable[[], None]) -> None:
        """Has `action` called before the first job, if the jobs go to Slurm."""

        def prepare(executor: Any) -> None:
            if executor.name == "slurm":
                action()

        self._before_run(prepare)

    def adjust_resources(
        self, name: str, adjust: Callable[[Any, dict[str, Any]], dict[str, Any]]
    ) -> None:
        """`adjust(wildcards, resources)` has the last word, after profiles and the command line."""

        def prepare(_: Any) -> None:
            if not self.has_rule(name):
                return
            rule = self._workflow.get_rule(self.rule_name(name))
            expand = rule.expand_resources

            def adjusted(wildcards: Any, *arguments: Any, **options: Any) -> Any:
                stated = expand(wildcards, *arguments, **options)
                return type(stated)(fromdict=adjust(wildcards, dict(stated.items())))

            rule.expand_resources = adjusted

        self._before_run(prepare)

    def forced_rules(self) -> set[str]:
        return {rule.name for rule in self._workflow.dag.forcerules}

    def forced_files(self) -> set[str]:
        return set(map(str, self._workflow.dag.forcefiles))

    def force(self, paths: Iterable[str]) -> None:
        self._workflow.dag.forcefiles.update(paths)

    def undated(self, path: str) -> str:
        """The path as an input whose date does not count."""
        return ancient(path)

    def date_by_link(self, link: Path) -> None:
        """Snakemake dates an input by a link's target, which after an undo is an old result."""
        changed = max(link.lstat().st_mtime, link.stat().st_mtime)
        self._workflow.iocache.mtime[str(link)] = Mtime(local=changed)

    def outputs(self, due_only: bool) -> set[str]:
        dag = self._workflow.dag
        jobs = dag.needrun_jobs() if due_only else dag.jobs
        return {str(path) for job in jobs for path in job.output}

    def _first_output(self, job_id: int) -> str:
        """Empty for a rule that only gathers its inputs."""
        if job_id not in self._first_outputs:
            dag = self._workflow.dag
            self._first_outputs = {dag.jobid(j): str(next(iter(j.output), "")) for j in dag.jobs}
        return self._first_outputs.get(job_id, "")

    def _message(self, record: logging.LogRecord) -> Message:
        details, text = vars(record), record.getMessage()
        job_id = details.get("jobid", details.get("job_id"))
        if record.levelno > logging.INFO:
            is_news = not any(words in text for words in _SAID_IN_OTHER_WORDS)
        else:
            is_news = any(words in text for words in _WORTH_READING)
        return Message(
            event=_EVENTS.get(details.get("event")),
            output="" if job_id is None else self._first_output(job_id),
            is_news=is_news,
            logs=details.get("log") or [],
            verdict=(details.get("rule_msg") or "").partition("For further error details")[0],
        )

    @contextmanager
    def filtering_screen(self, is_shown: Callable[[Message], bool]) -> Iterator[None]:
        """Lets `is_shown` choose what is printed. Snakemake's own log file gets everything."""

        def screen(record: logging.LogRecord) -> bool:
            return is_shown(self._message(record))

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
        workflow, original = self._workflow, self._workflow.execute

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


# Slurm's states by the numbers of its jobs, or None if it did not answer.
SlurmStates: TypeAlias = Mapping[str, str] | None


class SlurmJob:
    """A job that the Slurm executor is waiting for."""

    def __init__(self, executor: Any, job: Any) -> None:
        self._executor, self._job = executor, job
        self.number: str = job.external_jobid

    def succeed(self) -> None:
        self._executor.report_job_success(self._job)

    def fail(self, message: str) -> None:
        log = str(self._job.aux["slurm_logfile"])
        self._executor.report_job_error(self._job, message, aux_logs=[log])


class SlurmCheck(NamedTuple):
    """What the Slurm executor has found, in one of its regular checks on its jobs."""

    waiting: list[SlurmJob]
    reported: SlurmStates
    # Every job of the run has this name in Slurm.
    run_name: str
    spans_clusters: bool
    # Runs a command that prints lines of `NUMBER|STATE`.
    query: Callable[[str], Awaitable[SlurmStates]]
    warn: Callable[[str], None]


def review_slurm_checks(review: Callable[[SlurmCheck], Awaitable[list[SlurmJob]]]) -> None:
    """Has `review` follow each check. The executor then waits only for the jobs it returns."""
    import snakemake_executor_plugin_slurm as plugin

    own_query, own_check = plugin.query_job_status, plugin.Executor.check_active_jobs
    reported: SlurmStates = None

    async def query_and_keep(*arguments: Any) -> Any:
        nonlocal reported
        reported, seconds = await own_query(*arguments)
        return reported, seconds

    async def check_and_review(executor: Any, jobs: list[Any]) -> AsyncIterator[Any]:
        async def query(command: str) -> SlurmStates:
            states, _ = await own_query(command, executor.logger)
            return states

        # Its warning promises that Slurm resumes a preempted job, which not every cluster does.
        executor._preemption_warning = True
        waiting = [job async for job in own_check(executor, jobs)]
        if reported is None:
            # After a query that fails, the executor would lose sight of all its jobs.
            waiting = jobs
        check = SlurmCheck(
            waiting=[SlurmJob(executor, job) for job in waiting],
            reported=reported,
            run_name=executor.run_uuid,
            spans_clusters=bool(executor._submitted_job_clusters),
            query=query,
            warn=executor.logger.warning,
        )
        for job in await review(check):
            yield job._job

    plugin.query_job_status = query_and_keep
    plugin.Executor.check_active_jobs = check_and_review
