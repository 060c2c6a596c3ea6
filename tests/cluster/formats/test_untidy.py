"""Seeded untidy archives, changed between runs, through the tutorial's chain."""

import io
import os
import random
import zipfile
from collections import Counter

import numpy as np
import pytest
from photo_files import zip_of
from PIL import Image
from support import HERE, SAMPLES, cat, write

from facereduce import run
from facereduce.jobs.duplicates.command import dedup_images
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.group import Group
from facereduce.jobs.faces.match import Match
from facereduce.jobs.index.build import build_index
from facereduce.jobs.index.search import Index
from facereduce.jobs.report.page import write_report

FACE = Image.open(SAMPLES / "grace-hopper.jpg").crop((120, 50, 410, 400)).resize((100, 120))


def picture(number, form):
    """Its shape says which picture it is, at any size."""
    blotches = np.random.default_rng(number).integers(0, 256, (6, 8, 3), np.uint8)
    image = Image.fromarray(blotches).resize((200 + 20 * number, 200), Image.Resampling.BICUBIC)
    image.paste(FACE, (40, 40))
    image = image.resize((image.width // 2, 100)) if form == "half" else image
    image.save(stream := io.BytesIO(), "JPEG", quality=50 if form == "coarse" else 92)
    return stream.getvalue()


def number_of(row):
    return round((row["width"] * 200 / row["height"] - 200) / 20)


class Archive:
    def __init__(self, root, chance):
        self.root, self.chance, self.count = root, chance, 0
        for card in "card1", "card2":
            write(root / card / "cover.jpg", self.new_picture())

    @property
    def cards(self):
        return [self.root / "card1", self.root / "card2"]

    def new_picture(self):
        self.count += 1
        return picture(self.count, "original")

    def any_picture(self):
        if self.chance.random() < 0.5:
            return self.new_picture()
        return picture(self.chance.randint(1, self.count), self.chance.choice(["original", "half", "coarse"]))

    def free_path(self, suffix="jpg"):
        folder = self.chance.choice(self.cards) / self.chance.choice(["DCIM", "DCIM", "album", "#recycle"])
        folder.mkdir(exist_ok=True)
        paths = (folder / f"IMG_{number}.{suffix}" for number in range(99))
        return next(path for path in paths if not os.path.lexists(path))

    def files(self):
        return sorted(
            path for path in self.root.glob("*/*/*.*") if not path.is_symlink() and not path.parent.is_symlink()
        )

    def change(self, kind):
        victim = self.chance.choice(self.files() or [None])
        if kind == "zip":
            write(self.free_path("zip"), zip_of({f"DCIM/IMG_{n}.jpg": self.any_picture() for n in range(3)}))
        elif kind == "add" or not victim:
            write(self.free_path(), self.any_picture())
        elif kind == "link":
            target = self.chance.choice([victim, victim.parent])
            link = self.free_path(victim.suffix[1:]) if target == victim else self.cards[0] / f"door{len(self.files())}"
            if not os.path.lexists(link):
                link.symlink_to(os.path.relpath(target, link.parent))
        elif kind == "remove":
            victim.unlink()
        elif kind == "rename":
            victim.rename(self.free_path(victim.suffix[1:]))
        else:
            self.root = self.root.rename(f"{self.root}+")

    def pictures(self):
        """For each picture, whether each real file or member that shows it lies in the bin."""
        found = {}
        for path in [*self.files(), *self.root.glob("*/cover.jpg")]:
            archive = zipfile.ZipFile(path) if path.suffix == ".zip" else None
            for stream in map(archive.open, archive.namelist()) if archive else [path]:
                width, height = Image.open(stream).size
                found.setdefault(number_of({"width": width, "height": height}), []).append("#recycle" in path.parts)
        return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("FACEREDUCE_SEEDS", 4))))
def test_every_photo_is_found_once_and_each_set_of_copies_keeps_one_real_file(models, tmp_path, seed):
    chance = random.Random(seed)
    archive, gallery = Archive(tmp_path / "photos", chance), tmp_path / "gallery"
    write(gallery / "Grace.jpg", (SAMPLES / "grace-hopper.jpg").read_bytes())
    copies, faces, named, groups, index = (tmp_path / name for name in ("copies", "faces", "named", "groups", "index"))
    kinds = ["add"] * 10 + ["zip", "zip", "link", "link"]
    for _ in range(4):
        for kind in kinds:
            archive.change(kind)
        kinds = chance.choices(["add", "zip", "link", "remove", "rename", "move"], k=3)
        options = HERE | {"split_size": chance.choice([None, 8000, 60_000])}
        dedup_images(archive.cards, copies, near=True, **options)
        run(Faces(keep_embeddings=True, photos=WithoutCopies(copies)), archive.cards, faces, **options)
        run(Group(faces), faces, groups, **HERE)
        run(Match(faces, gallery), faces, named, **HERE)
        build_index(named, index, **HERE)

        expected = archive.pictures()
        rows = [row for row in cat(copies) if not row["error"]]
        assert Counter(map(number_of, rows)) == {number: len(places) for number, places in expected.items()}
        kept = [row for row in rows if row["keep"]]
        assert sorted(map(number_of, kept)) == sorted(expected)
        for row in kept:
            assert os.path.realpath(row["source"]) == row["source"]
            assert ("#recycle" in row["source"]) == all(expected[number_of(row)])
        found = [(row["image_id"], row["source"]) for row in cat(named) if not row["error"]]
        assert sorted(found) == sorted((row["image_id"], row["source"]) for row in kept)
        assert sorted(id for id, _ in Index(index).search("Grace")) == sorted(id for id, _ in found)
    write_report(named, tmp_path / "report.html", groups, copies)
    assert " missing: " not in (tmp_path / "report.html").read_text()
