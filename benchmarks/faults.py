"""Faults at random points of every stage. Each must end on the bits of an undisturbed run.

A trial takes a finished experiment, has one job run again, and disturbs that run or its files.
The disturbed run may stop on an error that names the cause; the run after it may not.
"""

import argparse
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks import disturbing
from benchmarks.disturbing import DAMAGES, STOPS, Outcome
from ncl.config.loading import load_config
from ncl.config.schema import merge
from ncl.evaluation.worth import pricing
from ncl.jobs.job import FROZEN, LOG, RESULTS, Job
from ncl.pipeline import status
from ncl.pipeline.experiment import Experiment
from ncl.pipeline.terminal import plain_errors
from ncl.runtime import runner
from ncl.store import artifact, ledger, trajectory_writer

CONFIG = {
    "name": "faults",
    "device": "cpu",
    "checkpoint_seconds": 0,
    "flow": {"reynolds": 50, "initial": {"peak_wavenumber": 2}},
    "dns": {
        **{"resolution": 32, "store_resolution": 16, "trajectories": {"train": 1}},
        **{"burn_in": 0.02, "duration": 0.1, "save_interval": 0.01},
    },
    "les": {"resolutions": [8], "substeps": 1},
    "models": [
        {"name": "smagorinsky", "closure": "smagorinsky"},
        {"name": "cnn", "closure": "cnn", "options": {"channels": [4], "radii": 1}},
    ],
    "prior": {"iterations": 8, "batch_size": 2},
    "posterior": {"iterations": 4, "windows": 2, "unroll": 2},
    "evaluation": {"horizon": 0.03, "windows": 2, "worth": False},
}
# With every stage, and a DNS that is fine enough to keep starts for the ladders.
_WHOLE = merge(CONFIG, {"dns": {"resolution": 64}, "evaluation": {"worth": True}})
# Three snapshots, so that a trajectory has whole chunks, and one that is half filled.
_CHUNK_BYTES = 3 * 2 * 16**2 * 4
# These hold timings, so only their checksums vouch for them.
_TIMED = re.compile(r"(record\.json|cost|report\.html|summary\.txt)")
_SAVE = Figure.savefig
FAULTS = [*STOPS, *(f"{how}, {when}" for how in DAMAGES for when in ("running", "paused", "done"))]
SAFEGUARDS = {
    "checksums": (artifact, "remembered", lambda _, __, sums, ___: artifact.digest(sums)),
    "ledger": (ledger.Ledger, "check", lambda *_: None),
    "guard": (runner, "_guard", lambda *_: lambda: None),
}


def run() -> None:
    """What `ncl run` does, without the seconds that Snakemake and each job take to start."""
    with plain_errors():
        experiment = Experiment(load_config([], _WHOLE))
        current = experiment.current()
        due = experiment.due(current)
        with experiment.claim():
            experiment.open(due)
            experiment.show(current)
            for job in due:
                Path(job.file(LOG)).parent.mkdir(parents=True, exist_ok=True)
                stage = import_module(f"ncl.stages.{job.stage}").run
                runner.main(stage, job.file(FROZEN), job.file(LOG))
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            experiment.show(experiment.current())


def files_under(*folders: Path) -> list[Path]:
    found = (Path(top, name) for f in folders for top, _, names in os.walk(f) for name in names)
    return sorted(path for path in found if not path.is_symlink())


def bits() -> dict[Path, bytes]:
    """Of every result as it is stored, and as it is shown."""
    outputs = files_under(*RESULTS.glob("_store/*/*/output"))
    shown = [path for path in RESULTS.glob("faults/**/*") if path.suffix in (".csv", ".png")]
    shown += RESULTS.glob("faults/metrics/*")
    return {path: path.read_bytes() for path in (*outputs, *shown) if not _TIMED.search(path.name)}


