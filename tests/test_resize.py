import itertools
import math
from functools import partial

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_image

import mlxvision as mv

from . import helpers
from .helpers import assert_close, first, last, normal, rngs, to_numpy, views, vjp
from .reference.resize import interpolate, interpolate_backward, matrix, nearest_pixels

SHAPE = (2, 9, 11, 3)
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def filters(rank):
    """Every valid choice of mode, `align_corners` and `antialias`."""
    plain = [{"mode": mode} for mode in ("nearest", "nearest-exact", "area")]
    choices = itertools.product((LINEAR[rank], "bicubic"), (False, True), (False, True))
    smooth = [{"mode": m, "align_corners": c, "antialias": a} for m, c, a in choices]
    return [*smooth, *plain, {"mode": "lanczos", "antialias": True}]


def random_resize(rng, rank, longest):
    """The spatial sizes of an input, and the settings that resize it."""
    lengths, size = np.exp(rng.uniform(0, math.log(longest + 1), (2, rank))).astype(int)
    scales = ((size + rng.uniform(0.01, 0.99, rank)) / lengths).tolist()
    target = [
        {"size": size.tolist()},
        {"scale_factor": scales, "recompute_scale_factor": rng.choice([None, False, True])},
    ]
    return lengths.tolist(), {**rng.choice(target), **rng.choice(filters(rank))}


def assert_matches_reference(x, channels_first=False, **settings):
    def op(x):
        if channels_first:
            return last(mv.interpolate(first(x), **settings, channels_first=True))
        return mv.interpolate(x, **settings)

    y = op(x)
    g = normal(np.random.default_rng(1), y.shape, x.dtype)
    gradient = vjp(op, x, g)
    assert y.dtype == gradient.dtype == x.dtype
    assert_close(y, interpolate(to_numpy(x), **settings))
    assert_close(gradient, interpolate_backward(to_numpy(g), x.shape, **settings))


@pytest.mark.parametrize(
    ("dtype", "rank", "longest", "channels", "channels_first"),
    [(mx.float32, 2, 64, channels, False) for channels in (3, 21, 320, 1001)]
    + [(mx.float32, 2, 400, 1, False), (mx.float32, 2, 64, 5, True)]
    + [(mx.float32, 1, 1500, 3, False), (mx.float32, 1, 64, 700, True)]
    + [(mx.float32, 3, 24, 3, False), (mx.float32, 3, 24, 2, True)]
    + [(mx.float16, 2, 64, 160, False), (mx.bfloat16, 3, 16, 2, True)],
    ids=str,
)
@given(rngs)
def test_values_and_gradients(dtype, rank, longest, channels, channels_first, rng):
    lengths, settings = random_resize(rng, rank, longest)
    x = normal(rng, (rng.integers(1, 4), *lengths, channels), dtype)
    assert_matches_reference(x, channels_first, **settings)


@pytest.mark.parametrize("settings", filters(2), ids=str)
def test_results_of_many_taps(settings):
    rng = np.random.default_rng(0)
    for lengths, size in [((700, 9), (2, 20)), ((3, 2), (5, 900)), ((300, 400), (1, 2))]:
        assert_matches_reference(normal(rng, (2, *lengths, 3)), size=size, **settings)
    for length in (31, 63, 126, 127, 128, 129):  # around the most taps that a tile lists
        assert_matches_reference(normal(rng, (1, length, 2, 64)), size=(1, length), **settings)


@pytest.mark.parametrize(("channels", "dtype"), [(1, mx.float32), (2, mx.float16), (3, mx.float32)])
@given(rngs, st.sampled_from([s for s in filters(1) if s["mode"].startswith(("linear", "near"))]))
def test_signals_of_many_tiles(channels, dtype, rng, settings):
    length, size = rng.permutation([rng.integers(2100, 4500), 2 ** rng.uniform(5, 10)]).astype(int)
    x = normal(rng, (rng.integers(1, 6), length, channels), dtype)
    assert_matches_reference(x, size=size, **settings)


