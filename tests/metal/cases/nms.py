import mlx.core as mx
import numpy as np

import mlxvision as mv

from ...helpers import to_numpy
from ...reference.nms import nms, padded
from ...scenes import clustered_boxes, spoiled


def case_nms_tiles(rng, dtype):
    boxes, scores = clustered_boxes(rng, 8300)
    rounded = mx.array(boxes).astype(dtype)
    yield mv.nms(rounded, scores, 0.5), nms(to_numpy(rounded), scores, 0.5)


def case_nms_chain(rng, dtype):
    left = np.arange(300.0)[:, None]
    boxes = np.hstack([left, 0 * left, left + 1.5, 0 * left + 1])
    yield mv.nms(boxes, -left[:, 0], 0.1, reduce="device"), np.arange(0, 300, 2)


def case_nms_hostile(rng, dtype):
    boxes, scores = (spoiled(rng, x, 0.1) for x in clustered_boxes(rng, 300))
    labels = rng.integers(0, 2, 300)
    yield mv.nms(boxes, scores, 0.3, reduce="host"), nms(boxes, scores, 0.3)
    yield mv.batched_nms(boxes, scores, labels, 0.3), nms(boxes, scores, 0.3, labels)


def case_nms_padded(rng, dtype):
    boxes, scores = (x.reshape(2, 300, *x.shape[1:]) for x in clustered_boxes(rng, 600))
    for width, lowest in [(5, None), (400, 6.0)]:
        indices, counts = mv.nms_padded(boxes, scores, 0.5, width, score_threshold=lowest)
        kept = [nms(*scene, 0.5, None, lowest)[:width] for scene in zip(boxes, scores, strict=True)]
        yield indices, [padded(row, width) for row in kept]
        yield counts, [len(row) for row in kept]
