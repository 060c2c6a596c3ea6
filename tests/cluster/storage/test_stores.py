"""Each store's own habits, and what a job costs in requests."""

import random
import zipfile

import boto3
import pytest
from mock_stores import Hdfs, S3Gate, gcs_uris, serving
from photo_files import JPEG, tar_of, zip_of
from support import HERE, WordCount, write

from facereduce import FacereduceError, Job, run
from facereduce.cluster.output import merged_file
from facereduce.cluster.shuffle import bundles
from facereduce.cluster.storage import location
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.index.build import build_index
from facereduce.jobs.index.search import Index
from facereduce.toolkit import Location


@pytest.fixture
def gate(s3_server):
    with serving(S3Gate(s3_server["AWS_ENDPOINT_URL"].removeprefix("http://"))) as gate:
        yield gate


@pytest.fixture(params=["gs", "hdfs", "s3a", "one prefix"])
def uri(request, tmp_path, monkeypatch):
    """Gives a path's URI on the store."""
    if request.param == "gs":
        with gcs_uris() as uris:
            yield uris
    elif request.param == "hdfs":
        monkeypatch.setattr(location, "file_system", lambda root: (Hdfs(tmp_path), "/"))
        yield lambda path: f"hdfs://namenode:8020/user/{path}"
    elif request.param == "s3a":
        yield (request.getfixturevalue("bucket").replace("s3:", "s3a:") + "/{}").format
    else:
        bucket, gate = map(request.getfixturevalue, ["bucket", "gate"])
        gate.prefix = "teams/ours/"
        yield lambda path: gate.uri(f"{bucket}/teams/ours/{path}".rstrip("/"))


def test_jobs_run_rerun_chain_and_search(uri):
    write(uri("a.txt"), "a b a\n" * 20)
    assert dict(run(WordCount(), uri(""), uri("counts"), **HERE, split_size=40)) == {"a": 40, "b": 20}
    write(uri("b.txt"), "c")
    for _ in range(2):
        counts = run(WordCount(), uri("*.txt"), uri("counts"), **HERE)
        run(Job(), counts, uri("merged/counts.txt"), **HERE)
    assert Location.parse(uri("merged/counts.txt")).read() == b"a\t40\nb\t20\nc\t1\n"
    build_index(write(uri("in.csv"), "id,text\n1,red\n2,green\n"), uri("index"), **HERE)
    assert [id for id, _ in Index(uri("index")).search("green")] == ["2"]
    with pytest.raises(FacereduceError, match="does not exist"):
        run(Job(), uri("absent"), uri("nothing"), **HERE)


def test_a_denied_object_and_a_key_that_arrow_cannot_open_cost_only_themselves(bucket, gate):
    for key in "a.jpg", "denied.jpg", "two//slashes.jpg":
        boto3.client("s3").put_object(Bucket=bucket.removeprefix("s3://"), Key=f"in/{key}", Body=JPEG)
    gate.unreadable = {"in/denied.jpg"}
    result = run(Pack(), gate.uri(f"{bucket}/in"), f"{bucket}/out", **HERE)
    assert [error["key"] for error in result.errors()] == ["denied.jpg", "two//slashes.jpg"]
    assert gate.requests.count(("HEAD", "in/denied.jpg")) == 1 and list(dict(result)) == ["a.jpg"]
    gate.unreadable = set()
    assert list(dict(run(Pack(), gate.uri(f"{bucket}/in"), f"{bucket}/out", **HERE))) == ["a.jpg", "denied.jpg"]


@pytest.mark.parametrize(("count", "most"), [(40, 6), (200, 25)])
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.seq", "a.zip"])
def test_a_container_costs_a_few_requests(bucket, gate, tmp_path, name, count, most):
    photos = {f"{number}.jpg": JPEG + random.Random(number).randbytes(100_000) for number in range(count)}
    write(tmp_path / "a.tar.gz", tar_of(photos, "w:gz") if "gz" in name else "")
    write(tmp_path / "a.zip", zip_of(photos, zipfile.ZIP_STORED))
    run(Pack(), write(tmp_path / "a.tar", tar_of(photos)), tmp_path / "a.seq", **HERE)
    write(f"{bucket}/in/{name}", (tmp_path / name).read_bytes())
    assert run(Job(), gate.uri(f"{bucket}/in"), tmp_path / "out", **HERE).counters["records_done"] == count
    assert 0 < sum(key == f"in/{name}" for _, key in gate.requests) <= most


def test_a_loose_photo_costs_two_requests(bucket, gate, tmp_path):
    for number in range(10):
        write(f"{bucket}/in/{number}.jpg", JPEG * 50_000)
    run(Pack(), gate.uri(f"{bucket}/in"), tmp_path / "out", **HERE)
    assert sum(key.endswith(".jpg") for _, key in gate.requests) == 20


class Lists(Job):
    num_partitions = 12

    def map(self, key, line):
        for number in range(50):
            yield number, line

    def reduce(self, key, lines):
        yield key, "".join(lines)


def test_the_shuffles_requests_do_not_grow_as_maps_times_partitions(bucket, gate, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "USUAL_BYTES", 150_000)
    monkeypatch.setattr(bundles, "SEGMENT_BYTES", 5_000)
    letters = "abcdefghijklmnopqrstuvwxyz"
    result = run(Lists(), write(tmp_path / "in", "\n".join(letters)), gate.uri(f"{bucket}/out"), **HERE, split_size=2)
    reads = sum(method == "GET" and "shuffle-" in key for method, key in gate.requests)
    maps = sum("shuffle-" in entry.name for entry in (result.location / "_facereduce").files())
    assert dict(result) == dict.fromkeys(range(50), letters)
    assert maps >= 24 and maps < reads <= maps + 3 * Lists.num_partitions


@pytest.mark.parametrize("shrinkage", [1, 3, 100])
def test_at_100_gb_the_reducers_look_into_few_files(shrinkage):
    files = [(f"shuffle-{number}", (32 << 20) // shrinkage) for number in range(3200)]
    planned = bundles.plan_bundles(files)
    assert len(planned) <= 32 and [name for bundle in planned for name in bundle] == list(files)
    assert max(sum(dict(bundle).values()) for bundle in planned) <= bundles.MOST_BYTES


def test_a_merged_file_that_s3_cannot_take_is_refused(bucket, monkeypatch):
    monkeypatch.setattr(merged_file, "MOST_S3_BYTES", 3000)
    source = write(f"{bucket}/in", "a long line\n" * 300)
    with pytest.raises(FacereduceError, match="Give a folder"):
        run(Job(), source, f"{bucket}/out.jsonl", **HERE)
    assert not Location.parse(f"{bucket}/out.jsonl").stat()
