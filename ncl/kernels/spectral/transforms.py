"""Real transforms in three dimensions that skip the planes of modes that dealiasing drops.

The halved axis is outermost in memory, `(z, field, x, y)`, so the kept planes are one batch.
"""

import ctypes
import math
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from ncl.kernels.poisson.transforms import _call, _library, _pointer

_KINDS = {"R2C": 0x2A, "C2R": 0x2C, "C2C": 0x29, "D2Z": 0x6A, "Z2D": 0x6C, "Z2Z": 0x69}
_FORWARD, _INVERSE = -1, 1


class _Plan:
    """A batch that lies one after another, or else interleaved."""

    def __init__(self, kind: str, sizes: Sequence[int], batch: int, interleaved: bool) -> None:
        self.kind, self.handle = kind, ctypes.c_int()
        _call("cufftCreate", ctypes.byref(self.handle))
        weakref.finalize(self, _call, "cufftDestroy", self.handle).atexit = False
        _call("cufftSetAutoAllocation", self.handle, 0)
        long, needed = ctypes.c_longlong, ctypes.c_size_t()
        shape = (long * len(sizes))(*sizes)
        side = (shape, long(batch), long(1)) if interleaved else (None, long(1), long(0))
        layout = (len(sizes), shape, *side, *side, _KINDS[kind], long(batch))
        _call("cufftMakePlanMany64", self.handle, *layout, ctypes.byref(needed))
        self.work_bytes = needed.value

    def __call__(self, source: Tensor, target: Tensor, *direction: int) -> None:
        work = source.new_empty(max(1, self.work_bytes), dtype=torch.uint8)
        _call("cufftSetWorkArea", self.handle, _pointer(work))
        stream = torch.cuda.current_stream().cuda_stream
        _call("cufftSetStream", self.handle, ctypes.c_void_p(stream))
        _call(f"cufftExec{self.kind}", self.handle, _pointer(source), _pointer(target), *direction)


class PrunedTransform:
    """Unnormalised, between `field` and `modes`, of which the first `planes` count."""

    def __init__(self, field: Tensor, planes: int) -> None:
        self.field = field
        shape = (len(field) // 2 + 1, *field.shape[1:])
        self.modes = field.new_zeros(shape, dtype=field.dtype.to_complex())
        self._kept, self._plans = self.modes[:planes], []
        if field.is_cuda and _library():
            kinds = ("R2C", "C2R", "C2C") if field.dtype == torch.float32 else ("D2Z", "Z2D", "Z2Z")
            lines = ([len(field)], field[0].numel(), True)
            across = (field.shape[-2:], math.prod(self._kept.shape[:-2]), False)
            with torch.cuda.device_of(field):
                self._plans = [_Plan(kind, *lines) for kind in kinds[:2]]
                self._plans.append(_Plan(kinds[2], *across))

    def forward(self) -> None:
        if self._plans:
            self._plans[0](self.field, self.modes)
            self._plans[2](self._kept, self._kept, _FORWARD)
        else:
            self.modes.copy_(torch.fft.rfftn(self.field, dim=(-2, -1, 0)))

    def inverse(self) -> None:
        """The other planes must be zero. Leaves `modes` undefined."""
        if self._plans:
            self._plans[2](self._kept, self._kept, _INVERSE)
            self._plans[1](self.modes, self.field)
        else:
            sizes = (*self.field.shape[-2:], len(self.field))
            self.field.copy_(torch.fft.irfftn(self.modes, sizes, (-2, -1, 0), norm="forward"))