def test_infinity_in_a_signal_stays_inside_the_footprint():
    op = partial(mv.interpolate, size=8, mode="linear")
    x = mx.array([mx.inf, 0, 0, 0]).reshape(1, 4, 1)
    assert op(x).flatten().tolist() == [mx.inf] * 3 + [0] * 5
    assert vjp(op, x, mx.pad(x, [(0, 0), (0, 4), (0, 0)])).flatten().tolist() == [mx.inf, 0, 0, 0]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_the_same_pixel_for_all_sizes_up_to_64(mode):
    pairs = list(itertools.product(range(1, 65), repeat=2))
    for (h, oh), (w, ow) in zip(pairs[:2048], pairs[:2047:-1], strict=True):
        pixels = np.arange(h * w, dtype=np.float32).reshape(1, h, w, 1)
        expected = pixels[:, nearest_pixels(h, oh, mode)][:, :, nearest_pixels(w, ow, mode)]
        assert np.array_equal(mv.interpolate(pixels, (oh, ow), mode=mode), expected)


def test_nearest_rounds_as_float32_does():
    assert mv.interpolate(mx.arange(26.0).reshape(1, 26, 1), 22)[0, 11, 0] == 12  # exactly, 13


def test_nearest_ignores_the_scale_where_the_size_stays_or_doubles():
    x = mx.arange(5.0).reshape(1, 5, 1)
    assert mx.array_equal(mv.interpolate(x, scale_factor=1.19), x)
    assert mx.array_equal(mv.interpolate(x, scale_factor=2.19), mx.repeat(x, 2, 1))


@pytest.mark.parametrize("settings", filters(1), ids=str)
def test_a_scale_that_keeps_the_size(settings):
    x = normal(np.random.default_rng(0), (1, 7, 1))
    assert_matches_reference(x, scale_factor=1.14, **settings)
    plain_cubic = settings == {"mode": "bicubic", "align_corners": False, "antialias": False}
    copied = mx.array_equal(mv.interpolate(x, scale_factor=1.14, **settings), x)
    assert copied != (plain_cubic or settings["mode"] == "nearest-exact")


def test_the_result_is_never_the_input_itself():
    x = mx.ones(SHAPE)
    y = mv.interpolate(x, SHAPE[1:3])
    y[0] = 0
    assert mx.all(x == 1)


@pytest.mark.parametrize("rank", LINEAR)
def test_ones_stay_ones_at_the_size_asked_for(rank):
    for settings, (length, size) in itertools.product(
        filters(rank), [(1, 1), (1, 6), (7, 1), (7, 3), (3, 11), (49, 2)]
    ):
        y = mv.interpolate(mx.ones((1, *[length] * rank, 1)), size, **settings)
        assert_close(y, np.ones((1, *[size] * rank, 1)))
        white = mx.full((1, length, 5, 3), 255, mx.uint8)
        assert rank != 2 or mx.all(mv.interpolate(white, size, **settings) == 255)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_one_output_with_aligned_corners_is_the_first_pixel(mode):
    x = normal(np.random.default_rng(0), SHAPE)
    assert_close(mv.interpolate(x, 1, mode=mode, align_corners=True), x[:, :1, :1])


@pytest.mark.parametrize("settings", filters(2), ids=str)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_and_infinity_stay_inside_the_footprint(settings, value):
    def footprint(weights):  # two more each way, for cubic taps with a weight of exactly 0
        return np.convolve(weights != 0, np.ones(5), "same") > 0

    def assert_spreads(op, shape, down, across):
        x = np.ones(shape, np.float32)
        x[0, 11, 12, 1] = value
        spoiled = ~np.isfinite(to_numpy(op(mx.array(x))))
        assert spoiled[0, ..., 1][np.ix_(down[:, 11] != 0, across[:, 12] != 0)].all()
        spoiled[0, ..., 1][np.ix_(footprint(down[:, 11]), footprint(across[:, 12]))] = False
        assert not spoiled.any()

    op = partial(mv.interpolate, size=(23, 53), **settings)
    x, down, across = (
        mx.ones((2, 37, 29, 3)),
        matrix(37, 23, **settings),
        matrix(29, 53, **settings),
    )
    assert_spreads(op, x.shape, down, across)
    assert_spreads(partial(vjp, op, x), (2, 23, 53, 3), down.T, across.T)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("source", ["photo", "noise"])
