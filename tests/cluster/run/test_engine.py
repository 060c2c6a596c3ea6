"""The programming model, against a plain MapReduce in memory."""

import csv
import random
import sys
import tracemalloc
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support import HERE, WordCount, cat, write

from facereduce import BadRecord, FacereduceError, Job, Result, mapreduce, run
from facereduce.cluster.shuffle.sorting import key_starts

KEYS = {
    "text": lambda n: ["", "a", "a\0", "Z", "é", "～", "😀", "10", "9", "x" * 20][n % 10],
    "numbers": lambda n: [0, -1, 2.5, -2.5, 2**70, 2**70 + 1, 1e300, 7][n % 8],
    "tuples": lambda n: (n % 3, "ab"[: n % 3], n % 2),
    "bytes": lambda n: bytes([n % 7]) * (n % 3),
}
VALUES = [
    1,
    2.5,
    "x",
    None,
    (1, "a"),
    [1, 2],
    {"a": 1},
    {"b": [None]},
    {},
    {1: 2},
    {3},
    b"\xff",
    2**80,
    True,
    {"$set": 1},
]


@dataclass(frozen=True)
class Scatter(Job):
    keys: str

    def map(self, key, line):
        number = int(line)
        for step in range(number % 4):
            yield KEYS[self.keys](number + step), VALUES[(number + step) % len(VALUES)]


class Collect(Scatter):
    def reduce(self, key, values):
        values = list(values)
        yield key, values[0]
        yield key, values


class Joins(Scatter):
    """A combiner that would show any change in the order of the values."""

    def map(self, key, line):
        return ((key, [value]) for key, value in super().map(key, line))

    def reduce(self, key, lists):
        yield key, [value for values in lists for value in values]

    combine = reduce


def numbers_file(path, seed, count=400):
    chance = random.Random(seed)
    numbers = [str(chance.randrange(1000)) for _ in range(count)]
    write(path, "\n".join(numbers))
    return numbers


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("kind", [Collect, Joins])
def test_the_engine_equals_mapreduce_in_memory(tmp_path, monkeypatch, kind, keys, seed):
    monkeypatch.setattr("facereduce.cluster.shuffle.pairs.BATCH_BYTES", [200, 1500, 1 << 20][seed])
    job, groups, chance = kind(keys), defaultdict(list), random.Random(seed)
    for line in numbers_file(tmp_path / "in", seed):
        for key, value in job.map(None, line):
            groups[key].append(value)
    expected = [pair for key in sorted(groups) for pair in job.reduce(key, groups[key])]
    options = {"split_size": chance.randrange(50, 900), "sort_memory": chance.choice([300, 5000, 1 << 20])}
    result = run(job, tmp_path / "in", tmp_path / "out", **HERE, **options)
    assert repr(sorted(result, key=lambda pair: pair[0])) == repr(expected)
    assert result.counters["records_in"] == result.counters["records_done"] == 400


def test_map_only_output_keeps_every_type(tmp_path, monkeypatch):
    monkeypatch.setattr("facereduce.cluster.shuffle.pairs.BATCH_BYTES", 1)  # so that types change within a part
    job = Scatter("numbers")
    expected = [pair for line in numbers_file(tmp_path / "in", 0) for pair in job.map(None, line)]
    result = run(job, tmp_path / "in", tmp_path / "out", **HERE, split_size=200)
    assert repr(list(result)) == repr(expected) and result.counters["records_out"] == len(result.table()) == len(
        expected
    )


