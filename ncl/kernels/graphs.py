"""Keeping a GPU busy: CUDA graphs, streams, and results that reach the host without a stall."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Generic, TypeVar

import torch
from torch import Tensor

from ncl.kernels.compiler import rehearsal

Result = TypeVar("Result")
log = logging.getLogger(__name__)


@contextmanager
def _garbage_kept() -> Iterator[None]:
    """Freeing a discarded graph while another is being captured ruins the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Graphed(Generic[Result]):
    """Calls a function of tensors; on a GPU, replays it as a CUDA graph.

    The first two calls with each set of shapes run as usual: one fills the caches, and one
    shows whether the function waits on the host, in which case it is never captured.
    A replay overwrites the result of the previous one.
    """

    def __init__(
        self, function: Callable[..., Result], device: torch.device, enabled: bool = True
    ) -> None:
        self.function, self.device = function, device
        self.enabled = enabled and device.type == "cuda"
        self._shapes: list[torch.Size] | None = None
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    @property
    def captured(self) -> bool:
        return self._graph is not None

    def __call__(self, *inputs: Tensor) -> Result:
        if not self.enabled or rehearsal.is_running() or torch.cuda.is_current_stream_capturing():
            return self.function(*inputs)
        shapes = [tensor.shape for tensor in inputs]
        if shapes != self._shapes:
            self._shapes, self._calls, self._graph = shapes, 0, None
        self._calls += 1
        with torch.cuda.device(self.device):
            if self._calls == 1:
                return self.function(*inputs)
            if self._calls == 2:
                with self._watch_for_waits():
                    return self.function(*inputs)
            graph = self._graph or self._capture(inputs)
            for held, tensor in zip(self._inputs, inputs, strict=True):
                held.copy_(tensor)
            graph.replay()
        return self._result

    def _capture(self, inputs: tuple[Tensor, ...]) -> torch.cuda.CUDAGraph:
        self._inputs = [tensor.clone() for tensor in inputs]
        graph = torch.cuda.CUDAGraph()
        # torch's own stream for captures would lie on the card of the first one.
        stream = torch.cuda.Stream()
        # Thread-local, so that threads which read or write data may go on meanwhile.
        capture = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
        with _garbage_kept(), capture:
            self._result = self.function(*self._inputs)
        self._graph = graph
        return graph

    @contextmanager
    def _watch_for_waits(self) -> Iterator[None]:
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        waits = [w for w in caught if "called a synchronizing" in str(w.message)]
        if waits:
            self.enabled = False
            place = f"{waits[0].filename}:{waits[0].lineno}"
            log.warning("Running without a CUDA graph, since %s waits for the GPU.", place)


def on_streams_of_their_own(
    works: Sequence[Callable[[], Result]], device: torch.device
) -> list[Result]:
    """Small kernels cannot fill a GPU, so those of several works run side by side."""
    if device.type != "cuda":
        return [work() for work in works]
    main, results = torch.cuda.current_stream(device), []
    streams = [_stream(device, index) for index in range(len(works))]
    for work, stream in zip(works, streams, strict=True):
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            results.append(work())
    for stream in streams:
        main.wait_stream(stream)
    return results


@cache
def _stream(device: torch.device, index: int) -> torch.cuda.Stream:
    """Each stream has memory of its own, so a work keeps to one."""
    return torch.cuda.Stream(device)


class Readback:
    """A copy of a tensor that travels to the host while the GPU works on."""

    def __init__(self, tensor: Tensor) -> None:
        self._copy = tensor.detach().to("cpu", non_blocking=True, copy=True)
        self._arrived = (
            torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
        )

    def get(self) -> Tensor:
        if self._arrived is not None:
            self._arrived.synchronize()
        return self._copy


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor without waiting for the work that is queued on the device."""
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
