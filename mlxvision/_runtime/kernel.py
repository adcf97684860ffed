"""Launches a kernel on the back end of MLX's current device."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import mlx.core as mx
import numpy as np

from . import cpu, cuda, metal
from .source import Launcher, Shape, Source, Triple, Variant

# Register use lowers Metal's limit of 1,024 threads a group, differently on each chip.
MAX_THREADS = 256

# MLX on CUDA keeps an array of fewer 32-bit numbers in host memory, far from every threadgroup.
FEWEST_ON_DEVICE = 3

_REMEMBERED, _LONGEST_KEY = 256, 4096
_FLAT = frozenset({int, float, bool, str, type(None), mx.Dtype})

type Launch = Callable[..., list[mx.array]]


class Backend(Protocol):
    NAME: str

    def build(self, variant: Variant) -> Launcher: ...


_CPU = mx.DeviceType.cpu
_GPU: Backend = metal if mx.metal.is_available() else cuda


def current_backend() -> Backend:
    return cpu if mx.default_device().type is _CPU else _GPU


def backend_name() -> str:
    """The back end that a launch would use now: "Metal", "CUDA" or "CPU"."""
    return current_backend().NAME


def planned[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Remember what `function` plans for its recent arguments, on each back end.

    Python takes longer to work out a launch than a GPU takes to run most of them.
    """

    @functools.lru_cache(maxsize=_REMEMBERED)
    def cached(_: Backend, *args: Any, **kwargs: Any) -> R:
        return function(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return cached(current_backend(), *args, **kwargs)  # type: ignore[arg-type]

    return call


def checked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """`planned`, for a function that checks settings as users give them, all by position.

    Only numbers, strings and tuples or lists of them are remembered, each with its type.
    """
    cache: dict[tuple[Any, ...], R] = {}

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        values: list[Any] = [*args]
        parts: list[Any] = [current_backend()]
        for value in values:  # grows by the items of each sequence
            kind = type(value)
            if kind in _FLAT:
                parts.append(kind)
                parts.append(value)
            elif (kind is tuple or kind is list) and len(values) < _LONGEST_KEY:
                parts.append(len(value))
                values += value
            else:
                return function(*args, **kwargs)
        key = tuple(parts)
        result = cache.get(key)
        if result is None:
            if len(cache) >= _REMEMBERED:
                cache.clear()
            result = cache[key] = function(*args, **kwargs)
        return result

    return call


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def vector_width(count: int, dtype: mx.Dtype, lanes: int = 1) -> int:
    """How many of `count` neighbouring elements one thread should take: a divisor of `count`.

    A GPU thread moves 16 bytes at once; a CPU thread fills several vector registers. Give `lanes`
    if that many threads interleave their elements, as atomic adds must in order to coalesce;
    a GPU thread then takes up to 8.
    """
    if current_backend() is cpu:
        return count if count == 3 else min(count & -count, 64)
    if count % lanes:
        return 1
    count //= lanes
    return min(count & -count, 16 // dtype.size if lanes == 1 else 8)


class Kernel:
    """The kernel in metal_src/NAME.metal. docs/internals.md explains how to write one."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._launchers: dict[tuple[Any, ...], dict[tuple[mx.Dtype, ...], Launcher]] = {}

    @functools.cached_property
    def _source(self) -> Source:
        return Source(self._name)

    def plan(
        self,
        *,
        outputs: Sequence[tuple[Shape, mx.Dtype]],
        groups: Shape,
        threads: Shape,
        **values: Any,
    ) -> Launch:
        """Prepare a lazy launch on the current back end: a function of the `@input` arrays.

        Inputs and outputs must have at least one axis and one element.

        Args:
            outputs: the shape and dtype of each `@output` or `@atomic` array.
            groups: threadgroups along one to three axes. Groups that add to the same element of
                an `@atomic` array may differ along the first axis only.
            threads: threads in a group, along one to three axes. The CPU uses one thread.
            values: the body's `@template`, `@int` and `@float` values, by name. The template
                value `ALONE`, true where a group is the CPU's one thread, need not be given.
        """
        source, backend = self._source, current_backend()
        values["ALONE"] = backend is cpu
        shapes, dtypes = zip(*outputs, strict=True)
        constants = tuple([values[name] for name in source.templates])
        launchers = self._launchers.setdefault((backend, constants, dtypes), {})
        numbers = [values[name] for name in source.scalars]
        scalars = [_scalars(source.scalar_format, *numbers)] if numbers else []
        groups3, threads3 = self._geometry(groups, threads)

        def launch(*inputs: mx.array) -> list[mx.array]:
            given = tuple([x.dtype for x in inputs])
            run = launchers.get(given)
            if run is None:
                run = launchers[given] = backend.build(source.variant(constants, given, dtypes))
            return run([*inputs, *scalars], shapes, groups3, threads3)

        return launch

    def _geometry(self, groups: Shape, threads: Shape) -> tuple[Triple, Triple]:
        # The tightest limits of any back end hold on all, so that a test on one speaks for all.
        gx, gy, gz = (*groups, 1, 1)[:3]
        tx, ty, tz = (*threads, 1, 1)[:3]
        if not (0 < tx * ty * tz <= MAX_THREADS and tz <= 64 and 0 < gx * tx < 2**31):
            raise ValueError(f"{self._name}: cannot launch {groups} groups of {threads} threads")
        if not (0 < gy < 2**16 and 0 < gz < 2**16):
            raise ValueError(f"{self._name}: cannot launch {groups} groups")
        return (gx, gy, gz), (tx, ty, tz)


@functools.lru_cache(maxsize=2048)
def _scalars(layout: str, *values: float) -> mx.array:
    # Built from host data, so it is already evaluated and any thread may use it.
    data = struct.pack(layout, *values).ljust(4 * FEWEST_ON_DEVICE, b"\0")
    return mx.array(np.frombuffer(data, np.uint32))
