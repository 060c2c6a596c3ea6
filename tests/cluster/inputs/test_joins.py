"""Named inputs, secondary keys, `cleanup`, and hooks under other names."""

import os
import random
import tracemalloc
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import HERE, ROOT, WordCount, facereduce, write

from facereduce import FacereduceError, Job, Rows, TransientError, run


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Gather(Job):
    input_formats = {"table": Rows()}

    def map(self, key, value):
        yield (key, (self.input_name, value)) if self.input_name == "table" else (value, (self.input_name, None))

    def reduce(self, key, values):
        yield key, list(values)


def test_each_input_has_its_format_and_values_come_in_their_order():
    write("t.csv", "id,name\na,Ann\n")
    write("l.txt", "a\n")
    row, line = ("table", "Ann"), ("lines", None)
    assert dict(run(Gather(), {"table": "t.csv", "lines": "l.txt"}, "out", **HERE)) == {"a": [row, line]}
    assert dict(run(Gather(), {"lines": "l.txt", "table": "t.csv"}, "out", **HERE)) == {"a": [line, row]}
    twice = {"renamed": "l.txt", "table": "t.csv", "again": "l.txt"}
    assert dict(run(Gather(), twice, "out", **HERE)) == {"a": [("renamed", None), row, ("again", None)]}
    with pytest.raises(FacereduceError, match="input named table, and was given tabel"):
        run(Gather(), {"tabel": "t.csv"}, "other", **HERE)


def test_the_example_joins_faces_with_events():
    faces = {"a/1.jpg": ["B", None, "A"], "a/2.jpg": ["B"], "b/1.jpg": ["C"], "c/1.jpg": ["D"]}
    rows = [{"image_id": id, "source": id, "faces": [{"name": name} for name in names]} for id, names in faces.items()]
    pq.write_table(pa.Table.from_pylist(rows), "faces.parquet")
    write("events.csv", "\ufeffevent;date;folder\r\nFair;1;a/\r\nGala;2;b\r\nUnseen;3;z\r\n")
    job = f"{ROOT}/examples/who_was_there.py:WhoWasThere"
    facereduce("run", job, "--input", "faces=faces.parquet", "--input", "events=events.csv", "-o", "out.txt", "--local")
    assert Path("out.txt").read_text() == "Fair\tA\nFair\tB\nGala\tC\n"


class ByTime(Job):
    def map(self, offset, line):
        key, time = line.split(",")
        yield key, (int(time), offset)

    def secondary_key(self, key, value):
        return -value[0]

    def reduce(self, key, values):
        yield key, list(values)


@pytest.mark.parametrize("seed", range(3))
def test_values_are_sorted_by_the_secondary_key_and_ties_stay_in_input_order(seed):
    chance, text, expected = random.Random(seed), "", {}
    for _ in range(2000):
        key, time = chance.choice(["", "a", "a\0", "ab", "b"]), chance.randrange(-20, 20)
        expected.setdefault(key, []).append((time, len(text)))
        text += f"{key},{time}\n"
    result = run(
        ByTime(), write("in.txt", text), "out", split_size=chance.choice([900, 9000]), sort_memory=8000, **HERE
    )
    assert sorted(result) == sorted((key, sorted(values, key=lambda v: -v[0])) for key, values in expected.items())


class HotKey(Job):
    def map(self, offset, line):
        yield "hot", (offset * 7919 % 1000, os.urandom(20_000))

    def secondary_key(self, key, value):
        return value[0]

    def reduce(self, key, values):
        tracemalloc.start()
        last, held = 0, []
        for rank, _ in values:
            assert rank >= last
            last = rank
            held.append(pa.total_allocated_bytes() + tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        yield len(held), max(held)


def test_a_secondary_sort_does_not_hold_a_hot_key():
    before = pa.total_allocated_bytes()
    [(count, held)] = run(HotKey(), write("in.txt", "x\n" * 3000), "out", sort_memory=2 << 20, **HERE)
    assert count == 3000 and held - before < 3000 * 20_000 / 5


class InMapper(Job):
    """As in Hadoop, it never empties what it has gathered."""

    def __init__(self, flag):
        self.flag, self.lines = flag, []

    def setup(self):
        self.counts = Counter()

    def map(self, key, line):
        self.counts.update(line.split())
        self.lines.append(line)
        if line == "flaky" and not os.path.exists(self.flag):
            os.mkdir(self.flag)
            raise TransientError("once")

    def cleanup(self):
        yield from self.counts.items()
        yield "lines", len(self.lines)

    def reduce(self, word, counts):
        yield word, sum(counts)


@pytest.mark.parametrize("local", [True, False])
def test_cleanup_gives_what_one_attempt_gathered_and_no_more(local, tmp_path):
    write("in.txt", "a b a\n" * 500 + "flaky\n")
    folders = [str(ROOT / "tests"), str(Path(__file__).parent)]
    write("job.py", f"import sys\nsys.path += {folders!r}\nfrom test_joins import InMapper\n")
    options = ["--set", f"flag={tmp_path}/flag", "--split-size", "500", *["--local"] * local]
    facereduce("run", "job.py:InMapper", "in.txt", "-o", "out.txt", *options)
    assert os.path.exists("flag") and Path("out.txt").read_text() == "a\t1000\nb\t500\nflaky\t1\nlines\t501\n"


def test_a_batch_that_may_be_half_gathered_is_not_mapped_again():
    class Batches(Job):
        def map_batch(self, batch):
            if len(batch) > 1:
                raise ValueError("half way")
            return batch

        def cleanup(self):
            return None

    with pytest.raises(ValueError, match="half way"):
        run(Batches(), write("in.txt", "a\nb\n"), "out", max_errors=5, **HERE)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("mapper", "`map`"), ("reducer", "`reduce`"), ("combiner", "`combine`"), ("reducer_final", "second job")],
)
def test_a_hook_under_another_name_is_refused(name, advice):
    with pytest.raises(FacereduceError, match=f"Old has a method `{name}`.*{advice}"):
        run(type("Old", (Job,), {name: lambda *_: ()})(), write("in.txt", "a\n"), "out", **HERE)
    assert not os.path.exists("out")


def test_a_helper_may_have_such_a_name():
    job = type("Helped", (WordCount,), {"mapper": lambda *_: ()})()
    assert dict(run(job, write("in.txt", "a\n"), "out", **HERE)) == {"a": 1}
