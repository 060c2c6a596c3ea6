"""The face jobs on real photos."""

import json
import shutil
import stat
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from support import HERE, SAMPLES, cat, facereduce, json_lines, write

from facereduce import FacereduceError, Result, run
from facereduce.jobs.evaluate import evaluate
from facereduce.jobs.faces import Faces
from facereduce.jobs.group import Group
from facereduce.jobs.match import Match
from facereduce.jobs.pack import Pack


def score(shared, tmp_path, mode, results, reference):
    rows = write(tmp_path / "rows.jsonl", facereduce("cat", results).stdout)
    return json.loads(subprocess.check_output([sys.executable, shared / "tools/score-faces", mode, rows, reference]))


@pytest.fixture(scope="module")
def lfw(shared, weights, tmp_path_factory):
    """Every LFW photo, packed and then named on Ray."""
    folder = tmp_path_factory.mktemp("lfw")
    shards = run(Pack(), shared / "data/lfw/photos", folder / "shards", quiet=True)
    return run(Faces(shared / "data/lfw/gallery", keep_embeddings=True), shards, folder / "faces", quiet=True)


def test_known_people_are_named_and_strangers_are_not(shared, lfw, tmp_path):
    scores = score(shared, tmp_path, "names", lfw.location, shared / "data/lfw/gallery")
    assert scores["known"] + scores["strangers"] == 1550
    assert scores["named_right"] >= 0.85 and scores["strangers_named"] <= 0.003 and scores["named_wrong"] <= 0.003
    assert (
        lfw.about["gallery"]["people"] == 100 and lfw.about["threshold"] > 0 and len(lfw.about["model"]["sha256"]) == 64
    )


def test_match_gives_a_fresh_runs_rows(shared, lfw, tmp_path):
    matched = run(Match(lfw, shared / "data/lfw/gallery", keep_embeddings=True), lfw, tmp_path / "out", quiet=True)
    assert [[face["name"] for face in row["faces"]] for row in matched.rows()] == [
        [face["name"] for face in row["faces"]] for row in lfw.rows()
    ]


def test_groups_are_people(lfw, portraits, tmp_path):
    unnamed = run(Match(lfw, portraits, keep_embeddings=True, threshold=1), lfw, tmp_path / "unnamed", **HERE)
    rows = sorted(
        run(Group(unnamed), unnamed, tmp_path / "groups", **HERE).rows(),
        key=lambda row: -np.abs(np.subtract(row["box"], [75, 65, 175, 185])).sum(),
    )
    central = [
        (image_id.split("/")[0], group) for image_id, group in {row["image_id"]: row["group"] for row in rows}.items()
    ]
    right, found, wanted = (
        sum(n * (n - 1) for n in Counter(items).values())
        for items in (central, *reversed(list(zip(*central, strict=True))))
    )
    assert len(rows) == lfw.counters["faces"] and right / found >= 0.98 and right / wanted >= 0.6


def test_recall_on_scenes_is_stocks(shared, tmp_path):
    run(Faces(), shared / "data/wider/photos", tmp_path / "out", quiet=True)
    assert score(shared, tmp_path, "boxes", tmp_path / "out", shared / "data/wider/truth.jsonl")["recall"] >= 0.435


def test_awkward_files_give_what_their_names_say(shared, weights, tmp_path):
    for person in "Adrien_Brody", "Abdullah_Gul":
        shutil.copytree(shared / "data/lfw/gallery" / person, tmp_path / "gallery" / person)
    result = run(Faces(tmp_path / "gallery"), shared / "data/awkward", tmp_path / "out", **HERE)
    assert (result.counters["records_in"], result.counters["records_out"], result.counters["errors"]) == (26, 26, 4)
    for row in result.rows():
        kind = row["image_id"].split("-")[0]
        assert (row["error"] is not None, bool(row["faces"])) == (kind == "error", kind == "face"), row["image_id"]
        if kind == "face":
            assert row["faces"][0]["name"] == "Adrien_Brody" and (row["width"], row["height"]) == (400, 300)
            np.testing.assert_allclose(row["faces"][0]["box"], [99, 72, 193, 196], atol=10)


def test_the_row(portraits, tmp_path):
    run(Faces(), portraits, tmp_path / "out.jsonl", **HERE)
    row = json_lines((tmp_path / "out.jsonl").read_text())[1]
    (face,) = row.pop("faces")
    assert row == {
        "image_id": "grace-hopper.jpg",
        "source": str(portraits / "grace-hopper.jpg"),
        "width": 512,
        "height": 600,
        "error": None,
    }
    assert list(face) == ["box", "score", "landmarks", "name", "similarity"] and np.shape(face["landmarks"]) == (5, 2)


