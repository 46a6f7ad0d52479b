"""Converts outside files to ncl's trajectories. Either all of them arrive, or none."""

import hashlib
import json
import math
import resource
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io.matlab import MatReadError
from tqdm import tqdm

from ncl.config.importing import ImportSettings
from ncl.errors import InputError
from ncl.exchange.containers import open_container
from ncl.exchange.inference import divergence_share, settle
from ncl.exchange.reading import Reading
from ncl.exchange.recordings import as_written, find_recordings
from ncl.exchange.residual import measure_fit
from ncl.exchange.staggering import COLLOCATED, STAGGERINGS
from ncl.store.files import readable_size
from ncl.store.layout import read_header, shape_label
from ncl.store.provenance import software
from ncl.store.trajectory import Trajectory, TrajectoryWriter

_LARGEST_RESIDUAL, _LARGEST_CHANGE = 0.2, 0.3
# What the readers raise for a file that ends early or is damaged.
_DAMAGE = (
    *(OSError, ValueError, EOFError, IndexError, KeyError, TypeError, RuntimeError),
    *(zipfile.BadZipFile, MatReadError),
)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise
        if "pickle" in str(error):
            raise InputError(f"{path}: it holds pickled data, which are never read.") from None
        raise InputError(f"{path}: it is truncated or damaged ({error}).") from None


class _Series:
    """One trajectory: a sample of one recording, or of several that follow each other in time."""

    def __init__(self, parts: list[tuple[Path, Reading]], sample: int, flags: ImportSettings):
        self.parts, self.sample, self.flags = parts, sample, flags
        self.path, self.reading = parts[0]
        recording = self.reading.recording
        self.filter = flags.filter or recording.filter
        self.variables = ["u", "commutator"] if recording.commutator else ["u"]
        self.viscosity = 1 / flags.reynolds if flags.reynolds else recording.viscosity
        self.count = sum(reading.snapshots for _, reading in parts)
        with _blaming(self.path):
            self.times = self._times()
            if self.count > 1 and not 0 < (self.viscosity or 0) < math.inf:
                raise InputError("the file does not state the viscosity. Give --reynolds.")
            if recording.commutator and self.filter == "none":
                raise InputError("it has a commutator, so it is filtered. Change --filter.")
            layout = (self.reading.grid, self.reading.size("sample"))
            for path, reading in parts:
                if (reading.grid, reading.size("sample")) != layout:
                    raise InputError(f"{path} has another grid, so they cannot be joined.")

    @property
    def size(self) -> int:
        grid, itemsize = self.reading.grid, np.dtype(self.reading.dtype).itemsize
        return self.count * len(self.variables) * grid.dimension * grid.cells * itemsize

    def _times(self) -> np.ndarray:
        stamps: list[Any] = []
        for _, reading in self.parts:
            stated = reading.recording.times
            if stated is not None and len(stated) == reading.size("time"):
                stamps += [stated.dtype.type(0)] * bool(reading.recording.initial) + list(stated)
            elif stated is not None and not self.flags.save_interval:
                raise InputError(
                    f"it has {len(stated)} times for {reading.size('time')} snapshots. "
                    "Check --axes, or give --save-interval."
                )
        times = np.array(stamps)
        if not (np.isfinite(times).all() and (times[1:] > times[:-1]).all()):
            raise InputError("its times are out of order, repeated or not finite.")
        if self.flags.save_interval or self.count == 1:
            return np.arange(self.count) * (self.flags.save_interval or 1.0)
        if len(times) < self.count:
            raise InputError("the file does not state its times. Give --save-interval.")
        return as_written(times)

    def write(self, store: Path) -> list[str]:
        """Returns what was understood, line by line."""
        reading, grid = self.reading, self.reading.grid
        attributes: dict[str, Any] = {
            "lengths": list(grid.lengths),
            "viscosity": self.viscosity,
            "forcing": self.flags.forcing.model_dump(),
            "filter": self.filter,
        }
        content = hashlib.sha256(json.dumps([grid.shape, attributes]).encode())
        content.update(self.times.tobytes())
        writer = TrajectoryWriter(store, self.times, grid.shape, reading.dtype, self.variables)
        with tqdm(desc=store.name, total=self.count, disable=None, leave=False) as bar:
            for path, part in self.parts:
                project = part.staggering in COLLOCATED and self.filter != "volume"
                with _blaming(path):
                    for index, snapshot in enumerate(part.stream(self.sample, project)):
                        for values in snapshot.values():
                            if not np.isfinite(values).all():
                                raise InputError(f"snapshot {index} holds NaN or infinite values.")
                            content.update(values.tobytes())
                        writer.append(snapshot)
                        bar.update()
        attributes["fingerprint"] = content.hexdigest()[:16]
        attributes["provenance"] = {
            "files": [path.name for path, _ in self.parts],
            "variable": reading.recording.name,
            "sample": self.sample,
            "axes": reading.axes,
            "staggering": reading.staggering,
            **software(),
        }
        writer.finish(attributes)
        lines, warnings = self._check(store) if self.count > 1 else ([], [])
        writer.finish({"warnings": warnings})
        return [*self._describe(), *lines, *(f"WARNING: {text}" for text in warnings)]

    def _describe(self) -> list[str]:
        reading, grid, forcing = self.reading, self.reading.grid, self.flags.forcing
        kind = "velocity" if reading.is_velocity else "vorticity"
        lines = [
            f"{kind} {reading.recording.name} of {self.path.name}, over "
            f"({', '.join(reading.axes)}), {STAGGERINGS[reading.staggering]}",
            f"grid {shape_label(grid.shape)}, box {' x '.join(f'{s:.6g}' for s in grid.lengths)}, "
            f"{np.dtype(reading.dtype)}, filter {self.filter}, with {' and '.join(self.variables)}",
        ]
        if reading.is_velocity:
            lines.append(f"|div u| / |grad u| is {divergence_share(reading):.2g}")
        if self.count == 1:
            return [*lines, "one snapshot, which can start a DNS as flow.initial.snapshot"]
        forced = forcing.amplitude or forcing.drag
        return [
            *lines,
            f"{self.count} snapshots from t = {self.times[0]:g} to {self.times[-1]:g}",
            f"viscosity {self.viscosity:g}, "
            + (f"forcing {forcing}" if forced else "no forcing (state any with --forcing)"),
        ]

    def _check(self, store: Path) -> tuple[list[str], list[str]]:
        fit = measure_fit(Trajectory(store))
        lines = [
            f"the stated equations leave a residual of {fit.residual:.2g} of du/dt",
            f"on this grid an LES needs about les.substeps: {fit.substeps}",
        ]
        if self.filter != "none" and "commutator" not in self.variables:
            lines.append("that includes the missing commutator; models train a-posteriori only")
        elif fit.change > _LARGEST_CHANGE:
            return lines, [f"The snapshots of {store.name} lie too far apart to check its physics."]
        elif fit.residual > _LARGEST_RESIDUAL:
            return lines, [
                f"{store.name} does not satisfy its stated equations (residual {fit.residual:.2g})."
                " Check its Reynolds number, lengths, times, forcing and axes, and give "
                "--filter if it has been coarsened."
            ]
        return lines, []


