import dataclasses
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np
import torch
import torch.nn.functional as F

import mlxvision as mv
from mlxvision._runtime import Shape, ceil_div

from .. import scenes
from ..case import Case, Input, features

MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)


def workloads() -> Iterator[Case]:
    targets: dict[str, Any] = {"required": (1.3, 1.2), "goal": (1.8, 1.6)}
    yield _instance_norm((8, 256, 256, 64), **targets)
    yield _instance_norm((1, 1080, 1920, 3), **targets)
    yield _instance_norm((8, 256, 256, 64), "float16")
    yield _instance_norm((8, 256, 256, 64), channels_first=True)
    yield _normalize((4, 1080, 1920, 4))
    yield _denormalize((4, 1080, 1920, 3))
    yield _shuffle((128, 28, 28, 240), 3)
    yield _unfold((8, 64, 64, 128), 3, 1)
    yield _fold((8, 64, 64, 128), 3, 1)


def unseen(rng: np.random.Generator) -> Iterator[Case]:
    def shape(channels: Shape, largest: int = 400) -> Shape:
        size = scenes.log_uniform(rng, 8, largest), scenes.log_uniform(rng, 8, largest)
        return int(rng.integers(1, 5)), *size, int(rng.choice(channels))

    def coin() -> bool:
        return bool(rng.integers(2))

    yield _instance_norm(shape((1, 3, 21, 100, 320)), channels_first=coin())
    yield _normalize(shape((3, 4), 1500), coin())
    yield _denormalize(shape((3,), 1500), coin())
    yield _shuffle(shape((6, 58, 116, 464), 150), 2, coin())
    window = int(rng.choice([2, 3, 5])), int(rng.choice([1, 2]))
    yield _unfold(shape((1, 3, 21, 48), 200), *window, coin())

    def shrinking(function: Any, axis: int) -> Any:
        heights = itertools.cycle(range(300, 150, -1))
        return lambda x, *rest: function(x[(slice(None),) * axis + (slice(next(heights)),)], *rest)

    case = _instance_norm((1, 300, scenes.log_uniform(rng, 50, 500), 32))
    yield Case(
        f"{case.name}, shorter each call",
        [dataclasses.replace(spec, grad=False) for spec in case.inputs],
        shrinking(case.ours, 1),
        shrinking(case.torch, 2),
        varies=True,
    )


def _name(op: str, shape: Shape, channels_first: bool, *notes: str) -> str:
    return " ".join([op, str(shape), *notes, *["NCHW"] * channels_first])


def _instance_norm(
    shape: Shape, dtype: str = "float32", channels_first: bool = False, **targets: Any
) -> Case:
    axes = (2, 3) if channels_first else (1, 2)

    def plain(x: mx.array, *parameters: mx.array) -> mx.array:
        weight, bias, slopes = [mx.expand_dims(p[None], axes) for p in parameters]
        wide = x.astype(mx.float32)
        scale = mx.rsqrt(wide.var(axes, keepdims=True) + 1e-5) * weight
        z = (wide - wide.mean(axes, keepdims=True)) * scale + bias
        return mx.where(z > 0, z, slopes * z).astype(x.dtype)

    def peer(x: Any, weight: Any, bias: Any, slopes: Any) -> Any:
        return F.prelu(F.instance_norm(x, weight=weight, bias=bias), slopes)

    ranges = (0.5, 1.5), (0, 0), (0.1, 0.3)  # of the weight, the bias and the slopes
    values = [np.linspace(low, high, shape[3]).astype(dtype) for low, high in ranges]
    return Case(
        _name("instance_norm", shape, channels_first, "PReLU", *[dtype] * (dtype != "float32")),
        # Sums over a whole batch overflow float16, so half parameters get no gradient.
        [features(shape, dtype), *[Input(v, grad=dtype == "float32") for v in values]],
        lambda x, w, b, slopes: mv.instance_norm(
            x, w, b, prelu=slopes, channels_first=channels_first
        ),
        peer,
        plain,
        channels_first=channels_first,
        check=lambda *tensors: peer(*[t.float() for t in tensors]),
        tolerance=1e-3 if dtype == "float32" else 2e-3,
        **targets,
    )


def _statistics() -> list[Input]:
    """The peers' mean, std and channel order, already on the device."""
    return [Input(np.array(v, np.float32)) for v in (MEAN, STD)] + [
        Input(np.array([2, 1, 0], np.int32))
    ]


