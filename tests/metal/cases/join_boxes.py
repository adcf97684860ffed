import numpy as np

from mlxvision.ops._rois import as_rois


def case_join_boxes(rng, dtype):
    # Two launches, with images that have no box, one box, and more than a threadgroup has threads.
    boxes = [rng.random((count, 4), np.float32) for count in (2, 0, 300, 1, 5, 0, 1, 3)]
    expected = np.vstack([np.insert(item, 0, i, axis=1) for i, item in enumerate(boxes)])
    yield as_rois("roi_align", boxes, len(boxes)), expected
