"""The same command again: resuming, doing only what is new, and refusing to mix results."""

import random
import threading

import pytest
from photo_files import Sizes
from support import HERE, WordCount, write

from facereduce import FacereduceError, Job, Result, run
from facereduce.cluster.output.layout import read_record, write_record
from facereduce.cluster.storage.location import Location


class Spy(Job):
    """Notes the records it is given, outside its fingerprint."""

    def __init__(self, stop_at=None):
        self.seen, self.stop_at = [], stop_at

    def fingerprint_fields(self):
        return {}

    def map(self, key, line):
        if line == self.stop_at:
            raise KeyboardInterrupt
        self.seen.append(line)
        yield line[0], line


class KeyedSpy(Spy):
    def reduce(self, key, values):
        yield key, list(values)


@pytest.mark.parametrize("kind", [Spy, KeyedSpy])
def test_an_interrupted_run_resumes_with_another_split_size(tmp_path, kind):
    lines = [f"{number:03d}" for number in range(300)]
    source = write(tmp_path / "in", "\n".join(lines))
    with pytest.raises(KeyboardInterrupt):
        run(kind(stop_at="200"), source, tmp_path / "out.txt", **HERE, split_size=100)
    with pytest.raises(FacereduceError, match="unfinished"):
        Result(tmp_path / "out.txt")
    run(resumed := kind(), source, tmp_path / "out.txt", **HERE, split_size=77)
    run(kind(), source, tmp_path / "fresh.txt", **HERE)
    assert (
        100 <= len(resumed.seen) <= 125 and (tmp_path / "out.txt").read_bytes() == (tmp_path / "fresh.txt").read_bytes()
    )
    run(idle := kind(), source, tmp_path / "out.txt", **HERE)
    assert idle.seen == []


@pytest.mark.parametrize("kind", [Spy, KeyedSpy, Sizes])
def test_after_any_changes_the_output_is_a_fresh_runs(tmp_path, kind):
    chance, suffix = random.Random(4), ".jpg" if kind is Sizes else ".txt"
    split_size, known = 70_000 if kind is Sizes else 35_000, set()
    for step in range(8):
        changed = set()
        for _ in range(30 if step == 0 else 2):
            path = tmp_path / "in" / f"{chance.randrange(40)}{suffix}"
            if path.exists() and chance.random() < 0.5:
                path.unlink()
                changed.discard(path.name)
            else:
                write(path, "".join(f"{chance.randrange(99)}\n" for _ in range(chance.randrange(1, 9))))
                changed.add(path.name)
        result = run(
            job := kind(),
            tmp_path / "in",
            tmp_path / "out.jsonl",
            **HERE,
            split_size=split_size,
        )
        fresh = run(kind(), tmp_path / "in", tmp_path / "fresh.jsonl", **HERE, overwrite=True)
        assert (tmp_path / "out.jsonl").read_bytes() == (tmp_path / "fresh.jsonl").read_bytes()
        assert result.counters == fresh.counters
        if kind is Sizes:
            assert set(job.seen) == {(tmp_path / "in" / name).read_bytes() for name in changed} - known
            known = {path.read_bytes() for path in (tmp_path / "in").iterdir()}
        elif step:
            assert len(job.seen) < fresh.counters["records_in"] / 2


def test_overwrite_removes_only_what_was_written(tmp_path):
    source, notes = write(tmp_path / "in", "a"), write(tmp_path / "out/part-00000", "mine")
    with pytest.raises(FacereduceError, match="accounts for"):
        run(WordCount(), source, tmp_path / "out", **HERE)
    for job in WordCount(), Job():
        result = run(job, source, tmp_path / "out", **HERE, overwrite=True)
    assert notes.read_text() == "mine" and list(result) == [(0, "a")] and len(list(notes.parent.glob("part-*"))) == 2
    for output in write(tmp_path / "mine.txt", "mine"), source:
        with pytest.raises(FacereduceError):
            run(WordCount(), source, output, **HERE, overwrite=True)
    assert (tmp_path / "mine.txt").read_text() == "mine"


def test_an_output_inside_its_input_is_not_read(tmp_path):
    write(tmp_path / "book.txt", "a a")
    for _ in range(2):
        assert dict(run(WordCount(), tmp_path, tmp_path / "counts.txt", **HERE)) == {"a": 2}


def test_a_second_driver_is_refused(tmp_path):
    started, release = threading.Event(), threading.Event()

    class Waits(Spy):
        def map(self, key, line):
            started.set()
            assert release.wait(30)
            yield key, line

    first = threading.Thread(
        target=run, args=(job := Waits(), write(tmp_path / "in", "a"), tmp_path / "out"), kwargs=HERE
    )
    first.start()
    assert started.wait(30)
    with pytest.raises(FacereduceError, match="another run"):
        run(job, tmp_path / "in", tmp_path / "out", **HERE, overwrite=True)
    release.set()
    first.join()
    assert list(Result(tmp_path / "out")) == [(0, "a")]


def test_a_spoiled_record_is_absent_and_a_later_format_is_refused(tmp_path):
    location, path = Location.parse(tmp_path / "record"), tmp_path / "record"
    write_record(location, {"parts": 12})
    whole = path.read_bytes()
    assert read_record(location) == {"parts": 12}
    for spoiled in whole[:-9], whole.replace(b'"parts": 12', b'"parts": 13'), b"":
        path.write_bytes(spoiled)
        assert read_record(location) is None
    path.write_bytes(whole.replace(b'"format": 3', b'"format": 4'))
    with pytest.raises(FacereduceError, match="later release"):
        read_record(location)
