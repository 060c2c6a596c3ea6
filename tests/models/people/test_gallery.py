"""Naming and grouping, on synthetic embeddings."""

import numpy as np
import pytest
import torch

from facereduce.models.core.thresholds import StrangerTable, Thresholds, derived_for_grouping
from facereduce.models.embedders.facenet import CASIA_STRANGERS
from facereduce.models.embedders.sface import SFace
from facereduce.models.people import clustering, gallery, metrics
from facereduce.models.people.gallery import Gallery

TABLE = Thresholds(StrangerTable(CASIA_STRANGERS["mtcnn"]), 0.5, 0.75, 0.72, 0.25, 0.64)


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def faces(people, each, noise=0.5, shared=0.0, seed=0):
    """[people, each, 512]. `shared` makes everyone look alike."""
    random = np.random.default_rng(seed)
    centres = unit(unit(random.standard_normal((people, 1, 512))) + shared * unit(random.standard_normal(512)))
    return unit(centres + noise * unit(random.standard_normal((people, each, 512))))


def build(vectors, measured=TABLE, **options):
    names = [f"person {number:03d}" for number in range(len(vectors)) for _ in range(vectors.shape[1])]
    return Gallery.build(
        names, [f"{at}.jpg" for at in range(len(names))], vectors.reshape(-1, 512), measured, **options
    )


def names_of(known, vectors, photo=None, recognisable=True):
    photo = np.arange(len(vectors)) if photo is None else np.array(photo)
    return known.name(known.nearest_to(vectors), photo, np.full(len(vectors), recognisable))[0]


def test_chunked_matching_equals_a_full_sort(monkeypatch):
    monkeypatch.setattr(gallery, "SCORES_AT_ONCE", 700)
    people, vectors = faces(100, 1)[:, 0], faces(30, 1, seed=1)[:, 0]
    assert np.array_equal(gallery.nearest(vectors, people, 4)[0], np.argsort(-vectors @ people.T)[:, :4])


@pytest.mark.parametrize("people", [1, 3, 100])
def test_matching_in_torch_equals_matching_in_numpy(people, monkeypatch):
    monkeypatch.setattr(gallery, "SCORES_AT_ONCE", 100)
    known, vectors = faces(people, 1)[:, 0], faces(30, 1, seed=1)[:, 0]
    in_torch = gallery.nearest_on_device(torch.tensor(vectors), torch.tensor(known), 4)
    np.testing.assert_allclose(in_torch, gallery.nearest(vectors, known, 4), atol=1e-6)


@pytest.mark.parametrize("strangers", [TABLE.strangers, SFace().thresholds("yunet").strangers])
def test_a_lower_rate_or_an_unmeasured_crowd_asks_for_more(strangers):
    for people in 1, 7, 100, 10**5:
        limits = [strangers.reached_by(rate, people, 1) for rate in (0.1, 0.003, 0.001, 1e-4, 1e-6)]
        assert limits == sorted(set(limits))
    assert strangers.reached_by(0.001, 10**5, 1) > strangers.reached_by(0.001, 600, 1)


@pytest.mark.parametrize("shared", [0, 1, 10], ids=["spread out", "alike", "all but equal"])
def test_a_derived_threshold_follows_the_model(shared):
    vectors = faces(3000, 3, noise=0.3 / (1 + shared), shared=shared)
    known = build(vectors[:50, :2], measured=None)
    assert known.origin == "derived" and "evaluate" in known.warnings[0]
    assert names_of(known, vectors[:50, 2]) == known.names and sum(map(bool, names_of(known, vectors[50:, 0]))) <= 3
    crowd = vectors[:100].reshape(-1, 512)
    labels = clustering.cluster(crowd.copy(), np.arange(300), derived_for_grouping(crowd)).reshape(100, 3)
    assert np.all(labels == labels[:, :1]) and len(set(labels[:, 0])) == 100


def test_with_no_measured_threshold_a_few_people_name_nobody():
    vectors = faces(3, 2, noise=0.1)
    known = build(vectors[:, :1], measured=None)
    assert names_of(known, vectors[:, 1]) == [None] * 3 and "nobody is named" in known.warnings[0]
    assert names_of(build(vectors[:, :1], measured=None, threshold=0.5), vectors[:, 1]) == known.names
    assert derived_for_grouping(vectors.reshape(-1, 512)) is None


def test_one_name_per_photo_unless_both_are_near_certain():
    vectors = faces(10, 4, noise=0.3)
    known, likeness = build(vectors[:, :2]), unit(vectors[0, 3] + faces(1, 1, seed=5)[0, 0])
    assert names_of(known, np.stack([likeness, vectors[0, 2], likeness]), photo=[0, 0, 1]) == [
        None,
        "person 000",
        "person 000",
    ]
    assert names_of(known, vectors[0, 2:], photo=[0, 0]) == ["person 000"] * 2
    assert names_of(known, vectors[0, 2:3], recognisable=False) == [None]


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


def test_the_threshold_tightens_for_people_who_are_harder_to_tell_apart():
    vectors = faces(2000, 2, noise=0.2)
    vectors[..., 14:] = 0
    known = build(unit(vectors[:100]), false_name_rate=0.01)
    scores = known.scores(known.nearest_to(unit(vectors[100:, 0])))[2]
    assert known.tightened_by > 0 and build(faces(40, 2)).tightened_by == 0
    assert (
        np.mean(scores >= TABLE.strangers.reached_by(0.01, 100, 1)) > 0.2 and np.mean(scores >= known.threshold) < 0.05
    )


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
