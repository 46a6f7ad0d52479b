"""Which snapshots each iteration sees. It depends on the seed and the iteration alone."""

import numpy as np
import torch
from torch import Tensor

from ncl.config.training import Posterior, Prior
from ncl.data.snapshots import Snapshots
from ncl.solver.symmetry import generators


def prior_batch(data: Snapshots, training: Prior, seed: int, iteration: int) -> list[Tensor]:
    """Velocities and their commutators."""
    generator = np.random.default_rng([seed, 0, iteration])
    indices = generator.choice(
        len(data), training.batch_size, replace=training.batch_size > len(data)
    )
    fields = [data.take(variable, indices) for variable in ("u", "commutator")]
    if training.augment:
        # The commutator does not depend on the body force, so it shares the grid's symmetries.
        for transform in generators(data.flow):
            if generator.integers(2):
                fields = [transform(field) for field in fields]
    return fields


def unroll_at(training: Posterior, iteration: int) -> int:
    """Grows from `initial_unroll` in up to four even stages over the first half of training."""
    first = training.initial_unroll or training.unroll
    stage = min(4, 8 * iteration // training.iterations)
    length = first + (training.unroll - first) * stage // 4
    return length - length % training.segments


def posterior_batch(
    data: Snapshots, training: Posterior, seed: int, iteration: int
) -> list[Tensor]:
    """Windows `(window, time, component, *grid)` and the intervals between their snapshots.

    With multiple shooting each segment is a window of its own, which starts where the last ends.
    If the flow depends on the time, a third tensor holds that of each window's start.
    """
    generator = np.random.default_rng([seed, 1, iteration])
    unroll = unroll_at(training, iteration)
    strides = generator.integers(1, training.max_stride + 1, (training.windows, unroll))
    offsets = np.pad(strides.cumsum(1), ((0, 0), (1, 0)))
    starts = np.array([generator.choice(data.starts(span)) for span in offsets[:, -1]])
    length = unroll // training.segments
    segments = np.arange(0, unroll, length)[:, None] + np.arange(length + 1)
    windows = (starts[:, None] + offsets)[:, segments].reshape(-1, length + 1)
    batch = [data.take("u", windows), data.intervals(windows)]
    return [*batch, torch.from_numpy(data.times[windows[:, 0]])] if data.flow.is_timed else batch