@pytest.mark.parametrize("suffix", ["txt", "csv", "jsonl"])
@pytest.mark.parametrize("job", [Collect("text"), Scatter("tuples"), Scatter("numbers")])
def test_merged_text_is_the_same_for_any_split_size(tmp_path, job, suffix):
    numbers_file(tmp_path / "in", 5)
    for size in 37, 500, 10_000:
        run(job, tmp_path / "in", tmp_path / f"{size}.{suffix}", **HERE, split_size=size, sort_memory=size * 10)
    assert len({path.read_bytes() for path in tmp_path.glob(f"*.{suffix}")}) == 1


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "seq", "txt", "tsv"])
def test_every_merged_format_is_in_key_order(tmp_path, suffix):
    run(WordCount(), write(tmp_path / "in", "b a é\n9 10 b Z\n"), tmp_path / f"out.{suffix}", **HERE)
    counts = {"10": 1, "9": 1, "Z": 1, "a": 1, "b": 2, "é": 1}
    assert cat(tmp_path / f"out.{suffix}") == [{"key": key, "value": value} for key, value in counts.items()]
    if suffix == "txt":
        assert (tmp_path / "out.txt").read_text() == "".join(f"{key}\t{value}\n" for key, value in counts.items())


def test_csv_is_safe_in_a_spreadsheet(tmp_path):
    dangerous, harmless = (
        ["=1+1", "@SUM(A1)", "+cmd|x", "-2+f(3)", " =x"],
        ["-5", "+49 30 1234", "007", 'a,"b"', "-1e5"],
    )
    run(Job(), write(tmp_path / "in", "\n".join(dangerous + harmless)), tmp_path / "out.csv", **HERE)
    cells = [row["value"] for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]
    assert cells == [f"'{text}" for text in dangerous] + harmless


class Sums(Job):
    num_partitions = 3

    def map_batch(self, batch):
        numbers = batch["value"].cast(pa.int64())
        return pa.table({"rest": pc.bit_wise_and(numbers, 15), "number": numbers})

    def reduce_batch(self, batch):
        starts = key_starts(batch)
        return pa.table(
            {"rest": batch["rest"].take(starts), "sum": np.add.reduceat(batch["number"].to_numpy(), starts)}
        )


class SumsByRemainder(Sums):
    def partition(self, key, partitions):
        return key % partitions


@pytest.mark.parametrize("memory", [100, 1 << 20])
def test_batch_hooks_see_each_key_whole_and_a_job_can_partition(tmp_path, memory):
    numbers = list(map(int, numbers_file(tmp_path / "in", 1)))
    result = run(SumsByRemainder(), tmp_path / "in", tmp_path / "out", **HERE, split_size=100, sort_memory=memory)
    assert dict(result) == {rest: sum(n for n in numbers if n % 16 == rest) for rest in range(16)}
    assert [pq.read_table(part.location.path)["rest"].to_pylist() for part in result.parts()] == [
        list(range(at, 16, 3)) for at in range(3)
    ]


class OneHotKey(Job):
    def __init__(self, hold):
        self.hold = hold

    def map(self, key, line):
        yield "hot", line * 2000

    def reduce(self, key, values):
        total = peak = 0
        for value in self.hold(values):
            in_use = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes()  # Python's objects, and Arrow's
            total, peak = total + len(value), max(peak, in_use)
        yield total, peak


@pytest.mark.parametrize(("hold", "is_streamed"), [(iter, True), (list, False)])
def test_a_key_far_larger_than_memory_is_streamed(tmp_path, hold, is_streamed):
    """The second case shows that the measure sees values which are held."""
    before = pa.total_allocated_bytes()
    write(tmp_path / "in", "".join(f"{number:010d}\n" for number in range(4000)))
    tracemalloc.start()
    try:
        ((total, peak),) = run(OneHotKey(hold), tmp_path / "in", tmp_path / "out", **HERE, sort_memory=2 << 20)
    finally:
        tracemalloc.stop()
    assert total == 80_000_000 and (peak - before < total / 4) == is_streamed


class GrowsOneValue(Job):
    def map(self, key, line):
        yield from [(line, []), ("hot", [line * 100])]

    def combine(self, key, lists):
        yield key, [text for texts in lists for text in texts]

    def reduce(self, key, lists):
        if key == "hot":
            yield key, max(map(len, lists))


