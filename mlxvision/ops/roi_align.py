"""RoIAlign and RoIWarp, which differ only in where their samples lie."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import mlx.core as mx

from .._runtime import Kernel, Launch, Shape, planned
from ._arguments import ArrayLike
from ._rois import Bins
from ._sampled_rois import (
    ALIGNED,
    UNALIGNED,
    WARPED,
    Sampling,
    checking,
    plan_gather,
    pooling_op,
    scatter,
    suits_transposing,
)
from ._transpose import plan_transpose

_GATHER = Kernel("roi_align")


def roi_align(
    input: ArrayLike,
    boxes: ArrayLike,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    channels_first: bool = False,
) -> mx.array:
    """Pool each box to a fixed size, averaging bilinear samples (Mask R-CNN's RoIAlign).

    Args:
        input: features `(N, H, W, C)`, in float32, float16 or bfloat16.
        boxes: `(K, 5)` rows of `(image, x1, y1, x2, y2)`, a list of one `(L, 4)` array for each
            image, or `(K, 4)` when N is 1. Image −1 marks padding, which gives zeros; any other
            index that names no image gives NaN. Boxes get no gradient.
        output_size: `(PH, PW)`, or one number for both.
        spatial_scale: feature pixels for each unit of box coordinates, such as 1/16.
        sampling_ratio: samples along each axis of a bin, at most 64. If not positive, a bin takes
            as many as its size in pixels, rounded up.
        aligned: shift boxes by half a pixel, so that pixel centres lie at 0.5, 1.5, ...
        channels_first: take `(N, C, H, W)` and return `(K, C, PH, PW)`.

    Returns:
        `(K, PH, PW, C)`, in the dtype of `input`.

    >>> features = mx.arange(16.0).reshape(1, 4, 4, 1)
    >>> roi_align(features, [[0, 0, 0, 4, 4]], 2, aligned=True)[0, :, :, 0].tolist()
    [[2.5, 4.5], [10.5, 12.5]]
    """
    rule = ALIGNED if aligned else UNALIGNED
    op = _checked("roi_align", rule, output_size, spatial_scale, sampling_ratio, channels_first)
    return op(input, boxes)


def roi_warp(
    input: ArrayLike,
    boxes: ArrayLike,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    channels_first: bool = False,
) -> mx.array:
    """Pool each box to a fixed size, averaging samples clamped to the map (Caffe2's RoIWarp).

    The scaled box is at least 1×1, and pixel centres lie on whole numbers. Along each axis, bin
    `p` has bilinear samples at `start + p·bin + i·bin/g`.

    Args:
        input: features `(N, H, W, C)`, in float32, float16 or bfloat16.
        boxes: as for `roi_align`.
        output_size: `(PH, PW)`, or one number for both.
        spatial_scale: feature pixels for each unit of box coordinates, such as 1/16.
        sampling_ratio: `g`, at most 64, with `i < g`. If not positive, `g` is the bin's size in
            pixels, rounded up, and `i ≤ g`.
        channels_first: take `(N, C, H, W)` and return `(K, C, PH, PW)`.

    Returns:
        `(K, PH, PW, C)`, in the dtype of `input`.

    >>> features = mx.arange(16.0).reshape(1, 4, 4, 1)
    >>> roi_warp(features, [[0, 0, 0, 2, 2]], 2)[0, :, :, 0].tolist()
    [[2.5, 3.5], [6.5, 7.5]]
    """
    op = _checked("roi_warp", WARPED, output_size, spatial_scale, sampling_ratio, channels_first)
    return op(input, boxes)


@planned
def _op(bins: Bins, how: Sampling) -> Callable[..., mx.array]:
    def gather(stray: float, features: mx.array, rois: mx.array) -> mx.array:
        plan = _plan(bins, how, features.shape, features.dtype, rois.shape[0], stray)
        return plan(features, rois)[0]

    return pooling_op(bins, gather, partial(scatter, bins, how))


_checked = checking(_op)


@planned
def _plan(
    bins: Bins, how: Sampling, shape: Shape, dtype: mx.Dtype, count: int, stray: float
) -> Launch:
    n, height, width, channels = bins.image(shape)
    if suits_transposing(bins, shape, count):
        last = n, height, width, channels
        before = plan_transpose(channels, height * width, last, dtype)
        launch = _plan(bins._replace(channels_first=False), how, last, dtype, count, stray)
        after = plan_transpose(math.prod(bins.size), channels, bins.result(count, channels), dtype)
        return lambda features, rois: after(*launch(*before(features), rois))
    return plan_gather(_GATHER, bins, (n, count, channels), dtype, stray, **how._asdict())
