"""A library of a million synthetic faces in 300,000 small files, and one of a tenth of that, as whole processes.

Usage: python benchmarks/library.py [FOLDER]

Seven faces in ten are of people who have 200 photos each on average, and the rest are strangers who appear once. The
200 largest groups are named, and LFW's gallery is brought in. The libraries are kept in FOLDER for the next run.
"""

import io
import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
from measure import FACEREDUCE, SHARED, Run, hardware, measured, row, table
from PIL import Image

from facereduce import Library
from facereduce.jobs.library.finding import faces_where
from facereduce.jobs.results.face_rows import FlatFaces, nested, row_schema
from facereduce.jobs.store.store import Store
from facereduce.models.people.packing import unit
from facereduce.models.pipeline.catalogue import ModelChoice
from facereduce.toolkit import Parquet, photo_digest, with_about

SIZES = 30_000, 300_000  # photos
FACES_PER_PHOTO, PHOTOS_PER_FOLDER, NAMED = 10 / 3, 300, 200
GALLERY = "--gallery", SHARED / "data/lfw/gallery"
LANDMARKS = np.array([[0.3, 0.4], [0.7, 0.4], [0.5, 0.6], [0.35, 0.8], [0.65, 0.8]])


def synthetic_rows(folder: Path, first: int, people: np.ndarray, random: np.random.Generator) -> pa.Table:
    """It writes one folder's files. A person's faces have a cosine of 0.6, and strangers' 0.1, as with SFace."""
    Image.new("RGB", (8, 8)).save(jpeg := io.BytesIO(), "JPEG")
    paths = [folder / f"{first}/{number}.jpg" for number in range(first, first + PHOTOS_PER_FOLDER)]
    paths[0].parent.mkdir(parents=True)
    digests = [photo_digest(data) for path in paths if path.write_bytes(data := jpeg.getvalue() + path.name.encode())]
    count = round(len(paths) * FACES_PER_PHOTO)
    person = (len(people) * random.random(count) ** 1.5).astype(int)
    who = np.where(random.random((count, 1)) < 0.7, people[person], unit(random.normal(size=(count, 128))))
    vectors = unit(0.1**0.5 * unit(np.ones(128)) + 0.5**0.5 * who + 0.4**0.5 * unit(random.normal(size=(count, 128))))
    corners = np.column_stack([np.arange(count) % 8 * 400, np.zeros(count)]) + random.uniform(0, 200, (count, 2)) * [
        1,
        9,
    ]
    columns = {"box": np.hstack([corners, corners + 150]).round(2), "landmarks": corners[:, None] + 150 * LANDMARKS}
    columns |= {
        "score": np.full(count, 0.9),
        "embedding": vectors.astype(np.float32),
        "recognisable": np.ones(count, bool),
    }
    faces = FlatFaces(
        np.sort(random.integers(len(paths), size=count)), {name: nested(each) for name, each in columns.items()}
    )
    rows = [
        {
            "image_id": str(path.relative_to(folder)),
            "source": str(path),
            "width": 4000,
            "height": 3000,
            "digest": digest,
        }
        for path, digest in zip(paths, digests, strict=True)
    ]
    schema = row_schema(embeddings=True)
    return pa.Table.from_pylist(rows, schema).set_column(5, schema.field(5), faces.as_column(len(paths), schema))


def library(*arguments: object, memory: bool = False) -> Run:
    return measured(*FACEREDUCE, "library", *arguments, memory=memory)


def build(folder: Path, photos: int) -> None:
    random = np.random.default_rng(photos)
    people = unit(random.normal(size=(round(photos * FACES_PER_PHOTO * 0.7 / 200), 128)))
    about = ModelChoice().models(embeds=True).describe() | dict.fromkeys(["embeddings", "recognisable", "dated"], True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with open(folder / "scan.parquet", "wb") as stream:
        tables = (synthetic_rows(folder / "photos", at, people, random) for at in range(0, photos, PHOTOS_PER_FOLDER))
        Parquet()(stream, with_about(row_schema(embeddings=True), about), tables)
    first = library(
        "update", folder / "lib", folder / "photos", "--scan", folder / "scan.parquet", *GALLERY, memory=True
    )
    for group in range(1, min(NAMED, len(people) // 2) + 1):
        Library(folder / "lib").name(f"Person {group}", group=group)
    library("update", folder / "lib")
    (folder / "first.json").write_text(json.dumps(first[:2]))


def with_100_more(lib: Path, scratch: Path) -> tuple[float, float]:
    """Seconds, less those of an update with no change, and peak memory."""
    shutil.rmtree(scratch, ignore_errors=True)
    (scratch / "new").mkdir(parents=True)
    for path in sorted((SHARED / "data/lfw/photos").rglob("*.jpg"))[::15][:100]:
        shutil.copy(path, scratch / "new")
    runs = [
        library("update", shutil.copytree(lib, scratch / str(memory)), scratch / "new", memory=memory)
        for memory in (False, True)
    ]
    return runs[0].seconds - library("update", scratch / "False").seconds, runs[1].peak_mb


def middle(*command: object) -> float:
    return median(measured(*command).seconds for _ in range(5))


def figures(folder: Path) -> dict[str, float]:
    lib, command = folder / "lib", [*FACEREDUCE, "library"]
    found = dict(
        zip(
            ("The first update, with --scan", "Its peak, in MB"),
            json.loads((folder / "first.json").read_text()),
            strict=True,
        )
    )
    found["`find`"] = middle("find", folder / "photos", "-type", "f", "-printf", "%p %s %T@\n")
    found["An update with no change"] = middle(*command, "update", lib)
    found["100 more photos, listing apart"], found["Their peak, in MB"] = with_100_more(lib, folder / "scratch")
    found["`people`"] = middle(*command, "people", lib)
    found["`photos --with`"] = middle(*command, "photos", lib, "--with", f"Person {NAMED // 2}")
    found["Naming a face"] = median(naming_seconds(lib, NAMED + number) for number in range(1, 6))
    found["`cat`"], found["Its own peak, in MB"] = measured(*FACEREDUCE, "cat", lib, memory=True)[:2]
    return found


def naming_seconds(lib: Path, group: int) -> float:
    """One face of this group gets a new name, so that the rest are suggested."""
    with Store.open(Library(lib).location) as store:
        face = faces_where(store, "owner = ?", -group)[0]
    seconds = library("name", lib, "New", "--photo", face.source, "--at", f"{face.x1 + 75},{face.y1 + 75}").seconds
    assert Library(lib).person("New")["suggested"] > 50
    Library(lib).undo()
    return seconds


if __name__ == "__main__":
    home = Path(sys.argv[1] if sys.argv[1:] else tempfile.gettempdir()) / "facereduce-libraries"
    for size in SIZES:
        if not (home / f"{size}/first.json").exists():
            build(home / str(size), size)
    library("update", home / "empty", *GALLERY)
    in_empty, _ = with_100_more(home / "empty", home / "scratch")
    small, large = (figures(home / str(size)) for size in SIZES)
    print(f"{hardware()}. In an empty library, 100 photos take {in_empty:.2f} s.")
    table("Seconds", "100,000 faces", "A million", "Ratio")
    for name in small:
        row(name, f"{small[name]:,.2f}", f"{large[name]:,.2f}", f"{large[name] / small[name]:.1f}x")
