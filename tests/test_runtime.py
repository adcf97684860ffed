import gc
import io
import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import mlx.core as mx
import numpy as np
import pytest

import mlxvision as mv
from mlxvision._runtime import (
    Kernel,
    backend_name,
    checked,
    custom_op,
    linear_op,
    vmap_over_batch,
)
from mlxvision._runtime.tracing import is_traced

from .helpers import assert_close, assert_linear_under_transforms, normal, to_numpy, vjp
from .metal.pretend import distinct, on_metal
from .reference.roi_align import roi_align
from .scenes import clustered_boxes, random_rois

on_gpu = pytest.mark.skipif(backend_name() == "CPU", reason="needs a GPU")


@pytest.mark.parametrize("channels_first", [False, True])
def test_sizes_compile_no_new_kernel(channels_first):
    rng = np.random.default_rng(0)
    with on_metal() as launches:
        for n, height, width, count in itertools.product((1, 3), (1, 70), (2, 999), (1, 9, 11_000)):
            x = mx.ones((n, 64, height, width) if channels_first else (n, height, width, 64))
            rois = random_rois(rng, count, (n, height, width, 64))

            def loss(x, rois=rois):
                return mv.roi_align(x, rois, 7, channels_first=channels_first).sum()

            mx.grad(loss)(x)
            mv.nms(*clustered_boxes(rng, count), 0.5)
            mv.nms_padded(mx.ones((n, count, 4)), mx.ones((n, count)), 0.5, height)
    # Large channels-first work goes through the channels-last kernel, so it has one of each.
    layouts = {True: "CHANNELS_FIRST = true", False: ""}
    kernels = [
        (launch.kernel, layouts[channels_first] in launch.definition["source"])
        for launch in distinct(launches)
    ]
    assert len(kernels) == len(set(kernels)) >= 5


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
@pytest.mark.parametrize("channels", [1, 16])  # a CPU may convert whole packs another way
def test_every_half_value_converts_and_rounds_as_mlx_does(dtype, channels):
    values = mx.arange(2**16).astype(mx.uint16).view(dtype)
    values = values[mx.array(np.flatnonzero(np.abs(to_numpy(values)) < 1e38))]
    if dtype == mx.bfloat16:  # a GPU may flush what is subnormal in float32
        values = mx.where(mx.abs(values) < 1e-30, 0, values)
    pairs = mx.stack([values[:-1], values[1:]], axis=1).reshape(-1, 1, 2, 1)
    pairs = mx.concatenate([mx.roll(pairs, c, axis=0) for c in range(channels)], axis=3)
    rois = np.arange(len(pairs))[:, None] * [1, 0, 0, 0, 0] + [0, 0, 0, 2, 1]
    halfway = (pairs.astype(mx.float32) / 2).sum(2, keepdims=True)  # every one is a tie
    assert mx.array_equal(mv.roi_align(pairs, rois, 1, aligned=True), halfway.astype(dtype))


def test_ops_are_lazy():
    features = mx.ones((1, 2**14, 2**14, 7)) * 2  # 7 GB, if it were ever computed
    before = mx.get_active_memory()
    assert mv.roi_align(features, [[0, 0, 9, 9]], 2).shape == (1, 2, 2, 7)
    assert mx.get_active_memory() - before < 2**20


@pytest.mark.parametrize("given", [mx.array, lambda x: mx.array(x) * 1, lambda x: mx.array(x.T).T])
def test_nms_takes_ready_lazy_and_strided_inputs_and_leaves_later_ops_lazy(given):
    boxes = given(np.float32([[0, 0, 9, 9], [1, 0, 9, 9], [20, 0, 29, 9]]))
    scores, graph = mx.array([1.0, 3, 2]), io.StringIO()
    for _ in range(2):  # the first call evaluates the boxes
        assert settled()
        assert mv.nms(boxes, scores, 0.5).tolist() == [1, 2]
    mx.export_to_dot(graph, mv.nms_padded(mx.array(np.array(boxes)), scores, 0.5, 2)[1])
    assert "Kernel" in graph.getvalue()


