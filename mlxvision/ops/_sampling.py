"""The launches and derivatives that grid_sample, ms_deform_attn and deform_conv2d share.

Each takes images, positions and, optionally, a factor for each position. All three arrays start
with the batch axis. metal_src/include/sampling_ops.h says where each op puts its samples.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mlx.core as mx

from .._runtime import (
    MAX_THREADS,
    Kernel,
    Launch,
    Shape,
    backend_name,
    ceil_div,
    custom_op,
    planned,
    vector_width,
    vmap_over_batch,
)
from ._sizes import evenly, floor2
from ._tap_lists import Sampled, plan_lists, suits_lists

_GATHER = Kernel("sample")
_SCATTER = Kernel("sample_backward")
_SLOPES = Kernel("sample_slopes")

GRID, ATTENTION, CONVOLUTION = range(3)  # as in metal_src/include/sampling_ops.h
TILE_TAPS, TILE_SAMPLES = 1024, 256  # as in metal_src/include/sampling.h
# Up to this many channels, one thread takes them all.
_FEW_CHANNELS = 4


class Work(NamedTuple):
    """In each image, each of `groups` runs of `channels` is sampled `rows` × `columns` times."""

    result: Shape
    groups: int
    channels: int
    rows: int
    columns: int
    # The width of a tile whose samples are likely to lie close together.
    compact: int


class Sampler(NamedTuple):
    """An op with its settings. `work` takes the sampler and the shapes of images and positions.

    A sample reads `side` pixels along each of `dims` axes.
    """

    name: str
    kind: int
    work: Callable[[Sampler, Shape, Shape], Work]
    settings: tuple[int, ...]
    dims: int = 2
    side: int = 2
    channels_first: bool = False

    def gather(self, images: mx.array, positions: mx.array, *factors: mx.array) -> mx.array:
        """The samples, with no derivatives. `differentiable` gives them."""
        launch = _plan_gather(self, images.shape, images.dtype, positions.shape, bool(factors))
        return launch(images, positions, *factors)[0]


@planned
def differentiable(sampler: Sampler) -> Callable[..., mx.array]:
    """`(images, positions, *factors)` to the samples."""

    def jvp(arrays: Sequence[mx.array], tangents: Sequence[mx.array | None]) -> mx.array:
        return differentiable(sampler)(_first_tangent(sampler, tangents), *arrays[1:])

    def vjp(arrays: Sequence[mx.array], cotangent: mx.array, _: Any) -> list[mx.array | None]:
        gradient = transposed(sampler, arrays[0].shape[1:], cotangent.dtype)(cotangent, *arrays[1:])
        return [gradient, *slopes(sampler, cotangent, *arrays)]

    def vmap(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> Any:
        # One launch an item costs less than a copy of the images for each.
        return vmap_over_batch(differentiable(sampler), arrays, mapped) if mapped[0] else None

    return custom_op(sampler.name, sampler.gather, vjp=vjp, jvp=jvp, vmap=vmap)


@planned
def transposed(sampler: Sampler, shape: Shape, dtype: mx.Dtype) -> Callable[..., mx.array]:
    """`(cotangent, positions, *factors)` to the gradient of images of `shape` each."""

    def scatter(cotangent: mx.array, positions: mx.array, *factors: mx.array) -> mx.array:
        whole = (len(positions), *shape)
        launch = _plan_scatter(sampler, whole, dtype, positions.shape, bool(factors))
        return launch(cotangent, positions, *factors)[0].astype(dtype)

    def jvp(arrays: Sequence[mx.array], tangents: Sequence[mx.array | None]) -> mx.array:
        return transposed(sampler, shape, dtype)(_first_tangent(sampler, tangents), *arrays[1:])

    def vjp(arrays: Sequence[mx.array], images: mx.array, _: Any) -> list[mx.array | None]:
        cotangent, *rest = arrays
        samples = differentiable(sampler)(images, *rest).astype(cotangent.dtype)
        return [samples, *slopes(sampler, cotangent, images, *rest)]

    def vmap(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> Any:
        return vmap_over_batch(transposed(sampler, shape, dtype), arrays, mapped)

    return custom_op(sampler.name, scatter, vjp=vjp, jvp=jvp, vmap=vmap)


def slopes(sampler: Sampler, cotangent: mx.array, *arrays: mx.array) -> list[mx.array]:
    """The gradients for the positions and any factors, which have no derivatives of their own."""
    if sampler.side == 1 or not cotangent.size:
        return [mx.zeros_like(array) for array in arrays[1:]]
    return _slopes(sampler)(cotangent, *arrays)


@planned
def _slopes(sampler: Sampler) -> Callable[..., list[mx.array]]:
    def run(cotangent: mx.array, images: mx.array, *rest: mx.array) -> list[mx.array]:
        launch = _plan_slopes(sampler, images.shape, *[x.shape for x in rest])
        return launch(cotangent, images, *rest)

    def vmap(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> Any:
        return vmap_over_batch(_slopes(sampler), arrays, mapped) if mapped[1] else None

    return custom_op(sampler.name, run, vmap=vmap)


def _first_tangent(sampler: Sampler, tangents: Sequence[mx.array | None]) -> mx.array | None:
    if any(tangent is not None for tangent in tangents[1:]):
        raise NotImplementedError(
            f"{sampler.name}: the forward-mode derivative is provided for the sampled array only"
        )
    return tangents[0]


class _Policy(NamedTuple):
    """How a kernel divides its work."""

    threads: int
    # Tiles shrink until there are this many.
    groups: int
    # Where threads run across samples, the kernel joins all the rows into one.
    flat: bool


# Small groups, in several waves, leave little of a GPU idle at their barrier and at the end.
_READING = _Policy(threads=128, groups=4096, flat=True)
# The larger and squarer a tile, the more of its taps share an atomic add.
_ADDING = _Policy(threads=MAX_THREADS, groups=512, flat=False)


def _tuned(policy: _Policy, sampler: Sampler, few: bool) -> _Policy:
    """A grid's samples cost a GPU little to place, so it gains from more and smaller tiles.

    Planes do not: each of their channels is read in runs as long as the tile. Nor do `few`
    channels, where a thread needs two samples to outweigh its setting up; nor does a CPU.
    """
    if sampler.kind != GRID:
        return policy
    if backend_name() == "CPU":
        return policy._replace(groups=32, flat=True)
    if few:
        return policy._replace(threads=TILE_SAMPLES // 2)
    if sampler.channels_first:
        return policy._replace(threads=MAX_THREADS, groups=min(policy.groups, 2048))
    return policy._replace(threads=MAX_THREADS, groups=16384 if policy.flat else 4096)


@planned
def _plan_gather(
    sampler: Sampler, shape: Shape, dtype: mx.Dtype, positions: Shape, weighted: bool
) -> Launch:
    work = sampler.work(sampler, shape, positions)
    if 0 in work.result:
        return lambda *_: [mx.zeros(work.result, dtype)]
    width = vector_width(work.channels, dtype)
    summed = work.columns if sampler.kind == ATTENTION else 1
    shares = _shares(_READING, sampler, work, width, 64, summed)
    launch = _GATHER.plan(outputs=[(work.result, dtype)], T=dtype, weighted=weighted, **shares)
    settings = _integers(sampler.settings)
    return lambda images, *rest: launch(images, rest[0], rest[-1], settings)


@planned
def _plan_scatter(
    sampler: Sampler, shape: Shape, dtype: mx.Dtype, positions: Shape, weighted: bool
) -> Launch:
    work = sampler.work(sampler, shape, positions)
    if 0 in work.result:
        return lambda *_: [mx.zeros(shape)]
    pixels, samples = math.prod(shape[1:]) // work.channels, work.groups * work.rows * work.columns
    sampled = Sampled(shape[0], pixels, samples, work.channels, sampler.side**sampler.dims)
    # Planes gain nothing from lists, and attention's coarse levels would spill most of their taps.
    if not sampler.channels_first and sampler.kind != ATTENTION and suits_lists(sampled, dtype):
        launch = plan_lists(sampled, shape, dtype, weighted=weighted, **_linking(sampler, work))
        sizes = *shape[:-1], work.groups
    else:
        launch, sizes = _plan_adding(sampler, work, shape, weighted), shape
    constants = _integers(sampler.settings), _integers(sizes)
    return lambda cotangent, *rest: launch(cotangent, rest[0], rest[-1], *constants)


def _linking(sampler: Sampler, work: Work) -> dict[str, Any]:
    """A tile is a run of samples, one for each thread. A grid's rows are joined into one."""
    flat = sampler.kind == GRID
    rows, columns = (1, work.rows * work.columns) if flat else (work.rows, work.columns)
    tile_columns = evenly(columns, MAX_THREADS)
    return {
        "groups": _groups(rows * ceil_div(columns, tile_columns), work),
        "threads": (tile_columns,),
        "KIND": sampler.kind,
        "DIMS": sampler.dims,
        "SIDE": sampler.side,
        "tile_columns": tile_columns,
    }