def test_unusable_gallery_photos_are_named_and_the_rest_kept(weights, portraits, tmp_path, capsys):
    hopper, pair = Image.open(SAMPLES / "grace-hopper.jpg"), Image.new("RGB", (1024, 600))
    pair.paste(hopper, (0, 0))
    pair.paste(hopper, (512, 0))
    pair.save(portraits / "pair.jpg")
    Image.new("RGB", (99, 99)).save(portraits / "blank.png")
    write(portraits / "Zoë/broken.jpg", "")
    result = run(Faces(portraits), SAMPLES, tmp_path / "out", **HERE)
    assert [row["faces"][0]["name"] for row in result.rows()] == ["eileen-collins", "grace-hopper"]
    warnings = capsys.readouterr().err
    assert all(
        text in warnings
        for text in ("pair.jpg is left out: none of its 2", "blank.png is left out: no face", "Zoë/broken.jpg")
    )


def test_a_changed_gallery_is_never_mixed_in(weights, portraits, tmp_path):
    run(Faces(portraits), SAMPLES, tmp_path / "out", **HERE)
    (portraits / "grace-hopper.jpg").rename(portraits / "Grace Hopper.jpg")
    with pytest.raises(FacereduceError, match="different gallery"):
        run(Faces(portraits), SAMPLES, tmp_path / "out", **HERE)


def test_added_photos_keep_the_rows_and_errors_of_the_others(portraits, tmp_path, capsys):
    write(portraits / "broken.jpg", "")
    run(Faces(), portraits, tmp_path / "out", **HERE, split_size=1 << 30)
    shutil.copy(portraits / "grace-hopper.jpg", portraits / "f.jpg")
    again = run(Faces(), portraits, tmp_path / "out", local=True, split_size=1 << 30)
    fresh = run(Faces(), portraits, tmp_path / "fresh", **HERE)
    assert again.table().sort_by("image_id") == fresh.table().sort_by("image_id") and again.counters == fresh.counters
    assert list(again.errors()) == list(fresh.errors()) and "3 done (2 from an earlier run)" in capsys.readouterr().err


def test_embeddings_are_stored_on_request_only_and_for_the_owner_only(weights, portraits, tmp_path):
    plain = run(Faces(portraits), portraits, tmp_path / "plain", **HERE)
    assert "embedding" not in cat(plain.location)[0]["faces"][0]
    assert all(path.stat().st_size < 6000 for path in (tmp_path / "plain").rglob("*"))
    with pytest.raises(FacereduceError, match="--keep-embeddings"):
        Match(plain, portraits)
    kept = run(Faces(keep_embeddings=True), portraits, tmp_path / "kept/faces.jsonl", **HERE)
    run(Group(kept.location), kept.location, tmp_path / "kept/groups", **HERE)
    holders = [
        path for pattern in ("faces.jsonl", "part-*", "shuffle-*") for path in (tmp_path / "kept").rglob(pattern)
    ]
    assert len(holders) > 3 and {stat.S_IMODE(path.stat().st_mode) for path in holders} == {0o600}
    with pytest.raises(FacereduceError, match="another model"):
        Match(kept, portraits, weights=write(tmp_path / "other.pt", "other weights"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error(portraits, tmp_path):
    with pytest.raises(FacereduceError, match="0 CUDA devices"):
        run(Faces(device="cuda"), portraits, tmp_path / "out", quiet=True)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_the_job_on_cuda_agrees_with_the_cpu(shared, weights, tmp_path):
    for device in "cpu", "cuda":
        run(
            Faces(shared / "data/lfw/gallery", device=device),
            shared / "data/wider/photos",
            tmp_path / device,
            quiet=True,
        )
    reference = write(tmp_path / "cpu.jsonl", facereduce("cat", tmp_path / "cpu").stdout)
    assert score(shared, tmp_path, "same", tmp_path / "cuda", reference)["shared"] >= 0.99
    assert Result(tmp_path / "cuda").counters["errors"] == 0


def test_evaluate_on_people_and_on_both_forms_of_pairs(shared, weights, tmp_path):
    people = sorted((shared / "data/lfw/gallery").iterdir())[:12]
    for person in people:
        shutil.copytree(person, tmp_path / "people" / person.name)
    report = evaluate(tmp_path / "people", plot=str(tmp_path / "plot.svg"), rate=0.01)
    assert report["people"] == 12 and report["identification"]["by_cosine"]["named_right"] > 0.8
    assert (
        report["identification"]["by_cosine"]["strangers_named"] <= 0.01
        and "<polyline" in (tmp_path / "plot.svg").read_text()
    )

    official, table = ["2\t2"], ["fold\tfirst\tsecond\tsame"]
    photos = [[(person.name, path) for path in sorted(person.iterdir())] for person in people]
    for fold in 0, 1:
        own = photos[4 * fold : 4 * fold + 4]
        for (one, first), (other, second) in own[0], own[1], (own[0][0], own[2][0]), (own[1][0], own[3][0]):
            official.append("\t".join([one, first.stem[-4:], *[other] * (one != other), second.stem[-4:]]))
            table.append(f"{fold}\t{one}/{first.name}\t{other}/{second.name}\t{int(one == other)}")
    reports = [
        evaluate(tmp_path / "people", write(tmp_path / "pairs", "\r\n".join(lines))) for lines in (official, table)
    ]
    assert reports[0] == reports[1] and reports[0]["pairs"] == 8 and reports[0]["pair_accuracy"] >= 0.75
