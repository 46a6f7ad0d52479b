"""The time of a dry run, from the command to its last line, against the number of jobs."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import report


def dry_run(seeds: int) -> dict[str, float]:
    """Each training seed adds eight jobs to the default experiment."""
    settings = f"training_seeds={list(range(seeds))}"
    command = [sys.executable, "-m", "ncl", "run", "-n", "--config", settings]
    with tempfile.TemporaryDirectory() as folder:
        started, before = time.perf_counter(), os.times()
        printed = subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.STDOUT)
        seconds, cpu_seconds = time.perf_counter() - started, sum(os.times()[:4]) - sum(before[:4])
    jobs = len(re.findall("^Would run", printed, re.MULTILINE))
    return {"jobs": jobs, "seconds": seconds, "cpu_seconds": cpu_seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    out = parser.parse_args().out
    report([dry_run(seeds) for seeds in (1, 77, 155, 311, 624)], out)


if __name__ == "__main__":
    main()
