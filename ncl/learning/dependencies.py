"""The tensors that a function reads beside its argument, to which an adjoint owes gradients."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ncl.errors import InputError
from ncl.solver.clock import Time


def _nodes(value: Tensor) -> Iterator[Any]:
    seen: set[Any] = {None}
    pending: list[Any] = [value.grad_fn]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += [earlier for earlier, _ in node.next_functions]


def _leaves(value: Tensor) -> list[Tensor]:
    return [node.variable for node in _nodes(value) if hasattr(node, "variable")]


class _Substitution(TorchFunctionMode):
    def __init__(self, replace: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.replace = replace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Tensor, self.replace, (args, kwargs or {}))
        return func(*args, **kwargs)


class Dependencies:
    """Finds `tensors` in the graph of one evaluation, and adds them to those already `known`.

    One that was itself computed, such as an encoder's output, is read through a detached
    stand-in. Its history is then passed through once, by autograd, and not at every evaluation.
    """

    def __init__(
        self,
        function: Callable[[Tensor, Time], Tensor],
        u: Tensor,
        known: Iterable[Tensor],
        t: Time,
    ) -> None:
        self._function = function
        self._stand_ins: dict[Tensor, Tensor] = {}
        self._strangers: set[Tensor] = set()
        state = u.detach().requires_grad_()
        # Autograd numbers its nodes in the order in which it makes them.
        first = state.view_as(state).grad_fn._sequence_nr()  # type: ignore[union-attr]

        def stand_in(tensor: Tensor) -> Tensor:
            if tensor.grad_fn is None or tensor.grad_fn._sequence_nr() >= first:
                return tensor
            return self._stand_ins.setdefault(tensor, tensor.detach().requires_grad_())

        value = function(state, t).clone()
        if any(node._sequence_nr() < first for node in _nodes(value)):
            with _Substitution(stand_in):
                value = function(state, t).clone()
        leaves = [leaf for leaf in (*known, *_leaves(value)) if leaf is not state]
        self.leaves = list(dict.fromkeys(leaves))
        originals = {leaf: original for original, leaf in self._stand_ins.items()}
        self.tensors = [originals.get(leaf, leaf) for leaf in self.leaves]

    def evaluate(self, state: Tensor, t: Time) -> Tensor:
        """The function, with a graph that ends at `state`, at `leaves` and at those of `t`."""
        swap = _Substitution(lambda tensor: self._stand_ins.get(tensor, tensor))
        with swap if self._stand_ins else nullcontext():
            value = self._function(state, t).clone()
        timed = (t, *_leaves(t)) if isinstance(t, Tensor) else ()
        # A leaf that the function makes for its own use is a new one each time.
        strangers = set(_leaves(value)) - {state, *self.leaves, *timed}
        if strangers & self._strangers:
            raise InputError(
                "the equation reads a tensor that needs a gradient, but did not at the start, so "
                "the adjoint would miss it. Make it a parameter of a torch.nn.Module that is the "
                "equation or its closure, or use gradient: direct."
            )
        self._strangers = strangers
        return value
