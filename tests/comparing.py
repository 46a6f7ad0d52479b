"""Compares a fast path's values and gradients with the reference's."""

import os

import torch
from support import (
    ROUND_OFF,
    distance,
)

from ncl import kernels
from ncl.kernels import Layer

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def values_and_gradients(function, *inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    value = function(*inputs)
    weight = torch.randn(value.shape, generator=torch.Generator().manual_seed(1)).to(value)
    return [value, *torch.autograd.grad(value, inputs, weight)]


def assert_matches_reference(function, *inputs, tolerance=None):
    assert kernels.available(inputs[0])
    fast = values_and_gradients(function, *inputs)
    with kernels.reference_path():
        truths = values_and_gradients(function, *(tensor.cpu().double() for tensor in inputs))
    for value, truth in zip(fast, truths, strict=True):
        assert distance(value, truth) < (tolerance or ROUND_OFF[inputs[0].dtype])


def stack(activations, exact_input=False):
    def function(x, *parameters):
        first, first_bias, second, second_bias, last = parameters
        weights, biases = (first, second, last), (first_bias, second_bias, None)
        return kernels.convolve(x, list(map(Layer, weights, biases, activations)), exact_input)

    return function


def stack_inputs(shape, channels, widths, device):
    tensors = [torch.randn(2, channels[0], *shape)]
    for before, after, width in zip(channels, channels[1:], widths, strict=False):
        weight = torch.randn(after, *[width] * len(shape), before)
        tensors += [weight / weight[0].numel() ** 0.5, torch.randn(after)]
    return [tensor.to(device) for tensor in tensors[:-1]]
