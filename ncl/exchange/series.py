"""Writes one imported trajectory, and gives an account of it."""

import hashlib
import json
import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.io.matlab import MatReadError
from tqdm import tqdm

from ncl.config.identity import identity
from ncl.config.importing import ImportSettings
from ncl.config.parts import Part
from ncl.config.physics import Physics, Sinusoid
from ncl.errors import InputError
from ncl.exchange.axes import listed
from ncl.exchange.containers import missing_filter
from ncl.exchange.inference import divergence_share
from ncl.exchange.reading import NOT_FINITE, Reading
from ncl.exchange.residual import measure_fit
from ncl.exchange.screening import Screen
from ncl.exchange.staggering import COLLOCATED, STAGGERINGS
from ncl.exchange.timeline import stated_times, surviving
from ncl.flows.building import build_flow, check_forcing
from ncl.parts.describing import describe_forcing
from ncl.parts.loading import blamed
from ncl.solver.equations import NavierStokes
from ncl.store.layout import shape_label
from ncl.store.provenance import software
from ncl.store.trajectory import Trajectory, TrajectoryWriter

_LARGEST_RESIDUAL, _LARGEST_CHANGE = 0.2, 0.3
# What the readers raise for a file that ends early or is damaged.
_DAMAGE = (
    *(OSError, ValueError, EOFError, IndexError, KeyError, TypeError, RuntimeError),
    *(zipfile.BadZipFile, MatReadError),
)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise
        if "pickle" in str(error):
            raise InputError(f"{path}: it holds pickled data, which are never read.") from None
        if name := missing_filter(path):
            raise InputError(
                f"{path}: it is compressed with the HDF5 filter {name}, which is not installed. "
                "Set HDF5_PLUGIN_PATH to a folder that has it; the package hdf5plugin has most."
            ) from None
        if re.search("unknown codec|codec not available", str(error), re.I):
            raise InputError(f"{path}: it needs a codec that is not installed ({error}).") from None
        raise InputError(f"{path}: it is truncated or damaged ({error}).") from None


