"""A user's ordinary mistakes, and the machine's passing faults, lose nothing and hide nothing."""

import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from photo_files import JPEG
from support import HERE, ROOT, SAMPLES, WordCount, facereduce, write

from facereduce import FacereduceError, Job, Result, run
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.faces import Faces
from facereduce.jobs.report.page import write_report

# Root reads anything, unless it gives up the right to.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def as_a_user(*arguments):
    command = [*AS_A_USER, sys.executable, "-m", "facereduce", *map(str, arguments), "--local", "--quiet"]
    subprocess.run(command, check=True)
    return Result(arguments[-1])


@pytest.mark.parametrize("suffix", ["txt", "csv", "jsonl", "parquet", "seq"])
@pytest.mark.parametrize(
    "edit", [lambda data: data + b"note", lambda data: data[:-1] + b"!"], ids=["longer", "as long"]
)
def test_an_edited_merged_file_is_replaced_only_on_request(tmp_path, suffix, edit):
    source, output = write(tmp_path / "in", "a b"), tmp_path / f"out.{suffix}"
    run(WordCount(), source, output, **HERE)
    output.write_bytes(written := output.read_bytes())  # as after a copy: another time, and the same bytes
    run(WordCount(), source, output, **HERE)
    output.write_bytes(edit(written))
    with pytest.raises(FacereduceError, match="was edited.*--overwrite"):
        run(WordCount(), write(source, "c"), output, **HERE)
    assert output.read_bytes() == edit(written)
    assert dict(run(WordCount(), source, output, overwrite=True, **HERE)) == {"c": 1}


@pytest.mark.parametrize("job", [WordCount(), Job()], ids=["the same job", "another"])
def test_a_failed_runs_work_folder_gives_no_right_to_the_users_file(tmp_path, job):
    with pytest.raises(FacereduceError, match="not UTF-8"):
        run(WordCount(), write(tmp_path / "in", b"\xe9"), tmp_path / "out.txt", **HERE)
    with pytest.raises(FacereduceError, match="another file"):
        run(job, write(tmp_path / "in", "a"), write(tmp_path / "out.txt", "mine"), **HERE)
    assert (tmp_path / "out.txt").read_text() == "mine"


def test_nor_is_a_file_replaced_that_appears_during_the_run(tmp_path):
    class Meanwhile(Job):
        def setup(self):
            write(tmp_path / "out.txt", "mine")

    with pytest.raises(FacereduceError, match="another file"):
        run(Meanwhile(), write(tmp_path / "in", "a"), tmp_path / "out.txt", **HERE)
    assert (tmp_path / "out.txt").read_text() == "mine"


def test_a_report_replaces_only_an_untouched_report(first_release, tmp_path):
    run(Faces(), SAMPLES, tmp_path / "faces", **HERE)
    page = tmp_path / "report.html"
    facereduce("report", ROOT / "tests/format-1/faces", "-o", page, env={"PYTHONPATH": str(first_release)})
    for _ in "the first release's", "its own":
        write_report(tmp_path / "faces", page)
    for text in page.read_text().replace("<h1>", "<h1>Our "), "<p>My home page":
        with pytest.raises(FacereduceError, match="was edited"):
            write_report(tmp_path / "faces", write(page, text))
        assert page.read_text() == text
    facereduce("report", tmp_path / "faces", "-o", page, "--overwrite")
    assert "<h1>faces" in page.read_text()


@pytest.mark.parametrize("output", ["counts", "counts.txt"])
def test_an_output_is_not_read_through_a_link(tmp_path, output):
    write(tmp_path / "real/a.txt", "a")
    (tmp_path / "link").symlink_to("real")
    run(WordCount(), tmp_path / "link", tmp_path / "real" / output, **HERE)
    (tmp_path / "real/shortcut").symlink_to(output)
    assert dict(run(WordCount(), tmp_path / "link", tmp_path / "real" / output, **HERE)) == {"a": 1}
    with pytest.raises(FacereduceError, match="both input and output"):
        run(WordCount(), tmp_path / "link" / output, tmp_path / "real" / output, overwrite=True, **HERE)


