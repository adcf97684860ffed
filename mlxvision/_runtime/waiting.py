"""For an op that waits for its result, so that it waits only once."""

from collections.abc import Callable

import mlx.core as mx
import numpy as np

from . import cpu, cuda
from .kernel import current_backend


def awaited[R](function: Callable[[], R]) -> R:
    """`function()`, for brief launches that the caller will wait for straight away.

    On a CPU, handing those to MLX's thread takes longer than running them.
    """
    return cpu.eagerly(function) if current_backend() is cpu else function()


def head(array: mx.array, count: int) -> mx.array:
    """The first items of an evaluated array. Where memory is shared, they are evaluated too."""
    return array[:count] if current_backend() is cuda else mx.array(np.asarray(array)[:count])
