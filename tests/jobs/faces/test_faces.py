"""The face jobs on real photos."""

import hashlib
import shutil
import stat
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from support import HERE, SAMPLES, cat, facereduce, json_lines, score, write

from facereduce import FaceFinder, FacereduceError, Result, run
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.group import Group
from facereduce.jobs.faces.match import Match
from facereduce.jobs.report.evaluate import evaluate
from facereduce.models.people.gallery import Gallery


@pytest.fixture(scope="module")
def shards(shared, tmp_path_factory):
    return run(Pack(), shared / "data/lfw/photos", tmp_path_factory.mktemp("lfw") / "shards", quiet=True)


@pytest.fixture(scope="module")
def lfw(shared, models, shards, tmp_path_factory):
    """Every LFW photo, packed and then named on Ray by the default models."""
    job = Faces(shared / "data/lfw/gallery", keep_embeddings=True)
    return run(job, shards, tmp_path_factory.mktemp("lfw") / "faces", quiet=True)


def test_known_people_are_named_and_strangers_are_not(shared, lfw, tmp_path):
    scores = score("names", lfw.location, shared / "data/lfw/gallery", tmp_path)
    assert scores["known"] + scores["strangers"] == 1550
    assert scores["named_right"] >= 0.98 and scores["strangers_named"] <= 0.002 and scores["named_wrong"] == 0
    assert (lfw.about["detector"]["name"], lfw.about["model"]["name"]) == ("yunet", "sface")
    assert lfw.about["gallery"]["people"] == 100 and lfw.about["threshold_origin"] == "measured"


def test_one_photo_of_each_person_is_nearly_enough(shared, lfw, tmp_path):
    for person in (shared / "data/lfw/gallery").iterdir():
        write(tmp_path / "gallery" / person.name / "only.jpg", min(person.iterdir()).read_bytes())
    run(Match(lfw, tmp_path / "gallery"), lfw, tmp_path / "out", **HERE)
    scores = score("names", tmp_path / "out", tmp_path / "gallery", tmp_path)
    assert scores["named_right"] >= 0.95 and scores["strangers_named"] <= 0.002


@pytest.mark.parametrize("is_measured", [True, False], ids=["measured", "derived"])
@pytest.mark.parametrize("people", [1, 3, 10, 30, 100, 600])
def test_the_false_name_rate_holds_for_any_size_of_gallery(lfw, models, people, is_measured):
    faces = central_faces(lfw.rows())
    names = np.array([image_id.split("/")[0] for image_id in faces])
    vectors, random, named = np.array([f["embedding"] for f in faces.values()]), np.random.default_rng(people), []
    names[names == "Nora_Bendijo"] = "Flor_Montulo"  # one woman, by LFW's own list of errors
    for _ in range(60):
        enrolled = random.choice(np.unique(names, return_index=True)[1], people, replace=False)
        known = Gallery.build(
            names[enrolled], names[enrolled], vectors[enrolled], models.thresholds if is_measured else None
        )
        strangers = vectors[~np.isin(names, names[enrolled])]
        named += known.name(known.nearest_to(strangers), np.arange(len(strangers)), np.ones(len(strangers), bool))[0]
    assert np.mean([name is not None for name in named]) <= 0.0015
    assert (known.threshold is None) == (not is_measured and people < 10)


def test_facenet_pytorchs_pair_names_as_it_did(shared, weights, shards, tmp_path):
    result = run(Faces(shared / "data/lfw/gallery", weights=weights.path), shards, tmp_path / "out", quiet=True)
    scores = score("names", tmp_path / "out", shared / "data/lfw/gallery", tmp_path)
    assert scores["named_right"] >= 0.85 and scores["strangers_named"] <= 0.003 and scores["named_wrong"] <= 0.003
    assert (result.about["detector"]["name"], result.about["model"]["sha256"]) == ("mtcnn", weights.sha256)


def central_faces(rows):
    def distance(face):
        return np.abs(np.subtract(face["box"], [75, 65, 175, 185])).sum()

    return {row["image_id"]: min(row["faces"], key=distance) for row in rows}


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
    assert len(rows) == lfw.counters["faces"] and right / found >= 0.99 and right / wanted >= 0.93


def test_recall_on_scenes_is_stocks(shared, tmp_path):
    run(Faces(), shared / "data/wider/photos", tmp_path / "out", quiet=True)
    assert score("boxes", tmp_path / "out", shared / "data/wider/truth.jsonl", tmp_path)["recall"] >= 0.435


def test_yunet_finds_more_of_them(shared, models, tmp_path):
    run(Faces(detector="yunet", min_face=12), shared / "data/wider/photos", tmp_path / "out", quiet=True)
    scores = score("boxes", tmp_path / "out", shared / "data/wider/truth.jsonl", tmp_path)
    assert scores["recall"] >= 0.62 and scores["precision"] >= 0.88


