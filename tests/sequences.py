"""Seeded sequences of changes, failures and reruns, against a model: the last good result, or a fresh run's.

For a thousand: python tests/sequences.py 1000 [FIRST_SEED]
"""

import io
import os
import random
import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import cache
from pathlib import Path
from unittest import mock

from photo_files import zip_of
from PIL import Image
from support import HERE, SAMPLES, cat, write

from facereduce import FacereduceError, Job, Photos, Result, run
from facereduce.cluster.core.errors import InputLost
from facereduce.jobs.duplicates.command import dedup_images
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.scan import ScanFaces
from facereduce.toolkit import ExtendedJob, Location

KINDS = "faces", "dedup-images", "keyed", "files", "acting"
STEPS = 8


class Lines(Job):
    def map(self, key, line):
        yield line[0], line

    def reduce(self, letter, lines):
        if letter == "!":
            raise FacereduceError("the input is spoilt")
        yield letter, list(lines)


class Reverses(ExtendedJob):
    input_format = Photos()
    writes_files = True

    def map(self, id, data):
        yield id, self.write_file(id, data[::-1])


class Killed(BaseException):
    pass


@contextmanager
def stopping(after, how):
    """At some change to a file. After a kill, no other change gets through, such as those of a `finally`."""
    count = 0

    def counted(change):
        def wrapper(*arguments, **named):
            nonlocal count
            count += 1
            if count == after or (count > after and how is Killed):
                raise how
            return change(*arguments, **named)

        return wrapper

    with ExitStack() as patches:
        for name in "create", "move", "delete":
            patches.enter_context(mock.patch.object(Location, name, counted(getattr(Location, name))))
        yield


