"""The paths that a config reads, where they lead into the results that runs rearrange."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ncl.config.schema import Config
from ncl.errors import InputError
from ncl.jobs.job import RESULTS, Job
from ncl.parts.data_files import as_path
from ncl.pipeline import views
from ncl.store.artifact import STORE

_MOST_LINKS = 40


def _place(path: Path) -> Path:
    """Where a file or a link itself lies."""
    return Path(os.path.realpath(path.parent), path.name)


def _places_on_the_way(path: Path, links: int = 0) -> Iterator[Path]:
    for place in map(_place, (path, *path.parents)):
        yield place
        if place.is_symlink() and links < _MOST_LINKS:
            yield from _places_on_the_way(place.parent / place.readlink(), links + 1)


class NamedPaths:
    def __init__(self, config: Config, jobs: Sequence[Job]) -> None:
        names = {table.path for table in config.evaluation.profiles}
        for job in jobs:
            names |= {*job.outside, job.weights}
            names.update(name for part in job.unfrozen for name in part.files)
        self.experiment, self.jobs = config.name, jobs
        paths = {name: as_path(name).absolute() for name in sorted(filter(None, names))}
        self._ends = {Path(os.path.realpath(path)): name for name, path in paths.items()}
        self._passed = {
            place: name for name, path in paths.items() for place in _places_on_the_way(path)
        }

    def name_for(self, path: Path) -> str | None:
        """The config's path that needs this file, folder or link, if one does."""
        if not self._ends:
            return None
        place = _place(path)
        within = (name for end, name in self._ends.items() if place.is_relative_to(end))
        return self._passed.get(place) or next(within, None)

    def addresses(self) -> list[str]:
        """Those of the results in the store that the paths lead into."""
        store = (RESULTS / STORE).resolve()
        inside = (end.relative_to(store) for end in self._ends if end.is_relative_to(store))
        return sorted({"/".join(path.parts[:2]) for path in inside})

    def check(self) -> None:
        """A run that replaced its own input would give other numbers each time."""
        for job in self.jobs:
            for place, source in views.views(job).items() if job.links else ():
                name = self.name_for(place)
                if name and not views.is_linked(place, source):
                    raise InputError(
                        f"the config reads {name}, and this run would put the result of "
                        f"{job.title} there. Give the experiment another name than "
                        f"'{self.experiment}'. A start_from may also name a model above it."
                    )
        for copy in views.report_copies(RESULTS / self.experiment) if self._ends else ():
            if name := self.name_for(copy):
                raise InputError(
                    f"the config reads {name}, and this run would replace {copy} with its own "
                    "report. Copy that file elsewhere, or give the experiment another name."
                )
