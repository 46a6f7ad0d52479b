"""Assembles the self-contained report."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from importlib.resources import files
from pathlib import Path

import yaml
from jinja2 import Environment, StrictUndefined

from ncl.report import (
    animation,
    bodies,
    channel_figures,
    channels,
    curve_errors,
    flow_figures,
    ranking_figures,
    scalars,
    statistics,
    study_figures,
    tables,
    worth,
)
from ncl.report.captions import CAPTIONS
from ncl.report.gallery import Gallery, Picture
from ncl.report.scores import write_scores
from ncl.report.study import Ranking, Study, grouped
from ncl.report.style import COLOURS, Style
from ncl.store.files import write_bytes

_RANKING_FIGURES = {
    "evolution": ranking_figures.evolution,
    "spectra": ranking_figures.spectra,
}


def _style(study: Study, rankings: Sequence[Ranking]) -> Style:
    rows = study.shown
    # Colours would repeat, so the models that are drawn choose first.
    if len(grouped(rows, "model")) > len(COLOURS):
        rows = [entry.first for ranking in rankings for entry in ranking.leading().entries] + rows
    return Style([name for name in dict.fromkeys(row["model"] for row in rows) if name != "none"])


def _of_ranking(study: Study, ranking: Ranking, style: Style, gallery: Gallery) -> list[Picture]:
    leading, plain = ranking.leading(), ranking.baseline.first
    pictured = "scalar" if ranking.has("scalars") else "vorticity"
    drawn = {**_RANKING_FIGURES, pictured: ranking_figures.vorticity}
    if ranking.has("scalars"):
        drawn["scalar_spectra"] = scalars.spectra
    if ranking.has("periodic"):
        drawn["statistics"] = statistics.beside_data
    if plain.get("layers"):
        drawn["layers"] = statistics.layers
    if ranking.has("long_run"):
        drawn["long_run"] = statistics.long_run
    slug, caption = ranking.slug, CAPTIONS["errors"]
    found = [gallery.figure(f"errors_{slug}", caption, ranking_figures.errors, ranking, style)]
    chosen = "" if leading == ranking else " Only the best models are drawn."
    for name, draw in drawn.items():
        caption = CAPTIONS[name] + chosen
        found.append(gallery.figure(f"{name}_{slug}", caption, draw, leading, style))
    if given := study.given_spectra(ranking):
        dns = study.flows().get(plain["test_flow"])
        name, measured = f"given_spectra_{slug}", flow_figures.measured_spectra
        caption = CAPTIONS["given_spectra"]
        found.append(gallery.figure(name, caption, measured, leading, dns, given, style))
    caption = CAPTIONS["film"].format(field=pictured) + chosen
    film = gallery.film(f"{pictured}_{slug}", caption, animation.vorticity, leading)
    return [*found, film]


def _of_channel(channel: channels.Channel, style: Style, gallery: Gallery) -> Iterator[Picture]:
    drawn = {"profiles": channel_figures.profiles} if channel.has_mean_flow else {}
    if channel.has_scalars:
        drawn["scalar_profiles"] = scalars.profiles
    drawn["slices" if channel.has_mean_flow else "plumes"] = channel_figures.slices
    for name, draw in drawn.items():
        yield gallery.figure(f"{name}_{channel.slug}", CAPTIONS[name], draw, channel, style)


def _of_body(flow: bodies.PastBody, style: Style, gallery: Gallery) -> Iterator[Picture]:
    drawn = {"streamlines": bodies.streamlines, "stations": bodies.stations, "wall": bodies.wall}
    for name, draw in drawn.items():
        yield gallery.figure(f"{name}_{flow.slug}", CAPTIONS[name], draw, flow, style)


def _of_channels(
    walled: Sequence[channels.Channel], style: Style, gallery: Gallery
) -> Iterator[Picture]:
    """One flow on one grid needs no figure beside its table."""
    scored = [
        c
        for c in walled
        if any(e.values("friction_error") for e in c.entries if e is not c.baseline)
    ]
    if len(scored) > 1:
        caption = CAPTIONS["channel_errors"]
        yield gallery.figure("channel_errors", caption, channel_figures.errors, scored, style)


def _of_costs(rankings: Sequence[Ranking], style: Style, gallery: Gallery) -> Iterator[Picture]:
    comparable: dict[str, list[Ranking]] = {}
    for ranking in rankings:
        comparable.setdefault(ranking.slug.partition("_")[2], []).append(ranking.leading())
    for name, group in comparable.items():
        caption = CAPTIONS["cost"].format(case=group[0].title.partition(", ")[2])
        yield gallery.figure(f"cost_{name}", caption, study_figures.cost, group, style)


def _of_flows(study: Study, gallery: Gallery) -> Iterator[Picture]:
    for name, dns in study.flows().items():
        caption = CAPTIONS["dns"].format(flow=name)
        yield gallery.figure(f"dns_{name}", caption, flow_figures.budget, dns)


def _of_filters(study: Study, gallery: Gallery) -> Picture:
    caption = CAPTIONS["filter_spectra"]
    return gallery.figure("filter_spectra", caption, study_figures.filter_spectra, study.filters())


def _of_trainings(study: Study, style: Style, gallery: Gallery) -> Iterator[Picture]:
    labelled = [
        {**row, "kind": "constants" if row["constants"] else row["stage"]}
        | {"on_profiles": bool(row["target"])}
        for row in filter(study.is_shown, study.trainings)
    ]
    for rows in grouped(labelled, "resolution", "filter", "formulation", "kind", "on_profiles"):
        first, kind = rows[0], rows[0]["kind"]
        parts = [first["resolution"], first["filter"], *filter(None, [first["formulation"]])]
        if first["on_profiles"]:
            parts.append("profiles")
        if kind == "constants":
            rows = [{**row, "fitted": tables.constant_of(study.tested(row))} for row in rows]
        draw = study_figures.constants if kind == "constants" else study_figures.training
        caption = CAPTIONS[kind].format(case=", ".join(parts))
        yield gallery.figure("_".join(["training", kind, *parts]), caption, draw, rows, style)


def write_report(study: Study, folder: Path, workers: Executor) -> None:
    for module in (worth, statistics):
        module.write_table(study, folder)
    tables.write_tables(study, folder)
    write_scores(study, folder)
    bodies.write_tables(study, folder)
    past_bodies = channels.free_runs(study, "body", bodies.PastBody)
    if walled := channels.free_runs(study, "channel", channels.Channel):
        channels.write_tables(study, folder)
        scalars.write_tables(study, folder)
    rankings, priced = study.rankings(), [worth.Worth(study, **found) for found in study.prices]
    # A finer grid without models is there for the plot of cost alone.
    ranked = [ranking for ranking in rankings if len(ranking.entries) > 1] or rankings
    further = [line for channel in walled for line in channel.findings()]
    further += [line for flow in past_bodies for line in flow.findings()]
    further += [line for found in priced for line in found.findings()]
    write_bytes(folder / "summary.txt", tables.findings(study, ranked, further).encode())

    style, gallery = _style(study, ranked), Gallery(folder, workers)
    sections = {ranking.title: _of_ranking(study, ranking, style, gallery) for ranking in ranked}
    # The ladders say more, but they leave out the finer grids that a config lists.
    if not priced or len(ranked) < len(rankings):
        sections["Cost"] = list(_of_costs(rankings, style, gallery))
    sections["Errors against Reynolds number and grid"] = list(_of_channels(walled, style, gallery))
    sections["Training"] = list(_of_trainings(study, style, gallery))
    parts = {
        "rankings": [
            (ranking, tables.ranking_table(ranking, study.swept, study.own_metrics))
            for ranking in ranked
        ],
        "curve_errors": [
            (ranking, curve_errors.table(ranking.leading(), study.given_spectra(ranking)))
            for ranking in ranked
            if ranking.has("periodic")
        ],
        "meanings": {k: text for each in ranked for k, text in tables.meanings(each).items()},
        "sweeps": tables.sweeps(study),
        "matrices": tables.matrices(study),
        "channels": [
            (channel, scalars.table(channel), list(_of_channel(channel, style, gallery)))
            for channel in walled
        ],
        "bodies": [(flow, list(_of_body(flow, style, gallery))) for flow in past_bodies],
        "worth": [
            (w, gallery.figure(f"worth_{w.slug}", CAPTIONS["worth"], w.figure, style))
            for w in priced
        ],
        "flow_table": tables.flows(study),
        "flow_figures": list(_of_flows(study, gallery)),
        "filter_table": tables.filter_analysis(study),
        "filter_figure": _of_filters(study, gallery) if study.analyses else None,
        "config": yaml.safe_dump(study.config, sort_keys=False, default_flow_style=None),
    }
    template = files("ncl.report").joinpath("report.html.jinja").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    text = page.render(study=study, sections=sections, gallery=gallery, **parts)
    write_bytes(folder / "report.html", text.encode())
    gallery.close()
