"""What holds for every RoI op."""

from functools import partial

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlxvision as mv

from .helpers import (
    DTYPES,
    assert_close,
    assert_linear_under_transforms,
    first,
    normal,
    rngs,
    to_numpy,
    views,
    vjp,
)
from .metal import emulator
from .metal.pretend import on_metal
from .rois import assert_matches_reference, pyramid
from .scenes import random_rois, spoiled

SIZE = (2, 2)
SHAPE = (2, 9, 11, 4)
PYRAMID = {"spatial_scales": [1, 0.5], "canonical_scale": 4, "canonical_level": 1}


def on_two_levels(input, boxes, output_size, *, channels_first=False):
    maps = [input, input[:, :, ::2, ::2] if channels_first else input[:, ::2, ::2]]
    return mv.multiscale_roi_align(
        maps, boxes, output_size, channels_first=channels_first, **PYRAMID
    )


ONE_MAP = ["roi_align", "roi_warp", "ps_roi_align", "ps_roi_pool", "roi_pool"]
OPS = {name: getattr(mv, name) for name in ONE_MAP} | {"multiscale_roi_align": on_two_levels}
each_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)
each_linear_op = pytest.mark.parametrize("name", [name for name in OPS if name != "roi_pool"])


def assert_right_on_hostile_boxes(name, rng, channels):
    """NaN, infinite, huge, inverted and out-of-range boxes, and indices that name no image."""
    shape = (2, *rng.integers(1, 12, 2), channels * (4 if name.startswith("ps_") else 1))
    rois = spoiled(rng, random_rois(rng, 24, shape))
    rois[::4, 1:] = rois[::4, [3, 4, 1, 2]]
    rois[1::8, 1:] += rng.choice([-40, 40], (3, 4))
    ratio = [rng.choice([-1, -1, 1, 3])] * (not name.endswith("pool"))
    aligned = [rng.random() < 0.5] * (name in ("roi_align", "multiscale_roi_align"))
    if name in ONE_MAP:
        x, scale, keywords = normal(rng, shape), 1.0, {}
    else:
        x, keywords = pyramid(rng, shape, 5), dict(PYRAMID)
        scale = [*keywords.pop("spatial_scales"), 0.25, 0.125, 0.0625]
    assert_matches_reference(name, x, rois, SIZE, scale, *ratio, *aligned, **keywords)


@pytest.mark.parametrize("name", OPS)
@given(rngs)
def test_hostile_boxes(name, rng):
    assert_right_on_hostile_boxes(name, rng, 1 if name.startswith("ps_") else 4)


