"""Deformable convolution: a kernel samples the columns, and MLX multiplies them by the weights."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mlx.core as mx

from .._runtime import Shape, custom_op, planned, vmap_over_batch
from ._arguments import ArrayLike, as_features, as_float32, check_item_size, image_shape, integers
from ._sampling import CONVOLUTION, Sampler, Work, differentiable, slopes, transposed

_OP = "deform_conv2d"
# Columns are made in pieces of at most this size. It holds a detector's usual largest layer, two
# 100×152 maps of 256 channels, whose backward pass would need one more matrix product in pieces.
COLUMN_BYTES = 320 * 2**20


def deform_conv2d(
    input: ArrayLike,
    offset: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    mask: ArrayLike | None = None,
    *,
    channels_first: bool = False,
) -> mx.array:
    """A convolution whose taps are moved by `offset` (v1) and also scaled by `mask` (v2).

    All five arrays get gradients. `(H', W')` is the size that a plain convolution would give.

    Args:
        input: `(N, H, W, C)`, in float32, float16 or bfloat16.
        offset: `(N, H', W', G·kh·kw·2)` in pixels, used as float32: `(dy, dx)` for each tap of each
            of G equal runs of input channels. A tap whose offset is not finite reads 0.
        weight: `(O, kh, kw, C/groups)`, used in the dtype of `input`.
        bias: `(O,)`, used in the dtype of `input`.
        stride, padding, dilation: one number, or one for y and one for x.
        mask: `(N, H', W', G·kh·kw)`, used as float32.
        channels_first: `input`, `offset`, `mask`, `weight` and the result have their channels as
            their second axis.

    Returns:
        `(N, H', W', O)`, in the dtype of `input`.

    >>> row = mx.array([0.0, 10, 20]).reshape(1, 1, 3, 1)
    >>> half_right = mx.broadcast_to(mx.array([0, 0.5]), (1, 1, 3, 2))
    >>> deform_conv2d(row, half_right, mx.ones((1, 1, 1, 1))).flatten().tolist()
    [5.0, 15.0, 10.0]
    """
    images = as_features(_OP, "input", input)
    arrays = [as_features(_OP, "weight", weight), images, as_float32(_OP, "offset", offset)]
    if mask is not None:
        arrays.append(as_float32(_OP, "mask", mask))
    window = _checked_window(
        integers(_OP, "stride", stride, 2),
        integers(_OP, "padding", padding, 2, minimum=0),
        integers(_OP, "dilation", dilation, 2),
        bool(channels_first),
        *[array.shape for array in arrays],
    )
    arrays[0] = arrays[0].astype(images.dtype)
    if channels_first:
        arrays = [mx.moveaxis(array, 1, 3) for array in arrays]
    result = _convolution(window)(*arrays)
    if bias is not None:
        shifts = as_features(_OP, "bias", bias)
        if shifts.shape != result.shape[3:]:
            raise ValueError(f"{_OP}: bias must have shape {result.shape[3:]}, got {shifts.shape}")
        result = result + shifts.astype(images.dtype)
    return mx.moveaxis(result, 3, 1) if channels_first else result


class _Window(NamedTuple):
    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    def sampler(self, top: int) -> Sampler:
        """For the rows of the result from `top` on."""
        padding = self.padding[0] - top * self.stride[0], self.padding[1]
        return Sampler(
            _OP, CONVOLUTION, _work, (*self.size, *self.stride, *padding, *self.dilation)
        )


@planned
def _checked_window(
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    channels_first: bool,
    weight: Shape,
    input: Shape,
    offset: Shape,
    mask: Shape | None = None,
) -> _Window:
    def shown(*shape: Any) -> str:
        axes = (shape[0], shape[3], *shape[1:3]) if channels_first else shape
        return f"({', '.join(map(str, axes))})"

    def last(shape: Shape) -> Shape:
        return shape[:1] + shape[2:] + shape[1:2] if channels_first else shape

    n, *sides, channels = image_shape(_OP, "input", input, channels_first)
    if len(weight) != 4 or 0 in weight:
        expected = shown("O", "kh", "kw", "C/groups")
        raise ValueError(f"{_OP}: weight must have shape {expected}, all above 0, got {weight}")
    outputs, *size, per_group = last(weight)
    if channels % per_group or outputs % (channels // per_group):
        raise ValueError(
            f"{_OP}: weight must have shape {shown('O', 'kh', 'kw', f'{channels}/groups')} "
            f"with groups that divide {channels} and O, got {weight}"
        )
    padded = [side + 2 * pad for side, pad in zip(sides, padding, strict=True)]
    reach = [step * (side - 1) + 1 for side, step in zip(size, dilation, strict=True)]
    if not all(reach[a] <= padded[a] < 2**31 for a in range(2)):
        raise ValueError(
            f"{_OP}: the padded input must be at least the size of the dilated kernel, "
            f"{tuple(reach)}, and below 2**31 a side, got {tuple(padded)}"
        )
    result = [(padded[a] - reach[a]) // stride[a] + 1 for a in range(2)]
    area = size[0] * size[1]
    groups, extra = divmod(last(offset)[-1], 2 * area) if offset else (0, 0)
    if last(offset)[:-1] != (n, *result) or extra or not groups or channels % groups:
        raise ValueError(
            f"{_OP}: offset must have shape {shown(n, *result, f'G·{2 * area}')} "
            f"with G offset groups that divide the {channels} channels, got {offset}"
        )
    if mask is not None and last(mask) != (n, *result, groups * area):
        raise ValueError(
            f"{_OP}: mask must have shape {shown(n, *result, groups * area)}, got {mask}"
        )
    check_item_size(_OP, "offset", offset)
    check_item_size(_OP, "the result", (n, *result, outputs))
    check_item_size(_OP, "the rows of samples", (result[0], result[1], area, channels))
    return _Window(tuple(size), stride, padding, dilation)


def _work(sampler: Sampler, shape: Shape, offset: Shape) -> Work:
    n, rows, columns, coordinates = offset
    area = sampler.settings[0] * sampler.settings[1]
    groups = coordinates // (2 * area)
    result = (n, rows, columns, area, shape[3])
    # A tile five pixels wide is about square for a 3×3 kernel.
    return Work(result, groups, shape[3] // groups, rows, columns * area, 5 * area)


@planned
def _convolution(window: _Window) -> Callable[..., mx.array]:
    """`(weight, images, offsets, *mask)` to the result. The backward pass samples again."""
    whole = window.sampler(0)

    def forward(weight: mx.array, *arrays: mx.array) -> mx.array:
        results: list[mx.array] = []
        for sampler, (images, *rest) in _pieces(window, whole, *arrays):
            results.append(_multiply(sampler.gather(_after(images, results), *rest), weight))
        return _joined(results, (*arrays[1].shape[:3], len(weight)))

    def vjp(arrays: Sequence[mx.array], cotangent: mx.array, _: Any) -> list[mx.array]:
        weight, images, *rest = arrays
        pieces = _pieces(window, whole, images, *rest, cotangent)
        dtype = images.dtype if pieces[-1][0] == whole else mx.float32
        for_weight: list[mx.array] = []
        for_images: list[mx.array] = []
        for_rest: list[list[mx.array]] = [[] for _ in rest]
        # Each gradient is a chain of its own, so that an unwanted one is never computed.
        for sampler, (x, *where, given) in pieces:
            columns = differentiable(sampler)(_after(x, for_weight), *where)
            for_weight.append(_weight_gradient(columns, given, weight))
            spread = _spread(_after(given, for_images), weight, columns.shape)
            # Each band of an image adds to the gradient of all of that image.
            part = transposed(sampler, x.shape[1:], dtype)(spread, *where)
            for_images.append(part if sampler == whole else for_images.pop() + part)
            if for_rest[0]:
                spread = _spread(_after(given, for_rest[0]), weight, columns.shape)
            for parts, part in zip(for_rest, slopes(sampler, spread, x, *where), strict=True):
                parts.append(part)
        return [
            _total(for_weight).astype(weight.dtype),
            _joined(for_images, images.shape).astype(images.dtype),
            *[_joined(parts, x.shape) for parts, x in zip(for_rest, rest, strict=True)],
        ]

    def vmap(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> Any:
        if mapped[0] or not mapped[1]:
            return None
        weight, *rest = arrays
        return vmap_over_batch(lambda *rest: _convolution(window)(weight, *rest), rest, mapped[1:])

    return custom_op(_OP, forward, vjp=vjp, vmap=vmap)


def _pieces(
    window: _Window, whole: Sampler, images: mx.array, *arrays: mx.array
) -> list[tuple[Sampler, Sequence[mx.array]]]:
    """Parts of `images`, and of `arrays` of the result's size, whose columns fit in the buffer.

    A part is some whole images or, if even one is too large, a band of rows of one.
    """
    n, height, width, _ = arrays[0].shape
    row_bytes = width * window.size[0] * window.size[1] * images.shape[3] * images.itemsize
    rows = max(COLUMN_BYTES // row_bytes, 1)
    if n * height <= rows:
        return [(whole, (images, *arrays))]
    count = max(rows // height, 1)
    return [
        (
            window.sampler(top),
            (images[i : i + count], *[x[i : i + count, top : top + rows] for x in arrays]),
        )
        for i, top in itertools.product(range(0, n, count), range(0, height, rows))
    ]


def _after(array: mx.array, earlier: list[mx.array]) -> mx.array:
    """`array`, once the last of `earlier` is computed. MLX would start on all pieces at once."""
    return _WAIT(array, earlier[-1]) if earlier else array


def _wait_mapped(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> mx.array:
    array = _WAIT(*arrays)
    return array if mapped[0] else mx.broadcast_to(array, (len(arrays[1]), *array.shape))


_WAIT: Callable[..., mx.array] = custom_op(
    _OP, mx.depends, vjp=lambda _, cotangent, __: [cotangent, None], vmap=_wait_mapped
)


def _joined(parts: list[mx.array], shape: Shape) -> mx.array:
    whole = mx.concatenate([part.flatten() for part in parts]) if len(parts) > 1 else parts[0]
    return whole.reshape(shape)


def _total(parts: list[mx.array]) -> mx.array:
    return sum([part.astype(mx.float32) for part in parts[1:]], parts[0])


def _by_group(columns: mx.array, weight: mx.array) -> mx.array:
    """(n, h, w, taps, C) columns as (groups, pixels, taps·C/groups)."""
    n, height, width, taps, channels = columns.shape
    pixels, per_group = n * height * width, weight.shape[3]
    if per_group == channels:
        return columns.reshape(1, pixels, taps * channels)
    grouped = mx.moveaxis(columns.reshape(pixels, taps, channels // per_group, per_group), 2, 0)
    return mx.flatten(grouped, 2)


def _outputs_by_group(given: mx.array, groups: int) -> mx.array:
    """An (n, h, w, O) cotangent as (groups, pixels, O/groups)."""
    outputs = given.shape[3]
    return given.reshape(given.size // outputs, groups, outputs // groups).swapaxes(0, 1)


def _matrices(weight: mx.array, channels: int) -> mx.array:
    """The weights as (groups, O/groups, taps·C/groups)."""
    groups = channels // weight.shape[3]
    return weight.reshape(groups, len(weight) // groups, -1)


def _multiply(columns: mx.array, weight: mx.array) -> mx.array:
    matrices = _matrices(weight, columns.shape[4])
    return (_by_group(columns, weight) @ matrices.swapaxes(1, 2)).swapaxes(0, 1)


def _weight_gradient(columns: mx.array, given: mx.array, weight: mx.array) -> mx.array:
    grouped = _by_group(columns, weight)
    return (_outputs_by_group(given, len(grouped)).swapaxes(1, 2) @ grouped).reshape(weight.shape)


def _spread(given: mx.array, weight: mx.array, shape: Shape) -> mx.array:
    """The cotangent of columns of `shape`."""
    matrices = _matrices(weight, shape[4])
    grouped = _outputs_by_group(given, len(matrices)) @ matrices
    return mx.moveaxis(mx.unflatten(grouped, 2, (shape[3], weight.shape[3])), 0, 2).reshape(shape)
