"""What the ops with per-channel parameters share: constants, and rules for transforms."""

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

import mlx.core as mx

from .._runtime import MAX_THREADS, ceil_div, vmap_over_batch

# The widest pack that may straddle pixels. Wider ones take longer to set up, and GCC unrolls
# narrower ones instead of vectorising them.
PACK = 32

# An op written in plain MLX. It supplies the derivatives that are too rare to earn a kernel.
type Formula = Callable[..., list[mx.array]]


@functools.lru_cache(maxsize=256)
def constant(values: tuple[float, ...]) -> mx.array:
    """Python numbers as a float32 array, which is slow to make anew at every call."""
    return mx.array(values, mx.float32)


ZERO, ONE = constant((0.0,)), constant((1.0,))


def threads_for(elements: int) -> int:
    """Whole SIMD groups, with four packs of four for each thread."""
    return min(32 * ceil_div(elements, 32 * 16), MAX_THREADS)


def formula_vjp(
    formula: Formula, arrays: Sequence[mx.array], cotangents: Sequence[mx.array]
) -> list[mx.array]:
    return mx.vjp(formula, list(arrays), list(cotangents))[1]


def formula_jvp(
    formula: Formula, arrays: Sequence[mx.array], tangents: Sequence[mx.array | None]
) -> list[mx.array]:
    given = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}

    def of_moving(*moving: mx.array) -> list[mx.array]:
        chosen = dict(zip(given, moving, strict=True))
        return formula(*[chosen.get(i, array) for i, array in enumerate(arrays)])

    return mx.jvp(of_moving, [arrays[i] for i in given], list(given.values()))[1]


def vmap_images(
    op: Callable[..., Any],
    parameters: Container[int],
    arrays: Sequence[mx.array],
    mapped: Sequence[bool],
) -> Any:
    """The `vmap` rule of an op on batches, whose arrays at `parameters` serve the whole batch."""
    batches = [i for i in range(len(arrays)) if i not in parameters]
    if any(flag and i in parameters for i, flag in enumerate(mapped)):
        return None

    def of_batches(*merged: mx.array) -> Any:
        chosen = dict(zip(batches, merged, strict=True))
        return op(*[chosen.get(i, array) for i, array in enumerate(arrays)])

    return vmap_over_batch(of_batches, [arrays[i] for i in batches], [mapped[i] for i in batches])
