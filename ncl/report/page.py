"""Assembles the self-contained report."""

import base64
import io
from importlib.resources import files
from pathlib import Path

import yaml
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from ncl.report import (
    case_figures,
    channel_figures,
    channels,
    flow_figures,
    study_figures,
    tables,
    worth,
)
from ncl.report.study import Case, Study, grouped
from ncl.report.style import Style
from ncl.store.files import write_bytes

_CASE_FIGURES = {
    "errors": (
        case_figures.errors,
        "Both errors. Ticks mark single seeds where there are several.",
    ),
    "evolution": (
        case_figures.evolution,
        "Rollouts from filtered DNS snapshots, averaged over test trajectories.",
    ),
    "spectra": (
        case_figures.spectra,
        "Spectra, and the energy exchange with unresolved scales. Positive rates are backscatter.",
    ),
    "vorticity": (
        case_figures.vorticity,
        "The first test trajectory, at the horizon and at its end. In 3D, the first x-y plane.",
    ),
}
_CHANNEL_FIGURES = {
    "profiles": (
        channel_figures.profiles,
        "Each run in its own wall units. Bands and bars are one sampling error.",
    ),
    "slices": (
        channel_figures.slices,
        "The streamwise fluctuation at the end of the average, and at the start of the test data.",
    ),
}
_WORTH_CAPTION = "A closure is worth its cost if it lies to the left of a ladder."


def write_report(study: Study, folder: Path) -> None:
    tables.write_tables(study, folder)
    style, cases = Style([model["name"] for model in study.config["models"]]), study.cases()

    # A finer grid without models is there for the plot of cost alone.
    ranked = [case for case in cases if len(case.entries) > 1] or cases

    if walled := channels.channels(study):
        channels.write_tables(study, folder)
    worth.write_table(study, folder)
    priced = [worth.Worth(found) for found in study.prices]
    further = [line for channel in walled for line in channel.findings()]
    further += [line for found in priced for line in found.findings()]
    write_bytes(folder / "summary.txt", tables.findings(study, ranked, further).encode())

    def embed(figure: Figure, name: str, caption: str) -> dict[str, str]:
        figure.savefig(png := io.BytesIO(), format="png", dpi=130, metadata={"Software": "ncl"})
        write_bytes(folder / "figures" / f"{name}.png", png.getvalue())
        return {"data": base64.b64encode(png.getvalue()).decode(), "caption": caption}

    sections = {
        case.title: [
            embed(draw(case, style), f"{name}_{case.slug}", caption)
            for name, (draw, caption) in _CASE_FIGURES.items()
        ]
        for case in ranked
    }
    channel_sections = [
        (
            channel,
            [
                embed(draw(channel, style), f"{name}_{channel.slug}", caption)
                for name, (draw, caption) in _CHANNEL_FIGURES.items()
            ],
        )
        for channel in walled
    ]
    flows = study.flows()
    for case in ranked:
        flow = case.baseline.first["test_flow"]
        spectra = study.config["evaluation"].get("spectra", [])
        if given := [table for table in spectra if table.get("flow", "training") == flow]:
            figure = flow_figures.measured_spectra(case, flows.get(flow), given, style)
            caption = "Beside the spectra that the config gives. Each LES starts at t = 0."
            sections[case.title].append(embed(figure, f"given_spectra_{case.slug}", caption))
    comparable: dict[str, list[Case]] = {}
    # The ladders say more, but they leave out the finer grids that a config lists.
    for case in cases if not priced or len(ranked) < len(cases) else []:
        comparable.setdefault(case.slug.partition("_")[2], []).append(case)
    sections["Cost"] = [
        embed(
            study_figures.cost(group, style),
            f"cost_{name}",
            f"{group[0].title.partition(', ')[2].capitalize()}. Each grid is scored against the "
            "DNS filtered to that grid. A closure earns its price if it is better than a finer "
            "grid without one (evaluation.finer_resolutions) at the same cost.",
        )
        for name, group in comparable.items()
    ]
    sections["Training"] = []
    labelled = [{**row, "fitted": "constants" in row} for row in study.trainings]
    labelled = [{**row, "on_profiles": "target" in row} for row in labelled]
    keys = ("resolution", "filter", "formulation", "stage", "fitted", "on_profiles")
    for rows in grouped(labelled, *keys):
        first = rows[0]
        kind = "constants" if first["fitted"] else first["stage"]
        parts = [first["resolution"], first["filter"], *filter(None, [first["formulation"]])]
        parts += ["profiles"] * first["on_profiles"]
        title = {"constants": "Fitted constants", "prior": "A-priori", "posterior": "A-posteriori"}[
            kind
        ]
        draw_group = study_figures.constants if first["fitted"] else study_figures.training
        name = "_".join(["training", kind, *parts])
        sections["Training"].append(
            embed(draw_group(rows, style), name, f"{title}: grid {', '.join(parts)}.")
        )

    template = files("ncl.report").joinpath("report.html.jinja").read_text(encoding="utf-8")
    page = (
        Environment(autoescape=True, undefined=StrictUndefined)
        .from_string(template)
        .render(
            study=study,
            rankings=[(case, tables.ranking(case)) for case in ranked],
            sections=sections,
            channels=channel_sections,
            worth=[(w, embed(w.figure(style), f"worth_{w.slug}", _WORTH_CAPTION)) for w in priced],
            flow_table=tables.flows(study),
            flow_figures=[
                embed(flow_figures.budget(flow), f"dns_{name}", f"Flow {name}, each trajectory.")
                for name, flow in flows.items()
            ],
            filter_table=tables.filter_analysis(study),
            filter_figure=study.analyses
            and embed(
                study_figures.filter_spectra(study.filters()),
                "filter_spectra",
                "Averaged over time and trajectories.",
            ),
            config=yaml.safe_dump(study.config, sort_keys=False, default_flow_style=None),
        )
    )
    write_bytes(folder / "report.html", page.encode())
