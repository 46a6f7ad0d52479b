"""Verifies and writes one imported trajectory, and gives an account of it."""

import hashlib
import json
import math
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ncl.config.identity import identity
from ncl.config.parts import Part
from ncl.data.importing import carried, units, verification
from ncl.data.importing.axes import SPACE, listed
from ncl.data.importing.containers import blaming
from ncl.data.importing.inference import divergence_share
from ncl.data.importing.reading import NOT_FINITE, SCALARS, Reading
from ncl.data.importing.screening import Screen
from ncl.data.importing.staggering import COLLOCATED, STAGGERINGS
from ncl.data.importing.timeline import stated_times, surviving
from ncl.data.importing.verification import Snapshot
from ncl.errors import InputError
from ncl.flows.building import build_flow, check_forcing
from ncl.parts.describing import describe_forcing
from ncl.parts.loading import blamed
from ncl.solver import differentiable
from ncl.store.layout import shape_label, stated_physics
from ncl.store.provenance import software
from ncl.store.trajectory_writer import TrajectoryWriter


class Series:
    """One trajectory: a sample of one recording, or of several that follow each other in time."""

    def __init__(self, parts: list[Reading], sample: int):
        self.parts, self.sample, self.reading = parts, sample, parts[0]
        self.flags, self.grid, recording = self.reading.flags, self.reading.grid, parts[0].recording
        self.filter = self.flags.filter or recording.filter
        self.variables = list(recording.variables)
        # The part that each snapshot lies in, and its index there.
        self.places = [(part, index) for part in parts for index in range(part.snapshots)]
        # A lone snapshot has no use for a group's viscosity, which would change its fingerprint.
        stated = recording.viscosity if len(self.places) > 1 else recording.top_viscosity
        self.viscosity = 1 / self.flags.reynolds if self.flags.reynolds else stated
        self.shifts = [0] * self.grid.dimension
        with blaming(recording.paths):
            self._check_parts()
            self._settle_viscosity()
            kept, self.times = self._timeline()
            self.places = [self.places[place] for place in kept]
            if len(kept) > 1 and not 0 < (self.viscosity or 0) < math.inf:
                raise InputError("the file does not state the viscosity. Give --reynolds.")
            if "commutator" in self.variables and self.filter == "none":
                raise InputError("it has a commutator, so it is filtered. Change --filter.")
            viscosity = self.viscosity if len(kept) > 1 else None
            self.scalars = [
                carried.physics_of(recording.said, scalar, viscosity, self.grid)
                for scalar in recording.scalars
            ]
            self.forcing = describe_forcing(self.flags.forcing, "--forcing")
            self._verify()
        components = self.grid.dimension + len(self.scalars)
        field = components * self.grid.cells * np.dtype(self.reading.dtype).itemsize
        self.size = len(self.times) * len(self.variables) * field

    def _settle_viscosity(self) -> None:
        recording, rayleigh = self.reading.recording, self.flags.rayleigh
        if not (rayleigh or self.viscosity) and any(s.buoyancy for s in recording.scalars):
            rayleigh = carried.stated_number(recording.said, "rayleigh", "ra")
        if rayleigh:
            said, scalars = recording.said, recording.scalars
            self.viscosity = carried.viscosity_at(rayleigh, said, scalars, self.grid)

    def _in_own_axes(self, vector: Sequence[float]) -> list[float]:
        """Takes a vector from the axes of the file to those of the store."""
        if len(vector) not in (self.grid.dimension, 3):
            return list(vector)
        own = [*self.reading.space, *(axis for axis in SPACE if axis not in self.reading.space)]
        names = own[: len(vector)]
        return [vector[sorted(names).index(axis)] for axis in names]

    def _rotation(self) -> list[float]:
        """To swap two axes mirrors the flow, which then turns the other way."""
        if not (stated := self.flags.rotation) or not any(stated):
            return []
        is_mirrored = self._in_own_axes([0, 1, 2]) in ([1, 0, 2], [0, 2, 1], [2, 1, 0])
        return [0.0 - rate if is_mirrored else rate for rate in self._in_own_axes(stated)]

    def _check_parts(self) -> None:
        for part in self.parts:
            part.check_scalars()

        def traits(reading: Reading) -> dict[str, Any]:
            viscosity = None if self.flags.reynolds else reading.recording.viscosity
            return {
                "grid": reading.grid,
                "number of samples": reading.size("sample"),
                "system of units": reading.recording.system,
                "set of variables": list(reading.recording.variables),
                "set of scalars": reading.recording.scalars,
                "viscosity": viscosity and f"{viscosity:.5g}",
            }

        for part, (name, first) in product(self.parts, traits(self.reading).items()):
            if traits(part)[name] not in (None, first):
                raise InputError(f"it cannot join {part.recording.paths[0]}, of another {name}.")

    def _timeline(self) -> tuple[list[int], np.ndarray]:
        """The places of the snapshots to keep, and their times."""
        interval, count = self.flags.save_interval, len(self.places)
        times = stated_times(self.parts, self.sample, is_needed=not interval)
        is_timed = len(times) == count
        kept = surviving(times, (lambda i: self._read(i)["u"].numpy()) if is_timed else None)
        kept = kept if is_timed else list(range(count))
        steps = getattr(self.reading.recording.arrays[0].data, "steps", [])
        if interval and len(set(np.diff(steps))) > 1:
            raise InputError(f"its steps {steps!s:.80} are uneven, unlike --save-interval.")
        if interval or len(kept) == 1:
            return kept, np.arange(len(kept)) * (interval or 1.0)
        if not is_timed:
            raise InputError("the file does not state its times. Give --save-interval.")
        return kept, times[kept]

    def _read(self, place: int, screen: Screen | None = None) -> Snapshot:
        """A snapshot with the values to store, in double precision."""
        part, index = self.places[place]
        label = f"snapshot {index}"
        if part.size("sample") > 1:
            label += f" of sample {self.sample}"
        stored = part.snapshot(self.sample, index)
        if not all(np.isfinite(part.inside(values)).all() for values in stored.values()):
            raise InputError(f"{label} holds {NOT_FINITE}{part.recording.suspicion()}")
        fields = {name: part.on_faces(stored[name]) for name in self.variables}
        if SCALARS in stored:
            fields["u"] = torch.cat(
                [fields["u"], part.in_cells(stored[SCALARS]).to(fields["u"])], 1
            )
        if screen:
            screen.check(part, label, part.inside(stored["u"]), fields["u"])
        if part.staggering in COLLOCATED and self.filter != "volume":
            fields["u"] = differentiable.project(fields["u"], self.grid)
        axes = [2 + axis for axis in self.grid.axes]
        return {name: field.roll(self.shifts, axes).double() for name, field in fields.items()}

    def _attributes(self) -> dict[str, Any]:
        scalars = [
            scalar.model_copy(update={"mean_gradient": self._in_own_axes(scalar.mean_gradient)})
            for scalar in self.scalars
        ]
        further = {"scalars": identity(scalars), "rotation": self._rotation()}
        return {
            **{name: value for name, value in further.items() if value},
            "lengths": list(self.grid.lengths),
            "viscosity": self.viscosity,
            "forcing": identity(self.forcing),
            "filter": self.filter,
            **self.reading.boundary_attributes(),
        }

    def _verify(self) -> None:
        """Holds the physics against a few snapshots, before anything is written."""
        forcing, grid, is_series = self.forcing, self.grid, len(self.times) > 1
        fields = [self._read(place)["u"] for place in (0, len(self.times) // 2, -1)]
        if isinstance(forcing, Part) and forcing.kind == "constant_flux":
            stated = forcing.options["bulk_velocity"] if self.flags.forcing.options else None
            forcing.options["bulk_velocity"] = verification.held_bulk_velocity(fields, grid, stated)
        attributes = self._attributes() if is_series else {**self._attributes(), "viscosity": 0}
        with blamed(forcing, "--forcing") if isinstance(forcing, Part) else nullcontext():
            check_forcing(flow := build_flow(stated_physics(attributes, grid.shape)), torch.float64)
        starts = enumerate(map(self.reading.start, grid.axes))
        self.shifts = [verification.shift_to_origin(flow, fields[-1], *start) for start in starts]
        self.fit = verification.Fit(flow, self.times, self._read) if is_series else None
        is_closed = self.filter == "none" or "commutator" in self.variables
        self.warnings = self.fit.check() if self.fit and is_closed else []
        for index in range(len(self.scalars) if is_series and is_closed else 0):
            self.warnings += verification.ScalarFit(flow, self.times, self._read, index).check()
        texts = {text for part in self.parts for text in part.recording.units}
        for text in sorted(filter(units.is_unknown, texts)):
            self.warnings.append(f"The unit '{text}' is not known, so it was not converted.")
        if self.flags.save_interval and not is_series and self.reading.size("sample") > 1:
            self.warnings.append("Each sample is one snapshot. If they are times, give --axes.")

    def write(self, store: Path) -> list[str]:
        """Returns what was understood, line by line."""
        reading, grid, forcing = self.reading, self.grid, self.forcing
        attributes = self._attributes()
        content = hashlib.sha256(json.dumps([grid.shape, attributes]).encode())
        content.update(self.times.tobytes())
        writer = TrajectoryWriter(
            store, self.times, grid.shape, reading.dtype, self.variables, scalars=len(self.scalars)
        )
        is_pushed = isinstance(forcing, Part) or bool(forcing.amplitude)
        may_rest = len(self.times) == 1 or is_pushed or any(s.buoyancy for s in self.scalars)
        screen = Screen(may_rest, self.filter != "volume")
        for place, (part, _) in enumerate(tqdm(self.places, store.name, disable=None, leave=False)):
            with blaming(part.recording.paths):
                fields = self._read(place, screen)
            snapshot = {name: f[0].numpy().astype(part.dtype) for name, f in fields.items()}
            for values in snapshot.values():
                content.update(values.tobytes())
            writer.append(snapshot)
        attributes["fingerprint"] = content.hexdigest()[:16]
        warnings = [f"{store.name}: {text}" for text in screen.warnings() + self.warnings]
        attributes["warnings"] = warnings
        attributes["provenance"] = {
            "files": [path.name for part in self.parts for path in part.recording.paths],
            "variable": reading.recording.name,
            "sample": self.sample,
            "axes": listed(reading.axes),
            "staggering": reading.staggering,
            **software(),
        }
        writer.finish(attributes)
        lines = self._describe_layout() + self._describe_physics()
        return lines + [f"WARNING: {text}" for text in warnings]

    def _describe_layout(self) -> list[str]:
        reading, recording, grid = self.reading, self.reading.recording, self.grid
        kind = "velocity" if reading.is_velocity else "vorticity"
        lines = [
            f"{kind} {recording.name} of {recording.paths[0].name}, over "
            f"({', '.join(listed(reading.axes))}), {STAGGERINGS[reading.staggering]}",
            f"grid {shape_label(grid.shape)}, box {' x '.join(f'{s:.6g}' for s in grid.lengths)}, "
            f"{np.dtype(reading.dtype)}, filter {self.filter}, with {' and '.join(self.variables)}",
            *recording.system.describe(recording.units),
            *reading.describe_boundaries(),
        ]
        if any(reading.overlaps.values()):
            lines.append(f"rows of a halo, or that repeat others, are cut off: {reading.overlaps}")
        if any(self.shifts):
            lines.append(f"rolled by {self.shifts} cells, so that the forcing counts from 0")
        if dropped := sum(part.snapshots for part in self.parts) - len(self.times):
            lines.append(f"restarts repeat {dropped} of the snapshots; the later ones are kept")
        if reading.is_velocity:
            lines.append(f"|div u| / |grad u| is {divergence_share(reading):.2g}")
        return lines

    def _describe_physics(self) -> list[str]:
        if not self.fit:
            return ["one snapshot, which can start a DNS as flow.initial.snapshot"]
        forcing = self.forcing
        if isinstance(forcing, Part):
            forced = " ".join([forcing.kind, *(f"{k}={v}" for k, v in forcing.options.items())])
        else:
            forced = str(forcing) if forcing.amplitude or forcing.drag else "none (see --forcing)"
        lines = [
            f"{len(self.times)} snapshots from t = {self.times[0]:g} to {self.times[-1]:g}",
            f"viscosity {self.viscosity:g}, forcing {forced}",
            *(f"scalar {json.dumps(scalar)}" for scalar in self._attributes().get("scalars", [])),
            f"on this grid an LES needs about les.substeps: {self.fit.substeps}",
            f"the stated equations leave a residual of {self.fit.residual:.2g} of du/dt",
        ]
        if self.filter != "none" and "commutator" not in self.variables:
            lines.append("that includes the missing commutator; models train a-posteriori only")
        return lines