def _readings(path: Path, flags: ImportSettings, scratch: Path, stack: ExitStack) -> list[Reading]:
    with _blaming(path):
        recordings = find_recordings(open_container(path, scratch, stack), flags.variable)
        axes, verify = tuple(flags.axes), flags.filter != "volume"
        readings = [settle(r, axes, flags.staggering, flags.lengths, verify) for r in recordings]
        # Asking for the grid is what finds a missing box size.
        return [reading for reading in readings if reading.grid]


def _named_series(
    files: Sequence[Path], flags: ImportSettings, scratch: Path, stack: ExitStack
) -> dict[str, _Series]:
    parts = [(path, r) for path in files for r in _readings(path, flags, scratch, stack)]
    by_name: dict[str, list[_Series]] = {}
    for group in [parts] if flags.join else [[part] for part in parts]:
        path, reading = group[0]
        samples = (_Series(group, sample, flags) for sample in range(reading.size("sample")))
        by_name.setdefault(path.resolve().stem, []).extend(samples)
    return {
        f"{stem}.zarr" if len(found) == 1 else f"{stem}_{index}.zarr": series
        for stem, found in by_name.items()
        for index, series in enumerate(found)
    }


def _fingerprint(store: Path) -> str | None:
    try:
        return read_header(store).attributes.get("fingerprint")
    except InputError:
        return None


def import_files(files: Sequence[Path], folder: Path, flags: ImportSettings) -> str:
    """Write a store per trajectory into `folder`, and return an account of each."""
    for path in files:
        if not path.exists():
            raise InputError(f"{path} is missing.")
    folder.mkdir(parents=True, exist_ok=True)
    # Every file stays open, and a file per snapshot soon passes the usual soft limit.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        drafts = Path(stack.enter_context(tempfile.TemporaryDirectory(".partial", ".", folder)))
        found = _named_series(files, flags, drafts, stack)
        needed, free = sum(s.size for s in found.values()), shutil.disk_usage(folder).free
        if needed > free:
            sizes = f"{readable_size(needed)}, and {folder} has {readable_size(free)} free"
            raise InputError(f"the import needs {sizes}.")
        accounts = []
        for name, series in found.items():
            accounts.append("\n  ".join([str(folder / name), *series.write(drafts / name)]))
            if (folder / name).exists() and _fingerprint(folder / name) != _fingerprint(
                drafts / name
            ):
                raise InputError(f"{folder / name} holds other data. Remove it, or change --out.")
        for name in found:
            if not (folder / name).exists():
                (drafts / name).rename(folder / name)
    return "\n".join(accounts)
