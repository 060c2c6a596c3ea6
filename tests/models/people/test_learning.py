"""Learning, on synthetic embeddings whose cosines are like SFace's."""

import numpy as np
import pytest

from facereduce.models.embedders.sface import SFace
from facereduce.models.people import clustering
from facereduce.models.people.gallery import Gallery
from facereduce.models.people.learning import Taught, centre_of, learn_names, looks_of
from facereduce.models.people.packing import are_turned, pack, unit, unpack

MEASURED = SFace().thresholds("yunet")
SHARED_PART = 0.095**0.5 * unit(np.ones(128))
FRONTAL = np.array([[30, 40], [70, 40], [50, 60], [35, 80], [65, 80]], float)


def someone(random, like=None, cosine=0.0):
    other = unit(random.normal(size=128))
    return other if like is None else cosine * like + (1 - cosine**2) ** 0.5 * other


def photos_of(person, count, random):
    return unit(SHARED_PART + 0.55**0.5 * person + 0.355**0.5 * unit(random.normal(size=(count, 128)))).astype(
        np.float32
    )


def learnt(gallery, archive):
    taught = {number: Taught(vectors) for number, vectors in enumerate(gallery)}
    return learn_names(pack(np.vstack(archive)), np.ones(sum(map(len, archive)), bool), taught, MEASURED, 0.001)[0]


def test_packing_keeps_cosines_and_tells_profiles_at_any_tilt():
    vectors = photos_of(someone(random := np.random.default_rng(0)), 3, random)
    profile, tilt = FRONTAL + np.outer([0, 0, 1, 0, 0], [14, 0]), np.array([[0.8, 0.6], [-0.6, 0.8]])
    packed = pack(vectors, np.stack([FRONTAL @ tilt, profile, profile @ tilt]))
    assert np.sum(unpack(packed) * vectors, axis=1).min() > 0.9995 and are_turned(packed).tolist() == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("size", [1, 30, 1000])
def test_the_rate_of_false_names_holds_for_any_size_of_gallery(size):
    random = np.random.default_rng(size)
    people = [someone(random) for _ in range(size)]
    known, strangers = (
        [photos_of(each, 5, random) for each in people],
        [photos_of(someone(random), 5, random) for _ in range(3000)],
    )
    given = learnt([photos_of(each, 1, random) for each in people], known + strangers)
    assert np.mean(given[: 5 * size] == np.arange(size).repeat(5)) > 0.98 and np.mean(given[5 * size :] >= 0) <= 0.0015


@pytest.mark.parametrize("seed", range(5))
def test_a_relative_gets_no_name_where_three_people_fill_the_archive(seed):
    random = np.random.default_rng(seed)
    people = [someone(random) for _ in range(3)]
    gallery, relative = (
        [photos_of(each, 2, random) for each in people],
        photos_of(someone(random, people[0], 0.55), 12, random),
    )
    plain = Gallery.build(names := list("aabbcc"), names, np.vstack(gallery), MEASURED)
    assert plain.reaches_threshold(plain.nearest_to(relative)).sum() >= 2
    given = learnt(gallery, [*(photos_of(each, 150, random) for each in people), relative])
    assert (given[:450] == np.arange(3).repeat(150)).all() and (given[450:] == -1).all()


def test_one_person_is_not_taken_for_the_centre():
    archive = photos_of(person := someone(random := np.random.default_rng(0)), 200, random)
    assert not centre_of(pack(archive))[0].any() and (learnt([photos_of(person, 1, random)], [archive]) == 0).all()


def test_a_rare_look_teaches_beside_a_common_one():
    random = np.random.default_rng(0)
    adult, child = someone(random), someone(random)
    confirmed = np.vstack([photos_of(adult, 50, random), photos_of(child, 1, random)])
    assert [look.size for look in looks_of(0, confirmed)] == [50, 1]
    assert (learnt([confirmed], [photos_of(adult, 300, random), photos_of(child, 10, random)]) == 0).all()


@pytest.mark.parametrize("new", [3, 300])
def test_only_new_faces_look_for_neighbours_and_find_old_ones(new, monkeypatch):
    monkeypatch.setattr(clustering, "EXACT_UP_TO", 100)
    vectors = unit(np.random.default_rng(0).normal(size=(1000, 128))).astype(np.float32)
    labels = clustering.cluster(np.vstack([vectors, vectors]), np.arange(2000), 0.9, np.arange(new))
    assert np.flatnonzero(labels[:1000] == labels[1000:]).tolist() == list(range(new))
