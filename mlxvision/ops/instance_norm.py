"""Instance normalisation, with PReLU in the same pass."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mlx.core as mx

from .._runtime import (
    MAX_THREADS,
    Kernel,
    Launch,
    ceil_div,
    custom_op,
    planned,
    vector_width,
)
from ._arguments import (
    FLOAT_DTYPES,
    ArrayLike,
    as_array,
    as_features,
    image_shape,
    integer,
    non_negative,
)
from ._layers import ONE, PACK, ZERO, constant, formula_jvp, formula_vjp, threads_for, vmap_images

_MOMENTS = Kernel("instance_norm_moments")
_FORWARD = Kernel("instance_norm")
_SUMS = Kernel("instance_norm_backward_sums")
_BACKWARD = Kernel("instance_norm_backward")

_OP = "instance_norm"

# Channels in a threadgroup's slab: whole cache lines, and few partial sums for it to total.
SLAB = 64
# Enough threadgroups to fill a large GPU. More would only add partial sums.
GROUPS = 256
# One threadgroup passes twice over this many elements in the time that a second launch takes.
ONE_LAUNCH = 2**16
# A part smaller than this spends longer on its sums than on its elements, and one of fewer
# steps longer on looking up its channels.
SMALLEST_PART, FEWEST_STEPS = 2**13, 64
# In a part much larger than this, float32 sums drift.
LARGEST_PART = 2**18
# A threadgroup looks up to 1,024 pixels past the end of its part, which must fit in 32 bits.
MOST_CHANNELS, LONGEST_SPAN = 2**19, 2**29


def instance_norm(
    input: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    prelu: ArrayLike | float | None = None,
    channels_first: bool = False,
) -> mx.array:
    """Give each channel of each image mean 0 and variance 1, then scale, shift and apply PReLU.

    Statistics are float32 in every dtype. Gradients go to the input and all three parameters.

    Args:
        input: features `(N, H, W, C)`, in float32, float16 or bfloat16.
        weight: `(C,)` factors.
        bias: `(C,)` offsets.
        eps: added to the variance.
        prelu: the slope of negative results: one number, `(1,)` or `(C,)`. 0 gives ReLU.
        channels_first: take and return `(N, C, H, W)`.

    Returns:
        An array with the shape and dtype of `input`.

    >>> x = mx.array([1.0, 5.0]).reshape(1, 1, 2, 1)
    >>> instance_norm(x, eps=0, prelu=0.25).flatten().tolist()
    [-0.25, 1.0]
    """
    features = as_features(_OP, "input", input)
    channels = image_shape(_OP, "input", features.shape, channels_first)[3]
    result: mx.array = _normalise(non_negative(_OP, "eps", eps), bool(channels_first))(
        features,
        ONE if weight is None else _parameter("weight", weight, channels),
        ZERO if bias is None else _parameter("bias", bias, channels),
        ONE
        if prelu is None
        else _parameter("prelu", prelu, channels, shared=True),  # 1 is no PReLU
    )[0]
    return result


def _parameter(name: str, value: Any, channels: int, shared: bool = False) -> mx.array:
    if type(value) is mx.array and value.shape == (channels,) and value.dtype in FLOAT_DTYPES:
        return value
    if isinstance(value, bool):  # prelu=True would be a slope of 1, which does nothing
        raise TypeError(f"{_OP}: {name} must hold numbers, got {value}")
    array = constant((value,)) if isinstance(value, float | int) else as_array(_OP, name, value)
    if array.shape != (channels,):
        if not shared or array.shape not in ((), (1,)):
            shapes = f"({channels},) or (1,)" if shared else f"({channels},)"
            raise ValueError(f"{_OP}: {name} must have shape {shapes}, got {array.shape}")
        array = array if array.ndim else array[None]
    return array if array.dtype in FLOAT_DTYPES else array.astype(mx.float32)


@planned
def _normalise(eps: float, channels_first: bool) -> Callable[..., Any]:
    """The op from (input, weight, bias, slopes) to the result and its statistics."""
    formula = partial(_formula, eps, channels_first)
    backward = _gradients(eps, channels_first)

    def forward(x: mx.array, *parameters: mx.array) -> list[mx.array]:
        return _plan_forward(x.shape, x.dtype, channels_first, eps)(x, *parameters)

    def vjp(arrays: Sequence[mx.array], cotangents: Any, outputs: Any) -> list[mx.array]:
        gradient, totals = backward(*arrays, outputs[1], cotangents[0])
        sums = mx.split(totals.sum(0), 3)
        return [gradient, *map(_shaped_like, sums, arrays[1:], strict=True)]

    def jvp(arrays: Sequence[mx.array], tangents: Sequence[mx.array | None]) -> list[mx.array]:
        x = arrays[0]
        statistics = mx.zeros((x.shape[0], 3, x.shape[1 if channels_first else 3]))
        return [*formula_jvp(formula, arrays, tangents), statistics]

    def vmap(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> Any:
        return vmap_images(_normalise(eps, channels_first), (1, 2, 3), arrays, mapped)

    return custom_op(_OP, forward, vjp=vjp, jvp=jvp, vmap=vmap)


@planned
def _gradients(eps: float, channels_first: bool) -> Callable[..., Any]:
    """The op from (input, weight, bias, slopes, statistics, cotangent) to the input's gradient,
    and each image's gradients of the parameters, (N, 3·C).
    """

    def backward(x: mx.array, *others: mx.array) -> list[mx.array]:
        return _plan_backward(x.shape, x.dtype, channels_first)(x, *others)

    def formula(x: mx.array, *others: mx.array) -> list[mx.array]:
        *parameters, statistics, cotangent = others  # the formula finds the statistics anew
        per_image = [p + mx.zeros((x.shape[0], statistics.shape[2])) for p in parameters]
        forward = partial(_formula, eps, channels_first)
        gradient, *totals = formula_vjp(forward, [x, *per_image], [cotangent])
        return [gradient, mx.concatenate(totals, 1)]

    def vmap(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> Any:
        return vmap_images(_gradients(eps, channels_first), (1, 2, 3), arrays, mapped)

    return custom_op(
        _OP,
        backward,
        vjp=lambda arrays, cotangents, _: formula_vjp(formula, arrays, cotangents),
        jvp=partial(formula_jvp, formula),
        vmap=vmap,
    )


def _formula(
    eps: float, channels_first: bool, x: mx.array, *parameters: mx.array
) -> list[mx.array]:
    """For forward-mode and higher derivatives. Parameters may have a row for each image."""
    axes = (2, 3) if channels_first else (1, 2)
    weight, bias, slopes = [mx.expand_dims(p.reshape(-1, p.shape[-1]), axes) for p in parameters]
    centred = x.astype(mx.float32)
    for _ in range(2):  # the second time removes the rounding error of a large mean
        centred = centred - centred.mean(axes, keepdims=True)
    z = centred * mx.rsqrt(centred.square().mean(axes, keepdims=True) + eps) * weight + bias
    return [mx.where(z > 0, z, slopes * z).astype(x.dtype)]


def _shaped_like(gradient: mx.array, parameter: mx.array) -> mx.array:
    if gradient.size != parameter.size:
        gradient = gradient.sum(keepdims=True)
    return gradient if parameter.dtype == mx.float32 else gradient.astype(parameter.dtype)


@planned
def _plan_forward(
    shape: tuple[int, ...], dtype: mx.Dtype, channels_first: bool, eps: float
) -> Launch:
    n, _, _, channels = image_shape(_OP, "input", shape, channels_first)
    outputs = [(shape, dtype), ((n, 3, channels), mx.float32)]
    if not n:
        return lambda *_: [mx.zeros(*output) for output in outputs]
    parts, common = _split(shape, channels_first)
    finish = _FORWARD.plan(outputs=outputs, T=dtype, eps=eps, **common)
    if parts == 1:
        return lambda *arrays: finish(*arrays, ZERO)
    start = _MOMENTS.plan(outputs=[((3, n, parts, channels), mx.float32)], **common)
    return lambda x, *parameters: finish(x, *parameters, *start(x))


@planned
def _plan_backward(shape: tuple[int, ...], dtype: mx.Dtype, channels_first: bool) -> Launch:
    n, _, _, channels = image_shape(_OP, "input", shape, channels_first)
    outputs = [(shape, dtype), ((n, 3 * channels), mx.float32)]
    if not n:
        return lambda *_: [mx.zeros(*output) for output in outputs]
    parts, common = _split(shape, channels_first)
    finish = _BACKWARD.plan(outputs=outputs, T=dtype, **common)
    if parts == 1:
        return lambda *arrays: finish(*arrays, ZERO)
    start = _SUMS.plan(outputs=[((3, n, parts, channels), mx.float32)], **common)
    return lambda *arrays: finish(*arrays, *start(*arrays))


def _split(shape: tuple[int, ...], channels_first: bool) -> tuple[int, dict[str, Any]]:
    """How many parts an image's pixels fall into, and the launch settings of all four kernels."""
    n, height, width, channels = image_shape(_OP, "input", shape, channels_first)
    integer(_OP, "the number of channels", channels, maximum=MOST_CHANNELS)
    # Half dtypes take no wider packs: the gradient keeps a dozen floats for each slot.
    vector = vector_width(PACK if channels_first or channels % SLAB else SLAB, mx.float32)
    if channels_first:
        slab = 1
    elif channels <= 2 * SLAB:
        slab = channels
    elif channels % vector and math.lcm(channels, vector) <= MAX_THREADS * vector:
        slab = channels  # packs straddle pixels, so one group takes them whole
    else:
        slab, vector = SLAB, math.gcd(channels, vector)

    pixels, slabs = height * width, n * ceil_div(channels, slab)
    parts = 1
    if pixels * slab > ONE_LAUNCH:
        wanted = max(ceil_div(GROUPS, slabs), pixels * slab // LARGEST_PART)
        most = pixels * slab // max(SMALLEST_PART, FEWEST_STEPS * math.lcm(slab, vector))
        # Each group reads every part's sums: at the square root, as much as its own pixels.
        parts = min(wanted, most, math.isqrt(pixels) // 2)
    parts = max(parts, ceil_div(pixels * channels, LONGEST_SPAN))
    return parts, {
        "groups": (slabs, parts),
        "threads": (threads_for(pixels * slab),),
        "V": vector,
        "channels_first": channels_first,
        "slab": slab,
    }
