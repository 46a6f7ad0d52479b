"""Fits a network to the residual of `u_t = u_xx`, with `u(x, 0) = sin(pi x)` and zero ends."""

import torch
from torch import Tensor, nn

import ncl

END = 0.2


def main(device: str = "cpu", iterations: int = 1500) -> float:
    """Returns the largest error against the analytic solution, relative to its size then."""
    torch.manual_seed(0)
    layers = [nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)]
    model = nn.Sequential(*layers).to(device, torch.float64)

    def u(x: Tensor, t: Tensor) -> Tensor:
        return model(torch.stack([2 * x - 1, 2 * t / END - 1], -1))[..., 0]

    def mesh(points: int) -> list[Tensor]:
        line = torch.linspace(0, 1, points, dtype=torch.float64, device=device)
        return [axis.clone() for axis in torch.meshgrid(line, END * line, indexing="ij")]

    def loss(x: Tensor, t: Tensor) -> Tensor:
        x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
        values = u(x, t)
        u_x, u_t = torch.autograd.grad(values.sum(), (x, t), create_graph=True)
        [u_xx] = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        start = values[:, 0] - torch.sin(torch.pi * x[:, 0])
        edges = torch.cat([start, values[0], values[-1]])
        return (u_t - u_xx).square().mean() + 100 * edges.square().mean()

    ncl.fit(
        model, loss, lambda _: mesh(20), optimizer="lbfgs", iterations=iterations, cuda_graph=True
    )
    x, t = mesh(101)
    decay = torch.exp(-(torch.pi**2) * t)
    return ((u(x, t) - decay * torch.sin(torch.pi * x)) / decay).abs().max().item()


if __name__ == "__main__":
    print(f"largest relative error {main('cuda' if torch.cuda.is_available() else 'cpu'):.2e}")
