from functools import partial
from unittest import mock

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlxvision as mv

from .helpers import assert_close, assert_linear_under_transforms, normal, rngs, to_numpy, views
from .layer_checks import assert_pairs, window_pairs, windows

SHAPE = (2, 5, 7, 4)


@pytest.mark.parametrize(
    ("dtype", "channels", "channels_first"),
    [(mx.float32, c, False) for c in (1, 3, 21, 100)]
    + [(mx.bfloat16, 64, False), (mx.float32, 5, True), (mx.float16, 2, True)],
    ids=str,
)
@given(rngs, st.integers(1, 3), windows())
def test_values_and_gradients(dtype, channels, channels_first, rng, n, window):
    size, settings = window
    x = normal(rng, (n, *size, channels), dtype)
    assert_pairs(window_pairs(rng, x, *settings, channels_first=channels_first))


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [((1, 300, 270, 1), 3, 1), ((1, 4, 5, 1029), 2, 1), ((2, 33, 48, 3), 16, 16)],
)
def test_many_blocks(shape, kernel, stride, channels_first):
    rng = np.random.default_rng(0)
    settings = (kernel, kernel), (1, 1), (1, 0), (stride, stride)
    assert_pairs(window_pairs(rng, normal(rng, shape), *settings, channels_first=channels_first))


@given(rngs, st.integers(60, 600), *[st.integers(1, 5)] * 3, st.integers(0, 9))
def test_wide_planes(rng, width, taps, dilation, stride, padding):
    settings = (2, taps), (1, dilation), (1, padding), (3, stride)
    assert_pairs(window_pairs(rng, normal(rng, (2, 5, width, 2)), *settings, channels_first=True))


@pytest.mark.parametrize(("channels", "channels_first"), [(17, False), (70, False), (3, True)])
@given(rngs, windows(), st.sampled_from([mx.float32, mx.float16]))
def test_windows_that_cross_a_cpus_blocks(channels, channels_first, rng, window, dtype):
    (height, width), settings = window
    x = normal(rng, (2, height + 9, width + 70, channels), dtype)
    with mock.patch("mlxvision.ops.fold._SUMS", 256):
        assert_pairs(window_pairs(rng, x, *settings, channels_first=channels_first))


@given(rngs, windows())
def test_fold_is_the_transpose_of_unfold(rng, window):
    size, settings = window
    x = mx.array(rng.integers(-9, 9, (2, *size, 3)), mx.float32)  # every sum is exact
    columns = mv.unfold(x, *settings)
    y = mx.array(rng.integers(-9, 9, columns.shape), mx.float32)
    assert np.vdot(*map(to_numpy, (columns, y))) == np.vdot(
        *map(to_numpy, (x, mv.fold(y, size, *settings)))
    )


def test_columns_times_a_flattened_weight_are_a_convolution():
    rng = np.random.default_rng(0)
    x, weight = normal(rng, SHAPE), normal(rng, (6, 3, 2, 4))
    expected = mx.conv2d(x, weight, stride=(1, 2), padding=1)
    columns = mv.unfold(x, (3, 2), padding=1, stride=(1, 2))
    assert_close((columns @ weight.reshape(6, -1).T).reshape(expected.shape), expected)


def test_overlaps_are_summed_in_float32():
    ones = mx.ones((1, 33 * 33, 32 * 32), mx.bfloat16)
    assert mv.fold(ones, 64, 32)[0, 32, 32].item() == 1024


def test_nan_stays_in_its_windows():
    x = mx.zeros((1, 3, 3, 1))
    x[0, 0, 0] = mx.nan
    columns = mv.unfold(x, 3, padding=1)
    assert mx.isnan(columns).sum() == 4
    assert_close(mv.fold(columns, 3, 3, padding=1), x)


@pytest.mark.parametrize("channels", [1, 16])
def test_huge_settings(channels):
    x = mx.repeat(mx.arange(1.0, 5).reshape(1, 2, 2, 1), channels, 3)
    settings = {"kernel_size": 1, "dilation": 2**31 - 1, "padding": 10**9, "stride": 10**9}
    columns = mv.unfold(x, **settings)
    assert columns[..., -1].flatten().tolist() == [0, 0, 0, 0, 1, 0, 0, 0, 0]
    assert mv.fold(columns + 1, 2, **settings)[..., -1].flatten().tolist() == [2, 0, 0, 0]


@pytest.mark.parametrize("channels_first", [False, True])
def test_transforms(channels_first):
    rng = np.random.default_rng(0)
    settings = {"kernel_size": (2, 3), "padding": 1, "channels_first": channels_first}
    x = normal(rng, (2, 4, 4, 4))
    assert_linear_under_transforms(partial(mv.unfold, **settings), x, rng)
    y = normal(rng, mv.unfold(x, **settings).shape)
    assert_linear_under_transforms(partial(mv.fold, output_size=4, **settings), y, rng)


def test_views_give_the_same_result():
    x = normal(np.random.default_rng(0), SHAPE)
    y = mv.unfold(x, 3)
    for x_view, y_view in zip(views(x), views(y), strict=True):
        assert mx.array_equal(mv.unfold(x_view, 3), y)
        assert mx.array_equal(mv.fold(y_view, (5, 7), 3), mv.fold(to_numpy(y), [5, 7], 3))


def test_batch_of_zero():
    x = mx.ones((0, 5, 7, 4))
    assert mv.unfold(x, 3).shape == (0, 15, 36)
    assert mv.fold(mv.unfold(x, 3), (5, 7), 3).shape == x.shape
    assert mx.grad(lambda x: mv.unfold(x, 3).sum())(x).shape == x.shape


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"kernel_size": 0}, ValueError, "kernel_size must be at least 1, got 0"),
        ({"kernel_size": (1, 2, 3)}, ValueError, "kernel_size must be one integer or 2"),
        ({"dilation": 3}, ValueError, r"must fit in the padded size \(5, 7\), got \(7, 7\)"),
        ({"padding": -1}, ValueError, "padding must be at least 0, got -1"),
        ({"padding": 2**30}, ValueError, r"padding must leave sides under 2\*\*31"),
        ({"stride": 1.0}, TypeError, "stride must be an integer"),
        ({"input": mx.ones((15, 36))}, ValueError, r"input must have shape .*got \(15, 36\)"),
        ({"input": mx.ones(SHAPE, mx.int32)}, TypeError, "input must be float32"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=f"^unfold: .*{message}"):
        mv.unfold(**{"input": mx.ones(SHAPE), "kernel_size": 3, **change})
    with pytest.raises(error, match=f"^fold: .*{message}"):
        mv.fold(**{"input": mx.ones((2, 15, 36)), "kernel_size": 3, **change}, output_size=(5, 7))


@pytest.mark.parametrize("shape", [(2, 14, 36), (2, 15, 35), (2, 15, 0), (2, 36, 15)])
def test_fold_names_the_shape_that_it_needs(shape):
    with pytest.raises(ValueError, match=r"^fold: input must have shape \(N, 15, 9·C\)"):
        mv.fold(mx.ones(shape), (5, 7), 3)


def test_columns_too_large_to_index_are_refused():
    with pytest.raises(ValueError, match=r"^unfold: one item of the result must have fewer"):
        mv.unfold(mx.ones((1, 1024, 1024, 64)), 7)
