import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import torchvision
from torch.nn import functional

import mlxvision as mv
from mlxvision._runtime import Shape

from .. import scenes
from ..case import Case, Input, features


def workloads() -> Iterator[Case]:
    maps, photos = (8, 256, 256, 64), (8, 512, 512, 3)
    yield _grid_case(maps, required=(1, 1.5), goal=(math.inf, 2.5))
    yield _grid_case(maps, dtype="float16", gpu_only=True)  # PyTorch 2.16 crashes on the CPU
    yield _grid_case(maps, zoom=5)
    yield _grid_case(maps, padding="border", zoom=1 / 3)
    yield _grid_case(photos)
    yield _grid_case((4, 256, 256, 32), channels_first=True)
    yield _conv_case((2, 100, 152, 256), 256, required=(1.2, 2), goal=(2, 4))
    yield _attention_case(2, (100, 152), 4, None, 8, 32, 4, required=(4, 3), goal=(8, 6))


def unseen(rng: np.random.Generator) -> Iterator[Case]:
    def size(low: int, high: int, dims: int = 2) -> Shape:
        return tuple(scenes.log_uniform(rng, low, high) for _ in range(dims))

    def pick(*options: Any) -> Any:
        return options[rng.integers(len(options))]

    padding = pick("zeros", "border", "reflection")
    shape = (pick(1, 3, 8), *size(30, 900), pick(1, 3, 21))
    yield _grid_case(shape, pick("nearest", "bilinear", "bicubic"), padding)
    yield _grid_case((pick(1, 2), *size(16, 96, 3), pick(1, 4, 24)), "bilinear", padding)
    yield _grid_case((pick(1, 4), *size(30, 400), pick(3, 5, 96)), channels_first=True)
    yield _attention_case(pick(1, 4), size(20, 120), 3, pick(100, 300, 900), 8, pick(16, 32), 4)
    shape = (pick(1, 3), *size(12, 120), pick(24, 64, 200))
    yield _conv_case(shape, pick(32, 100), pick(1, 4), pick(1, 2), pick(False, True))

    case = _grid_case((1, *size(200, 500), 32))

    def shrinking(function: Any) -> Any:
        cuts = itertools.cycle(range(1, 100))
        return lambda x, grid: function(x, grid[:, : -next(cuts)])

    yield Case(
        f"{case.name}, fewer rows each call",
        [dataclasses.replace(spec, grad=False) for spec in case.inputs],
        shrinking(case.ours),
        shrinking(case.torch),
        varies=True,
    )


