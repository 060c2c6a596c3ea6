"""Naming and grouping, on synthetic embeddings."""

import numpy as np
import pytest

from facereduce.models import clustering, gallery, metrics
from facereduce.models.gallery import Gallery, stranger_evidence


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def faces(people, each, noise=0.5, shared=0.0, seed=0):
    """[people, each, 512]. `shared` makes everyone look alike."""
    random = np.random.default_rng(seed)
    centres = unit(unit(random.standard_normal((people, 1, 512))) + shared * unit(random.standard_normal(512)))
    return unit(centres + noise * unit(random.standard_normal((people, each, 512))))


def build(vectors, **options):
    names = [f"person {number:03d}" for number in range(len(vectors)) for _ in range(vectors.shape[1])]
    return Gallery.build(names, [f"{at}.jpg" for at in range(len(names))], vectors.reshape(-1, 512), **options)


def names_of(known, vectors, photo=None, width=99):
    return known.name(
        vectors, np.arange(len(vectors)) if photo is None else np.array(photo), np.full(len(vectors), width)
    )[0]


def test_chunked_matching_equals_a_full_sort(monkeypatch):
    monkeypatch.setattr(gallery, "SCORES_AT_ONCE", 700)
    people, vectors = faces(100, 1)[:, 0], faces(30, 1, seed=1)[:, 0]
    assert np.array_equal(gallery.nearest(vectors, people, 4)[0], np.argsort(-vectors @ people.T)[:, :4])


def test_a_lower_rate_or_an_unmeasured_crowd_asks_for_more_evidence():
    for people in 1, 7, 100, 10**5:
        limits = [stranger_evidence(people, rate) for rate in (0.1, 0.003, 0.001, 1e-4, 1e-6)]
        assert limits == sorted(set(limits))
    assert stranger_evidence(10**5, 0.001) > stranger_evidence(600, 0.001)


def test_one_name_per_photo_unless_both_are_near_certain():
    vectors = faces(10, 4, noise=0.3)
    known, likeness = build(vectors[:, :2]), unit(vectors[0, 3] + faces(1, 1, seed=5)[0, 0])
    assert names_of(known, np.stack([likeness, vectors[0, 2], likeness]), photo=[0, 0, 1]) == [
        None,
        "person 000",
        "person 000",
    ]
    assert names_of(known, vectors[0, 2:], photo=[0, 0]) == ["person 000"] * 2
    assert names_of(known, vectors[0, 2:3], width=15) == [None]


def test_a_given_threshold_is_a_plain_cosine():
    vectors = faces(5, 3)
    cosine = float(vectors[0, 2] @ unit(vectors[0, :2].sum(axis=0)))
    assert [
        names_of(build(vectors[:, :2], threshold=cosine + step), vectors[0, 2:])[0] for step in (-0.001, 0.001)
    ] == ["person 000", None]


def test_twin_folders_and_misfiled_photos_are_reported():
    vectors = faces(12, 6)
    vectors[1, :3], vectors[2, 0] = vectors[0, 3:], vectors[11, 0]
    known = build(vectors[:10, :3])
    assert len(known.warnings) == 2 and known.tightened_by == 0
    assert (
        "6.jpg does not look like" in known.warnings[0]
        and "person 000 and person 001 look like one" in known.warnings[1]
    )
    assert names_of(known, vectors[11, 1:2]) == [None]


def test_the_threshold_tightens_for_weights_that_tell_people_apart_less_well():
    vectors = faces(2000, 2, noise=0.2)
    vectors[..., 14:] = 0
    known = build(unit(vectors[:100]), false_name_rate=0.01)
    scores = known.scores(unit(vectors[100:, 0]))[2]
    assert known.tightened_by > 0 and build(faces(40, 2)).tightened_by == 0
    assert np.mean(scores >= stranger_evidence(100, 0.01)) > 0.2 and np.mean(scores >= known.threshold) < 0.05


@pytest.mark.parametrize("exact_up_to", [100, 100_000])
def test_clusters_are_people(monkeypatch, exact_up_to):
    monkeypatch.setattr(clustering, "EXACT_UP_TO", exact_up_to)
    labels = clustering.cluster(faces(150, 8).reshape(-1, 512).astype(np.float16), np.arange(1200), 0.65).reshape(
        150, 8
    )
    assert np.mean(labels == labels[:, :1]) > 0.98 and len(set(labels[:, 0])) == 150


def test_a_face_between_two_people_does_not_chain_them():
    vectors = faces(2, 6, noise=0.2).reshape(-1, 512)
    labels = clustering.cluster(np.vstack([vectors, unit(vectors[0] + vectors[6])]), np.arange(13), 0.65)
    assert len(set(labels[:6])) == len(set(labels[6:12])) == 1 and labels[0] != labels[6]


def test_the_threshold_for_a_rate_keeps_to_it():
    scores = metrics.Scores(np.array([0.5, 0.995]), np.arange(1000) / 1000)
    assert scores.accepted(scores.threshold_for(0.01)) == (0.5, 0.01)


def test_pair_accuracy_chooses_its_threshold_on_the_other_folds():
    cosines, same = np.array([0.9, 0.7, 0.5, 0.3]), np.array([True, False, True, False])
    assert metrics.pair_accuracy(cosines, same, np.array([1, 1, 2, 2])) == [0.5, 0.5]
