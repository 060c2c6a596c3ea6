"""`status`, `--limit`, and the small things that tell a user where a run stands."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import HERE, SAMPLES, WordCount, cat, facereduce, write

from facereduce import FacereduceError, Job, Result, run, stream
from facereduce.cluster.core.version import __version__
from facereduce.cluster.output import status
from facereduce.cluster.output.layout import read_record, write_record
from facereduce.cluster.storage.location import Location
from facereduce.jobs.duplicates.command import dedup_images
from facereduce.jobs.export.pack import Pack


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(3):
        write(f"in/{number}.txt", "".join(f"w{number}{line}\n" for line in range(10)))


def status_of(output):
    return status.read_status(Location.parse(output))


def test_a_run_is_seen_running_then_abandoned_then_finished(tmp_path):
    os.symlink("nowhere", "in/00.txt")
    mapper = f"cat; while [[ $map_input_file = *2.txt && ! -d {tmp_path}/go ]]; do sleep 0.1; done"
    arguments = ["stream", "in", "-o", "out", "--mapper", mapper, "--split-size", "100", "--local"]
    with subprocess.Popen([sys.executable, "-m", "facereduce", *arguments]) as driver:
        try:
            deadline = time.monotonic() + 60
            while not os.path.exists("out/_facereduce/status.json") or not (seen := status_of("out"))["errors"]:
                assert time.monotonic() < deadline
                time.sleep(0.2)
            words = facereduce("status", "out").stdout
        finally:
            driver.kill()
    [phase] = seen["phases"]
    assert (seen["state"], seen["errors"], phase["name"], phase["tasks"]) == ("running", 1, "map", 4)
    assert 0 < phase["share"] < 1 and phase["records_per_second"] > 0 and phase["seconds_left"] is not None
    assert all(text in words for text in ["running", " of 4 tasks", " left", "Errors so far: 1", "0.txt"])
    assert status_of("out")["state"] == "abandoned"
    os.mkdir("go")
    facereduce(*arguments)
    after = json.loads(facereduce("status", "out", "--json").stdout)
    assert (after["state"], after["counters"]["records_done"]) == ("finished", 30)
    assert [(phase["name"], phase["share"]) for phase in after["phases"]] == [("map", 1), ("reduce", 1)]


def test_a_failure_is_shown_and_a_refused_run_leaves_the_status_alone():
    with pytest.raises(FacereduceError):
        stream("in", "out.txt", "cat", "head -1 >&2; exit 4", **HERE)
    seen = status_of("out.txt")
    assert seen["state"] == "failed" and "status 4" in seen["failure"] and "w00" not in json.dumps(seen)
    with pytest.raises(FacereduceError, match="another job"):
        run(WordCount(), "in", "out.txt", **HERE)
    assert status_of("out.txt") == seen
    assert "not the output of a job" in facereduce("status", "in", status=1).stderr


def test_on_another_machine_with_another_clock_only_silence_counts(monkeypatch):
    run(WordCount(), "in", "out", **HERE)
    file = Location.parse("out/_facereduce/status.json")
    record = read_record(file) | {"state": "running", "host": "elsewhere", "updated": time.time() - 3600}
    write_record(file, record)
    monkeypatch.setattr(status.time, "sleep", lambda _: None)
    assert status_of("out")["state"] == "abandoned"
    monkeypatch.setattr(status.time, "sleep", lambda _: write_record(file, record | {"updated": record["updated"] + 2}))
    assert status_of("out")["state"] == "running"
    file.delete()  # as in an output of release 0.1.0
    assert status_of("out")["state"] == "finished"


def test_status_on_a_store(bucket):
    run(WordCount(), "in", f"{bucket}/out", **HERE)
    assert status_of(f"{bucket}/out")["state"] == "finished"


@pytest.mark.parametrize("limit", [1, 10, 13, 29])
def test_a_trial_takes_the_first_records(limit):
    result = run(WordCount(), "in", "out", limit=limit, split_size=20, **HERE)
    assert sorted(word for word, _ in result) == [f"w{number:02}" for number in range(limit)]
    assert result.limit == result.counters["records_in"] == limit


def test_a_trial_is_never_taken_for_the_whole():
    assert "trial on the first 13" in facereduce("wordcount", "in", "-o", "out", "--limit", 13, "--local").stderr
    assert not os.path.exists("out/_SUCCESS")
    assert "trial" in facereduce("cat", "out").stderr and "trial" in facereduce("status", "out").stdout
    with pytest.raises(FacereduceError, match="it is a trial"):
        run(Job(), "out", "next", **HERE)
    assert run(Job(), "out", "next", allow_incomplete=True, **HERE).limit == 13 and not os.path.exists("next/_SUCCESS")

    for limit, rows in (25, 25), (2, 2), (None, 30), (30, 30):
        assert len(list(run(WordCount(), "in", "own", limit=limit, **HERE))) == rows
        assert os.path.exists("own/_SUCCESS") == (rows == 30) == (Result("own").limit is None)
    with pytest.raises(FacereduceError, match="a trial would drop"):
        run(WordCount(), "in", "own", limit=29, **HERE)
    assert len(cat("own")) == 30 and os.path.exists("own/_SUCCESS")


def test_a_trial_of_several_jobs_that_ends_inside_a_shard():
    os.mkdir("photos")
    for number in range(5):
        shutil.copy(next(SAMPLES.glob("*.jpg")), f"photos/{number}.jpg")
    run(Pack(), "photos", "shards", split_size=1 << 30, **HERE)
    assert dedup_images("shards", "out", near=True, limit=3, **HERE).limit == 3
    assert len(cat("out")) == 3 and not os.path.exists("out/_SUCCESS") and status_of("out")["limit"] == 3
    assert dedup_images("shards", "out", near=True, **HERE).limit is None
    assert len(cat("out")) == 5 and os.path.exists("out/_SUCCESS") and status_of("out")["state"] == "finished"


def test_the_version_and_a_dash_for_the_output():
    assert facereduce("--version").stdout == f"facereduce {__version__}\n"
    for command in "wordcount", "dedup-images", "index":
        assert "facereduce cat" in facereduce(command, "in", "-o", "-", status=1).stderr
    with pytest.raises(FacereduceError, match="facereduce cat"):
        run(WordCount(), "in", "-", **HERE)
    assert not Path("-").exists()