@dataclass(frozen=True, eq=False)
class Campaign:
    """Works in the current folder, from a finished experiment that is kept in `template`."""

    template: Path
    jobs: list[Job]
    expected: dict[Path, bytes]

    def reset(self, without: Job | None) -> None:
        for name in (RESULTS, ".snakemake"):
            shutil.rmtree(name, ignore_errors=True)
        shutil.copytree(self.template, RESULTS, symlinks=True)
        if without:
            shutil.rmtree(without.artifact().folder)

    @cache  # noqa: B019
    def moments(self, index: int) -> int:
        self.reset(self.jobs[index])
        return disturbing.forked(run, self.jobs[index].artifact().folder).moments

    def trial(self, chance: random.Random, faults: Sequence[str]) -> tuple[str, str, str]:
        """The stage, the fault, and how it ended."""
        fault, index = chance.choice(faults), chance.randrange(len(self.jobs))
        job, moment = self.jobs[index], chance.randrange(self.moments(index))
        how, _, when = fault.partition(", ")
        own, hit = job.artifact().folder, Path("hit")
        hit.write_text("")

        def damage(*places: Path) -> None:
            # A group first, or the many files of a zarr store would draw nearly every fault.
            groups = [files_under(place) or [place] for place in places if place.exists()]
            groups = [[path for path in group if path.is_file()] for group in groups]
            if groups := list(filter(None, groups)):
                hit.write_text(str(path := chance.choice(chance.choice(groups))))
                DAMAGES[how](path, chance)

        def at_work() -> None:
            inputs = [folder for role in job.inputs for folder in job.input_folders(role)]
            drafts = 3 * [job.artifact().draft]
            damage(
                own, *drafts, Path(job.file(FROZEN)), *chance.sample(inputs, min(3, len(inputs)))
            )

        def disturbed(act: Callable[[], None]) -> Outcome:
            return disturbing.forked(run, own, moment, act)

        self.reset(None if when == "done" else job)
        if when == "done":
            first = disturbing.forked(run)
            damage(*4 * [own], RESULTS / "faults", Path(".snakemake"))
        elif when == "paused":
            first = disturbed(lambda: STOPS["kill -9"](chance))
            damage(own, job.artifact().draft)
        else:
            first = disturbed(at_work if when else lambda: STOPS[how](chance))
        # Only a fault that took effect counts.
        if not (hit.read_text() if when else first.was_struck and first.code):
            return self.trial(chance, faults)
        return job.stage, fault, self._judge(first, how, hit.read_text())

    def _judge(self, first: Outcome, how: str, hit: str) -> str:
        causes = {"full disk": "No space left|File too large", "SIGTERM": "Stopped"}
        # A lock is named by its folder, which begins with a dot until it is won.
        folder, *lock = re.split(r"/\.?holder\b", hit or "\0")
        cause = causes.get(how) or re.escape(folder) + r"/\.?holder" * bool(lock)
        if first.code > 0 and ("Traceback" in first.printed or not re.search(cause, first.printed)):
            return f"FAILED: the error does not name the cause ({hit}):\n{first.printed}"
        if (last := disturbing.forked(run)).code:
            return f"FAILED: the next run did not finish ({hit}):\n{last.printed}"
        found = bits()
        if wrong := [str(p) for p in found | self.expected if found.get(p) != self.expected.get(p)]:
            return f"FAILED: other bits in {', '.join(wrong[:3])} ({hit})"
        if re.search(r"running:|paused:|damaged|No experiment", status.describe(verify=True)):
            return f"FAILED: it does not count as done ({hit}):\n{status.describe()}"
        return "named error, then same bits" if first.code > 0 else "same bits"


def sketch(figure: Figure, file: BytesIO, **options: Any) -> None:
    """The data alone. Laying out text would take half of the campaign, and touches no file."""
    figure.set_layout_engine("none")
    figure.legends.clear()
    for axes in figure.axes:
        for text in axes.texts:
            text.set_visible(False)
        axes.set_axis_off()
        axes.set_title("", y=1)
    _SAVE(figure, file, **{**options, "dpi": 20})


def prepare(template: Path) -> Campaign:
    trajectory_writer._CHUNK_BYTES, Figure.savefig = _CHUNK_BYTES, sketch
    # Real timings would make every priced result differ.
    pricing.seconds_alone_and_shared = lambda *_: ([1.0, 1.0], [1.0, 1.0])
    # In this process, so that every fork finds its modules imported and its kernels compiled.
    run()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    shutil.copytree(RESULTS, template, symlinks=True)
    return Campaign(template, Experiment(load_config([], _WHOLE)).jobs, bits())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first trial")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS, metavar="FAULT")
    parser.add_argument("--without", choices=SAFEGUARDS, help="switch a safeguard off")
    options, started = parser.parse_args(), time.perf_counter()
    if options.without:
        setattr(*SAFEGUARDS[options.without])
    endings: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        campaign = prepare(Path("template"))
        for number in range(options.first, options.first + options.count):
            chance = random.Random(f"{options.seed} {number}")
            stage, fault, ending = campaign.trial(chance, options.faults)
            if ending.startswith("FAILED"):
                print(f"Trial {number}: {fault} in {stage}. {ending}", flush=True)
            endings.update((row, ending.partition(":")[0]) for row in (stage, fault, "all"))
    columns = ("same bits", "named error, then same bits", "FAILED")
    print(f"{'':18}", *columns, sep="  ")
    for row in (*FAULTS, *dict.fromkeys(job.stage for job in campaign.jobs), "all"):
        print(f"{row:18}", *(f"{endings[row, c]:{len(c)}}" for c in columns), sep="  ")
    print(f"{time.perf_counter() - started:.0f} s")
    sys.exit(endings["all", "FAILED"] > 0)


if __name__ == "__main__":
    main()