def _plan_adding(sampler: Sampler, work: Work, shape: Shape, weighted: bool) -> Launch:
    # Following a chain is worth 4 channels a thread, even if a pixel then has only 8 threads.
    widths = {lanes: vector_width(work.channels, mx.float32, lanes) for lanes in (32, 16, 8)}
    lanes = max(widths, key=lambda lanes: min(widths[lanes], 4))
    shares = _shares(_ADDING, sampler, work, widths[lanes], lanes)
    on_gpu = backend_name() != "CPU"
    interleaved = on_gpu and shares["V"] > 1 and not shares["ACROSS"]
    return _SCATTER.plan(
        outputs=[(shape, mx.float32)],
        APART=lanes if interleaved else 1,
        STAGED=on_gpu and shares["ACROSS"] and shares["V"] == work.channels,
        weighted=weighted,
        **shares,
    )


@planned
def _plan_slopes(
    sampler: Sampler, shape: Shape, positions: Shape, factors: Shape | None = None
) -> Launch:
    work = sampler.work(sampler, shape, positions)
    # A thread takes 8 channels in any dtype, and 4 of them read a cache line. With channels to
    # spare, each takes two turns or more, to outweigh its shuffles.
    width = vector_width(work.channels, mx.float16)
    packs = work.channels // width
    lanes = floor2(min(max(packs // 2, 4), packs, 8))
    shares = _shares(_READING, sampler, work, width, lanes)
    x, y = shares["threads"]
    shares["threads"] = (x, 1) if shares["ACROSS"] else (x, y + -y % (32 // x))
    outputs = [(positions, mx.float32), (factors or (1,), mx.float32)]
    launch = _SLOPES.plan(outputs=outputs, weighted=bool(factors), **shares)
    settings, count = _integers(sampler.settings), 2 if factors else 1
    return lambda given, images, *rest: launch(images, rest[0], rest[-1], settings, given)[:count]


def _shares(
    policy: _Policy, sampler: Sampler, work: Work, width: int, lanes: int, summed: int = 1
) -> dict[str, Any]:
    """Divides the work among groups and threads, for any of the three kernels.

    Where channels are last and many, up to `lanes` threads share a sample, at `width` channels
    each. A tile holds whole runs of `summed` samples.
    """
    planes, rows, columns = work.result[0] * work.groups, work.rows, work.columns
    few = work.channels <= _FEW_CHANNELS
    policy = _tuned(policy, sampler, few)
    across = sampler.kind == GRID and (few or sampler.channels_first)
    if across:
        width = work.channels if few else math.gcd(work.channels, _FEW_CHANNELS)
        rows, columns = (1, rows * columns) if policy.flat else (rows, columns)
    packs = work.channels // width
    lanes = min(lanes, packs)

    share = floor2(planes * rows * columns // policy.groups)
    least = max(policy.threads // packs, 64) if across else policy.threads // lanes * summed
    samples = min(max(share, least), TILE_TAPS // sampler.side**sampler.dims, TILE_SAMPLES)
    tile_columns = min(columns, samples, max(summed, work.compact, samples // rows))
    tile_rows = min(rows, samples // tile_columns)
    sums = tile_rows * tile_columns // summed
    if across:
        x = min(32 * ceil_div(sums, 32), policy.threads)
        threads = x, min(packs, policy.threads // x)
    else:
        threads = lanes, evenly(sums, policy.threads // lanes)
    tiles = ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns)
    return {
        "groups": _groups(tiles, work),
        "threads": threads,
        "V": width,
        "KIND": sampler.kind,
        "DIMS": sampler.dims,
        "SIDE": sampler.side,
        "CHANNELS_FIRST": sampler.channels_first,
        "ACROSS": across,
        "tile_rows": tile_rows,
        "tile_columns": tile_columns,
    }


def _groups(tiles: int, work: Work) -> Shape:
    planes = work.result[0] * work.groups
    layers = ceil_div(planes, 2**16 - 1)
    return tiles, ceil_div(planes, layers), layers


@functools.lru_cache(maxsize=256)
def _integers(values: tuple[int, ...]) -> mx.array:
    return mx.array(values, mx.int32)
