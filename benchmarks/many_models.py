"""A sweep of smoke-sized models against one of them: the time, and whether the numbers agree."""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from benchmarks.measuring import child_environment, hardware, report, seconds

SMOKE = Path(__file__).parents[1] / "config" / "smoke.yaml"
_RATE = "prior.learning_rate"


def run(
    folder: Path, rates: list[float], cores: int, **settings: Any
) -> tuple[float, dict[tuple[str, str], dict[str, str]]]:
    """The seconds from finished data to the report, and the summary by learning rate and stage."""
    [model] = (m for m in yaml.safe_load(SMOKE.read_text())["models"] if m["closure"] == "cnn")
    config = {"models": [{**model, "sweep": {_RATE: rates}}], "evaluation": {"worth": False}}
    folder.mkdir()
    (folder / "sweep.yaml").write_text(
        yaml.safe_dump({**config, "deterministic": True, **settings})
    )

    def snakemake(*targets: str) -> None:
        options = ["--cores", str(cores), "--configfile", str(SMOKE), "sweep.yaml"]
        command = [sys.executable, "-m", "ncl", "run", *targets, *options]
        subprocess.run(command, cwd=folder, env=child_environment(), check=True, stdout=sys.stderr)

    snakemake("filter")
    taken = seconds(snakemake)
    with (folder / "results" / "smoke" / "summary.csv").open() as file:
        rows = csv.DictReader(file)
        return taken, {(row[_RATE], row["stage"]): row | {"model": ""} for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=12)
    parser.add_argument("--cores", type=int, default=16)
    parser.add_argument("--alone", type=int, help="how many to repeat alone; all by default")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    rates, cores = np.geomspace(1e-3, 1e-2, arguments.models).round(5).tolist(), arguments.cores
    with tempfile.TemporaryDirectory() as scratch:
        # The first run fills the compile cache.
        _, alone = run(Path(scratch, "alone"), rates[: arguments.alone], cores, jobs_per_gpu=1)
        one, _ = run(Path(scratch, "one"), rates[:1], cores)
        many, together = run(Path(scratch, "many"), rates, cores)
    row = {
        "models": len(rates),
        "one_s": one,
        "all_s": many,
        "ratio": many / one,
        "rows_repeated_alone": len(alone),
        "rows_that_differ": sum(together[key] != found for key, found in alone.items()),
        "hardware": hardware(torch.device("cuda" if torch.cuda.is_available() else "cpu")),
    }
    report([row], arguments.out)


if __name__ == "__main__":
    main()
