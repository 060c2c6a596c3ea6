"""How many faces YuNet finds by its hints, of those that it finds looking everywhere, where hints are hard to see."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import SHARED, row, table
from PIL import Image, ImageOps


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


def lone_faces(scenes: list[Path], side: int, mode: str) -> Iterator[Image.Image]:
    """A portrait of this side, whose face is half as tall, on the colours of each scene."""
    random, portraits = np.random.default_rng(0), sorted((SHARED / "data/lfw/gallery").rglob("*.jpg"))[::2]
    for scene, portrait in zip(scenes, portraits, strict=False):
        image = Image.open(scene).convert("RGB").resize((8, 6)).resize((800, 600), Image.Resampling.BICUBIC)
        image.paste(Image.open(portrait).resize((side, side)), tuple(random.integers(500, size=2).tolist()))
        yield image.convert(mode)


if __name__ == "__main__":
    from facereduce import FaceFinder

    finders = [FaceFinder(detector="yunet", look_everywhere=everywhere) for everywhere in (False, True)]
    scenes = sorted((SHARED / "data/wider/photos").iterdir())
    sets = {
        name: map(change, map(Image.open, scenes))
        for name, change in {"scenes": Image.Image.copy, **HARD_LIGHT}.items()
    }
    sets |= {
        f"alone, {side // 2} pixels, {mode}": lone_faces(scenes, side, mode)
        for side in (90, 50)
        for mode in ("RGB", "L")
    }
    table("Faces", "By hints", "Everywhere", "Share")
    for name, images in sets.items():
        images = list(images)
        found, findable = (sum(map(len, finder.batch(images))) for finder in finders)
        row(name, found, findable, f"{found / findable:.0%}")
