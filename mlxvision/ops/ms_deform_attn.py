"""Multi-scale deformable attention."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from .._runtime import Shape, checked, planned
from ._arguments import ArrayLike, as_features, as_float32, check_item_size, integer, on_host
from ._sampling import ATTENTION, TILE_TAPS, Sampler, Work, differentiable

_OP = "ms_deform_attn"
# One threadgroup sums all the samples of a query, at four taps each.
_MOST_SAMPLES = TILE_TAPS // 4

# A level's first pixel, width and height.
type _Level = tuple[int, int, int]


def ms_deform_attn(
    value: ArrayLike,
    spatial_shapes: Sequence[Sequence[int]] | ArrayLike,
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
) -> mx.array:
    """For each query and head, a weighted sum of bilinear samples (Deformable DETR's attention).

    The samples are never stored. Values, locations and weights all get gradients.

    Args:
        value: `(N, S, heads, D)`, in float32, float16 or bfloat16. S runs over the pixels of every
            level in turn, row by row.
        spatial_shapes: a Python list of `(H, W)`, one for each level.
        sampling_locations: `(N, Q, heads, levels, points, 2)` positions `(x, y)`, used as float32.
            0 and 1 are the outer edges of a level, beyond which lie zeros. A position that is not
            finite gives 0 and no gradient.
        attention_weights: `(N, Q, heads, levels, points)`, used as float32.

    Returns:
        `(N, Q, heads·D)`, in the dtype of `value`.

    >>> value = mx.array([0.0, 1, 2, 3, 10]).reshape(1, 5, 1, 1)
    >>> centres = mx.full((1, 1, 1, 2, 1, 2), 0.5)
    >>> ms_deform_attn(value, [(2, 2), (1, 1)], centres, mx.ones((1, 1, 1, 2, 1))).tolist()
    [[[11.5]]]
    """
    values = as_features(_OP, "value", value)
    locations = as_float32(_OP, "sampling_locations", sampling_locations)
    weights = as_float32(_OP, "attention_weights", attention_weights)
    sizes = _sizes(spatial_shapes)
    return _op(sizes, values.shape, locations.shape, weights.shape)(values, locations, weights)


@planned
def _op(
    sizes: tuple[tuple[int, int], ...], value: Shape, locations: Shape, weights: Shape
) -> Callable[..., mx.array]:
    return _attention(_levels(sizes, value, locations, weights), weights[4])


def _attention(levels: tuple[_Level, ...], points: int) -> Callable[..., mx.array]:
    """The function of values, locations and weights."""
    if len(levels) * points <= _MOST_SAMPLES:
        settings = sum([level * points for level in levels], ())
        return differentiable(Sampler(_OP, ATTENTION, _work, settings))
    if len(levels) > 1:
        axis, half = 3, len(levels) // 2
        first, second = _attention(levels[:half], points), _attention(levels[half:], points)
    else:
        axis, half = 4, points // 2
        first, second = _attention(levels, half), _attention(levels, points - half)

    def in_halves(values: mx.array, locations: mx.array, weights: mx.array) -> mx.array:
        exact = values.astype(mx.float32)
        a, b = zip(mx.split(locations, [half], axis), mx.split(weights, [half], axis), strict=True)
        return (first(exact, *a) + second(exact, *b)).astype(values.dtype)

    return in_halves


@checked
def _sizes(spatial_shapes: Any) -> tuple[tuple[int, int], ...]:
    name = "spatial_shapes"
    rows = on_host(_OP, name, spatial_shapes)
    try:
        pairs = [(height, width) for height, width in rows]
    except TypeError, ValueError:
        raise ValueError(f"{_OP}: {name} must be a list of (H, W), got {rows!r}") from None
    return tuple([(integer(_OP, name, h), integer(_OP, name, w)) for h, w in pairs])


def _levels(
    sizes: tuple[tuple[int, int], ...], value: Shape, locations: Shape, weights: Shape
) -> tuple[_Level, ...]:
    """Checks that all the shapes agree."""
    if len(value) != 4 or 0 in value[1:]:
        raise ValueError(
            f"{_OP}: value must have shape (N, S, heads, D) with S, heads, D > 0, got {value}"
        )
    n, pixels, heads, channels = value
    levels, total = [], 0
    for height, width in sizes:
        levels.append((total, width, height))
        total += height * width
    if total != pixels:
        raise ValueError(
            f"{_OP}: spatial_shapes must cover the {pixels} pixels of value, "
            f"got {list(sizes)}, which cover {total}"
        )
    fixed = locations[:1] + locations[2:4] + locations[5:]
    if fixed != (n, heads, len(sizes), 2) or not locations[4]:
        raise ValueError(
            f"{_OP}: sampling_locations must have shape ({n}, Q, {heads}, {len(sizes)}, points, 2) "
            f"with points > 0, got {locations}"
        )
    if weights != locations[:-1]:
        raise ValueError(
            f"{_OP}: attention_weights must have shape {locations[:-1]}, got {weights}"
        )
    check_item_size(_OP, "value", value)
    check_item_size(_OP, "sampling_locations", locations)
    check_item_size(_OP, "the result", (n, locations[1], heads * channels))
    return tuple(levels)


def _work(_: Sampler, value: Shape, locations: Shape) -> Work:
    n, queries, heads, levels, points, _xy = locations
    # Neighbouring queries look at neighbouring pixels, so a compact tile keeps to one level.
    return Work((n, queries, heads * value[3]), heads, value[3], queries, levels * points, points)