def test_a_value_that_a_combiner_keeps_growing_is_spilled(tmp_path, monkeypatch):
    monkeypatch.setattr("facereduce.cluster.shuffle.pairs.BATCH_BYTES", 50_000)
    write(tmp_path / "in", "".join(f"{number % 500:010d}\n" for number in range(20_000)))
    ((_, longest),) = run(
        GrowsOneValue(), tmp_path / "in", tmp_path / "out", **HERE, sort_memory=10**6, split_size=10**7
    )
    assert 100 < longest < 3000  # of 1 kB each


class Inverse(Job):
    def map(self, key, line):
        yield line, "first"
        if line == "none":
            raise BadRecord("no number")
        yield line, 1 / int(line)


def test_a_bad_record_costs_that_record_and_all_its_output(tmp_path, capsys):
    result = run(Inverse(), write(tmp_path / "in", "1\n0\nnone\n2\n"), tmp_path / "out", local=True, max_errors=5)
    assert [key for key, _ in result] == ["1", "1", "2", "2"]
    assert [(error["key"], error["reason"]) for error in result.errors()] == [
        ("2", "ZeroDivisionError: division by zero"),
        ("4", "no number"),
    ]
    assert [result.counters[name] for name in ("records_in", "records_done", "errors")] == [4, 2, 2]
    shown = capsys.readouterr().err
    assert "1 / int(line)" in shown and "with key 2: '0'" in shown and "mapping.py" not in shown


def test_a_map_that_exits_costs_only_its_record(tmp_path):
    class Exits(Job):
        def map(self, key, line):
            yield line, line == "stay" or sys.exit(3)

    result = run(Exits(), write(tmp_path / "in", "leave\nstay"), tmp_path / "out", **HERE, max_errors=1)
    assert list(result) == [("stay", True)] and next(result.errors())["reason"] == "SystemExit: 3"


def test_a_failing_batch_is_narrowed_to_its_bad_records(tmp_path):
    result = run(Sums(), write(tmp_path / "in", "1\n17\nx\n2\ny\n"), tmp_path / "out", **HERE, max_errors=2)
    assert dict(result) == {1: 18, 2: 2} and [error["key"] for error in result.errors()] == ["5", "9"]


def test_in_process_the_users_own_exception_comes_through(tmp_path):
    with pytest.raises(ZeroDivisionError) as caught:
        run(Inverse(), write(tmp_path / "in", "1\n0\n"), tmp_path / "out", **HERE)
    assert "with key 2: '0'" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [("none\nnone\n", {}, "every record failed"), ("1\nnone\n", {"max_errors": 0}, "max-errors")],
)
def test_too_many_errors_fail_the_run(tmp_path, text, options, message):
    with pytest.raises(FacereduceError, match=message):
        run(Inverse(), write(tmp_path / "in", text), tmp_path / "out", **HERE, **options)
    assert not (tmp_path / "out/_SUCCESS").exists()


class Invert(Job):
    def map(self, word, count):
        yield count, word

    def reduce(self, count, words):
        yield count, sorted(words)


def test_jobs_chain_by_result_or_by_folder(tmp_path):
    counts = run(WordCount(), write(tmp_path / "in", "a b a c"), tmp_path / "counts", **HERE)
    write(tmp_path / "counts/part-99999-stray.parquet", "not listed in the manifest")
    for name, source in ("one", counts), ("two", tmp_path / "counts"):
        assert dict(run(Invert(), source, tmp_path / name, **HERE)) == {1: ["b", "c"], 2: ["a"]}


def test_empty_input_gives_empty_output(tmp_path):
    run(WordCount(), write(tmp_path / "in", ""), tmp_path / "out.txt", **HERE)
    assert (tmp_path / "out.txt").read_bytes() == b"" and len(Result(tmp_path / "out.txt").table()) == 0


@pytest.mark.parametrize("local", [True, False])
def test_mapreduce_folds_in_key_order(local):
    folded = mapreduce(
        lambda emit, x: emit(x % 11, x), lambda key, values, acc: [*acc, (key, values)], [], range(300), local=local
    )
    assert folded == [(key, list(range(key, 300, 11))) for key in range(11)]
    assert mapreduce(print, print, "nothing", [], local=local) == "nothing"
