"""The kernels that a GPU keeps for large inputs, on small ones. Without a GPU they are emulated."""

import contextlib

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlxvision as mv
from mlxvision._runtime import backend_name

from .helpers import assert_close, normal, rngs, to_numpy, vjp
from .metal import emulator
from .metal.cases.ps_roi import any_patches
from .metal.cases.resize import small_streams
from .metal.cases.sampling import short_lists
from .metal.pretend import on_metal
from .reference.resize import interpolate, interpolate_backward
from .rois import assert_matches_reference
from .sampling import assert_all_close, conv_arrays, conv_pairs, grid_sample_pairs
from .scenes import random_rois, spoiled


def on_a_gpu():
    return on_metal(emulator.run) if backend_name() == "CPU" else contextlib.nullcontext()


def kernels_of(function):
    with on_metal() as launches:
        function()
    return [launch.kernel for launch in launches]


@pytest.mark.parametrize(
    ("mode", "dtype", "channels"),
    [("bilinear", mx.float16, 48), ("nearest", mx.float32, 50)],
    ids=str,
)
@given(rngs, st.sampled_from(["zeros", "border", "reflection"]), st.booleans())
def test_grid_sample_from_lists(mode, dtype, channels, rng, padding, hostile):
    n, height, width, *size = rng.integers(1, [4, 12, 12, 20, 20]).tolist()
    with short_lists(), on_a_gpu():
        shape = (n, height, width, channels)
        pairs = grid_sample_pairs(rng, dtype, shape, size, mode, padding, hostile=hostile)
    assert_all_close(pairs)


@given(rngs, st.sampled_from([1, 3]), st.booleans())
def test_deform_conv2d_from_lists(rng, offset_groups, masked):
    shape = (2, *rng.integers(3, 8, 2).tolist(), 16 * offset_groups)
    arrays = conv_arrays(rng, shape, (2, 3, 2, shape[3]), offset_groups, hostile=True)
    with short_lists(), on_a_gpu():
        pairs = conv_pairs(rng, arrays, masked=masked)
    assert_all_close(pairs)


def test_a_bad_cotangent_spoils_only_the_pixels_that_its_sample_read():
    x, grid = mx.zeros((1, 4, 4, 52)), mv.affine_grid([[[1, 0, 0], [0, 1, 0]]], (2, 2))
    cotangent = mx.ones((1, 2, 2, 52))
    cotangent[0, 0, 0] = mx.nan
    with short_lists(), on_a_gpu():
        gradient = to_numpy(vjp(lambda x: mv.grid_sample(x, grid), x, cotangent))
    expected = np.full(x.shape, 0.25)
    expected[0, :2, :2] = np.nan
    np.testing.assert_array_equal(gradient, expected)


@pytest.mark.parametrize("name", ["ps_roi_align", "ps_roi_pool"])
@given(rngs, st.sampled_from([0.25, 1.0]))
def test_position_sensitive_patches(name, rng, scale):
    height, width, count, *size = rng.integers([1, 1, 1, 2, 3], [8, 8, 70, 5, 6]).tolist()
    x = normal(rng, (2, height, width, 14 * size[0] * size[1]))
    rois = spoiled(rng, random_rois(rng, count, x.shape), 0.05)
    with any_patches(), on_a_gpu():
        assert_matches_reference(name, x, rois, size, scale)


def resized(rng, channels):
    """A small size, and one 2 to 6 times as large, whose rows have 512 to 1,500 elements."""
    scales = rng.uniform(2, 6, 2)
    large = int(rng.integers(12, 200)), int(rng.integers(512, 1500)) // channels + 1
    return [int(side / scale) for side, scale in zip(large, scales, strict=True)], large, scales


@pytest.mark.parametrize("mode", ["area", "bilinear", "lanczos"])
@given(rngs, st.sampled_from([1, 3, 4]), st.booleans())
def test_streamed_shrinking(mode, rng, channels, by_scale):
    small, large, scales = resized(rng, channels)
    target = {"scale_factor": (1 / scales).tolist()} if by_scale else {"size": small}
    settings = {"mode": mode, "antialias": mode != "area", **target}
    x = normal(rng, (2, *large, channels))
    with small_streams():
        assert kernels_of(lambda: mv.interpolate(x, **settings)) == ["resize_stream"]
        with on_a_gpu():
            result = mv.interpolate(x, **settings)
    assert_close(result, interpolate(to_numpy(x), **settings))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@given(rngs, st.sampled_from([1, 3, 4]), st.booleans(), st.booleans())
def test_streamed_gradient_of_enlarging(mode, rng, channels, by_scale, aligned):
    small, large, scales = resized(rng, channels)
    target = {"scale_factor": scales.tolist()} if by_scale else {"size": large}
    settings = {"mode": mode, "align_corners": None if mode == "nearest" else aligned, **target}
    x = mx.zeros((2, *small, channels))
    with small_streams(), on_a_gpu():
        cotangent = normal(rng, mv.interpolate(x, **settings).shape)
        gradient = vjp(lambda x: mv.interpolate(x, **settings), x, cotangent)
    assert_close(gradient, interpolate_backward(to_numpy(cotangent), x.shape, **settings))


def test_a_stream_keeps_nan_to_the_results_that_read_it():
    x = mx.ones((1, 40, 200, 3))
    x[0, 20, 100, 1] = mx.nan
    with small_streams(), on_a_gpu():
        result = to_numpy(mv.interpolate(x, (10, 50), mode="bilinear", antialias=True))
    spoiled = [[0, y, x, 1] for y in (4, 5) for x in (24, 25)]
    assert np.argwhere(np.isnan(result)).tolist() == spoiled
