"""Position-sensitive RoIAlign and RoIPool, from R-FCN: each bin reads channels of its own."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from .._runtime import MAX_THREADS, Kernel, Launch, Shape, ceil_div, planned
from ._arguments import ArrayLike
from ._rois import Bins, scatter_tiles, suits_patches
from ._sampled_rois import ALIGNED, CELLS, Sampling, checking, plan_gather, pooling_op
from ._sizes import evenly
from ._transpose import plan_transpose

_GATHER = {ALIGNED: Kernel("ps_roi_align"), CELLS: Kernel("ps_roi_pool")}
_SCATTER = {ALIGNED: Kernel("ps_roi_align_backward"), CELLS: Kernel("ps_roi_pool_backward")}
_PATCHES = Kernel("ps_roi_patches")

# With channels last, those of one bin lie PH·PW apart, and each read wastes most of a cache line.
# A copy that brings them together pays once there is a RoI for this many pixels, and the result
# is large enough for a second launch not to matter.
_PIXELS_PER_ROI, _MIN_ELEMENTS = 24, 2**18
_MIN_DEPTH = 128  # a pixel must keep a threadgroup of the copy busy
# Finding the bins on a patch costs the same for any depth, so it pays only for deep pixels and wide
# packs, such as R-FCN's 21 × 49. A smaller map has too few patches, a larger too many to search.
_PATCH_SIDE, _PATCH_PACKS = 2, range(5, 10)
_PATCH_MIN_DEPTH, _PATCH_PIXELS = 640, range(2**11, 2**16)


def ps_roi_align(
    input: ArrayLike,
    boxes: ArrayLike,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    channels_first: bool = False,
) -> mx.array:
    """`roi_align` with `aligned=True`, where each bin reads channels of its own (Light-Head R-CNN).

    Output channel `c` of bin `(ph, pw)` reads input channel `(c·PH + ph)·PW + pw`.

    Args:
        input: features `(N, H, W, C·PH·PW)`, in float32, float16 or bfloat16.
        boxes: as for `roi_align`.
        output_size: `(PH, PW)`, or one number for both.
        spatial_scale: feature pixels for each unit of box coordinates, such as 1/16.
        sampling_ratio: as for `roi_align`.
        channels_first: take `(N, C·PH·PW, H, W)` and return `(K, C, PH, PW)`.

    Returns:
        `(K, PH, PW, C)`, in the dtype of `input`.

    >>> features = mx.broadcast_to(mx.arange(8.0), (1, 4, 4, 8))
    >>> ps_roi_align(features, [[0, 0, 0, 4, 4]], 2)[0, :, :, 1].tolist()
    [[4.0, 5.0], [6.0, 7.0]]
    """
    settings = output_size, spatial_scale, sampling_ratio, channels_first
    return _checked("ps_roi_align", ALIGNED, *settings)(input, boxes)


def ps_roi_pool(
    input: ArrayLike,
    boxes: ArrayLike,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    channels_first: bool = False,
) -> mx.array:
    """Average the whole pixels of each bin, in channels of its own (R-FCN).

    Output channel `c` of bin `(ph, pw)` reads input channel `(c·PH + ph)·PW + pw`. Corners are
    rounded to whole pixels. As in torchvision, the map's last row and column are never read.

    Args:
        input: features `(N, H, W, C·PH·PW)`, in float32, float16 or bfloat16.
        boxes: as for `roi_align`.
        output_size: `(PH, PW)`, or one number for both.
        spatial_scale: feature pixels for each unit of box coordinates, such as 1/16.
        channels_first: take `(N, C·PH·PW, H, W)` and return `(K, C, PH, PW)`.

    Returns:
        `(K, PH, PW, C)`, in the dtype of `input`.

    >>> features = mx.broadcast_to(mx.arange(8.0), (1, 5, 5, 8))
    >>> ps_roi_pool(features, [[0, 0, 0, 4, 4]], 2)[0, :, :, 1].tolist()
    [[4.0, 5.0], [6.0, 7.0]]
    """
    op = _checked("ps_roi_pool", CELLS, output_size, spatial_scale, 0, channels_first)
    return op(input, boxes)


@planned
def _op(bins: Bins, how: Sampling) -> Callable[..., mx.array]:
    def gather(stray: float, features: mx.array, rois: mx.array) -> mx.array:
        plan = _plan_gather(bins, how, features.shape, features.dtype, rois.shape[0], stray)
        return plan(features, rois)[0]

    def scatter(cotangent: mx.array, shape: Shape, rois: mx.array) -> mx.array:
        if not shape[0] or not rois.size:
            return mx.zeros(shape, cotangent.dtype)
        plan = _plan_scatter(bins, how, shape, cotangent.dtype, rois.shape[0])
        return plan(cotangent, rois)[0].astype(cotangent.dtype)

    return pooling_op(bins, gather, scatter)


_checked = checking(_op)


@planned
def _plan_gather(
    bins: Bins, how: Sampling, shape: Shape, dtype: mx.Dtype, count: int, stray: float
) -> Launch:
    regroup, at = _layout(bins, shape, count)
    sizes = at["N"], count, at["C"]
    values = {"STRIDED": not regroup, **at, **how._asdict()}
    launch = plan_gather(_GATHER[how.rule], bins, sizes, dtype, stray, run=1, **values)
    if not regroup:
        return launch
    before = plan_transpose(at["C"], math.prod(bins.size), shape, dtype)
    return lambda features, rois: launch(*before(features), rois)


@planned
def _plan_scatter(bins: Bins, how: Sampling, shape: Shape, dtype: mx.Dtype, count: int) -> Launch:
    regroup, at = _layout(bins, shape, count)
    n, height, width, depth = bins.image(shape)
    pixels, packs = n * height * width, [v for v in _PATCH_PACKS if at["C"] % v == 0]
    pays = depth >= _PATCH_MIN_DEPTH and pixels in _PATCH_PIXELS
    if packs and pays and suits_patches(bins, pixels, depth):
        return _plan_patches(how, shape, dtype, packs[-1])
    tiles = scatter_tiles(bins, count, at["C"])
    launch = _SCATTER[how.rule].plan(outputs=[(shape, mx.float32)], **tiles, **at, **how._asdict())
    if not regroup:
        return launch
    after = plan_transpose(math.prod(bins.size), at["C"], shape, dtype)
    return lambda *inputs: after(*launch(*inputs))


def _plan_patches(how: Sampling, shape: Shape, dtype: mx.Dtype, vector: int) -> Launch:
    n, height, width, depth = shape
    threads = evenly(depth // vector, MAX_THREADS)
    return _PATCHES.plan(
        outputs=[(shape, dtype)],
        groups=(
            n * ceil_div(height, _PATCH_SIDE) * ceil_div(width, _PATCH_SIDE),
            ceil_div(depth // vector, threads),
        ),
        threads=(threads,),
        T=dtype,
        V=vector,
        ROWS=_PATCH_SIDE,
        COLUMNS=_PATCH_SIDE,
        CELLS=how.rule == CELLS,
        H=height,
        W=width,
        **how._asdict(),
    )


def _layout(bins: Bins, shape: Shape, count: int) -> tuple[bool, dict[str, Any]]:
    """Whether a pixel's values get regrouped by bin, and the sizes and steps that kernels see."""
    n, height, width, depth = bins.image(shape)
    area, plane = math.prod(bins.size), height * width
    channels, rest = divmod(depth, area)
    if rest:
        raise ValueError(
            f"{bins.op}: input must have a multiple of PH·PW = {area} channels, got {depth}"
        )
    dense = count * _PIXELS_PER_ROI >= n * plane > 0 and count * depth >= _MIN_ELEMENTS
    regroup = dense and depth >= _MIN_DEPTH and min(area, channels) > 1 and not bins.channels_first
    if bins.channels_first:
        steps = 1, plane, area * plane
    else:
        steps = (depth, channels, 1) if regroup else (depth, 1, area)
    names = "N", "H", "W", "C", "pixel_step", "bin_step", "channel_step"
    return regroup, dict(zip(names, (n, height, width, channels, *steps), strict=True))
