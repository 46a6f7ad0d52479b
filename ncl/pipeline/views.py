"""The paths that people browse: links into the store, and copies of the report's files."""

import filecmp
import os
import re
from pathlib import Path

from ncl.jobs.job import RESULTS, Job
from ncl.store import curves
from ncl.store.artifact import STORE
from ncl.store.files import read_json, rename, replacing, write_bytes
from ncl.store.migrations import with_all_curves

_COPY_FOLDERS = (".", "figures", "tables")


def views(job: Job) -> dict[Path, Path]:
    """Each place in the experiment's folder, and what it shows."""
    output, folder = job.output, RESULTS / job.experiment
    if job.stage == "plots":
        files = (p for p in output.rglob("*") if p.is_file() and p.name != "record.json")
        return {folder / path.relative_to(output): path for path in files}
    return {folder / place: output / part for place, part in job.links.items()}


def link_target(place: Path, source: Path) -> Path:
    return Path(os.path.relpath(source, place.parent))


def is_linked(place: Path, source: Path) -> bool:
    return place.is_symlink() and place.readlink() == link_target(place, source)


def _is_shown(job: Job, place: Path, source: Path) -> bool:
    if job.stage == "plots":
        return place.is_file() and place.read_bytes() == source.read_bytes()
    return is_linked(place, source)


def is_shown(job: Job) -> bool:
    return all(_is_shown(job, place, source) for place, source in views(job).items())


def make_room(job: Job) -> None:
    """A copy that followed links leaves real folders here, which may be all that someone has."""
    for name in job.links:
        place = RESULTS / job.experiment / name
        if place.exists() and not place.is_symlink():
            names = (place.with_name(f"{place.name}.copy{n}") for n in range(1, 10_000))
            rename(place, next(name for name in names if not name.exists()))


def show(job: Job) -> None:
    make_room(job)
    for place, source in views(job).items():
        if job.stage == "plots":
            # Copies, since people mail these files and open them in spreadsheets.
            write_bytes(place, source.read_bytes())
        elif not _is_shown(job, place, source):
            with replacing(place) as draft:
                draft.symlink_to(link_target(place, source))
    # A training of another experiment, or of an earlier config, has not written them here.
    if job.curves:
        history = with_all_curves(read_json(job.output / "history.json"))
        write_bytes(job.curves, (curves.HEADER + curves.as_csv(curves.points(history))).encode())


def reports_behind(copy: Path, folder: Path) -> list[Path]:
    """The stored reports that a file in an experiment's folder is an unedited copy of."""
    originals = {
        report: report / "output" / copy.relative_to(folder)
        for report in (RESULTS / STORE / "plots").glob("*")
    }
    return [
        report
        for report, path in originals.items()
        if path.is_file() and filecmp.cmp(path, copy, shallow=False)
    ]


def report_copies(folder: Path) -> list[Path]:
    """Tells a report's files from any that a person has edited, or put beside them."""
    paths = (path for name in _COPY_FOLDERS for path in (folder / name).glob("*"))
    return [path for path in paths if path.is_file() and reports_behind(path, folder)]


def curve_tables(folder: Path) -> list[Path]:
    """Finds the curves that trainings have written in an experiment's folder."""
    named = (folder / "logs").glob("*_seed[0-9]*.csv")
    return [path for path in named if re.fullmatch(r".+_(prior|posterior)_.+_seed\d+", path.stem)]


def links_under(folder: Path) -> list[Path]:
    entries = (Path(top, name) for top, dirs, files in os.walk(folder) for name in dirs + files)
    return [path for path in entries if path.is_symlink()]
