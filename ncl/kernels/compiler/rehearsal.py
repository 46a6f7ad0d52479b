"""Compiles all the GPU kernels of some work side by side, before that work is done.

Triton compiles a kernel at its first launch, so a cold cache takes them one after another. A
rehearsal goes through the work without launching any, and hands each to a thread instead.
"""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

import torch
from torch import Tensor

_MOST_THREADS = 16
_is_running = threading.Event()
_conditions: list[Callable[[], bool]] = []
_rehearsed: set[Hashable] = set()


def allow_while(condition: Callable[[], bool]) -> None:
    """There are none otherwise, since a user's code might keep one of the meaningless results."""
    _conditions[:] = [condition]


def is_running() -> bool:
    return _is_running.is_set()


def _kind(argument: Any) -> Hashable:
    """Gives all of an argument that Triton may compile in."""
    if isinstance(argument, Tensor):
        return argument.dtype, argument.data_ptr() % 16 == 0
    if isinstance(argument, tuple):
        return tuple(map(_kind, argument))
    return float if isinstance(argument, float) else argument


@contextmanager
def _compiling_in(threads: Executor, device: torch.device) -> Iterator[None]:
    """It holds for every thread, since a backward pass runs on one of torch's."""
    from triton.runtime.jit import JITFunction

    launch = JITFunction.run

    def build(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        with torch.cuda.device(device):
            # Asking for its launcher compiles that too.
            return launch(function, *arguments, **options | {"warmup": True}).run

    def submit(function: Any, *arguments: Any, **options: Any) -> None:
        key = id(function), _kind(arguments), _kind(tuple((options | {"grid": None}).items()))
        if key not in _rehearsed:
            _rehearsed.add(key)
            threads.submit(copy_context().run, build, function, arguments, options)

    JITFunction.run = submit
    _is_running.set()
    try:
        yield
    finally:
        _is_running.clear()
        JITFunction.run = launch


def rehearse(work: Callable[[], object], device: torch.device, once_for: Hashable = None) -> None:
    """No kernel writes its result, so nothing that `work` computes or changes may be used again.

    Any error is left for the real work to meet.
    """
    if is_running() or once_for in _rehearsed or not any(holds() for holds in _conditions):
        return
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return
    if once_for is not None:
        _rehearsed.add(once_for)
    count = min(_MOST_THREADS, len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(count) as threads, _compiling_in(threads, device), suppress(Exception):
        work()
