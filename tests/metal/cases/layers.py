from unittest import mock

import mlx.core as mx
import numpy as np

import mlxvision as mv

from ... import layer_checks as checks
from ...helpers import HOSTILE, normal


def case_instance_norm_in_one_launch(rng, dtype):
    yield from checks.instance_norm_pairs(rng, normal(rng, (2, 9, 7, 3), dtype))
    yield from checks.instance_norm_pairs(rng, normal(rng, (1, 5, 7, 136), dtype), True)
    yield from checks.instance_norm_pairs(rng, normal(rng, (2, 5, 7, 3), dtype), False, True)
    spiked = normal(rng, (1, 3, 3, 2), dtype)
    spiked[0, 2, 2] = mx.array([mx.nan, mx.inf])
    yield mv.instance_norm(spiked), np.full(spiked.shape, np.nan)


def case_instance_norm_in_parts(rng, dtype):
    yield from checks.instance_norm_pairs(rng, normal(rng, (1, 57, 57, 21), dtype))
    yield from checks.instance_norm_pairs(rng, normal(rng, (1, 33, 33, 257), dtype))
    yield from checks.instance_norm_pairs(rng, normal(rng, (1, 257, 257, 2), dtype), False, True)


def case_instance_norm_with_a_large_mean_and_outliers(rng, dtype):
    for shape in [(1, 61, 67, 3), (1, 65, 65, 64)]:  # the second leaves parts empty
        x = normal(rng, shape) + 1000
        x[0, 0, :2] = 1100
        yield from checks.instance_norm_pairs(rng, x.astype(dtype))


def case_normalize(rng, dtype):
    for channels_first in (False, True):
        bgra = checks.frame(rng, (2, 45, 47, 4))
        yield from checks.normalize_pairs(rng, bgra, (2, 1, 0), dtype, True, channels_first)
        image = normal(rng, (2, 3, 5, 3), dtype)
        for channels in [(2, 0), (0, 1, 2)]:
            yield from checks.normalize_pairs(rng, image, channels, dtype, False, channels_first)


def case_denormalize(rng, dtype):
    x = normal(rng, (2, 9, 13, 3))
    x[0, 0, :, 1] = mx.array(HOSTILE)
    for channels_first in (False, True):
        yield from checks.denormalize_pairs(rng, x.astype(dtype), True, channels_first)


def case_channel_shuffle(rng, dtype):
    with checks.shuffling_by_kernel():
        yield from checks.shuffle_pairs(normal(rng, (1, 5, 7, 1029), dtype), 7)
        for channels, groups in [(6, 2), (5, 5), (1500, 3), (4400, 4)]:
            yield from checks.shuffle_pairs(normal(rng, (1, 3, 3, channels), dtype), groups)


def case_channel_shuffle_of_a_cpu(rng, dtype):
    with (
        checks.shuffling_by_kernel(),
        mock.patch("mlxvision.ops.channel_shuffle.backend_name", lambda: "CPU"),
    ):
        for channels_first in (False, True):
            x = normal(rng, (2, 41, 37, 12), dtype)
            yield from checks.shuffle_pairs(x, 3, channels_first)


def case_fold_and_unfold(rng, dtype):
    settings = (3, 4), (2, 1), (1, 2), (2, 1)
    yield from checks.window_pairs(rng, normal(rng, (2, 9, 11, 24), dtype), *settings)
    x = normal(rng, (2, 5, 300, 6), dtype)
    yield from checks.window_pairs(rng, x, *settings, channels_first=True)