def settled():
    """Whether `is_traced` comes to say no, after whatever was traced before."""
    return not all(is_traced() for _ in range(100))


def test_a_call_outside_all_transforms_is_its_launch_alone():
    x, boxes, graph = mx.ones((1, 4, 4, 2)), mx.array([[0.0, 0, 0, 3, 3]]), io.StringIO()
    mx.eval(x)
    assert settled()
    mx.export_to_dot(graph, mv.roi_pool(x, boxes, 2))
    assert graph.getvalue().count("label") == 1


@pytest.mark.parametrize("inner", ["none", "grad", "jvp", "vmap"])
@pytest.mark.parametrize("outer", ["grad", "jvp", "vmap", "compile", "checkpoint"])
def test_every_transform_is_noticed_at_once(outer, inner):
    x, ones = mx.arange(4.0).reshape(1, 2, 2, 1), mx.ones((1, 2, 2, 1))
    double = {
        "none": lambda x: 2 * x,
        "grad": lambda x: mx.vjp(lambda x: 2 * x, [x], [ones])[0][0],
        "jvp": lambda x: mx.jvp(lambda x: 2 * x, [x], [ones])[0][0],
        "vmap": mx.vmap(lambda x: 2 * x),
    }[inner]

    def total(x):
        return mv.interpolate(double(x), scale_factor=2).sum()

    run, expected = {
        "grad": (mx.grad(total), 8 * ones),
        "jvp": (lambda x: mx.jvp(total, [x], [ones])[1][0], mx.array(32.0)),
        "vmap": (lambda x: mx.vmap(total)(mx.stack([x, ones])), mx.array([48.0, 32.0])),
        "compile": (mx.grad(mx.compile(total)), 8 * ones),
        "checkpoint": (mx.grad(mx.checkpoint(total)), 8 * ones),
    }[outer]
    assert settled()
    assert run(x).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "op",
    [
        lambda x, boxes: mv.roi_align(x, boxes, 2),
        lambda x, boxes: mv.roi_pool(x, boxes, 2),
        lambda x, boxes: mv.ps_roi_align(x, [boxes[:, 1:]], 2),
        lambda x, boxes: mv.paste_masks(x[..., 0], boxes[:, 1:], (5, 5)),
    ],
)
def test_boxes_get_no_derivative_through_a_graph_that_is_replayed(op):
    x, boxes = mx.ones((1, 4, 4, 4)), mx.array([[0, 0.5, 0.5, 3, 3]])

    def total(boxes):  # no argument of the compiled function is a tracer
        return mx.compile(lambda x: op(x, boxes))(x).sum()

    assert not mx.grad(total)(boxes).any()
    assert not mx.jvp(total, [boxes], [mx.ones_like(boxes)])[1][0].any()


@pytest.mark.parametrize(
    "unchanged",
    [
        partial(mv.interpolate, scale_factor=1),
        partial(mv.adaptive_avg_pool2d, output_size=2),
        partial(mv.channel_shuffle, groups=1),
    ],
)
def test_changing_a_result_leaves_the_input_alone(unchanged):
    x = mx.ones((1, 2, 2, 4))
    assert settled()
    result = unchanged(x)
    result += 1
    assert (x.max().item(), result.min().item()) == (1, 2)


def test_calls_from_several_threads():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 20, 20, 64), np.float32)
    rois = random_rois(rng, 300, x.shape)
    expected = roi_align(x.astype(np.float64), rois, (3, 3))

    def work(_):
        for _ in range(10):
            assert_close(mv.roi_align(x, rois, 3), expected)
        mx.clear_streams()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@on_gpu
def test_the_stream_of_the_call_picks_the_back_end_of_every_rule():
    rng = np.random.default_rng(0)
    x, g = normal(rng, (1, 6, 6, 4)), normal(rng, (1, 2, 2, 4))

    def pool(x):
        return mv.roi_align(x, [[0, 0, 5, 4]], 2)

    def pool_on_cpu(x):
        with mx.stream(mx.cpu):
            assert backend_name() == "CPU"
            return pool(x)

    assert_close(pool_on_cpu(x), pool(x))
    assert_close(vjp(pool_on_cpu, x, g), vjp(pool, x, g))


