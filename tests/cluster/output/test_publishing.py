"""A finished result stays whole until its replacement is complete."""

import errno
import os
import shutil
from pathlib import Path

import duckdb
import pytest
from photo_files import JPEG, Sizes
from sequences import Killed, Lines, Reverses, stopping
from support import HERE, SAMPLES, WordCount, cat, facereduce, write

from facereduce import FacereduceError, Job, Result, run, stream
from facereduce.jobs.duplicates.command import dedup_images
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.faces import Faces
from facereduce.toolkit import ExtendedJob, SplitJob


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


class Appends(ExtendedJob):
    """Each line names a file, to which it adds a mark."""

    writes_files = True

    def map(self, _, name):
        if name == "!":
            raise FacereduceError("the input is spoilt")
        yield name, self.update_file(name, lambda held: (held or b"").rstrip(b"+") + b"+")


def test_a_shared_file_that_was_edited_during_a_stopped_run_is_read_again():
    write("in/1", "a\n")
    run(Appends(), "in", "out", **HERE)
    write("in/2", "b\n"), write("in/3", "!\n"), write("out/b", "mine")
    with pytest.raises(FacereduceError, match="spoilt"):
        run(Appends(), "in", "out", split_size=1, **HERE)
    os.remove("in/3"), write("out/b", "edited")
    run(Appends(), "in", "out", **HERE)
    assert Path("out/b").read_text() == "edited+"


def test_a_name_that_would_be_a_file_and_a_folder_costs_no_result_and_blocks_no_run():
    rows = list(run(Appends(), write("in", "x\n"), "out", **HERE))
    with pytest.raises(FacereduceError, match="out/a would be both"):
        run(Appends(), write("in", "a\na/b/c\n"), "out", **HERE)
    assert list(Result("out")) == rows and Path("out/_SUCCESS").exists()
    assert list(dict(run(Appends(), write("in", "a/b/c\n"), "out", **HERE))) == ["a/b/c"]


def test_a_file_reaches_another_disk_that_is_mounted_inside_the_output(monkeypatch):
    def replace(source, target, real=os.replace):
        if ("/disk/" in source) != ("/disk/" in target):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    run(Appends(), write("in", "disk/a\n"), "out", **HERE)
    assert os.listdir("out/disk") == ["a"] and Path("out/disk/a").read_text() == "+"
    os.chmod(write("out/disk/a", "mine"), 0o640)
    run(Appends(), "in", "out", overwrite=True, **HERE)
    assert Path("out/disk/a").read_text() == "mine+" and Path("out/disk/a").stat().st_mode & 0o777 == 0o640


class Remembers(Job):
    """Like `faces` with its models, it keeps the setting of the results that it continues."""

    def __init__(self, mark=None):
        self.is_given, self.mark = bool(mark), mark or "default"

    def continue_from(self, about):
        self.mark = self.mark if self.is_given else about["mark"]

    def describe_run(self):
        return {"mark": self.mark}

    def fingerprint_fields(self):
        return {"mark": self.mark}

    def map(self, _, line):
        if os.path.exists(f"stop at {line}"):
            raise FacereduceError("stopped")
        write(f"mapped/{line}", "")
        yield line, self.mark


def test_an_unfinished_overwrite_is_resumed_on_its_own_input_and_on_no_other():
    def mapped_by(*arguments, **options):
        shutil.rmtree("mapped", ignore_errors=True)
        result = run(Remembers(), *arguments, split_size=1, **options, **HERE)
        return sorted(path.name for path in Path().glob("mapped/*")), dict(result)

    for name in "a", "b":
        write(f"in/{name}", name), write(f"wrong/{name}", name.upper())
    run(Remembers("chosen"), "in", "out", **HERE)
    write("stop at b", ""), write("stop at B", "")
    with pytest.raises(FacereduceError, match="stopped"):
        mapped_by("in", "out", overwrite=True)
    os.remove("stop at b")
    assert mapped_by("in", "out") == (["b"], {"a": "default", "b": "default"})
    with pytest.raises(FacereduceError, match="stopped"):
        mapped_by("wrong", "out", overwrite=True)
    assert mapped_by("in", "out") == ([], {"a": "default", "b": "default"})


def test_an_unfinished_overwrite_does_not_lend_its_settings_to_the_first_command():
    write("in/a", "a"), write("in/b", "b")
    run(Remembers(), "in", "out", **HERE)
    write("stop at b", "")
    with pytest.raises(FacereduceError, match="stopped"):
        run(Remembers("mistyped"), "in", "out", overwrite=True, split_size=1, **HERE)
    os.remove("stop at b")
    assert dict(run(Remembers(), "in", "out", **HERE)) == {"a": "default", "b": "default"}


def test_shards_that_were_moved_into_a_new_folder_outlast_overwrite():
    (shard,) = run(Pack(), SAMPLES, "first", **HERE).parts()
    os.mkdir("collected"), os.rename(shard.location.path, f"collected/{shard.name}")
    run(Pack(), SAMPLES, "collected", overwrite=True, **HERE)
    assert Path("collected", shard.name).exists()


def test_a_step_toward_a_merged_file_is_called_by_its_name():
    dedup_images(SAMPLES, "copies.csv", **HERE)
    with pytest.raises(FacereduceError, match=r"/copies\.csv holds results"):
        dedup_images(SAMPLES, "copies.csv", near=True, **HERE)


def test_a_job_that_leaves_some_of_its_split_unread_publishes_nothing():
    class StopsEarly(SplitJob):
        def map_split(self, pieces):
            for _, tables in pieces:
                yield next(tables)

    with pytest.raises(FacereduceError, match="do not add up"):
        run(StopsEarly(), write("in", "a\nb\n"), "out", **HERE)


def test_parts_whose_records_are_gone_do_not_stay_beside_new_ones():
    run(Lines(), write("in", "a\n"), "out", **HERE)
    shutil.rmtree("out/_facereduce")
    run(Lines(), "in", "out", overwrite=True, **HERE)
    assert len(list(Path("out").glob("part-*"))) == 1


def test_old_and_new_shards_are_never_read_together():
    for moment in range(1, 200):
        shutil.rmtree("out", ignore_errors=True), shutil.rmtree("in", ignore_errors=True)
        write("in/a.jpg", JPEG)
        run(Pack(), "in", "out", **HERE)
        os.rename("in/a.jpg", "in/b.jpg")
        try:
            with stopping(moment, Killed):
                run(Pack(), "in", "out", **HERE)
            break
        except Killed:
            assert [row["key"] for row in cat("out")] in (["a.jpg"], ["b.jpg"])
    assert 20 < moment < 199


def test_a_project_that_has_moved_as_a_whole_goes_on_and_other_input_does_not():
    def chain(project, first="first"):
        return run(Job(), run(Lines(), f"{project}/in", f"{project}/{first}", **HERE), f"{project}/second", **HERE)

    write("here/in", "a\n")
    rows = list(chain("here"))
    os.rename("here", "there")
    assert list(chain("there")) == rows
    with pytest.raises(FacereduceError, match="1 of the 1 inputs"):
        chain("there", "other")