@pytest.mark.parametrize(
    ("count", "gone", "is_refused"), [(2, 1, False), (3, 2, True), (12, 5, False), (100, 20, False), (100, 21, True)]
)
def test_a_rerun_drops_a_few_files_but_not_many(tmp_path, count, gone, is_refused):
    paths = [write(tmp_path / f"in/{number}.txt", "a") for number in range(count)]
    run(WordCount(), tmp_path / "in", tmp_path / "out", **HERE)
    for path in paths[:gone]:
        path.unlink()
    if is_refused:
        with pytest.raises(FacereduceError, match=f"{gone} of the {count} inputs.*--overwrite"):
            run(WordCount(), tmp_path / "in", tmp_path / "out", **HERE)
        assert dict(Result(tmp_path / "out")) == {"a": count} and (tmp_path / "out/_SUCCESS").exists()
    assert dict(run(WordCount(), tmp_path / "in", tmp_path / "out", overwrite=is_refused, **HERE)) == {
        "a": count - gone
    }


def test_other_input_is_refused_and_changed_or_added_input_is_not(tmp_path):
    first, second = write(tmp_path / "week1/a.txt", "a").parent, write(tmp_path / "week2/a.txt", "b").parent
    run(WordCount(), first, tmp_path / "out", **HERE)
    run(Job(), tmp_path / "out", tmp_path / "next", **HERE)
    with pytest.raises(FacereduceError, match="would be dropped"):
        run(WordCount(), second, tmp_path / "out", **HERE)
    write(first / "a.txt", "changed")
    run(WordCount(), [first / "a.txt", second], tmp_path / "out", **HERE)
    assert dict(run(Job(), tmp_path / "out", tmp_path / "next", **HERE)) == {"changed": 1, "b": 1}


@pytest.mark.parametrize(
    ("output", "source"), [("out", "out"), ("out", "out/*.seq"), ("all/out", "all"), ("out.seq", "out.seq")]
)
def test_a_failed_runs_output_is_taken_only_on_request(tmp_path, output, source):
    for number in range(4):
        write(tmp_path / f"in/{number}.jpg", JPEG * 99)
    shard = run(Pack(), tmp_path / "in", tmp_path / "shard", **HERE).parts()[0].location.read()
    with pytest.raises(FacereduceError, match="damaged"):
        run(Pack(), write(tmp_path / "cut.seq", shard[:-9]), tmp_path / output, **HERE)
    with pytest.raises(FacereduceError, match="incomplete.*--allow-incomplete"):
        run(Pack(), tmp_path / source, tmp_path / "next", **HERE)
    assert len(list(run(Pack(), tmp_path / source, tmp_path / "next", allow_incomplete=True, **HERE))) == 3


@pytest.mark.parametrize("source", ["in", "in/**/*.jpg"])
def test_a_bad_entry_costs_only_itself_and_is_done_once_it_is_mended(tmp_path, source):
    for name in "a.jpg", "denied.jpg", "locked/b.jpg":
        write(tmp_path / "in" / name, JPEG)
    (tmp_path / "in/away.jpg").symlink_to(tmp_path / "unmounted.jpg")
    (tmp_path / "in/loop.jpg").symlink_to("loop.jpg")
    for name in "denied.jpg", "locked":
        (tmp_path / "in" / name).chmod(0)
    result = as_a_user("pack", tmp_path / source, "-o", tmp_path / "out")
    assert sorted(error["key"] for error in result.errors()) == ["away.jpg", "denied.jpg", "locked", "loop.jpg"]
    assert (result.counters["records_in"], list(dict(result))) == (5, ["a.jpg"])
    (tmp_path / "in/denied.jpg").chmod(0o600)
    assert list(dict(as_a_user("pack", tmp_path / source, "-o", tmp_path / "out"))) == ["a.jpg", "denied.jpg"]
    (tmp_path / "in/locked").chmod(0o700)
    write(tmp_path / "unmounted.jpg", JPEG)
    result = as_a_user("pack", tmp_path / source, "-o", tmp_path / "out")
    assert [error["key"] for error in result.errors()] == ["loop.jpg"] and len(dict(result)) == 4