@pytest.mark.parametrize("name", OPS)
@settings(max_examples=max(6, settings().max_examples // 4))
@given(rngs, st.booleans())
def test_hostile_boxes_under_the_sanitizers(name, rng, reverse):
    with on_metal(partial(emulator.run, reverse=reverse)):
        assert_right_on_hostile_boxes(name, rng, 1)


@each_linear_op
@given(rngs)
def test_backward_is_the_transpose_up_to_the_last_row_and_column(name, rng):
    x = normal(rng, SHAPE)
    rois = random_rois(rng, 12, SHAPE)
    rois[:8, 3:] = np.float32([11, 9]) + rng.choice([-1, -0.5, 0, 1], (8, 2))
    op = partial(OPS[name], boxes=rois, output_size=SIZE)
    g = normal(rng, op(x).shape)
    terms = to_numpy(op(x)) * to_numpy(g)
    transposed = np.vdot(to_numpy(x), to_numpy(vjp(op, x, g)))
    assert transposed == pytest.approx(terms.sum(), abs=1e-6 * abs(terms).sum())


@each_op
def test_padding_gives_zeros_and_an_unknown_image_nan_but_no_derivative(op):
    x = mx.ones(SHAPE)
    op = partial(op, boxes=[[i, 1, 1, 5, 5] for i in (-1, 2, -2, 0.5, np.nan)], output_size=SIZE)
    for y in (op(x), mx.vmap(op)(mx.stack([x, x]))[0], mx.compile(op)(x)):
        assert mx.all(y[0] == 0) and mx.all(mx.isnan(y[1:]))
    nans = mx.full(y.shape, mx.nan)
    assert mx.all(vjp(op, x, nans) == 0)
    assert mx.all(mx.jvp(op, [x], [x])[1][0] == 0)
    assert mx.all(vjp(partial(vjp, op, x), mx.ones_like(nans), x) == 0)
    assert mx.all(mx.vmap(lambda x: vjp(op, x, nans * x.sum()))(mx.stack([x, x])) == 0)


@each_op
def test_boxes_that_are_not_finite_give_zeros_and_no_gradient(op):
    boxes = [[0, 1, 1, np.inf, 5], [0, -np.inf, 1, 5, 5], [1, 1, np.nan, 5, 5]]
    op, x = partial(op, boxes=boxes, output_size=SIZE), mx.full(SHAPE, mx.nan)
    assert mx.all(op(x) == 0)
    assert mx.all(vjp(op, mx.ones(SHAPE), op(x) + mx.nan) == 0)


@each_linear_op
@pytest.mark.parametrize("channels_first", [False, True])
def test_transforms(name, channels_first):
    rng = np.random.default_rng(0)
    rois = mx.array(random_rois(rng, 10, SHAPE))
    x = normal(rng, (2, 9, 11, 12 if name.startswith("ps_") else 8 if channels_first else 4))
    op = partial(OPS[name], boxes=rois, output_size=SIZE, channels_first=channels_first)
    assert_linear_under_transforms(op, first(x) if channels_first else x, rng)


@each_op
@pytest.mark.parametrize("features_mapped", [False, True])
def test_vmap_over_boxes(op, features_mapped):
    rng = np.random.default_rng(0)
    rois = mx.array(random_rois(rng, 12, SHAPE)).reshape(3, 4, 5)
    xs = normal(rng, (3, *SHAPE))
    op = partial(op, output_size=SIZE)
    for function in (op, mx.grad(lambda x, rois: (op(x, rois) ** 2).sum())):
        mapped = mx.vmap(function, (0 if features_mapped else None, 0))
        expected = [function(xs[i * features_mapped], rois[i]) for i in range(3)]
        assert_close(mapped(xs if features_mapped else xs[0], rois), mx.stack(expected))


@pytest.mark.parametrize("counts", [(3,), (0, 0), (2, 1), (1, 0, 2, 3, 0, 1, 2, 4, 1, 1, 1)])
def test_a_list_of_boxes_acts_as_its_table(counts):
    rng = np.random.default_rng(0)
    x = normal(rng, (len(counts), *SHAPE[1:]))
    boxes = mx.array(random_rois(rng, 3 * sum(counts), SHAPE)[:, 1:]).reshape(3, sum(counts), 4)
    images = mx.array(np.repeat(np.arange(len(counts)), counts)[:, None], mx.float32)

    def listed(boxes):
        ends = np.cumsum(counts).tolist()
        return mv.roi_align(x, [boxes[j - n : j] for n, j in zip(counts, ends, strict=True)], SIZE)

    expected = mx.stack([mv.roi_align(x, mx.concatenate([images, b], 1), SIZE) for b in boxes])
    mapped = mx.vmap(listed)
    for op, items, known in [(listed, boxes[0], expected[0]), (mapped, boxes, expected)]:
        assert_close(op(items), known)
        assert_close(mx.compile(op)(items), known)
        assert mx.all(vjp(lambda b, op=op: op(mx.sqrt(0 * b)), items, known) == 0)
        assert mx.all(mx.jvp(lambda b, op=op: op(b) + 0 * b.sum(), [items], [items])[1][0] == 0)


@each_op
def test_boxes_are_constants(op):
    def loss(x, corners):  # the derivative of sqrt at 0 would turn a zero cotangent into NaN
        return op(x, mx.sqrt(corners), SIZE).sum()

    gradient = mx.grad(loss, argnums=1)(mx.ones(SHAPE), mx.array([[0.0, 0, 0, 16, 16]]))
    assert mx.all(gradient == 0)


@each_op
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_views_give_the_same_result(op, dtype):
    rng = np.random.default_rng(0)
    x = normal(rng, (2, 9, 11, 4 if dtype == mx.float32 else 64), dtype)
    rois = mx.array(random_rois(rng, 4, x.shape))
    op = partial(op, output_size=SIZE)
    y = op(x, rois)
    g = mx.round(4 * normal(rng, y.shape, dtype))
    gradient = vjp(partial(op, boxes=rois), x, g)
    for x_view, rois_view, g_view in zip(views(x), views(rois), views(g), strict=True):
        assert mx.array_equal(op(x_view, rois_view), y)
        found = vjp(partial(op, boxes=rois_view), x_view, g_view)
        # Atomic adds come in any order, which can move a half-precision sum by one step.
        assert abs(found - gradient).max() <= max(mx.finfo(dtype).eps, 5e-5) * abs(gradient).max()
    broadcast = mx.broadcast_to(x[:1], x.shape)
    assert mx.array_equal(op(broadcast, rois), op(mx.contiguous(broadcast), rois))


@each_op
@pytest.mark.parametrize("boxes", [[], [[], []], np.zeros((0, 5)), np.zeros((0, 4))])
def test_no_boxes(op, boxes):
    x = mx.ones(SHAPE, mx.float16)
    op, channels = partial(op, boxes=boxes, output_size=(1, 2)), 2 if "ps_" in op.__name__ else 4
    assert (op(x).shape, op(x).dtype) == ((0, 1, 2, channels), mx.float16)
    assert_close(mx.grad(lambda x: op(x).sum())(x), np.zeros(SHAPE))
    assert mx.jvp(op, [x], [x])[1][0].shape == (0, 1, 2, channels)
    assert mx.vmap(op)(mx.stack([x, x])).shape == (2, 0, 1, 2, channels)


@each_op
def test_batch_of_zero(op):
    x = mx.ones((0, 5, 5, 3))
    assert op(x, [], 1).shape == (0, 1, 1, 3)
    op = partial(op, boxes=[[-1, 0, 0, 2, 2], [0, 0, 0, 2, 2]], output_size=1)
    assert_close(op(x), np.repeat([0, np.nan], 3).reshape(2, 1, 1, 3))
    assert vjp(op, x, op(x)).shape == x.shape


@pytest.mark.parametrize("name", ONE_MAP)
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": mx.ones((9, 11, 4))}, ValueError, r"input must have shape \(N, H, W, C\)"),
        ({"input": mx.ones((2, 0, 11, 4))}, ValueError, r"got \(2, 0, 11, 4\)"),
        ({"input": mx.ones(SHAPE, mx.int32)}, TypeError, "input must be float32.*int32"),
        ({"input": mx.ones((1, 2**15, 2**15, 2))}, ValueError, "input must have fewer than 2"),
        ({"input": None}, TypeError, "input must be an array.*NoneType"),
        ({"boxes": [[0, 0, 1, 1]]}, ValueError, r"boxes must have shape \(K, 5\).*\(1, 4\)"),
        ({"boxes": [[[0, 0, 1, 1]]]}, ValueError, "each of the 2 images, got 1"),
        ({"boxes": [[[0, 0, 1, 1]], [[0, 0, 1]]]}, ValueError, r"boxes\[1\] must have shape"),
        ({"boxes": [[0, 0, 0, 1, 1], [0, 1]]}, ValueError, "boxes must have rows of equal length"),
        ({"output_size": 0}, ValueError, "output_size must be at least 1, got 0"),
        ({"output_size": 2.0}, TypeError, "output_size must be an integer"),
        ({"output_size": (1, 2, 3)}, ValueError, "output_size must be one integer or 2"),
        ({"output_size": 2**15}, ValueError, "(the result must have fewer than 2|a multiple of)"),
        ({"spatial_scale": 0}, ValueError, "spatial_scale must be positive"),
        ({"spatial_scale": 1e39}, ValueError, "spatial_scale must be positive and finite"),
        ({"spatial_scale": np.nan}, ValueError, "spatial_scale must be a number"),
    ],
)
def test_bad_arguments(name, change, error, message):
    arguments = {"input": mx.ones(SHAPE), "boxes": [[0, 0, 0, 1, 1]], "output_size": SIZE}
    with pytest.raises(error, match=f"^{name}: .*{message}"):
        OPS[name](**{**arguments, **change})


