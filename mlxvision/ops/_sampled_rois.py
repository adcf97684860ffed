"""What the RoI ops that average samples share: their settings, derivatives and launches."""

import math
from collections.abc import Callable
from functools import partial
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
from ._arguments import integer, positive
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
from ._transpose import plan_transpose

_SCATTER = Kernel("roi_align_backward")
_PATCHES = Kernel("roi_align_patches")

UNALIGNED, ALIGNED, WARPED = range(3)  # as in metal_src/include/roi_bins.h
CELLS = 3  # whole pixels, which have kernels of their own

# CPU cores take bands of rows. With narrow slabs, they would prefetch each other's channels.
_BANDS, _MIN_BAND_ROWS, _BAND_SLAB = 8, 12, 256
# With 4 channels a thread, the sums of a patch fill 32 registers. Twice that is 10% slower.
_PATCH_ROWS, _PATCH_COLUMNS, _PATCH_CHANNELS = 2, 4, 4
# Patches that share their search for RoIs and the weights of their columns.
_STACK, _PATCH_LANES = 2, 64
# A smaller map has too few patches to fill a GPU.
_PATCH_MIN_ELEMENTS = 2**20
# Two transposes cost two launches, and pay once a SIMD group can read one pixel's channels.
_TRANSPOSED_MIN_ELEMENTS, _TRANSPOSED_MIN_CHANNELS = 2**22, 32


class Sampling(NamedTuple):
    """`mv::Sampling`."""

    rule: int
    ratio: int
    scale: float


def as_sampling(bins: Bins, rule: int, ratio: Any, scale: Any) -> Sampling:
    ratio = max(integer(bins.op, "sampling_ratio", ratio, -(2**31), 64), 0)
    return Sampling(rule, ratio, positive(bins.op, "spatial_scale", scale))


def checking(
    make: Callable[[Bins, Sampling], Callable[..., mx.array]],
) -> Callable[..., Callable[[Any, Any], mx.array]]:
    """From an op's name, its rule and a user's settings to a function of the input and boxes."""

    @checked
    def check(
        op: str, rule: int, size: Any, scale: Any, ratio: Any, channels_first: bool
    ) -> Callable[[Any, Any], mx.array]:
        bins = as_bins(op, size, channels_first)
        return on_boxes(bins, make(bins, as_sampling(bins, rule, ratio, scale)))

    return check


def pooling_op(
    bins: Bins, gather: Callable[..., mx.array], transpose: Callable[..., Any], maps: int = 0
) -> Callable[..., mx.array]:
    """The op of `gather(stray, features, rois)`, where a RoI that names no image gives `stray`."""
    primal, forward = partial(gather, math.nan), partial(gather, 0.0)
    return linear_op(bins.op, forward, transpose, primal=primal, merge=merge_rois, parts=maps)


def plan_gather(
    kernel: Kernel,
    bins: Bins,
    sizes: tuple[int, int, int],
    dtype: mx.Dtype,
    stray: float,
    run: int | None = None,
    **values: Any,
) -> Launch:
    """A forward launch whose last input is the RoIs. `sizes` counts images, RoIs and channels."""
    n, count, channels = sizes
    shape = bins.result(count, channels)
    if not n or not count:
        return lambda *inputs: [without_images(inputs[-1], stray, shape, dtype)]
    tiles = gather_tiles(bins, count, channels, dtype, sums=True, run=run)
    return kernel.plan(outputs=[(shape, dtype)], T=dtype, stray=stray, **tiles, **values)


def suits_transposing(bins: Bins, shape: Shape, count: int) -> bool:
    """Whether channels-first work is large and dense enough to pay for channels-last copies."""
    n, height, width, channels = bins.image(shape)
    pooled = count * math.prod(bins.size)
    return (
        bins.channels_first
        and backend_name() != "CPU"
        and channels >= _TRANSPOSED_MIN_CHANNELS
        and pooled * channels >= _TRANSPOSED_MIN_ELEMENTS
        and 0 < n * height * width <= pooled
    )


def scatter(
    bins: Bins,
    how: Sampling,
    cotangent: mx.array,
    shape: Shape,
    rois: mx.array,
    areas: tuple[float, float] = (-math.inf, math.inf),
) -> mx.array:
    """The gradient of a map of `shape`, from the RoIs whose area lies in a half-open range."""
    dtype = cotangent.dtype
    if not shape[0] or not rois.size:
        return mx.zeros(shape, dtype)
    (gradient,) = _plan_scatter(bins, how, shape, dtype, rois.shape[0], areas)(cotangent, rois)
    return gradient if gradient.dtype == dtype else gradient.astype(dtype)


@planned
def _plan_scatter(
    bins: Bins, how: Sampling, shape: Shape, dtype: mx.Dtype, count: int, areas: tuple[float, float]
) -> Launch:
    n, height, width, channels = bins.image(shape)
    if suits_transposing(bins, shape, count):
        last, area = bins._replace(channels_first=False), math.prod(bins.size)
        before = plan_transpose(channels, area, last.result(count, channels), dtype)
        launch = _plan_scatter(last, how, (n, height, width, channels), dtype, count, areas)
        after = plan_transpose(height * width, channels, shape, dtype)
        return lambda cotangent, rois: after(*launch(*before(cotangent), rois))
    values = {"H": height, "W": width, "from_area": areas[0], "to_area": areas[1], **how._asdict()}
    if math.prod(shape) < _PATCH_MIN_ELEMENTS or not suits_patches(
        bins, n * height * width, channels
    ):
        on_cpu = backend_name() == "CPU"
        band_rows = max(ceil_div(height, _BANDS), _MIN_BAND_ROWS) if on_cpu else height
        tiles = scatter_tiles(bins, count, channels, MAX_THREADS, _BAND_SLAB if on_cpu else None)
        tiles["groups"] += (ceil_div(height, band_rows),)
        outputs = [(shape, mx.float32)]
        return _SCATTER.plan(outputs=outputs, N=n, band_rows=band_rows, **tiles, **values)
    # At least 64 threads share the search, so fewer than 256 channels come in narrower packs.
    vector = math.gcd(vector_width(channels, dtype), _PATCH_CHANNELS)
    vector = min(vector, 1 if channels < 96 else 2 if channels < 192 else 4)
    lanes = _PATCH_LANES
    return _PATCHES.plan(
        outputs=[(shape, dtype)],
        groups=(
            n * ceil_div(height, _STACK * _PATCH_ROWS) * ceil_div(width, _PATCH_COLUMNS),
            ceil_div(channels, vector * lanes),
        ),
        threads=(lanes, _STACK),
        STACK=_STACK,
        T=dtype,
        V=vector,
        ROWS=_PATCH_ROWS,
        COLUMNS=_PATCH_COLUMNS,
        **values,
    )
