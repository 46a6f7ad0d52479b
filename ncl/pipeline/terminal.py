"""What a run prints: a line per job, and at the end what it found."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ncl.errors import InputError
from ncl.jobs.job import Job
from ncl.jobs.training import Learn, Train
from ncl.pipeline.engine import Engine, Message
from ncl.pipeline.experiment import Experiment
from ncl.store.files import read_json, readable_time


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
        split = "validation" if isinstance(job.settings, Learn) else "training"
        parts.append(f"lowest error {min(score for _, score in scores):.4g} on {split} data")
    elif job.stage == "evaluate":
        found = read_json(job.output / "metrics.json")
        errors = {
            "mean error": found.get("error_mean"),
            "profile error": found.get("profile_error"),
        }
        parts += [f"{name} {value:.4g}" for name, value in errors.items() if value is not None]
    return ", ".join(parts)


class Terminal:
    """Stands between Snakemake and the screen."""

    def __init__(self, jobs: Mapping[str, Job], places: Collection[str], engine: Engine) -> None:
        self.jobs, self.places, self.engine = jobs, places, engine
        self._finished = self._due = 0
        # The stamps of results that are due only because one before them is being repaired.
        self._kept: dict[str, str] = {}

    def _say(self, text: str) -> None:
        if not self.engine.is_quiet:
            # A job's progress bar may be on this line.
            erase = "\r\x1b[K" if sys.stderr.isatty() else ""
            stream = sys.stdout if self.engine.prints_to_stdout else sys.stderr
            print(erase + text, file=stream, flush=True)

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

    def receive(self, message: Message) -> bool:
        """Tells of ncl's own jobs, and returns whether Snakemake's words are to be shown too."""
        is_job = message.output in self.jobs
        if is_job:
            self._tell(self.jobs[message.output], message)
        if self.engine.is_verbose:
            return True
        if is_job or (message.output in self.places and message.event != "failed"):
            return False
        if not self.engine.is_whole_workflow:
            return True
        is_plan = message.event == "plan" and self.engine.is_dry_run and not self._finished
        return is_plan or message.is_news

    def _tell(self, job: Job, message: Message) -> None:
        if message.event == "job" and self.engine.is_dry_run:
            self._finished += 1
            self._say(f"Would run {job.title}")
        elif message.event == "finished" and job.artifact().is_current():
            self._finished += 1
            is_kept = self._kept.get(job.marker) == job.artifact().stamp
            outcome = "still valid" if is_kept else _outcome(job)
            self._say(f"[{self._finished}/{self._due}] {job.title}: {outcome}")
            # What a cluster job prints reaches only its log.
            if self.engine.submits_jobs and not is_kept:
                cause = read_json(job.output / "record.json").get("unused_gpu")
                if cause:
                    self._say(f"WARNING: {job.title} ran on the CPU. {cause}")
        elif message.event == "failed":
            self._say(f"{job.title} failed. See {' and '.join(message.logs)}")
            if message.verdict:
                self._say(message.verdict)
