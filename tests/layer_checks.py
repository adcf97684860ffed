"""Calls of the image and layer ops, each yielding pairs of a result and its reference value."""

from functools import partial
from unittest import mock

import mlx.core as mx
import numpy as np
from hypothesis import strategies as st

import mlxvision as mv

from .helpers import assert_close, first, normal, to_numpy, vjp
from .reference import layers as reference


def assert_pairs(pairs):
    for actual, expected in pairs:
        assert_close(actual, expected)


@st.composite
def windows(draw):
    """An image size, and a kernel size, dilation, padding and stride that fit it."""
    axes = []
    for _ in range(2):
        kernel, dilation, stride = (draw(st.integers(1, most)) for most in (5, 3, 4))
        padding = draw(st.integers(0, 4))
        size = max(dilation * (kernel - 1) + 1 - 2 * padding, 1) + draw(st.integers(0, 12))
        axes.append((size, kernel, dilation, padding, stride))
    size, *settings = zip(*axes, strict=True)
    return size, settings


def _layout(channels_first):
    return first if channels_first else lambda x: x


def instance_norm_pairs(rng, x, shared_slope=False, channels_first=False):
    layout, channels = _layout(channels_first), x.shape[3]
    parameters = [normal(rng, (size,)) for size in (channels, channels)]
    parameters.append(normal(rng, (1 if shared_slope else channels,)))
    exact = [to_numpy(array) for array in (x, *parameters)]
    # Next to PReLU's kink a rounding picks the side, so the cotangent is 0 there.
    g = normal(rng, x.shape, x.dtype) * mx.array(abs(reference.instance_norm(*exact[:3])) > 1e-4)

    def op(x, weight, bias, slopes):
        return mv.instance_norm(x, weight, bias, prelu=slopes, channels_first=channels_first)

    (y,), gradients = mx.vjp(op, [layout(x), *parameters], [layout(g)])
    assert y.dtype == gradients[0].dtype == x.dtype
    yield y, layout(reference.instance_norm(*exact))
    of_x, *of_parameters = reference.instance_norm_backward(to_numpy(g), *exact)
    yield from zip(gradients, [layout(of_x), *of_parameters], strict=True)


def normalize_pairs(rng, image, channels, dtype, noisy=False, channels_first=False):
    layout, shape = _layout(channels_first), (*image.shape[:3], len(channels))
    mean, std = rng.uniform(0.5, 100, (2, len(channels)))
    noise = normal(rng, shape) if noisy else mx.zeros(shape)
    op = partial(
        mv.normalize,
        mean=mean,
        std=std,
        channels=channels,
        noise=layout(noise) if noisy else None,
        dtype=dtype,
        channels_first=channels_first,
    )
    y = op(layout(image))
    assert y.dtype == dtype
    yield y, layout(reference.normalize(to_numpy(image), mean, std, channels, to_numpy(noise)))
    if image.dtype != mx.uint8:
        g = normal(rng, shape, dtype)
        gradient = vjp(op, layout(image), layout(g))
        assert gradient.dtype == image.dtype
        expected = reference.normalize_backward(to_numpy(g), image.shape, std, channels)
        yield gradient, layout(expected)


def denormalize_pairs(rng, x, alpha, channels_first=False):
    layout, channels = _layout(channels_first), rng.permutation(x.shape[3])
    mean, std = rng.uniform(50, 150, (2, len(channels)))
    frame = mv.denormalize(
        layout(x), mean, std, channels=channels, alpha=alpha, channels_first=channels_first
    )
    assert frame.dtype == mx.uint8
    yield frame, layout(reference.denormalize(to_numpy(x), mean, std, channels, alpha))


def shuffling_by_kernel():
    """Inside, even small arrays take the path of large ones."""
    return mock.patch.multiple("mlxvision.ops.channel_shuffle", LARGEST_PLAIN=0, _GROUP_ELEMENTS=1)


def shuffle_pairs(x, groups, channels_first=False):
    layout = _layout(channels_first)
    op = partial(mv.channel_shuffle, groups=groups, channels_first=channels_first)
    shuffled = layout(reference.channel_shuffle(to_numpy(x), groups))
    yield op(layout(x)), shuffled
    yield vjp(op, layout(x), mx.array(np.float32(shuffled)).astype(x.dtype)), layout(to_numpy(x))


def window_pairs(rng, x, *settings, channels_first=False):
    """`settings` are pairs: the kernel size, dilation, padding and stride."""
    layout, size = _layout(channels_first), x.shape[1:3]

    def columns(y):
        return reference.planar_columns(y, x.shape[3]) if channels_first else y

    def unfold(x):
        return mv.unfold(x, *settings, channels_first=channels_first)

    def fold(y):
        return mv.fold(y, size, *settings, channels_first=channels_first)

    unfolded = reference.unfold(to_numpy(x), *settings)
    y = normal(rng, unfolded.shape, x.dtype)
    folded = reference.fold(to_numpy(y), size, *settings)
    for result in (unfold(layout(x)), vjp(fold, columns(y), layout(x))):
        yield result, columns(unfolded)
    for result in (fold(columns(y)), vjp(unfold, layout(x), columns(y))):
        yield result, layout(folded)


def frame(rng, shape):
    return mx.array(rng.integers(0, 256, shape, np.uint8))
