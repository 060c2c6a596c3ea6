"""`filter` against `faces` on the same shards, its memory by a shard's size, and `FindFaces` under Ray Data.

Usage: python benchmarks/cleaning.py [rates] [time] [memory] [ray]        (`ray` needs FACEREDUCE_WEIGHTS)

The photos are LFW's, each made distinct by a few more bytes. Half of LFW's gallery has opted out.
"""

import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import CORES, FACEREDUCE, SHARED, Run, hardware, measured, row, table
from PIL import Image

from facereduce import Result
from facereduce.cluster.formats.hadoop import sequencefile, writables

SHARDS, PHOTOS_IN_A_SHARD = 4, 750
SUFFIXES = "tar", "zip", "parquet", "seq"
Samples = Iterable[tuple[str, bytes]]


def distinct(paths: Iterable[Path], first: int, count: int, padding: int = 0) -> Iterator[tuple[str, bytes]]:
    for number, path in enumerate(islice(cycle(sorted(paths)), first, first + count), first):
        yield f"{number:09}", path.read_bytes() + str(number).encode() + os.urandom(padding)


def write_shard(path: Path, samples: Samples) -> None:
    """With a caption and a JSON record for each photo, where the format has room."""
    path.parent.mkdir(exist_ok=True)
    members = (
        member
        for key, photo in samples
        for member in {
            f"{key}.jpg": photo,
            f"{key}.json": json.dumps({"key": key}).encode(),
            f"{key}.txt": b"a",
        }.items()
    )
    with open(path, "wb") as stream:
        if path.suffix == ".tar":
            with tarfile.open(fileobj=stream, mode="w") as archive:
                for name, data in members:
                    (info := tarfile.TarInfo(name)).size = len(data)
                    archive.addfile(info, io.BytesIO(data))
        elif path.suffix == ".zip":
            with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
                for member in members:
                    zipped.writestr(*member)
        elif path.suffix == ".parquet":
            rows = pa.Table.from_pylist([{"key": key, "caption": "a", "jpg": photo} for key, photo in samples])
            pq.write_table(
                rows.cast(rows.schema.set(2, pa.field("jpg", pa.large_binary()))), stream, row_group_size=100
            )
        else:
            writer = sequencefile.Writer(stream, writables.TEXT, writables.BYTES)
            for key, photo in samples:
                writer.append(key.encode(), photo)


def lfw() -> list[Path]:
    return list((SHARED / "data/lfw/photos").rglob("*.jpg"))


def lfw_shards(scratch: Path, suffix: str) -> Path:
    for number in range(0 if (scratch / suffix).exists() else SHARDS):
        samples = distinct(lfw(), number * PHOTOS_IN_A_SHARD, PHOTOS_IN_A_SHARD)
        write_shard(scratch / suffix / f"{number}.{suffix}", samples)
    return scratch / suffix


def afresh(command: str, inputs: Path, scratch: Path, *options: object, memory: bool = False) -> Run:
    for folder in scratch / "out", scratch / "_out.work":
        shutil.rmtree(folder, ignore_errors=True)
    return measured(*FACEREDUCE, command, inputs, "-o", scratch / "out", *options, memory=memory)


def rates(scratch: Path) -> None:
    table("Set", "People", "Their photos that stay", "Other photos that go")
    for name, step, offset in ("lfw", 2, 0), ("lfw", 2, 1), ("cfp", 1, 0):
        data, gallery = SHARED / "data" / name, scratch / f"{name}{offset}"
        people = sorted(os.listdir(data / "gallery"))[offset::step]
        for person in people:
            shutil.copytree(data / "gallery" / person, gallery / person)
        afresh("filter", data / "photos", scratch, "--without", gallery)
        count = Counter(
            (each["image_id"].partition("/")[0] in people, each["kept"]) for each in Result(scratch / "out").rows()
        )
        shares = (f"{count[own, own]} of {count[own, True] + count[own, False]}" for own in (True, False))
        row(name.upper(), len(people), *shares)


