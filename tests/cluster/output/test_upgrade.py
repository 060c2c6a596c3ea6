"""What earlier releases stored opens whole, and takes its own command again."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from support import HERE, ROOT, SAMPLES, cat, facereduce, names_in, write

from facereduce import FacereduceError, Result, run, stream
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.scan import ScanFaces
from facereduce.jobs.forget.command import forget
from facereduce.jobs.index.search import Index

NAMES = {"copy.jpg": "Grace Hopper", "eileen-collins.jpg": "Eileen Collins", "grace-hopper.jpg": "Grace Hopper"}


def test_what_format_1_stored_still_opens():
    stored = ROOT / "tests/format-1"
    assert [id for id, _ in Index(stored / "index").search('title:sport AND "played all"')] == ["3"]
    assert cat(stored / "shards") == [{"key": "a.jpg", "value": b"\xff\xd8 bytes"}]
    assert [(row["image_id"], len(row["faces"])) for row in cat(stored / "faces")] == [
        ("eileen-collins.jpg", 1),
        ("grace-hopper.jpg", 1),
    ]
    assert list(Result(stored / "objects")) == [(("a", 1), {2}), (("b", 2), b"\0")]


@pytest.fixture
def format_2(tmp_path, monkeypatch):
    """A copy of the outputs, as the current folder, with the photos and the gallery that they were made from."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/format-2", tmp_path / "stored"))
    hopper = (SAMPLES / "grace-hopper.jpg").read_bytes()
    shutil.copytree(SAMPLES, "photos")
    for name, data in ("photos/copy.jpg", hopper), ("photos/broken.jpg", ""), ("gallery/Grace Hopper.jpg", hopper):
        write(name, data)
    write("gallery/corrections.csv", "image_id,x,y,name\neileen-collins.jpg,225,125,Eileen Collins\n")


def test_what_format_2_stored_still_opens(format_2):
    assert names_in("faces") == names_in("named") == names_in("matched.parquet") == NAMES
    assert len(cat("faces")[1]["faces"][0]["embedding"]) == 128 and len(cat("boxes.jsonl")) == 4
    assert [each["key"] for each in (*Result("faces").errors(), *Result("faces").skipped())] == [
        "broken.jpg",
        "clip.mov",
    ]
    assert [row["group_size"] for row in cat("groups")] == [2, 1, 2]
    assert [row["image_id"] for row in cat("duplicates") if not row["keep"]] == ["copy.jpg"]
    assert dict(Result("shards")) == {path.name: path.read_bytes() for path in Path("small").iterdir()}
    assert [len(cat(name)) for name in ("blurred", "sidecars", "flat.csv")] == [2, 3, 3]
    assert len(Index("who").search("Grace Hopper")) == 2 and Index("index").search("sport")[0][0] == "1"
    assert dict(Result("words.txt"))["news"] == 1
    assert len(list(run(Pack(photos=WithoutCopies("duplicates")), "photos", "kept", **HERE))) == 3


@pytest.fixture
def scanned(monkeypatch):
    sizes, scan = [], ScanFaces.scan
    monkeypatch.setattr(
        ScanFaces, "scan", lambda job, batch: sizes.extend(map(len, batch[1].to_pylist())) or scan(job, batch)
    )
    return sizes


@pytest.mark.parametrize("output", ["faces", "named"])
def test_its_faces_grow_without_detecting_again_and_lose_a_correction(format_2, models, scanned, output):
    write("photos/new.jpg", new := Path("small/grace-hopper.jpg").read_bytes())
    Path("gallery/corrections.csv").unlink()
    for options in {"min_face": 40}, {"detector": "mtcnn"}, {"turned": True}:
        with pytest.raises(FacereduceError, match="a run with different"):
            run(Faces("gallery", keep_embeddings=output == "faces", **options), "photos", output, **HERE)
    run(Faces("gallery", keep_embeddings=output == "faces"), "photos", output, **HERE)
    assert names_in(output) == NAMES | {"eileen-collins.jpg": None, "new.jpg": "Grace Hopper"}
    # Without embeddings, the name that a correction hid is known only to the models.
    corrected = [os.path.getsize("photos/eileen-collins.jpg")] * (output == "named")
    assert sorted(scanned) == [0, len(new), *corrected]
    assert duckdb.sql(f"select count(*) from '{output}/**/*.parquet'").fetchall() == [(5,)]


