"""A residual loss that holds an integral of a network.

`f_s + v f_r = 0` from `f = 1 + sin r`, with a second network `E(s, r)` held equal to the
integral of `f` over `v` in [-1, 1]. The solution has `E = 2 + 2 sin(r) sin(s) / s`.
"""

import numpy as np
import torch
from torch import Tensor, nn

import ncl


def network(inputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)
    )


def main(device: str = "cpu", iterations: int = 1000) -> float:
    """Returns the largest error of `E`, relative to the largest value of `E`."""
    torch.manual_seed(0)
    models = nn.ModuleDict({"f": network(4), "E": network(3)}).to(device, torch.float64)

    def evaluate(name: str, s: Tensor, r: Tensor, *v: Tensor) -> Tensor:
        # Sine and cosine make the networks periodic in r.
        return models[name](torch.stack([2 * s - 1, r.sin(), r.cos(), *v], -1))[..., 0]

    def mesh(*axes: np.ndarray) -> list[Tensor]:
        return [torch.tensor(axis, device=device) for axis in np.meshgrid(*axes, indexing="ij")]

    nodes, weights = np.polynomial.legendre.leggauss(6)
    points = mesh(np.linspace(0, 1, 8), np.linspace(0, 2 * np.pi, 20, endpoint=False), nodes)
    quadrature = torch.tensor(weights, device=device)

    def loss(s: Tensor, r: Tensor, v: Tensor) -> Tensor:
        s, r = s.detach().requires_grad_(), r.detach().requires_grad_()
        f = evaluate("f", s, r, v)
        f_s, f_r = torch.autograd.grad(f.sum(), (s, r), create_graph=True)
        residuals = (
            f_s + v * f_r,
            f[0] - 1 - r[0].sin(),
            evaluate("E", s[..., 0], r[..., 0]) - f @ quadrature,
        )
        return sum(residual.square().mean() for residual in residuals)

    ncl.fit(
        models, loss, lambda _: points, optimizer="lbfgs", iterations=iterations, cuda_graph=True
    )
    s, r = mesh(np.linspace(0, 1, 51), np.linspace(0, 2 * np.pi, 101))
    exact = 2 + 2 * r.sin() * torch.sinc(s / torch.pi)
    return ((evaluate("E", s, r) - exact).abs().max() / exact.max()).item()


if __name__ == "__main__":
    print(f"largest relative error {main('cuda' if torch.cuda.is_available() else 'cpu'):.2e}")