def _normalize(shape: Shape, channels_first: bool = False) -> Case:
    axis, column = (1, (3, 1, 1)) if channels_first else (3, (3,))
    ours = partial(mv.normalize, channels=(2, 1, 0), channels_first=channels_first)
    return Case(
        _name("normalize", shape, channels_first, "uint8 to RGB"),
        [Input(shape, "uint8", image=True), *_statistics()],
        lambda x, *_: ours(x, MEAN, STD),
        lambda x, mean, std, order: (x[:, order] - mean.view(3, 1, 1)).div_(std.view(3, 1, 1)),
        lambda x, mean, std, order: (
            (mx.take(x, order, axis) - mean.reshape(column)) / std.reshape(column)
        ),
        channels_first=channels_first,
    )


def _denormalize(shape: Shape, channels_first: bool = False) -> Case:
    axis, column = (1, (3, 1, 1)) if channels_first else (3, (3,))
    ours = partial(mv.denormalize, channels=(2, 1, 0), alpha=True, channels_first=channels_first)

    def peer(x: Any, mean: Any, std: Any, order: Any) -> Any:
        levels = torch.addcmul(mean.view(3, 1, 1), x, std.view(3, 1, 1)).round_().clamp_(0, 255)
        return F.pad(levels.byte()[:, order], (0, 0, 0, 0, 0, 1), value=255)

    def plain(x: mx.array, mean: mx.array, std: mx.array, order: mx.array) -> mx.array:
        levels = mx.clip(mx.round(x * std.reshape(column) + mean.reshape(column)), 0, 255)
        widths = [(0, int(i == axis)) for i in range(4)]
        return mx.pad(mx.take(levels.astype(mx.uint8), order, axis), widths, constant_values=255)

    return Case(
        _name("denormalize", shape, channels_first, "to BGRA"),
        [Input(shape, image=True), *_statistics()],
        lambda x, *_: ours(x, MEAN, STD),
        peer,
        plain,
        channels_first=channels_first,
        tolerance=1.01 / 255,  # a fused multiply-add can round to the next level
    )


def _shuffle(shape: Shape, groups: int, channels_first: bool = False) -> Case:
    axis = 1 if channels_first else 3
    return Case(
        _name("channel_shuffle", shape, channels_first, f"{groups} groups"),
        [features(shape)],
        mv.nn.ChannelShuffle(groups, channels_first=channels_first),
        torch.nn.ChannelShuffle(groups),
        lambda x: mx.unflatten(x, axis, (groups, -1)).swapaxes(axis, axis + 1).reshape(x.shape),
        channels_first=channels_first,
    )


def _unfold(shape: Shape, kernel: int, stride: int, channels_first: bool = False) -> Case:
    n, _, _, channels = shape
    settings: dict[str, Any] = {"kernel_size": kernel, "padding": kernel // 2, "stride": stride}

    def reordered(x: Any) -> Any:
        columns = F.unfold(x, **settings).view(n, channels, kernel**2, -1)
        return columns.transpose(1, 2).flatten(1, 2)

    def plain(x: mx.array) -> mx.array:
        x = mx.pad(x, [(0, 0), *[(kernel // 2, kernel // 2)] * 2, (0, 0)])
        _, height, width, _ = x.shape
        counts = [(side - kernel) // stride + 1 for side in (height, width)]
        row = width * channels
        steps = height * row, stride * row, stride * channels, row, 1
        windows = mx.as_strided(x, (n, *counts, kernel, kernel * channels), steps)
        return windows.reshape(n, counts[0] * counts[1], -1)

    return Case(
        _name("unfold", shape, channels_first, f"{kernel}x{kernel} stride {stride}"),
        [features(shape)],
        partial(mv.unfold, **settings, channels_first=channels_first),
        partial(F.unfold, **settings),  # timed in its own order of columns
        None if channels_first else plain,
        channels_first=channels_first,
        check=None if channels_first else reordered,
    )


def _fold(shape: Shape, kernel: int, stride: int) -> Case:
    """In PyTorch's layout. Channels last, it is the backward pass of `_unfold`."""
    n, height, width, channels = shape
    settings: dict[str, Any] = {"kernel_size": kernel, "padding": kernel // 2, "stride": stride}
    count = ceil_div(height, stride) * ceil_div(width, stride)
    return Case(
        _name("fold", shape, True, f"{kernel}x{kernel} stride {stride}"),
        [Input((n, channels * kernel**2, count), grad=True)],
        partial(mv.fold, output_size=(height, width), **settings, channels_first=True),
        partial(F.fold, output_size=(height, width), **settings),
        channels_first=True,
    )
