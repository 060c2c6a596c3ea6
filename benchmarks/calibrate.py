"""Prints the table of stranger evidence in models/gallery.py, and compares naming rules.

Usage: python benchmarks/calibrate.py LABELLED_DIR...     (folders of a folder per person; needs the weights)

Galleries of each size are drawn at random, with two photos of each person who has more than two and one of the
rest. Every photo of anyone else is a stranger.
"""

import sys
from pathlib import Path

import numpy as np

from facereduce.models import gallery
from facereduce.models.errors import BadPhoto
from facereduce.models.main_face import most_prominent
from facereduce.models.min_face import MinFace
from facereduce.models.pipeline import load_pipeline
from facereduce.models.weights import find_weights

SIZES = (1, 2, 3, 5, 10, 20, 50, 100, 300, 600)


def embed(folders: list[str]) -> tuple[np.ndarray, np.ndarray]:
    paths = sorted(path for folder in folders for path in Path(folder).glob("*/*"))
    results = load_pipeline("cpu", find_weights())([path.read_bytes() for path in paths], MinFace(), most_prominent)
    usable = [(path, faces) for path, faces in zip(paths, results, strict=True) if not isinstance(faces, BadPhoto)]
    owner = np.unique([path.parent.name for path, _ in usable], return_inverse=True)[1]
    return np.concatenate([faces.embeddings for _, faces in usable]), owner


def main() -> None:
    vectors, owner = embed(sys.argv[1:])
    photos = [np.flatnonzero(owner == person) for person in range(owner.max() + 1)]
    random = np.random.default_rng(0)
    for size in SIZES:
        strangers, known = [], []
        for _ in range(max(100, 4000 // size)):
            people = random.choice(len(photos), size, replace=False)
            enrolled = [random.permutation(photos[person])[: 1 + (len(photos[person]) > 2)] for person in people]
            places = np.repeat(np.arange(size), [len(own) for own in enrolled])
            means = gallery.weighted_means(vectors[np.concatenate(enrolled)], places)
            indices, weighted = gallery.nearest(vectors, means, 1 + gallery.RUNNERS_UP)
            plain = np.max(vectors @ (means / np.linalg.norm(means, axis=1)[:, None]).T, axis=1)
            scores = np.stack([gallery.evidence_of(weighted), plain], axis=1)
            strangers.append(scores[~np.isin(owner, people)])
            probes = np.setdiff1d(np.flatnonzero(np.isin(owner, people)), np.concatenate(enrolled))
            known.append(np.where((people[indices[probes, 0]] == owner[probes])[:, None], scores[probes], -1))
        limits = np.quantile(np.concatenate(strangers), 1 - np.array(gallery.RATES), axis=0)
        by_evidence, by_cosine = np.mean(np.concatenate(known) >= limits[2], axis=0)
        row = ", ".join(f"{limit:.3f}" for limit in limits[:, 0])
        print(f"    {size}: ({row}),  # named at 0.001: {by_evidence:.1%}, or {by_cosine:.1%} by cosine alone")


if __name__ == "__main__":
    main()
