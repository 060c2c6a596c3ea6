"""Users' columns keep their names and types, and text is read wherever it is packed."""

import datetime
import gzip
import json
from decimal import Decimal
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from photo_files import JPEG, tar_of, zip_of
from support import HERE, cat, facereduce, write

from facereduce import FacereduceError, Job, Rows, run, stream
from facereduce.cluster.formats import records
from facereduce.jobs.index.build import build_index
from facereduce.jobs.index.search import Index
from facereduce.jobs.text.dedup import dedup_job
from facereduce.jobs.text.wordcount import WordCount


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dedup(source, output, key=None, **options):
    return run(dedup_job(source, key, output=output, **options), source, output, **HERE)


TABLE = pa.table(
    {
        "_order": pa.array([Decimal("1.50"), Decimal("0.25"), Decimal("1.50")]),
        "id": pa.array([10, 9, 10], pa.int16()),
        "at": [datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)] * 3,
        "tags": [["a"], [], ["a"]],
    }
)


@pytest.mark.parametrize("output", ["out", "out.parquet"])
@pytest.mark.parametrize(("key", "keep_first"), [("id", True), ("_order", True), (None, False), ("id", False)])
def test_parquet_keeps_its_types(output, key, keep_first):
    pq.write_table(TABLE, "in.parquet")
    dedup("in.parquet", output, key, keep_first=keep_first)
    expected = pq.read_table("in.parquet", columns=["id"] if key and not keep_first else None).slice(0, 2)
    assert pq.read_table(output).sort_by("id").equals(expected.sort_by("id"))


ROWS = [{"id": 2, "n": 1.5, "N": "x", "more": {"a": [1]}}, {"id": "b", "n": 2, "N": None, "more": {"b": True}}]


