"""Makes Snakemake's Slurm executor see the end of every job.

The executor compares a job's state with a list of endings, and takes all else for running. It so
waits for ever on `CANCELLED by 1000`, on `PREEMPTED`, and on a job that Slurm has forgotten.
"""

import shlex
from collections import Counter
from functools import cache

from ncl.pipeline.engine import SlurmCheck, SlurmJob, SlurmStates, review_slurm_checks

_HELD = {"REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_UNFINISHED = _HELD | {
    *("PENDING", "CONFIGURING", "POWER_UP_NODE", "RUNNING", "RESIZING", "SIGNALING", "STOPPED"),
    *("SUSPENDED", "COMPLETING", "STAGE_OUT", "REQUEUED", "REQUEUE_FED", "EXPEDITING"),
}
# The accounting may list a short job only after the queue has forgotten it.
_CHECKS_UNTIL_LOST = 3


def _state(states: SlurmStates, number: str) -> str | None:
    """A task of an array may be listed under the array's own number."""
    states = states or {}
    return states.get(number) or states.get(number.partition("_")[0])


async def _queue(check: SlurmCheck) -> SlurmStates:
    """The states that Slurm's controller has for this run."""
    command = ["squeue", "--noheader", "--all", "--array", "--states=all", "--format=%i|%T"]
    command += ["--name", check.run_name]
    if check.spans_clusters:
        command.append("--clusters=all")
    states = await check.query(shlex.join(command))
    if states is None:
        return None
    # In a federation, a revoked entry stands for a job that another cluster has taken.
    return {number: state for number, state in states.items() if state != "REVOKED"}


class _Watch:
    """Takes a second look at the jobs that the executor goes on waiting for."""

    def __init__(self) -> None:
        self._absences: Counter[str] = Counter()
        self._held: set[str] = set()

    async def review(self, check: SlurmCheck) -> list[SlurmJob]:
        """Reports each job that has ended, and returns the others."""
        queue, unfinished = None, []
        if any(_state(check.reported, job.number) not in _UNFINISHED for job in check.waiting):
            queue = await _queue(check)
        for job in check.waiting:
            number = job.number
            state = self._settled_state(number, _state(check.reported, number), queue)
            if state == "COMPLETED":
                job.succeed()
            elif state is None or state in _UNFINISHED:
                unfinished.append(job)
            else:
                job.fail(f"Slurm's job {number} has ended as '{state}'. ")
            if state in _HELD and number not in self._held:
                self._held.add(number)
                check.warn(
                    f"Slurm holds job {number} as {state}. The run waits for "
                    f"`scontrol release {number}` or `scancel {number}`."
                )
        return unfinished

    def _settled_state(self, number: str, reported: str | None, queue: SlurmStates) -> str | None:
        """The queue has the last word, since Slurm may have put a preempted job back into it."""
        is_final = reported in _UNFINISHED or (reported or "").startswith("CANCELLED")
        state = reported if is_final else _state(queue, number) or reported
        if state:
            self._absences.pop(number, None)
        elif queue is not None:
            self._absences[number] += 1
        return "unknown to Slurm" if self._absences[number] >= _CHECKS_UNTIL_LOST else state


@cache
def notice_every_end() -> None:
    """A job that Slurm ends in any way then fails, and is retried like any other."""
    review_slurm_checks(_Watch().review)