def times(scratch: Path, gallery: Path) -> None:
    table("Seconds", "`faces --gallery`", "`filter --without`", "Ratio")
    write_shard(scratch / "scenes/0.tar", distinct((SHARED / "data/wider/photos").iterdir(), 0, 400))
    for shards in *(lfw_shards(scratch, suffix) for suffix in SUFFIXES), scratch / "scenes":
        pairs = [
            (
                afresh("faces", shards, scratch, "--gallery", gallery).seconds,
                afresh("filter", shards, scratch, "--without", gallery).seconds,
            )
            for _ in range(2)
        ]
        faces, filtering = map(min, zip(*pairs, strict=True))
        row(shards.name, faces, filtering, f"{filtering / faces:.2f}x")


def memory(scratch: Path, gallery: Path) -> None:
    table("Peak, in MB", "A shard of 200 MB", "Of 2 GB", "Ratio")
    for suffix in SUFFIXES:
        peaks = []
        for count in 800, 8000:
            write_shard(shard := scratch / f"one/0.{suffix}", distinct(lfw(), 0, count, padding=235_000))
            peaks.append(afresh("filter", shard, scratch, "--without", gallery, memory=True).peak_mb)
            shard.unlink()
        row(suffix, *peaks, f"{peaks[1] / peaks[0]:.2f}x")


class Stock:
    """facenet-pytorch as its README has it."""

    def __init__(self, weights: str) -> None:
        import torch
        from facenet_pytorch import MTCNN, InceptionResnetV1

        self.mtcnn, self.resnet = MTCNN(keep_all=True, margin=32), InceptionResnetV1().eval()
        self.resnet.load_state_dict(torch.load(weights), strict=False)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        import torch

        with torch.no_grad():
            crops = (self.mtcnn(Image.open(io.BytesIO(data)).convert("RGB")) for data in batch["bytes"])
            return batch | {"faces": np.array([0 if each is None else len(self.resnet(each)) for each in crops])}


def under_ray_data(scratch: Path, gallery: Path) -> None:
    """Each is less the time that it takes on one photo for each core."""
    shards, count = lfw_shards(scratch, "seq"), SHARDS * PHOTOS_IN_A_SHARD
    write_shard(scratch / "few/0.seq", distinct(lfw(), 0, CORES))
    write_shard(scratch / "some/0.seq", distinct(lfw(), 0, 400))
    job = [afresh("faces", each, scratch, "--gallery", gallery).seconds for each in (scratch / "few", shards)]

    from facereduce.cluster.runtime import local_ray

    local_ray.start()
    import ray.data

    from facereduce.ray_data import FindFaces, read_photos

    def seconds(inputs: Path, kind: type, **arguments: str) -> float:
        """The actors claim no CPU, or on two cores the reading would leave room for only one."""
        began, pool = time.perf_counter(), ray.data.ActorPoolStrategy(size=CORES)
        found = read_photos(inputs).map_batches(
            kind, fn_constructor_kwargs=arguments, compute=pool, num_cpus=0, batch_size=100
        )
        assert sum(len(batch["faces"]) for batch in found.iter_batches(batch_format="pyarrow")) >= CORES
        return time.perf_counter() - began

    def rate(inputs: Path, photos: int, kind: type, **arguments: str) -> float:
        start_up = min(seconds(scratch / "few", kind, **arguments) for _ in range(2))
        return (photos - CORES) / (seconds(inputs, kind, **arguments) - start_up)

    ours = rate(shards, count, FindFaces, gallery=str(gallery))
    stock = rate(scratch / "some", 400, Stock, weights=os.environ["FACEREDUCE_WEIGHTS"])
    table("Photos a second", "", "`FindFaces` has")
    row("`FindFaces`", ours, "")
    for name, other in ("The face job", (count - CORES) / (job[1] - job[0])), ("facenet-pytorch under Ray Data", stock):
        row(name, other, f"{ours / other:.2f}x")


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["rates", "time", "memory", "ray"]
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        opted_out = Path(folder, "opted-out")
        for person in sorted((SHARED / "data/lfw/gallery").iterdir())[::2]:
            shutil.copytree(person, opted_out / person.name)
        for name, part in ("time", times), ("memory", memory), ("ray", under_ray_data):
            if name in wanted:
                part(Path(folder), opted_out)
        if "rates" in wanted:
            rates(Path(folder))
