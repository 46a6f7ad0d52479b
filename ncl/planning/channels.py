"""What walls add to an experiment: free runs, and the profiles that they are held against."""

from collections.abc import Iterable, Sequence

from ncl.config.channel import (
    DNS,
    FILTERED_DNS,
    WALL_MODELS,
    Averaging,
    GivenProfiles,
    Statistics,
    Target,
    WallModel,
)
from ncl.config.closures import check_body, check_boundaries, check_scalars
from ncl.config.fields import suggestion
from ncl.config.parts import Part, Recipe
from ncl.config.sweeps import Member
from ncl.config.training import Posterior, Training
from ncl.data.published_profiles import read_profiles
from ncl.errors import InputError
from ncl.jobs.common import FreeRuns, Profiles, Published, Shape, SpinUp
from ncl.jobs.training import ProfileTarget
from ncl.parts.describing import describe
from ncl.planning.cases import Case
from ncl.planning.flows import expected_flow, named_start, physics_of, scalar_starts
from ncl.planning.sources import MOST_SNAPSHOTS, Imported, whole_intervals
from ncl.planning.splits import Splits, split_of

# Dean's correlation is good to a few percent. Beyond this factor, profiles are another flow's.
_SAME_FLOW = 1.25
_FOR_SNAPSHOTS = (
    *("loss", "noise", "initial_unroll", "max_stride", "segments"),
    *("energy_weight", "enstrophy_weight", "spectrum_weight"),
)


