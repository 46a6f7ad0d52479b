"""Work that a backward pass does not wait for, on branches of the CUDA graph that records it."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


class Branches:
    """Of one backward pass. Outside a graph the host is the limit, so there work runs in line."""

    def __init__(self) -> None:
        self._streams: dict[Hashable, torch.cuda.Stream] = {}
        self._running: dict[Hashable, tuple[torch.cuda.Event, Sequence[Tensor]]] = {}

    @contextmanager
    def aside(self, name: Hashable, used: Sequence[Tensor]) -> Iterator[None]:
        """`used` are kept until the next work of that name, so that nothing takes their memory."""
        if not (used[0].is_cuda and torch.cuda.is_current_stream_capturing()):
            yield
            return
        if not self._streams:
            self._main = torch.cuda.current_stream()
            # A pass that wants none of the results must still end with its branches joined.
            torch.autograd.Variable._execution_engine.queue_callback(self.join)
        if name not in self._streams:
            self._streams[name] = torch.cuda.Stream()
        stream = self._streams[name]
        self._wait_for(name)
        stream.wait_stream(self._main)
        with torch.cuda.stream(stream):
            yield
        self._running[name] = stream.record_event(), used

    def _wait_for(self, name: Hashable) -> None:
        if name in self._running:
            self._main.wait_event(self._running.pop(name)[0])

    def join(self) -> None:
        for name in list(self._running):
            self._wait_for(name)
