"""Which models a run uses, and that the outputs of release 0.1.0 keep theirs."""

import os
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps
from support import HERE, SAMPLES, cat

from facereduce import FacereduceError, Result, run
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.group import Group
from facereduce.jobs.faces.match import Match
from facereduce.jobs.report.evaluate import evaluate
from facereduce.jobs.report.page import write_report

PEOPLE = ["eileen-collins", "grace-hopper"]


def pair_of(about):
    return about["detector"]["name"], about["model"] and about["model"]["name"]


def names_in(result):
    return sorted(row["faces"][0]["name"] for row in result.rows())


@pytest.mark.parametrize(
    ("options", "variable", "expected"),
    [
        ({}, False, ("yunet", "sface")),
        ({"embedder": "facenet"}, False, ("mtcnn", "facenet")),
        ({"weights": __file__}, False, ("mtcnn", "facenet")),
        ({}, True, ("yunet", "sface")),
        ({"embedder": "sface"}, True, ("yunet", "sface")),
        ({"detector": "yunet", "embedder": "facenet"}, True, ("yunet", "facenet")),
        ({"detector": "mtcnn"}, False, ("mtcnn", "sface")),
        ({"keep_embeddings": False}, True, ("mtcnn", None)),
        ({"keep_embeddings": False, "detector": "yunet"}, False, ("yunet", None)),
    ],
)
def test_the_defaults(options, variable, expected, monkeypatch):
    if variable:
        monkeypatch.setenv("FACEREDUCE_WEIGHTS", __file__)
    assert pair_of(Faces(**{"keep_embeddings": True} | options).describe_run()) == expected


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"detector": "retina"}, "mtcnn or yunet"),
        ({"embedder": "model.pt"}, "facenet, sface or an .onnx file"),
        ({"embedder": "absent.onnx"}, "absent.onnx: No such file"),
        ({"embedder": "sface", "weights": __file__}, "--weights is for FaceNet"),
    ],
)
def test_a_senseless_choice_is_refused(options, said):
    with pytest.raises(FacereduceError, match=said):
        Faces(keep_embeddings=True, **options)


@pytest.mark.parametrize("embedder", ["sface", "facenet"])
@pytest.mark.parametrize("detector", ["yunet", "mtcnn"])
def test_any_detector_works_with_any_embedder(models, weights, tmp_path, detector, embedder):
    for path in SAMPLES.iterdir():
        (folder := tmp_path / "photos" / path.stem).mkdir(parents=True)
        shutil.copy(path, folder)
        ImageOps.mirror(Image.open(path)).save(folder / "mirrored.png")
    chosen = {"detector": detector, "embedder": embedder, "weights": weights.path if embedder == "facenet" else None}
    faces = run(Faces(keep_embeddings=True, **chosen), tmp_path / "photos", tmp_path / "faces", **HERE)
    named = run(Match(faces, SAMPLES), faces, tmp_path / "named", **HERE)
    groups = run(Group(faces), faces, tmp_path / "groups", **HERE)
    assert names_in(named) == sorted(PEOPLE * 2) and [row["group_size"] for row in groups.rows()] == [2] * 4
    evaluation = evaluate(tmp_path / "photos", **chosen)
    assert evaluation["identification"]["default_rule"] == {"named_right": 1, "strangers_named": 0}
    assert {pair_of(about) for about in (faces.about, named.about, groups.about, evaluation)} == {(detector, embedder)}
    write_report(tmp_path / "named", tmp_path / "report.html", tmp_path / "groups")
    assert f"Detector {detector}" in (tmp_path / "report.html").read_text()


def test_an_output_keeps_its_models_until_others_are_named(models, weights, portraits, tmp_path, monkeypatch):
    run(Faces(SAMPLES, detector="mtcnn"), portraits, tmp_path / "out", **HERE)
    shutil.copy(portraits / "grace-hopper.jpg", portraits / "more.jpg")
    with monkeypatch.context() as patch:
        patch.setenv("FACEREDUCE_WEIGHTS", str(weights.path))
        assert pair_of(run(Faces(SAMPLES), portraits, tmp_path / "out", **HERE).about) == ("mtcnn", "sface")
    for options, said in (
        ({"detector": "yunet"}, "detector"),
        ({"weights": weights.path}, "embedder"),
        ({"turned": True}, "turned"),
    ):
        with pytest.raises(FacereduceError, match=f"different {said}"):
            run(Faces(SAMPLES, **options), portraits, tmp_path / "out", **HERE)
    afresh = run(Faces(SAMPLES), portraits, tmp_path / "out", overwrite=True, **HERE)
    assert pair_of(afresh.about) == ("yunet", "sface")


OLD_RUNS = """
from facereduce import run
from facereduce.jobs.faces import Faces
from facereduce.jobs.group import Group
from facereduce.jobs.match import Match
import facereduce
assert "release" in facereduce.__file__
here = dict(local=True, quiet=True)
run(Faces(), "portraits", "boxes", **here)
run(Faces("gallery"), "portraits", "named", **here)
for output in "faces", "faces.jsonl":
    run(Faces(keep_embeddings=True), "portraits", output, **here)
run(Match("faces", "gallery", keep_embeddings=True), "faces", "matched", **here)
run(Group("faces"), "faces", "groups", **here)
"""


def test_outputs_of_the_first_release_open_match_and_rerun(first_release, weights, portraits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES, "gallery")
    variables = {"PYTHONPATH": str(first_release), "FACEREDUCE_WEIGHTS": str(weights.path)}
    subprocess.run([sys.executable, "-c", OLD_RUNS], env=os.environ | variables, check=True)

    with pytest.raises(FacereduceError, match="Pass that file with --weights"):
        run(Faces("gallery"), "portraits", "named", **HERE)
    assert run(Group("faces"), "faces", "groups", **HERE).counters["records_out"] == 2
    monkeypatch.setenv("FACEREDUCE_WEIGHTS", str(weights.path))
    assert names_in(run(Match("faces.jsonl", "gallery"), "faces.jsonl", "new", **HERE)) == PEOPLE

    before = cat("faces")
    shutil.copy(portraits / "grace-hopper.jpg", portraits / "more.jpg")
    jobs = {"boxes": Faces(), "named": Faces("gallery"), "faces": Faces(keep_embeddings=True)}
    for output, job in (jobs | {"faces.jsonl": jobs["faces"]}).items():
        assert pair_of(run(job, "portraits", output, local=True).about) == ("mtcnn", job.models.embedder and "facenet")
    assert [row["faces"][0]["box"] for row in cat("faces")[:2]] == [row["faces"][0]["box"] for row in before]
    matched = run(Match("faces", "gallery", keep_embeddings=True), "faces", "matched", **HERE)
    assert names_in(matched) == names_in(Result("named")) == [*PEOPLE, "grace-hopper"]
    assert run(Group("faces"), "faces", "groups", **HERE).counters["faces_in_groups"] == 2
    for result in Result("faces"), matched:
        assert len({pq.read_schema(str(part.location)).field("faces").type for part in result.parts()}) == 1
