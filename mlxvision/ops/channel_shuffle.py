"""ShuffleNet's channel shuffle."""

import math
from collections.abc import Callable

import mlx.core as mx

from .._runtime import Kernel, Launch, backend_name, ceil_div, linear_op, planned
from ._arguments import ArrayLike, as_features, image_shape, integer
from ._transpose import plan_transpose

_ROWS = Kernel("shuffle")

_OP = "channel_shuffle"
# On a GPU, MLX's own transposition is as fast on whole planes, and on up to this many elements.
LARGEST_PLAIN = 2**22
# On a CPU it copies one element at a time, and a threadgroup's worth takes as long as a launch.
_GROUP_ELEMENTS = 2**15


def channel_shuffle(input: ArrayLike, groups: int, *, channels_first: bool = False) -> mx.array:
    """Interleave `groups` equal runs of channels, taking one channel from each in turn.

    Args:
        input: features `(N, H, W, C)`, in float32, float16 or bfloat16.
        groups: a divisor of C.
        channels_first: take and return `(N, C, H, W)`.

    Returns:
        An array with the shape and dtype of `input`.

    >>> channel_shuffle(mx.arange(6.0).reshape(1, 1, 1, 6), 2).flatten().tolist()
    [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]
    """
    features = as_features(_OP, "input", input)
    channels = image_shape(_OP, "input", features.shape, channels_first)[3]
    groups = integer(_OP, "groups", groups)
    if channels % groups:
        raise ValueError(f"{_OP}: groups must divide the {channels} channels, got {groups}")
    size = channels // groups
    if features.size > _GROUP_ELEMENTS and backend_name() == "CPU":
        return by_rows(groups, bool(channels_first))(features)
    if channels_first or features.size <= LARGEST_PLAIN:
        axis = 1 if channels_first else 3
        runs = mx.unflatten(features, axis, (groups, size))
        return runs.swapaxes(axis, axis + 1).reshape(features.shape)
    return _shuffle(groups, size)(features)


@planned
def _shuffle(groups: int, size: int) -> Callable[[mx.array], mx.array]:
    return linear_op(
        _OP,
        lambda x: _plan(groups, size, x.shape, x.dtype)(x)[0],
        lambda y, _: _plan(size, groups, y.shape, y.dtype)(y)[0],
    )


_plan = planned(plan_transpose)


@planned
def by_rows(groups: int, channels_first: bool) -> Callable[[mx.array], mx.array]:
    return linear_op(
        _OP,
        lambda x: _plan_rows(groups, False, channels_first, x.shape, x.dtype)(x)[0],
        lambda y, _: _plan_rows(groups, True, channels_first, y.shape, y.dtype)(y)[0],
    )


@planned
def _plan_rows(
    groups: int, inverse: bool, channels_first: bool, shape: tuple[int, ...], dtype: mx.Dtype
) -> Launch:
    width = math.prod(shape[2 if channels_first else 3 :])
    per_group = ceil_div(_GROUP_ELEMENTS, width)
    return _ROWS.plan(
        outputs=[(shape, dtype)],
        groups=(ceil_div(math.prod(shape) // width, per_group),),
        threads=(32,),
        GROUPS=groups,
        INVERSE=inverse,
        CHANNELS_FIRST=channels_first,
        per_group=per_group,
    )
