"""A layer's kernels are compiled for each size, so no probe can vouch for them all."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")
log = logging.getLogger(__name__)
abandoned: set[str] = set()


def attempt(kind: str, launch: Callable[..., Result], *arguments: Any) -> Result | None:
    """The result of `launch`, or None if kernels of this kind cannot run here."""
    if kind in abandoned:
        return None
    try:
        return launch(*arguments)
    except (torch.OutOfMemoryError, OSError):
        # A full memory or disk may pass, and must not decide how a result is rounded.
        raise
    except Exception as error:  # Triton's compilers fail in many ways.
        abandoned.add(kind)
        log.warning("Running %s by the slower reference path: a kernel failed (%s).", kind, error)
        return None
