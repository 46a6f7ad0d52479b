"""One invocation of Snakemake: which jobs are due, and what happens before and after them."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from ncl.jobs.job import Job
from ncl.pipeline import capacity, upgrade, views
from ncl.pipeline.engine import Engine
from ncl.pipeline.experiment import Experiment
from ncl.pipeline.terminal import Terminal, plain_errors

REPORT_FILES = ("report.html", "summary.csv", "cost.csv", "worth.csv", "filters.csv")


class Launch:
    """Nothing under `results/` changes until a real run has passed its checks."""

    def __init__(self, experiment: Experiment, engine: Engine) -> None:
        self.experiment, self.engine = experiment, engine
        self.by_marker = {job.marker: job for job in experiment.jobs}
        self.by_place = {place: job for job in experiment.jobs for place in self._places(job)}
        self.current = {job.marker: job for job in experiment.current()}
        self._held, self._started = ExitStack(), False
        self._mark()
        engine.around_run(self._run)

    def _places(self, job: Job) -> list[str]:
        names = REPORT_FILES if job.stage == "plots" else job.links
        return [str(self.experiment.folder / name) for name in names]

    def _mark(self) -> None:
        for marker in map(Path, self.by_marker):
            if str(marker) not in self.current:
                marker.unlink(missing_ok=True)
            elif not marker.exists():
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()

    @cached_property
    def _wrong(self) -> set[str]:
        return upgrade.wrong_trainings(self.experiment.jobs)

    @cached_property
    def _forced(self) -> set[str]:
        """The addresses of wrong results, and of those that a stage, a rule or a path forces."""
        engine = self.engine
        rules, files = engine.forced_rules(), engine.forced_files()
        return self._wrong | {
            job.address
            for job in self.experiment.jobs
            if {engine.rule_name(job.stage), engine.rule_name(f"run_{job.stage}")} & rules
            or {job.marker, *self._places(job)} & files
        }

    @cached_property
    def _due(self) -> set[str]:
        """The markers of the jobs to run. Only ncl knows them, so Snakemake is made to run them."""
        due = {job.marker for job in self.experiment.due(self.current.values(), self._forced)}
        self.engine.force(due)
        return due

    def request(self, markers: Iterable[str]) -> list[str]:
        """As a rule's inputs. A marker's date says nothing, so only a job that runs counts."""
        return [
            marker if marker in self._due else self.engine.undated(marker) for marker in markers
        ]

    def request_view(self, place: str) -> list[str]:
        job = self.by_place[place]
        if job.marker in self._due or not views.is_shown(job):
            self.engine.force([place])
        elif job.links:
            self.engine.date_by_link(Path(place))
        return self.request([job.marker])

    def _run(self, execute: Callable[[Callable[[], None]], None]) -> None:
        experiment = self.experiment
        terminal = Terminal(self.by_marker, self.by_place, self.engine)
        with self._held, self.engine.filtering_screen(terminal.receive):
            execute(lambda: self._start(terminal))
            wanted = self.engine.outputs(due_only=False) & self.by_marker.keys()
            if self.engine.is_dry_run:
                # Snakemake counts the jobs of a dry run as finished by now.
                due = [self.by_marker[marker] for marker in sorted(wanted & self._due)]
                with plain_errors():
                    capacity.check_with_torch(experiment, due, local=False)
            if self.engine.is_dry_run or not wanted:
                return
            if not self._started:
                self._start(terminal)
            experiment.show(experiment.current())
            terminal.conclude(experiment, with_report=experiment.report.marker in wanted)

    def _start(self, terminal: Terminal) -> None:
        experiment = self.experiment
        if not self.engine.outputs(due_only=False) & self.by_marker.keys():
            return
        outputs = self.engine.outputs(due_only=True)
        due = [job for job in experiment.jobs if job.marker in outputs]
        with plain_errors():
            capacity.check(experiment, due, self.engine.local_cores())
            self._held.enter_context(experiment.claim())
            self._started = True
            experiment.open(due)
            experiment.show(list(self.current.values()))
            for job in due:
                if job.address in self._forced:
                    job.artifact().outdate()
            still_wrong = self._wrong - {job.address for job in due}
            upgrade.note_sound_trainings(experiment.jobs, still_wrong)
        terminal.begin(experiment, due)
