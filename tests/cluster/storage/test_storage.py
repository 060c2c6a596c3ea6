"""A real S3 server on loopback."""

import gzip
import itertools
import shutil
import time

import pytest
from support import HERE, SAMPLES, WordCount, cat, write

from facereduce import FacereduceError, Job, Result, run
from facereduce.cluster.formats import format
from facereduce.cluster.output import lock
from facereduce.cluster.storage import remote
from facereduce.cluster.storage.location import Location
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.index.build import build_index
from facereduce.jobs.index.search import Index


def test_input_shuffle_and_merged_output_on_s3(bucket):
    write(f"{bucket}/books/a b%20é.txt", "a b a\n" * 50)
    assert dict(run(WordCount(), f"{bucket}/books/*.txt", f"{bucket}/counts.txt", **HERE, split_size=100)) == {
        "a": 100,
        "b": 50,
    }
    write(f"{bucket}/books/more.txt", "c")
    run(WordCount(), f"{bucket}/books/*.txt", f"{bucket}/counts.txt", **HERE)
    assert Location.parse(f"{bucket}/counts.txt").read() == b"a\t100\nb\t50\nc\t1\n"
    assert not Location.parse(f"{bucket}/_counts.txt.work/_facereduce/staging").files()


def test_search_on_s3(bucket):
    build_index(write(f"{bucket}/in.csv", "id,text\n1,red\n2,green\n"), f"{bucket}/index", **HERE)
    assert [id for id, _ in Index(f"{bucket}/index").search("green")] == ["2"]


def test_a_uri_never_shows_its_credentials(s3_server):
    uri = f"s3://key:secret@bucket/a b?scheme=http&endpoint_override={s3_server['AWS_ENDPOINT_URL'].removeprefix('http://')}"
    assert str(Location.parse(uri) / "c.jpg") == "s3://bucket/a b/c.jpg"


class Flaky:
    """A store, or a file in it, whose calls fail when `fails` says so."""

    def __init__(self, real, fails):
        self._real, self._fails = real, fails

    closed = False

    def __getattr__(self, name):
        def call(*arguments, **options):
            if self._fails(name, *arguments):
                raise OSError(f"AWS Error SLOW_DOWN during {name}")
            answer = getattr(self._real, name)(*arguments, **options)
            return Flaky(answer, self._fails) if name == "open_input_file" else answer

        return call


def make_flaky(monkeypatch, fails):
    real = Location._fs.fget
    monkeypatch.setattr(Location, "_fs", property(lambda location: Flaky(real(location), fails)))


def test_an_outage_is_retried_and_blamed_on_no_photo(bucket, monkeypatch):
    for path in SAMPLES.iterdir():
        write(f"{bucket}/photos/{path.name}", path.read_bytes())
    failures = iter(range(1, 5))
    make_flaky(monkeypatch, lambda name, *path: name == "open_input_file" and "jpg" in path[0] and next(failures, 0))
    monkeypatch.setattr(remote, "RETRY_PAUSES", (0, 0))  # so that the task fails too, and is tried again
    result = run(Pack(), f"{bucket}/photos", f"{bucket}/shards", **HERE)
    assert next(failures, None) is None and result.counters["errors"] == 0 and len(cat(result.location)) == 2


@pytest.mark.parametrize("name", ["in.parquet", "in.seq", "in.tar.gz", "in.txt.gz"])
def test_a_read_that_fails_midway_is_never_taken_for_damage(bucket, tmp_path, monkeypatch, name):
    run(Job(), write(tmp_path / "lines", "a\nb\n"), tmp_path / "in.parquet", **HERE)
    run(Job(), tmp_path / "lines", tmp_path / "in.seq", **HERE)
    write(tmp_path / "in.txt.gz", gzip.compress(b"a\nb\n"))
    shutil.make_archive(tmp_path / "in", "gztar", SAMPLES)
    source, reads = write(f"{bucket}/{name}", (tmp_path / name).read_bytes()), itertools.count(1)
    make_flaky(monkeypatch, lambda name, *_: name == "read_at" and next(reads) == 2)  # past the file's start
    monkeypatch.setattr(remote, "RETRY_PAUSES", ())
    for constant in "SMALL_REMOTE_BYTES", "HEAD_BYTES":
        monkeypatch.setattr(format, constant, 10)
    assert len(list(run(Job(), source, tmp_path / "out", **HERE, split_size=1 << 30))) == 2 and next(reads) > 3


def test_a_live_lease_refuses_and_a_dead_one_is_taken_over(bucket, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 2.0)
    source, state = write(f"{bucket}/in", "a"), Location.parse(f"{bucket}/out/_facereduce")
    with lock.exclusive(state, state.parent), pytest.raises(FacereduceError, match="another run"):
        run(WordCount(), source, f"{bucket}/out", **HERE)
    write(state / "leases/of-a-killed-driver", "x")
    run(WordCount(), source, f"{bucket}/out", **HERE)
    assert dict(Result(f"{bucket}/out")) == {"a": 1} and not (state / "leases").files()


def test_a_driver_that_could_not_renew_its_lease_stops_writing(bucket, monkeypatch):
    def cut_off(*_):
        raise OSError("no route")

    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    with lock.exclusive(folder := Location.parse(f"{bucket}/out"), folder) as may_write:
        may_write()
        monkeypatch.setattr(Location, "write", cut_off)
        time.sleep(1.2)
        with pytest.raises(FacereduceError, match="lapsed"):
            may_write()
