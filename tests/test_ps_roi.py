from functools import partial

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlxvision as mv

from .helpers import normal, rngs, vjp
from .rois import assert_matches_reference
from .scenes import random_rois

each_op = pytest.mark.parametrize("name", ["ps_roi_align", "ps_roi_pool"])
sides = st.integers(1, 14)


@each_op
@pytest.mark.parametrize(
    ("dtype", "channels", "channels_first"),
    [(mx.float32, 3, False), (mx.float16, 144, False), (mx.bfloat16, 3, True)],
    ids=str,
)
@given(rngs, st.tuples(st.integers(1, 3), sides, sides), st.sampled_from([1.0, 0.25, 0.3]))
def test_values_and_gradients(name, dtype, channels, channels_first, rng, size, scale):
    bins = int(rng.integers(1, 4)), int(rng.integers(1, 20 if channels == 3 else 3))
    x = normal(rng, (*size, channels * bins[0] * bins[1]), dtype)
    rois = random_rois(rng, 4, x.shape, scale)
    ratio = [rng.choice([-1, 1, 2, 5])] * (name == "ps_roi_align")
    assert_matches_reference(name, x, rois, bins, scale, *ratio, channels_first=channels_first)


@each_op
def test_gradient_of_thousands_of_overlapping_boxes(name):
    rng = np.random.default_rng(0)
    x = normal(rng, (1, 4, 5, 3 * 49))  # so many boxes read a regrouped copy of the map
    assert_matches_reference(name, x, random_rois(rng, 2000, x.shape), (7, 7))


@each_op
def test_bins_of_many_pixels(name):
    x = normal(np.random.default_rng(0), (1, 600, 700, 1)) + 1
    assert_matches_reference(name, x, np.float32([[0, 3.3, 1.2, 690.6, 598.1]]), (1, 1))


def test_ps_roi_pool_leaves_out_the_last_row_and_column():
    op, x = partial(mv.ps_roi_pool, boxes=[[7, 7, 8, 8]], output_size=1), mx.ones((1, 8, 8, 1))
    assert op(x).item() == 0
    assert mx.all(vjp(op, x, mx.ones((1, 1, 1, 1))) == 0)


def test_ps_roi_pool_reads_only_its_own_pixels():
    x = mx.pad(mx.ones((1, 2, 2, 1)), [(0, 0), (2, 2), (2, 2), (0, 0)], constant_values=mx.nan)
    assert mv.ps_roi_pool(x, [[2, 2, 4, 4]], 1).item() == 1


@pytest.mark.parametrize("side", [8, 48])  # on a GPU, the larger is done patch by patch
def test_a_bad_cotangent_spoils_only_pixels_that_have_weight(side):
    x = mx.zeros((1, side, side, 729))
    (y,), (gradient,) = mx.vjp(
        lambda x: mv.ps_roi_align(x, [[0, 0, 0, 3, 3]], 3, 1, 1),
        [x],
        [mx.full((1, 3, 3, 81), mx.nan)],
    )
    assert mx.isnan(gradient).sum().item() == y.size


def test_ps_roi_align_of_a_box_without_samples_is_zero():
    assert mx.all(mv.ps_roi_align(mx.ones((1, 8, 8, 4)), [[3, 3, 3, 6], [5, 5, 4, 4]], 2) == 0)


@each_op
def test_channels_must_be_a_multiple_of_the_bins(name):
    with pytest.raises(ValueError, match=f"^{name}: input must have .* 6 channels, got 8"):
        getattr(mv, name)(mx.ones((1, 4, 4, 8)), [], (2, 3))
