from unittest import mock

import mlx.core as mx

from ...helpers import normal
from ...rois import beside_reference
from ...scenes import random_rois, spoiled


def case_roi_pool(rng, dtype):
    for channels, count, channels_first in [(192, 5, False), (1, 130, False), (8, 130, True)]:
        ties = mx.round(normal(rng, (2, 9, 11, channels), dtype))
        rois = spoiled(rng, random_rois(rng, count, ties.shape), 0.05)
        yield from beside_reference("roi_pool", ties, rois, (2, 3), channels_first=channels_first)


def case_roi_pool_patches(rng, dtype):
    # Two chunks of RoIs and two slabs, of which one each is partial; then bins that share pixels.
    for count, size in [(260, (1, 2)), (6, (16, 7))]:
        ties = mx.round(normal(rng, (2, 9, 11, 66), dtype))
        rois = spoiled(rng, random_rois(rng, count, ties.shape), 0.05)
        yield from beside_reference("roi_pool", ties, rois, size)


def case_roi_pool_with_long_winners(rng, dtype):
    for channels in (65, 4):
        ties = mx.round(normal(rng, (1, 5, 6, channels), dtype))
        rois = random_rois(rng, 9, ties.shape)
        with mock.patch("mlxvision.ops.roi_pool._SHORT_PIXELS", 0):
            pairs = list(beside_reference("roi_pool", ties, rois, (3, 3)))
        yield from pairs
