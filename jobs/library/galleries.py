"""Bringing a gallery's photos and corrections in among the decisions."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np

from facereduce import FacereduceError
from facereduce.jobs.faces.gallery import EmbedPortraits, GalleryFolder, person_of
from facereduce.jobs.faces.name import MOST_PRINTED
from facereduce.jobs.results.corrections import Corrections
from facereduce.jobs.results.face_rows import FlatFaces
from facereduce.jobs.store.as_gallery import LibraryPeople
from facereduce.jobs.store.carrying import bring_in
from facereduce.jobs.store.portraits import Portraits
from facereduce.jobs.store.roots import save_export
from facereduce.jobs.store.rows import face_rows, places_where
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.verdicts import CORRECTION
from facereduce.models.images.regions import Area
from facereduce.models.people.gallery import Gallery
from facereduce.toolkit import InputFile, Location, Workers, photo_digest, unprintable


def bring_in_photos(store: Store, folder: GalleryFolder, embedder: EmbedPortraits, workers: Workers) -> None:
    """In place of those that were brought in from that folder before."""
    portraits, forgotten = Portraits(store.decisions), store.decisions.ever_forgotten()
    digests = {file: digest for file, digest in folder.contents.items() if not forgotten.has_name(person_of(file.id))}
    known = portraits.embeddings()
    vectors = {file.id: known[digest] for file, digest in digests.items() if digest in known}
    left_out: list[str] = []
    if new := [file for file in digests if file.id not in vectors]:
        ids, embedded, left_out = embedder.embed(new, workers, "gallery")
        vectors |= dict(zip(ids, embedded, strict=True))
    if digests and not vectors:
        raise FacereduceError("\n".join([f"the gallery {folder.location} has no usable photo.", *left_out[:10]]))
    if not vectors:  # it has only corrections
        return
    ids = sorted(vectors)
    gallery = Gallery.build(
        list(map(person_of, ids)), ids, np.stack([vectors[id] for id in ids]), store.settings.thresholds
    )
    _warn(gallery.warnings + left_out)
    by_id = {file.id: digest for file, digest in digests.items()}
    kept = [(id, vectors[id]) for id in np.delete(np.array(ids, object), gallery.misfiled)]
    origin = f"{folder.location}/"
    # One in an archive has no file, and so no digest.
    portraits.replace(origin, [(by_id.get(id) or _digest(each), origin + id, person_of(id), each) for id, each in kept])


def bring_in_people(store: Store, people: LibraryPeople) -> None:
    """Those of another library, as if their faces were a gallery's photos."""
    if people.model["sha256"] != store.settings.model:
        raise FacereduceError(f"the faces in {people.location} are of another model than those in {store.folder}.")
    with Store.open(people.location) as other:
        save_export(other.decisions, Location.parse(store.folder))
    for name, looks in groupby(people.looks, itemgetter(0)):
        origin = f"{people.location}:{name}/"
        vectors = np.vstack([look for _, look in looks])
        Portraits(store.decisions).replace(origin, [(_digest(each), origin, name, each) for each in vectors])


def embed_again(store: Store, embedder: EmbedPortraits, workers: Workers) -> None:
    """After a change of models: the gallery photos that are still where they were."""
    portraits, files = Portraits(store.decisions), {}
    for digest, source in (outdated := portraits.of_other_models()).items():
        location = Location.parse(unprintable(source))
        if (entry := location.stat()) and photo_digest(location.read()) == digest:
            files[digest] = InputFile(
                Location(location.root, "/"), location.path.lstrip("/"), entry.size, entry.modified
            )
    if lost := len(outdated) - len(files):
        _warn(
            [f"{lost:,} of its photos are not where they were, so the new model cannot use them. Give --gallery again"]
        )
    if files:
        ids, vectors, left_out = embedder.embed(list(files.values()), workers, "gallery")
        _warn(left_out)
        by_id = dict(zip(ids, vectors, strict=True))
        portraits.set_embeddings({digest: by_id[file.id] for digest, file in files.items() if file.id in by_id})


def bring_in_corrections(store: Store, folder: GalleryFolder) -> None:
    if not (corrections := Corrections([folder.location], folder.people)).lines:
        return
    corrections.place(lambda: _photos(store))
    numbers, met = {line: number for number, line in enumerate(corrections.lines)}, []
    for places in places_where(store, "is_here AND photo IS NOT NULL"):
        faces = FlatFaces.of(rows := face_rows(store, places))
        for line, at in corrections.matches(faces, rows):
            place = places[faces.photo[at]]
            met.append((line, place.picture, place.face(faces.columns["box"][at].as_py())))
    corrected: dict[int | None, list[Area]] = defaultdict(
        list
    )  # by picture, since the last line for a face counts for its copies too
    with store.decisions.transaction():
        for line, picture, face in sorted(met, key=lambda each: -numbers[each[0]]):
            if not any(face.area.coincides_with(other) for other in corrected[picture]):
                corrected[picture].append(face.area)
                bring_in(store.decisions, face, line.name, CORRECTION)
    corrections.report(sorted(numbers.keys() - {line for line, _, _ in met}, key=numbers.__getitem__))


def _photos(store: Store) -> Iterator[tuple[str, str, str | None]]:
    for places in places_where(store, "is_here AND photo IS NOT NULL"):
        yield from ((place.image_id, place.source, place.digest) for place in places)


def _digest(embedding: np.ndarray) -> str:
    return photo_digest(embedding.tobytes())


def _warn(warnings: list[str]) -> None:
    for warning in warnings[:MOST_PRINTED]:
        print(f"gallery: {warning}", file=sys.stderr)
    if len(warnings) > MOST_PRINTED:
        print(f"gallery: and {len(warnings) - MOST_PRINTED:,} more warnings", file=sys.stderr)
