"""Tells a kernel that this machine cannot run from an error that may pass.

Other flags and the reference path round differently and take other times. Only a failure that
every job on this machine would meet may therefore lead to them.
"""

import errno
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from ncl.kernels.compiler.cache import private_folder

Result = TypeVar("Result")
_PASSING_CODES = (
    *(errno.ESTALE, errno.EIO, errno.ETIMEDOUT, errno.ENOTCONN, errno.EINTR, errno.EAGAIN),
    *(errno.EBUSY, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM, errno.EMFILE),
)
# Compilers, the loader and CUDA give their causes only in words.
_PASSING_WORDS = (
    *map(os.strerror, _PASSING_CODES),
    *("MemoryError", "out of memory", "busy or unavailable", "Killed", "SIGKILL", "Terminated"),
)
_PASSING = re.compile("|".join(map(re.escape, _PASSING_WORDS)))


class PassingError(OSError):
    """The machine is short of something for now. The job stops, so that its numbers stay."""


def _may_pass(error: BaseException | None) -> bool:
    if error is None:
        return False
    text = "".join(traceback.format_exception_only(error))
    has_code = isinstance(error, OSError) and error.errno in _PASSING_CODES
    return has_code or bool(_PASSING.search(text)) or _may_pass(error.__context__)


@contextmanager
def _leaving_tritons_cache() -> Iterator[None]:
    """Triton compiles into a folder of this process alone, and goes on doing so if that helps."""
    if not (knobs := sys.modules.get("triton.knobs")):
        yield
        return
    private = str(private_folder() / "triton")
    with knobs.cache.scope():
        knobs.cache.dir = private
        yield
    knobs.cache.dir = private


def tried_twice(action: Callable[..., Result], *arguments: Any) -> Result:
    """The result of an action that compiles or loads kernels, with a second try if it fails.

    If both fail, and either names a cause that may pass, this raises `PassingError`.
    """
    try:
        return action(*arguments)
    except (PassingError, torch.OutOfMemoryError):
        raise
    except Exception:  # A shared cache's error can surface as any exception at all.
        try:
            with _leaving_tritons_cache():
                return action(*arguments)
        except (PassingError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if _may_pass(error):
                raise PassingError(f"A kernel cannot be compiled or loaded: {error}") from error
            raise
