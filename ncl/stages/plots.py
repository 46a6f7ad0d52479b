"""Gathers every result of an experiment into its summary and report."""

import gc
from functools import partial
from pathlib import Path

from safetensors.numpy import load_file

from ncl.jobs.report import PricedLabels, Report
from ncl.report.page import write_report
from ncl.report.study import Row, Study
from ncl.runtime.context import Context
from ncl.runtime.workers import workers
from ncl.store.files import read_json

# Only a fit states the constants that it tried, and only a training on profiles its target.
_PLAIN_TRAINING = {"constants": None, "target": None}


def _priced(labels: PricedLabels, folder: Path) -> Row:
    found = {**labels.model_dump(), **read_json(folder / "worth.json")}
    pairs = zip(found.pop("rows"), found["closures"], strict=True)
    found["closures"] = [{**row, **price} for row, price in pairs]
    return {**found, "device": read_json(folder / "record.json")["device"]}


def _study(context: Context[Report]) -> Study:
    settings, folders = context.settings, context.job.input_folders
    rows = []
    for labels, folder in zip(settings.rows, folders("evaluations"), strict=True):
        record = read_json(folder / "record.json")
        timing = {key: record[key] for key in ("step_ms", "device")}
        rows.append({**dict(labels), **read_json(folder / "metrics.json"), **timing})
        # Read on demand, since few of a large study's runs are animated.
        rows[-1]["frames"] = partial(load_file, folder / "frames.safetensors")
    trainings = zip(settings.trainings, folders("trainings"), strict=True)
    return Study(
        config=settings.config,
        rows=rows,
        trainings=[
            {**dict(labels), **_PLAIN_TRAINING, **read_json(folder / "history.json")}
            for labels, folder in trainings
        ],
        analyses=[read_json(folder / "analysis.json") for folder in folders("data")],
        other_flows=[
            {**read_json(folder / "analysis.json"), "flow": name}
            for name, folder in zip(settings.test_flows, folders("test_flows"), strict=True)
        ],
        prices=[_priced(*pair) for pair in zip(settings.worth, folders("worth"), strict=True)],
        warnings=settings.warnings,
        software=context.provenance(),
        **settings.model_dump(include={"given", "swept"}),
    )


def _get_ready() -> None:
    """To find this function, a worker must start and import all that draws.

    The garbage collector need not search those libraries again.
    """
    gc.freeze()


def run(context: Context[Report], processes: int = 1) -> None:
    with workers(processes) as pool:
        for _ in range(processes):
            pool.submit(_get_ready)
        write_report(_study(context), context.output, pool)
