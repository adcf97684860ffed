"""Resizing: `interpolate` and adaptive average pooling."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import mlx.core as mx

from .._runtime import Launch, checked, linear_op, planned
from ._arguments import (
    PIXEL_DTYPES,
    ArrayLike,
    as_features,
    check_item_size,
    choice,
    image_shape,
    integer,
    integers,
    on_host,
    positive,
)
from ._resize_filters import MODES, axis
from ._resize_launch import launches

_MODE_NAMES = tuple(MODES)
_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3}
_AXES = {1: "L", 2: "H, W", 3: "D, H, W"}


def interpolate(
    input: ArrayLike,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    channels_first: bool = False,
) -> mx.array:
    """Resize signals, images or volumes, as `torch.nn.functional.interpolate` does.

    Args:
        input: `(N, L, C)`, `(N, H, W, C)` or `(N, D, H, W, C)`, in float32, float16, bfloat16 or
            uint8.
        size: the result's size along each spatial axis, or one number for all.
        scale_factor: instead of `size`, a factor for each spatial axis, or one for all. Sizes are
            rounded down.
        mode: `nearest`, `nearest-exact`, `area`, `bicubic` or `lanczos`; or `linear`, `bilinear`
            or `trilinear` for one, two or three spatial axes.
        align_corners: match the centres of the corner pixels, instead of their outer edges. For
            the linear modes and `bicubic`.
        recompute_scale_factor: place samples by the ratio of the sizes, as if `size` were given,
            instead of by `scale_factor` itself.
        antialias: widen the filter when shrinking, as Pillow does. For the linear modes and
            `bicubic`; `lanczos` needs it.
        channels_first: take and return `(N, C, ...)`.

    Returns:
        `(N, *size, C)`, in the dtype of `input`.

    >>> ramp = mx.array([0.0, 4.0]).reshape(1, 2, 1)
    >>> interpolate(ramp, scale_factor=2, mode="linear").flatten().tolist()
    [0.0, 1.0, 3.0, 4.0]
    """
    x = as_features("interpolate", "input", input, PIXEL_DTYPES)
    settings = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return _interpolator(x.ndim - 2, *settings, channels_first)(x)


def adaptive_avg_pool2d(
    input: ArrayLike, output_size: int | Sequence[int | None], *, channels_first: bool = False
) -> mx.array:
    """Average each image over a grid of windows, which overlap where the sizes do not divide.

    Args:
        input: `(N, H, W, C)`, in float32, float16, bfloat16 or uint8.
        output_size: `(OH, OW)`, or one number for both. `None` keeps the size of its axis.
        channels_first: take `(N, C, H, W)` and return `(N, C, OH, OW)`.

    Returns:
        `(N, OH, OW, C)`, in the dtype of `input`.

    >>> adaptive_avg_pool2d(mx.arange(16.0).reshape(1, 4, 4, 1), 2)[0, :, :, 0].tolist()
    [[2.5, 4.5], [10.5, 12.5]]
    """
    op = "adaptive_avg_pool2d"
    x = as_features(op, "input", input, PIXEL_DTYPES)
    kept = image_shape(op, "input", x.shape, channels_first)[1:3]
    if isinstance(output_size, list | tuple) and len(output_size) == 2:
        output_size = [k if n is None else n for n, k in zip(output_size, kept, strict=True)]
    return _pooler(output_size, channels_first)(x)


@checked
def _interpolator(
    rank: int,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute: bool | None,
    antialias: bool,
    channels_first: bool,
) -> Callable[[mx.array], mx.array]:
    op = "interpolate"
    _check_filter(op, choice(op, "mode", mode, _MODE_NAMES), align_corners, antialias)
    if rank not in _ranks(mode):  # the sizes cannot be read, and the shape is to blame
        return lambda x: _refuse_shape(op, x.shape, mode, channels_first)
    if (size is None) == (scale_factor is None):
        got = "neither" if size is None else "both"
        raise ValueError(f"{op}: one of size and scale_factor must be given, got {got}")
    if size is not None and recompute:
        raise ValueError(f"{op}: recompute_scale_factor needs scale_factor, got size={size!r}")
    resize = _Resize(
        op,
        None if size is None else integers(op, "size", size, rank),
        None if scale_factor is None else _scales(op, scale_factor, rank),
        mode,
        bool(align_corners),
        bool(recompute) or mode == "area",
        bool(antialias),
        bool(channels_first),
    )
    return _resizer(resize)


@checked
def _pooler(output_size: Any, channels_first: bool) -> Callable[[mx.array], mx.array]:
    op = "adaptive_avg_pool2d"
    size = integers(op, "output_size", output_size, 2)
    return _resizer(_Resize(op, size, None, "area", False, False, False, bool(channels_first)))


def _ranks(mode: str) -> tuple[int, ...]:
    return (_RANKS[mode],) if mode in _RANKS else tuple(_AXES)


def _refuse_shape(op: str, shape: tuple[int, ...], mode: str, channels_first: bool) -> NoReturn:
    form = "(N, C, {})" if channels_first else "(N, {}, C)"
    shapes = " or ".join(form.format(_AXES[rank]) for rank in _ranks(mode))
    raise ValueError(
        f"{op}: in mode {mode} input must have shape {shapes}, with no zero but N, got {shape}"
    )


def _check_filter(op: str, mode: str, align_corners: bool | None, antialias: bool) -> None:
    plain, smooth, _ = MODES[mode]
    if (smooth if antialias else plain) is None:
        raise ValueError(f"{op}: antialias must be {not antialias} in mode {mode}, got {antialias}")
    if (smooth is None and align_corners is not None) or (plain is None and align_corners):
        allowed = "None" if smooth is None else "None or False"
        raise ValueError(
            f"{op}: align_corners must be {allowed} in mode {mode}, got {align_corners}"
        )


def _scales(op: str, value: Any, rank: int) -> tuple[float, ...]:
    value = on_host(op, "scale_factor", value)
    if not isinstance(value, tuple):
        return (positive(op, "scale_factor", value),) * rank
    if len(value) != rank:
        raise ValueError(f"{op}: scale_factor must be one number or {rank}, got {value!r}")
    return tuple([positive(op, "scale_factor", item) for item in value])


class _Resize(NamedTuple):
    op: str
    size: tuple[int, ...] | None
    scales: tuple[float, ...] | None
    mode: str
    align_corners: bool
    recompute: bool
    antialias: bool
    channels_first: bool


@planned
def _resizer(resize: _Resize) -> Callable[..., Any]:
    def run(x: mx.array, shape: tuple[int, ...] | None = None) -> mx.array:
        for launch in _plan(resize, shape or x.shape, x.dtype, shape is not None):
            (x,) = launch(x)
        return x

    return linear_op(resize.op, run, run)


@planned
def _plan(
    resize: _Resize, shape: tuple[int, ...], dtype: mx.Dtype, transposed: bool
) -> list[Launch]:
    """The launches that resize an array of `shape` or, if `transposed`, give its gradient."""
    op, size, scales, mode, align_corners, recompute, antialias, channels_first = resize
    if 0 in shape[1:]:
        _refuse_shape(op, shape, mode, channels_first)
    lengths = shape[2:] if channels_first else shape[1:-1]
    if size is None:
        assert scales is not None
        size = tuple([math.floor(n * scale) for n, scale in zip(lengths, scales, strict=True)])
        if 0 in size:
            raise ValueError(
                f"{op}: scale_factor must leave at least 1 pixel of {lengths}, got {scales}"
            )
    resized = (*shape[:2], *size) if channels_first else (shape[0], *size, shape[-1])
    check_item_size(op, "input", shape)
    check_item_size(op, "the result", resized)
    result = shape if transposed else resized
    if not shape[0]:
        return [lambda _: [mx.zeros(result, dtype)]]
    if transposed and mode == "area" and max(size) == 1:
        return [partial(_spread, result, math.prod(lengths))]
    steps = (None,) * len(size) if scales is None or recompute else scales
    axes = [
        axis(*sizes, mode, align_corners, antialias, transposed)
        for sizes in zip(lengths, size, steps, strict=True)
    ]
    images, channels = (shape[0] * shape[1], 1) if channels_first else (shape[0], shape[-1])
    integer(op, "N·C" if channels_first else "N", images)
    return launches(images, axes, channels, dtype, result, transposed)


def _spread(shape: tuple[int, ...], pixels: int, cotangent: mx.array) -> list[mx.array]:
    """The gradient of a mean over whole images is a view, which nothing has to write or read."""
    share = cotangent.astype(mx.float32) / pixels
    return [mx.broadcast_to(share.astype(cotangent.dtype), shape)]
