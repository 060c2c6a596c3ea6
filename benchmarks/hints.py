"""How many faces YuNet finds by its hints, of those that it finds looking everywhere, where hints are hard to see."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from measure import SHARED, row, table
from PIL import Image, ImageOps
from torchvision.ops import box_iou


def backlit(image: Image.Image) -> Image.Image:
    (image := image.point(lambda level: level * 0.12)).paste("white", (0, 0, image.width, image.height // 6))
    return image


HARD_LIGHT = {
    "grey": lambda image: image.convert("L"),
    "sepia": lambda image: ImageOps.colorize(image.convert("L"), "#231405", "#fff0cd"),
    "hazy": lambda image: image.point(lambda level: 150 + level / 4),
    "dim": lambda image: image.point(lambda level: level * 0.12),
    "backlit": backlit,
}


def _colours_of(scene: Path) -> Image.Image:
    return Image.open(scene).convert("RGB").resize((8, 6)).resize((800, 600), Image.Resampling.BICUBIC)


def lone_faces(scenes: list[Path], side: int, mode: str) -> Iterator[Image.Image]:
    """A portrait of this side, whose face is half as tall, on the colours of each scene."""
    random, portraits = np.random.default_rng(0), sorted((SHARED / "data/lfw/gallery").rglob("*.jpg"))[::2]
    for image, portrait in zip(map(_colours_of, scenes), portraits, strict=False):
        image.paste(Image.open(portrait).resize((side, side)), tuple(random.integers(500, size=2).tolist()))
        yield image.convert(mode)


def scattered_faces(scenes: list[Path], side: int, mode: str) -> Iterator[Image.Image]:
    """Twelve portraits, far apart."""
    random, portraits = np.random.default_rng(0), sorted((SHARED / "data/lfw/gallery").rglob("*.jpg"))
    for image in map(_colours_of, scenes):
        for place in random.choice(30, 12, replace=False):
            corner = np.array([place % 6 * 130, place // 6 * 120]) + random.integers(120 - side, size=2)
            image.paste(Image.open(random.choice(portraits)).resize((side, side)), tuple(corner.tolist()))
        yield image.convert(mode)


def count_shared(found: list, findable: list) -> int:
    """By their boxes, so that an extra face does not hide a missed one."""
    own, others = (torch.tensor([face.box for face in each]).reshape(-1, 4) for each in (found, findable))
    return int((box_iou(own, others) >= 0.5).any(dim=0).sum())


if __name__ == "__main__":
    from facereduce import FaceFinder

    finders = [FaceFinder(detector="yunet", look_everywhere=everywhere) for everywhere in (False, True)]
    scenes = sorted((SHARED / "data/wider/photos").iterdir())
    sets = {
        name: map(change, map(Image.open, scenes))
        for name, change in {"scenes": Image.Image.copy, **HARD_LIGHT}.items()
    }
    sets |= {
        f"{name}, {side // 2} pixels, {mode}": pictures(scenes, side, mode)
        for name, pictures in {"alone": lone_faces, "scattered": scattered_faces}.items()
        for side in (90, 50)
        for mode in ("RGB", "L")
    }
    table("Faces", "By hints", "Everywhere", "Share")
    for name, images in sets.items():
        images = list(images)
        by_hints, everywhere = (finder.batch(images) for finder in finders)
        found, findable = sum(map(count_shared, by_hints, everywhere)), sum(map(len, everywhere))
        row(name, found, findable, f"{found / findable:.0%}")