def test_rules_run_on_the_stream_of_the_call():
    other, seen = mx.new_stream(mx.cpu), []

    def note(value):
        seen.append(mx.default_stream(mx.default_device()))
        return value

    op = custom_op(
        "twice",
        lambda x: 2 * x,
        vjp=lambda arrays, g, y: [note(2 * g)],
        jvp=lambda arrays, tangents: note(2 * tangents[0]),
        vmap=lambda arrays, mapped: note(2 * arrays[0]),
    )

    def elsewhere(x):
        with mx.stream(other):
            return op(x)

    x = mx.ones(3)
    op(x)
    mx.eval(vjp(elsewhere, x, x), mx.jvp(elsewhere, [x], [x]), mx.vmap(elsewhere)(x))
    assert seen == [other] * 3


def test_remembered_settings_are_told_apart_by_type_and_content():
    x, size = mx.ones((1, 4, 4, 1)), mx.array(2)
    assert mv.interpolate(x, (2, 3)).shape == mv.interpolate(x, [2, 3]).shape == (1, 2, 3, 1)
    with pytest.raises(TypeError, match="size must be an integer"):
        mv.interpolate(x, (2.0, 3))
    for side in (2, 3):
        assert mv.interpolate(x, size).shape == (1, side, side, 1)
        size += 1


def test_nested_settings_are_told_apart():
    echo = checked(lambda *settings: repr(settings))
    for settings in [([[1, 2], [3]],), ([[1], [2, 3]],), ([[1], [2, 3.0]],), ([[1], 2], 3), (2, 1)]:
        assert echo(*settings) == echo(*settings) == repr(settings)


def test_new_settings_leave_no_cycles_to_collect():
    x = mx.ones((1, 4, 4, 1))
    gc.collect()
    gc.disable()
    try:
        for side in range(1, 600):
            vjp(partial(mv.interpolate, size=(side, 2)), x, mx.ones((1, side, 2, 1)))
        assert gc.collect() < 600
    finally:
        gc.enable()


def test_a_missing_derivative_is_an_error():
    op, x = custom_op("mystery", lambda x: 2 * x), mx.ones(3)
    with pytest.raises(NotImplementedError, match="mystery: this reverse-mode"):
        vjp(op, x, x)
    with pytest.raises(NotImplementedError, match="mystery: this forward-mode"):
        mx.jvp(op, [x], [x])


@pytest.mark.parametrize("folded", [False, True])
def test_vmap_with_and_without_a_rule(folded):
    rule = (lambda *args: vmap_over_batch(op, *args)) if folded else None
    op = custom_op("pair", lambda a, b: [a + b, a * b], vmap=rule)
    a, b = mx.arange(6.0).reshape(2, 3), mx.array([5.0, 7.0])
    total, product = mx.vmap(op, (1, None))(a, b)
    assert_close(total, a.T + b)
    assert_close(product, a.T * b)


def test_linear_op_of_a_list():
    def transpose(g, shapes, weight):
        assert [math.prod(shape) for shape in shapes] == [g.size] * 2
        return [g * weight, -g]

    op = linear_op("mix", lambda xs, weight: xs[0] * weight - xs[1], transpose, parts=2)
    rng = np.random.default_rng(0)
    weight = normal(rng, (2, 3))
    assert_linear_under_transforms(lambda x: op(x, x[::-1], weight), normal(rng, (2, 3)), rng)


@pytest.mark.parametrize(
    ("groups", "threads"), [((1,), (257,)), ((0,), (1,)), ((1, 2**16), (1,)), ((2**24,), (256,))]
)
def test_a_launch_that_some_back_end_would_refuse_is_refused_on_all(groups, threads):
    with pytest.raises(ValueError, match="nms_rank: cannot launch"):
        Kernel("nms_rank").plan(
            outputs=[((1,), mx.int32)], groups=groups, threads=threads, per_group=1, last_axis=0
        )