class Channels:
    def __init__(self, splits: Splits) -> None:
        self.splits, self.config = splits, splits.config
        evaluation = self.config.evaluation
        if evaluation.profiles and not splits.channels:
            raise InputError("evaluation.profiles: only a flow with walls has profiles.")
        self._check_averaging(evaluation.statistics, splits.test_flows, "evaluation.statistics")
        for model in self.config.models:
            if splits.channels and model.name.lower() in (DNS, FILTERED_DNS):
                raise InputError(f"models: the name '{model.name}' is reserved. Choose another.")
        # By flow and name.
        self.given = self._read_given()
        # By flow.
        self.statistics = dict.fromkeys(splits.test_flows, evaluation.statistics)
        usual = self._described(self.config.les.wall_model, splits.test_flows, "les.wall_model")
        self.wall_models = {f: usual if f in splits.channels else None for f in splits.test_flows}
        for index, other in enumerate(evaluation.test_flows):
            name, key = other.name, f"evaluation.test_flows[{index}]"
            if other.statistics:
                self._check_averaging(other.statistics, [name], f"{key}.statistics")
                self.statistics[name] = evaluation.statistics.overridden_by(other.statistics)
            if stated := other.wall_model:
                self.wall_models[name] = self._described(stated, [name], f"{key}.wall_model")

    def _check_averaging(self, stated: Averaging, flows: Iterable[str], key: str) -> None:
        is_stated = stated.model_dump(exclude={"until"}, exclude_none=True)
        if is_stated and self.splits.channels.isdisjoint(flows):
            raise InputError(f"{key}: only a flow with walls has profiles.")

    def _described(self, stated: WallModel | None, flows: Iterable[str], key: str) -> Part | None:
        if stated is None or stated.kind == "none":
            return None
        if self.splits.channels.isdisjoint(flows):
            raise InputError(f"{key}: only a flow with walls has a wall model.")
        return describe(stated.kind, stated.options, WALL_MODELS, key)

    def wall_model_of(self, member: Member, flow: str) -> Part | None:
        if not (stated := member.model.wall_model):
            return self.wall_models[flow]
        part = self._described(stated, self.splits.test_flows, f"{member.key}.wall_model")
        return part if flow in self.splits.channels else None

    def shared_wall_model(
        self, member: Member, cases: Sequence[Case]
    ) -> tuple[Part | None, list[int]]:
        """Gives the one that a training has, and the places of the cases that keep no slip."""
        parts = {i: self.wall_model_of(member, case.flow) for i, case in enumerate(cases)}
        shared = next(filter(None, parts.values()), None)
        if any(part not in (shared, None) for part in parts.values()):
            raise InputError(
                f"{member.key}.train_on: its flows have different wall models, and weights are "
                "saved with one. Give them the same one, or none."
            )
        walled = (i for i, case in enumerate(cases) if case.flow in self.splits.channels)
        return shared, [index for index in walled if parts[index] != shared]

    def check_closure(self, closure: Recipe, key: str) -> None:
        """Every closure is tested on every flow."""
        try:
            if self.splits.with_bodies:
                check_body(closure, self.splits.dimension)
            for flow in self.splits.test_flows:
                check_boundaries(closure, flow in self.splits.channels)
            if self.splits.with_scalars:
                check_scalars(closure)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    def check_noise(self, training: Training, flows: Sequence[str], key: str) -> None:
        if training.noise and training.iterations and self.splits.channels.intersection(flows):
            raise InputError(f"{key}.noise: it needs a periodic box. Set it to 0.")
        if training.noise and training.iterations and self.splits.with_scalars.intersection(flows):
            raise InputError(f"{key}.noise: it knows nothing of scalars. Set it to 0.")

    def _read_given(self) -> dict[str, dict[str, Published]]:
        flows, groups = self.splits.test_flows, dict[tuple[str, str], list[GivenProfiles]]()
        for index, table in enumerate(self.config.evaluation.profiles):
            key = f"evaluation.profiles[{index}]"
            if table.flow not in flows:
                raise InputError(f"{key}.flow: {suggestion(table.flow, flows)}")
            if table.flow not in self.splits.channels:
                raise InputError(f"{key}.flow: only a flow with walls has profiles.")
            if table.is_past_a_body != (table.flow in self.splits.with_bodies):
                raise InputError(
                    f"{key}: a station, or a column x, goes with a flow that has a solid, and "
                    "every table of such a flow needs one."
                )
            if table.name.lower() in (DNS, FILTERED_DNS):
                raise InputError(f"{key}: the name '{table.name}' is reserved. Choose another.")
            groups.setdefault((table.flow, table.name), []).append(table)
        given: dict[str, dict[str, Published]] = {}
        for (flow, name), tables in groups.items():
            try:
                given.setdefault(flow, {})[name] = read_profiles(tables)
            except InputError as error:
                raise InputError(f"evaluation.profiles '{name}': {error}") from None
        return given

    def _spin_up(self, name: str, split: str, shape: Shape) -> SpinUp | None:
        if self.splits.has_data(split):
            return None
        flow, dns = self.splits.flows[split]
        if flow.initial.kind in ("random", "snapshot"):
            raise InputError("flow.initial: a snapshot starts a DNS, and dns.scheme is none.")
        physics = physics_of(flow, shape, "les.resolutions")
        return SpinUp(
            physics=physics,
            initial=named_start(flow, physics),
            scalar_starts=scalar_starts(flow),
            seed=self.config.seed,
            wall_model=self.wall_models[name],
            **dns.model_dump(include={"burn_in", "cfl"}),
        )

    def _runs(
        self, flow: str, role: str, shape: Shape, count: int, own: Averaging, key: str
    ) -> FreeRuns:
        """What `own` leaves open follows the evaluation, and then the DNS or the data."""
        split = split_of(role, flow)
        spin_up = self._spin_up(flow, split, shape)
        if split in self.splits.flows:
            dns = self.splits.flows[split][1]
            interval, times = dns.save_interval, {"burn_in": dns.burn_in, "duration": dns.duration}
        else:
            interval = max(source.interval for source in self.splits.sources[split])
            times = {"burn_in": 0, "duration": interval * self.splits.intervals(split)}
        for section in (self.statistics[flow], own):
            times |= section.model_dump(exclude_none=True, include={*times})
        until = (own.until or 0) if isinstance(own, Statistics) else 0
        burn_in, samples = (whole_intervals(times[n], interval) for n in ("burn_in", "duration"))
        total = max(burn_in + samples, whole_intervals(until, interval))
        if not (samples and total < MOST_SNAPSHOTS):
            raise InputError(
                f"{key}: a free run must average over at least one interval of {interval:g}, and "
                f"last for fewer than {MOST_SNAPSHOTS:,}. Change its duration."
            )
        return FreeRuns(
            spin_up=spin_up,
            count=count,
            interval=interval,
            burn_in=burn_in,
            samples=samples,
            total=total,
            over_rows=self.wall_models[flow] is not None,
        )

    def test_runs(self, flow: str, shape: Shape) -> FreeRuns | None:
        if flow not in self.splits.channels:
            return None
        split = split_of("test", flow)
        count = len(self.splits.sources[split]) or self.splits.flows[split][1].trajectories.test
        own = self.statistics[flow]
        runs = self._runs(flow, "test", shape, count, own, "evaluation.statistics")
        if own.reference:
            self._check_reference(own.reference, flow)
        is_filtered = flow in self.splits.with_bodies and flow not in self.given
        usual = FILTERED_DNS if is_filtered and self._of_the_data(split) else None
        return runs.model_copy(update={"reference": own.reference or usual})

    def _check_reference(self, name: str, flow: str) -> None:
        key = "evaluation.statistics.reference"
        choices = [*self.given.get(flow, {}), *self._of_the_data(split_of("test", flow))]
        if name not in choices:
            raise InputError(
                f"{key}: the flow {flow} has no profiles '{name}'. {suggestion(name, choices)}"
            )
        if name == FILTERED_DNS and self.config.les.filter_names != ["face"]:
            raise InputError(
                f"{key}: finer runs are face-averaged to meet it. Use les.filters: face."
            )

    def _of_the_data(self, split: str) -> list[str]:
        if not (sources := self.splits.sources[split]):
            return []
        # The mean fields around a body are kept on the coarse grid alone.
        is_whole = all(source.is_unfiltered and not source.physics.solid for source in sources)
        return [DNS, FILTERED_DNS] if is_whole else [FILTERED_DNS]

    def _check_reachable(
        self, name: str, given: Profiles, train: str, shape: Shape, key: str
    ) -> None:
        first = next(iter(self.splits.sources[train]), None)
        physics = (
            first.header.physics
            if isinstance(first, Imported)
            else physics_of(self.splits.flows[train][0], shape, "les.resolutions")
        )
        expected = expected_flow(physics)
        if expected and not 1 / _SAME_FLOW < expected[1] / given.friction_reynolds < _SAME_FLOW:
            raise InputError(
                f"{key}.target: '{name}' has a friction Reynolds number of "
                f"{given.friction_reynolds:.4g}, and this flow one of about {expected[1]:.3g}. "
                "Change flow.reynolds or flow.forcing."
            )

    def target(
        self, training: Posterior, own: Target | None, case: Case, key: str, role: str
    ) -> ProfileTarget:
        """`role` is that of the trajectories from which the free runs start."""
        assert training.statistics
        matching, given = training.statistics.overridden_by(own), self.given.get(case.flow, {})
        key = f"{key}.posterior.statistics"
        train, split = split_of("train", case.flow), split_of(role, case.flow)
        if self.splits.has_data(train):
            for needed in (train, split):
                self.splits.intervals(needed)
        choices = [*given, *self._of_the_data(train)]
        if not choices:
            raise InputError(
                f"{key}: without a DNS there is nothing to train or fit on. "
                "Give evaluation.profiles."
            )
        name = matching.target or choices[0]
        if name not in choices:
            raise InputError(f"{key}.target: no profiles are '{name}'. {suggestion(name, choices)}")
        if isinstance(table := given.get(name), Profiles):
            self._check_reachable(name, table, train, case.shape, key)
        return ProfileTarget(
            name=name,
            given=given.get(name),
            friction_weight=matching.friction_weight,
            runs=self._runs(
                case.flow, role, case.shape, training.validation_windows, matching, key
            ),
        )


def check_for_profiles(training: Posterior, key: str, has_snapshots: bool) -> None:
    """Refuses what training on profiles would have to ignore, unless another case uses it."""
    if training.optimizer == "lbfgs":
        raise InputError(
            f"{key}.posterior.optimizer: lbfgs needs one fixed batch, and training on profiles has "
            "none. Use adam, adamw or muon."
        )
    for name in _FOR_SNAPSHOTS:
        if not has_snapshots and getattr(training, name) != Posterior.model_fields[name].default:
            raise InputError(
                f"{key}.posterior.{name}: this trains on profiles, and that setting is for "
                "snapshots. Remove it."
            )
