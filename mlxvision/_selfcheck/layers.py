from functools import partial

import mlx.core as mx
import numpy as np

from ..ops._arguments import FLOAT_DTYPES
from ..ops.channel_shuffle import LARGEST_PLAIN, by_rows, channel_shuffle
from ..ops.fold import fold, unfold
from ..ops.instance_norm import instance_norm
from ..ops.normalize import denormalize, normalize
from . import Pairs


def check_instance_norm() -> Pairs:
    # Stripes of 96 ± 2. The large image takes two launches each way, and the small ones one.
    for dtype, side in zip(FLOAT_DTYPES, (256, 4, 4), strict=True):
        signs = np.resize([1.0, -1.0], (1, side, side, 3))
        wave = np.resize([1.0, -1.0], side).reshape(side, 1, 1)  # uncorrelated with the stripes
        x, cotangent = [mx.array(a).astype(dtype) for a in (96 + 2 * signs, wave + 0 * signs)]
        (y,), (gradient,) = mx.vjp(partial(instance_norm, eps=0, prelu=0.5), [x], [cotangent])
        gain = np.where(signs > 0, 1, 0.5)
        yield y, signs * gain
        yield gradient, wave * gain / 2


def check_normalize() -> Pairs:
    bgra = mx.broadcast_to(mx.array([10, 20, 30, 255], mx.uint8), (1, 3, 5, 4))
    rgb = normalize(bgra, (0, 10, 20), 10, channels=(2, 1, 0))
    yield rgb, [3, 1, -1]
    yield denormalize(rgb, (0, 10, 20), 10, channels=(2, 1, 0), alpha=True), [10, 20, 30, 255]
    planes = normalize(
        bgra.swapaxes(1, 3), (0, 10, 20), 10, channels=(2, 1, 0), channels_first=True
    )
    yield planes.swapaxes(1, 3), [3, 1, -1]


def check_channel_shuffle() -> Pairs:
    for channels in (8, 8192):  # each takes another kernel
        pixel = mx.arange(float(channels))
        x = mx.broadcast_to(pixel, (1, 1, LARGEST_PLAIN // channels + 1, channels))
        yield channel_shuffle(x, 2)[0, 0, -5:], np.arange(channels).reshape(2, -1).T.flatten()
    yield by_rows(2, True)(mx.arange(4.0).reshape(1, 4, 1, 1)).flatten(), [0, 2, 1, 3]  # a CPU's


def check_fold() -> Pairs:
    ramp = np.arange(36.0).reshape(1, 3, 3, 4)
    covering = np.outer([1, 2, 1], [1, 2, 1]).reshape(3, 3, 1)
    yield fold(unfold(ramp, 2), 3, 2), ramp * covering
