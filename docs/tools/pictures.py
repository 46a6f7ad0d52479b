"""Draws the README's picture of turbulence, from a DNS of a minute on a CPU."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

import ncl
from ncl.operators import vorticity

FIGURES = Path(__file__).parents[1] / "figures"
_STEP, _LES_STEP, _BURN_IN, _FORECAST = 2e-4, 1.25e-3, 0.4, 0.2


@torch.no_grad()
def main() -> None:
    dns, les = (
        ncl.NavierStokes(ncl.Grid((n, n)), 1 / 6000, ncl.Kolmogorov(5, 4)) for n in (768, 64)
    )
    u = ncl.random_field(dns.grid, peak_wavenumber=20, seed=12345)
    u = ncl.advance(dns, u, _STEP, round(_BURN_IN / _STEP))
    start, steps = ncl.face_average(u, les.grid.shape), round(_FORECAST / _LES_STEP)
    u = ncl.advance(dns, u, _STEP, round(_FORECAST / _STEP))
    closed = ncl.LES(les, ncl.load_pretrained("stress_2d_64", les))
    panels = {
        "DNS, 768²": (u, dns),
        "The DNS filtered to 64²": (ncl.face_average(u, les.grid.shape), les),
        "LES with a learned closure": (ncl.advance(closed, start, _LES_STEP, steps), les),
        "LES with no closure": (ncl.advance(les, start, _LES_STEP, steps), les),
    }
    figure = Figure((12, 3.3), layout="constrained")
    for plot, (title, (v, flow)) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        plot.imshow(vorticity(v, flow.grid)[0].T, "RdBu_r", vmin=-90, vmax=90, origin="lower")
        plot.set(title=title, xticks=[], yticks=[])
    figure.savefig(FIGURES / "turbulence.png", dpi=110)


if __name__ == "__main__":
    main()
