"""A loss as a function of a model's trainable parameters."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ncl.errors import InputError, SolverError


class Objective:
    """Gives the loss and its gradients. A failed solve gives NaNs, and is kept in `failure`."""

    def __init__(self, model: nn.Module, loss: Callable[..., Tensor]) -> None:
        trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if not trainable:
            raise InputError("the model has no trainable parameter.")
        self.names, self.parameters = list(trainable), list(trainable.values())
        self.device, self.loss = self.parameters[0].device, loss
        self.failure = "the loss or its gradient was not finite."

    def __call__(self, *batch: Tensor) -> tuple[Tensor, list[Tensor]]:
        if self.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            self.forget_earlier_graphs()
        try:
            with torch.enable_grad():
                return self._evaluate(batch)
        except SolverError as error:
            self.failure = str(error)
        blanks = [torch.full_like(parameter, torch.nan) for parameter in self.parameters]
        return blanks[0].sum(), blanks

    def forget_earlier_graphs(self) -> None:
        """Any tensor that was computed from a parameter ties it to the stream of that time.

        That would ruin the capture of a CUDA graph. A change of type is what cuts the tie.
        """
        for parameter in self.parameters:
            values = parameter.data
            other = torch.float32 if values.dtype == torch.float64 else torch.float64
            parameter.data = values.new_empty(0, dtype=other)
            parameter.data = values

    def _evaluate(self, batch: tuple[Tensor, ...]) -> tuple[Tensor, list[Tensor]]:
        value = self.loss(*batch)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError("the loss must return a tensor that holds one number.")
        found: tuple[Tensor | None, ...] = (None,) * len(self.parameters)
        if value.requires_grad:
            found = torch.autograd.grad(value, self.parameters, allow_unused=True)
        gradients = []
        for name, parameter, gradient in zip(self.names, self.parameters, found, strict=True):
            if gradient is None:
                raise InputError(
                    f"the trainable parameter '{name}' gets no gradient from the loss. "
                    "Use it, or freeze it with requires_grad_(False)."
                )
            # The fused update needs a gradient laid out like its parameter.
            same = gradient.stride() == parameter.stride()
            gradients.append(gradient if same else torch.empty_like(parameter).copy_(gradient))
        return value.detach().reshape(()), gradients
