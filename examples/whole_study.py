"""Open, train, evaluate and plot, on the data that `snakemake filter` or `ncl import` wrote."""

import matplotlib.pyplot as plt
import torch

import ncl


def main(folder: str = "results/default/data/32x32_face", horizon: float = 0.27) -> dict:
    train, test = (ncl.open_data(f"{folder}/{name}_0.zarr") for name in ("train", "test"))
    network = ncl.make_closure("stress", train.flow, channels=8, blocks=2)

    def batch(iteration):
        chosen = torch.randint(len(train), (8,))
        return train.u[chosen], train.commutator[chosen]

    def loss(u, commutator):
        missed = train.flow.project(network(u)) - commutator
        return missed.square().mean() / commutator.square().mean()

    ncl.fit(network, loss, batch, iterations=300, learning_rate=5e-3)
    smagorinsky = ncl.make_closure("smagorinsky", test.flow, constant=0.1)
    errors = {}
    for name, closure in {"none": None, "smagorinsky": smagorinsky, "stress": network}.items():
        scores = ncl.evaluate(closure, test, horizon=horizon, windows=8, substeps=2)
        plt.plot(scores["window_times"], scores["window_error"], label=name)
        errors[name] = scores["error_mean"]
    plt.gca().set(xlabel="time", ylabel="relative error")
    plt.legend()
    plt.savefig("errors.png")
    return errors


if __name__ == "__main__":
    print(main())
