"""Time, disk and peak memory of `dns` and `filter`, with the default's snapshots and ten times."""

import argparse
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.measuring import report, run_job
from ncl.config.schema import Config, Dns
from ncl.pipeline.experiment import Experiment
from ncl.store.files import disk_use, read_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    out, rows = parser.parse_args().out, []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for factor in (1, 10):
            dns = {"duration": factor * Dns().duration, "trajectories": {"train": 0, "valid": 0}}
            experiment = Experiment(Config.model_validate({"dns": dns, "models": []}))
            for job in experiment.up_to("filter"):
                memory, output = run_job(job)["peak_host_gb"], job.artifact().output
                figures = {"seconds": read_json(output / "record.json")["seconds"]}
                figures.update(disk_mb=disk_use(output) / 1e6, peak_memory_mb=1e3 * memory)
                rows.append({"stage": job.stage, "duration": dns["duration"], **figures})
    report(rows, out)


if __name__ == "__main__":
    main()
