from unittest import mock

import numpy as np

from mlxvision.ops import _sampled_rois

from ...helpers import normal
from ...rois import beside_reference, pyramid
from ...scenes import random_rois, spoiled


def small_patches():
    """Lets a map that is quick to emulate take the kernel that is meant for large ones."""
    return mock.patch.object(_sampled_rois, "_PATCH_MIN_ELEMENTS", 0)


def case_roi_align_wide(rng, dtype):
    x = normal(rng, (2, 9, 11, 384), dtype)
    yield from beside_reference("roi_align", x, random_rois(rng, 3, x.shape), (2, 3), 1.0, 2, True)


def case_roi_align_whole_tiles(rng, dtype):
    x = normal(rng, (2, 40, 70, 3), dtype)  # several windows a box
    yield from beside_reference("roi_align", x, random_rois(rng, 130, x.shape), (17, 5))


def case_roi_align_unlisted_taps(rng, dtype):
    rois = np.float32([[0, 0, 0, 600, 3], [0, -90, -2, 900, 9]])
    for name in ("roi_align", "roi_warp"):
        yield from beside_reference(name, normal(rng, (1, 3, 600, 1), dtype), rois, (1, 2))


def case_roi_align_channels_first(rng, dtype):
    x = normal(rng, (2, 9, 11, 8), dtype)
    rois = random_rois(rng, 130, x.shape)
    yield from beside_reference("roi_align", x, rois, (3, 2), channels_first=True)


def case_roi_align_patches(rng, dtype):
    # Two slabs, of which one is partial; then more RoIs than one search takes.
    for name, shape, count, settings in [
        ("roi_align", (2, 9, 6, 516), 60, ((7, 16), 0.5, -1, True)),
        ("roi_warp", (1, 5, 6, 64), 1030, ((1, 2), 1.0, 2)),
    ]:
        rois = spoiled(rng, random_rois(rng, count, shape, settings[1]), 0.05)
        with small_patches():
            pairs = list(beside_reference(name, normal(rng, shape, dtype), rois, *settings))
        yield from pairs


def case_roi_align_transposed(rng, dtype):
    x = normal(rng, (2, 9, 11, 70), dtype)
    rois = random_rois(rng, 4, x.shape)
    with mock.patch.object(_sampled_rois, "_TRANSPOSED_MIN_ELEMENTS", 0):
        pairs = list(beside_reference("roi_align", x, rois, (7, 9), channels_first=True))
    yield from pairs


def case_roi_align_of_odd_planes(rng, dtype):
    x = normal(rng, (2, 9, 11, 10), dtype)  # packs of 5, since the bins are many
    rois = random_rois(rng, 3, x.shape)
    yield from beside_reference("roi_align", x, rois, (10, 11), channels_first=True)


def case_multiscale_roi_align(rng, dtype):
    # The last map has fewer than 8 elements, and takes a launch of its own.
    maps, scales = pyramid(rng, (2, 20, 31, 1), 6, dtype), [2.0**-i for i in range(6)]
    rois = spoiled(rng, random_rois(rng, 60, maps[0].shape), 0.05)
    canonical = {"canonical_scale": 1, "canonical_level": 1}
    yield from beside_reference("multiscale_roi_align", maps, rois, (2, 3), scales, **canonical)
