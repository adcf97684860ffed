from functools import partial

import mlx.core as mx
import numpy as np

from ..ops._arguments import FLOAT_DTYPES
from ..ops.multiscale_roi_align import multiscale_roi_align
from ..ops.ps_roi import ps_roi_align, ps_roi_pool
from ..ops.roi_align import roi_align, roi_warp
from ..ops.roi_pool import roi_pool
from . import Pairs

_RAMP = np.arange(16).reshape(1, 4, 4, 1) + np.arange(64)


def check_roi_align() -> Pairs:
    # Each bin covers 2×2 pixels exactly. One RoI takes another path through Metal than many do.
    means = _RAMP.reshape(1, 2, 2, 2, 2, 64).mean((2, 4))
    for dtype, count in zip(FLOAT_DTYPES, (1000, 1, 8), strict=True):
        pool = partial(roi_align, boxes=[[0, 0, 4, 4]] * count, output_size=2, aligned=True)
        features = mx.array(_RAMP).astype(dtype)
        (pooled,), (gradient,) = mx.vjp(pool, [features], [mx.ones((count, 2, 2, 64), dtype)])
        yield pooled, means
        yield gradient, count / 4
    # On a GPU, a large map gets its gradient from another kernel.
    pool = partial(roi_align, boxes=[[0, 0, 128, 128]] * 40, output_size=16, aligned=True)
    yield mx.grad(lambda x: pool(x).sum())(mx.ones((1, 128, 128, 64))), 40 / 64


def check_lists_of_boxes() -> Pairs:
    images = mx.arange(4.0).reshape(4, 1, 1, 1)
    boxes = [[[0, 0, 1, 1]] * count for count in (1, 0, 2, 1)]
    yield roi_align(images, boxes, 1).flatten(), [0, 2, 2, 3]


def check_roi_warp() -> Pairs:
    # One sample a bin, at (0, 0), (0, 9), (9, 0) and (9, 9): the map's corners, once clamped.
    yield roi_warp(_RAMP.astype("f"), [[0, 0, 18, 18]], 2, sampling_ratio=1), _RAMP[:, ::3, ::3]


def check_multiscale_roi_align() -> Pairs:
    def pool(*maps: mx.array) -> mx.array:
        boxes = [[0, 0, side, side] for side in (448, 100, 224)]
        return multiscale_roi_align(maps, boxes, 1, [1 / 8, 1 / 16, 1 / 32])

    maps = [mx.full((1, 448 // stride, 448 // stride, 64), float(stride)) for stride in (8, 16, 32)]
    (pooled,), gradients = mx.vjp(pool, maps, [mx.ones((3, 1, 1, 64))])
    yield pooled, np.reshape([32, 8, 16], (3, 1, 1, 1))
    yield mx.stack([gradient.sum((0, 1, 2)) for gradient in gradients]), 1


def check_roi_pool() -> Pairs:
    # On a GPU, boxes that overlap get their gradient from another kernel.
    for count in (2, 300):
        pool = partial(roi_pool, boxes=[[0, 0, 3, 3]] * count, output_size=2)
        features = mx.array(_RAMP, mx.float32)
        (pooled,), (gradient,) = mx.vjp(pool, [features], [mx.ones((count, 2, 2, 64))])
        yield pooled, _RAMP[:, 1::2, 1::2]
        yield gradient, count * np.outer([0, 1, 0, 1], [0, 1, 0, 1])[..., None]


def check_ps_roi() -> Pairs:
    # Each bin is one pixel, and gives its own 64 channels. Many RoIs read a regrouped copy.
    features = mx.broadcast_to(mx.arange(256.0), (1, 3, 3, 256))
    is_read = np.pad(np.eye(4).reshape(2, 2, 4), [(0, 1), (0, 1), (0, 0)])
    for op, count in [(ps_roi_align, 10), (ps_roi_pool, 1024)]:
        pool = partial(op, boxes=[[0, 0, 2, 2]] * count, output_size=2)
        (pooled,), (gradient,) = mx.vjp(pool, [features], [mx.ones((count, 2, 2, 64))])
        yield pooled, np.arange(256).reshape(64, 2, 2).transpose(1, 2, 0)
        yield gradient, count * np.tile(is_read, 64)
        # On a GPU, a large and deep map gets its gradient from another kernel.
        pool = partial(op, boxes=[[0, 0, 2, 2]] * 40, output_size=2)
        (_,), (gradient,) = mx.vjp(pool, [mx.ones((1, 48, 48, 640))], [mx.ones((40, 2, 2, 160))])
        yield gradient[:, :3, :3], 40 * np.tile(is_read, 160)
