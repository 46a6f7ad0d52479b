"""A 4-5-4 neural ODE, fitted by L-BFGS on five overlapping windows of one uneven series."""

import torch
from torch import Tensor, nn

import ncl


def oscillators(y: Tensor) -> Tensor:
    """Two damped pendulums joined by a spring: angles, then their rates."""
    angle, rate = y[:, :2], y[:, 2:]
    return torch.cat([rate, -angle.sin() - 0.1 * rate + 0.5 * (angle.flip(1) - angle)], 1)


def main(device: str = "cpu", iterations: int = 200) -> float:
    """Returns the relative error over all windows."""
    torch.manual_seed(0)
    times = (0.2 + 0.2 * torch.rand(18, dtype=torch.float64)).cumsum(0)
    start = torch.tensor([[1.0, -0.3, 0.0, 0.4]], dtype=torch.float64)
    series = ncl.rollout(oscillators, start, times, solver="tsit5", rtol=1e-10, atol=1e-12)[0]

    # Each window has its own initial state and its own six time stamps.
    windows = torch.arange(0, 15, 3)[:, None] + torch.arange(6)
    states, stamps = series[windows].to(device), times[windows].to(device)
    model = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4)).to(device, torch.float64)

    def loss() -> Tensor:
        forecast = ncl.rollout(model, states[:, 0], stamps, solver="rk4")
        return (forecast - states).square().sum() / states.square().sum()

    ncl.fit(model, loss, optimizer="lbfgs", iterations=iterations, cuda_graph=True)
    return loss().sqrt().item()


if __name__ == "__main__":
    print(f"relative error {main('cuda' if torch.cuda.is_available() else 'cpu'):.2e}")
