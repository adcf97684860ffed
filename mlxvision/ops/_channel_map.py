"""One pass that reorders and rescales channels: the launch behind `normalize` and its inverse."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import mlx.core as mx

from .._runtime import MAX_THREADS, Kernel, Launch, ceil_div, vector_width
from ._arguments import check_item_size
from ._layers import PACK, ZERO, threads_for

_PIXELS = Kernel("map_pixels")
_PLANES = Kernel("map_planes")

# The modes of channel_map.h.
NORMALIZE, NORMALIZE_WITH_NOISE, DENORMALIZE = range(3)
# Elements for a threadgroup: each thread gets enough to repay looking up its channels.
GROUP_ELEMENTS = 2**14

type Links = tuple[tuple[int, int], ...]


class ChannelMap(NamedTuple):
    """`links` has, for each channel of the result, its source (−1: none) and its statistic."""

    op: str
    mode: int
    links: Links
    dtype: mx.Dtype
    channels_first: bool


def mapper(spec: ChannelMap) -> Callable[..., mx.array]:
    """The map as a function of `(input, mean, std, noise)`, for the current back end.

    Modes ignore the arrays that they do not use.
    """
    links = mx.array(spec.links, mx.int32)
    plan = functools.lru_cache(maxsize=32)(functools.partial(_plan, spec))

    def call(
        x: mx.array, mean: mx.array = ZERO, std: mx.array = ZERO, noise: mx.array = ZERO
    ) -> mx.array:
        return plan(x.shape)(x, links, mean, std, noise)[0]

    return call


def _plan(spec: ChannelMap, shape: tuple[int, ...]) -> Launch:
    n, channels = shape[0], len(spec.links)
    size = shape[2:] if spec.channels_first else shape[1:3]
    result = (n, channels, *size) if spec.channels_first else (n, *size, channels)
    check_item_size(spec.op, "the result", result)
    if not n:
        return lambda *_: [mx.zeros(result, spec.dtype)]

    pixels = size[0] * size[1]
    common = {"T": spec.dtype, "V": vector_width(PACK, mx.float32), "MODE": spec.mode}
    if spec.channels_first:
        return _PLANES.plan(
            outputs=[(result, spec.dtype)],
            groups=(n * channels, min(ceil_div(pixels, GROUP_ELEMENTS), 2**15)),
            threads=(threads_for(pixels),),
            **common,
        )
    # Whole packs of pixels keep every group's packs aligned.
    per_group = PACK * ceil_div(GROUP_ELEMENTS, PACK * max(channels, shape[3]))
    return _PIXELS.plan(
        outputs=[(result, spec.dtype)],
        groups=(ceil_div(n * pixels, per_group),),
        threads=(MAX_THREADS,),
        per_group=per_group,
        in_order=[source for source, _ in spec.links] == list(range(shape[3])),
        **common,
    )
