"""How the engine and the archive jobs grow.

Usage: python benchmarks/scale.py splits|listing|group|copies|containers|gallery
"""

import io
import json
import resource
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import FACEREDUCE, SHARED, hardware, measured, row, table
from PIL import Image

from facereduce import Job, Result, run
from facereduce.cluster.formats.format import Piece
from facereduce.cluster.formats.records import Records
from facereduce.cluster.formats.tally import Tally
from facereduce.jobs.results.face_rows import FlatFaces, nested, row_schema
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import ModelChoice

PORTRAIT = Path(__file__).parent.parent / "models/samples/grace-hopper.jpg"


class Unopened(Records):
    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        return iter(())


class Trivial(Job):
    input_format = Unopened()


def driver_row(label: str, source: Path, output: Path, **options: int) -> None:
    began = time.perf_counter()
    run(Trivial(), source, output, quiet=True, **options)
    row(label, time.perf_counter() - began, round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000))


def splits(scratch: Path) -> None:
    table("Splits", "Seconds", "Driver's peak MB")
    for count in 10, 10_000, 100_000:
        (scratch / f"{count}.txt").write_bytes(b"123456789\n" * count)
        driver_row(f"{count:,}", scratch / f"{count}.txt", scratch / f"out-{count}", split_size=10)


def listing(scratch: Path) -> None:
    for folder in range(1000):
        (photos := scratch / f"photos/2026/roll-{folder:04d}").mkdir(parents=True)
        for number in range(1000):
            (photos / f"IMG_{number:05d}.jpg").touch()
    table("1,000,000 files", "Seconds", "Driver's peak MB")
    for label in "First run", "Again":
        driver_row(label, scratch / "photos", scratch / "out")


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def group(scratch: Path) -> None:
    """100,000 people with ten faces each, at a cosine of 0.8 between two faces of one person."""
    random, people, step = np.random.default_rng(0), 100_000, 2000
    centres = unit(random.standard_normal((people, 128), np.float32))
    about = {"format": 2, "about": {"embeddings": True} | ModelChoice(embedder="sface").models(embeds=True).describe()}
    schema = row_schema(embeddings=True, dated=False).with_metadata({"facereduce": json.dumps(about)})
    with pq.ParquetWriter(scratch / "faces.parquet", schema, use_dictionary=False) as writer:
        for start in range(0, 10 * people, step):
            who = np.arange(start, start + step) % people
            vectors = unit(centres[who] + 0.5 * unit(random.standard_normal((step, 128), np.float32)))
            columns = {"box": np.tile([0.0, 0, 99, 99], (step, 1)), "score": np.ones(step), "embedding": vectors}
            faces = FlatFaces(np.arange(step), {name: nested(values) for name, values in columns.items()})
            faces.columns["recognisable"] = pa.array([True] * step)
            faces.columns["name"] = pa.array([None] * step, pa.string())
            ids = [f"{person}/{start}.jpg" for person in who]
            writer.write_table(
                pa.table(
                    [ids, ids, [100] * step, [100] * step, [None] * step, faces.as_column(step, schema)], schema=schema
                )
            )
    grouping = measured(*FACEREDUCE, "group", scratch / "faces.parquet", "-o", scratch / "groups", memory=True)
    labels = [(each["image_id"].split("/")[0], each["group"]) for each in Result(scratch / "groups").rows()]

    def pairs(items: list[object]) -> int:
        return sum(count * (count - 1) // 2 for count in Counter(items).values())

    right, report = (
        pairs([*labels]),
        measured(*FACEREDUCE, "report", scratch / "faces.parquet", "-o", scratch / "r.html"),
    )
    table("A million faces", "Seconds", "Peak MB", "Pairwise precision", "Recall")
    row(
        "group",
        grouping.seconds,
        round(grouping.peak_mb),
        f"{right / pairs([g for _, g in labels]):.3f}",
        f"{right / (45 * people):.3f}",
    )
    row("report", report.seconds, "", "", "")
    finding = measured(*FACEREDUCE, "find", scratch / "faces.parquet", PORTRAIT, "--top", 10)
    row("find", finding.seconds, "", "", "")


def copies(scratch: Path) -> None:
    """Each LFW photo, a half-size copy and a quality-50 copy."""
    table("Photos", "Seconds", "Copies found", "Precision")
    paths = sorted((SHARED / "data/lfw").rglob("*.jpg"))
    for count in len(paths) // 10, len(paths):
        (photos := scratch / f"photos-{count}").mkdir()
        for number, path in enumerate(paths[:count]):
            (photos / f"{number}-original.jpg").write_bytes(data := path.read_bytes())
            image = Image.open(io.BytesIO(data))
            image.resize((image.width // 2, image.height // 2)).save(photos / f"{number}-half.jpg")
            image.save(photos / f"{number}-q50.jpg", quality=50)
        seconds = measured(*FACEREDUCE, "dedup-images", photos, "-o", scratch / f"out-{count}", "--near").seconds
        rows = list(Result(scratch / f"out-{count}").rows())
        kept = {each["group"]: each["image_id"].split("-")[0] for each in rows if each["keep"]}
        right = [kept[each["group"]] == each["image_id"].split("-")[0] for each in rows if not each["keep"]]
        row(f"{len(rows):,}", seconds, f"{sum(right) / 2 / count:.2%}", f"{np.mean(right):.2%}")


def containers(scratch: Path) -> None:
    """`pack` does little but read, so that the reader's memory is not lost beside the models'."""
    photos = [path.read_bytes() for path in sorted((SHARED / "data/wider/photos").iterdir())]
    table("Photos in", "MB at 2,000", "MB at 20,000", "Ratio")
    for name in "photos.zip", "photos.parquet":
        peaks = []
        for count in 2000, 20_000:
            # Each has other bytes at its end, or Parquet would store it once.
            data = {f"{number}.jpg": photos[number % len(photos)] + b"%d" % number for number in range(count)}
            if name.endswith(".zip"):
                with zipfile.ZipFile(scratch / name, "w") as archive:
                    for key, photo in data.items():
                        archive.writestr(key, photo)
            else:
                images = pa.array({"bytes": photo, "path": key} for key, photo in data.items())
                pq.write_table(pa.table({"image": images}), scratch / name, row_group_size=100)  # as Hugging Face does
            command = "pack", scratch / name, "-o", scratch / "shards", "--overwrite", "--shard-size", "16M"
            peaks.append(measured(*FACEREDUCE, *command, memory=True).peak_mb)
        row(name, *map(round, peaks), f"{peaks[1] / peaks[0]:.2f}x")


def gallery(scratch: Path) -> None:
    vectors = unit(np.random.default_rng(0).standard_normal((100_000, 128), np.float32))
    known, began = Gallery(list(map(str, range(len(vectors)))), vectors, 0.5), time.perf_counter()
    known.name(known.nearest_to(vectors[:1000]), np.arange(1000), np.full(1000, True))
    table("People", "Faces", "Seconds")
    row("100,000", "1,000", time.perf_counter() - began)


if __name__ == "__main__":
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        {each.__name__: each for each in (splits, listing, group, copies, containers, gallery)}[sys.argv[1]](
            Path(scratch)
        )
