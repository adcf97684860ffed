from functools import partial

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlxvision as mv

from .helpers import assert_close, first, normal, rngs, to_numpy, vjp
from .rois import assert_matches_reference
from .scenes import random_rois, spoiled

sides = st.integers(1, 40)


def row(*values):
    return mx.array(values, mx.float32).reshape(1, 1, -1, 1)


@pytest.mark.parametrize(
    ("dtype", "channels", "channels_first"),
    [(mx.float32, 3, False), (mx.float16, 320, False), (mx.bfloat16, 8, True)],
    ids=str,
)
@given(rngs, st.tuples(st.integers(1, 3), sides, sides), st.sampled_from([1.0, 0.25, 0.3]))
def test_values_and_gradients(dtype, channels, channels_first, rng, size, scale):
    ties = np.round(2 * rng.standard_normal((*size, channels)))
    x = mx.array(spoiled(rng, ties, 0.1)).astype(dtype)
    rois, bins = random_rois(rng, 3, x.shape, scale), tuple(rng.choice([1, 2, 7, 18], 2))
    assert_matches_reference("roi_pool", x, rois, bins, scale, channels_first=channels_first)


def test_gradient_of_thousands_of_overlapping_boxes():
    rng = np.random.default_rng(0)
    x = normal(rng, (1, 10, 9, 64))
    assert_matches_reference("roi_pool", x, random_rois(rng, 3000, x.shape), (1, 2))


@pytest.mark.parametrize(
    ("values", "maximum", "winner"),
    [
        ((1, 5, 2, 5, 5, 0), 5, 1),
        ((np.nan, -3, np.nan, -2, np.nan), -2, 3),
        ((np.nan, -np.inf, -np.inf), -np.inf, 1),
        ((np.nan, np.nan), np.nan, None),
    ],
)
def test_the_first_maximum_wins_and_nan_is_skipped(values, maximum, winner):
    op = partial(mv.roi_pool, boxes=[[0, 0, 9, 0]], output_size=1)
    assert_close(op(row(*values)), to_numpy(row(maximum)))
    expected = row(*[i == winner for i in range(len(values))])
    assert_close(vjp(op, row(*values), row(1)), expected)


@pytest.mark.parametrize("height", [128, 129])  # either side of 2**15 pixels
def test_the_last_pixel_of_a_large_map_can_win(height):
    x = mx.arange(height * 256.0).reshape(1, height, 256, 1)
    pool = partial(mv.roi_pool, boxes=[[0, 0, 255, height - 1]], output_size=1)
    gradient = mx.grad(lambda x: pool(x).sum())(x).flatten()
    assert (gradient.argmax().item(), gradient.sum().item()) == (x.size - 1, 1)
    assert mx.jvp(pool, [x], [x])[1][0].item() == x.size - 1


def test_corners_round_half_away_from_zero():
    ramp = row(*range(1, 9))
    boxes = [[0, 0, 0.5, 0], [0, 0, 2.5, 0], [-3, 0, -0.5, 0], [-3, 0, -0.49, 0], [4.5, 0, 0, 0]]
    assert mv.roi_pool(ramp, boxes, 1).flatten().tolist() == [2, 4, 0, 1, 6]


@pytest.mark.parametrize("width", [57, 114, 121])
def test_bin_edges_are_float32(width):
    # 7·(width/7) rounds to just above the width, so the last bin takes one more pixel.
    assert mv.roi_pool(row(*range(130)), [[0, 0, width - 1, 0]], (1, 7))[0, 0, 6, 0] == width


@pytest.mark.parametrize("channels_first", [False, True])
def test_transforms(channels_first):
    rng = np.random.default_rng(0)
    xs = normal(rng, (3, 2, 9, 11, 4))
    rois = mx.array(random_rois(rng, 5, xs[0].shape))
    xs = mx.stack([first(x) for x in xs]) if channels_first else xs
    op = partial(mv.roi_pool, boxes=rois, output_size=(2, 3), channels_first=channels_first)
    x, tangent = xs[0], xs[1]
    g = normal(rng, op(x).shape)

    def loss(x):
        return (op(x) ** 2 * g).sum() / 2

    def each(function):
        return mx.stack([function(item) for item in xs])

    def pushed(tangent):
        return mx.jvp(op, [x], [tangent])[1][0]

    gradient = vjp(op, x, op(x) * g)
    for function in (loss, mx.checkpoint(loss), mx.compile(loss)):
        assert_close(mx.grad(function)(x), gradient)
    assert_close(mx.compile(mx.value_and_grad(mx.checkpoint(loss)))(x)[1], gradient)
    assert_close(pushed(x), op(x))
    assert_close((pushed(tangent) * g).sum(), (tangent * vjp(op, x, g)).sum())

    assert_close(mx.vmap(mx.vmap(op))(mx.stack([xs, 2 * xs]))[1], 2 * each(op))
    assert_close(mx.compile(mx.vmap(mx.grad(loss)))(xs), each(mx.grad(loss)))
    assert_close(mx.grad(lambda xs: mx.vmap(loss)(xs).sum())(xs), each(mx.grad(loss)))
    assert_close(mx.vmap(pushed)(xs), each(pushed))
    assert_close(mx.jvp(mx.vmap(op), [xs], [2 * xs])[1][0], 2 * each(op))

    curvature = vjp(op, x, pushed(tangent) * g)
    assert_close(vjp(mx.grad(loss), x, tangent), curvature)
    assert_close(mx.jvp(mx.grad(loss), [x], [tangent])[1][0], curvature)
