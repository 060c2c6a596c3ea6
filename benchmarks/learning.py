"""Naming with and without learning: its rates, and whether it does harm in odd archives.

Usage: python benchmarks/learning.py [--embedder NAME] [--tuning]

The people of CFP and of LFW are split in two by their names. The rule was tuned on one half (--tuning), and is reported
on the other. No public set here has relatives, so one is made: a stranger's embeddings are turned toward a person of
the gallery, all by one rotation, until plain naming takes 7 in 12 of them for that person.
"""

import argparse
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import SHARED, row, table

from facereduce import run
from facereduce.jobs.faces import Faces
from facereduce.models.core.thresholds import Thresholds
from facereduce.models.people.gallery import Gallery
from facereduce.models.people.learning import Taught, learn_names
from facereduce.models.people.packing import pack, unit


class Photos(NamedTuple):
    """The central face of each."""

    names: np.ndarray
    vectors: np.ndarray
    landmarks: np.ndarray
    is_clear: np.ndarray
    is_profile: np.ndarray

    def take(self, chosen: np.ndarray) -> "Photos":
        return Photos(*(column[chosen] for column in self))

    def of(self, people: Iterable[str]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.names, list(people)))

    def with_at_least(self, photos: int) -> np.ndarray:
        names, counts = np.unique(self.names, return_counts=True)
        return names[counts >= photos]


Trial = tuple[Photos, Photos]  # a gallery and an archive


def embedded(folder: Path, embedder: str) -> Photos:
    def central(photo: dict) -> tuple:
        middle = np.array([photo["width"], photo["height"]])
        face = min(photo["faces"], key=lambda face: np.linalg.norm(np.add(face["box"][:2], face["box"][2:]) - middle))
        path = Path(photo["source"])
        return path.parent.name, face["embedding"], face["landmarks"], face["recognisable"], "profile" in path.name

    output = Path(tempfile.gettempdir()) / f"facereduce-{embedder}-{folder.parent.name}-{folder.name}"
    rows = run(Faces(keep_embeddings=True, embedder=embedder), folder, output, quiet=True).rows()
    photos = Photos(*map(np.array, zip(*(central(each) for each in rows if each["faces"]), strict=True)))
    return photos._replace(vectors=photos.vectors.astype(np.float32))


def joined(*sets: Photos) -> Photos:
    return Photos(*map(np.concatenate, zip(*sets, strict=True)))


def plain_names(gallery: Photos, archive: Photos, measured: Thresholds) -> np.ndarray:
    known = Gallery.build(gallery.names, gallery.names, gallery.vectors, measured)
    names, _ = known.name(known.nearest_to(archive.vectors), np.arange(len(archive.names)), archive.is_clear)
    return np.array([name or "" for name in names])


def learnt_names(gallery: Photos, archive: Photos, measured: Thresholds) -> np.ndarray:
    names = np.unique(gallery.names)
    taught = {number: Taught(gallery.vectors[gallery.names == name]) for number, name in enumerate(names)}
    packed = pack(archive.vectors * archive.is_clear[:, None], archive.landmarks)
    return np.append(names, "")[learn_names(packed, archive.is_clear, taught, measured, 0.001)[0]]


def enrolled(photos: Photos, people: Iterable[str], random: np.random.Generator) -> Trial:
    """One frontal photo of each, and all the other photos."""
    usable = photos.is_clear & ~photos.is_profile
    chosen = [random.choice(own) for name in people if len(own := np.flatnonzero(usable & (photos.names == name)))]
    return photos.take(np.array(chosen)), photos.take(np.delete(np.arange(len(usable)), chosen))