def attention_in_torch(
    value: torch.Tensor, shapes: Sequence[Shape], locations: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Deformable attention as PyTorch users run it, with one `grid_sample` for each level."""
    n, _, heads, _ = value.shape
    maps = torch.split(value.permute(0, 2, 3, 1).flatten(0, 1), [h * w for h, w in shapes], -1)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    samples = [
        functional.grid_sample(level.reshape(n * heads, -1, *shape), grid, align_corners=False)
        for level, shape, grid in zip(maps, shapes, grids, strict=True)
    ]
    shares = weights.transpose(1, 2).flatten(0, 1).flatten(2)[:, None]
    summed = (torch.cat(samples, -1) * shares).sum(-1)
    return summed.reshape(n, heads * summed.shape[1], -1).transpose(1, 2).contiguous()


def _off_the_kinks(pixels: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """At a whole or half pixel, the last bit of a coordinate decides a gradient or a neighbour."""
    whole = np.floor(2 * pixels)
    result: npt.NDArray[Any] = (whole + np.clip(2 * pixels - whole, 0.01, 0.99)) / 2
    return result


def _grid_case(
    shape: Shape,
    mode: str = "bilinear",
    padding: str = "zeros",
    channels_first: bool = False,
    dtype: str = "float32",
    zoom: float = 1,
    **targets: Any,
) -> Case:
    """A rotation by 5 degrees. Zooming in, or out beyond a border, crowds samples on few pixels."""
    extent = np.array(shape[-2:0:-1])
    pixels = np.moveaxis(np.indices(shape[1:-1])[::-1], 0, -1) - (extent - 1) / 2
    turned = (pixels[..., 0] + 1j * pixels[..., 1]) * np.exp(1j * np.radians(5))
    pixels[..., 0], pixels[..., 1] = turned.real, turned.imag
    grid = (2 * _off_the_kinks(pixels / zoom) / extent).astype(np.float32)
    notes = [mode, padding] + [f"zoom {zoom:.2g}"] * (zoom != 1)
    notes += [dtype] * (dtype != "float32") + ["NCHW"] * channels_first
    peer = partial(functional.grid_sample, mode=mode, padding_mode=padding, align_corners=False)
    return Case(
        f"grid_sample {shape} {' '.join(notes)}",
        [features(shape, dtype), Input(np.broadcast_to(grid, (shape[0], *grid.shape)), grad=True)],
        lambda x, grid: mv.grid_sample(x, grid, mode, padding, channels_first=channels_first),
        peer if dtype == "float32" else lambda x, grid: peer(x, grid.to(x.dtype)),
        check=lambda x, grid: peer(x.float(), grid),
        channels_first=channels_first,
        tolerance=1e-3 if dtype == "float32" else 2e-3,
        **targets,
    )


def _attention_case(
    n: int,
    size: Shape,
    levels: int,
    queries: int | None,
    heads: int,
    channels: int,
    points: int,
    **targets: Any,
) -> Case:
    """Points lie about 2 pixels from their query: a random place or, without `queries`, a pixel."""
    rng = np.random.default_rng(0)
    shapes = [tuple(math.ceil(side / 2**level) for side in size) for level in range(levels)]
    centres = np.concatenate([(np.indices(s).reshape(2, -1).T + 0.5) / s for s in shapes])[:, ::-1]
    anchors = (rng.random((queries, 2)) if queries else centres).astype(np.float32)
    extents = np.array(shapes, np.float32)[:, None, ::-1]
    each = (len(anchors), heads, levels, points)
    pixels = anchors[:, None, None, None] * extents + 2 * rng.standard_normal(
        (*each, 2), np.float32
    )
    locations = np.broadcast_to(_off_the_kinks(pixels) / extents, (n, *each, 2))
    value = (n, len(centres), heads, channels)
    return Case(
        f"ms_deform_attn {value} {len(anchors)} queries {levels}x{points} points",
        [Input(value, grad=True), Input(locations, grad=True), Input((n, *each), grad=True)],
        lambda value, *rest: mv.ms_deform_attn(value, shapes, *rest),
        lambda value, *rest: attention_in_torch(value, shapes, *rest),
        image_result=False,
        **targets,
    )


def _conv_case(
    shape: Shape,
    outputs: int,
    groups: int = 1,
    offset_groups: int = 1,
    channels_first: bool = False,
    **targets: Any,
) -> Case:
    """A 3×3 kernel with a mask, and offsets of about a pixel."""
    taps = 9 * offset_groups
    notes = [f"{groups} groups"] * (groups > 1) + [f"G={offset_groups}"] * (offset_groups > 1)
    return Case(
        " ".join([f"deform_conv2d {shape} {outputs} out", *notes, *["NCHW"] * channels_first]),
        [
            features(shape),
            features((*shape[:3], 2 * taps)),
            features((outputs, 3, 3, shape[3] // groups)),
            Input((outputs,), grad=True),
            features((*shape[:3], taps)),
        ],
        lambda x, offset, weight, bias, mask: mv.deform_conv2d(
            x, offset, weight, bias, padding=1, mask=mask, channels_first=channels_first
        ),
        lambda *a: torchvision.ops.deform_conv2d(*a[:4], padding=1, mask=a[4]),
        channels_first=channels_first,
        gpu_only=True,
        **targets,
    )
