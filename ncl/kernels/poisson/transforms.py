"""Real transforms into given buffers.

torch copies the input of every inverse real transform, since cuFFT overwrites it. The Poisson
solve has no further use for that input, so it calls the cuFFT that torch has loaded directly.
"""

import ctypes
import math
import threading
from collections.abc import Hashable, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor

_KINDS = {"R2C": 0x2A, "C2R": 0x2C, "D2Z": 0x6A, "Z2D": 0x6C}


@cache
def _library() -> ctypes.CDLL | None:
    torch.fft.rfft(torch.zeros(2, device="cuda"))
    maps = Path("/proc/self/maps")
    lines = maps.read_text().splitlines() if maps.exists() else []
    paths = [line.split(maxsplit=5)[-1] for line in lines if "/libcufft.so" in line]
    return ctypes.CDLL(paths[0]) if paths else None


def _call(name: str, *arguments: object) -> None:
    status = getattr(_library(), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with cuFFT status {status}")


def _pointer(tensor: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def _layouts(field: Tensor, rank: int) -> list[tuple[object, ...]]:
    """Of the field and of its modes: extents in memory, the last stride, and that of the batch."""
    long = ctypes.c_longlong
    if field.is_contiguous():
        return [(None, long(1), long(0))] * 2

    def layout(sizes: Sequence[int], strides: Sequence[int]) -> tuple[object, ...]:
        extents = [sizes[0], *(outer // inner for outer, inner in pairwise(strides[1:]))]
        return (long * rank)(*extents), long(strides[-1]), long(strides[0])

    waves = (*field.shape[-rank:-1], field.shape[-1] // 2 + 1)
    packed = [math.prod(waves[axis:]) for axis in range(rank + 1)]
    return [layout(field.shape[-rank:], field.stride()[-rank - 1 :]), layout(waves, packed)]


class _Plan:
    def __init__(self, kind: str, field: Tensor, rank: int) -> None:
        sizes, batch = field.shape[-rank:], math.prod(field.shape[:-rank])
        self.kind, self.handle = kind, ctypes.c_int()
        _call("cufftCreate", ctypes.byref(self.handle))
        self._in_use = threading.Lock()
        _call("cufftSetAutoAllocation", self.handle, 0)
        long, needed = ctypes.c_longlong, ctypes.c_size_t()
        real, modes = _layouts(field, rank)
        shape = (len(sizes), (long * len(sizes))(*sizes))
        sides = (*real, *modes) if kind in ("R2C", "D2Z") else (*modes, *real)
        layout = (*sides, _KINDS[kind], long(batch))
        _call("cufftMakePlanMany64", self.handle, *shape, *layout, ctypes.byref(needed))
        self.work_bytes = needed.value

    def __call__(self, source: Tensor, target: Tensor, work: Tensor) -> None:
        stream = torch.cuda.current_stream().cuda_stream
        with self._in_use:
            _call("cufftSetWorkArea", self.handle, _pointer(work))
            _call("cufftSetStream", self.handle, ctypes.c_void_p(stream))
            _call(f"cufftExec{self.kind}", self.handle, _pointer(source), _pointer(target))


# Never evicted: making a plan waits for the GPU, and a captured graph may still use any of them.
_PLANS: dict[Hashable, _Plan] = {}


def _plan(kind: str, field: Tensor, rank: int) -> _Plan:
    key = (kind, field.shape, field.stride(), field.device, rank)
    if key not in _PLANS:
        _PLANS[key] = _Plan(kind, field, rank)
    return _PLANS[key]


class RealTransform:
    """Unnormalised transforms over the last `rank` axes, between a field and `modes`.

    The field may be a transposed view, in which its planes are interleaved.
    """

    def __init__(self, field: Tensor, rank: int) -> None:
        self._sizes, self._axes = field.shape[-rank:], tuple(range(-rank, 0))
        shape = (*field.shape[:-1], field.shape[-1] // 2 + 1)
        self.modes = field.new_empty(shape, dtype=field.dtype.to_complex())
        self._plans: list[_Plan] = []
        # A plan has one stride from each plane to the next.
        even = field.is_contiguous() or math.prod(field.shape[: -rank - 1]) == 1
        if field.is_cuda and even and _library():
            kinds = ("R2C", "C2R") if field.dtype == torch.float32 else ("D2Z", "Z2D")
            with torch.cuda.device_of(field):
                self._plans = [_plan(kind, field, rank) for kind in kinds]
            size = max(1, *(plan.work_bytes for plan in self._plans))
            self._work = field.new_empty(size, dtype=torch.uint8)

    def forward(self, field: Tensor) -> None:
        if self._plans:
            self._plans[0](field, self.modes, self._work)
        else:
            self.modes.copy_(torch.fft.rfftn(field, dim=self._axes))

    def inverse(self, field: Tensor) -> None:
        """Write the field, and leave `modes` undefined."""
        if self._plans:
            self._plans[1](self.modes, field, self._work)
        else:
            field.copy_(torch.fft.irfftn(self.modes, self._sizes, self._axes, norm="forward"))
