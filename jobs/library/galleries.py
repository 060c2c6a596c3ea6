"""Bringing a gallery's photos and corrections in among the decisions."""

import sys
from collections.abc import Iterator

import numpy as np

from facereduce import FacereduceError
from facereduce.jobs.faces.gallery import EmbedPortraits, GalleryFolder, person_of
from facereduce.jobs.results.corrections import Corrections
from facereduce.jobs.results.face_rows import FlatFaces
from facereduce.jobs.results.names import tidy_name
from facereduce.jobs.store.as_gallery import LibraryPeople
from facereduce.jobs.store.decisions import Decisions
from facereduce.jobs.store.rows import face_rows, places_where
from facereduce.jobs.store.store import Store
from facereduce.models.people.gallery import Gallery
from facereduce.toolkit import InputFile, Location, Workers, photo_digest, unprintable

MOST_PRINTED = 10


def bring_in_photos(store: Store, folder: GalleryFolder, embedder: EmbedPortraits, workers: Workers) -> None:
    """In place of those that were brought in from that folder before."""
    decisions, forgotten = store.decisions, store.decisions.forgotten_names()
    digests = {file: digest for file, digest in folder.contents.items() if not forgotten.has_name(person_of(file.id))}
    known = dict(decisions.rows("SELECT digest, embedding FROM portraits WHERE model = ?", store.settings.model))
    vectors = {file.id: np.frombuffer(known[digest], np.float32) for file, digest in digests.items() if digest in known}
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
    with decisions.transaction():
        source = f"{folder.location}/"
        _drop_portraits(decisions, "substr(source, 1, ?) = ?", len(source), source)
        for id in np.delete(np.array(ids, object), gallery.misfiled):
            digest = by_id.get(id) or photo_digest(vectors[id].tobytes())  # one in an archive has no file
            _add_portrait(store, digest, source + id, person_of(id), vectors[id])


def bring_in_people(store: Store, people: LibraryPeople) -> None:
    """Those of another library, as if their faces were a gallery's photos."""
    if people.model["sha256"] != store.settings.model:
        raise FacereduceError(f"the faces in {people.location} are of another model than those in {store.folder}.")
    with store.decisions.transaction():
        for name, vectors in people.looks:
            for vector in vectors:
                _add_portrait(store, photo_digest(vector.tobytes()), str(people.location), name, vector)


def embed_again(store: Store, embedder: EmbedPortraits, workers: Workers) -> None:
    """After a change of models: the gallery photos that are still where they were."""
    decisions, model, files, lost = store.decisions, store.settings.model, {}, 0
    for digest, source in decisions.rows("SELECT digest, source FROM portraits WHERE model != ?", model):
        location = Location.parse(unprintable(source))
        if (entry := location.stat()) and photo_digest(location.read()) == digest:
            files[digest] = InputFile(
                Location(location.root, "/"), location.path.lstrip("/"), entry.size, entry.modified
            )
        else:
            lost += 1
    _warn([f"{lost:,} photos have gone since the models changed, and teach nothing. Give --gallery again"] * bool(lost))
    if not files:
        return
    ids, vectors, left_out = embedder.embed(list(files.values()), workers, "gallery")
    _warn(left_out)
    by_id = dict(zip(ids, vectors, strict=True))
    with decisions.transaction():
        for digest, file in files.items():
            embedding = by_id[file.id].tobytes() if file.id in by_id else b""
            query = "UPDATE portraits SET model = ?, embedding = ? WHERE digest = ? RETURNING person"
            _note_people(decisions, decisions.column(query, model, embedding, digest))


def bring_in_corrections(store: Store, folder: GalleryFolder) -> None:
    if not (corrections := Corrections([folder.location], folder.people)).lines:
        return
    corrections.place(lambda: _photos(store))
    met, named = set(), {}
    for places in places_where(store, "is_here AND photo IS NOT NULL"):
        faces = FlatFaces.of(rows := face_rows(store, places))
        for line, face in corrections.matches(faces, rows):
            place, box = places[faces.photo[face]], faces.columns["box"][face].as_py()
            named[place.digest, *box] = place.face(box), line.name
            met.add(line)
    with store.decisions.transaction():
        for face, name in named.values():
            store.decisions.bring_in(face, name)
    corrections.report([line for line in corrections.lines if line not in met])


def _photos(store: Store) -> Iterator[tuple[str, str, str | None]]:
    for places in places_where(store, "is_here AND photo IS NOT NULL"):
        yield from ((place.image_id, place.source, place.digest) for place in places)


def _add_portrait(store: Store, digest: str, source: str, name: str, vector: np.ndarray) -> None:
    if person := store.decisions.person_brought_in_as(tidy_name(name) or "?"):
        _drop_portraits(store.decisions, "digest = ?", digest)
        store.decisions.run(
            "INSERT INTO portraits VALUES (?, ?, ?, ?, ?)",
            digest,
            source,
            person,
            store.settings.model,
            vector.tobytes(),
        )
        _note_people(store.decisions, [person])


def _drop_portraits(decisions: Decisions, condition: str, *parameters: object) -> None:
    _note_people(decisions, decisions.column(f"DELETE FROM portraits WHERE {condition} RETURNING person", *parameters))


def _note_people(decisions: Decisions, people: list[int]) -> None:
    if people:
        now = decisions.successors()
        decisions.note_changes({now.get(person, person) for person in people})


def _warn(warnings: list[str]) -> None:
    more = [f"and {len(warnings) - MOST_PRINTED:,} more warnings"] * (len(warnings) > MOST_PRINTED)
    print("".join(f"gallery: {each}\n" for each in warnings[:MOST_PRINTED] + more), end="", file=sys.stderr)
