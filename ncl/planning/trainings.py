"""Plans the jobs that make each model's closures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from ncl.config.closures import BUILT_INS
from ncl.config.fields import suggestion
from ncl.config.loading import validate
from ncl.config.schema import TRAINING_FLOW, merge
from ncl.config.sweeps import Member, members
from ncl.config.training import LOSSES, OwnWindows, Posterior, Prior, Training
from ncl.errors import InputError
from ncl.jobs.job import Cost, Job
from ncl.jobs.report import Labels
from ncl.jobs.training import (
    FitConstant,
    Learn,
    ProfileTarget,
    Train,
    TrainPosterior,
    TrainPrior,
)
from ncl.parts.describing import describe
from ncl.planning import costs, validation
from ncl.planning.builder import Assembly
from ncl.planning.cases import Candidate, Case
from ncl.planning.channels import Channels, check_for_profiles
from ncl.planning.splits import distinct_grids
from ncl.planning.warm_starts import lineages


def _trained_by(training: Training, key: str) -> dict[str, Any]:
    if training.loss in LOSSES:
        return {"training": training}
    loss = describe(training.loss, None, {}, f"{key}.loss")
    return {"training": training.model_copy(update={"loss": loss.kind}), "own_loss": loss}


def _flows(member: Member) -> list[str]:
    return [entry.flow for entry in member.model.train_on or []] or [TRAINING_FLOW]


class Trainings:
    def __init__(self, assembly: Assembly, channels: Channels) -> None:
        self.assembly, self.channels = assembly, channels
        self.config, self.splits = assembly.config, assembly.splits
        self.members = members(self.config.models)
        for member in self.members:
            for flow in set(_flows(member)) - self.splits.test_flows.keys():
                remedy = suggestion(flow, self.splits.test_flows)
                raise InputError(f"{member.key}.train_on: no flow is named '{flow}'. {remedy}")
        self.jobs: list[tuple[Labels, Job]] = []
        carrying = self.splits.with_scalars
        names = [m.model.name for m in self.members if carrying.intersection(_flows(m))]
        self._lineages = lineages(self.members, self.splits.dimension, names)
        self._planned: dict[tuple[str, str, str], list[Candidate]] = {}
        self._families: dict[str, list[Member]] = defaultdict(list)
        for member in self.members:
            self._families[member.family].append(member)
        self._schedules: dict[str, tuple[Prior, Posterior]] = {}

    def _prior(self, member: Member) -> Prior:
        values = merge(self.config.prior.model_dump(), member.model.prior)
        return validate(Prior, values, f"{member.key}.prior")

    def _schedule(self, member: Member) -> tuple[Prior, Posterior]:
        """The settings of both stages of a learned closure."""
        if (name := member.model.name) not in self._schedules:
            posterior = self.splits.posterior(member.model, member.key, _flows(member))
            self._schedules[name] = self._prior(member), posterior
        return self._schedules[name]

    def _rivals(self, member: Member) -> tuple[list[Prior], list[Posterior]]:
        """For each stage, the trainings of a member's sweep, its own among them."""
        priors, posteriors = zip(*map(self._schedule, self._families[member.family]), strict=True)
        return [p for p in priors if p.iterations], [p for p in posteriors if p.iterations]

    def candidates(self, member: Member, case: Case, formulation: str) -> list[Candidate]:
        """`case` is of the experiment's own flow. A model with `train_on` serves all its grids."""
        model = member.model
        place = (model.name, case.filter if model.train_on else case.label, formulation)
        if place not in self._planned:
            self._planned[place] = list(self._candidates(member, case, formulation))
        return self._planned[place]

    def _cases(self, member: Member, usual: Case) -> tuple[list[Case], list[OwnWindows]]:
        cases, windows, splits = [], [], self.splits
        for index, entry in enumerate(member.model.train_on or []):
            shapes, key = splits.grids(entry.flow, splits.shapes)
            if entry.resolutions:
                key = f"{member.key}.train_on[{index}].resolutions"
                shapes = distinct_grids(entry.resolutions, splits.dimension, key)
            cases += [Case(entry.flow, shape, usual.filter, key) for shape in shapes]
            windows += [entry.posterior] * len(shapes)
        if len({(case.flow, case.shape) for case in cases}) < len(cases):
            raise InputError(f"{member.key}.train_on: a flow is listed twice on one grid.")
        return cases or [usual], windows

    def _start(
        self, member: Member, case: Case, formulation: str, stage: str, seed: int | None
    ) -> Candidate | None:
        """The weights that a stage starts from. A-priori training goes on from the parent's."""
        name, lineage = member.model.name, self._lineages[member.model.name]
        if lineage.adopted:
            settings, file = lineage.adopted
            job = self.assembly.add(
                "prior", f"{name}_start", settings, {}, Cost(), {}, weights=str(file)
            )
            return Candidate(case.labels(name), job)
        if not lineage.model:
            return None
        parent = next(other for other in self.members if other.model.name == lineage.model)
        trained = [c for c in self.candidates(parent, case, formulation) if c.training]
        usable = [c for c in trained if stage != "prior" or c.labels.stage != "posterior"]
        if not usable:
            remedy = "Give this one prior: {iterations: 0}." if trained else "Train it."
            how = " a-priori" if trained else ""
            raise InputError(
                f"{member.key}.start_from: '{lineage.model}' is not trained{how}. {remedy}"
            )
        alike = [c for c in usable if c.labels.seed == seed]
        return (alike or [c for c in usable if c.labels.seed == usable[0].labels.seed])[-1]

    def _untrained(self, member: Member, case: Case, formulation: str) -> Candidate:
        name = member.model.name
        if start := self._start(member, case, formulation, "posterior", None):
            lineage = self._lineages[name]
            if lineage.model and lineage.recipe != self._lineages[lineage.model].recipe:
                raise InputError(
                    f"{member.key}.network_precision: with no iterations, this model is "
                    f"'{lineage.model}' itself. Train it, or start from that model's folder."
                )
            origin = {"trained_on": start.labels.trained_on}
            labels = case.labels(name).model_copy(update=origin)
            return Candidate(labels, start.training, is_per_grid=start.is_per_grid)
        return Candidate(case.labels(name), recipe=self._lineages[name].recipe)

    def _candidates(self, member: Member, usual: Case, formulation: str) -> Iterator[Candidate]:
        model, key, flows = member.model, member.key, _flows(member)
        closure, (cases, windows) = self._lineages[model.name].recipe, self._cases(member, usual)
        self.channels.check_closure(closure, key)
        if closure.network_precision != "float32" and self.config.les.precision != "float32":
            raise InputError(f"{key}.network_precision: it needs les.precision: float32.")
        kind = BUILT_INS[model.closure].training if model.closure in BUILT_INS else "learned"
        # Even a model that has no use for them may not have bad settings.
        self._prior(member)
        # A constant that the config states is meant, so it is not fitted.
        if kind == "fixed" or (kind == "fitted" and "constant" in (model.options or {})):
            yield self._untrained(member, usual, formulation)
            return
        wall_model, no_slip = self.channels.shared_wall_model(member, cases)
        common = {"recipe": closure, "no_slip": no_slip}
        common |= self.assembly.rollouts(formulation, wall_model)
        if kind == "fitted":
            yield self._train(member, cases, self._fit(member, cases, windows, common))
            return
        (prior, posterior), (priors, posteriors) = self._schedule(member), self._rivals(member)
        validation.check_can_be_ranked(priors, posteriors, key)
        if posterior.iterations and posterior.validation_unroll:
            longest = max(rival.validation_unroll or 0 for rival in posteriors)
            posterior = posterior.model_copy(update={"validation_unroll": longest})
        self.channels.check_noise(prior, flows, f"{key}.prior")
        self.channels.check_noise(posterior, flows, f"{key}.posterior")
        if not prior.iterations and not posterior.iterations:
            yield self._untrained(member, usual, formulation)
            return
        # A flow without a DNS has no commutators, and joins in a-posteriori.
        simulated = self.splits.with_data(flows)
        has_commutators = self.splits.have_targets(simulated)
        if not has_commutators and not posterior.iterations:
            raise InputError(f"{key}: the data have no commutator. Raise posterior.iterations.")
        for seed in model.training_seeds or self.config.training_seeds:
            start = None
            if prior.iterations and has_commutators:
                stated = _trained_by(prior, f"{key}.prior") | self.assembly.on_device
                scored = validation.of_prior(prior, priors, self.config.les.formulations)
                first = TrainPrior(recipe=closure, seed=seed, validation=scored, **stated)
                parent = self._start(member, usual, formulation, "prior", seed)
                own = [case for case in cases if case.flow in simulated]
                yield (start := self._train(member, own, first, parent))
            if posterior.iterations:
                second = self._second(member, cases, posterior, windows, seed=seed, **common)
                start = start or self._start(member, usual, formulation, "posterior", seed)
                yield self._train(member, cases, second, start)

    def _targets(
        self,
        member: Member,
        training: Posterior,
        cases: Sequence[Case],
        windows: Sequence[OwnWindows],
        role: str,
    ) -> ProfileTarget | list[ProfileTarget | None] | None:
        """The profiles of each case that trains on those, in the form that the settings hold."""
        key, sampled = member.key, self.splits.on_snapshots(training, _flows(member))
        targets: list[ProfileTarget | None] = []
        for case, own in zip(cases, windows or [OwnWindows()], strict=True):
            if case.flow not in sampled:
                targets.append(self.channels.target(training, own.statistics, case, key, role))
            elif own.statistics:
                raise InputError(
                    f"{key}.train_on: '{case.flow}' states statistics, but trains on snapshots. "
                    "Profiles need walls, and the model's own posterior.statistics."
                )
            else:
                targets.append(None)
        return targets if len(targets) > 1 and any(targets) else targets[0]

    def _fit(
        self,
        member: Member,
        cases: Sequence[Case],
        windows: Sequence[OwnWindows],
        common: dict[str, Any],
    ) -> Train:
        training = self.splits.posterior(member.model, member.key, _flows(member), "train")
        sampled = self.splits.on_snapshots(training, _flows(member))
        scan = self.splits.scan(training, sampled) if sampled else None
        return FitConstant(
            fit=scan, target=self._targets(member, training, cases, windows, "train"), **common
        )

    def _second(
        self,
        member: Member,
        cases: Sequence[Case],
        training: Posterior,
        windows: Sequence[OwnWindows],
        **common: Any,
    ) -> Train:
        _, rivals = self._rivals(member)
        sampled = self.splits.on_snapshots(training, _flows(member))
        changes = [own.changes(training) for own in windows]
        matchings = [own.matching() for own in windows]
        for case, own in zip(cases, changes or [{}], strict=True):
            if case.flow not in sampled:
                check_for_profiles(training, member.key, has_snapshots=bool(sampled))
                check_for_profiles(
                    Posterior.model_validate(own), f"{member.key}.train_on", has_snapshots=False
                )
        return TrainPosterior(
            target=self._targets(
                member, validation.for_free_runs(training, rivals), cases, windows, "valid"
            ),
            changes=changes if any(changes) else [],
            matchings=matchings if any(matchings) else [],
            validation=validation.of_posterior(rivals, windows),
            **_trained_by(training, f"{member.key}.posterior"),
            **common,
        )

    def _train(
        self, member: Member, cases: Sequence[Case], settings: Train, start: Candidate | None = None
    ) -> Candidate:
        roles = ["train", "valid"] if isinstance(settings, Learn) else ["train"]
        data = [{role: self.assembly.data(case, role) for role in roles} for case in cases]
        if len(cases) > 1:
            mix = [{role: len(jobs) for role, jobs in own.items()} for own in data]
            settings = settings.model_copy(update={"mix": mix})
        inputs = {role: [job for own in data for job in own[role]] for role in roles}
        inputs["model"] = [start.training] if start and start.training else []
        stated = {
            "stage": "prior" if isinstance(settings, TrainPrior) else "posterior",
            "formulation": None if isinstance(settings, TrainPrior) else settings.formulation,
            "seed": settings.seed if isinstance(settings, Learn) else None,
            "trained_on": [(case.flow, case.resolution) for case in cases],
        }
        labels = cases[0].labels(member.model.name).model_copy(update=stated)
        name = cases[0].name(labels)
        each = (
            costs.training(settings.case(index), case.shape) for index, case in enumerate(cases)
        )
        cost = reduce(costs.together, each)
        is_new = (labels.stage, name) not in self.assembly.jobs
        job = self.assembly.add(labels.stage, name, settings, inputs, cost, {f"models/{name}": "."})
        if is_new:
            self.jobs.append((labels, job))
        return Candidate(labels, job, is_per_grid=not member.model.train_on)
