"""What a run prints: a line per job, and at the end what it found."""

import logging
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from snakemake_interface_logger_plugins.common import LogEvent

from ncl.errors import InputError
from ncl.jobs.training import Train
from ncl.pipeline.engine import Engine
from ncl.pipeline.experiment import Experiment
from ncl.pipeline.job import Job
from ncl.store.files import read_json, readable_time

_WORTH_READING = ("Nothing to be done", "This was a dry-run", "has been submitted")
_SAID_IN_OTHER_WORDS = ("CalledProcessError in file", "Exiting because", "Shutting down")


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        # Snakemake would wrap any other exception in a traceback.
        sys.exit(f"ncl cannot start:\n{error}")


def _outcome(job: Job) -> str:
    parts = [readable_time(read_json(job.output / "record.json")["seconds"])]
    if isinstance(job.settings, Train):
        scores = read_json(job.output / "history.json")["validation"]
        parts.append(f"lowest error {min(score for _, score in scores):.4g}")
    elif job.stage == "evaluate":
        found = read_json(job.output / "metrics.json")
        errors = {
            "mean error": found.get("error_mean"),
            "profile error": found.get("profile_error"),
        }
        parts += [f"{name} {value:.4g}" for name, value in errors.items() if value is not None]
    return ", ".join(parts)


class Terminal(logging.Filter):
    """Stands between Snakemake and the screen. Snakemake's own log file still gets everything."""

    def __init__(self, jobs: Mapping[str, Job], places: Collection[str], engine: Engine) -> None:
        self.jobs, self.places, self.engine = jobs, places, engine
        self.settings = engine.workflow.output_settings
        self._finished = self._due = 0
        # The stamps of results that are due only because one before them is being repaired.
        self._kept: dict[str, str] = {}

    def _say(self, text: str) -> None:
        if not self.settings.quiet:
            # A job's progress bar may be on this line.
            erase = "\r\x1b[K" if sys.stderr.isatty() else ""
            print(erase + text, file=sys.stdout if self.settings.stdout else sys.stderr, flush=True)

    def begin(self, experiment: Experiment, due: Sequence[Job]) -> None:
        self._due = len(due)
        self._kept = {job.marker: a.stamp for job in due if (a := job.artifact()).is_current()}
        if due:
            self._say(f"{experiment.config.name}: {len(due)} of {len(self.jobs)} jobs to run.")

    def conclude(self, experiment: Experiment, with_report: bool) -> None:
        findings = experiment.report.output / "summary.txt"
        if with_report and experiment.report.artifact().is_current():
            self._say(f"\n{findings.read_text(encoding='utf-8')}")
            self._say(f"Report: {(experiment.folder / 'report.html').absolute()}")
        else:
            self._say(f"Results: {experiment.folder.absolute()}")

    def filter(self, record: logging.LogRecord) -> bool:
        details = vars(record)
        event, job_id = details.get("event"), details.get("jobid", details.get("job_id"))
        output = "" if job_id is None else self.engine.first_output(job_id)
        if output in self.jobs:
            self._tell(event, self.jobs[output], record)
        if self.settings.verbose or self.settings.printshellcmds:
            return True
        if output in self.jobs or (output in self.places and event != LogEvent.JOB_ERROR):
            return False
        if not self.engine.is_whole_workflow:
            return True
        text = record.getMessage()
        if record.levelno > logging.INFO:
            return not any(words in text for words in _SAID_IN_OTHER_WORDS)
        is_plan = event == LogEvent.RUN_INFO and self.settings.dryrun and not self._finished
        return is_plan or any(words in text for words in _WORTH_READING)

    def _tell(self, event: LogEvent | None, job: Job, record: logging.LogRecord) -> None:
        if event == LogEvent.JOB_INFO and self.settings.dryrun:
            self._finished += 1
            self._say(f"Would run {job.title}")
        elif event == LogEvent.JOB_FINISHED and job.artifact().is_current():
            self._finished += 1
            is_kept = self._kept.get(job.marker) == job.artifact().stamp
            outcome = "still valid" if is_kept else _outcome(job)
            self._say(f"[{self._finished}/{self._due}] {job.title}: {outcome}")
            # What a cluster job prints reaches only its log.
            if self.engine.workflow.non_local_exec and not is_kept:
                cause = read_json(job.output / "record.json").get("unused_gpu")
                if cause:
                    self._say(f"WARNING: {job.title} ran on the CPU. {cause}")
        elif event == LogEvent.JOB_ERROR:
            # A scheduler's own log and verdict, such as TIMEOUT.
            logs, verdict = " and ".join(vars(record)["log"]), vars(record)["rule_msg"] or ""
            self._say(f"{job.title} failed. See {logs}")
            if verdict := verdict.partition("For further error details")[0]:
                self._say(verdict)
