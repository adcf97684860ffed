"""Detect objects in image files. Writes an annotated picture of each, and detections.json."""

import colorsys
import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tqdm import tqdm

import mlxvision as mv

from . import cli, segmentation, weights
from .config import Config
from .images import Array, box_scale, padded_shape, prepare, read_image, resized_shape
from .model import MaskRCNN

type Detector = Callable[[Array | mx.array], dict[str, mx.array]]


def make_detector(model: MaskRCNN, min_score: float) -> Detector:
    """A lazy function from a uint8 image to its padded detections, with boxes in its own pixels."""
    compiled = mx.compile(partial(model, min_score=min_score))

    def detect(image: Array | mx.array) -> dict[str, mx.array]:
        size = resized_shape(image.shape, model.config)
        batch = compiled(prepare(image, size, padded_shape([size])), mx.array([size], mx.float32))
        found = {name: array.squeeze(0) for name, array in batch.items()}
        return found | {"boxes": found["boxes"] * mx.array(box_scale(size, image.shape))}

    return detect


def as_records(
    found: dict[str, mx.array], shape: tuple[int, ...], config: Config
) -> list[dict[str, Any]]:
    """Padded detections in COCO's results format."""
    mx.eval(found)
    boxes, labels, scores = (np.array(found[name]) for name in ("boxes", "labels", "scores"))
    records = []
    for i in np.flatnonzero(labels).tolist():
        x1, y1, x2, y2 = boxes[i].tolist()
        record = {
            "category_id": config.category_ids[labels[i] - 1],
            "category": config.category_names[labels[i] - 1],
            "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
            "score": round(float(scores[i]), 5),
        }
        if config.masks:  # one at a time: a hundred at the size of a photo would take gigabytes
            mask = mv.paste_masks(found["masks"][i : i + 1], found["boxes"][i : i + 1], shape[:2])
            record["segmentation"] = segmentation.encode(np.array(mask > 0.5)[0])
        records.append(record)
    return records


def draw(image: Array, records: list[dict[str, Any]]) -> Image.Image:
    """The image with each detection's mask, box and name. A small one is enlarged to fit text."""
    zoom = max(1, 384 // max(image.shape))
    picture = Image.fromarray(image)
    hues = (0.618 * i % 1 for i in range(len(records)))  # the golden ratio keeps them apart
    colours = [tuple(int(v) for v in colorsys.hsv_to_rgb(hue, 0.7, 255)) for hue in hues]
    for record, colour in zip(records, colours, strict=True):
        if "segmentation" in record:
            mask = segmentation.decode(record["segmentation"], image.shape[:2])
            picture.paste(colour, mask=Image.fromarray(mask * np.uint8(128)))
    picture = picture.resize(
        (picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST
    )
    pen, height = ImageDraw.Draw(picture), max(14, max(picture.size) // 60)
    font = ImageFont.load_default(height)
    for record, colour in reversed(list(zip(records, colours, strict=True))):
        x, y, w, h = (value * zoom for value in record["bbox"])
        pen.rectangle((x, y, x + w, y + h), outline=colour, width=height // 7)
        text = f" {record['category']}: {record['score']:.0%} "
        corner = (max(min(x, picture.width - pen.textlength(text, font)), 0), max(y - height, 0))
        pen.rectangle(pen.textbbox(corner, text, font), fill=colour)
        pen.text(corner, text, "black", font)
    return picture


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.parser("predict", __doc__)
    parser.add_argument("images", type=Path, nargs="+", help="image files")
    parser.add_argument("--weights", type=Path, required=True, help="from convert or finetune")
    parser.add_argument("--output", type=Path, required=True, help="the folder to write to")
    parser.add_argument("--min-score", type=float, default=0.5, help="default: 0.5")
    cli.add_size_options(parser)
    args = parser.parse_args(argv)
    if not 0 <= args.min_score < 1:
        parser.error(f"--min-score must be at least 0 and below 1, got {args.min_score}")

    model = weights.load(args.weights, **cli.size_changes(args))
    detect = make_detector(model, args.min_score)
    args.output.mkdir(parents=True, exist_ok=True)
    # As in COCO, a name that is a number is the image's id.
    numbers = [int(path.stem) for path in args.images if path.stem.isdecimal()]
    ids = numbers if len(set(numbers)) == len(args.images) else range(1, len(args.images) + 1)
    results, failures = [], 0
    for image_id, path in zip(ids, tqdm(args.images, unit="image", mininterval=1), strict=True):
        try:
            image = read_image(path)
            records = as_records(detect(image), image.shape, model.config)
            results += [{"image_id": image_id, "file_name": str(path), **r} for r in records]
            draw(image, records).save(args.output / f"{image_id}-{path.stem}.jpg", quality=90)
        except (ValueError, OSError) as error:
            tqdm.write(f"error: image {image_id} ({path.name}): {error}", sys.stderr)
            failures += 1
    (args.output / "detections.json").write_text(json.dumps(results) + "\n")
    print(f"{len(results)} detections in {args.output / 'detections.json'}")
    if failures:
        raise ValueError(f"{failures} of {len(args.images)} images failed")


if __name__ == "__main__":
    cli.run(main)
