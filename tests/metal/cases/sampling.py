"""Bilinear grids and attention take every dtype. The rest share their loads and stores."""

import contextlib
from unittest import mock

import mlx.core as mx

from mlxvision.ops import _sampling

from ...sampling import attention_pairs, conv_arrays, conv_pairs, grid_sample_pairs


def case_sampling_bilinear(rng, dtype):
    yield from grid_sample_pairs(rng, dtype, (2, 9, 11, 576), (2, 3))


def case_sampling_hostile(rng, _):
    for mode, padding in [("nearest", "border"), ("bicubic", "reflection"), ("bicubic", "zeros")]:
        shape, size = (2, 6, 1, 3), (19, 21)
        yield from grid_sample_pairs(rng, mx.float32, shape, size, mode, padding, hostile=True)


def case_sampling_few_channels(rng, dtype):
    # Whole and partial tiles, in which each thread takes two samples.
    whole = {name: getattr(_sampling, name)._replace(groups=1) for name in ("_READING", "_ADDING")}
    with mock.patch.multiple(_sampling, **whole):
        yield from grid_sample_pairs(rng, dtype, (2, 20, 37, 3), (19, 37), hostile=True)
        yield from grid_sample_pairs(rng, dtype, (2, 5, 4, 2), (19, 37), channels_first=True)


def case_sampling_volume_channels_first(rng, _):
    shape, size, settings = (2, 3, 4, 5, 8), (2, 3, 45), ("bilinear", "reflection", True)
    yield from grid_sample_pairs(
        rng, mx.float32, shape, size, *settings, channels_first=True, hostile=True
    )


def case_sampling_attention(rng, dtype):
    # Pixels of the first level share hashes, and a query's 15 samples divide no tile evenly.
    shapes = [(30, 50), (3, 4), (1, 1)]
    yield from attention_pairs(rng, dtype, shapes, 2, 37, 2, 24, 5, hostile=True)


def case_sampling_convolution(rng, _):
    settings = (2, 1), (1, 2), (1, 2)
    arrays = conv_arrays(rng, (2, 7, 8, 12), (4, 3, 2, 6), 3, settings, hostile=True)
    yield from conv_pairs(rng, arrays, settings)
    yield from conv_pairs(rng, arrays, settings, masked=False)


@contextlib.contextmanager
def short_lists():
    """Lists of taps for any size, of which those above the mean length spill."""
    with (
        mock.patch("mlxvision.ops._sampling.suits_lists", lambda *_: True),
        mock.patch.multiple("mlxvision.ops._tap_lists", _LONGEST_OVER_MEAN=1, _SHORTEST_LIMIT=2),
    ):
        yield


def case_sampling_lists(rng, dtype):
    with short_lists():
        yield from grid_sample_pairs(rng, dtype, (2, 9, 11, 64), (13, 21), hostile=True)


def case_sampling_lists_of_every_op(rng, _):
    with short_lists():
        shape, size = (3, 7, 6, 37), (5, 9)
        yield from grid_sample_pairs(rng, mx.float32, shape, size, "bicubic", "border")
        shape, size = (2, 3, 4, 5, 24), (2, 3, 17)
        yield from grid_sample_pairs(rng, mx.float32, shape, size)
        settings = (2, 1), (1, 2), (1, 2)
        arrays = conv_arrays(rng, (2, 7, 8, 48), (4, 3, 2, 24), 3, settings, hostile=True)
        yield from conv_pairs(rng, arrays, settings)


def case_sampling_lone_thread(rng, _):
    yield from attention_pairs(rng, mx.float32, [(3, 4)], 3, 1, 2, 1, 1)
