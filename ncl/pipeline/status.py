"""What is done, running and missing in `results/`, and what no experiment refers to."""

import shlex
import shutil
from collections import Counter
from pathlib import Path

from ncl.errors import InputError
from ncl.pipeline.experiment import LOCK, PLAN, read_plan
from ncl.pipeline.job import RESULTS, STAGES, Entry
from ncl.pipeline.views import links_under
from ncl.store import locks
from ncl.store.artifact import STORE
from ncl.store.files import disk_use, readable_size

_STATES = ("done", "running", "paused", "missing")


def _experiments() -> dict[Path, list[Entry]]:
    folders = [path.parents[1] for path in sorted(RESULTS.glob(f"*/{PLAN}"))]
    return {folder: read_plan(folder) for folder in folders}


def _state(job: Entry) -> str:
    artifact = job.artifact()
    if locks.is_held(artifact.lock):
        return "running"
    if artifact.is_current():
        return "done"
    return "paused" if artifact.partial.exists() else "missing"


def _unused(experiments: dict[Path, list[Entry]]) -> list[Path]:
    used = {job.artifact().folder.resolve() for jobs in experiments.values() for job in jobs}
    used |= {
        top
        for folder in experiments
        for path in links_under(folder)
        for top in path.resolve().parents
    }
    folders = sorted((RESULTS / STORE).glob("*/*"))
    return [f for f in folders if f.resolve() not in used and not locks.is_held(f / "lock")]


def describe() -> str:
    experiments = _experiments()
    lines = (
        [] if experiments else [f"No experiment has run in {shlex.quote(str(RESULTS.absolute()))}."]
    )
    for folder, jobs in experiments.items():
        states = [(job, _state(job)) for job in jobs]
        lines.append(f"{folder.name:<12}" + "".join(f"{word:>9}" for word in (*_STATES, "disk")))
        for stage in STAGES:
            counts = Counter(state for job, state in states if job.stage == stage)
            size = sum(map(disk_use, {job.artifact().folder for job in jobs if job.stage == stage}))
            cells = [*(counts[state] for state in _STATES), readable_size(size)]
            lines.append(f"  {stage:<10}" + "".join(f"{cell:>9}" for cell in cells))
        lines += [f"  {s}: {job.title}" for job, s in states if s in ("running", "paused")]
        lines.append("")
    lines.append(f"The store holds {readable_size(disk_use(RESULTS / STORE))}.")
    if unused := _unused(experiments):
        lines.append(
            f"No experiment refers to {len(unused)} of its results "
            f"({readable_size(sum(map(disk_use, unused)))}). Remove them with `ncl status --prune`."
        )
    return "\n".join(lines)


def prune() -> str:
    experiments = _experiments()
    for folder in experiments:
        if locks.is_held(folder / LOCK):
            raise InputError(f"experiment '{folder.name}' is running. Prune when it has ended.")
    unused = _unused(experiments)
    size = sum(map(disk_use, unused))
    for folder in unused:
        shutil.rmtree(folder)
    return f"Removed {len(unused)} unused results ({readable_size(size)})."
