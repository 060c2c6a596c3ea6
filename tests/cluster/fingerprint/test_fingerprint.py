"""No change to a job passes for the job as it was."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from types import MappingProxyType

import pytest
from support import HERE, WordCount, facereduce, write

from facereduce import FacereduceError, Job, Photos, Result, run
from facereduce.cluster.core.version import __version__
from facereduce.cluster.fingerprint.fingerprint import Fingerprint
from facereduce.jobs.faces import Faces
from facereduce.jobs.text.dedup import DistinctLines
from facereduce.toolkit import Dialect, WholeLines


def job_from(source):
    scope = {"Job": Job, "__name__": "made_by_exec"}
    exec(source, scope)
    return scope["Mine"]()


def test_changed_code_or_fields_are_refused_and_comments_are_not(tmp_path):
    code = "LIMIT = 1\ndef helper(x): return x[:LIMIT]\nclass Mine(Job):\n def map(self, k, v): yield helper(v), 1\n"
    source, output = write(tmp_path / "in", "abc"), tmp_path / "out"
    run(job_from(code), source, output, **HERE)
    run(job_from("# a comment\n" + code), source, output, **HERE)
    for edit in ("LIMIT = 1", "LIMIT = 2"), ("x[:", "x[1:"), (", 1\n", ", 2\n"):
        with pytest.raises(FacereduceError, match="different code.*--overwrite"):
            run(job_from(code.replace(*edit)), source, output, **HERE)
    (job := job_from(code)).stop_words = {"a"}
    with pytest.raises(FacereduceError, match="different stop_words"):
        run(job, source, output, **HERE)
    assert dict(run(job_from(code.replace("= 1", "= 2")), source, output, **HERE, overwrite=True)) == {"ab": 1}


def test_fingerprints_are_the_same_in_every_process():
    code = """if True:
        import dataclasses, enum, functools, re, numpy
        from facereduce import Job
        from facereduce.cluster.fingerprint.fingerprint import Fingerprint
        Kind = enum.Enum("Kind", "a b c")
        @functools.cache
        def helper(word): return word in {"x", "y", "z"}
        @dataclasses.dataclass
        class Mine(Job):
            words: set
            def map(self, key, line): yield helper(line), Kind.a
        print(Fingerprint(Mine({"a", "b", "c", re.compile("x"), numpy.float32(1)})).digests)
    """
    printed = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1 and Fingerprint(Job()).digests != Fingerprint(WordCount()).digests


@dataclass(slots=True)
class InSlots(Job):
    word: object

    def map(self, key, line):
        yield self.word, line


class OwnFaces(Faces):
    def __init__(self, word):
        super().__init__()
        self.word = word


class OwnLines(DistinctLines):
    def __init__(self, word):
        super().__init__(WholeLines(), Dialect("\t", quoted=False), [])
        self.word = word


class OwnPhotos(Photos):
    def __init__(self, word):
        super().__init__()
        self.word = word


def with_field(name, value):
    setattr(job := Job(), name, value)
    return job


@pytest.mark.parametrize(
    "make",
    [
        InSlots,
        OwnFaces,
        OwnLines,
        lambda word: Faces(photos=OwnPhotos(word)),
        lambda word: with_field("code", word),
        lambda word: InSlots(MappingProxyType({1: word})),
        lambda word: InSlots({word: 1}.keys()),
        lambda word: InSlots(memoryview(word.encode())),
        lambda word: InSlots(re.compile(word).match),
        lambda word: InSlots(shutil.ignore_patterns(word)),  # a closure that a library made
    ],
)
def test_every_kind_of_field_counts(make):
    first, same, other = (Fingerprint(make(word)).digests for word in "aab")
    assert first == same != other


def test_a_field_that_cannot_be_read_is_said_and_nothing_is_reused(tmp_path, capsys):
    class Asks(Job):
        def map(self, key, line):
            yield self.database.execute("select word from words").fetchone()[0], 1

    source, job = write(tmp_path / "in", "x"), Asks()
    for word in "ab":
        job.database = sqlite3.connect(":memory:")
        job.database.execute(f"create table words as select '{word}' as word")
        assert dict(run(job, source, tmp_path / "out", **HERE)) == {word: 1}
        assert "database holds a Connection, which cannot be fingerprinted" in capsys.readouterr().err


@pytest.mark.parametrize("declared", ["data/stop.txt", "data"])
def test_a_declared_data_file_counts_by_its_content(tmp_path, declared):
    job, source = with_field("data_files", [tmp_path / declared]), write(tmp_path / "in", "x")
    with pytest.raises(FacereduceError, match="data_files, and does not exist"):
        run(job, source, tmp_path / "out", **HERE)
    for _ in range(2):
        write(tmp_path / "data/stop.txt", "a")
        run(job, source, tmp_path / "out", **HERE)
    write(tmp_path / "data/stop.txt", "b")
    with pytest.raises(FacereduceError, match=f"different data in .*{declared}"):
        run(job, source, tmp_path / "out", **HERE)


LATE_IMPORT = """
import importlib, sys
from facereduce import Job
class Late(Job):
    def map(self, key, line):
        open("calls", "a").write("x")
        %s
        yield WORD, 1
