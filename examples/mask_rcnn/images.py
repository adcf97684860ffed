"""Reading an image, and bringing it to the model's size and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

import mlxvision as mv

from .config import Config

type Array = NDArray[Any]

# ImageNet's statistics, in levels of 8 bits.
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_STRIDE = 32  # of the backbone's last stage


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as file:
            if file.mode in ("I", "F"):
                raise ValueError("it has 32-bit levels of unknown range: save it as PNG or JPEG")
            yield file
    except Exception as error:  # Pillow's errors have no common class
        raise ValueError(f"cannot read the image {path}: {error}") from None


def read_shape(path: Path) -> tuple[int, int]:
    """The height and width that `read_image` would give, from the file's header."""
    with _opened(path) as file:
        turned = file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        # Pillow gives a TIFF's size upright already.
        return file.size if turned and file.format != "TIFF" else (file.height, file.width)


def read_image(path: Path) -> Array:
    """`(H, W, 3)` uint8, upright, and as a viewer shows it on a white page."""
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):  # Pillow would clip these levels, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def resized_shape(shape: tuple[int, ...], config: Config) -> tuple[int, int]:
    height, width = shape[:2]
    scale = min(config.min_size / min(height, width), config.max_size / max(height, width))
    return max(int(height * scale), 1), max(int(width * scale), 1)


def padded_shape(shapes: list[tuple[int, int]]) -> tuple[int, int]:
    """The smallest size that holds all the shapes and that the backbone divides evenly."""
    height, width = (-(-max(sides) // _STRIDE) * _STRIDE for sides in zip(*shapes, strict=True))
    return height, width


def prepare(image: Array | mx.array, size: tuple[int, int], canvas: tuple[int, int]) -> mx.array:
    """A uint8 image, normalised and resized, at the top left of a `(1, *canvas, 3)` batch."""
    resized = mv.interpolate(mv.normalize(image[None], _MEAN, _STD), size, mode="bilinear")
    return mx.pad(resized, [(0, 0), (0, canvas[0] - size[0]), (0, canvas[1] - size[1]), (0, 0)])


def box_scale(old: tuple[int, ...], new: tuple[int, ...]) -> Array:
    """What takes `(x1, y1, x2, y2)` from an image of one shape to the same image in another."""
    return np.tile(np.array(new[1::-1], np.float32) / np.array(old[1::-1], np.float32), 2)
