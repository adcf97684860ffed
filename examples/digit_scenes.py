"""Detection data that needs no download: scikit-learn's handwritten digits on its sample photos.

The digits are by E. Alpaydin and C. Kaynak (UCI repository, CC BY 4.0). The photos are by
danielbuechele and vultilion (Flickr, CC BY 2.0). docs/detector.md has the full credits.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits, load_sample_images

import mlxvision as mv

type Array = NDArray[Any]

CLASSES = 10
MAX_DIGITS = 4  # in one scene
HELD_OUT = 5  # every fifth digit of the data set is kept out of training


class Scene(NamedTuple):
    image: Array  # (H, W, 3) uint8
    boxes: Array  # (K, 4) float32 rows of (x1, y1, x2, y2), each tight around its mask
    labels: Array  # (K,) int32, from 0 to 9
    masks: Array  # (K, H, W) bool


class Detections(NamedTuple):
    boxes: Array  # (K, 4)
    labels: Array  # (K,)
    scores: Array  # (K,)


def digits(held_out: bool) -> tuple[Array, Array]:
    """The training or the held-out digits: `(N, 8, 8)` uint8 ink, and `(N,)` labels."""
    data = load_digits()
    chosen = (np.arange(len(data.target)) % HELD_OUT == 0) == held_out
    return (data.images[chosen] * 255 / 16).astype(np.uint8), data.target[chosen].astype(np.int32)


def make_scenes(count: int, size: int, *, seed: int = 0, held_out: bool = False) -> list[Scene]:
    """Square scenes, each of 1 to `MAX_DIGITS` digits that are 1/4 to 1/2 of `size` high."""
    if size < 32:
        raise ValueError(f"make_scenes: size must be at least 32, got {size}")
    rng = np.random.default_rng([seed, held_out])
    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    inks, labels = digits(held_out)
    return [_scene(rng, _crop(rng, photos, size), inks, labels) for _ in range(count)]


def _crop(rng: np.random.Generator, photos: list[Image.Image], size: int) -> Array:
    photo = photos[rng.integers(len(photos))]
    side = rng.uniform(0.15, 0.6) * photo.height
    x, y = rng.random(2) * (np.array(photo.size) - side)
    crop = photo.resize((size, size), Image.Resampling.BOX, (x, y, x + side, y + side))
    return np.array(crop)


def _scene(rng: np.random.Generator, image: Array, inks: Array, labels: Array) -> Scene:
    size = len(image)
    taken = np.zeros((size, size), bool)
    placed: list[tuple[Array, Array, Array]] = []
    for index in rng.integers(len(inks), size=2 * MAX_DIGITS):
        side = int(rng.integers(size // 4, size // 2, endpoint=True))
        ink = Image.fromarray(inks[index]).resize((side, side), Image.Resampling.BICUBIC)
        # Sharpen the strokes, which enlarging has blurred.
        alpha = np.clip(np.asarray(ink, np.float32) / 96 - 0.75, 0, 1)
        rows, columns = np.nonzero(alpha)
        alpha = alpha[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        height, width = alpha.shape
        y, x = rng.integers(size - height + 1), rng.integers(size - width + 1)
        area = np.s_[y : y + height, x : x + width]
        if taken[area].any():
            continue
        taken[area] = True
        colour = rng.uniform(0, 64, 3) + (191 if image[area].mean() < 128 else 0)  # stands out
        image[area] = image[area] + alpha[..., None] * (colour - image[area])
        mask = np.zeros_like(taken)
        mask[area] = alpha > 0
        placed.append((np.array([x, y, x + width, y + height], np.float32), labels[index], mask))
        if len(placed) == MAX_DIGITS:
            break
    return Scene(image, *map(np.stack, zip(*placed, strict=True)))


def precision_recall(
    scenes: Sequence[Scene], detections: Sequence[Detections]
) -> tuple[float, float]:
    """The shares of detections that are right and of digits that are found; 0 if there are none.

    A detection is right if it has a digit's label and an IoU of at least 0.5 with its box. Each
    digit counts once, for the best-scoring such detection.
    """
    right = 0
    for scene, found in zip(scenes, detections, strict=True):
        overlaps = np.array(mv.box_iou(found.boxes, scene.boxes))
        overlaps[found.labels[:, None] != scene.labels] = 0
        for row in np.argsort(-found.scores, kind="stable"):
            if overlaps[row].max(initial=0) >= 0.5:
                overlaps[:, overlaps[row].argmax()] = 0
                right += 1
    return (
        right / max(sum(len(found.labels) for found in detections), 1),
        right / max(sum(len(scene.labels) for scene in scenes), 1),
    )


def draw_detections(
    scenes: Sequence[Scene], detections: Sequence[Detections], columns: int = 4, tile: int = 192
) -> Image.Image:
    """A sheet of scenes, each `tile` pixels wide, with each detection's box, label and score."""
    pitch = tile + 4
    sheet = Image.new("RGB", (columns * pitch - 4, -(-len(scenes) // columns) * pitch - 4), "white")
    font = ImageFont.load_default(13)
    for index, (scene, found) in enumerate(zip(scenes, detections, strict=True)):
        picture = Image.fromarray(scene.image).resize((tile, tile), Image.Resampling.NEAREST)
        draw = ImageDraw.Draw(picture)
        boxes = (found.boxes * tile / len(scene.image)).tolist()
        for box in boxes:  # first, so that no line crosses a label
            draw.rectangle(box, outline="lime", width=2)
        for (x1, y1, _, _), label, score in zip(boxes, found.labels, found.scores, strict=True):
            text = f" {label}: {score:.0%} "
            corner = (min(x1, tile - draw.textlength(text, font)), max(y1 - 14, 0))
            draw.rectangle(draw.textbbox(corner, text, font), fill="lime")
            draw.text(corner, text, "black", font)
        sheet.paste(picture, (index % columns * pitch, index // columns * pitch))
    return sheet
