"""Where trajectories come from: a DNS to run, or stores that were imported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ncl.config.schema import SPLITS, Dns, Flow, Stored
from ncl.errors import InputError
from ncl.store.layout import Header, read_header, shape_label

Value = TypeVar("Value")
MOST_SNAPSHOTS = 10_000_000


def per_axis(values: Sequence[Value], dimension: int, key: str) -> tuple[Value, ...]:
    if len(values) not in (1, dimension):
        raise InputError(
            f"{key}: {list(values)} has {len(values)} entries for a flow in {dimension} "
            "dimensions. Give one number, or one per axis."
        )
    return tuple(values) * (dimension // len(values))


def check_divides(coarse: Sequence[int], fine: Sequence[int], key: str, fine_key: str) -> None:
    for m, n in zip(coarse, fine, strict=True):
        if n % m:
            divisors = [d for d in range(4, min(n, 2**14) + 1) if n % d == 0]
            nearest = sorted(sorted(divisors, key=lambda d: abs(math.log(d / m)))[:2])
            raise InputError(
                f"{key}: {shape_label(coarse)} does not divide {fine_key} ({shape_label(fine)}). "
                f"Use a divisor of {n}, such as {' or '.join(map(str, nearest or [n]))}."
            )


def whole_intervals(span: float, interval: float) -> int:
    return math.floor(span / interval * (1 + 1e-6))


@dataclass(frozen=True)
class Source:
    """A trajectory before filtering. `settings` are those of its DNS, or of the part to read."""

    settings: dict[str, Any]
    shape: tuple[int, ...]
    filter: str
    snapshots: int
    interval: float
    itemsize: int
    has_target: bool = True
    imported: Header | None = None
    paths: dict[str, str] = field(default_factory=dict)

    def store_for(self, kind: str, shape: tuple[int, ...], key: str) -> str:
        """The name of the DNS's store that this filter and grid derive from exactly."""
        if [kind, list(shape)] in self.settings.get("extra_filters", []):
            return f"{kind}_{shape_label(shape)}.zarr"
        fine_key = f"the grid of {self.imported.path}" if self.imported else "dns.store_resolution"
        composes = self.filter == "none" or self.filter == kind == "face"
        if composes or (self.filter, self.shape) == (kind, shape):
            check_divides(shape, self.shape, key, fine_key)
            return "dns.zarr"
        remedy = (
            f"Set les.filters to [{self.filter}] and les.resolutions to [{list(self.shape)}]."
            if self.imported
            else "Set dns.store_resolution to dns.resolution, or add "
            f"{{filter: {kind}, resolutions: [{list(shape)}]}} to dns.extra_filters."
        )
        raise InputError(
            f"les.filters: the {kind} filter at {shape_label(shape)} cannot be derived exactly "
            f"from {self.filter}-filtered data at {shape_label(self.shape)}. {remedy}"
        )


def _read(path: str, key: str) -> Header:
    try:
        header = read_header(Path(path).expanduser())
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    if "fingerprint" not in header.attributes:
        raise InputError(f"{key}: {path} has no fingerprint. Write it with `ncl import`.")
    return header


