"""Runs a real DNS job, and sets its time beside that of the same number of bare steps."""

import argparse
import re
import tempfile
from contextlib import chdir
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

import ncl
from benchmarks.measuring import hardware, median_ms, published_flow, report, run_job
from ncl.config.schema import Config
from ncl.jobs.job import Job
from ncl.pipeline.experiment import Experiment
from ncl.solver.stepping import make_stepper


def timed(job: Job) -> dict[str, Any]:
    launched, figures = datetime.now(), run_job(job)
    log = Path("job.log").read_text()
    ended, steps, pace = re.findall(r"(.+) INFO (\d+) steps, (\S+) ms", log)[-1]
    loop = int(steps) * float(pace) / 1e3
    return {
        "steps": int(steps),
        "job_ms_per_step": float(pace),
        "start_s": (datetime.fromisoformat(ended) - launched).total_seconds() - loop,
        "outside_the_loop_s": figures["wall_s"] - loop,
        **figures,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs="+", default=[2048, 2048])
    parser.add_argument("--store", type=int, default=256, help="the stored resolution")
    parser.add_argument("--duration", type=float, default=5)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    settings = {
        "flow": {
            "dimension": len(arguments.shape),
            "reynolds": 6000,
            "initial": {"peak_wavenumber": 20},
        },
        "dns": {
            **{"resolution": arguments.shape, "store_resolution": arguments.store, "burn_in": 0},
            **{"duration": arguments.duration, "save_interval": 0.0025},
        },
        "les": {"resolutions": arguments.store},
        "models": [],
        "evaluation": {"horizon": 0.0025},
    }
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        experiment = Experiment(Config.model_validate(settings))
        # The first job fills the compile cache.
        first, row = (timed(job) for job in experiment.up_to("dns")[:2])
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_num_threads(experiment.config.threads)
    flow = published_flow(arguments.shape)
    stepper = make_stepper(flow, ncl.random_field(flow.grid, peak_wavenumber=20, device=device))
    count = max(2, min(500, 2**31 // flow.grid.cells))
    bare = median_ms(lambda: stepper.advance(1e-5, count), 3, 5) / count
    row.update(
        bare_ms_per_step=bare,
        overhead=row["job_ms_per_step"] / bare - 1,
        first_job_wall_s=first["wall_s"],
    )
    report(
        [{"size": "x".join(map(str, arguments.shape)), **row, "hardware": hardware(device)}],
        arguments.out,
    )


if __name__ == "__main__":
    main()