def test_a_glob_in_a_folder_with_brackets(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "[2019] trip/a.txt", "a").parent)
    assert dict(run(WordCount(), "[ab].t*", tmp_path / "out", **HERE)) == {"a": 1}


class Needy(Job):
    def __init__(self, error):
        self.error = error

    def fingerprint_fields(self):
        return {}

    def map(self, key, line):
        if line == "b" and self.error:
            raise self.error
        self.increment("errors")
        self.increment("records_in", 5)
        yield line, 1


@pytest.mark.parametrize(
    ("error", "keys"),
    [(MemoryError, "ab"), (PermissionError, "ab"), (RuntimeError("CUDA out of memory"), "ab"), (ValueError, "a")],
)
def test_a_rerun_tries_again_where_the_machine_was_at_fault(tmp_path, error, keys):
    source = write(tmp_path / "in", "a\nb\n")
    assert run(Needy(error), source, tmp_path / "out.txt", max_errors=1, **HERE).counters["errors"] == 1
    assert "".join(dict(run(Needy(None), source, tmp_path / "out.txt", **HERE))) == keys


def test_a_jobs_counters_cannot_touch_the_accounts(tmp_path):
    counters = run(Needy(None), write(tmp_path / "in", "a"), tmp_path / "out", **HERE).counters
    assert [counters[name] for name in ("errors", "records_in", "job_errors", "job_records_in")] == [0, 1, 1, 5]


@pytest.mark.parametrize("command", ["wordcount", "dedup", "index"])
def test_an_unreadable_text_file_and_a_name_that_is_not_utf8_stop_nothing(tmp_path, command):
    write(tmp_path / os.fsdecode(b"in/caf\xe9/caf\xe9.txt"), "readable")
    write(tmp_path / "in/a.txt", "denied\n" * 20_000).chmod(0)
    result = as_a_user(command, tmp_path / "in", "-o", tmp_path / "out")
    assert [error["key"] for error in result.errors()] == ["a.txt"] and result.counters["records_done"] == 1
    (tmp_path / "in/a.txt").chmod(0o600)
    assert not list(as_a_user(command, tmp_path / "in", "-o", tmp_path / "out").errors())


def test_an_edited_part_is_replaced_only_on_request(tmp_path):
    source = write(tmp_path / "in", "a\nb")
    (part,) = (part.location.path for part in run(Job(), source, tmp_path / "out", **HERE).parts())
    pq.write_table(pq.read_table(part).slice(1).replace_schema_metadata(), part)
    with pytest.raises(FacereduceError, match="was edited.*--overwrite"):
        run(Job(), source, tmp_path / "out", **HERE)
    assert (
        len(pq.read_table(part)) == 1 and len(list(run(Job(), source, tmp_path / "out", overwrite=True, **HERE))) == 2
    )


def test_shards_that_were_moved_in_from_another_output_stay(tmp_path):
    for name in "ours", "theirs":
        run(Pack(), write(tmp_path / f"{name}-in/{name}.jpg", JPEG).parent, tmp_path / name, **HERE)
    (shard,) = tmp_path.glob("theirs/*.seq")
    moved = shard.rename(tmp_path / "ours" / shard.name)
    for number, overwrite in enumerate([False, False, True]):
        run(
            Pack(),
            write(tmp_path / f"ours-in/{number}.jpg", JPEG).parent,
            tmp_path / "ours",
            overwrite=overwrite,
            **HERE,
        )
        assert moved.exists()
