"""Every way in which Slurm ends a job, through the real executor and stand-ins for its answers."""

import asyncio
import logging
import os
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from experiments import call, command, write_config

from benchmarks.measuring import child_environment
from ncl.pipeline import slurm

plugin = pytest.importorskip("snakemake_executor_plugin_slurm")
# From the manuals of sacct and squeue.
ENDINGS = ["BOOT_FAIL", "CANCELLED", "CANCELLED by 1000", "CANCELLED+", "DEADLINE", "FAILED"]
ENDINGS += ["NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT", "LAUNCH_FAILED"]
UNFINISHED = ["PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "REQUEUED", "RESIZING"]
UNFINISHED += ["SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT", "REQUEUE_FED"]
SILENT = object()


@pytest.fixture
def follow(monkeypatch):
    """Checks one job for each pair of answers from sacct and squeue, and tells how it stands."""
    answers, verdicts = {}, []

    async def query(line, logger):
        state = answers[line.split()[0]]
        if state is SILENT:
            return None, None
        return ({"101": state} if state else {}), 0.1

    monkeypatch.setattr(plugin, "query_job_status", query)
    monkeypatch.setattr(plugin.Executor, "check_active_jobs", plugin.Executor.check_active_jobs)
    monkeypatch.setattr(plugin, "get_min_job_age", lambda: 300)
    monkeypatch.setattr(plugin, "is_query_tool_available", lambda _: True)
    monkeypatch.setattr(plugin.subprocess, "check_output", lambda *_, **__: "")
    slurm.notice_every_end.__wrapped__()

    def follow(*pairs, requeue=False):
        settings = SimpleNamespace(status_attempts=1, requeue=requeue, keep_successful_logs=True)
        executor = SimpleNamespace(
            workflow=SimpleNamespace(executor_settings=settings),
            logger=logging.getLogger("executor"),
            run_uuid="run",
            status_rate_limiter=nullcontext(),
            get_status_command=lambda: "sacct",
            report_job_success=lambda job: verdicts.append("done"),
            report_job_error=lambda job, msg, aux_logs: verdicts.append(msg),
            next_seconds_between_status_checks=1,
            _submitted_job_clusters=set(),
            _status_query_cycle_rows=[],
            **{f"_status_query_{name}": 0 for name in ("calls", "failures", "total_seconds")},
            **{f"_status_query_{name}_seconds": 0 for name in ("min", "max")},
        )
        job = SimpleNamespace(external_jobid="101", aux=defaultdict(str))

        async def check():
            async for _ in plugin.Executor.check_active_jobs(executor, [job]):
                verdicts.append("waits")

        for answers["sacct"], answers["squeue"] in pairs:
            asyncio.run(check())
        return verdicts

    return follow


@pytest.mark.parametrize("queue", ["the same", None, SILENT], ids=["listed", "gone", "silent"])
@pytest.mark.parametrize("state", ENDINGS)
def test_every_ending_fails_the_job_once_and_is_named(state, queue, follow):
    [verdict] = follow((state, state if queue == "the same" else queue), requeue=True)
    assert f"'{state}'" in verdict


@pytest.mark.parametrize("state", UNFINISHED)
def test_an_unfinished_job_is_waited_for_whichever_command_knows_of_it(state, follow):
    pairs = 4 * [(state, None)] + 4 * [(None, state)] + [("COMPLETED", None)]
    assert follow(*pairs) == 8 * ["waits"] + ["done"]


@pytest.mark.parametrize("state", ["PREEMPTED", "NODE_FAIL"])
def test_a_job_that_slurm_puts_back_into_its_queue_is_not_submitted_again(state, follow):
    pairs = [(state, "COMPLETING"), (state, "PENDING"), ("COMPLETED", None)]
    assert follow(*pairs, requeue=True) == ["waits", "waits", "done"]


def test_without_accounting_the_queue_tells_of_the_end(follow):
    assert follow((SILENT, "RUNNING"), (SILENT, "COMPLETED")) == ["waits", "done"]


def test_a_job_that_slurm_has_forgotten_ends_but_not_while_slurm_is_silent(follow):
    *before, last = follow(*5 * [(SILENT, SILENT)], *3 * [(None, None)])
    assert before == 7 * ["waits"]
    assert "unknown to Slurm" in last


def test_a_held_job_is_named_once(follow, caplog):
    assert follow(*2 * [("SPECIAL_EXIT", "SPECIAL_EXIT")]) == 2 * ["waits"]
    assert caplog.text.count("scontrol release 101") == 1


@pytest.mark.slow
def test_a_run_retries_a_preempted_job_and_ends_when_that_is_cancelled(tmp_path):
    bodies = dict.fromkeys(
        ["sinfo", "sacctmgr", "scontrol", "squeue", "scancel", "sshare", "srun"], ""
    )
    bodies["sbatch"] = f'echo "$@" >> {tmp_path}/flags; grep -c -e --wrap {tmp_path}/flags'
    bodies["sacct"] = r"case $* in *State*) printf '1|PREEMPTED\n2|CANCELLED by 1000\n';; esac"
    for name, body in bodies.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    write_config(tmp_path, models=[], dns={"trajectories": {"train": 0, "valid": 0}})
    options = ["--profile", "profiles/slurm", "--retries", "1", "--slurm-no-account"]
    options += ["--slurm-init-seconds-before-status-checks", "1"]
    options += ["--default-resources", "slurm_partition=main", "slurm_extra='--mem-per-gpu=9G'"]
    variables = {**child_environment(), "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    printed = call(command("dns", *options), tmp_path, succeeds=False, env=variables)
    assert "job 1 has ended as 'PREEMPTED'" in printed
    assert "job 2 has ended as 'CANCELLED by 1000'" in printed
    flags = (tmp_path / "flags").read_text()
    assert "--mem-per-gpu=9G" in flags
    assert "--mem " not in flags
