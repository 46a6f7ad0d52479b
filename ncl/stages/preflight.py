"""Checks that need torch, run once before any job: `python -m ... DEVICE [MARKER ...]`."""

import sys
import tempfile
import traceback
from pathlib import Path

import torch

from ncl.closures.building import build_closure, check_closure, write_sources
from ncl.config.physics import Physics
from ncl.errors import InputError
from ncl.flows.building import build_flow
from ncl.pipeline.job import Job
from ncl.stages.hardware import usable_gpus
from ncl.store.files import digest


def check_own_closure(job: Job) -> None:
    data = next(Path(need) for need in job.needs if Path(need).parent.name == "filter")
    flow, recipe = build_flow(Physics(**Job.thaw(data).settings["physics"])), job.settings["recipe"]
    dtype = getattr(torch, job.settings["precision"])
    with tempfile.TemporaryDirectory() as folder:
        try:
            closure = build_closure(recipe, flow, write_sources(recipe, Path(folder)))
            if job.stage != "evaluate" and not any(p.requires_grad for p in closure.parameters()):
                raise InputError(
                    "it has nothing to train. To evaluate it as it is, give this model "
                    "prior: {iterations: 0} and posterior: {iterations: 0}."
                )
            check_closure(closure.to(dtype), flow.grid, dtype)
        except Exception as error:  # The user's code may raise anything.
            frames = [f for f in traceback.extract_tb(error.__traceback__) if folder in f.filename]
            place = (
                f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
            )
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            raise InputError(f"models: closure {recipe['closure']}: {kind}{error}{place}") from None


def main(device: str, *markers: str) -> None:
    jobs = [Job.thaw(Path(marker)) for marker in markers]
    try:
        usable_gpus(device)
        for job in {
            digest([j.settings["recipe"], j.inputs.get("train")]): j for j in jobs
        }.values():
            check_own_closure(job)
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