def test_antialiased_bytes_are_within_one_level_of_pillow(mode, source):
    image = load_sample_image("china.jpg")
    if source == "noise":
        image = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
    for height, width in [(224, 224), (61, 1003), (854, 320), (427, 99), (700, 1500), (3, 5)]:
        expected = Image.fromarray(image)
        for size in [(width, len(image)), (width, height)]:  # Pillow 13 may take the height first
            expected = expected.resize(size, Image.Resampling[mode.upper()])
        op = partial(mv.interpolate, size=(height, width), mode=mode, antialias=True)
        for y in (op(image[None]), last(op(first(image[None]), channels_first=True))):
            assert y.dtype == mx.uint8
            assert np.abs(np.array(y[0], int) - np.array(expected)).max() <= 1


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_each_channel_of_a_small_pixel_is_within_one_level_of_pillow(channels):
    image = np.random.default_rng(0).integers(0, 256, (19, 1260, channels), np.uint8)
    for width in (41, 333, 1261, 4000):  # from the most taps that a tile takes, to the fewest
        planes = [Image.fromarray(plane) for plane in np.moveaxis(image, 2, 0)]
        expected = np.dstack([p.resize((width, 19), Image.Resampling.BICUBIC) for p in planes])
        y = mv.interpolate(image[None], (19, width), mode="bicubic", antialias=True)
        assert np.abs(np.array(y[0], int) - expected).max() <= 1


def test_bytes_stay_within_one_level_of_pillow_when_the_passes_are_separate_launches():
    image = np.random.default_rng(5).integers(0, 256, (15, 1001, 3)).astype(np.uint8)
    expected = Image.fromarray(image)
    for size in [(8, 15), (8, 931)]:
        expected = expected.resize(size, Image.Resampling.LANCZOS)
    y = mv.interpolate(image[None], (931, 8), mode="lanczos", antialias=True)
    assert np.abs(np.array(y[0], int) - np.array(expected)).max() <= 1


def test_too_many_planes():
    with pytest.raises(ValueError, match="interpolate: N·C must be"):
        mv.interpolate(mx.zeros((2**16, 2**15, 2, 2)), 3, channels_first=True)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
def test_a_landscape_photo_is_within_one_level_of_one_call_to_pillow(mode):
    image = load_sample_image("china.jpg")
    for side in (224, 384, 512):
        expected = Image.fromarray(image).resize((side, side), Image.Resampling[mode.upper()])
        y = mv.interpolate(image[None], side, mode=mode, antialias=True)
        assert np.abs(np.array(y[0], int) - np.array(expected)).max() <= 1


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize(("lengths", "size"), [((900, 7), (3, 9)), ((600, 800), (2, 3))])
def test_gradient_under_a_very_wide_filter(mode, lengths, size):
    rng, settings = np.random.default_rng(0), {"mode": mode, "antialias": True}
    g = normal(rng, (2, *size, 2))
    down, across = (matrix(n, m, **settings) for n, m in zip(lengths, size, strict=True))
    gradient = vjp(partial(mv.interpolate, size=size, **settings), mx.ones((2, *lengths, 2)), g)
    assert_close(gradient, np.einsum("ih,jw,nijc->nhwc", down, across, to_numpy(g), optimize=True))