class Series:
    """One trajectory: a sample of one recording, or of several that follow each other in time."""

    def __init__(self, parts: list[tuple[Path, Reading]], sample: int, flags: ImportSettings):
        self.parts, self.sample, self.flags = parts, sample, flags
        self.path, self.reading = parts[0]
        recording = self.reading.recording
        self.filter = flags.filter or recording.filter
        self.variables = ["u", "commutator"] if recording.commutator else ["u"]
        # The part that each snapshot of the files lies in, and its index there.
        self.places = [(reading, i) for _, reading in parts for i in range(reading.snapshots)]
        # A lone snapshot has no use for a group's viscosity, which would change its fingerprint.
        stated = recording.viscosity if len(self.places) > 1 else recording.top_viscosity
        self.viscosity = 1 / flags.reynolds if flags.reynolds else stated
        with blaming(self.path):
            self._check_parts()
            self.kept, self.times = self._timeline()
            self.count = len(self.kept)
            if self.count > 1 and not 0 < (self.viscosity or 0) < math.inf:
                raise InputError("the file does not state the viscosity. Give --reynolds.")
            if recording.commutator and self.filter == "none":
                raise InputError("it has a commutator, so it is filtered. Change --filter.")

    def _check_parts(self) -> None:
        def traits(reading: Reading) -> dict[str, Any]:
            return {
                "grid": reading.grid,
                "number of samples": reading.size("sample"),
                "system of units": reading.recording.system,
                "set of variables": bool(reading.recording.commutator),
            }

        for path, reading in self.parts:
            found = [key for key, v in traits(reading).items() if v != traits(self.reading)[key]]
            stated = None if self.flags.reynolds else reading.recording.viscosity
            if stated and self.viscosity and abs(stated / self.viscosity - 1) > 1e-5:
                found.append("viscosity")
            if found:
                raise InputError(f"{path} has another {found[0]}, so they cannot be joined.")

    @property
    def size(self) -> int:
        grid, itemsize = self.reading.grid, np.dtype(self.reading.dtype).itemsize
        return self.count * len(self.variables) * grid.dimension * grid.cells * itemsize

    def _snapshot(self, place: int) -> np.ndarray:
        reading, index = self.places[place]
        return reading.on_faces(reading.snapshot(self.sample, index)).numpy()

    def _timeline(self) -> tuple[list[int], np.ndarray]:
        """The places of the snapshots to keep, and their times."""
        interval, count = self.flags.save_interval, len(self.places)
        readings = [reading for _, reading in self.parts]
        times = stated_times(readings, self.sample, is_needed=not interval)
        is_timed = len(times) == count
        kept = surviving(times, self._snapshot if is_timed else None)
        kept = kept if is_timed else list(range(count))
        if interval or len(kept) == 1:
            return kept, np.arange(len(kept)) * (interval or 1.0)
        if not is_timed:
            raise InputError("the file does not state its times. Give --save-interval.")
        return kept, times[kept]

    def _converted(
        self, part: Reading, label: str, stored: dict[str, np.ndarray], screen: Screen
    ) -> dict[str, np.ndarray]:
        fields = {name: part.on_faces(values) for name, values in stored.items()}
        screen.check(part, label, stored["u"][part.inside[1:]], fields["u"])
        if part.staggering in COLLOCATED and self.filter != "volume":
            fields["u"] = NavierStokes(part.grid, 0).project(fields["u"])
        if not all(field.isfinite().all() for field in fields.values()):
            raise InputError(f"{label} holds {NOT_FINITE}")
        return {name: field[0].numpy() for name, field in fields.items()}

    def _snapshots(self, screen: Screen) -> Iterator[dict[str, np.ndarray]]:
        kept, start = set(self.kept), 0
        for path, part in self.parts:
            where = f" of sample {self.sample}" * (part.size("sample") > 1)
            with blaming(path):
                for index, stored in enumerate(part.stream(self.sample)):
                    if start + index in kept:
                        yield self._converted(part, f"snapshot {index}{where}", stored, screen)
            start += part.snapshots

    @cached_property
    def forcing(self) -> Sinusoid | Part:
        """Tried on this grid, so that a broken one is named before anything is written."""
        forcing, grid = describe_forcing(self.flags.forcing, "--forcing"), self.reading.grid
        if isinstance(forcing, Part):
            physics = Physics(
                shape=grid.shape,
                lengths=grid.lengths,
                viscosity=0,
                forcing=forcing,
                faces=grid.faces,
            )
            with blamed(forcing, "--forcing"):
                check_forcing(build_flow(physics), torch.float64)
        return forcing

    def write(self, store: Path) -> list[str]:
        """Returns what was understood, line by line."""
        reading, grid = self.reading, self.reading.grid
        attributes: dict[str, Any] = {
            "lengths": list(grid.lengths),
            "viscosity": self.viscosity,
            "forcing": identity(self.forcing),
            "filter": self.filter,
            **({"faces": list(grid.faces)} if grid.faces else {}),
        }
        content = hashlib.sha256(json.dumps([grid.shape, attributes]).encode())
        content.update(self.times.tobytes())
        writer = TrajectoryWriter(store, self.times, grid.shape, reading.dtype, self.variables)
        may_rest = self.count == 1 or isinstance(self.forcing, Part) or bool(self.forcing.amplitude)
        screen = Screen(may_rest, self.filter != "volume")
        snapshots = self._snapshots(screen)
        for snapshot in tqdm(snapshots, store.name, self.count, disable=None, leave=False):
            for values in snapshot.values():
                content.update(values.tobytes())
            writer.append(snapshot)
        attributes["fingerprint"] = content.hexdigest()[:16]
        attributes["provenance"] = {
            "files": [path.name for path, _ in self.parts],
            "variable": reading.recording.name,
            "sample": self.sample,
            "axes": listed(reading.axes),
            "staggering": reading.staggering,
            **software(),
        }
        writer.finish(attributes)
        lines, warnings = self._check(store) if self.count > 1 else ([], [])
        warnings = [*self._doubts(), *screen.warnings(store.name), *warnings]
        writer.finish({**attributes, "warnings": warnings})
        return [*self._describe(), *lines, *(f"WARNING: {text}" for text in warnings)]

    def _describe(self) -> list[str]:
        reading, grid, forcing = self.reading, self.reading.grid, self.forcing
        kind = "velocity" if reading.is_velocity else "vorticity"
        lines = [
            f"{kind} {reading.recording.name} of {self.path.name}, over "
            f"({', '.join(listed(reading.axes))}), {STAGGERINGS[reading.staggering]}",
            f"grid {shape_label(grid.shape)}, box {' x '.join(f'{s:.6g}' for s in grid.lengths)}, "
            f"{np.dtype(reading.dtype)}, filter {self.filter}, with {' and '.join(self.variables)}",
        ]
        if grid.walls:
            heights = f"{grid.heights.min():.4g} to {grid.heights.max():.4g}"
            lines.append(f"walls at both ends of y, with cells from {heights} high")
        lines += reading.recording.notes
        if dropped := len(self.places) - self.count:
            lines.append(f"restarts repeat {dropped} of the snapshots; the later ones are kept")
        if reading.is_velocity:
            lines.append(f"|div u| / |grad u| is {divergence_share(reading):.2g}")
        if self.count == 1:
            return [*lines, "one snapshot, which can start a DNS as flow.initial.snapshot"]
        if isinstance(forcing, Part):
            forced = " ".join(
                ["forcing", forcing.kind, *(f"{k}={v}" for k, v in forcing.options.items())]
            )
        elif forcing.amplitude or forcing.drag:
            forced = f"forcing {forcing}"
        else:
            forced = "no forcing (state any with --forcing)"
        return [
            *lines,
            f"{self.count} snapshots from t = {self.times[0]:g} to {self.times[-1]:g}",
            f"viscosity {self.viscosity:g}, {forced}",
        ]

    def _doubts(self) -> list[str]:
        reading, forcing = self.reading, self.forcing
        doubts = list(dict.fromkeys(w for _, part in self.parts for w in part.recording.warnings))
        if self.flags.save_interval and self.count == 1 < reading.size("sample"):
            doubts.append("Each sample is one snapshot. If they are times, give --axes.")
        line = reading.line("y")
        if (
            isinstance(forcing, Sinusoid)
            and forcing.amplitude
            and line is not None
            and not (reading.recording.ghosts or reading.grid.walls)
        ):
            step = line[1] - line[0]
            start = line[0] - step * COLLOCATED.get(reading.staggering, 0.5)
            wave = step * reading.grid.shape[1] / forcing.wavenumber
            if abs(math.remainder(start, wave)) > 0.75 * step:
                doubts.append(
                    f"The box starts at y = {start:.6g}, but ncl counts the y of the forcing from "
                    "the start of the box. Check the forcing's phase."
                )
        return doubts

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
