"""Leaves out Triton's search for wide loads, where a thread has one cell along a row.

There it widens only the accesses to a network's weights and their sums. For the gradient of such a
network, it takes over ten times as long as all else. Triton has no option for this.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_is_wanted = ContextVar("coalescing", default=True)


@cache
def _make_optional() -> None:
    from triton._C.libtriton import passes

    add_pass = passes.ttgpuir.add_coalesce

    def add_if_wanted(*arguments: Any) -> None:
        if _is_wanted.get():
            add_pass(*arguments)

    passes.ttgpuir.add_coalesce = add_if_wanted


@contextmanager
def coalescing(is_wanted: bool) -> Iterator[None]:
    """Applies to the kernels that this thread compiles meanwhile."""
    _make_optional()
    earlier = _is_wanted.set(is_wanted)
    try:
        yield
    finally:
        _is_wanted.reset(earlier)