@given(rngs, st.integers(1, 3))
def test_other_bytes_are_the_float_result_rounded_once(rng, rank):
    lengths, settings = random_resize(rng, rank, 20)
    settings.update({"mode": "bicubic", "antialias": False} if settings.get("antialias") else {})
    x = rng.choice(np.uint8([0, 1, 90, 254, 255]), (2, *lengths, 3))
    y = mv.interpolate(x, **settings)
    assert y.dtype == mx.uint8
    errors = to_numpy(y) - np.clip(interpolate(x, **settings), 0, 255)
    assert np.abs(errors).max() <= 0.5 + 255 * 5e-5


def test_a_signal_longer_than_float32_can_index():
    length = 2**24 + 1001
    op = partial(mv.interpolate, size=length // 3)
    x = mx.arange(length).astype(mx.float32).reshape(1, -1, 1)
    pixels = nearest_pixels(length, length // 3, "nearest")
    assert mx.array_equal(op(x)[0, :, 0], mx.array(np.float32(pixels)))
    op = partial(mv.interpolate, size=length)
    gradient = vjp(op, x[:, : length // 3], mx.ones_like(x))
    readers = np.bincount(nearest_pixels(length // 3, length, "nearest"))
    assert mx.array_equal(gradient[0, :, 0], mx.array(np.float32(readers)))


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        (SHAPE, {"size": (5, 14), "mode": "bicubic", "antialias": True}),
        ((2, 3, 4, 5, 3), {"scale_factor": 1.5, "mode": "trilinear", "channels_first": True}),
        (SHAPE, {"scale_factor": 1}),
    ],
)
def test_transforms(shape, settings):
    rng = np.random.default_rng(0)
    op = partial(mv.interpolate, **settings)
    helpers.assert_linear_under_transforms(op, normal(rng, shape), rng)


@pytest.mark.parametrize("channels", [1, 64])
def test_views_give_the_same_result(channels):
    rng = np.random.default_rng(0)
    x, g = normal(rng, (2, 9, 12, channels)), normal(rng, (2, 20, 16, channels))
    op = partial(mv.interpolate, size=(20, 16), mode="bilinear")
    for x_view, g_view in zip(views(x), views(g), strict=True):
        assert mx.array_equal(op(x_view), op(x))
        assert mx.array_equal(vjp(op, x_view, g_view), vjp(op, x, g))
    broadcast = mx.broadcast_to(x[:1], x.shape)
    assert mx.array_equal(op(broadcast), op(mx.contiguous(broadcast)))


def test_every_form_of_argument():
    x = normal(np.random.default_rng(0), SHAPE)
    expected = interpolate(to_numpy(x), size=(18, 22))
    for values in (to_numpy(x), x.tolist(), list(x)):
        assert_close(mv.interpolate(values, (18, 22)), expected)
    for size in ([18, 22], np.array([18, 22]), mx.array([18, 22]), (np.int8(18), 22)):
        assert_close(mv.interpolate(x, size), expected)
    for scale in (2, 2.0, np.float32(2), [2, 2.0], np.array([2, 2]), mx.array(2.0)):
        assert_close(mv.interpolate(x, scale_factor=scale), expected)


def test_batch_of_zero():
    x = mx.ones((0, 5, 6, 3), mx.float16)
    op = partial(mv.interpolate, scale_factor=2, mode="bilinear")
    assert (op(x).shape, op(x).dtype) == ((0, 10, 12, 3), mx.float16)
    assert mx.grad(lambda x: op(x).sum())(x).shape == x.shape
    assert mx.vmap(op)(mx.stack([x, x])).shape == (2, 0, 10, 12, 3)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": mx.ones((9, 11))}, ValueError, r"\(N, L, C\) or \(N, H, W, C\).*got \(9, 11\)"),
        ({"input": mx.ones((2, 0, 11, 4))}, ValueError, r"got \(2, 0, 11, 4\)"),
        ({"input": mx.ones(SHAPE, mx.int32)}, TypeError, "input must be float32.*uint8.*int32"),
        ({"input": mx.ones((1, 2**15, 2**15, 2))}, ValueError, "input must have fewer than 2"),
        ({"input": None}, TypeError, "input must be an array.*NoneType"),
        ({"mode": "cubic"}, ValueError, "mode must be one of nearest.*got 'cubic'"),
        ({"mode": "linear"}, ValueError, r"mode linear input must have shape \(N, L, C\)"),
        ({"mode": "trilinear", "channels_first": True}, ValueError, r"\(N, C, D, H, W\)"),
        ({"size": None}, ValueError, "one of size and scale_factor must be given, got neither"),
        ({"scale_factor": 2}, ValueError, "one of size and scale_factor must be given, got both"),
        ({"size": (0, 3)}, ValueError, "size must be at least 1, got 0"),
        ({"size": 4.0}, TypeError, "size must be an integer"),
        ({"size": (1, 2, 3)}, ValueError, "size must be one integer or 2"),
        ({"size": 2**15}, ValueError, "the result must have fewer than 2"),
        ({"size": None, "scale_factor": 1e30}, ValueError, "the result must have fewer than 2"),
        ({"size": None, "scale_factor": 0.1}, ValueError, r"at least 1 pixel of \(9, 11\)"),
        ({"size": None, "scale_factor": -1}, ValueError, "scale_factor must be positive"),
        ({"size": None, "scale_factor": (1, np.inf)}, ValueError, "positive and finite, got inf"),
        ({"size": None, "scale_factor": [2]}, ValueError, "scale_factor must be one number or 2"),
        ({"recompute_scale_factor": True}, ValueError, "recompute_scale_factor needs scale_factor"),
        ({"align_corners": False}, ValueError, "align_corners must be None in mode nearest"),
        ({"mode": "area", "antialias": True}, ValueError, "antialias must be False in mode area"),
        ({"mode": "lanczos"}, ValueError, "antialias must be True in mode lanczos"),
        (
            {"mode": "lanczos", "antialias": True, "align_corners": True},
            ValueError,
            "align_corners must be None or False in mode lanczos",
        ),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=f"^interpolate: .*{message}"):
        mv.interpolate(**{"input": mx.ones(SHAPE), "size": 4, **change})


@pytest.mark.parametrize(
    ("output_size", "size"), [(1, 1), ((4, 13), (4, 13)), ((None, 2), (9, 2)), ([5, None], (5, 11))]
)
def test_adaptive_avg_pool2d(output_size, size):
    x = normal(np.random.default_rng(0), SHAPE)
    op = partial(mv.adaptive_avg_pool2d, output_size=output_size)
    y = op(x)
    assert_close(y, interpolate(to_numpy(x), size=size, mode="area"))
    assert_close(last(op(first(x), channels_first=True)), y)
    assert_close(vjp(op, x, y), interpolate_backward(to_numpy(y), SHAPE, size=size, mode="area"))


def test_averaging_float16_does_not_overflow():
    x = mx.full((1, 99, 99, 160), 60_000, mx.float16)
    assert mx.all(mv.adaptive_avg_pool2d(x, 1) == x[0, 0, 0])


@pytest.mark.parametrize(
    ("shape", "size", "message"),
    [((9, 11, 3), 2, "input must have shape"), (SHAPE, 0, "output_size must be at least 1")],
)
def test_bad_arguments_to_adaptive_avg_pool2d(shape, size, message):
    with pytest.raises(ValueError, match=f"^adaptive_avg_pool2d: {message}"):
        mv.adaptive_avg_pool2d(mx.ones(shape), size)


@pytest.mark.parametrize(
    "settings",
    [
        {"size": (4, 20), "mode": "bilinear", "align_corners": True},
        {"scale_factor": 0.7, "mode": "bicubic", "recompute_scale_factor": True, "antialias": True},
    ],
)
def test_module(settings):
    x = normal(np.random.default_rng(0), SHAPE)
    module = mv.nn.Upsample(**settings, channels_first=True)
    assert_close(last(mx.compile(module)(first(x))), interpolate(to_numpy(x), **settings))
    assert not module.parameters()
