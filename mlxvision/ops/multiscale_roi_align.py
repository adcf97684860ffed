"""RoIAlign on a feature pyramid."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from .._runtime import Kernel, Launch, Shape, checked, planned
from ._arguments import (
    ArrayLike,
    as_features,
    image_shape,
    integer,
    integers,
    on_host,
    positive,
)
from ._rois import Bins, as_bins, as_rois
from ._sampled_rois import (
    ALIGNED,
    UNALIGNED,
    Sampling,
    as_sampling,
    plan_gather,
    pooling_op,
    scatter,
)
from ._sizes import filled

_OP = "multiscale_roi_align"
_GATHER = Kernel("multiscale_roi_align")
_MAPS = 5  # the kernel's inputs. A taller pyramid takes several launches.


def multiscale_roi_align(
    features: Sequence[ArrayLike],
    boxes: ArrayLike,
    output_size: int | Sequence[int],
    spatial_scales: Sequence[float],
    sampling_ratio: int = 2,
    aligned: bool = False,
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    channels_first: bool = False,
) -> mx.array:
    """`roi_align` of each box on the pyramid level that suits its size, as in FPN.

    A map of scale `2**-k` is level `k`. A box wants level
    `floor(canonical_level + log2(sqrt(area) / canonical_scale))`, and gets the highest level at or
    below that, or else the lowest. Among several maps, a box of negative area gives zeros.

    Args:
        features: a list of maps `(N, H, W, C)`, finest first, that differ only in H and W.
        boxes: as for `roi_align`, in the coordinates of the image.
        output_size: `(PH, PW)`, or one number for both.
        spatial_scales: for each map, its pixels for each unit of box coordinates.
        sampling_ratio: as for `roi_align`.
        aligned: as for `roi_align`.
        canonical_scale: the side of the smallest square box of level `canonical_level`.
        canonical_level: see `canonical_scale`.
        channels_first: take `(N, C, H, W)` maps and return `(K, C, PH, PW)`.

    Returns:
        `(K, PH, PW, C)`, in the order of `boxes` and the dtype of the maps.

    >>> pyramid = [mx.full((1, 512 // s, 512 // s, 1), float(s)) for s in (8, 16, 32)]
    >>> boxes = [[0, 0, 100, 100], [0, 0, 224, 224], [0, 0, 500, 500]]
    >>> multiscale_roi_align(pyramid, boxes, 1, [1 / 8, 1 / 16, 1 / 32]).flatten().tolist()
    [8.0, 16.0, 32.0]
    """
    maps, _ = _as_pyramid(features, bool(channels_first))
    settings = output_size, spatial_scales, sampling_ratio, aligned, canonical_scale
    op = _checked(len(maps), *settings, canonical_level, channels_first)
    return op(*maps, as_rois(_OP, boxes, len(maps[0])))


@checked
def _checked(
    count: int,
    size: Any,
    scales: Any,
    ratio: Any,
    aligned: bool,
    canonical_scale: Any,
    canonical_level: Any,
    channels_first: bool,
) -> Callable[..., mx.array]:
    bins = as_bins(_OP, size, channels_first)
    return _op(
        bins,
        as_sampling(bins, ALIGNED if aligned else UNALIGNED, ratio, 1.0),
        _as_scales(scales, count),
        positive(_OP, "canonical_scale", canonical_scale),
        integer(_OP, "canonical_level", canonical_level, -64, 64),
    )


def align_by_image_shapes(
    features: Any, boxes: Any, image_shapes: Any, *settings: Any, channels_first: bool
) -> mx.array:
    """`multiscale_roi_align` with inferred scales. `settings` are its other ones, in order."""
    maps, heights = _as_pyramid(features, bool(channels_first))
    op = _with_inferred_scales(heights, image_shapes, *settings, channels_first)
    return op(*maps, as_rois(_OP, boxes, len(maps[0])))


@checked
def _with_inferred_scales(
    heights: tuple[int, ...], image_shapes: Any, size: Any, *settings: Any
) -> Callable[..., mx.array]:
    """A map's scale is the power of two nearest to its height over that of the tallest image."""
    op = "MultiScaleRoIAlign"
    if image_shapes is None or not len(image_shapes):
        raise ValueError(
            f"{op}: without spatial_scales, image_shapes must hold each image's (height, width), "
            f"got {image_shapes!r}"
        )
    tallest = max([integers(op, "image_shapes", shape, 2)[0] for shape in image_shapes])
    scales = [2.0 ** round(math.log2(height / tallest)) for height in heights]
    return _checked(len(heights), size, scales, *settings)


def _as_pyramid(features: Any, channels_first: bool) -> tuple[Sequence[mx.array], tuple[int, ...]]:
    """The maps and their heights."""
    if not isinstance(features, (list, tuple)):
        raise TypeError(f"{_OP}: features must be a list of maps, got {type(features).__name__}")
    maps = [as_features(_OP, f"features[{i}]", x) for i, x in enumerate(features)]
    return maps, _heights(channels_first, *[(x.shape, x.dtype) for x in maps])


@functools.lru_cache(maxsize=256)
def _heights(channels_first: bool, *maps: tuple[Shape, mx.Dtype]) -> tuple[int, ...]:
    if not maps:
        raise ValueError(f"{_OP}: features must hold at least one map, got none")
    shapes, dtypes = zip(*maps, strict=True)
    sizes = [image_shape(_OP, f"features[{i}]", s, channels_first) for i, s in enumerate(shapes)]
    if len({(n, channels) for n, _, _, channels in sizes}) > 1:
        raise ValueError(f"{_OP}: features must all have the same N and C, got shapes {shapes}")
    if len(set(dtypes)) > 1:
        raise TypeError(f"{_OP}: features must all have the same dtype, got {dtypes}")
    return tuple([size[1] for size in sizes])


def _as_scales(value: Any, count: int) -> tuple[float, ...]:
    value = on_host(_OP, "spatial_scales", value)
    if not isinstance(value, tuple) or len(value) != count:
        raise ValueError(
            f"{_OP}: spatial_scales must have one number for each of the {count} maps, "
            f"got {value!r}"
        )
    return tuple([positive(_OP, "spatial_scales", item) for item in value])


@planned
def _op(
    bins: Bins,
    how: Sampling,
    scales: tuple[float, ...],
    canonical_scale: float,
    canonical_level: int,
) -> Callable[..., mx.array]:
    levels = [round(-math.log2(scale)) for scale in scales]
    if any(a >= b for a, b in itertools.pairwise(levels)):
        raise ValueError(
            f"{_OP}: each of spatial_scales must be about half the one before, or less, "
            f"got {list(scales)}"
        )
    starts = [_smallest_area(level, canonical_scale, canonical_level) for level in levels[1:]]
    areas = (0.0 if starts else -math.inf, *starts, math.inf)
    by_level = [(how._replace(scale=s), (areas[i], areas[i + 1])) for i, s in enumerate(scales)]

    by_launch = [
        _values(how, scales[i : i + _MAPS], areas[i : i + _MAPS + 1])
        for i in range(0, len(scales), _MAPS)
    ]

    @functools.lru_cache(maxsize=64)
    def plan(shape: Shape, dtype: mx.Dtype, count: int, stray: float) -> list[Launch]:
        n, _, _, channels = bins.image(shape)
        sizes = n, count, channels
        return [plan_gather(_GATHER, bins, sizes, dtype, stray, **values) for values in by_launch]

    def gather(stray: float, maps: list[mx.array], rois: mx.array) -> mx.array:
        parts = []
        for launch in plan(maps[0].shape, maps[0].dtype, len(rois), stray):
            parts += launch(*filled(maps[:_MAPS], _MAPS), rois)
            maps = maps[_MAPS:]
        return functools.reduce(mx.add, parts)

    def transpose(cotangent: mx.array, shapes: Sequence[Shape], rois: mx.array) -> list[mx.array]:
        pairs = zip(by_level, shapes, strict=True)
        return [scatter(bins, at, cotangent, shape, rois, span) for (at, span), shape in pairs]

    return pooling_op(bins, gather, transpose, len(scales))


def _smallest_area(level: int, canonical_scale: float, canonical_level: int) -> float:
    """The first float32 area that reaches `level` by torchvision's float32 formula.

    Kernels compare with this, since each back end rounds a logarithm in its own way.
    """
    f32 = np.float32
    side = canonical_scale * 2.0 ** (level - canonical_level)
    with np.errstate(all="ignore"):
        areas = (side * side * (1 + np.arange(-512, 512) * 2.0**-25)).astype(f32)
        wanted = f32(canonical_level) + np.log2(np.sqrt(areas) / f32(canonical_scale)) + f32(1e-6)
    return float(areas[np.argmax(wanted >= level)])


def _values(how: Sampling, scales: Sequence[float], areas: Sequence[float]) -> dict[str, Any]:
    """The kernel's values that do not depend on shapes."""
    values: dict[str, Any] = {"LEVELS": len(scales), **how._asdict()}
    values |= {f"scale{i}": scale for i, scale in enumerate(filled(scales, _MAPS))}
    values |= {f"area{i}": area for i, area in enumerate(filled(areas, _MAPS + 1))}
    return values
