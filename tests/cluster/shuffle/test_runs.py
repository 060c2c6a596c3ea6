"""Jobs with few reducers, whose maps sort."""

import random
from collections import defaultdict
from contextlib import suppress

import pyarrow as pa
import pytest
from support import HERE, WordCount, phases_of, write

from facereduce import Job, run
from facereduce.cluster.run import map_side
from facereduce.cluster.shuffle import runs
from facereduce.cluster.shuffle.sorting import in_blocks
from facereduce.toolkit import SplitJob, key_starts


class Lists(Job):
    num_partitions = 1

    def map(self, key, line):
        yield line[:2], line

    def reduce(self, key, lines):
        yield key, list(lines)


class ListsOfFloats(Lists):
    """Arrow cannot sort its keys as they are."""

    def map(self, key, line):
        yield int(line[:2]) / 4, line

    def reduce_batch(self, batch):
        return Job.reduce_batch(self, batch)


class ListsByParity(Lists):
    num_partitions = 2

    def partition(self, key, partitions):
        return int(key) % 2


class ListsByLastDigit(ListsByParity):
    def secondary_key(self, key, line):
        return line[-1]


def lines_file(path, count=600):
    chance = random.Random(0)
    lines = [f"{chance.choice([11, chance.randrange(10, 60)])}{chance.randrange(1000)}" for _ in range(count)]
    write(path, "\n".join(lines))
    return lines


@pytest.mark.parametrize(("split_size", "rounds"), [(2000, 0), (50, 1), (3, 2)])
@pytest.mark.parametrize("job", [Lists(), ListsOfFloats(), ListsByParity(), ListsByLastDigit()])
def test_values_arrive_in_order_after_any_number_of_merges(tmp_path, monkeypatch, job, split_size, rounds):
    monkeypatch.setattr(runs, "FAN_IN", 8)
    groups = defaultdict(list)
    for line in lines_file(tmp_path / "in", 100):
        for key, value in job.map(None, line):
            groups[key].append(value)
    if isinstance(job, ListsByLastDigit):
        groups = {key: sorted(lines, key=lambda line: line[-1]) for key, lines in groups.items()}
    result = run(job, tmp_path / "in", tmp_path / "out", **HERE, split_size=split_size, sort_memory=5000)
    assert sorted(result) == sorted(groups.items())
    assert phases_of(tmp_path / "out") == ["map", *["sort"] * rounds, "reduce"]


def test_one_maps_many_spills_are_merged_by_many_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr("facereduce.cluster.shuffle.pairs.BATCH_BYTES", 1)
    lines = lines_file(tmp_path / "in")
    result = run(Lists(), tmp_path / "in", tmp_path / "out", **HERE, sort_memory=500)
    assert [line for _, some in result for line in some] == sorted(lines, key=lambda line: line[:2])
    assert phases_of(tmp_path / "out") == ["map", "sort", "reduce"]
    assert len(list(tmp_path.glob("out/_facereduce/shuffle-*"))) == 1  # the map's alone is kept


class HotAtTheEnd(Job):
    """Its first batch has no repeats, after which a map does not combine."""

    num_partitions, batch_size = 1, 100

    def map_batch(self, batch):
        return pa.table({"word": batch["value"], "count": [1] * len(batch)})

    def combine_batch(self, batch):
        return batch.group_by("word", use_threads=False).aggregate([("count", "sum")])

    def reduce_batch(self, batch):
        self.increment("largest batch", max(0, len(batch) - self._tally.counters["largest batch"]))
        return self.combine_batch(batch)


def test_a_hot_key_is_combined_before_reduce_batch_holds_it(tmp_path):
    write(tmp_path / "in", "".join(f"{number}\n" for number in range(100)) + "hot\n" * 10_000)
    result = run(HotAtTheEnd(), tmp_path / "in", tmp_path / "out", **HERE, sort_memory=20_000, split_size=10**6)
    assert dict(result)["hot"] == 10_000 and result.counters["largest batch"] < 1000


class FirstKey(SplitJob):
    num_partitions = 1

    def map_batch(self, batch):
        return batch.select(["value"])

    def combine_batch(self, batch):
        return batch

    def reduce_partition(self, number, rows):
        first = next(rows)
        yield first.take(key_starts(first)[:1])


def test_a_reducer_may_stop_early(tmp_path):
    lines = lines_file(tmp_path / "in")
    result = run(FirstKey(), tmp_path / "in", tmp_path / "out", **HERE, sort_memory=2000, split_size=900)
    assert list(result) == [(min(lines), None)]


class CatchesAll(Lists):
    def reduce(self, key, lines):
        with suppress(Exception):
            yield key, list(lines)


def test_a_damaged_run_is_made_again_even_if_reduce_catches_the_error(tmp_path):
    lines = [f"11{number}" for number in range(3000)]
    options = HERE | {"sort_memory": 20_000, "split_size": 9000}
    result = run(CatchesAll(), write(tmp_path / "in", "\n".join(lines)), tmp_path / "out", **options)
    [part], damaged = result.parts(), max(tmp_path.glob("out/_facereduce/shuffle-*"))
    part.location.delete()
    data = bytearray(damaged.read_bytes())
    data[len(data) // 2] ^= 1
    damaged.write_bytes(data)
    assert dict(run(CatchesAll(), tmp_path / "in", tmp_path / "out", **options)) == {"11": lines}


def test_a_large_dictionary_is_not_written_again_for_every_row():
    names = pa.DictionaryArray.from_arrays(list(range(200)), [f"{number:099}" for number in range(1000)])
    assert len(list(in_blocks([pa.table({"name": names})], memory=64_000))) == 1


def test_map_output_of_another_version_is_made_again(tmp_path, monkeypatch):
    def shuffle_files():
        run(WordCount(), tmp_path / "in", tmp_path / "out", **HERE)
        return {path.name for path in tmp_path.glob("out/_facereduce/shuffle-*")}

    write(tmp_path / "in", "a b a")
    before = shuffle_files()
    assert before == shuffle_files()
    monkeypatch.setattr(map_side, "SHUFFLE_VERSION", 0)
    assert not before & shuffle_files()