def _start(
    flow: Flow, shape: tuple[int, ...], lengths: Any
) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings of the initial field, and the file that they refer to."""
    initial = flow.initial
    if initial.snapshot is None:
        return {"peak_wavenumber": initial.peak_wavenumber, "energy": initial.energy}, {}
    header = _read(initial.snapshot, "flow.initial.snapshot")
    stored = header.attributes["lengths"]
    if header.shape != shape or not np.allclose(stored, lengths, rtol=1e-4):
        raise InputError(
            f"flow.initial.snapshot: {header.path} is on another grid than the DNS. "
            f"Set dns.resolution to {list(header.shape)} and flow.lengths to {stored}."
        )
    settings = initial.model_dump(include={"peak_wavenumber", "perturbation"})
    return {**settings, "snapshot": header.attributes["fingerprint"]}, {
        "snapshot": str(header.path)
    }


def simulated(flow: Flow, dns: Dns, seed: int, split: str) -> list[Source]:
    def grid(values: Sequence[int], key: str) -> tuple[int, ...]:
        coarse = per_axis(values, flow.dimension, key)
        check_divides(coarse, shape, key, "dns.resolution")
        return coarse

    shape = per_axis(dns.resolution, flow.dimension, "dns.resolution")
    lengths = per_axis(flow.lengths, flow.dimension, "flow.lengths")
    stored = grid(dns.store_resolution or shape, "dns.store_resolution")
    if flow.forcing.amplitude and 2 * flow.forcing.wavenumber >= shape[1]:
        raise InputError(
            f"flow.forcing.wavenumber: {shape[1]} cells cannot hold {flow.forcing.wavenumber} "
            "waves. Lower it, or raise dns.resolution."
        )
    if not 1 - 1e-6 <= dns.duration / dns.save_interval < MOST_SNAPSHOTS:
        raise InputError(
            f"dns.save_interval: dns.duration must hold from 1 to {MOST_SNAPSHOTS:,} intervals, "
            f"not {dns.duration / dns.save_interval:.3g}. Change one of the two."
        )
    extras = {
        (e.filter, grid(r, "dns.extra_filters")) for e in dns.extra_filters for r in e.resolutions
    }
    initial, paths = _start(flow, shape, lengths)
    snapshots = whole_intervals(dns.duration, dns.save_interval) + 1
    settings = {
        "physics": {
            "shape": list(shape),
            "lengths": list(lengths),
            "viscosity": 1 / flow.reynolds,
            "forcing": flow.forcing.model_dump(),
        },
        "initial": initial,
        "store_shape": list(stored),
        "snapshots": snapshots,
        "extra_filters": [[kind, list(coarse)] for kind, coarse in sorted(extras)],
        **dns.model_dump(include={"burn_in", "save_interval", "cfl", "precision"}),
    }
    return [
        Source(
            settings={**settings, "seed": [seed, SPLITS.index(split), index]},
            shape=stored,
            filter="none" if stored == shape else "face",
            snapshots=snapshots,
            interval=dns.save_interval,
            itemsize=np.dtype(dns.precision).itemsize,
            paths=paths,
        )
        for index in range(getattr(dns.trajectories, split))
    ]


def imported(entry: Stored, key: str) -> Source:
    header = _read(entry.path, key)
    times = header.times
    slack = 1e-3 * np.diff(times).min() if len(times) > 1 else 0
    first = 0 if entry.start is None else int(np.searchsorted(times, entry.start - slack))
    end = len(times) if entry.stop is None else int(np.searchsorted(times, entry.stop + slack))
    if end - first < 2:
        raise InputError(
            f"{key}: this selects fewer than two snapshots of {entry.path}, whose times run from "
            f"{times[0]:g} to {times[-1]:g}. Widen start and stop; a single snapshot can only "
            "start a DNS, as flow.initial.snapshot."
        )
    kind = header.attributes["filter"]
    return Source(
        settings={"fingerprint": header.attributes["fingerprint"], "range": [first, end]},
        shape=header.shape,
        filter=kind,
        snapshots=end - first,
        interval=float(times[end - 1] - times[first]) / (end - first - 1),
        itemsize=header.dtype.itemsize,
        has_target=kind == "none" or bool({"commutator", "tendency"} & header.arrays.keys()),
        imported=header,
        paths={"store": str(header.path)},
    )


def check_same_flow(sources: Sequence[Source]) -> None:
    """Imported trajectories are batched together, so they must obey one equation."""
    first, *others = (source.imported for source in sources if source.imported)
    for header in others:
        for name in ("lengths", "viscosity", "forcing"):
            if header.attributes[name] != first.attributes[name]:
                raise InputError(
                    f"data: {header.path} has {name} {header.attributes[name]}, but {first.path} "
                    f"has {first.attributes[name]}. List trajectories of one flow."
                )


def leaks(splits: dict[str, list[Source]]) -> list[str]:
    """Reasons why the test data are not independent of the training data."""
    found = set()
    for test in splits["test"]:
        if "snapshot" in test.settings.get("initial", {}) and splits["train"]:
            found.add(
                "Every trajectory starts from one perturbed snapshot. The test data are "
                "independent only if the burn-in is long enough for them to drift apart."
            )
        for seen in (*splits["train"], *splits["valid"]):
            if test.imported and test.settings["fingerprint"] == seen.settings["fingerprint"]:
                firsts, ends = zip(test.settings["range"], seen.settings["range"], strict=True)
                if max(firsts) < min(ends) - 1:
                    found.add("The test data overlap the training or validation data.")
    return sorted(found)
