"""A finished result stays whole until its replacement is complete."""

import os
import shutil
from pathlib import Path

import duckdb
import pytest
from photo_files import JPEG, Sizes
from sequences import Killed, Lines, Reverses, stopping
from support import HERE, WordCount, cat, facereduce, write

from facereduce import FacereduceError, Job, Result, run, stream
from facereduce.jobs.duplicates.command import dedup_images
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.faces import Faces
from facereduce.toolkit import ExtendedJob


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("output", ["out", "out.txt"])
def test_after_a_failed_rerun_readers_get_the_earlier_result_and_are_told(output, overwrite, capsys):
    rows = list(run(Lines(), write("in", "a\nb\n"), output, **HERE))
    with pytest.raises(FacereduceError, match="spoilt"):
        run(Lines(), write("in", "c\n!\n"), output, overwrite=overwrite, **HERE)
    printed = facereduce("cat", output)
    assert printed.stderr.count("behind its input") == 1 and len(printed.stdout.splitlines()) == 2
    run(Job(), output, "next", **HERE)
    assert capsys.readouterr().err.count("behind its input") == 1 and list(Result(output)) == rows
    assert not run(Lines(), write("in", "c\n"), output, **HERE).is_behind


def test_a_mistyped_overwrite_costs_neither_the_result_nor_its_work():
    run(Sizes(), write("in/a.jpg", JPEG), "out", **HERE)
    with pytest.raises(FacereduceError, match="no-such-command"):
        stream(write("a.txt", "a"), "out", "no-such-command", overwrite=True, **HERE)
    assert len(list(run(job := Sizes(), "in/a.jpg", "out", **HERE))) == 1 and not job.setups


def test_a_device_that_is_absent_costs_nothing(portraits):
    run(Faces(), portraits, "out.jsonl", **HERE)
    before = Path("out.jsonl").read_bytes()
    write(portraits / "new.jpg", JPEG)
    with pytest.raises(FacereduceError, match="CUDA"):
        run(Faces(device="cuda:99"), portraits, "out.jsonl", **HERE)
    assert Path("out.jsonl").read_bytes() == before


def test_a_kill_at_any_moment_leaves_no_file_unrecorded():
    for name in "a", "sub/b":
        write(f"in/{name}.jpg", JPEG)
    run(Reverses(), "in", "before", **HERE)
    for moment in range(1, 200):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("before", "out")
        write("in/withdrawn.jpg", JPEG)
        try:
            with stopping(moment, Killed):
                run(Reverses(), "in", "out", **HERE)
            break
        except Killed:
            assert len(cat("out")) in (2, 3)
        os.remove("in/withdrawn.jpg")
        run(Reverses(), "in", "out", **HERE)
        assert sorted(map(str, Path("out").rglob("*.jpg"))) == ["out/a.jpg", "out/sub/b.jpg"]
    assert 20 < moment < 199


@pytest.mark.parametrize("output", ["out", "out.csv", "out.parquet"])
def test_the_verdicts_of_an_unfinished_dedup_images_are_refused(output):
    for name in "a", "b", "c":
        write(f"in/{name}.jpg", JPEG)
    rows = cat(dedup_images("in", output, **HERE).location)
    os.remove("in/a.jpg")
    write("in/cut.seq", b"SEQ\x06")
    with pytest.raises(FacereduceError, match="(?s)damaged.*earlier result is kept"):
        dedup_images("in", output, **HERE)
    assert list(Result(output).rows()) == rows
    for reader in cat, WithoutCopies:
        with pytest.raises(FacereduceError, match="may have gone"):
            reader(output)
    os.remove("in/cut.seq")
    dedup_images("in", output, **HERE)
    assert list(dict(run(Pack(photos=WithoutCopies(output)), "in", "kept", **HERE))) == ["b.jpg"]


def test_duckdb_sees_each_row_once_also_in_steps_and_after_a_failure(portraits):
    def counts():
        return [duckdb.sql(f"select count(image_id) from read_parquet('{path}')").fetchall() for path in paths]

    paths = "out", "out/**/*.parquet"
    dedup_images(portraits, "out", near=True, **HERE)
    assert counts() == [[(2,)]] * 2
    write(portraits / "cut.seq", b"SEQ\x06")
    with pytest.raises(FacereduceError, match="damaged"):
        dedup_images(portraits, "out", near=True, overwrite=True, **HERE)
    assert counts() == [[(2,)]] * 2


@pytest.mark.parametrize("output", ["out.json", "out.TAR", "out.zip", "out.csv.gz", "out.xlsx"])
def test_a_suffix_that_looks_like_a_file_gives_no_folder_unasked(output):
    with pytest.raises(FacereduceError, match="looks like a file"):
        run(WordCount(), write("in", "a"), output, **HERE)
    os.mkdir(output)
    assert dict(run(WordCount(), "in", output, **HERE)) == dict(run(WordCount(), "in", "run.v2", **HERE))


def test_a_setting_that_has_moved_is_not_ignored():
    class Secret(ExtendedJob):
        private_output = True

    with pytest.raises(FacereduceError, match=r"Output\(private="):
        run(Secret(), write("in", "a"), "out", **HERE)
