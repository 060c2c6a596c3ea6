"""Faces that fill the frame, are huge or lie on their side; and those that must never be recognised."""

import numpy as np
import pytest
from PIL import Image, ImageFilter
from support import HERE, SAMPLES

from facereduce import run
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.group import Group
from facereduce.jobs.faces.match import Match
from facereduce.models.compute.sample_crops import SAMPLE_FACES

DETECTORS = pytest.mark.parametrize("detector", ["yunet", "mtcnn"])


def rows_for(images, folder, **options):
    (folder / "photos").mkdir(exist_ok=True)
    for name, image in images.items():
        image.save(folder / "photos" / f"{name}.jpg", quality=92)
    rows = run(Faces(**options), folder / "photos", folder / "out", overwrite=True, **HERE).rows()
    return {row["image_id"].removesuffix(".jpg"): row["faces"] for row in rows}


def names_of(rows):
    return {key: [face["name"] for face in faces] for key, faces in rows.items()}


@DETECTORS
@pytest.mark.parametrize("height", [150, 700, 2200])
def test_a_face_that_fills_the_frame(models, tmp_path, detector, height):
    images = {
        name[:-4]: Image.open(SAMPLES / name).crop(box).resize((height * 5 // 6, height))
        for name, box in SAMPLE_FACES.items()
    }
    rows = rows_for(images, tmp_path, gallery=SAMPLES, detector=detector, min_face="5%" if detector == "mtcnn" else 20)
    assert names_of(rows) == {name: [name] for name in images}


def test_a_face_2000_pixels_tall_and_a_small_one_in_its_corner(models, tmp_path):
    photo = Image.open(SAMPLES / "grace-hopper.jpg").crop((100, 60, 430, 420)).resize((3135, 3420), Image.BICUBIC)
    photo.paste(Image.open(SAMPLES / "eileen-collins.jpg").crop((140, 30, 310, 200)), (760, 2450))
    huge, small = rows_for({"both": photo}, tmp_path, gallery=SAMPLES)["both"]
    assert (huge["name"], small["name"]) == ("grace-hopper", "eileen-collins")
    assert 1900 < huge["box"][3] - huge["box"][1] < 2400


@DETECTORS
@pytest.mark.parametrize("embedder", ["sface", "facenet"])
def test_turned_scans(models, weights, tmp_path, detector, embedder):
    upright = Image.open(SAMPLES / "grace-hopper.jpg").resize((256, 300))
    images = {str(degrees): upright.rotate(degrees, expand=True) for degrees in (0, 90, 180, 270)}
    options = {"gallery": SAMPLES, "detector": detector, "weights": weights.path if embedder == "facenet" else None}
    plain, turned = rows_for(images, tmp_path, **options), rows_for(images, tmp_path, turned=True, **options)
    assert [key for key, names in names_of(plain).items() if any(names)] == ["0"]
    assert names_of(turned) == {key: ["grace-hopper"] for key in images}
    x, y = turned["0"][0]["landmarks"][0]  # the eye on the left
    eyes = [turned[key][0]["landmarks"][0] for key in ("90", "180", "270")]
    np.testing.assert_allclose(eyes, [(y, 256 - x), (256 - x, 300 - y), (300 - y, x)], atol=1.5)


def shaken(image, down, across):
    copies = [np.roll(image, (step * down, step * across), (0, 1)) for step in range(-10, 11)]
    return Image.fromarray(np.mean(copies, axis=0).astype(np.uint8))


SPOILERS = {
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(5)),
    "shaken": lambda image: shaken(image, 1, 1),
    "pixelated": lambda image: image.resize((21, 21)).resize(image.size, Image.NEAREST),
    "upside down": lambda image: image.rotate(180),
    "sideways": lambda image: image.rotate(90),
}


@DETECTORS
@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_spoilt_faces_are_never_named_and_form_no_group(shared, models, tmp_path, detector, spoil):
    firsts = [min(person.iterdir()) for person in sorted((shared / "data/lfw/gallery").iterdir())[:40]]
    images = {path.parent.name: spoil(Image.open(path)) for path in firsts}
    rows_for(images, tmp_path, keep_embeddings=True, detector=detector)
    # With this threshold, any face that counts as recognisable gets a name.
    assert (
        run(Match(tmp_path / "out", SAMPLES, threshold=-1), tmp_path / "out", tmp_path / "named", **HERE).counters[
            "faces_named"
        ]
        == 0
    )
    assert run(Group(tmp_path / "out"), tmp_path / "out", tmp_path / "groups", **HERE).counters["groups"] == 0


def test_small_dark_and_tilted_faces_are_still_named(shared, models, tmp_path):
    changes = [
        lambda each: each.resize((80, 80)),
        lambda each: each.point(lambda v: v // 4),
        lambda each: each.rotate(25, 2),
    ]
    images = {}
    (tmp_path / "gallery").mkdir()
    for person in sorted((shared / "data/lfw/gallery").iterdir())[:15]:
        first, second = sorted(person.iterdir())
        (tmp_path / "gallery" / f"{person.name}.jpg").symlink_to(first)
        images |= {f"{person.name} {number}": change(Image.open(second)) for number, change in enumerate(changes)}
    names = names_of(rows_for(images, tmp_path, gallery=tmp_path / "gallery"))
    assert np.mean([key.split()[0] in given for key, given in names.items()]) >= 0.9


@pytest.mark.parametrize(("folder", "count"), [("close-up", 4), ("sideways-no-tag", 6)])
def test_the_reported_faults(shared, models, tmp_path, folder, count):
    job = Faces(shared / "faults/photos" / folder / "gallery", turned=folder != "close-up")
    rows = list(run(job, shared / "faults/photos" / folder / "photos", tmp_path / "out", **HERE).rows())
    assert [[face["name"] for face in row["faces"]] for row in rows] == [["A"]] * (count // 2) + [["B"]] * (count // 2)


@pytest.mark.parametrize("embedder", ["sface", "facenet"])
def test_the_reported_blurred_strangers(shared, models, weights, tmp_path, embedder):
    job = Faces(keep_embeddings=True, weights=weights.path if embedder == "facenet" else None)
    faces = run(job, shared / "faults/photos/blurred-strangers-grouped", tmp_path / "out", **HERE)
    groups = run(Group(faces), faces, tmp_path / "groups", **HERE)
    assert faces.counters["faces"] >= 38 and groups.counters["groups"] == 0
