"""Sliding windows to columns (im2col), and the transpose of that (col2im)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mlx.core as mx

from .._runtime import (
    MAX_THREADS,
    Kernel,
    Launch,
    Shape,
    backend_name,
    ceil_div,
    checked,
    linear_op,
    planned,
    vector_width,
)
from ._arguments import ArrayLike, as_features, check_item_size, image_shape, integers
from ._sizes import evenly

_UNFOLD = Kernel("unfold")
_FOLD = Kernel("fold")

# The most rows or columns in a threadgroup's block: the length of fold.metal's tables.
BLOCK_SIDE = 256
# Packs that a thread writes, to repay finding its place.
PACKS = 16
_SUMS = 4096  # as in fold_in_cache.h

type Pair = int | Sequence[int]


def unfold(
    input: ArrayLike,
    kernel_size: Pair,
    dilation: Pair = 1,
    padding: Pair = 0,
    stride: Pair = 1,
    *,
    channels_first: bool = False,
) -> mx.array:
    """Copy out each of the L windows that a convolution with these settings would see.

    Args:
        input: features `(N, H, W, C)`, in float32, float16 or bfloat16.
        kernel_size: `(kh, kw)`, or one number for both, as are the next three.
        dilation: pixels from one tap to the next.
        padding: zeros on both sides of each axis.
        stride: pixels from one window to the next.
        channels_first: take `(N, C, H, W)` and return PyTorch's `(N, C·kh·kw, L)`.

    Returns:
        `(N, L, kh·kw·C)`, with windows in row-major order, each laid out as `(kh, kw, C)`.

    >>> unfold(mx.arange(6.0).reshape(1, 2, 3, 1), 2).tolist()
    [[[0.0, 1.0, 3.0, 4.0], [1.0, 2.0, 4.0, 5.0]]]
    """
    op = "unfold"
    features = as_features(op, "input", input)
    windows = _windows(op, kernel_size, dilation, padding, stride, channels_first)
    result: mx.array = _unfold(windows)(features)
    return result


def fold(
    input: ArrayLike,
    output_size: Pair,
    kernel_size: Pair,
    dilation: Pair = 1,
    padding: Pair = 0,
    stride: Pair = 1,
    *,
    channels_first: bool = False,
) -> mx.array:
    """Add each window back where `unfold` took it from. Overlaps are summed, in float32.

    Args:
        input: columns `(N, L, kh·kw·C)`, in float32, float16 or bfloat16.
        output_size: `(H, W)`, or one number for both.
        kernel_size, dilation, padding, stride: as for `unfold`.
        channels_first: take PyTorch's `(N, C·kh·kw, L)` and return `(N, C, H, W)`.

    Returns:
        `(N, H, W, C)`, in the dtype of `input`.

    >>> fold(mx.ones((1, 2, 4)), (2, 3), 2)[0, :, :, 0].tolist()
    [[1.0, 2.0, 1.0], [1.0, 2.0, 1.0]]
    """
    op = "fold"
    columns = as_features(op, "input", input)
    size = integers(op, "output_size", output_size, 2)
    windows = _windows(op, kernel_size, dilation, padding, stride, channels_first)
    result: mx.array = _fold(windows, size)(columns)
    return result


class _Windows(NamedTuple):
    op: str
    taps: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...]
    stride: tuple[int, ...]
    channels_first: bool

    def counts(self, size: Sequence[int]) -> list[int]:
        """Windows along each axis of an image."""
        padded = tuple([length + 2 * p for length, p in zip(size, self.padding, strict=True)])
        span = tuple([d * (k - 1) + 1 for k, d in zip(self.taps, self.dilation, strict=True)])
        if max(padded) >= 2**31:
            raise ValueError(f"{self.op}: padding must leave sides under 2**31, got {padded}")
        if span[0] > padded[0] or span[1] > padded[1]:
            raise ValueError(
                f"{self.op}: kernel_size, dilated, must fit in the padded size {padded}, got {span}"
            )
        return [(p - k) // s + 1 for p, k, s in zip(padded, span, self.stride, strict=True)]

    def settings(self, dtype: mx.Dtype, vector: int) -> dict[str, Any]:
        names = "kh", "kw", "dh", "dw", "ph", "pw", "sh", "sw"
        numbers = zip(names, self.taps + self.dilation + self.padding + self.stride, strict=True)
        return {"T": dtype, "V": vector, "CHANNELS_FIRST": self.channels_first, **dict(numbers)}


@checked
def _windows(
    op: str, kernel_size: Pair, dilation: Pair, padding: Pair, stride: Pair, channels_first: bool
) -> _Windows:
    return _Windows(
        op,
        integers(op, "kernel_size", kernel_size, 2),
        integers(op, "dilation", dilation, 2),
        integers(op, "padding", padding, 2, minimum=0),
        integers(op, "stride", stride, 2),
        bool(channels_first),
    )


@planned
def _unfold(windows: _Windows) -> Callable[..., Any]:
    def transpose(y: mx.array, shape: tuple[int, ...]) -> mx.array:
        size = shape[2:] if windows.channels_first else shape[1:3]
        return _plan_fold(windows, y.shape, y.dtype, size)(y)[0]

    return linear_op("unfold", lambda x: _plan_unfold(windows, x.shape, x.dtype)(x)[0], transpose)


@planned
def _fold(windows: _Windows, size: tuple[int, ...]) -> Callable[..., Any]:
    return linear_op(
        "fold",
        lambda y: _plan_fold(windows, y.shape, y.dtype, size)(y)[0],
        lambda x, _: _plan_unfold(windows, x.shape, x.dtype)(x)[0],
    )


@planned
def _plan_unfold(windows: _Windows, shape: tuple[int, ...], dtype: mx.Dtype) -> Launch:
    n, height, width, channels = image_shape(windows.op, "input", shape, windows.channels_first)
    rows, columns = windows.counts((height, width))
    depth = math.prod(windows.taps) * channels
    result = (n, depth, rows * columns) if windows.channels_first else (n, rows * columns, depth)
    check_item_size(windows.op, "the result", result)
    if not n:
        return lambda _: [mx.zeros(result, dtype)]
    vector = _vector_width(channels, dtype, windows.channels_first)
    return _UNFOLD.plan(
        outputs=[(result, dtype)],
        **windows.settings(dtype, vector),
        **_blocks((n, rows, columns, depth), vector, PACKS, windows.channels_first),
    )


@planned
def _plan_fold(
    windows: _Windows, shape: tuple[int, ...], dtype: mx.Dtype, size: tuple[int, ...]
) -> Launch:
    count, taps = math.prod(windows.counts(size)), math.prod(windows.taps)
    n, length, depth = shape if len(shape) == 3 else (0, 0, 0)
    if windows.channels_first:
        length, depth = depth, length
    if length != count or not depth or depth % taps:
        axes = f"(N, C·{taps}, {count})" if windows.channels_first else f"(N, {count}, {taps}·C)"
        raise ValueError(f"{windows.op}: input must have shape {axes} with C > 0, got {shape}")
    channels = depth // taps
    result = (n, channels, *size) if windows.channels_first else (n, *size, channels)
    check_item_size(windows.op, "input", shape)
    check_item_size(windows.op, "the result", result)
    if not n:
        return lambda _: [mx.zeros(result, dtype)]
    vector = _vector_width(channels, dtype, windows.channels_first)
    pixels, planar = (n, *size, channels), windows.channels_first
    in_cache = backend_name() == "CPU" and _has_long_runs(windows, size, channels)
    packs = max(PACKS // vector, 4)  # each is the sum of many
    blocks = _cached_blocks(pixels, planar) if in_cache else _blocks(pixels, vector, packs, planar)
    return _FOLD.plan(
        outputs=[(result, dtype)],
        IN_CACHE=in_cache,
        H=size[0],
        W=size[1],
        **windows.settings(dtype, vector),
        **blocks,
    )


def _vector_width(channels: int, dtype: mx.Dtype, planar: bool) -> int:
    """Even channels that no wide load can take share the work of finding their windows."""
    vector = math.gcd(channels, 4) if planar else vector_width(channels, dtype)
    return 3 if vector < 3 and channels % 3 == 0 else vector


def _blocks(shape: tuple[int, ...], vector: int, packs: int, planar: bool) -> dict[str, Any]:
    """Threadgroups over (N, rows, columns, depth), whose threads follow the result in memory."""
    _, rows, columns, depth = shape
    x = 1 if planar else evenly(depth // vector, MAX_THREADS)
    y = evenly(columns, MAX_THREADS // x)
    z = evenly(rows, min(MAX_THREADS // (x * y), 64))
    # A thread's packs go along a row first, then down, and last to other channels.
    block_columns = evenly(columns, min(y * packs, BLOCK_SIDE))
    packs //= ceil_div(block_columns, y)
    block_rows = evenly(rows, min(z * packs, BLOCK_SIDE))
    packs //= ceil_div(block_rows, z)
    return _grid(shape, (x, y, z), block_rows, block_columns, x * vector * packs)


def _has_long_runs(windows: _Windows, size: Shape, channels: int) -> bool:
    """Whether fold_in_cache.h would add enough neighbouring elements at once to beat a gather."""
    if windows.channels_first:
        return windows.counts(size)[1] >= 8
    return channels * (windows.taps[1] if windows.dilation[1] == 1 else 1) >= 16


def _cached_blocks(shape: Shape, planar: bool) -> dict[str, Any]:
    """Blocks of at most `_SUMS` elements or, if `planar`, of planes that large."""
    _, rows, columns, depth = shape
    held = 1 if planar else evenly(depth, _SUMS // 8)
    # Windows are read in pieces where they cross a block's edge, so a block has a few rows.
    block_columns = evenly(columns, _SUMS // held // min(rows, 4))
    block_rows = evenly(rows, _SUMS // held // block_columns)
    planes = evenly(depth, ceil_div(_SUMS // 4, block_rows * block_columns))
    return _grid(shape, (1,), block_rows, block_columns, planes if planar else held)


def _grid(
    shape: tuple[int, ...], threads: Shape, block_rows: int, block_columns: int, block_depth: int
) -> dict[str, Any]:
    n, rows, columns, depth = shape
    blocks = ceil_div(depth, block_depth) * ceil_div(columns, block_columns)
    return {
        "groups": (n * blocks * ceil_div(rows, block_rows),),
        "threads": threads,
        "block_depth": block_depth,
        "block_columns": block_columns,
        "block_rows": block_rows,
    }
