"""Seeded boxes and shapes for benchmark cases."""

import numpy as np
import numpy.typing as npt

type Floats = npt.NDArray[np.float32]


def log_uniform(rng: np.random.Generator, low: int, high: int) -> int:
    return round(float(np.exp(rng.uniform(np.log(low), np.log(high)))))


def boxes(
    rng: np.random.Generator, count: int, size: tuple[float, float], sides: tuple[float, float]
) -> Floats:
    """(count, 4) boxes inside an image of `size` (height, width), with sides in a range."""
    image = np.array(size[::-1])
    extent = np.minimum(rng.uniform(*sides, (count, 2)), image)
    corner = rng.random((count, 2)) * (image - extent)
    return np.hstack([corner, corner + extent]).astype(np.float32)


def rois(count: int, shape: tuple[int, ...], stride: int, sides: tuple[float, float]) -> Floats:
    """(count, 5) RoIs, grouped by image, for (N, H, W, C) features."""
    size = shape[1] * stride, shape[2] * stride
    images = np.arange(count) * shape[0] // count
    corners = boxes(np.random.default_rng(count), count, size, sides)
    return np.column_stack([images, corners]).astype(np.float32)
