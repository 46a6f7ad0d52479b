"""Makes Snakemake's Slurm executor see the end of every job.

The executor compares a job's state with a list of endings, and takes all else for running. It so
waits for ever on `CANCELLED by 1000`, on `PREEMPTED`, and on a job that Slurm has forgotten.
After a query that fails, it loses sight of all its jobs, and the run never ends either.
"""

import shlex
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from functools import cache
from typing import Any

_HELD = {"REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_UNFINISHED = _HELD | {
    *("PENDING", "CONFIGURING", "POWER_UP_NODE", "RUNNING", "RESIZING", "SIGNALING", "STOPPED"),
    *("SUSPENDED", "COMPLETING", "STAGE_OUT", "REQUEUED", "REQUEUE_FED", "EXPEDITING"),
}
# The accounting may list a short job only after the queue has forgotten it.
_CHECKS_UNTIL_LOST = 3


def _state(states: Mapping[str, str] | None, job_id: str) -> str | None:
    """A task of an array may be listed under the array's own number."""
    states = states or {}
    return states.get(job_id) or states.get(job_id.partition("_")[0])


class _Watch:
    """Takes a second look at the jobs that the executor goes on waiting for."""

    def __init__(self, query: Any, check: Any) -> None:
        self._query, self._check = query, check
        self._reported: Mapping[str, str] | None = None
        self._absences: Counter[str] = Counter()
        self._held: set[str] = set()

    async def query(self, *arguments: Any) -> Any:
        """Runs the executor's own query, and keeps the states that it finds."""
        answer = await self._query(*arguments)
        self._reported = answer[0]
        return answer

    async def _queue(self, executor: Any) -> Mapping[str, str] | None:
        """The states that Slurm's controller has for this run, or None if it does not answer."""
        command = ["squeue", "--noheader", "--all", "--array", "--states=all", "--format=%i|%T"]
        command += ["--name", executor.run_uuid]
        if executor._submitted_job_clusters:
            command.append("--clusters=all")
        states, _ = await self._query(shlex.join(command), executor.logger)
        if states is None:
            return None
        # In a federation, a revoked entry stands for a job that another cluster has taken.
        return {job_id: state for job_id, state in states.items() if state != "REVOKED"}

    async def check(self, executor: Any, jobs: list[Any]) -> AsyncIterator[Any]:
        """Reports each job that has ended, and yields the others."""
        # Its warning promises that Slurm resumes a preempted job, which not every cluster does.
        executor._preemption_warning = True
        waiting = [job async for job in self._check(executor, jobs)]
        if self._reported is None:
            waiting = jobs
        queue = None
        if any(self._is_in_doubt(job.external_jobid) for job in waiting):
            queue = await self._queue(executor)
        for job in waiting:
            job_id = job.external_jobid
            state = self._settled_state(job_id, queue)
            if state == "COMPLETED":
                executor.report_job_success(job)
            elif state is None or state in _UNFINISHED:
                if state in _HELD and job_id not in self._held:
                    self._held.add(job_id)
                    executor.logger.warning(
                        f"Slurm holds job {job_id} as {state}. The run waits for "
                        f"`scontrol release {job_id}` or `scancel {job_id}`."
                    )
                yield job
            else:
                message = f"Slurm's job {job_id} has ended as '{state}'. "
                executor.report_job_error(job, message, aux_logs=[str(job.aux["slurm_logfile"])])

    def _is_in_doubt(self, job_id: str) -> bool:
        return _state(self._reported, job_id) not in _UNFINISHED

    def _settled_state(self, job_id: str, queue: Mapping[str, str] | None) -> str | None:
        """The queue has the last word, since Slurm may have put a preempted job back into it."""
        reported = _state(self._reported, job_id)
        is_final = not self._is_in_doubt(job_id) or (reported or "").startswith("CANCELLED")
        state = reported if is_final else _state(queue, job_id) or reported
        if state:
            self._absences.pop(job_id, None)
        elif queue is not None:
            self._absences[job_id] += 1
        return "unknown to Slurm" if self._absences[job_id] >= _CHECKS_UNTIL_LOST else state


@cache
def notice_every_end() -> None:
    import snakemake_executor_plugin_slurm as plugin

    watch = _Watch(plugin.query_job_status, plugin.Executor.check_active_jobs)
    plugin.query_job_status = watch.query
    plugin.Executor.check_active_jobs = lambda executor, jobs: watch.check(executor, jobs)
