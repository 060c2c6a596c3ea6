import hashlib
import importlib.util
import io
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import tracemalloc

import pytest
from support import HERE, cat, facereduce, json_lines, need, write

from facereduce import FacereduceError, Result, run
from facereduce.cluster.core.errors import Damaged
from facereduce.cluster.formats.format import InputFile, Piece
from facereduce.cluster.formats.hadoop.codecs import CODECS
from facereduce.cluster.formats.hadoop.sequencefile import Reader, Writer
from facereduce.cluster.formats.hadoop.writables import BYTES, TEXT, read_vint, vint
from facereduce.cluster.formats.text import lines
from facereduce.cluster.storage.location import Location
from facereduce.jobs.export.pack import Pack

LAYOUTS = [(None, False)] + [(codec, in_blocks) for codec in CODECS for in_blocks in (False, True)]


def shard(records, codec=None, in_blocks=False):
    writer = Writer(stream := io.BytesIO(), TEXT, BYTES, CODECS.get(codec), in_blocks)
    for record in records:
        writer.append(*record)
    writer.flush()
    return stream.getvalue()


def read(data, start=0, end=None):
    damage = []
    records = Reader(io.BytesIO(data), len(data)).records(
        start, len(data) if end is None else end, lambda *report: damage.append(report)
    )
    return list(records), damage


def some_records(count, size):
    chance = random.Random(count)
    return [(b"photo-%d.jpg" % number, chance.randbytes(chance.randrange(size))) for number in range(count)]


def test_every_fixture_reads_as_hadoop_read_it(shared):
    fixtures = shared / "hadoop/fixtures"
    expectations = [path for path in fixtures.glob("*.expected.jsonl") if ".index." not in path.name]
    assert len(expectations) > 70
    for expectation in expectations:
        name = expectation.name.removesuffix(".expected.jsonl")
        rows = cat(fixtures / name if (fixtures / name).is_dir() else fixtures / f"{name}.seq")
        expected = [json.loads(line) for line in expectation.read_bytes().splitlines()]
        keys = [row["key"] for row in rows]
        shown = [key.hex() if isinstance(key, bytes) else str(key) if isinstance(key, int) else key for key in keys]
        assert shown == [record["key"] for record in expected], name
        for row, record in zip(rows, expected, strict=True):
            if record["value_class"].endswith("BytesWritable"):
                assert hashlib.sha256(row["value"]).hexdigest() == record["sha256"], name
            elif record["value_class"].endswith(("FloatWritable", "DoubleWritable")):
                assert repr(row["value"]) == repr(float(record["value"])), name
            else:
                assert row["value"] == record.get("value"), name


def test_byte_ranges_own_what_they_own_in_hadoop(shared):
    fixtures = shared / "hadoop/fixtures"
    for name, tilings in json.loads((fixtures / "splits.json").read_text()).items():
        for split in (split for tiling in tilings for split in tiling):
            records, damage = read((fixtures / name).read_bytes(), split["start"], split["end"])
            assert ([key.decode() for key, _ in records], damage) == (split["keys"], []), (name, split["start"])


def test_line_ranges_own_what_they_own_in_hadoop(shared):
    location = Location.parse(shared / "hadoop/fixtures/lines.txt")
    file = InputFile(location.parent, *location.stat())
    for tiling in json.loads((shared / "hadoop/fixtures/line_splits.json").read_text())["lines.txt"]:
        found = [
            line
            for s in tiling
            for b in lines.blocks(Piece(file, s["start"], s["end"]), "utf-8")
            for line in b.text().to_pylist()
        ]
        assert found == [line for split in tiling for _, line in split["lines"]]


@pytest.mark.parametrize("number", [0, 127, 128, -112, -113, 2**31, -(2**63), 2**63 - 1])
def test_vints_round_trip(number):
    assert read_vint(io.BytesIO(vint(number)).read) == number


