"""Turns what users pass into checked values. Errors name the op and the argument."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np
import numpy.typing as npt

type ArrayLike = mx.array | npt.NDArray[Any] | Sequence[Any]

FLOAT_DTYPES = (mx.float32, mx.float16, mx.bfloat16)
PIXEL_DTYPES = (*FLOAT_DTYPES, mx.uint8)
_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def as_array(op: str, name: str, value: Any) -> mx.array:
    """An MLX array of real numbers. float64, which GPUs lack, becomes float32."""
    if isinstance(value, mx.array):
        if value.dtype == mx.complex64:
            raise TypeError(f"{op}: {name} must hold real numbers, got {value.dtype}")
        return value.astype(mx.float32, stream=mx.cpu) if value.dtype == mx.float64 else value
    try:
        if _holds_mlx_array(value):  # stays lazy and differentiable
            return mx.stack([as_array(op, name, item) for item in value])
        host = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{op}: {name} must have rows of equal length ({error})") from None
    if host.dtype.kind not in "biuf":
        got = host.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"{op}: {name} must be an array of real numbers, got {got}")
    dtype = np.float32 if host.dtype.kind == "f" and host.itemsize > 4 else host.dtype.type
    with np.errstate(over="ignore"):
        return mx.array(np.asarray(host, dtype, order="C"))


def as_float32(op: str, name: str, value: Any) -> mx.array:
    """Coordinates or scores of any real dtype, as float32."""
    if type(value) is mx.array and value.dtype == mx.float32:
        return value
    array = as_array(op, name, value)
    return array if array.dtype == mx.float32 else array.astype(mx.float32)


def as_features(
    op: str, name: str, value: Any, dtypes: tuple[mx.Dtype, ...] = FLOAT_DTYPES
) -> mx.array:
    """An array of one of `dtypes`. Nested lists, which have no dtype, become float32."""
    if type(value) is mx.array and value.dtype in dtypes:
        return value
    array = (as_float32 if isinstance(value, list | tuple) else as_array)(op, name, value)
    if array.dtype not in dtypes:
        *others, last = [str(dtype).rpartition(".")[2] for dtype in dtypes]
        raise TypeError(f"{op}: {name} must be {', '.join(others)} or {last}, got {array.dtype}")
    return array


def image_shape(
    op: str, name: str, shape: tuple[int, ...], channels_first: bool
) -> tuple[int, int, int, int]:
    """(N, H, W, C) of a batch of images in either layout."""
    n, a, b, c = shape if len(shape) == 4 else (0, 0, 0, 0)
    if not 0 < a * b * c < 2**31:
        if a * b * c:
            check_item_size(op, name, shape)
        axes = "(N, C, H, W)" if channels_first else "(N, H, W, C)"
        raise ValueError(f"{op}: {name} must have shape {axes} with H, W, C > 0, got {shape}")
    return (n, b, c, a) if channels_first else (n, a, b, c)


def check_item_size(op: str, name: str, shape: Sequence[int]) -> None:
    """Kernels index within one item of a batch in 32 bits."""
    if math.prod(shape[1:]) >= 2**31:
        raise ValueError(
            f"{op}: one item of {name} must have fewer than 2**31 elements, got shape {shape}"
        )


def on_host(op: str, name: str, value: Any) -> Any:
    """A setting with Python numbers and tuples in place of any arrays and lists."""
    if isinstance(value, np.ndarray | mx.array):
        try:
            value = value.tolist()
        except ValueError:
            raise ValueError(
                f"{op}: {name} must hold Python numbers inside mx.compile or mx.vmap, got an array"
            ) from None
    if isinstance(value, list | tuple):
        return tuple([on_host(op, name, item) for item in value])
    return value


def integer(op: str, name: str, value: Any, minimum: int = 1, maximum: int = 2**31 - 1) -> int:
    try:
        number = operator.index(value if type(value) is int else on_host(op, name, value))
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, got {value!r}") from None
    if not minimum <= number <= maximum:
        bound = f"at least {minimum}" if number < minimum else f"at most {maximum}"
        raise ValueError(f"{op}: {name} must be {bound}, got {number}")
    return number


def integers(op: str, name: str, value: Any, count: int, minimum: int = 1) -> tuple[int, ...]:
    """One integer for each of `count` axes. A single integer serves them all."""
    value = on_host(op, name, value)
    if not isinstance(value, tuple):
        return (integer(op, name, value, minimum),) * count
    if len(value) != count:
        raise ValueError(f"{op}: {name} must be one integer or {count}, got {value!r}")
    return tuple([integer(op, name, item, minimum) for item in value])


def number(op: str, name: str, value: Any) -> float:
    """A real number that is not NaN. One beyond the range of float32 becomes infinite."""
    if type(value) is not float:
        value = on_host(op, name, value)
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{op}: {name} must be a number, got {value!r}")
    result = float(value)
    if math.isnan(result):
        raise ValueError(f"{op}: {name} must be a number, got nan")
    return result if abs(result) <= _LARGEST else math.copysign(math.inf, result)


def positive(op: str, name: str, value: Any) -> float:
    """A number that is positive and finite in float32."""
    result = number(op, name, value)
    if not _SMALLEST <= result < math.inf:
        raise ValueError(f"{op}: {name} must be positive and finite, got {value!r}")
    return result


def non_negative(op: str, name: str, value: Any) -> float:
    result = number(op, name, value)
    if not 0 <= result < math.inf:
        raise ValueError(f"{op}: {name} must be finite and at least 0, got {value!r}")
    return result


def choice(op: str, name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{op}: {name} must be one of {', '.join(options)}; got {value!r}")
    return value


def _holds_mlx_array(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(
        isinstance(item, mx.array) or _holds_mlx_array(item) for item in value
    )