@cache
def photo(number):
    """One in eight is broken, and some are near copies of others."""
    if number % 8 == 7:
        return b"broken %d" % number
    image = Image.open(sorted(SAMPLES.iterdir())[number % 2])
    image = image.crop((110, 10, 340, 240) if number % 2 == 0 else (90, 50, 440, 400))
    image.thumbnail((90 + 4 * (number // 2),) * 2)
    image.save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()


class Archive:
    def __init__(self, folder, kind, chance):
        self.folder, self.kind, self.chance, self.clock = folder, kind, chance, 0
        self.root, self.suffix = folder / "in", ".txt" if kind == "keyed" else ".jpg"
        self.output = folder / ("out" if kind == "files" else chance.choice(["out", "out.jsonl"]))
        self.near, self.keeps_embeddings = chance.random() < 0.5, chance.random() < 0.7
        write(folder / "gallery/First.jpg", photo(0))
        for card in "ab":
            self.put(self.root / card / f"always{self.suffix}", self.content(ord(card) % 2))
        for _ in range(5):
            self.add()

    def content(self, number=None):
        number = self.chance.randrange(16) if number is None else number
        return b"%d\n%d\n" % (number, number * 7) if self.kind == "keyed" else photo(number)

    def put(self, path, data):
        self.clock += 1
        os.utime(write(path, data), (self.clock, self.clock))

    def some_path(self):
        folders = self.chance.choice("ab"), self.chance.choice(["", "sub"])
        return self.root.joinpath(*folders, f"{self.chance.randrange(6)}{self.suffix}")

    def some_file(self):
        files = [path for path in sorted(self.root.rglob(f"*{self.suffix}")) if path.stem.isdigit()]
        return self.chance.choice(files) if files else self.add()

    def add(self):
        self.put(path := self.some_path(), self.content())
        return path

    def remove(self):
        self.some_file().unlink()

    def rename(self):
        (target := self.some_path()).parent.mkdir(exist_ok=True)
        self.some_file().rename(target)

    def replace(self):
        self.put(self.some_file(), self.content())

    def zip(self):
        members = {path.name: path.read_bytes() for path in (self.some_file(), self.some_file())}
        self.put(self.root / "b/some.zip", zip_of(members))

    def move(self):
        self.root = self.root.rename(self.folder / f"moved-{self.chance.getrandbits(30)}")

    def rename_someone(self):
        if self.keeps_embeddings:
            shutil.rmtree(self.folder / "gallery")
            write(self.folder / f"gallery/{self.chance.choice('ABC')}.jpg", photo(self.chance.randrange(2)))
        lines = self.chance.choice(["", "b/always.jpg,45,45,Corrected\n", "a/always.jpg,45,45,\n"])
        write(self.folder / "gallery/corrections.csv", f"image_id,x,y,name\n{lines}")

    def spoil(self):
        name, data = ("spoilt.txt", b"!") if self.kind == "keyed" else ("spoilt.seq", b"SEQ\x06")
        return write(self.root / "b" / name, data)

    def command(self, output, **options):
        inputs, options = [self.root / "a", self.root / "b"], HERE | options
        if self.kind == "dedup-images":
            return dedup_images(inputs, output, self.near, **options)
        if self.kind == "faces":
            job = Faces(self.folder / "gallery", keep_embeddings=self.keeps_embeddings, device="cpu")
            return run(job, inputs, output, **options)
        return run(Lines() if self.kind == "keyed" else Reverses(), inputs, output, **options)

    def fresh(self):
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            self.command(Path(scratch, self.output.name))
            return rows_in(Path(scratch, self.output.name)), files_in(Path(scratch, self.output.name))


def rows_in(output):
    """Less the embeddings and cosines, whose last bits follow the batch."""

    def exact(row):
        faces = [(face["box"], face["name"], bool(face.get("embedding"))) for face in row.get("faces", ())]
        return repr(row | {"faces": faces})

    result = Result(output)
    lists = (sorted(map(repr, each)) for each in (result.errors(), result.skipped()))
    is_refused = result.is_behind and result.job == "PickCopies"  # by `cat`
    return sorted(map(exact, result.rows() if is_refused else cat(output))), *lists, dict(+result.counters)


def files_in(output):
    """What others see: the files that the job wrote, or how many lines a merged file has."""
    if output.is_file():
        return {"lines": output.read_bytes().count(b"\n")}
    return {str(path.relative_to(output)): path.read_bytes() for path in output.rglob("*.jpg")}


def check(folder, kind, seed):
    chance = random.Random(seed)
    if kind == "acting":
        import acting_sequences  # which uses this module

        acting_sequences.check(folder, chance)
        return
    archive = Archive(folder, kind, chance)
    output, scanned, scan = archive.output, [], ScanFaces.scan
    changes = [archive.add, archive.remove, archive.rename, archive.replace, archive.zip, archive.move]
    changes += [archive.rename_someone] * (kind == "faces")
    archive.command(output)
    possible = [archive.fresh()]  # the last good result, and any that a stopped run may have gone on to publish
    known = {row["digest"] for row in cat(output)} if kind == "faces" else set()

    def spying(job, batch):
        scanned.extend(batch["key"].to_pylist())
        return scan(job, batch)

    for step in range(STEPS):
        for change in chance.choices(changes, k=chance.randrange(3)):
            change()
        fresh, overwrite = archive.fresh(), chance.random() < 0.2
        fate = "succeed" if step == STEPS - 1 else chance.choice(["succeed", "fail", KeyboardInterrupt, Killed])
        spoilt = archive.spoil() if fate == "fail" else None
        moment = chance.choice([chance.randrange(1, 60), chance.randrange(1, 240)])
        scanned.clear()
        try:
            with ExitStack() as patches:
                patches.enter_context(mock.patch.object(ScanFaces, "scan", spying))
                if isinstance(fate, type):
                    patches.enter_context(stopping(moment, fate))
                archive.command(output, overwrite=overwrite, split_size=chance.choice([None, 40_000, 1 << 20]))
        except InputLost:
            assert not overwrite
        except FacereduceError:
            assert spoilt and Result(output).is_behind
        except (KeyboardInterrupt, Killed):
            possible.append(fresh)
        else:
            assert not spoilt and not Result(output).is_behind
            possible = [fresh]
            assert not list(folder.rglob("*.staged"))
        if spoilt:
            spoilt.unlink()
        assert len(scanned) == len(set(scanned)) and (overwrite or not known & set(scanned))
        known = (
            {row["digest"] for row in cat(output)}
            if kind == "faces" and len(possible) == 1 and not overwrite
            else set()
        )
        _check_output(output, possible)


def _check_output(output, possible):
    rows, files = rows_in(output), files_in(output)
    assert rows[0] in [each[0] for each, _ in possible]
    parts_folder = output.with_name(f"_{output.name}.work") if output.is_file() else output
    if len(possible) == 1:
        assert (rows, files) == possible[0] and (parts_folder / "_SUCCESS").exists()
    if (parts_folder / "_SUCCESS").exists():
        assert (rows[0], files) in [(each[0], its_files) for each, its_files in possible]
        parts = {part.location.path for part in Result(output).parts() if part.name.endswith(".parquet")}
        assert set(map(str, parts_folder.rglob("*.parquet"))) == parts
    else:  # it was killed while it published
        assert all(any(its_files.get(name) == data for _, its_files in possible) for name, data in files.items())


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    for seed in range(first, first + count):
        print(f"seed {seed}: {KINDS[seed % len(KINDS)]}", flush=True)
        with tempfile.TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()):
            check(Path(scratch), KINDS[seed % len(KINDS)], seed)
    print(f"{count} sequences, and no result lost or wrong")
