"""Decisions that are taken back out of their order, and what the other commands make of the app's decisions."""

import os
import random

import numpy as np
import pytest
from libraries import MIDDLE, group_of, named, names
from PIL import Image
from reviewing import digest_of
from support import HERE, facereduce

from facereduce import FacereduceError
from facereduce.jobs.review import tiles
from facereduce.jobs.review.reviewed_library import ReviewedLibrary, Shown
from facereduce.jobs.store.history import actions_before, last_action
from facereduce.jobs.store.verdicts import Kind


@pytest.fixture
def reviewed(lib):
    yield (reviewed := ReviewedLibrary("lib"))
    reviewed.follower.close()


def shown(reviewed, *photos):
    with reviewed.reading() as store:
        faces = [tile for each in photos for tile in tiles.in_photo(store, digest_of(each)) if tile.x1 < 125 < tile.x2]
        return [Shown(face.key, face.person or 0, last_action(store.decisions)) for face in faces]


def person(reviewed, name):
    with reviewed.reading() as store:
        return store.decisions.person(name)


def test_a_merge_is_taken_back_under_later_faces_but_not_under_a_later_name(lib, reviewed):
    lib.name("Cy", group=group_of(lib, "c0"))
    merge = reviewed.merge(person(reviewed, "Cy"), person(reviewed, "Ann Lee"))
    reviewed.name_faces(shown(reviewed, "a0"), "Ann Lee")
    renaming = reviewed.rename_person(person(reviewed, "Ann Lee"), "Anna")
    naming = reviewed.name_faces(shown(reviewed, "a1"), "Anna")
    for earlier in merge, renaming:
        with pytest.raises(FacereduceError, match="later decisions rest on this one"):
            reviewed.take_back(earlier.action)
    for decision in naming, renaming:
        reviewed.take_back(decision.action)
    namesake = reviewed.name_faces(shown(reviewed, "d0"), "Cy")
    with pytest.raises(FacereduceError, match="later decisions rest on this one"):
        reviewed.take_back(merge.action)
    reviewed.take_back(namesake.action)
    assert reviewed.take_back(merge.action) == "Took back merging Cy into Ann Lee."
    assert (named(lib, "Cy!"), named(lib, "Ann Lee!")) == ("c0 c1 c2 c3 c4 c5", "a0")


def test_no_face_stays_so_in_a_new_catalogue_and_is_not_found_but_is_still_blurred(lib, reviewed):
    reviewed.say_of_faces(shown(reviewed, "a0", "c0"), Kind.NO_FACE)
    reviewed.follower.wake(60)
    os.unlink("lib/catalogue.sqlite")
    lib.update(**HERE)
    assert lib.person("Ann Lee")["photos"] == 5 and len(lib.photos(group=group_of(lib, "c1"))) == 5
    assert "a0.jpg" not in {row["image_id"] for row in lib.find("later/a6.jpg")}
    facereduce("blur", "photos/a0.jpg", "-o", "public", "--except", "lib", "--local")
    assert (
        np.abs(np.subtract(*(np.asarray(Image.open(f"{each}/a0.jpg"), int) for each in ("photos", "public"))))[
            100:150, 100:150
        ].mean()
        > 10
    )
    assert lib.undo() == "removing 2 boxes with no face" and names(lib)["a0"] == "Ann Lee"


def test_a_decision_about_several_people_outlasts_the_forgetting_of_one(lib, reviewed):
    both = reviewed.say_of_faces(shown(reviewed, "a0", "b0"), Kind.IS)
    reviewed.tell_apart(person(reviewed, "Bo Berg"), person(reviewed, "Ann Lee"))
    lib.forget("Ann Lee", yes=True)
    assert names(lib)["b0"] == "Bo Berg!"
    assert reviewed.take_back(both.action) == "Took back naming a face as Bo Berg."
    assert (names(lib)["a0"], names(lib)["b0"]) == (None, "Bo Berg")
    with pytest.raises(FacereduceError, match="forgotten"):
        reviewed.name_box(digest_of("a0"), [0.3, 0.3, 0.7, 0.7], "Again")


def test_no_empty_decision_and_no_second_person_is_left_behind(lib, reviewed):
    reviewed.say_of_faces(shown(reviewed, "a0", "b0"), Kind.IS)
    renaming = reviewed.rename_person(person(reviewed, "Ann Lee"), "Anna")
    reviewed.tell_apart(person(reviewed, "Bo Berg"), person(reviewed, "Anna"))
    with pytest.raises(FacereduceError, match="later decisions rest on this one"):
        reviewed.take_back(renaming.action)
    lib.forget("Anna", yes=True), lib.forget("Bo Berg", yes=True)
    with reviewed.reading() as store:
        assert [action.kind for action in actions_before(store.decisions)] == ["forget", "forget"]


def test_forgetting_takes_no_face_that_its_preview_lacked(lib, reviewed):
    lib.name("Cy", group=group_of(lib, "c0"))
    reviewed.name_faces(shown(reviewed, "d0", "d1"), "Cy")
    split = reviewed.name_faces(shown(reviewed, "d0", "d1"), "Di")
    lib.reject("photos/a0.jpg", MIDDLE)
    _, digest = reviewed.preview_forgetting("Cy")
    reviewed.take_back(split.action)
    with pytest.raises(FacereduceError, match="have changed"):
        reviewed.forget_as_shown(person(reviewed, "Cy"), digest)
    assert lib.person("Cy")["confirmed"] == 8


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_taken_back_in_any_order_the_last_naming_that_stands_counts(lib, reviewed, seed):
    draw, photos, standing = random.Random(seed), sorted(names(lib)), {}
    before = names(lib), lib.people()
    for _ in range(30):
        if standing and draw.random() < 0.35:
            reviewed.take_back(number := draw.choice(sorted(standing)))
            del standing[number]
        elif faces := {photo: face for photo in draw.sample(photos, 3) for face in shown(reviewed, photo)}:
            name = draw.choice(["Ann Lee", "Cy", "Di", None])
            if name:
                saved = reviewed.name_faces(list(faces.values()), name)
            else:
                saved = reviewed.say_of_faces(list(faces.values()), draw.choice([Kind.IGNORED, Kind.NO_FACE]))
            standing[saved.action] = dict.fromkeys(faces, name)
    due = {photo: name for _, said in sorted(standing.items()) for photo, name in said.items()}
    rows = ((row["image_id"].removesuffix(".jpg"), face) for row in lib.rows() for face in row["faces"])
    assert {photo: face["name"] for photo, face in rows if face["confirmed"]} == {k: v for k, v in due.items() if v}
    for number in draw.sample(sorted(standing), len(standing)):
        reviewed.take_back(number)
    assert (names(lib), lib.people()) == before
