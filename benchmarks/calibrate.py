"""Measures a model's thresholds on one half of some people, and tries the product's on the other half.

Usage: python benchmarks/calibrate.py [--detector NAME] [--embedder NAME] [--table] [LABELLED_DIR...]

Galleries of each size are drawn at random, with two photos of each person who has more than two and one of the
rest. Every photo of anyone else is a stranger. --table prints a `StrangerTable`, which needs all the people.
"""

import argparse
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import SHARED, row, table

from facereduce.models.core.thresholds import RATES, StrangerBell, Thresholds, derived_for_grouping
from facereduce.models.people import gallery
from facereduce.models.people.clustering import cluster
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import ModelChoice, Models
from facereduce.models.pipeline.main_face import most_prominent
from facereduce.models.pipeline.pipeline import Search, load_pipeline

SIZES = (1, 2, 3, 5, 10, 20, 50, 100, 300, 600)


def embed(models: Models, folders: list[Path]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each photo's embedding, its person's name, and whether it is recognisable."""
    paths = sorted(path for folder in folders for path in folder.glob("*/*"))
    faces = load_pipeline(models, "cpu")([path.read_bytes() for path in paths], Search(choose=most_prominent))
    return (
        faces.identities.embeddings.numpy(),
        np.array([paths[at].parent.name for at in faces.found.photo]),
        faces.identities.flaws == "",
    )


def galleries(names: np.ndarray, size: int) -> Iterator[np.ndarray]:
    photos, random = [np.flatnonzero(names == name) for name in np.unique(names)], np.random.default_rng(0)
    for _ in range(max(100, 2000 // size)):
        people = (photos[at] for at in random.choice(len(photos), size, replace=False))
        yield np.concatenate([random.permutation(own)[: 1 + (len(own) > 2)] for own in people])


def print_bell(vectors: np.ndarray, names: np.ndarray) -> None:
    cosines = (vectors @ vectors.T)[np.triu(names[:, None] != names)]
    bell = StrangerBell(round(float(cosines.mean()), 3), round(float(cosines.std()), 4))
    print(f"{len(set(names))} people give {bell}")
    table("Share of pairs", "Cosine that they reach", "On the normal curve")
    for share in 1e-2, 1e-3, 1e-4, 1e-5, 2e-6:
        row(f"{share:g}", f"{np.quantile(cosines, 1 - share):.3f}", f"{bell.reached_by(10 * share, 10, 1):.3f}")


def print_table(vectors: np.ndarray, names: np.ndarray, runner_up_weight: float) -> None:
    for size in SIZES:
        scores = []
        for enrolled in galleries(names, size):
            means = gallery.weighted_means(vectors[enrolled], np.unique(names[enrolled], return_inverse=True)[1])
            cosines = gallery.nearest(vectors[~np.isin(names, names[enrolled])], means, 1 + gallery.RUNNERS_UP)[1]
            scores.append(gallery.score_of(cosines, runner_up_weight))
        print(f"{size}: {tuple(np.quantile(np.concatenate(scores), 1 - np.array(RATES)).round(3).tolist())},")


def naming_rates(
    vectors: np.ndarray, names: np.ndarray, clear: np.ndarray, size: int, measured: Thresholds | None
) -> list[str]:
    right, strangers = [], []
    for enrolled in galleries(names, size):
        known = Gallery.build(names[enrolled], names[enrolled], vectors[enrolled], measured)
        given = np.array(known.name(known.nearest_to(vectors), np.arange(len(names)), clear)[0], object)
        is_known = np.isin(names, names[enrolled])
        right.append(np.delete(given == names, enrolled)[np.delete(is_known, enrolled)])
        strangers.append(given[~is_known].astype(bool))
    return [f"{np.concatenate(right).mean():.1%}", f"{np.concatenate(strangers).mean():.3%}"]


def grouping_rates(vectors: np.ndarray, names: np.ndarray, threshold: float) -> list[str]:
    labels = cluster(vectors.copy(), np.arange(len(names)), threshold)
    together, same = (np.triu(each[:, None] == each, 1) for each in (labels, names))
    return [f"{threshold:.3f}", f"{same[together].mean():.4f}", f"{together[same].mean():.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "folders", nargs="*", type=Path, default=[SHARED / "data/lfw/gallery", SHARED / "data/lfw/photos"]
    )
    parser.add_argument("--detector")
    parser.add_argument("--embedder", default="sface")
    parser.add_argument("--table", action="store_true")
    args = parser.parse_args()
    models = ModelChoice(args.detector, args.embedder).models(embeds=True)
    measured, (vectors, names, clear) = models.thresholds, embed(models, args.folders)
    if args.table:
        return print_table(vectors, names, measured.runner_up_weight if measured else 0)
    held_out = np.array([zlib.crc32(name.encode()) % 2 == 1 for name in names])
    print_bell(vectors[~held_out], names[~held_out])
    vectors, names, clear = vectors[held_out], names[held_out], clear[held_out]
    print(f"\nOn the other {len(set(names))} people, in {len(names)} photos:")
    table("People in the gallery", "Named rightly", "Strangers named", "If derived: rightly", "strangers")
    for size in (each for each in SIZES if each < len(set(names))):
        row(size, *(cell for each in (measured, None) for cell in naming_rates(vectors, names, clear, size, each)))
    table("Grouping", "Threshold", "Precision", "Recall")
    if measured:
        row("Measured", *grouping_rates(vectors, names, measured.for_grouping(len(names))))
    row("If derived", *grouping_rates(vectors, names, derived_for_grouping(vectors)))
    return None


if __name__ == "__main__":
    main()
