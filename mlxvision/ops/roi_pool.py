"""RoIPool."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mlx.core as mx

from .._runtime import (
    Kernel,
    Launch,
    Shape,
    backend_name,
    ceil_div,
    checked,
    custom_op,
    linear_op,
    merge_batch,
    planned,
)
from ._arguments import ArrayLike, positive
from ._rois import (
    Bins,
    as_bins,
    gather_tiles,
    merge_rois,
    on_boxes,
    scatter_tiles,
    suits_patches,
    without_images,
)

_SEARCH = Kernel("roi_pool")
_SCATTER = Kernel("roi_pool_backward")
_PATCHES = Kernel("roi_pool_patches")

_SHORT_PIXELS = 2**15  # whose numbers fit in 16 bits
# Bins whose atomic adds a GPU thread may merge. A CPU adds faster than it could compare them.
_RUN = 7
# With channels first, a core adds every RoI to this many planes, which stay in its cache.
_CPU_PLANES = 4
# The sums of a patch take 8 KB of threadgroup memory. Chunks of RoIs even out crowded patches.
_PATCH_ROWS, _PATCH_COLUMNS, _PATCH_CHANNELS, _PATCH_CHUNK = 4, 4, 128, 128
_PATCH_WIDEST = 512  # of maps: a table spans the rows of a patch
# Patches read a bin several times, which pays once they merge this many atomic adds into one.
_PATCH_BINS_PER_PIXEL = 2


def roi_pool(
    input: ArrayLike,
    boxes: ArrayLike,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    channels_first: bool = False,
) -> mx.array:
    """Pool each box to a fixed size, taking the maximum of each bin (Fast R-CNN's RoIPool).

    Corners are rounded to whole pixels, and both belong to the box. A bin with no pixel on the map
    gives 0. NaN is skipped, and the first maximum in reading order gets the gradient.

    Args:
        input: features `(N, H, W, C)`, in float32, float16 or bfloat16.
        boxes: as for `roi_align`.
        output_size: `(PH, PW)`, or one number for both.
        spatial_scale: feature pixels for each unit of box coordinates, such as 1/16.
        channels_first: take `(N, C, H, W)` and return `(K, C, PH, PW)`.

    Returns:
        `(K, PH, PW, C)`, in the dtype of `input`.

    >>> features = mx.arange(16.0).reshape(1, 4, 4, 1)
    >>> roi_pool(features, [[0, 0, 0, 3, 3]], 2)[0, :, :, 0].tolist()
    [[5.0, 7.0], [13.0, 15.0]]
    """
    return _checked(output_size, spatial_scale, channels_first)(input, boxes)


@checked
def _checked(size: Any, scale: Any, channels_first: bool) -> Callable[[Any, Any], mx.array]:
    bins = as_bins("roi_pool", size, channels_first)
    return on_boxes(bins, _op(bins, positive(bins.op, "spatial_scale", scale)))


@planned
def _op(bins: Bins, scale: float) -> Callable[..., mx.array]:
    """One op finds the maxima and their places. With those, another is linear in the map."""

    def search(features: mx.array, rois: mx.array) -> list[mx.array]:
        plan = _plan_search(bins, scale, features.shape, features.dtype, rois.shape[0])
        return plan(features, rois)

    def scatter(
        cotangent: mx.array, shape: Shape, rois: mx.array, _: mx.array, winners: mx.array
    ) -> mx.array:
        if not shape[0] or not rois.size:
            return mx.zeros(shape, cotangent.dtype)
        plan = _plan_scatter(bins, scale, shape, cotangent.dtype, rois.shape[0])
        return plan(cotangent, rois, winners)[0].astype(cotangent.dtype)

    select = linear_op(bins.op, partial(_take, bins), scatter, primal=_maxima, merge=_merge)
    find = custom_op(bins.op, search, variables=0)
    return lambda features, rois: select(features, rois, *find(features, rois))


def _maxima(features: mx.array, rois: mx.array, maxima: mx.array, winners: mx.array) -> mx.array:
    return maxima


def _take(
    bins: Bins, tangent: mx.array, rois: mx.array, maxima: mx.array, winners: mx.array
) -> mx.array:
    if not tangent.size or not rois.size:
        return mx.zeros_like(maxima)
    channels = mx.arange(bins.image(tangent.shape)[3])
    if bins.channels_first:
        tangent, channels = mx.moveaxis(tangent, 1, 3), channels[:, None, None]
    won, pixels = winners >= 0, mx.maximum(winners, 0).astype(mx.int32)
    images = mx.where(won, rois[:, 0, None, None, None], 0).astype(mx.int32)
    return mx.where(won, mx.flatten(tangent, 1, 2)[images, pixels, channels], 0)


def _merge(batch_size: int, rois: mx.array, *found: mx.array) -> list[mx.array]:
    return [*merge_rois(batch_size, rois), *map(merge_batch, found)]


def _winner_dtype(pixels: int) -> mx.Dtype:
    """Winners are kept until the backward pass, and both passes wait for their bytes."""
    return mx.int16 if pixels <= _SHORT_PIXELS else mx.int32


@planned
def _plan_search(bins: Bins, scale: float, shape: Shape, dtype: mx.Dtype, count: int) -> Launch:
    n, height, width, channels = bins.image(shape)
    pooled, winner = bins.result(count, channels), _winner_dtype(height * width)
    if not n or not count:
        return lambda _, rois: [
            without_images(rois, math.nan, pooled, dtype),
            mx.full(pooled, -1, winner),
        ]
    tiles = gather_tiles(bins, count, channels, dtype, sums=False, run=1)
    outputs = [(pooled, dtype), (pooled, winner)]
    return _SEARCH.plan(outputs=outputs, T=dtype, Winner=winner, scale=scale, **tiles)


@planned
def _plan_scatter(bins: Bins, scale: float, shape: Shape, dtype: mx.Dtype, count: int) -> Launch:
    n, height, width, channels = bins.image(shape)
    outputs, pixels = [(shape, mx.float32)], n * height * width
    patches = n * ceil_div(height, _PATCH_ROWS) * ceil_div(width, _PATCH_COLUMNS)
    overlap = count * math.prod(bins.size) >= _PATCH_BINS_PER_PIXEL * pixels
    fits = width <= _PATCH_WIDEST and patches < 2**16
    if not (overlap and fits and suits_patches(bins, pixels, channels)):
        on_cpu = backend_name() == "CPU"
        run = 1 if on_cpu else _RUN
        if on_cpu and bins.channels_first:
            tiles = scatter_tiles(bins, count, channels, slab=_CPU_PLANES, width=1)
        else:
            tiles = scatter_tiles(bins, count, channels, run=run)
        return _SCATTER.plan(outputs=outputs, N=n, H=height, W=width, RUN=run, **tiles)
    vector = math.gcd(channels, 2)  # wider packs leave a GPU too few threads
    return _PATCHES.plan(
        outputs=outputs,
        groups=(ceil_div(count, _PATCH_CHUNK), patches, ceil_div(channels, _PATCH_CHANNELS)),
        threads=(_PATCH_CHANNELS // vector,),
        T=dtype,
        Winner=_winner_dtype(height * width),
        V=vector,
        ROWS=_PATCH_ROWS,
        COLUMNS=_PATCH_COLUMNS,
        LANES=_PATCH_CHANNELS // vector,
        WIDEST=_PATCH_WIDEST,
        CHUNK=_PATCH_CHUNK,
        H=height,
        W=width,
        scale=scale,
    )
