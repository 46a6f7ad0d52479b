"""The parts of the user's own that jobs will load, each with what is needed to try it first."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from ncl.config.fields import Precision, Record
from ncl.config.parts import Part
from ncl.config.physics import Physics
from ncl.pipeline.job import Job
from ncl.pipeline.settings import Coarsen, Evaluate, Train


class Trial(Record):
    role: Literal["closure", "trained closure"]
    part: Part
    physics: Physics
    precision: Precision


class Trials(Record):
    device: str
    trials: list[Trial]


def _trials(job: Job, coarse: Mapping[str, Physics]) -> Iterator[Trial]:
    settings = job.settings
    if isinstance(settings, Train | Evaluate) and settings.recipe:
        trains = isinstance(settings, Train)
        yield Trial(
            role="trained closure" if trains else "closure",
            part=Part(**dict(settings.recipe)),
            physics=coarse[job.inputs["train" if trains else "test"][0]],
            precision=settings.precision,
        )


def trials_for(due: Sequence[Job], planned: Sequence[Job]) -> list[Trial]:
    coarse = {j.address: j.settings.physics for j in planned if isinstance(j.settings, Coarsen)}
    own = (trial for job in due for trial in _trials(job, coarse) if trial.part.sources)
    return list({repr(trial): trial for trial in own}.values())