@pytest.mark.parametrize(("codec", "in_blocks"), LAYOUTS)
def test_any_tiling_gives_each_record_once(codec, in_blocks):
    records = [*some_records(30, 80_000), (b"", b""), (b"large", bytes(600_000))]
    data = shard(records, codec, in_blocks)
    edges = [0, *sorted(random.Random(1).sample(range(1, len(data)), 7)), len(data)]
    assert [record for span in zip(edges, edges[1:], strict=False) for record in read(data, *span)[0]] == records


@pytest.mark.parametrize(("codec", "in_blocks"), [(None, False), ("gzip", False), ("snappy", True)])
def test_a_cut_is_reported_after_the_whole_records(codec, in_blocks):
    records = some_records(60, 80_000)
    data = shard(records, codec, in_blocks)
    for cut in random.Random(2).sample(range(200, len(data)), 20):
        found, damage = read(data[:cut])
        assert found == records[: len(found)] and len(damage) == 1 and damage[0][0] <= cut


@pytest.mark.parametrize(("codec", "in_blocks"), LAYOUTS)
def test_garbage_is_damage_and_never_a_crash_or_a_large_allocation(codec, in_blocks):
    data, chance = shard([(b"k%d" % n, b"value" * n) for n in range(12)], codec, in_blocks), random.Random(3)
    tracemalloc.start()
    try:
        for _ in range(150):
            at = chance.randrange(len(data))
            spoiled = (
                data[:at] + chance.choice([b"\x7f\xff\xff\xff", b"\x1f\0\0\0", chance.randbytes(4)]) + data[at + 4 :]
            )
            try:
                records, damage = read(spoiled)
            except Damaged:
                continue
            assert damage or len(records) == 12
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_a_stream_may_not_expand_past_the_limit():
    for codec in CODECS.values():
        with pytest.raises(Damaged):
            codec.decompress(codec.compress(bytes(100_000)), limit=1000)


def test_reading_goes_on_after_damage():
    records = some_records(40, 30_000)
    data = bytearray(shard(records))
    at = data.index(b"photo-5.jpg") - 9
    data[at : at + 4] = struct.pack(">i", 2**31 - 1)
    found, damage = read(bytes(data))
    assert [offset for offset, _ in damage] == [at]
    assert found[:5] == records[:5] and found[-20:] == records[-20:]


def test_a_damaged_shard_fails_the_job_once_its_records_are_saved(tmp_path):
    write(tmp_path / "part-00000", shard(some_records(10, 5000))[:-100])
    for _ in range(2):
        with pytest.raises(FacereduceError, match=r"part-00000 is damaged at byte \d+"):
            run(Pack(), tmp_path / "part-00000", tmp_path / "out", **HERE)
    assert len(list(Result(tmp_path / "out"))) == 9 and not (tmp_path / "out/_SUCCESS").exists()
    assert len(json_lines(facereduce("cat", tmp_path / "part-00000", status=1).stdout)) == 9


def test_hadoop_reads_our_shards_in_every_codec_it_has(shared, tmp_path):
    need(shutil.which("java") and importlib.util.find_spec("pyspark"), "real Hadoop needs a JDK and pyspark")
    photos = {"Zoë.jpg": os.urandom(700_000), "blank.jpg": bytes(900_000), "empty.jpg": b""}
    photos |= {key.decode(): data for key, data in some_records(20, 40_000)}
    for name, data in photos.items():
        write(tmp_path / "photos" / name, data)
    layouts = [layout for layout in LAYOUTS if layout[0] != "zstd"]  # which needs Hadoop's native library
    parts = [
        part
        for at, layout in enumerate(layouts)
        for part in run(Pack(*layout), tmp_path / "photos", tmp_path / str(at), **HERE).parts()
    ]
    command = ["bash", shared / "hadoop/seqtool", "dump", *(part.location.path for part in parts)]
    dump = subprocess.run(
        command, env=os.environ | {"PYSPARK_PYTHON": sys.executable}, capture_output=True, text=True, check=True
    )
    expected = [(name, hashlib.sha256(photos[name]).hexdigest()) for name in sorted(photos)]
    assert [(row["key"], row["sha256"]) for row in json_lines(dump.stdout)] == expected * len(layouts)