def random_galleries(photos: Photos, size: int) -> Iterator[Trial]:
    random = np.random.default_rng(0)
    for _ in range(max(30, 600 // size)):
        yield enrolled(photos, random.choice(np.unique(photos.names), size, replace=False), random)


def small_archives(photos: Photos, people: int, own: int, strangers: int) -> Iterator[Trial]:
    """So many photos of the gallery's people, and of others."""
    random = np.random.default_rng(0)
    for _ in range(200):
        gallery, rest = enrolled(photos, random.choice(photos.with_at_least(9), people, replace=False), random)
        theirs, others = rest.of(gallery.names), rest.of(set(rest.names) - set(gallery.names))
        yield gallery, rest.take(np.append(random.permutation(theirs)[:own], random.permutation(others)[:strangers]))


def with_a_relative(trials: Iterable[Trial], photos: Photos, measured: Thresholds) -> Iterator[Trial]:
    random = np.random.default_rng(0)
    for gallery, archive in trials:
        name = random.choice(sorted(set(photos.with_at_least(8)) - set(gallery.names)))
        stranger = photos.take((photos.names == name) & ~photos.is_profile)
        start, goal = (unit(photos.vectors[photos.of([each])].mean(axis=0)) for each in (name, gallery.names[0]))
        plane = np.stack([start, unit(goal - start * (goal @ start))])  # [2, length]
        for angle in np.arange(0, 0.9, 0.03):
            turn = np.array([[np.cos(angle) - 1, np.sin(angle)], [-np.sin(angle), np.cos(angle) - 1]], np.float32)
            relative = stranger._replace(vectors=stranger.vectors + stranger.vectors @ plane.T @ turn @ plane)
            if np.mean(plain_names(gallery, relative, measured) != "") >= 6.5 / 12:
                relative = relative._replace(names=np.full(len(relative.names), "relative"))
                yield gallery, joined(archive.take(archive.names != name), relative)
                break


def rates(trials: Iterable[Trial], measured: Thresholds) -> dict[str, list[float]]:
    """For each kind of face, the shares without and with learning."""
    outcomes: dict[str, list[np.ndarray]] = {"frontal": [], "profile": [], "stranger": [], "relative": []}
    for gallery, archive in trials:
        given = np.stack([name(gallery, archive, measured) for name in (plain_names, learnt_names)])  # [2, photos]
        is_known, is_relative = np.isin(archive.names, gallery.names), archive.names == "relative"
        outcomes["frontal"].append((given == archive.names)[:, is_known & ~archive.is_profile])
        outcomes["profile"].append((given == archive.names)[:, is_known & archive.is_profile])
        outcomes["stranger"].append((given != "")[:, ~is_known & ~is_relative])
        outcomes["relative"].append((given != "")[:, is_relative])
    return {kind: np.hstack(each).mean(axis=1).tolist() for kind, each in outcomes.items() if np.hstack(each).size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--embedder", default="sface")
    parser.add_argument("--tuning", action="store_true")
    args = parser.parse_args()
    measured = Faces(keep_embeddings=True, embedder=args.embedder).models.thresholds
    table("Without learning, and with it", "Frontal", "Profile", "Strangers named", "A relative named")
    for data, sizes in ("cfp", (1, 10, 20)), ("lfw", (1, 10, 100, 300)):
        gallery, archive = (embedded(SHARED / "data" / data / each, args.embedder) for each in ("gallery", "photos"))
        photos = joined(gallery, archive)
        half = photos.take(np.array([zlib.crc32(name.encode()) % 2 != args.tuning for name in photos.names]))
        cases = {"its own gallery": [(gallery.take(gallery.is_clear), archive)]}
        cases |= {f"a gallery of {size}": random_galleries(half, size) for size in sizes}
        cases["ten photos"] = small_archives(half, 2, 6, 4)
        cases["one person"] = small_archives(half, 1, 99, 0)
        cases["three people fill it"] = small_archives(half, 3, 99, 4)
        cases["and a relative"] = with_a_relative(small_archives(half, 3, 99, 4), half, measured)
        cases["a relative among many"] = with_a_relative(small_archives(half, 3, 99, 300), half, measured)
        cases["only the relative"] = with_a_relative(small_archives(half, 3, 0, 4), half, measured)
        for case, trials in cases.items():
            found = rates(trials, measured)
            kinds = {"frontal": ".1%", "profile": ".1%", "stranger": ".2%", "relative": ".0%"}
            cells = (", ".join(format(each, form) for each in found.get(kind, ())) for kind, form in kinds.items())
            row(f"{data.upper()}, {case}", *cells)


if __name__ == "__main__":
    main()
