"""What every RoI op shares: its arguments, and how a launch divides the work."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mlx.core as mx

from .._runtime import (
    MAX_THREADS,
    Kernel,
    Launch,
    Shape,
    backend_name,
    broadcast_mapped,
    ceil_div,
    custom_op,
    merge_batch,
    planned,
    vector_width,
)
from ._arguments import as_features, as_float32, check_item_size, image_shape, integers
from ._sizes import evenly, filled

_JOIN = Kernel("join_boxes")
_JOINED_IMAGES = 4  # the kernel's inputs

TILE_BINS = 16  # as in metal_src/include/roi.h
# Enough threadgroups to keep a large GPU, or a CPU's cores, evenly busy. With fewer, RoIs are split
# into smaller tiles. Reading many bins takes a group so long that more of them end sooner.
_ENOUGH_GROUPS, _ENOUGH_CPU_GROUPS = 512, 64
_MANY_BINS, _ENOUGH_LONG_GROUPS = 100, 2048
# A SIMD group takes one bin or pixel, so that its threads run the same number of taps.
_LANES = 32
# The width of a slab. Wider ones spill from the cache; narrower ones repeat the geometry too often.
_GATHER_BYTES = 512
# The same in channels, by V: one pack for each thread of a GPU, or for the one thread of a CPU.
_SCATTER_SLABS = {8: 8 * _LANES, 64: 64}
# Patches pay from two SIMD groups' worth of channels, until searching the RoIs for each patch takes
# longer than the atomic adds that it saves.
_PATCH_MIN_CHANNELS, _PATCH_MAX_PIXELS = 64, 2**18


class Bins(NamedTuple):
    """The op, for error messages, and the (PH, PW) bins that it makes of each box."""

    op: str
    size: Shape
    channels_first: bool

    def image(self, shape: Shape) -> tuple[int, int, int, int]:
        return image_shape(self.op, "input", shape, self.channels_first)

    def result(self, count: int, channels: int) -> Shape:
        item = (channels, *self.size) if self.channels_first else (*self.size, channels)
        check_item_size(self.op, "the result", (count, *item))
        return (count, *item)


def as_bins(op: str, output_size: Any, channels_first: bool) -> Bins:
    return Bins(op, integers(op, "output_size", output_size, 2), bool(channels_first))


def on_boxes(bins: Bins, op: Callable[..., mx.array]) -> Callable[[Any, Any], mx.array]:
    """`op(features, rois)` as a function of the input and the boxes that users pass.

    Its launches check the shape of the features, unless the boxes need the batch size first.
    """

    def call(input: Any, boxes: Any) -> mx.array:
        features = as_features(bins.op, "input", input)
        if _is_table(boxes):
            return op(features, boxes)
        return op(features, as_rois(bins.op, boxes, bins.image(features.shape)[0]))

    return call


def as_rois(op: str, boxes: Any, batch_size: int) -> mx.array:
    """Boxes in any accepted form as float32 (K, 5) rows."""
    if isinstance(boxes, (list, tuple)) and _is_per_image(boxes):
        if len(boxes) != batch_size:
            raise ValueError(
                f"{op}: a list of boxes must have one item for each of the {batch_size} images, "
                f"got {len(boxes)}"
            )
        items = [_rows(op, f"boxes[{i}]", item, (4,), "(L, 4)") for i, item in enumerate(boxes)]
    else:
        expected = "(K, 5), or (K, 4) for a batch of one image"
        rois = _rows(op, "boxes", boxes, (5, 4) if batch_size == 1 else (5,), expected)
        if rois.shape[1] == 5:
            return rois
        items = [rois]
    joined: mx.array = _joined(*items)
    return joined


def merge_rois(batch_size: int, rois: mx.array) -> list[mx.array]:
    """For `vmap`: (B, K, 5) RoIs, each set on its own batch, as RoIs on the B batches joined."""
    index = rois[..., :1]
    known = (index >= 0) & (index < batch_size) & (index == mx.floor(index))
    first = mx.arange(rois.shape[0]).reshape(-1, 1, 1) * batch_size
    index = mx.where(known, index + first, mx.where(index == -1, index, mx.nan))
    return [merge_batch(mx.concatenate([index, rois[..., 1:]], axis=-1))]


def without_images(rois: mx.array, stray: float, shape: Shape, dtype: mx.Dtype) -> mx.array:
    """The result when there is no image or no RoI: 0 for padding, and `stray` for the rest."""
    values = mx.where(rois[:, 0] == -1, 0.0, stray).astype(dtype)
    return mx.broadcast_to(values.reshape(shape[0], 1, 1, 1), shape)


def gather_tiles(
    bins: Bins, count: int, channels: int, dtype: mx.Dtype, sums: bool, run: int | None
) -> dict[str, Any]:
    """Arguments of `Kernel.plan` for `mv::Tile` and `mv::Lanes`, where threads read V channels.

    `sums` is for kernels that average, which are slower on a CPU with a wide pack of an odd size.
    The others spend longer on finding a pixel, so they take 8 channels of any dtype on a GPU.
    A thread takes `run` rows of bins at a time or, for `None`, its whole share of a column.
    """
    many, like = math.prod(bins.size) >= _MANY_BINS, dtype if sums else mx.float16
    width = _vector_width(bins, channels, like, 1, 4 if sums else 32, many)
    if width == 1 and channels % 3 == 0:  # such as the 21 classes of Pascal VOC
        width = 3
    enough = _ENOUGH_LONG_GROUPS if many else _ENOUGH_GROUPS
    return _tiles(bins, count, channels, width, _GATHER_BYTES // dtype.size, enough, run=run)


def scatter_tiles(
    bins: Bins,
    count: int,
    channels: int,
    pixels: int | None = None,
    slab: int | None = None,
    run: int = 1,
    width: int | None = None,
) -> dict[str, Any]:
    """The same where threads add V interleaved channels, to `pixels` or else to a tile's bins.

    Of those, a thread takes `run` rows at a time. `width` sets V.
    """
    width = width or _vector_width(bins, channels, mx.float32, _LANES, 32, busy=True)
    slab = slab or _SCATTER_SLABS.get(width, 128)
    return _tiles(bins, count, channels, width, slab, _ENOUGH_GROUPS, pixels, run)


def suits_patches(bins: Bins, pixels: int, channels: int) -> bool:
    """Whether a gradient may be summed over RoIs in patches of pixels (`mv::Patch`)."""
    return (
        backend_name() != "CPU"  # where an atomic add is a plain one
        and not bins.channels_first
        and max(bins.size) <= TILE_BINS
        and _PATCH_MIN_CHANNELS <= channels < 2**16
        and pixels <= _PATCH_MAX_PIXELS
    )


def _vector_width(
    bins: Bins, channels: int, dtype: mx.Dtype, interleaved: int, widest: int, busy: bool
) -> int:
    """V. Where no large power of two divides the channels, a CPU takes any divisor to `widest`.

    So does a GPU with channels first, if bins or pixels alone keep a group's threads `busy`.
    """
    if bins.channels_first:  # each channel is a read of its own, so few at once are enough
        width, widest = math.gcd(channels, 8), 8
    else:
        width = vector_width(channels, dtype, interleaved)
    if width < 16 and (backend_name() == "CPU" or (busy and bins.channels_first)):
        return max(width, *(v for v in range(1, widest + 1) if channels % v == 0))
    return width


def _tiles(
    bins: Bins,
    count: int,
    channels: int,
    width: int,
    slab: int,
    enough: int,
    pixels: int | None = None,
    run: int | None = 1,
) -> dict[str, Any]:
    slab -= slab % width
    slab *= ceil_div(channels, slab * (2**16 - 1))
    slabs = ceil_div(channels, slab)
    on_cpu = backend_name() == "CPU"
    enough = _ENOUGH_CPU_GROUPS if on_cpu else enough
    groups, sides = count, []
    for size in bins.size:
        parts = min(size, max(ceil_div(size, TILE_BINS), enough // (groups * slabs)))
        sides.append(ceil_div(size, parts))
        groups *= ceil_div(size, sides[-1])

    lanes = min(min(channels, slab) // width, _LANES)
    if run is None:
        most = 1 if on_cpu else MAX_THREADS if bins.channels_first else MAX_THREADS // lanes
        run = ceil_div(sides[0], max(most // sides[1], 1))
    pixels = pixels or ceil_div(sides[0], run) * sides[1]
    if bins.channels_first:
        threads = min(pixels, MAX_THREADS), min(lanes, MAX_THREADS // min(pixels, MAX_THREADS))
    else:
        threads = lanes, evenly(pixels, MAX_THREADS // lanes)
    return {
        "groups": (groups, slabs),
        "threads": threads,
        "V": width,
        "CHANNELS_FIRST": bins.channels_first,
        "PH": bins.size[0],
        "PW": bins.size[1],
        "tile_rows": sides[0],
        "tile_columns": sides[1],
        "slab": slab,
        "run": run,
    }


def _is_table(boxes: Any) -> bool:
    return type(boxes) is mx.array and boxes.dtype == mx.float32 and boxes.shape[1:] == (5,)


def _is_per_image(boxes: list[Any] | tuple[Any, ...]) -> bool:
    """Whether the items are sets of boxes, as opposed to rows of numbers."""
    for item in boxes:
        if isinstance(item, (list, tuple)):
            if not item or isinstance(item[0], list | tuple) or getattr(item[0], "ndim", 0) > 0:
                return True
        elif getattr(item, "ndim", 0) > 1 or getattr(item, "shape", None) == (0,):
            return True
    return False


def _rows(op: str, name: str, value: Any, widths: tuple[int, ...], expected: str) -> mx.array:
    array = as_float32(op, name, value)
    shape = array.shape
    if shape in ((0,), (0, 4)):
        return mx.zeros((0, widths[0]))
    if len(shape) != 2 or shape[1] not in widths:
        raise ValueError(f"{op}: {name} must have shape {expected}, got {shape}")
    return array


def _join(*items: mx.array) -> mx.array:
    """Each image's (L, 4) boxes as RoIs. MLX would take a launch an image, and two more."""
    parts = [launch(*pick(items))[0] for launch, pick in _plan_join(*map(len, items))]
    return parts[0] if len(parts) == 1 else mx.concatenate(parts or [mx.zeros((0, 5))])


def _join_mapped(items: Sequence[mx.array], mapped: Sequence[bool]) -> mx.array:
    widths, numbered = [(0, 0), (0, 0), (1, 0)], enumerate(broadcast_mapped(items, mapped))
    return mx.concatenate([mx.pad(x, widths, constant_values=i) for i, x in numbered], axis=1)


_joined = custom_op("boxes", _join, vmap=_join_mapped, variables=0)


@planned
def _plan_join(*lengths: int) -> Sequence[tuple[Launch, Callable[..., Any]]]:
    """Launches, each with a function that picks its inputs from the boxes of all images."""
    images, launches = [i for i, length in enumerate(lengths) if length], []
    for first in range(0, len(images), _JOINED_IMAGES):
        some = images[first : first + _JOINED_IMAGES]
        inputs = filled(some, _JOINED_IMAGES)
        launch = _JOIN.plan(
            outputs=[((sum(lengths[some[0] : some[-1] + 1]), 5), mx.float32)],
            groups=(len(some),),
            threads=(MAX_THREADS,),
            **dict(zip(("image0", "image1", "image2", "image3"), inputs, strict=True)),
        )
        launches.append((launch, operator.itemgetter(*inputs)))
    return launches
