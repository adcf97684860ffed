"""Calls whose results can be worked out by hand: one module for each family of ops.

A module's `check_*` functions yield pairs of a result and its known value. Together they launch
every kernel.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

import mlx.core as mx
import numpy as np

type Pairs = Iterator[tuple[mx.array, Any]]

CHECKS: dict[str, Callable[[], Pairs]] = {
    name.removeprefix("check_"): check
    for module in pkgutil.iter_modules(__path__)
    for name, check in vars(importlib.import_module(f"{__name__}.{module.name}")).items()
    if name.startswith("check_")
}


def failure(check: Callable[[], Pairs]) -> str | None:
    """What went wrong in a check, if anything. A known value may broadcast to its result."""
    try:
        for result, known in check():
            actual = np.array(result.astype(mx.float32))
            np.testing.assert_allclose(actual, np.broadcast_to(known, actual.shape), 1e-4, 1e-5)
    except Exception as error:  # one broken kernel must not hide the state of the others
        return str(error).strip()
    return None