@pytest.mark.parametrize("name", ONE_MAP[:3])
def test_sampling_ratio_is_bounded(name):
    with pytest.raises(ValueError, match=f"^{name}: sampling_ratio must be at most 64, got 65"):
        OPS[name](mx.ones(SHAPE), [[0, 0, 0, 1, 1]], SIZE, sampling_ratio=65)


@pytest.mark.parametrize(
    ("module", "op", "arguments"),
    [
        (mv.nn.RoIAlign, mv.roi_align, (0.5, 2, True)),
        (mv.nn.RoIPool, mv.roi_pool, (0.5,)),
        (mv.nn.PSRoIAlign, mv.ps_roi_align, (0.5, 3)),
        (mv.nn.PSRoIPool, mv.ps_roi_pool, (0.5,)),
    ],
)
def test_modules(module, op, arguments):
    rng = np.random.default_rng(0)
    x, rois = normal(rng, (2, 24, 9, 11)), mx.array(random_rois(rng, 3, SHAPE, 0.5))
    module = module((2, 4), *arguments, channels_first=True)
    expected = op(x, rois, (2, 4), *arguments, channels_first=True)
    assert mx.array_equal(module(x, rois), expected)
    assert mx.array_equal(mx.compile(module)(x, rois), expected)
    assert not module.parameters()
