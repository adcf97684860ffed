"""IoU and its refinements, of every pair of boxes from two sets."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from .._runtime import MAX_THREADS, Kernel, Launch, ceil_div, planned
from ._arguments import ArrayLike, choice, non_negative
from ._formulas import Formula, Rowwise, batched_op, broadcast
from .boxes import FORMATS, as_boxes, box_convert

_FORWARD = Kernel("box_iou")
_BACKWARD = Kernel("box_iou_backward")

_COLUMNS = 256  # as in iou.h
# Pairs in a tile: 32 rows make up for the time to stage the columns.
_PAIRS = 32 * _COLUMNS
# The backward pass splits the rows until it has this many groups, or parts of this few rows.
_ENOUGH_GROUPS, _FEWEST_ROWS = 2048, 16


def box_iou(boxes1: ArrayLike, boxes2: ArrayLike, fmt: str = "xyxy") -> mx.array:
    """Intersection over union, of each box of one set with each box of another.

    Args:
        boxes1: `(..., N, 4)`.
        boxes2: `(..., M, 4)`. The leading axes broadcast.
        fmt: their format; see `box_convert`.

    Returns:
        float32 `(..., N, M)`. Two boxes without area give NaN.

    >>> box_iou([[0, 0, 2, 2]], [[0, 0, 2, 1], [5, 5, 6, 6]]).tolist()
    [[0.5, 0.0]]
    """
    return _compare(Formula.box_iou, boxes1, boxes2, fmt=choice("box_iou", "fmt", fmt, FORMATS))


def generalized_box_iou(boxes1: ArrayLike, boxes2: ArrayLike) -> mx.array:
    """IoU, less the share of the enclosing box that neither box covers.

    Args:
        boxes1: `(..., N, 4)` rows of `(x1, y1, x2, y2)`.
        boxes2: `(..., M, 4)`. The leading axes broadcast.

    Returns:
        float32 `(..., N, M)`.

    >>> generalized_box_iou([[0, 0, 1, 1]], [[3, 0, 4, 1]]).tolist()
    [[-0.5]]
    """
    return _compare(Formula.generalized_box_iou, boxes1, boxes2)


def distance_box_iou(boxes1: ArrayLike, boxes2: ArrayLike, eps: float = 1e-7) -> mx.array:
    """IoU, less the squared distance of the centres over the enclosing box's squared diagonal.

    Args:
        boxes1: `(..., N, 4)` rows of `(x1, y1, x2, y2)`.
        boxes2: `(..., M, 4)`. The leading axes broadcast.
        eps: added to the squared diagonal.

    Returns:
        float32 `(..., N, M)`.

    >>> distance_box_iou([[0, 0, 2, 4]], [[2, 0, 4, 4]]).tolist()
    [[-0.125]]
    """
    return _compare(Formula.distance_box_iou, boxes1, boxes2, eps)


def complete_box_iou(boxes1: ArrayLike, boxes2: ArrayLike, eps: float = 1e-7) -> mx.array:
    """`distance_box_iou`, less a penalty for different aspect ratios.

    Args:
        boxes1: `(..., N, 4)` rows of `(x1, y1, x2, y2)`.
        boxes2: `(..., M, 4)`. The leading axes broadcast.
        eps: added to the squared diagonal, and to the divisor of the penalty's weight.

    Returns:
        float32 `(..., N, M)`.

    >>> round(complete_box_iou([[0, 1, 4, 3]], [[1, 0, 3, 4]]).item(), 4)
    0.2996
    """
    return _compare(Formula.complete_box_iou, boxes1, boxes2, eps)


def _compare(
    formula: Formula, boxes1: Any, boxes2: Any, eps: float = 0.0, fmt: str = "xyxy"
) -> mx.array:
    op = formula.name
    sets = {"boxes1": as_boxes(op, "boxes1", boxes1), "boxes2": as_boxes(op, "boxes2", boxes2)}
    for name, boxes in sets.items():
        if boxes.ndim < 2:
            raise ValueError(f"{op}: {name} must have shape (..., N, 4), got {boxes.shape}")
        if fmt != "xyxy":
            sets[name] = box_convert(boxes, fmt, "xyxy")
    result: mx.array = _op(formula, non_negative(op, "eps", eps))(*broadcast(op, 2, **sets))
    return result


@planned
def _op(formula: Formula, eps: float) -> Callable[..., Any]:
    def forward(first: mx.array, second: mx.array) -> mx.array:
        return _plan(formula, eps, first.shape, second.shape[-2])(first, second)[0]

    def backward(first: mx.array, second: mx.array, cotangent: mx.array) -> mx.array:
        if not cotangent.size:
            return mx.zeros_like(second)
        return _plan_backward(formula, eps, cotangent.shape)(first, second, cotangent)[0].sum(-3)

    of_second = batched_op(formula.name, backward)

    def vjp(sets: Sequence[mx.array], cotangent: mx.array, _: mx.array) -> list[mx.array]:
        cotangent = cotangent.astype(mx.float32)
        return [of_second(*sets[::-1], cotangent.swapaxes(-1, -2)), of_second(*sets, cotangent)]

    def jvp(sets: Sequence[mx.array], tangents: Sequence[mx.array | None]) -> mx.array:
        pairs = mx.broadcast_arrays(*map(mx.expand_dims, sets, (-2, -3), strict=True))
        moves = [t if t is None else mx.expand_dims(t, -2 - i) for i, t in enumerate(tangents)]
        return Rowwise(formula, (eps,)).tangent(pairs, moves)

    return batched_op(formula.name, forward, vjp=vjp, jvp=jvp)


@planned
def _plan(formula: Formula, eps: float, shape: tuple[int, ...], columns: int) -> Launch:
    *batch, rows, _ = shape
    result = (*batch, rows, columns)
    if 0 in result:
        return lambda *_: [mx.zeros(result)]
    tiles = ceil_div(rows, _PAIRS // min(columns, _COLUMNS)) * ceil_div(columns, _COLUMNS)
    lanes = min(columns, 32)
    return _FORWARD.plan(
        outputs=[(result, mx.float32)],
        groups=(math.prod(batch) * tiles,),
        threads=(lanes, MAX_THREADS // lanes),
        KIND=int(formula),
        axis=len(batch),
        pairs=_PAIRS,
        eps=eps,
    )


@planned
def _plan_backward(formula: Formula, eps: float, shape: tuple[int, ...]) -> Launch:
    *batch, rows, columns = shape
    tiles = math.prod(batch) * ceil_div(columns, _COLUMNS)
    parts = min(ceil_div(rows, _FEWEST_ROWS), ceil_div(_ENOUGH_GROUPS, tiles))
    return _BACKWARD.plan(
        outputs=[((*batch, parts, columns, 4), mx.float32)],
        groups=(tiles, parts),
        threads=(min(columns, _COLUMNS),),
        KIND=int(formula),
        axis=len(batch),
        eps=eps,
    )
