"""Non-maximum suppression."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx

from .._runtime import awaited, checked, head
from ._arguments import ArrayLike, as_array, as_float32, choice, integer, number
from ._suppression import Rule, suppression

# Kernels compare these as they are. Every other dtype converts to float32 exactly.
_LABEL_DTYPES = (mx.int32, mx.uint32, mx.int64, mx.uint64)
# Up to this many boxes take a CPU under a millisecond.
_BRIEF = 2048


def nms(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: float, *, reduce: str = "auto"
) -> mx.array:
    """Keep each box that no kept box with a higher score overlaps: exact greedy NMS.

    Ties keep the lower index, and NaN scores rank last. Empty, inverted and non-finite boxes are
    kept and suppress nothing. The call waits for its result; `nms_padded` does not.

    Args:
        boxes: `(N, 4)` rows of `(x1, y1, x2, y2)`.
        scores: `(N,)`.
        iou_threshold: a box is suppressed if its float32 IoU is above this number, from 0 to 1.
        reduce: where the overlap bitmask is reduced: "device" or "host", with the same result.
            "auto" is "device".

    Returns:
        The int32 indices of the kept boxes, by falling score.

    >>> nms([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], [0.8, 0.9, 0.7], 0.5).tolist()
    [1, 2]
    """
    return _kept("nms", _whole("nms", iou_threshold, reduce), _arrays("nms", boxes, scores))


def batched_nms(
    boxes: ArrayLike, scores: ArrayLike, idxs: ArrayLike, iou_threshold: float
) -> mx.array:
    """`nms` in which only boxes of the same category suppress each other.

    Args:
        boxes: `(N, 4)` rows of `(x1, y1, x2, y2)`.
        scores: `(N,)`.
        idxs: `(N,)`, the category of each box.
        iou_threshold: a box is suppressed if its float32 IoU is above this number, from 0 to 1.

    Returns:
        The int32 indices of the kept boxes of all categories, by falling score.

    >>> batched_nms([[0, 0, 10, 10]] * 3, [0.7, 0.9, 0.8], [0, 1, 1], 0.5).tolist()
    [1, 0]
    """
    op = "batched_nms"
    return _kept(op, _whole(op, iou_threshold, "auto"), _arrays(op, boxes, scores, idxs=idxs))


def nms_padded(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    max_output: int,
    *,
    labels: ArrayLike | None = None,
    score_threshold: float | None = None,
) -> tuple[mx.array, mx.array]:
    """`nms` with a result of fixed shape: lazy, batched, and usable in `mx.compile` and `mx.vmap`.

    Args:
        boxes: `(..., N, 4)` rows of `(x1, y1, x2, y2)`.
        scores: `(..., N)`.
        iou_threshold: a box is suppressed if its float32 IoU is above this number, from 0 to 1.
        max_output: the most boxes to keep. Work stops once they are found.
        labels: `(..., N)`. If given, only boxes with equal labels suppress each other.
        score_threshold: if given, only boxes with a score above it take part.

    Returns:
        The int32 indices `(..., max_output)` of the kept boxes, by falling score and padded with
        −1, and their int32 count `(...)`.

    >>> boxes = [[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]]
    >>> indices, count = nms_padded(boxes, [0.8, 0.9, 0.7], 0.5, max_output=4)
    >>> indices.tolist(), count.item()
    ([1, 2, -1, -1], 2)
    """
    op = _padded(iou_threshold, max_output, score_threshold)
    named = {} if labels is None else {"labels": labels}
    kept, count = op(*_arrays("nms_padded", boxes, scores, True, **named))
    return kept, count


@checked
def _whole(op: str, iou_threshold: Any, reduce: str) -> Callable[..., Any]:
    on_host = choice(op, "reduce", reduce, ("auto", "host", "device")) == "host"
    return suppression(Rule(iou_fraction(op, iou_threshold)), on_host)


@checked
def _padded(iou_threshold: Any, max_output: Any, score_threshold: Any) -> Callable[..., Any]:
    op = "nms_padded"
    max_output = integer(op, "max_output", max_output, minimum=0)
    if score_threshold is not None:
        score_threshold = number(op, "score_threshold", score_threshold)
    return suppression(Rule(iou_fraction(op, iou_threshold), max_output, score_threshold))


def iou_fraction(op: str, iou_threshold: Any) -> float:
    threshold = number(op, "iou_threshold", iou_threshold)
    if not 0 <= threshold <= 1:
        raise ValueError(f"{op}: iou_threshold must be from 0 to 1, got {iou_threshold!r}")
    return threshold


def _arrays(
    op: str, boxes: Any, scores: Any, batched: bool = False, **labels: Any
) -> list[mx.array]:
    """The checked boxes, scores and, if given under their argument's name, labels."""
    corners = as_float32(op, "boxes", boxes)
    if corners.shape == (0,):
        corners = corners.reshape(0, 4)
    if corners.ndim < 2 or corners.shape[-1] != 4 or (corners.ndim > 2 and not batched):
        expected = "(..., N, 4)" if batched else "(N, 4)"
        raise ValueError(f"{op}: boxes must have shape {expected}, got {corners.shape}")
    columns = {"scores": as_float32(op, "scores", scores)}
    for name, value in labels.items():
        array = as_array(op, name, value)
        columns[name] = array if array.dtype in _LABEL_DTYPES else array.astype(mx.float32)
    for name, array in columns.items():
        if array.shape != corners.shape[:-1]:
            raise ValueError(
                f"{op}: {name} must have shape {corners.shape[:-1]}, one for each box, "
                f"got {array.shape}"
            )
    return [corners, *columns.values()]


def _kept(op: str, suppress: Callable[..., Any], arrays: list[mx.array]) -> mx.array:
    run: Callable[[], list[mx.array]] = partial(suppress, *arrays)
    try:
        kept, count = awaited(run) if 0 < arrays[1].size <= _BRIEF else run()
        return head(kept, int(count)) if kept.size else kept
    except ValueError as error:
        if "function transformations" not in str(error):
            raise
        raise ValueError(
            f"{op}: the number of kept boxes is not known inside mx.compile or mx.vmap. "
            "Use nms_padded, whose result has a fixed shape."
        ) from None
