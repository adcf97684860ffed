from functools import partial

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlxvision as mv

from .helpers import assert_close, rngs, to_numpy, views
from .reference.nms import nms, padded
from .scenes import clustered_boxes, spoiled

both_reductions = pytest.mark.parametrize("reduce", ["host", "device"])
counts = st.sampled_from([1, 2, 31, 32, 33, 256, 257]) | st.integers(1, 600)
thresholds = st.sampled_from([0, 0.3, 0.5, 0.7, 1])


@both_reductions
@given(rngs, counts, thresholds, st.sampled_from([0, 0.1]))
def test_matches_reference(reduce, rng, count, threshold, hostile):
    boxes, scores = (spoiled(rng, x, hostile) for x in clustered_boxes(rng, count))
    kept = mv.nms(boxes, scores, threshold, reduce=reduce)
    assert kept.dtype == mx.int32
    assert_close(kept, nms(boxes, scores, threshold))


@both_reductions
@pytest.mark.parametrize(("count", "per_cluster"), [(1024, 9), (1025, 9), (8192, 1), (12_000, 30)])
def test_many_tiles(reduce, count, per_cluster):
    rng = np.random.default_rng(count)
    boxes, scores = clustered_boxes(rng, count, per_cluster, extent=3000)
    scores = spoiled(rng, scores, 0.01) * rng.choice([-1, 1], count)  # both zeros, too
    assert_close(mv.nms(boxes, scores, 0.4, reduce=reduce), nms(boxes, scores, 0.4))


@both_reductions
def test_chain_in_which_each_box_overlaps_only_the_next(reduce):
    place = np.arange(4500)
    boxes = place[:, None] * [1, 0, 1, 0] + [0, 0, 1.5, 1]
    assert_close(mv.nms(boxes, np.zeros(4500), 0.1, reduce=reduce), place[::2])


def test_an_iou_equal_to_the_threshold_does_not_suppress():
    boxes = [[0, 0, 2, 1], [0, 0, 1, 1]]
    assert mv.nms(boxes, [2, 1], 0.5).tolist() == [0, 1]
    assert mv.nms(boxes, [2, 1], np.nextafter(np.float32(0.5), 0)).tolist() == [0]


def test_iou_is_exact_to_the_last_bit():
    rng = np.random.default_rng(0)
    for a, b in (rng.uniform(0, 40, (60, 2, 4)) + np.array([0, 0, 50, 50])).astype(np.float32):
        shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).prod()
        iou = shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)
        assert mv.nms([a, b], [2, 1], iou).size == 2
        assert mv.nms([a, b], [2, 1], np.nextafter(iou, np.float32(0))).size == 1


def test_improper_boxes_are_kept_and_suppress_nothing():
    improper = [[2, 2, 2, 8], [9, 9, 0, 0], [0, 0, np.inf, 9], [np.nan, 0, 9, 9]]
    boxes = [*improper, [0, 0, 9, 9], *improper]
    assert mv.nms(boxes, np.zeros(9), 0).tolist() == list(range(9))


def test_float16_boxes_near_3000_give_the_float32_result():
    boxes, scores = clustered_boxes(np.random.default_rng(0), 500, extent=100)
    halves = mx.array(5 * boxes + 2600).astype(mx.float16)  # their areas overflow float16
    expected = nms(to_numpy(halves), scores, 0.5)
    assert 1 < len(expected) < 400
    assert_close(mv.nms(halves, scores, 0.5), expected)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.uint8])
@given(rngs, counts, thresholds)
def test_batched(dtype, rng, count, threshold):
    boxes, scores = clustered_boxes(rng, count)
    labels = rng.integers(0, 3, count).astype(dtype)
    assert_close(
        mv.batched_nms(boxes, scores, labels, threshold), nms(boxes, scores, threshold, labels)
    )


def test_batched_compares_labels_exactly_across_tiles():
    rng = np.random.default_rng(0)
    boxes, scores = clustered_boxes(rng, 9000, 50)
    labels = rng.choice([2**40, 2**40 + 1, 2**41, -1], 9000)
    assert_close(mv.batched_nms(boxes, scores, labels, 0.5), nms(boxes, scores, 0.5, labels))