@pytest.mark.parametrize("embedder", ["sface", "facenet"])
def test_awkward_files_give_what_their_names_say(shared, models, weights, tmp_path, embedder):
    for person in "Adrien_Brody", "Abdullah_Gul":
        shutil.copytree(shared / "data/lfw/gallery" / person, tmp_path / "gallery" / person)
    job = Faces(tmp_path / "gallery", weights=weights.path if embedder == "facenet" else None)
    result = run(job, shared / "data/awkward", tmp_path / "out", **HERE)
    assert (result.counters["records_in"], result.counters["records_out"], result.counters["errors"]) == (26, 26, 4)
    for row in result.rows():
        kind = row["image_id"].split("-")[0]
        assert (row["error"] is not None, bool(row["faces"])) == (kind == "error", kind == "face"), row["image_id"]
        if kind == "face":
            assert row["faces"][0]["name"] == "Adrien_Brody" and (row["width"], row["height"]) == (400, 300)
            np.testing.assert_allclose(row["faces"][0]["box"], [99, 72, 193, 196], atol=11)


def test_the_row(portraits, tmp_path):
    run(Faces(), portraits, tmp_path / "out.jsonl", **HERE)
    row = json_lines((tmp_path / "out.jsonl").read_text())[1]
    (face,) = row.pop("faces")
    assert row == {
        "taken": None,
        "digest": hashlib.sha256((SAMPLES / "grace-hopper.jpg").read_bytes()).hexdigest()[:32],
        "image_id": "grace-hopper.jpg",
        "source": str(portraits / "grace-hopper.jpg"),
        "width": 512,
        "height": 600,
        "error": None,
    }
    assert list(face) == ["box", "score", "landmarks", "name", "similarity"] and np.shape(face["landmarks"]) == (5, 2)


def test_unusable_gallery_photos_are_named_and_the_rest_kept(models, portraits, tmp_path, capsys):
    hopper, pair = Image.open(SAMPLES / "grace-hopper.jpg"), Image.new("RGB", (1024, 600))
    pair.paste(hopper, (0, 0))
    pair.paste(hopper, (512, 0))
    pair.save(portraits / "pair.jpg")
    Image.new("RGB", (99, 99)).save(portraits / "blank.png")
    hopper.filter(ImageFilter.GaussianBlur(10)).save(portraits / "soft.jpg")
    (portraits / "away.jpg").symlink_to("unmounted.jpg")
    write(portraits / "Zoë/broken.jpg", "")
    result = run(Faces(portraits), SAMPLES, tmp_path / "out", **HERE)
    assert [row["faces"][0]["name"] for row in result.rows()] == ["eileen-collins", "grace-hopper"]
    warnings = capsys.readouterr().err
    assert all(
        text in warnings
        for text in (
            "pair.jpg is left out: none of its 2",
            "blank.png is left out: no face",
            "Zoë/broken.jpg",
            "away.jpg is left out: it is a link",
            "soft.jpg is left out: its face is blurred",
        )
    )


def test_a_changed_gallery_is_never_mixed_in(models, portraits, tmp_path):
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
    assert list(again.errors()) == list(fresh.errors()) and "3 done (3 from an earlier run)" in capsys.readouterr().err


def test_embeddings_are_stored_on_request_only_and_for_the_owner_only(models, portraits, tmp_path):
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
    with pytest.raises(FacereduceError, match="device cuda was asked for, but"):
        run(Faces(device="cuda"), portraits, tmp_path / "out", quiet=True)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_the_job_on_cuda_agrees_with_the_cpu(shared, models, tmp_path):
    for device in "cpu", "cuda":
        run(
            Faces(shared / "data/lfw/gallery", device=device),
            shared / "data/wider/photos",
            tmp_path / device,
            quiet=True,
        )
    reference = write(tmp_path / "cpu.jsonl", facereduce("cat", tmp_path / "cpu").stdout)
    assert score("same", tmp_path / "cuda", reference, tmp_path)["shared"] >= 0.98
    assert Result(tmp_path / "cuda").counters["errors"] == 0


def test_evaluate_on_people_and_on_both_forms_of_pairs(shared, models, tmp_path):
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


@pytest.mark.parametrize("options", [{"detector": "yunet"}, {"detector": "yunet", "min_face": 12}, {}], ids=str)
def test_looking_everywhere_is_refused_only_on_rows_that_were_found_by_hints(models, portraits, tmp_path, options):
    job = Faces(look_everywhere=True, **options)
    assert job.search().everywhere and not Faces(**options).search().everywhere
    for number, each in enumerate([job, job, Faces(**options)]):
        write(portraits / f"{number}.jpg", (SAMPLES / "grace-hopper.jpg").read_bytes() + bytes(number + 1))
        run(each, portraits, tmp_path / "out", **HERE)
    with pytest.raises(FacereduceError, match="without --look") if options == {"detector": "yunet"} else nullcontext():
        run(job, portraits, tmp_path / "out", **HERE)


def test_only_kept_embeddings_give_a_similarity_to_a_face_that_cannot_be_named(models, portraits, tmp_path):
    wall, portrait = Image.new("RGB", (700, 600)), Image.open(SAMPLES / "grace-hopper.jpg")
    wall.paste(portrait)
    wall.paste(portrait.resize((60, 70)), (600, 300))
    (large, small), (_, kept) = (FaceFinder(portraits, keep_embeddings=keep)(wall) for keep in (False, True))
    assert large.name == "grace-hopper" and large.similarity > 0.9
    assert small.box[2] - small.box[0] < 24 and (small.name, small.similarity) == (None, None)
    assert kept.name is None and kept.similarity > 0