@pytest.mark.parametrize(("key", "output"), [*product(["id", None], ["out.jsonl", "out.parquet"]), ("id", "out")])
def test_json_lines_keep_theirs(key, output):
    write("in.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS * 2))
    dedup("in.jsonl", output, key, keep_first=bool(key))
    assert sorted(map(repr, cat(output))) == sorted(map(repr, ROWS))


def test_whole_json_lines_stay_as_they_are():
    dedup(write("in.jsonl", '{"b":2.50}\n{"a": 1}\n{"b":2.50}\n'), "out.jsonl")
    assert Path("out.jsonl").read_text() == '{"a": 1}\n{"b":2.50}\n'


@pytest.mark.parametrize("line", ["{oops}", '{"a":1}{"a":4}', '{"a":2,"b":{"c":3}', "[1]"])
def test_a_line_that_is_no_json_object_never_reaches_a_file_of_them(line):
    with pytest.raises(FacereduceError, match="not a JSON object"):
        dedup(write("in.jsonl", f'{{"a":1}}\n{line}\n'), "out.jsonl")


def test_whole_json_lines_may_differ_in_their_fields():
    write("in/a.jsonl", '{"a":1}\n'), write("in/b.jsonl", '{"a":1,"b":null}\n{"a":1}\n')
    dedup("in", "out")
    assert sorted(row["line"] for row in cat("out")) == ['{"a":1,"b":null}', '{"a":1}']


def test_long_numbers_stay_numbers_and_long_ids_stay_apart():
    ids = "9007199254740992.0", "9007199254740993.0", "1234567890123456.7", "1234567890123456.8", f"{0.1:.18e}"
    ids += "1e9999999999999999999", "1e999"
    write("in.jsonl", "".join(f'{{"id": {id}, "n": 3.14159265358979323846}}\n' for id in ids))
    dedup("in.jsonl", "out.parquet", "id", keep_first=True)
    assert pq.read_table("out.parquet")["n"].to_pylist() == [3.141592653589793] * len(ids)
    assert 0.1 in [row["id"] for row in cat("out.parquet")]


def test_times_with_nanoseconds_stay_apart():
    times = pa.array([1700000000123456789, 1700000000123456788, 1700000000123456789], pa.timestamp("ns"))
    pq.write_table(pa.table({"at": times}), "in.parquet")
    write("without/pandas.py", "raise ImportError")
    facereduce("dedup", "in.parquet", "-o", "out.csv", "--local", env={"PYTHONPATH": "without"})
    assert [line[-9:] for line in Path("out.csv").read_text().split("\n")[1:3]] == ["123456788", "123456789"]


def test_files_whose_types_differ():
    Path("in").mkdir()
    pq.write_table(pa.table({"id": [1], "n": [None]}), "in/a.parquet")
    pq.write_table(pa.table({"n": [2.5, 3.5], "id": [2, 1]}), "in/b.parquet")
    dedup("in", "out.parquet", "id", keep_first=True)
    assert cat("out.parquet") == [{"id": 1, "n": None}, {"id": 2, "n": 2.5}]


def test_columns_that_are_named_like_the_engines_own():
    class Passes(Job):
        input_format = Rows()

    assert list(run(Passes(), write("in.csv", "key,value,source\na,1,b\n"), "out", **HERE)) == [
        ("a", {"value": "1", "source": "b"})
    ]
    pq.write_table(pa.table({"tags": [["a", "b"]]}), "in.parquet")
    dedup("in.parquet", "out.csv")
    assert Path("out.csv").read_text().startswith("tags\n")


TEXTS = {"a.txt": b"apple pear\n", "sub/b.txt.gz": gzip.compress(b"apple\n"), ".hidden": b"no", "empty.txt": b""}


@pytest.mark.parametrize("held_bytes", [4, 1 << 20])
@pytest.mark.parametrize("name", ["in.zip", "in.tar", "in.tgz", "in.tar.xz"])
def test_an_archive_is_read_as_its_folder_would_be(name, held_bytes, monkeypatch):
    monkeypatch.setattr(records, "MOST_HELD_BYTES", held_bytes)

    def packed(members):
        return write(
            name, zip_of(members) if "zip" in name else tar_of(members, "w:gz" if "gz" in name else "w:" + name[7:])
        )

    result = run(WordCount(), packed(TEXTS | {"clip.mov": b"\0\0", "inner.zip": zip_of({})}), "counts", **HERE)
    assert dict(result) == {"apple": 2, "pear": 1} and [e["key"] for e in result.errors()] == ["clip.mov", "inner.zip"]
    assert sorted(key for key, _ in stream(packed(TEXTS), "lines", "cat", **HERE)) == ["apple", "apple pear"]
    named = stream(packed({"a.txt": b"1", "b.jpg": JPEG}), "named", 'basename "$map_input_file"; cut -f1', **HERE)
    assert {key for key, _ in named} == {"a.txt", "1", name, "b.jpg"}
    build_index(packed(TEXTS | {"photo.jpg": JPEG}), "index", **HERE)
    assert [id for id, _ in Index("index").search("pear")] == [f"{name}/a.txt"]
    tables = {"a.jpg": JPEG, "a.csv": b"id;name\n1;Ada\n", "b.csv": b"name,id\nAlan,2\nother,1\n"}
    dedup(packed(tables), "out.csv", "id", keep_first=True)
    assert Path("out.csv").read_text() == "id,name\n1,Ada\n2,Alan\n"
    assert list(run(Job(), packed({"a.jpg": JPEG, "a.cls": b"7"}), "mixed", **HERE)) == [("a.jpg", JPEG), (0, "7")]


@pytest.mark.parametrize("key", [None, "id"])
def test_numbers_with_more_digits_than_a_float_stay_apart(key):
    ids = ["0.5", "12345678901234567890.1", "12345678901234567890.2"]
    dedup(write("in.jsonl", "".join(f'{{"id": {id}}}\n' for id in ids)), "out.parquet", key)
    assert sorted(str(row["id"]) for row in cat("out.parquet")) == ids
