"""The feature pyramid network, and the blocks that extend it with coarser levels."""

import math
from collections.abc import Callable, Sequence

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.convolution import Conv2d

from ..ops._arguments import ArrayLike, as_features, image_shape, integer
from ..ops.resize import interpolate

_NAME = "FeaturePyramidNetwork"
type Maps = list[mx.array]


class FeaturePyramidNetwork(Module):
    """Gives every level of a backbone the same channels, and adds each to the finer one below it.

    Call it with a list of maps `(N, H, W, in_channels_list[i])`, finest first. It returns a list of
    maps of the same sizes with `out_channels`, followed by those of `extra_blocks`.

    Args:
        in_channels_list: the channels of each input map.
        out_channels: the channels of every result.
        extra_blocks: a module such as `LastLevelMaxPool()`. It takes the list of results and the
            list of inputs, channels last, and returns a longer list of results.
        norm_layer: makes a channels-last module from a number of channels. One follows each
            convolution, which then has no bias.
        channels_first: take and return `(N, C, H, W)`.

    >>> pyramid = FeaturePyramidNetwork([4, 8], 6, LastLevelMaxPool())
    >>> [level.shape for level in pyramid([mx.ones((1, 9, 9, 4)), mx.ones((1, 5, 5, 8))])]
    [(1, 9, 9, 6), (1, 5, 5, 6), (1, 3, 3, 6)]
    """

    def __init__(
        self,
        in_channels_list: Sequence[int],
        out_channels: int,
        extra_blocks: Callable[[Maps, Maps], Maps] | None = None,
        norm_layer: Callable[[int], Module] | None = None,
        *,
        channels_first: bool = False,
    ) -> None:
        super().__init__()
        widths = [integer(_NAME, "in_channels_list", width) for width in in_channels_list]
        if not widths:
            raise ValueError(f"{_NAME}: in_channels_list must name at least one level, got none")
        out = integer(_NAME, "out_channels", out_channels)
        if isinstance(extra_blocks, type) or not (extra_blocks is None or callable(extra_blocks)):
            raise TypeError(
                f"{_NAME}: extra_blocks must be a module such as LastLevelMaxPool(), "
                f"got {extra_blocks!r}"
            )

        def block(channels: int, size: int) -> list[Module]:
            convolution = _convolution(channels, out, size, bias=norm_layer is None)
            return [convolution] if norm_layer is None else [convolution, norm_layer(out)]

        # Plain lists give the parameters torchvision's names, such as inner_blocks.0.0.weight.
        self.inner_blocks = [block(width, 1) for width in widths]
        self.layer_blocks = [block(out, 3) for _ in widths]
        self.extra_blocks = extra_blocks
        self.channels_first = bool(channels_first)

    def __call__(self, x: Sequence[ArrayLike]) -> Maps:
        maps = self._checked(x)
        merged = [_apply(*pair) for pair in zip(self.inner_blocks, maps, strict=True)]
        for i in reversed(range(len(merged) - 1)):
            merged[i] = merged[i] + interpolate(merged[i + 1], merged[i].shape[1:3])
        results = [_apply(*pair) for pair in zip(self.layer_blocks, merged, strict=True)]
        if self.extra_blocks is not None:
            results = self.extra_blocks(results, maps)
        return [mx.moveaxis(level, -1, 1) for level in results] if self.channels_first else results

    def _checked(self, x: Sequence[ArrayLike]) -> Maps:
        """The maps, channels last."""
        if not isinstance(x, list | tuple):
            raise TypeError(f"{_NAME}: x must be a list of maps, got {type(x).__name__}")
        if len(x) != len(self.inner_blocks):
            raise ValueError(f"{_NAME}: x must have {len(self.inner_blocks)} maps, got {len(x)}")
        maps = [as_features(_NAME, f"x[{i}]", level) for i, level in enumerate(x)]
        for i, (level, block) in enumerate(zip(maps, self.inner_blocks, strict=True)):
            n, _, _, channels = image_shape(_NAME, f"x[{i}]", level.shape, self.channels_first)
            expected = maps[0].shape[0], block[0].weight.shape[-1]
            if (n, channels) != expected:
                raise ValueError(
                    f"{_NAME}: x[{i}] must have {expected[0]} images of {expected[1]} channels, "
                    f"got shape {level.shape}"
                )
        return [mx.moveaxis(level, 1, -1) for level in maps] if self.channels_first else maps


class LastLevelMaxPool(Module):
    """Adds a level to a `FeaturePyramidNetwork`: every other pixel of its last, as in Mask R-CNN.

    >>> LastLevelMaxPool()([mx.ones((1, 5, 8, 2))], [])[-1].shape
    (1, 3, 4, 2)
    """

    def __call__(self, results: Maps, inputs: Maps) -> Maps:
        return [*results, results[-1][:, ::2, ::2]]


class LastLevelP6P7(Module):
    """Adds two levels to a `FeaturePyramidNetwork`, by convolutions of stride 2, as in RetinaNet.

    They start from the pyramid's last result if `in_channels` equals `out_channels`, and otherwise
    from its last input.

    >>> [level.shape for level in LastLevelP6P7(2, 2)([mx.ones((1, 8, 8, 2))], [])]
    [(1, 8, 8, 2), (1, 4, 4, 2), (1, 2, 2, 2)]
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        width = integer("LastLevelP6P7", "in_channels", in_channels)
        out = integer("LastLevelP6P7", "out_channels", out_channels)
        self.p6 = _convolution(width, out, 3, stride=2)
        self.p7 = _convolution(out, out, 3, stride=2)
        self.use_P5 = width == out

    def __call__(self, results: Maps, inputs: Maps) -> Maps:
        p6 = self.p6((results if self.use_P5 else inputs)[-1])
        return [*results, p6, self.p7(mx.maximum(p6, 0))]


def _convolution(channels: int, out: int, size: int, stride: int = 1, bias: bool = True) -> Conv2d:
    """Its weights keep the variance of the input, since no activation follows."""
    layer = Conv2d(channels, out, size, stride, padding=size // 2, bias=bias)
    bound = math.sqrt(3 / (channels * size * size))
    layer.weight = mx.random.uniform(-bound, bound, layer.weight.shape)
    return layer


def _apply(block: list[Module], x: mx.array) -> mx.array:
    for layer in block:
        x = layer(x)
    return x
