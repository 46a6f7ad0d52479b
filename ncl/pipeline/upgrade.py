"""Finds the stored trainings that were wrong, where it takes their closure to tell which."""

from collections.abc import Collection, Sequence

from ncl.errors import InputError
from ncl.jobs.job import Job
from ncl.jobs.training import TrainPosterior
from ncl.pipeline.capacity import run_trials
from ncl.planning.trials import Trials, momentum_trial
from ncl.store import migrations


def _on_profiles(jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if isinstance(job.settings, TrainPosterior) and job.settings.target]


def wrong_trainings(jobs: Sequence[Job]) -> set[str]:
    """Gives the addresses of those whose friction left out a net force of their closure."""
    wrong = set()
    for job in _on_profiles(jobs):
        if migrations.may_have_seen_viscous_stress_alone(job.artifact().folder):
            try:
                run_trials(Trials(device="cpu", trials=[momentum_trial(job, jobs)]))
            except InputError:
                wrong.add(job.address)
    return wrong


def note_sound_trainings(jobs: Sequence[Job], still_wrong: Collection[str]) -> None:
    for job in _on_profiles(jobs):
        if job.address not in still_wrong:
            migrations.note_total_stress(job.artifact().folder)
