"""Several tasks as one."""

import copy

import torch
from support import distance

import ncl
from ncl.learning.mixing import Task, together


def tasks_of(model, device):
    """The first leaves a parameter unused, and each is long enough to overlap with the others."""
    generator = torch.Generator().manual_seed(0)

    def task(index):
        x, y = torch.randn(2, 4096 >> index, 8, generator=generator, dtype=torch.float64).to(device)

        def loss(x, y):
            for _ in range(10):
                x = x + model[min(index, 1)](model[0](x).tanh())
            return (x - y).square().mean() * 100**index

        return Task(model, loss, lambda iteration: (x * (1 + iteration / 10), y), lambda: 0)

    return [task(index) for index in range(3)]


def test_a_mix_descends_the_geometric_mean_of_its_losses(device):
    model = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(2)).to(device, torch.float64)
    plain = copy.deepcopy(model)
    mix, apart = together(tasks_of(model, device)), tasks_of(plain, device)

    def geometric_mean(*batch):
        losses = [task.loss(*batch[2 * i : 2 * i + 2]) for i, task in enumerate(apart)]
        return torch.stack(losses).log().mean().exp()

    found = ncl.fit(mix.model, mix.loss, mix.batches, iterations=8, cuda_graph=True)
    wanted = ncl.fit(plain, geometric_mean, mix.batches, iterations=8)
    assert found.cuda_graph == (device.type == "cuda")
    for name in ("losses", "gradient_norms"):
        assert distance(*(torch.tensor(getattr(each, name)) for each in (found, wanted))) < 1e-6


def test_balanced_gradients_pull_alike_whatever_their_losses(device):
    model = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(2)).to(device, torch.float64)
    tasks = tasks_of(model, device)
    # A loss that is met pulls nowhere.
    tasks.append(Task(model, lambda: 1 + 0 * model[0].bias.sum(), lambda _: (), lambda: 0))

    def gradient(task):
        loss, parameters = task.loss(*task.batches(0)), [*model.parameters()]
        found = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return torch.cat([part.flatten() for part in found])

    balanced, plain = together(tasks, "gradients"), together(tasks)
    wanted = sum(each / each.norm() for each in map(gradient, tasks[:3])) / 4
    assert distance(gradient(balanced), wanted) < 1e-12
    assert balanced.loss(*balanced.batches(0)) == plain.loss(*plain.batches(0))
    history = ncl.fit(model, balanced.loss, balanced.batches, iterations=8, cuda_graph=True)
    assert (history.cuda_graph, history.skipped) == (device.type == "cuda", 0)


def test_a_mix_numbers_the_cases_whose_loss_or_gradient_failed(device):
    model = torch.nn.Linear(1, 1).to(device)
    model.weight.requires_grad_(False)
    losses = [
        lambda x: (model.bias + x).square().sum(),
        lambda x: (model.bias / (x - 5)).square().sum(),
        lambda x: 1 + (model.bias * (x - 6)).square().sum().sqrt(),
    ]
    mix = together([Task(model, loss, lambda i: [torch.tensor(1.0 * i)], float) for loss in losses])
    history = ncl.fit(model, mix.loss, mix.batches, iterations=5, cuda_graph=True)
    assert (history.skipped, mix.failed()) == (0, [])
    history = ncl.fit(model, mix.loss, mix.batches, iterations=8, cuda_graph=True)
    assert (history.skipped, mix.failed()) == (2, [2, 3])
