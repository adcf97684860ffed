from unittest import mock

import numpy as np

from mlxvision.ops import ps_roi

from ...helpers import normal
from ...rois import beside_reference
from ...scenes import random_rois, spoiled


def case_ps_roi(rng, dtype):
    for name, channels, count, channels_first in [
        ("ps_roi_align", 3, 130, False),
        ("ps_roi_pool", 64, 4, False),
        ("ps_roi_pool", 3, 130, True),
    ]:
        x = normal(rng, (2, 9, 11, channels * 6), dtype)
        rois = spoiled(rng, random_rois(rng, count, x.shape), 0.05)
        yield from beside_reference(name, x, rois, (2, 3), channels_first=channels_first)


def case_ps_roi_regrouped(rng, dtype):
    for name, channels in [("ps_roi_pool", 21), ("ps_roi_align", 8)]:
        x = normal(rng, (2, 5, 6, channels * 49), dtype)
        with mock.patch.object(ps_roi, "_MIN_ELEMENTS", 0):
            pairs = list(beside_reference(name, x, random_rois(rng, 4, x.shape), (7, 7)))
        yield from pairs


def any_patches():
    limits = {"_PATCH_MIN_DEPTH": 0, "_PATCH_PIXELS": range(2**16)}
    return mock.patch.multiple(ps_roi, **limits)


def case_ps_roi_patches(rng, dtype):
    # Two searches and many batches; then two slabs, the most bins, and partial patches.
    for name in ("ps_roi_align", "ps_roi_pool"):
        for shape, count, size in [((2, 3, 4, 84), 1030, (2, 3)), ((2, 5, 3, 2800), 9, (16, 5))]:
            x = normal(rng, shape, dtype)
            rois = spoiled(rng, random_rois(rng, count, shape), 0.05)
            with any_patches():
                pairs = list(beside_reference(name, x, rois, size))
            yield from pairs


def case_ps_roi_unlisted_taps(rng, dtype):
    rois = np.float32([[0, 0, 0, 600, 3], [0, -90, -2, 900, 9]])
    for name in ("ps_roi_align", "ps_roi_pool"):
        yield from beside_reference(name, normal(rng, (1, 3, 600, 2), dtype), rois, (1, 2))
