"""A result does not depend on how its input was split, and other tools read what we read."""

import datetime
import math

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from photo_files import Sizes
from support import HERE, cat, write

from facereduce import FacereduceError, Job, Result, run
from facereduce.cluster.tasks import bad_records

# The values early and late in the input, and whether a plain Parquet type holds both.
MIXTURES = {
    "ints and floats": (0, 0.25, True),
    "nothing and text": (None, "x", True),
    "empty and full lists": ([], [1], True),
    "a member that was missing": ({"a": None, "b": 1}, {"a": "x", "b": 2}, True),
    "numpy": (np.int32(3), np.float32(0.5), True),
    "dates": (None, datetime.date(2020, 2, 29), True),
    "an int that no float holds": (2**60 + 1, 0.5, False),
    "numbers and text": (1, "1", False),
}


class Mixes(Job):
    def __init__(self, mixture):
        self.mixture = mixture

    def map(self, key, line):
        yield int(line), MIXTURES[self.mixture][int(line) >= 30]


class MixesInReduce(Mixes):
    def partition(self, key, partitions):
        return key // 20

    def reduce(self, key, values):
        yield key, next(values)


@pytest.mark.parametrize("mixture", MIXTURES)
@pytest.mark.parametrize(("kind", "output"), [(Mixes, "out"), (MixesInReduce, "out"), (Mixes, "out.parquet")])
def test_all_parts_have_one_schema(tmp_path, kind, output, mixture):
    write(tmp_path / "in/a", "\n".join(map(str, range(30))))
    run(kind(mixture), tmp_path / "in", tmp_path / output, **HERE, split_size=40)
    write(tmp_path / "in/b", "\n".join(map(str, range(30, 60))))
    result = run(kind(mixture), tmp_path / "in", tmp_path / output, **HERE, split_size=40)
    files = sorted(map(str, [*tmp_path.glob("out/*.parquet"), *tmp_path.glob("*.parquet")]))
    assert len({str(pq.read_schema(file).remove_metadata()) for file in files}) == 1
    early, late, is_plain = (each.item() if isinstance(each, np.generic) else each for each in MIXTURES[mixture])
    rows = [(row["key"], row["value"]) for row in cat(tmp_path / output)]
    assert repr(sorted(rows)) == repr(list(enumerate([early] * 30 + [late] * 30)))
    if is_plain:
        assert sorted(duckdb.read_parquet(files).fetchall()) == sorted(rows)
    assert run(kind(mixture), tmp_path / "in", tmp_path / output, **HERE).parts() == result.parts()


def zoned(hour):
    return datetime.datetime(2020, 1, 1, 12 + hour, tzinfo=datetime.timezone(datetime.timedelta(hours=hour)))


SPELLINGS = {
    "one": lambda: [1, 1.0, True, np.int8(1)],
    "zero": lambda: [0.0, -0.0, 0, False],
    "a moment": lambda: [zoned(2), zoned(0), zoned(-5), zoned(1)],
    "no number": lambda: [float("nan"), -math.nan, math.nan, np.float32("nan")],
    "tuples": lambda: [(1, float("nan")), (1.0, math.nan), (True, float("nan")), (1, math.nan)],
}


class Spells(Job):
    def __init__(self, key):
        self.key = key

    def map(self, _, line):
        yield SPELLINGS[self.key]()[int(line) % 4], int(line)

    def reduce(self, key, numbers):
        yield "found", list(numbers)


@pytest.mark.parametrize("split_size", [2, 9, 1000])
@pytest.mark.parametrize("key", SPELLINGS)
def test_equal_keys_are_one_key_at_any_split_size(tmp_path, key, split_size):
    source = write(tmp_path / "in", "\n".join(map(str, range(12))))
    assert list(run(Spells(key), source, tmp_path / "out", **HERE, split_size=split_size)) == [("found", [*range(12)])]


def test_batch_hooks_never_get_one_key_under_two_types(tmp_path):
    class Typed(Job):
        def map(self, key, line):
            yield (float if "." in line else int)(line), 1

        def reduce_batch(self, batch):
            return batch

    with pytest.raises(FacereduceError, match="one schema"):
        run(Typed(), write(tmp_path / "in", "1\n1\n1.0\n"), tmp_path / "out", **HERE, split_size=2)


class Fickle(Job):
    """One key of many goes astray, in one split."""

    def map(self, key, line):
        self.line = line
        yield from ((number, 1) for number in range(300))

    def partition(self, key, partitions):
        return (key + (key == 123 and self.line == "c")) % partitions

    def reduce(self, key, values):
        yield key, sum(values)


class FickleInBatches(Fickle):
    def reduce_batch(self, batch):
        return batch


@pytest.mark.parametrize("kind", [Fickle, FickleInBatches])
def test_a_partition_that_changes_its_answer_cannot_split_a_key(tmp_path, kind):
    options = {"split_size": 1, "sort_memory": 2000}
    run(kind(), write(tmp_path / "in/1", "a\nb\n").parent, tmp_path / "out", **HERE, **options)
    write(tmp_path / "in/2", "c")
    with pytest.raises(FacereduceError, match="different answers for one key"):
        run(kind(), tmp_path / "in", tmp_path / "out", **HERE, **options)
    assert Result(tmp_path / "out").is_behind


def test_records_that_the_engine_loses_fail_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(bad_records.Suspects, "portions", lambda self, batch: [batch[:2]] * (not batch.start))
    with pytest.raises(FacereduceError, match="3 records were read, 2 done and 0 listed"):
        run(Job(), write(tmp_path / "in", "a\nb\nc"), tmp_path / "out", **HERE)


def test_so_do_rows_that_the_shuffle_loses(tmp_path, monkeypatch):
    monkeypatch.setattr("facereduce.cluster.tasks.partition_rows.read_section", lambda *_: [])
    with pytest.raises(FacereduceError, match="wrote 1 rows for the reducers, who read 0"):
        run(Spells("one"), write(tmp_path / "in", "1"), tmp_path / "out", **HERE)


def test_and_a_scan_that_lacks_a_row(tmp_path):
    class Drops(Sizes):
        def scan_batch(self, batch):
            return super().scan_batch(batch).slice(1)

    with pytest.raises(FacereduceError, match="gave 0 rows for 1"):
        run(Drops(), write(tmp_path / "a.jpg", "a"), tmp_path / "out", **HERE)


class RejectsFreely(Job):
    def map(self, key, line):
        if line == "bad":
            self.reject(key, "short")
            self.reject(key, "rude")
        yield line, 1

    def combine(self, key, values):
        self.reject(key, "in combine")
        yield key, sum(values)

    def reduce(self, key, values):
        self.reject(key, "in reduce")
        return ()


class RejectsInBatches(RejectsFreely):
    def map_batch(self, batch):
        return pa.table(Job.map_batch(self, batch))


@pytest.mark.parametrize("kind", [RejectsFreely, RejectsInBatches])
def test_a_record_is_one_error_however_it_is_rejected(tmp_path, kind):
    run(kind(), write(tmp_path / "in", "good\nbad\ngood"), tmp_path / "out", **HERE)
    result = Result(tmp_path / "out")
    assert [result.counters[name] for name in ("records_in", "records_done", "errors", "keys_rejected")] == [3, 2, 1, 3]
    assert next(result.errors())["reason"] == "short; rude"