@given(
    rngs,
    st.sampled_from([(), (1,), (3,), (2, 4)]),
    counts | st.just(3300),
    st.sampled_from([0, 1, 20, 3000]),
    st.booleans(),
    st.sampled_from([None, 0.0, 2.0, 30.0, -np.inf]),
)
def test_padded(rng, batch, count, width, labelled, lowest):
    scenes = [clustered_boxes(rng, count) for _ in np.ndindex(batch)]
    boxes = np.reshape([scene[0] for scene in scenes], (*batch, count, 4))
    scores = spoiled(rng, np.reshape([scene[1] for scene in scenes], (*batch, count)), 0.02)
    labels = rng.integers(0, 1 + labelled, scores.shape)
    indices, found = mv.nms_padded(
        boxes, scores, 0.5, width, labels=labels if labelled else None, score_threshold=lowest
    )
    assert (indices.shape, found.shape) == ((*batch, width), batch)
    assert indices.dtype == found.dtype == mx.int32
    for i in np.ndindex(batch):
        expected = nms(boxes[i], scores[i], 0.5, labels[i], lowest)[:width]
        assert_close(indices[i], padded(expected, width))
        assert found[i].item() == len(expected)


def test_padded_under_compile_and_vmap():
    boxes, scores = map(mx.array, clustered_boxes(np.random.default_rng(0), 120))
    boxes, scores = boxes.reshape(3, 40, 4), scores.reshape(3, 40)
    op = partial(mv.nms_padded, iou_threshold=0.3, max_output=15)
    for function in (mx.compile(op), mx.vmap(op), mx.compile(mx.vmap(op))):
        for actual, expected in zip(function(boxes, scores), op(boxes, scores), strict=True):
            assert_close(actual, expected)
    shared = mx.vmap(op, (None, 1))(boxes[0], scores.T)[0]
    assert_close(shared, op(mx.stack([boxes[0]] * 3), scores)[0])


@pytest.mark.parametrize(
    "select",
    [
        partial(mv.nms, iou_threshold=0.5),
        partial(mv.nms, iou_threshold=0.5, reduce="host"),
        partial(mv.batched_nms, idxs=[0, 0, 0], iou_threshold=0.5),
        lambda boxes, scores: mv.nms_padded(boxes, scores, 0.5, 2)[0],
    ],
)
def test_result_indexes_inside_grad(select):
    boxes = mx.array([[0.0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 30, 30]])

    def loss(scores):
        return scores[select(boxes + scores[0], scores)].sum()

    scores = mx.array([0.1, 0.3, 0.2])
    assert mx.grad(loss)(scores).tolist() == [0, 1, 1]
    assert mx.jvp(loss, [scores], [mx.ones(3)])[1][0].item() == 2


@both_reductions
@pytest.mark.parametrize("transform", [mx.compile, mx.vmap])
def test_error_inside_compile_points_to_nms_padded(transform, reduce):
    with pytest.raises(ValueError, match=r"nms: .* Use nms_padded"):
        transform(lambda x: mv.nms(x.reshape(-1, 4)[:2], [1, 2], 0.5, reduce=reduce))(
            mx.ones((2, 8))
        )


def test_views_give_the_same_result():
    boxes, scores = clustered_boxes(np.random.default_rng(0), 100)
    for pair in zip(views(mx.array(boxes)), views(mx.array(scores)), strict=True):
        assert_close(mv.nms(*pair, 0.5), nms(boxes, scores, 0.5))


def test_no_boxes():
    for kept in (mv.nms([], [], 0.5), mv.batched_nms(np.zeros((0, 4)), [], [], 0.5)):
        assert (kept.shape, kept.dtype) == ((0,), mx.int32)
    indices, found = mv.nms_padded(mx.zeros((2, 0, 4)), mx.zeros((2, 0)), 0.5, 2)
    assert (indices.tolist(), found.tolist()) == ([[-1, -1], [-1, -1]], [0, 0])
    assert mv.nms_padded(mx.zeros((0, 3, 4)), mx.zeros((0, 3)), 0.5, 2)[0].shape == (0, 2)


BOX = [[0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mv.nms([[0, 0, 1]], [1], 0.5), r"nms: boxes must have shape \(N, 4\), got \(1, 3"),
        (lambda: mv.nms([BOX], [[1]], 0.5), r"nms: boxes must have shape \(N, 4\)"),
        (lambda: mv.nms(BOX, [1, 2], 0.5), r"nms: scores must have shape \(1,\).* got \(2,\)"),
        (lambda: mv.nms(BOX, [1], 1.5), "nms: iou_threshold must be from 0 to 1, got 1.5"),
        (lambda: mv.nms(BOX, [1], 0.5, reduce="gpu"), "nms: reduce must be one of"),
        (lambda: mv.batched_nms(BOX, [1], [], 0.5), "batched_nms: idxs must have shape"),
        (lambda: mv.nms_padded(BOX, [1], 0.5, -1), "nms_padded: max_output must be at least 0"),
        (lambda: mv.nms_padded(BOX, [1], 0.5, 1, score_threshold=np.nan), "score_threshold"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
