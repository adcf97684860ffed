import numpy as np

from ..ops.nms import batched_nms, nms, nms_padded
from . import Pairs


def check_nms() -> Pairs:
    # A chain in which each box overlaps only its neighbours, long enough to span two tiles.
    place = np.arange(8500)
    boxes, scores = place[:, None] * [1, 0, 1, 0] + [0, 0, 1.5, 1], -place
    yield nms(boxes, scores, 0.1), place[::2]
    yield nms(boxes, scores, 0.1, reduce="host"), place[::2]
    yield batched_nms(boxes, scores, place % 2, 0.1), place
    yield nms_padded(boxes[:5], scores[:5], 0.1, 4)[0], [0, 2, 4, -1]
