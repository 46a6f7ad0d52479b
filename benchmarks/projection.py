"""Projects the GPU time of `config/paper_2d.yaml` from measured steps and iterations."""

import argparse
import csv
from functools import partial
from pathlib import Path

import torch

import ncl
from benchmarks.measuring import hardware, median_ms, published_flow, report
from ncl.closures.cnn import CNN
from ncl.config.loading import load_config
from ncl.config.training import Prior
from ncl.learning.adam import Adam
from ncl.learning.losses import prior_loss
from ncl.learning.objective import Objective
from ncl.pipeline.plan import plan

CONFIGS = Path(__file__).parents[1] / "config"


def prior_ms(size: int, training: Prior, device: torch.device) -> float:
    flow = published_flow([size, size])
    closure = CNN(flow).to(device)
    u = ncl.random_field(flow.grid, device=device).repeat(training.batch_size, 1, 1, 1)
    adam = Adam(Objective(closure, partial(prior_loss, closure, flow, training)), training, True)
    return median_ms(partial(adam.step, 0, (u, flow.force(u))), repeats=5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speed", type=Path, help="the output of benchmarks.speed on this GPU")
    parser.add_argument("--dns-steps", type=int, default=120_000, help="per trajectory")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    device = torch.device("cuda")
    with arguments.speed.open() as file:
        measured = {
            (row["work"], row["size"]): float(row["ncl_ms"])
            for row in csv.DictReader(file)
            if (row["device"], row["precision"]) == ("cuda", "float32")
        }
    config = load_config([CONFIGS / "config.yaml", CONFIGS / "paper_2d.yaml"])
    jobs = plan(config)
    counts = {("dns", "4096x4096"): arguments.dns_steps * sum(job.stage == "dns" for job in jobs)}
    for [size] in config.les.resolutions:
        grid = f"{size}x{size}"
        measured["prior", grid] = prior_ms(size, config.prior, device)
        for stage in ("prior", "posterior"):
            trainings = [job for job in jobs if job.label.startswith(f"cnn_{stage}_{grid}")]
            counts[stage, grid] = sum(
                job.settings["training"]["iterations"] for job in trainings if job.stage == stage
            )
    rows = [
        {"work": work, "size": size, "ms": measured[work, size], "count": count}
        | {"minutes": measured[work, size] * count / 6e4, "hardware": hardware(device)}
        for (work, size), count in counts.items()
    ]
    report(rows, arguments.out)


if __name__ == "__main__":
    main()
