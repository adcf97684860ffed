"""Sampling an image at the positions of a grid, and the grids of affine maps."""

import functools
import math
from collections.abc import Callable, Sequence

import mlx.core as mx
import numpy as np

from .._runtime import Shape, checked
from ._arguments import ArrayLike, as_features, as_float32, check_item_size, choice, integers
from ._sampling import GRID, Sampler, Work, differentiable

# The pixels that each mode reads along one axis.
_SIDES = {"nearest": 1, "bilinear": 2, "bicubic": 4}
_MODES = tuple(_SIDES)
_PADDINGS = ("zeros", "border", "reflection")


def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    *,
    channels_first: bool = False,
) -> mx.array:
    """Sample images or volumes at the positions in `grid`. Both get gradients.

    Args:
        input: `(N, H, W, C)` or `(N, D, H, W, C)`, in float32, float16 or bfloat16.
        grid: `(N, H', W', 2)` positions `(x, y)`, or `(N, D', H', W', 3)` positions `(x, y, z)`,
            used as float32. Each axis of the input runs from −1 to 1. A position that is not
            finite gives 0 and no gradient.
        mode: `"nearest"`, `"bilinear"` (trilinear for volumes) or `"bicubic"` (images only).
        padding_mode: what lies outside the input: `"zeros"`, `"border"` or `"reflection"`.
        align_corners: −1 and 1 are the centres of the outer pixels, not their outer edges.
        channels_first: the input and the result have C as their second axis.

    Returns:
        `(N, H', W', C)` or `(N, D', H', W', C)`, in the dtype of `input`.

    >>> image = mx.array([[0.0, 1.0], [2.0, 3.0]]).reshape(1, 2, 2, 1)
    >>> grid_sample(image, [[[[0, 0], [0.5, -0.5]]]])[0, 0, :, 0].tolist()
    [1.5, 1.0]
    """
    op = "grid_sample"
    images, positions = as_features(op, "input", input), as_float32(op, "grid", grid)
    sample = _sample(images.ndim - 2, mode, padding_mode, align_corners, channels_first)
    return sample(images, positions)


@checked
def _sample(
    dims: int, mode: str, padding: str, aligned: bool, channels_first: bool
) -> Callable[..., mx.array]:
    op = "grid_sample"
    side = _SIDES[choice(op, "mode", mode, _MODES)]
    padding = choice(op, "padding_mode", padding, _PADDINGS)
    settings = padding != "zeros", padding == "reflection", bool(aligned)
    return differentiable(Sampler(op, GRID, _work, settings, dims, side, bool(channels_first)))


def _work(sampler: Sampler, shape: Shape, grid: Shape) -> Work:
    op, dims, first = sampler.name, sampler.dims, sampler.channels_first
    if dims not in (2, 3) or 0 in shape[1:]:
        axes = "(N, C, H, W) or (N, C, D, H, W)" if first else "(N, H, W, C) or (N, D, H, W, C)"
        raise ValueError(f"{op}: input must have shape {axes} with D, H, W, C > 0, got {shape}")
    if len(grid) != len(shape) or grid[0] != shape[0] or grid[-1] != dims or 0 in grid[1:]:
        axes = "H, W" if dims == 2 else "D, H, W"
        raise ValueError(
            f"{op}: grid must have shape ({shape[0]}, {axes}, {dims}) with {axes} > 0 "
            f"for an input of shape {shape}, got {grid}"
        )
    if dims == 3 and sampler.side == _SIDES["bicubic"]:
        raise ValueError(f"{op}: mode must be nearest or bilinear for volumes, got 'bicubic'")
    channels = shape[1 if first else -1]
    result = (grid[0], channels, *grid[1:-1]) if first else (*grid[:-1], channels)
    for name, sizes in (("input", shape), ("grid", grid), ("the result", result)):
        check_item_size(op, name, sizes)
    # A tile is square, unless a SIMD group runs along its rows.
    return Work(result, 1, channels, math.prod(grid[1:-2]), grid[-2], 32 if first else 16)


def affine_grid(theta: ArrayLike, size: Sequence[int], align_corners: bool = False) -> mx.array:
    """The grid with which `grid_sample` applies an affine map. `theta` gets a gradient.

    Args:
        theta: `(N, 2, 3)` or `(N, 3, 4)` matrices. Each takes a position in the result, as
            `(x, y, 1)` or `(x, y, z, 1)`, to a position in the input.
        size: `(H, W)` or `(D, H, W)` of the result, without the N and C that PyTorch asks for.
        align_corners: as will be given to `grid_sample`.

    Returns:
        `(N, H, W, 2)` or `(N, D, H, W, 3)`, in float32.

    >>> affine_grid([[[1, 0, 0.25], [0, 1, 0]]], (1, 2)).tolist()
    [[[[-0.25, 0.0], [0.75, 0.0]]]]
    """
    op = "affine_grid"
    matrices = as_float32(op, "theta", theta)
    if matrices.shape[1:] not in ((2, 3), (3, 4)):
        raise ValueError(
            f"{op}: theta must have shape (N, 2, 3) or (N, 3, 4), got {matrices.shape}"
        )
    count, dims, _ = matrices.shape
    sizes = integers(op, "size", size, dims)
    check_item_size(op, "the result", (count, *sizes, dims))
    # Unlike a matrix product, these sums keep float32 on every GPU. Only the last has full size.
    *columns, grid = mx.unstack(matrices.reshape(count, *[1] * dims, dims, dims + 1), axis=-1)
    for axis in reversed(range(dims)):
        grid = grid + columns[axis] * _centres(sizes[-1 - axis], bool(align_corners), axis)
    return grid


@functools.lru_cache(maxsize=64)
def _centres(size: int, align_corners: bool, axis: int) -> mx.array:
    """The positions of the pixels along x (axis 0), y or z, shaped to broadcast over a grid."""
    centres = np.arange(1 - size, size, 2) / max(size - align_corners, 1)
    return mx.array(centres.astype(np.float32).reshape(size, *[1] * (axis + 1)))
