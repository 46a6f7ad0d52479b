"""What is done, running and missing in `results/`, and what no experiment refers to."""

import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ncl.errors import InputError
from ncl.jobs.job import RESULTS, STAGES, Entry
from ncl.pipeline import experiment, views
from ncl.store import locks
from ncl.store.artifact import LOCK, STORE
from ncl.store.files import disk_use, readable_size
from ncl.store.ledger import Damaged
from ncl.store.notes import NOTES

_STATES = ("done", "running", "paused", "missing")
_KEY = "[0-9a-f]{16}"


def _refuse(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise InputError(f"{error.filename} may refer to results, and cannot be read.")


def _is_experiment(folder: Path) -> bool:
    return (folder / ".jobs").is_dir() or (folder / "logs").is_dir()


class _Survey:
    """Everything under `results/` that refers to the store, wherever it has been moved."""

    def __init__(self) -> None:
        self.store = (RESULTS / STORE).resolve()
        self.links: list[Path] = []
        # None for an experiment whose plan is lost or damaged.
        self.plans: dict[Path, list[Entry] | None] = {}
        self._seen = {self.store}
        self._walk(RESULTS)

    def _walk(self, root: Path) -> None:
        for top, folders, files in os.walk(root, onerror=_refuse):
            folder = Path(top)
            if folder.resolve() in self._seen:
                folders.clear()
                continue
            self._seen.add(folder.resolve())
            folders.sort()
            if _is_experiment(folder):
                try:
                    self.plans[folder] = experiment.read_plan(folder)
                except (OSError, Damaged):
                    self.plans[folder] = None
            for path in (folder / name for name in folders + files):
                if path.is_symlink() and path != RESULTS / STORE:
                    self.links.append(path)
                    if _is_experiment(path):
                        self._walk(path)

    def _used(self) -> Iterator[str]:
        """Addresses in the store, or whole stages of it."""
        for folder, jobs in self.plans.items():
            yield from (job.address for job in jobs or [])
            if jobs is not None:
                yield from experiment.read_named(folder)
            # Only its original shows that a later run may remove the copy of a report's file.
            if (page := folder / "report.html").is_file():
                yield from (f"plots/{report.name}" for report in views.reports_behind(page, folder))
            if jobs is None:
                # No link leads to a paused job or to a report, but their logs name them.
                for file in (*folder.glob("logs/*/*"), *folder.glob(".jobs/*/*")):
                    yield f"{file.parent.name}/{file.stem.rpartition('-')[2]}"
        for link in self.links:
            # A relative link that was moved leads nowhere, and still says what it was for.
            yield from re.findall(rf"{STORE}/(\w+/{_KEY})", str(link.readlink()))
            if (target := Path(os.path.realpath(link))).is_relative_to(self.store):
                yield "/".join(target.relative_to(self.store).parts[:2])

    def unused(self) -> list[Path]:
        used = set(self._used())
        return [
            folder
            for stage in STAGES
            for folder in sorted((RESULTS / STORE / stage).glob("*"))
            if re.fullmatch(_KEY, folder.name)
            and not used & {"", stage, f"{stage}/{folder.name}"}
            and not locks.holder(folder / LOCK)
        ]


def _state(job: Entry) -> str:
    artifact = job.artifact()
    if locks.holder(artifact.lock):
        return "running"
    if artifact.is_current():
        return "done"
    return "paused" if artifact.partial.exists() else "missing"


def describe(verify: bool = False) -> str:
    """`verify` reads every result again, to find what changed without a trace in its times."""
    if verify and NOTES.exists():
        shutil.rmtree(NOTES)
    survey = _Survey()
    lines = (
        []
        if survey.plans
        else [f"No experiment has run in {shlex.quote(str(RESULTS.absolute()))}."]
    )
    for folder, jobs in survey.plans.items():
        name = str(folder.relative_to(RESULTS))
        if jobs is None:
            lines += [f"{name}: its plan is lost or damaged. Run it again to restore that.", ""]
            continue
        states = [(job, _state(job)) for job in jobs]
        lines.append(f"{name:<12}" + "".join(f"{word:>9}" for word in (*_STATES, "disk")))
        for stage in STAGES:
            counts = Counter(state for job, state in states if job.stage == stage)
            size = sum(map(disk_use, {job.artifact().folder for job in jobs if job.stage == stage}))
            cells = [*(counts[state] for state in _STATES), readable_size(size)]
            lines.append(f"  {stage:<10}" + "".join(f"{cell:>9}" for cell in cells))
        lines += [f"  {s}: {job.title}" for job, s in states if s in ("running", "paused")]
        lines.append("")
    lines.append(f"The store holds {readable_size(disk_use(RESULTS / STORE))}.")
    if unused := survey.unused():
        lines.append(
            f"No experiment refers to {len(unused)} of its results "
            f"({readable_size(sum(map(disk_use, unused)))}). Remove them with `ncl status --prune`."
        )
    return "\n".join(lines)


def prune(dry_run: bool = False) -> Iterator[str]:
    """Yields a line for each result, once it is gone."""
    survey = _Survey()
    for folder in survey.plans:
        if not dry_run and locks.holder(folder / experiment.LOCK):
            raise InputError(f"experiment '{folder.name}' is running. Prune when it has ended.")
    verb, sizes = "Would remove" if dry_run else "Removed", []
    for folder in survey.unused():
        sizes.append(disk_use(folder))
        if not dry_run:
            shutil.rmtree(folder)
            for note in (NOTES / folder.parent.name).glob(f"{folder.name}*"):
                note.unlink(missing_ok=True)
        yield f"{verb} {folder} ({readable_size(sizes[-1])})"
    yield f"{verb} {len(sizes)} unused results ({readable_size(sum(sizes))})."
