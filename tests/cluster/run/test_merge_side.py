"""A merged file that is made in fragments, against the same one made at once."""

import datetime
import random
from dataclasses import dataclass

import pyarrow as pa
import pytest
from support import HERE, cat, phases_of, write

from facereduce import Job, run
from facereduce.cluster.output.ranges import MOST_READINGS, RowGroup, ranges_by_key
from facereduce.cluster.tasks.merging import FragmentTask, JoinTask
from facereduce.toolkit import Location, Output, StoredOutput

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

    def export_batch(self, rows, suffix):
        self.increment("exported", len(rows))
        return rows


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
    monkeypatch.setattr("facereduce.cluster.tasks.merging.WORTH_A_THREAD_BYTES", 0)
    chance = random.Random(0)
    write("in", "".join(f"{chance.randrange(1000) + (1000 if at > 700 else 0)}\n" for at in range(1500)))


@pytest.mark.parametrize("kind", [Keyed, Reduced])
@pytest.mark.parametrize("keys", KEYS)
def test_fragments_give_the_same_bytes_for_any_kind_of_key(tmp_path, keys, kind):
    whole, divided = run(kind(keys), "in", "whole.csv", **HERE), run(kind(keys), "in", "divided.csv", **HERE, **SMALL)
    assert (tmp_path / "divided.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert divided.counters == whole.counters
    assert "fragments" in phases_of("divided.csv") and "fragments" not in phases_of("whole.csv")
    assert divided.counters["exported"] == 1500


@pytest.mark.parametrize("kind", [Reduced, BySecondColumn, AsTheyCome])
@pytest.mark.parametrize("suffix", ["txt", "tsv", "jsonl", "parquet", "seq"])
def test_and_in_any_format(tmp_path, suffix, kind):
    whole, divided = tmp_path / f"whole.{suffix}", tmp_path / f"divided.{suffix}"
    run(kind("text"), "in", whole, **HERE)
    run(kind("text"), "in", divided, **HERE, **SMALL)
    assert ("fragments" in phases_of(divided)) == (kind is not AsTheyCome or suffix in ("tsv", "jsonl"))
    for work in tmp_path.glob("_*.work"):  # so that `cat` reads the files themselves
        work.rename(tmp_path / work.name[1:])
    read = cat if suffix in ("parquet", "seq") else lambda path: path.read_bytes()
    assert read(divided) == read(whole) and len(read(whole)) >= 1500


@pytest.mark.parametrize(("kind", "phases"), [(Keyed, ["sort parts"]), (Reduced, ["reduce"])])
def test_only_parts_that_are_out_of_order_are_sorted_first_and_nothing_of_it_stays(tmp_path, kind, phases):
    run(kind("text"), "in", "out.txt", **HERE, **SMALL)
    assert phases_of("out.txt") == ["map", *phases, "fragments", "merge"]
    maps = len(list(tmp_path.glob("_out.txt.work/_facereduce/shuffle-*")))
    assert maps == 0 if kind is Keyed else 0 < maps < 12
    run(kind("text"), "in", "out.txt", **HERE, **SMALL)
    assert phases_of("out.txt") == []


def test_a_fragment_that_has_become_zeros_is_made_again(tmp_path, monkeypatch):
    join, spoilt = JoinTask.run, []

    def spoiling(task, attempt):
        if not spoilt:
            spoilt.append(fragment := attempt.context.upstream[1])
            fragment.location.write(bytes(fragment.size))
        join(task, attempt)

    run(Keyed("text"), "in", "whole.txt", **HERE)
    monkeypatch.setattr(JoinTask, "run", spoiling)
    run(Keyed("text"), "in", "divided.txt", **HERE, **SMALL)
    assert spoilt and (tmp_path / "divided.txt").read_bytes() == (tmp_path / "whole.txt").read_bytes()


def test_so_is_a_part_whose_footer_is_spoilt_after_the_ranges_were_planned(tmp_path, monkeypatch):
    make, spoilt = FragmentTask.run, []

    def spoiling(task, attempt):
        if not spoilt:
            spoilt.append(part := task.rows.spans[0].part)
            part.location.write(part.location.read()[:-8] + bytes(8))
        make(task, attempt)

    run(Reduced("text"), "in", "whole.txt", **HERE)
    monkeypatch.setattr(FragmentTask, "run", spoiling)
    run(Reduced("text"), "in", "divided.txt", **HERE, **SMALL)
    assert spoilt and (tmp_path / "divided.txt").read_bytes() == (tmp_path / "whole.txt").read_bytes()


def test_an_edit_such_as_forget_deletes_what_a_stopped_merge_left(tmp_path, monkeypatch):
    class NoRows:
        def rows(self, table):
            return table[:0]

        def about(self, about):
            return about

        def counters(self, rows):
            return {}

    def stopped(task, attempt):
        raise KeyboardInterrupt

    monkeypatch.setattr(JoinTask, "run", stopped)
    with pytest.raises(KeyboardInterrupt):
        run(Keyed("text"), "in", "out.txt", **HERE, **SMALL)
    assert {path.suffix for path in tmp_path.rglob("shuffle-*")} == {".rows", ".arrows"}
    StoredOutput.at(Location.parse("out.txt")).revise(NoRows())
    assert not list(tmp_path.rglob("shuffle-*"))


@pytest.mark.parametrize(("parts", "least_ranges"), [(4, 200), (256, 50)])
def test_ranges_are_many_and_read_little_twice(parts, least_ranges):
    chance, groups = random.Random(0), []
    for part in range(parts):
        edges = sorted(chance.sample(range(10**6), 4000 // parts + 50))
        groups += [RowGroup(part, at, 1, range(at, at + 1), edges[at], edges[at + 1]) for at in range(len(edges) - 1)]
    ranges = ranges_by_key(pa.schema([]), groups, range_bytes=8)
    read = sum(span.rows for each in ranges for span in each.spans)
    assert len(ranges) >= least_ranges and len(groups) <= read <= MOST_READINGS * len(groups)
