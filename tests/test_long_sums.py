"""A result of millions of terms is as accurate as one of a few. Equal terms round the worst."""

from functools import partial

import mlx.core as mx
import numpy as np
import pytest

import mlxvision as mv

from .helpers import assert_close, to_numpy, vjp

LEVEL, LENGTH = 0.7, 2**20
each_size = pytest.mark.parametrize("size", [(4, LENGTH), (LENGTH, 4), (4096, 4096)], ids=str)


@pytest.mark.parametrize("length", [LENGTH, 2**24 + 2**22])
@pytest.mark.parametrize("mode", ["area", "linear"])
def test_shrinking_a_signal(mode, length):
    op = partial(mv.interpolate, size=1, mode=mode, antialias=mode != "area")
    x = mx.full((1, length, 1), LEVEL)
    assert_close(op(x), np.full((1, 1, 1), LEVEL))
    assert to_numpy(vjp(op, x, mx.ones((1, 1, 1)))).sum() == pytest.approx(1, rel=5e-5)


@pytest.mark.parametrize("channels_first", [False, True])
def test_half_gradient_of_a_mean_of_more_pixels_than_half_can_count(channels_first):
    op = partial(mv.adaptive_avg_pool2d, output_size=1, channels_first=channels_first)
    x = mx.zeros((2, 3, 300, 300) if channels_first else (2, 300, 300, 3), mx.float16)
    cotangent = (1000 * mx.arange(6)).astype(mx.float16).reshape(op(x).shape)
    gradient = vjp(op, x, cotangent)
    assert gradient.dtype == mx.float16
    assert_close(gradient, np.broadcast_to(to_numpy(cotangent) / 300**2, x.shape))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_gradient_of_stretching_a_signal(mode):
    op = partial(mv.interpolate, size=LENGTH, mode=mode)
    gradient = vjp(op, mx.zeros((1, 1, 1)), mx.full((1, LENGTH, 1), LEVEL))
    assert_close(gradient, np.full((1, 1, 1), LEVEL * LENGTH))


@each_size
@pytest.mark.parametrize("op", [mv.roi_align, mv.roi_warp, mv.ps_roi_align, mv.ps_roi_pool])
def test_one_long_bin(op, size):
    box = [0, 1, 1, size[1] - 1, size[0] - 1]
    assert_close(op(mx.full((1, *size, 1), LEVEL), [box], 1), np.full((1, 1, 1, 1), LEVEL))


@each_size
def test_gradient_of_a_long_mask(size):
    op = partial(mv.paste_masks, boxes=[[0, 0, size[1], size[0]]], image_size=size, padding=0)
    mask = mx.ones((1, 1, 1))
    expected = LEVEL * to_numpy(op(mask)).sum((1, 2), keepdims=True)
    assert_close(vjp(op, mask, mx.full((1, *size), LEVEL)), expected)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_an_early_infinity_or_nan_stays_what_it_is(value):
    x = mx.ones((1, 1, 2**16, 1))
    x[0, 0, 5] = value
    for result in mv.adaptive_avg_pool2d(x, 1), mv.roi_align(x, [[0, 0.25, 0, 2**16, 0]], 1):
        np.testing.assert_equal(result.item(), value)
