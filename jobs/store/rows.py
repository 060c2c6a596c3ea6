"""A library as face rows: one for each photo that is there, whose faces also say whether they are `confirmed`."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from facereduce.jobs.results.face_rows import FlatFaces, nested, row_schema
from facereduce.jobs.results.fetch import Original
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.roots import roots_in
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.verdicts import Face, Kind
from facereduce.models.people.packing import unpack
from facereduce.toolkit import printable

PLACES_AT_ONCE = 4096
PLACES = """places JOIN files ON files.id = file JOIN folders ON folders.id = folder
    LEFT JOIN photos ON photos.id = photo"""


class Place(NamedTuple):
    id: int
    image_id: str
    source: str
    width: int | None
    height: int | None
    error: str | None
    taken: str | None
    digest: str | None
    photo: int | None
    picture: int | None
    file: int
    key: str
    is_loose: bool  # and not in an archive or a shard

    @property
    def path(self) -> str:
        return self.source if self.is_loose else f"{self.source}/{self.key}"

    @property
    def original(self) -> Original:
        return Original(self.source, self.key, self.digest)

    def face(self, box: list[float]) -> Face:
        assert self.digest and self.width and self.height
        return Face(self.digest, self.path, self.width, self.height, *box)


def bases_of(store: Store) -> dict[int, str]:
    """By root, what its files' paths start from."""
    return {id: str(root.base).rstrip("/") for id, root in roots_in(store.decisions).items()}


def places_where(
    store: Store, condition: str, *parameters: object, at_once: int = PLACES_AT_ONCE
) -> Iterator[list[Place]]:
    """In batches. The condition may speak of `places`, `files` and `photos`."""
    bases = bases_of(store)
    found = store.catalogue.execute(
        f"""SELECT root, files.path, places.id, image_id, width, height, error, taken, digest, photo, picture,
            file, key
        FROM {PLACES} WHERE {condition}""",
        parameters,
    )

    def place(root: int, path: bytes, id: int, image_id: str, *rest: Any) -> Place:
        name, key = printable(os.fsdecode(path)), rest[-1]
        return Place._make((id, image_id, f"{bases[root]}/{name}", *rest, key == name))

    while rows := found.fetchmany(at_once):
        yield [place(*row) for row in rows if row[0] in bases]


def places_of(store: Store, *digests: str) -> list[Place]:
    """Those that are there come first."""
    found = places_where(store, f"digest IN {JSON_LIST} ORDER BY NOT is_here", json_list(digests))
    return [place for some in found for place in some]


def all_rows(store: Store, with_embeddings: bool = False) -> Iterator[pa.Table]:
    with store.catalogue.transaction(writes=False):
        vectors = store.catalogue.all_vectors() if with_embeddings else None
        for places in places_where(store, "is_here ORDER BY places.id"):
            yield face_rows(store, places, vectors)


def face_rows(store: Store, places: Sequence[Place], vectors: np.ndarray | None = None) -> pa.Table:
    """With all the library's `vectors`, the faces have embeddings."""
    rows = store.catalogue.rows(
        """SELECT key, faces.id, verdict, person, similarity, score, landmarks, x1, y1, x2, y2
        FROM json_each(?) CROSS JOIN faces ON photo = value WHERE verdict IS NOT ?
        ORDER BY key, (x2 - x1) * (y2 - y1) DESC, faces.id""",
        json_list(place.photo or 0 for place in places),
        Kind.NO_FACE,
    )
    row, ids, verdicts, people, similarities, scores, landmarks, *edges = zip(*rows, strict=True) if rows else [()] * 11
    names = dict(store.decisions.rows(f"SELECT id, name FROM people WHERE id IN {JSON_LIST}", json_list(set(people))))
    points = np.frombuffer(b"".join(each or bytes(40) for each in landmarks), np.float32).reshape(-1, 5, 2)
    columns = {
        "box": nested(np.array(edges, float).T),
        "score": pa.array(scores, pa.float64()),
        "landmarks": nested(points.astype(float).round(2)),
        "name": pa.array(map(names.get, people), pa.string()),
        "similarity": pa.array(similarities, pa.float64()),
        "confirmed": pa.array([verdict == Kind.IS for verdict in verdicts], pa.bool_()),
    }
    faces = FlatFaces(np.array(row, int), columns)
    faces.blank(np.array([each is None for each in landmarks], bool), "landmarks")
    if vectors is not None and len(vectors):
        has_vector = (np.array(ids, int) >= 0) & (np.array(verdicts, object) != Kind.FORGOTTEN)
        columns = faces.columns
        columns["embedding"] = nested(unpack(vectors[np.array(ids, int).clip(0)]))
        columns["recognisable"] = pa.array(has_vector)
        faces.blank(~has_vector, "embedding")
    elif vectors is not None:
        faces.columns["recognisable"] = pa.array(np.zeros(len(ids), bool))
    schema = row_schema(vectors is not None, confirmed=True)
    cells = {name: [getattr(place, name) for place in places] for name in schema.names if name != "faces"}
    return pa.table(cells | {"faces": faces.as_column(len(places), schema)}, schema)
