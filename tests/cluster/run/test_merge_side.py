"""A merged file that is made in pieces, against the same one made at once."""

import datetime
import random
from dataclasses import dataclass

import pyarrow as pa
import pytest
from support import HERE, cat, phases_of, write

from facereduce import Job, run
from facereduce.cluster.output.ranges import MOST_READINGS, RowGroup, ranges_by_key
from facereduce.cluster.tasks.merging import JoinTask
from facereduce.toolkit import Output

SMALL = {"split_size": 700, "sort_memory": 6000}
KEYS = {
    "text": lambda n: f"{'=é,'[n % 3]}{n % 700}",
    "ints": lambda n: n % 700 - 300,
    "with nulls": lambda n: None if n % 9 == 0 else f"{n % 700}",
    "ints, then text": lambda n: n if n < 1000 else f"{n}",
    "floats": lambda n: n % 700 / 4,
    "dates": lambda n: datetime.date(2000, 1, 1) + datetime.timedelta(n % 700),
    "one hot": lambda n: "5" if n % 2 else f"{n}",
    "past statistics": lambda n: f"{n % 700}" + "x" * (5000 if n % 400 == 0 else 0),
}


@dataclass
class Keyed(Job):
    keys: str

    def map(self, key, line):
        yield KEYS[self.keys](int(line)), line


class Reduced(Keyed):
    def reduce(self, key, lines):
        return ((key, line) for line in lines)


class BySecondColumn(Keyed):
    output_settings = Output(sort_column="value")


class AsTheyCome(Keyed):
    output_settings = Output(keeps_order=True)


@pytest.fixture(autouse=True)
def numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("facereduce.cluster.shuffle.pairs.BATCH_BYTES", 2000)  # for many row groups
    chance = random.Random(0)
    write("in", "".join(f"{chance.randrange(1000) + (1000 if at > 700 else 0)}\n" for at in range(1500)))


@pytest.mark.parametrize("kind", [Keyed, Reduced])
@pytest.mark.parametrize("keys", KEYS)
def test_pieces_give_the_same_bytes_for_any_kind_of_key(tmp_path, keys, kind):
    whole, pieced = run(kind(keys), "in", "whole.csv", **HERE), run(kind(keys), "in", "pieced.csv", **HERE, **SMALL)
    assert (tmp_path / "pieced.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert pieced.counters == whole.counters
    assert (phases_of("whole.csv").count("merge"), phases_of("pieced.csv").count("merge")) == (1, 2)


@pytest.mark.parametrize("kind", [Reduced, BySecondColumn, AsTheyCome])
@pytest.mark.parametrize("suffix", ["txt", "tsv", "jsonl", "parquet", "seq"])
def test_and_in_any_format(tmp_path, suffix, kind):
    whole, pieced = tmp_path / f"whole.{suffix}", tmp_path / f"pieced.{suffix}"
    run(kind("text"), "in", whole, **HERE)
    run(kind("text"), "in", pieced, **HERE, **SMALL)
    for work in tmp_path.glob("_*.work"):  # so that `cat` reads the files themselves
        work.rename(tmp_path / work.name[1:])
    read = cat if suffix in ("parquet", "seq") else lambda path: path.read_bytes()
    assert read(pieced) == read(whole) and len(read(whole)) >= 1500


@pytest.mark.parametrize(("kind", "phases"), [(Keyed, ["sort"]), (Reduced, ["reduce"])])
def test_only_parts_that_are_out_of_order_are_sorted_first_and_nothing_of_it_stays(tmp_path, kind, phases):
    run(kind("text"), "in", "out.txt", **HERE, **SMALL)
    assert phases_of("out.txt") == ["map", *phases, "merge", "merge"]
    maps = len(list(tmp_path.glob("_out.txt.work/_facereduce/shuffle-*")))
    assert maps == 0 if kind is Keyed else 0 < maps < 12
    run(kind("text"), "in", "out.txt", **HERE, **SMALL)
    assert phases_of("out.txt") == []


def test_a_piece_that_a_power_cut_left_as_zeros_is_made_again(tmp_path, monkeypatch):
    join, spoilt = JoinTask.run, []

    def after_a_power_cut(task, attempt):
        if not spoilt:
            spoilt.append(piece := attempt.context.upstream[1])
            piece.location.write(bytes(piece.size))
        join(task, attempt)

    run(Keyed("text"), "in", "whole.txt", **HERE)
    monkeypatch.setattr(JoinTask, "run", after_a_power_cut)
    run(Keyed("text"), "in", "pieced.txt", **HERE, **SMALL)
    assert spoilt and (tmp_path / "pieced.txt").read_bytes() == (tmp_path / "whole.txt").read_bytes()


@pytest.mark.parametrize(("parts", "least_ranges"), [(4, 200), (256, 50)])
def test_ranges_are_many_and_read_little_twice(parts, least_ranges):
    chance, groups = random.Random(0), []
    for part in range(parts):
        edges = sorted(chance.sample(range(10**6), 4000 // parts + 50))
        groups += [RowGroup(part, at, 1, edges[at], edges[at + 1]) for at in range(len(edges) - 1)]
    ranges = ranges_by_key(pa.schema([]), groups, range_bytes=8)
    read = sum(span.end - span.start for each in ranges for span in each.spans)
    assert len(ranges) >= least_ranges and len(groups) <= read <= MOST_READINGS * len(groups)
