"""Edits Triton's output on its way to NVIDIA's assembler, where Triton has no option."""

import re
from functools import cache
from typing import Any

_PACKED_ADDITION = re.compile(r"^\s*add\.[su]16x2\s+(\S+),\s*(\S+),\s*(\S+);", re.MULTILINE)
_BY_HALVES = r"""
    {
    .reg .b32 %ncl_low, %ncl_high;
    add.s32 %ncl_low, \2, \3;
    and.b32 %ncl_low, %ncl_low, 65535;
    and.b32 %ncl_high, \2, -65536;
    add.s32 %ncl_high, %ncl_high, \3;
    and.b32 %ncl_high, %ncl_high, -65536;
    or.b32 \1, %ncl_high, %ncl_low;
    }"""
_CONVOLUTION = re.compile(r"\.entry (correlate|march|weight_gradient)\(")


def unpack_additions(ptx: str) -> str:
    """The same program, with each packed addition done in 32 bits.

    ptxas 12.8 and 12.9 can drop the constant of a packed 16-bit addition on Hopper GPUs, which LLVM
    makes of index arithmetic on small numbers. A kernel then reads the wrong cells, without any
    error. See https://github.com/triton-lang/triton/issues/11581.
    """
    return _PACKED_ADDITION.sub(_BY_HALVES, ptx)


def keep_patches_cached(ptx: str) -> str:
    """Triton's pipelined loads bypass the first-level cache, but a convolution's overlap."""
    return ptx.replace("cp.async.cg", "cp.async.ca") if _CONVOLUTION.search(ptx) else ptx


@cache
def guard_assembler() -> None:
    from triton.backends.nvidia.compiler import CUDABackend

    assemble = CUDABackend.make_cubin

    def make_cubin(backend: Any, ptx: str, *arguments: Any, **options: Any) -> Any:
        return assemble(backend, keep_patches_cached(unpack_additions(ptx)), *arguments, **options)

    CUDABackend.make_cubin = make_cubin
