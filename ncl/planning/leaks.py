"""Refuses an experiment that would test a model on data that one was trained or validated on."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ncl.config.identity import identity
from ncl.config.parts import Part
from ncl.errors import InputError
from ncl.jobs.dns import CoarsenImported, Simulate, SnapshotStart
from ncl.jobs.job import Job
from ncl.parts.code_digest import with_code_digests
from ncl.planning.shared_snapshots import Likeness, StoredSnapshots, steepest_gradient
from ncl.store.files import digest
from ncl.store.layout import read_header
from ncl.store.outside import EDITED, read_outside

# Two runs that differ by less than this share of the velocity are one and the same.
_ALIKE = 1e-2


class _Stretch(NamedTuple):
    """A span of time of one solution. `origin` stands for its equation and its start."""

    origin: str
    start: float
    stop: float

    def overlaps(self, other: "_Stretch") -> bool:
        shared = min(self.stop, other.stop) - max(self.start, other.start)
        return self.origin == other.origin and shared > 1e-6 * (self.stop - self.start)


def _origin(physics: dict[str, Any], start: Any) -> str:
    """The grid is left out, since a finer DNS from one start gives the same flow.

    So are passive scalars, which leave the velocity as it is.
    """
    numbers = [f"{number:.6g}" for number in (physics["viscosity"], *physics["lengths"])]
    stated = sorted(physics.keys() - {"shape", "scalars", "rotation"})
    buoyant = [scalar for scalar in physics.get("scalars", []) if scalar.get("buoyancy")]
    forces = [physics["forcing"], physics.get("rotation"), buoyant]
    if "solid" in physics:
        forces.append(physics["solid"])
    return digest(with_code_digests([numbers, forces, stated, start]))


def _seeded_origin(dns: dict[str, Any]) -> str:
    """`dns` are the settings of a DNS, as JSON. What a seed gives depends on the grid."""
    seeded = [dns["seed"], dns["physics"]["shape"]] if dns["seed"] else []
    return _origin(dns["physics"], [dns["initial"], *seeded])


@cache
def _growth_rate(path: Path, fingerprint: str) -> float:
    """Many trajectories start from one snapshot, which is read once for each content."""
    return steepest_gradient(read_header(path))


class PlannedTrajectory:
    """A trajectory that a planned DNS gives."""

    def __init__(self, job: Job) -> None:
        assert isinstance(job.settings, Simulate)
        self.job, self.settings, self.name = job, job.settings, f"the DNS {job.label}"

    def _stretch(self, origin: str, time: float = 0) -> _Stretch:
        settings, start = self.settings, time + self.settings.burn_in
        return _Stretch(origin, start, start + (settings.snapshots - 1) * settings.save_interval)

    @cached_property
    def without_seed(self) -> _Stretch:
        """What it is if its start ignores the seed."""
        return self._stretch(_seeded_origin({**identity(self.settings), "seed": []}))

    @cached_property
    def stretches(self) -> list[_Stretch]:
        stated, initial = identity(self.settings), self.settings.initial
        found = [self._stretch(_seeded_origin(stated))]
        if isinstance(initial, SnapshotStart):
            header = read_header(Path(self.job.outside[0]))
            growth = _growth_rate(header.path, initial.snapshot) * self.settings.burn_in
            if not initial.perturbation or math.log(initial.perturbation / _ALIKE) + growth < 0:
                origin = _origin(stated["physics"], initial.snapshot)
                found.append(self._stretch(origin, header.times[0]))
        elif (
            isinstance(initial, Part)
            and initial.kind == "channel"
            and not initial.options.get("noise", True)
        ):
            found.append(self.without_seed)
        return found

    @cached_property
    def snapshots(self) -> StoredSnapshots | None:
        """They are known only once the DNS has run."""
        if not self.job.artifact().is_current():
            return None
        return StoredSnapshots(
            read_header(self.job.output / "dns.zarr"), range(self.settings.snapshots)
        )


class Import:
    """A range of a store that the config names."""

    def __init__(self, path: str, indices: range) -> None:
        self.snapshots = StoredSnapshots(read_outside(Path(path)), indices)
        times = self.snapshots.header.times
        self.start, self.stop = times[indices[0]], times[indices[-1]]
        self.name = f"{path} from t = {self.start:g} to {self.stop:g}"

    @cached_property
    def stretches(self) -> list[_Stretch]:
        """A store that ncl has made also says which DNS or import it was filtered from."""
        header = self.snapshots.header
        fingerprint, physics = header.attributes["fingerprint"], identity(header.physics)
        delays = {_origin(physics, fingerprint): 0}
        made = {} if fingerprint.startswith(EDITED) else header.attributes.get("provenance", {})
        while settings := made.get("settings"):
            if made.get("stage") == "dns":
                delays[_seeded_origin(settings)] = settings["burn_in"]
            elif "fingerprint" in settings:
                delays[_origin(physics, settings["fingerprint"])] = 0
            made = made.get("source", {})
        return [_Stretch(o, self.start + delay, self.stop + delay) for o, delay in delays.items()]


def _trajectories(jobs: Sequence[Job], roles: Sequence[str]) -> list[PlannedTrajectory | Import]:
    """Those that some job reads in one of these roles."""
    planned, found = {job.address: job for job in jobs}, dict[Any, PlannedTrajectory | Import]()
    read = (address for job in jobs for role in roles for address in job.inputs.get(role, []))
    for data in (planned[address] for address in dict.fromkeys(read)):
        if not isinstance(data.settings, CoarsenImported):
            dns = data.inputs["dns"][0]
            found.setdefault(dns, PlannedTrajectory(planned[dns]))
        elif (place := (data.outside[0], range(*data.settings.range))) not in found:
            found[place] = Import(*place)
    return list(found.values())


def _remedy(test: PlannedTrajectory | Import, seen: PlannedTrajectory | Import) -> str:
    if isinstance(test, Import) or isinstance(seen, Import):
        return "Test on another trajectory, or keep the two apart with start and stop."
    if isinstance(test.settings.initial, SnapshotStart):
        return (
            f"Both start from one snapshot, and cannot drift {_ALIKE:.0%} apart in the burn-in. "
            "Raise dns.burn_in or flow.initial.perturbation."
        )
    return (
        "Its start is the same for every seed. Train on another flow, and list this one under "
        "evaluation.test_flows, or use only models that train and fit nothing."
    )


def _shared(
    tests: Sequence[PlannedTrajectory | Import], seen: Sequence[PlannedTrajectory | Import]
) -> Iterator[tuple[PlannedTrajectory | Import, PlannedTrajectory | Import]]:
    by_origin: dict[str, list[tuple[_Stretch, PlannedTrajectory | Import]]] = {}
    for trajectory in seen:
        for stretch in trajectory.stretches:
            by_origin.setdefault(stretch.origin, []).append((stretch, trajectory))
    for test in tests:
        for own in test.stretches:
            alike = by_origin.get(own.origin, [])
            yield from ((test, other) for stretch, other in alike if own.overlaps(stretch))
    likeness, imports = Likeness(), [other for other in seen if isinstance(other, Import)]
    for test in tests:
        # The settings of two DNS say all about them.
        for other in seen if isinstance(test, Import) else imports:
            mine, theirs = test.snapshots, other.snapshots
            if mine and theirs and likeness.overlap(mine, theirs):
                yield test, other


def check(jobs: Sequence[Job]) -> list[str]:
    """Every model is tested on every flow, so all flows count. Returns what remains in doubt."""
    seen = _trajectories(jobs, ["train", "valid"])
    tests = _trajectories(jobs, ["test"]) if seen else []
    for test, other in _shared(tests, seen):
        how = "serves as both" if test.name == other.name else f"repeats {other.name}"
        raise InputError(
            f"the test data overlap the training or validation data: {test.name} {how}. "
            + _remedy(test, other)
        )
    if any(isinstance(own.initial, SnapshotStart) for own, _ in _apart_by_seed(tests, seen)):
        return [
            "Every trajectory starts from one perturbed snapshot. The test data are "
            "independent only if the burn-in is long enough for them to drift apart."
        ]
    return []


def _apart_by_seed(
    tests: Sequence[PlannedTrajectory | Import], seen: Sequence[PlannedTrajectory | Import]
) -> Iterator[tuple[Simulate, list[Simulate]]]:
    groups: dict[_Stretch, list[Simulate]] = {}
    for other in seen:
        if isinstance(other, PlannedTrajectory):
            groups.setdefault(other.without_seed, []).append(other.settings)
    for test, (stretch, group) in product(tests, groups.items()):
        if isinstance(test, PlannedTrajectory) and test.without_seed.overlaps(stretch):
            yield test.settings, group


def apart_by_seed(jobs: Sequence[Job]) -> Iterator[tuple[Simulate, list[Simulate]]]:
    """Each test DNS, with those for training or validation that differ from it by seed alone."""
    return _apart_by_seed(_trajectories(jobs, ["test"]), _trajectories(jobs, ["train", "valid"]))