"""
IMPORTS = {
    "helper.py": "from helper import WORD",
    "package/inner.py": "WORD = importlib.import_module('package.' + 'inner').WORD",
    "hidden/far.py": "sys.path.append('hidden'); from far import WORD",
}


@pytest.mark.parametrize("helper", IMPORTS)
def test_a_module_counts_wherever_it_is_imported_and_its_comments_do_not(tmp_path, helper):
    write(tmp_path / "job.py", LATE_IMPORT % IMPORTS[helper])
    write(tmp_path / "in", "x")
    for code in "WORD = 'old'", "WORD = 'old'  # a comment", "WORD = 'newer'":
        write(tmp_path / helper, code)
        done = facereduce("run", "job.py:Late", "in", "-o", "out", "--local", cwd=tmp_path)
    assert dict(Result(tmp_path / "out")) == {"newer": 1} and (tmp_path / "calls").read_text() == "xx"
    assert f"{helper} was edited, so all is done again" in done.stderr


@pytest.mark.parametrize("local", [True, False])
def test_a_process_that_ran_the_job_before_imports_the_edited_module_anew(tmp_path, monkeypatch, local):
    name = f"edited_helper_{local}"
    monkeypatch.syspath_prepend(tmp_path)

    class Late(Job):
        def map(self, key, line):
            yield __import__(name).WORD, line

    source = write(tmp_path / "in", "x\n" * 20)
    for word in "old", "newer":
        write(tmp_path / f"{name}.py", f"WORD = {word!r}")
        assert set(run(Late(), source, tmp_path / "out", local=local, quiet=True, split_size=4)) == {(word, "x")}


def test_a_job_in_an_installed_package_counts_by_its_source(tmp_path):
    code = "from facereduce import Job\nclass Theirs(Job):\n    def map(self, key, line): yield %r, 1\n"
    write(tmp_path / "job.py", "from theirs import Theirs")
    for word in "old", "newer":
        variables = {"PYTHONPATH": str(write(tmp_path / "site-packages/theirs.py", code % word).parent)}
        facereduce("run", "job.py:Theirs", "job.py", "-o", "out", "--local", cwd=tmp_path, env=variables)
        assert dict(Result(tmp_path / "out")) == {word: 1}


def test_editing_the_program_around_a_built_in_job_redoes_nothing(tmp_path):
    program = "from facereduce import run\nfrom facereduce.jobs.text.wordcount import WordCount\n"
    program += "run(WordCount(), 'in', 'out', local=True)\n"
    write(tmp_path / "in", "a")
    for ending in "", "print('more')":
        command = [sys.executable, write(tmp_path / "program.py", program + ending)]
        said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert "1 from an earlier run" in said


def test_what_the_first_release_could_not_see_is_done_again(first_release, tmp_path):
    write(tmp_path / "job.py", LATE_IMPORT % IMPORTS["helper.py"])
    write(tmp_path / "in", "x")
    for word, variables in ("old", {"PYTHONPATH": str(first_release)}), ("newer", {}):
        write(tmp_path / "helper.py", f"WORD = {word!r}")
        facereduce("run", "job.py:Late", "in", "-o", "out", "--local", cwd=tmp_path, env=variables)
        assert dict(Result(tmp_path / "out")) == {word: 1}


def test_an_output_records_the_versions_that_made_it(first_release, tmp_path):
    source = write(tmp_path / "in/a.txt", "a").parent
    facereduce("wordcount", source, "-o", tmp_path / "out", "--local", env={"PYTHONPATH": str(first_release)})
    write(source / "b.txt", "b")
    facereduce("wordcount", source, "-o", tmp_path / "out", "--local")
    first, second = Result(tmp_path / "out").versions
    assert first == {"facereduce": "0.1.0"}
    assert (second["facereduce"], second["pyarrow"]) == (__version__, version("pyarrow"))


@pytest.mark.parametrize("emptied", [["run.json"], ["run.copy.json"], ["run.json", "run.copy.json"]])
def test_a_kill_while_the_run_record_is_rewritten_loses_nothing(tmp_path, emptied):
    source = write(tmp_path / "in", "a")
    parts = run(WordCount(), source, tmp_path / "out", **HERE).parts()
    for name in emptied:
        write(tmp_path / "out/_facereduce" / name, "")
    run(WordCount(), source, tmp_path / "out", **HERE)
    assert Result(tmp_path / "out").parts() == parts