def test_forget_reaches_it_and_it_grows_after_that(format_2, models, scanned):
    outputs = ["faces", "named", "matched.parquet", "unnamed", "groups", "unsorted", "sidecars", "flat.csv", "who"]
    forget("gallery/Grace Hopper.jpg", outputs, yes=True)
    files = [path for output in outputs for path in [Path(output), *Path(output).rglob("*")] if path.is_file()]
    assert not [path for path in files if b"Grace Hopper" in path.read_bytes()] and not list(
        Path("unsorted").glob("*/*")
    )
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    assert names_in("faces") == dict.fromkeys(NAMES) | {"eileen-collins.jpg": "Eileen Collins"} and scanned == [0]


def test_its_export_of_groups_is_left_as_it_is(format_2):
    os.utime("unsorted/.exported-from")
    os.remove("groups/_facereduce/inputs.json")  # which has the paths where the samples were made
    Path("unsorted/group-0001").rename("unsorted/Al")
    options = "-o", "groups", "--export", "unsorted", "--local"
    assert "not empty" in facereduce("group", "unnamed", "faces", *options, status=1).stderr
    facereduce("group", "unnamed", *options)
    assert {path.parent.name for path in Path("unsorted").glob("*/*.jpg")} == {"Al"}


def test_other_options_are_still_refused(second_release, tmp_path):
    source, output = write(tmp_path / "in", "a\n"), tmp_path / "out.txt"
    facereduce("stream", source, "-o", output, "--mapper", "cat", "--local", env={"PYTHONPATH": str(second_release)})
    with pytest.raises(FacereduceError, match="different mapper"):
        stream(source, output, "rev", **HERE)
    assert list(stream(source, output, "cat", **HERE)) == [("a", None)]


def test_two_jobs_that_pass_for_the_earlier_one_share_no_work(second_release, tmp_path):
    source, output = write(tmp_path / "in/1.tsv", "a\tb\n").parent, tmp_path / "out.txt"
    facereduce("dedup", source, "-o", output, "--key", 1, "--local", env={"PYTHONPATH": str(second_release)})
    cut = write(source / "2.seq", b"SEQ\x06")
    facereduce("dedup", source, "-o", output, "--key", 2, "--local", "--split-size", 1000, status=1)
    cut.unlink()
    facereduce("dedup", source, "-o", output, "--key", 1, "--local")
    assert output.read_text() == "a\n"


USERS_JOB = """
from facereduce import BadRecord, Job, Result, Rows, mapreduce
class Own(Job):
    input_format = Rows()
    def map(self, key, value):
        if not key:
            raise BadRecord(mapreduce, Result)
        yield key, value
"""
COMMANDS = """
pack photos -o shards --codec gzip
dedup-images photos -o copies --near
pack photos -o kept --skip-copies copies
faces photos -o faces --skip-copies copies
wordcount table.csv -o words.txt
dedup table.csv -o lines
dedup table.csv --key 1 -o values.csv
dedup table.csv --header --key id --keep first -o rows.csv
dedup table.csv --key 1 --keep first -o raw.csv
index table.csv -o index --stem english
index faces -o names
run job.py:Own table.csv -o own
"""
EACH_COMMAND = """
import sys, shlex
from facereduce.cli import app
for line in sys.stdin.read().strip().splitlines():
    app([*shlex.split(line), "--local", "--quiet"], standalone_mode=False)
"""


@pytest.mark.parametrize("release", ["first_release", "second_release"])
def test_every_job_takes_its_own_output_and_leaves_no_part_of_it(request, release, tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "photos")
    write(tmp_path / "table.csv", "id,title\n1,sport\n2,news\n")
    write(tmp_path / "job.py", USERS_JOB)
    outputs, counts = [line.split(" -o ")[1].split()[0] for line in COMMANDS.strip().splitlines()], []
    for variables in {"PYTHONPATH": str(request.getfixturevalue(release))}, {}:
        command = [sys.executable, "-c", EACH_COMMAND]
        subprocess.run(command, input=COMMANDS, text=True, cwd=tmp_path, env=os.environ | variables, check=True)
        counts.append([len(cat(tmp_path / output)) for output in outputs if output != "names"])
    assert counts[0] == counts[1] and all(counts[0])
    parts = {part.location.path for output in outputs for part in Result(tmp_path / output).parts()}
    assert parts == {str(path) for pattern in ("*.parquet", "*.seq") for path in tmp_path.rglob(pattern)}
