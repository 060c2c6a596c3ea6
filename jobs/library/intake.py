"""Taking a scan's rows into the catalogue. Each step can be killed and done again."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from facereduce import Result
from facereduce.jobs.faces.group import LEAST_WIDTH
from facereduce.jobs.library.listing import is_readable
from facereduce.jobs.library.tags import one_for_each_face
from facereduce.jobs.results.face_rows import FlatFaces
from facereduce.jobs.results.names import tidy_name
from facereduce.jobs.store.carrying import bring_in, carry_over
from facereduce.jobs.store.catalogue import Catalogue
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.verdicts import TAG, Face
from facereduce.models.images.regions import Area
from facereduce.toolkit import InputFile, numbered

ROWS_AT_ONCE = 5000  # in a transaction, for which a decision may have to wait


class _Arrival(NamedTuple):
    """A photo at its place."""

    photo: int
    earlier: int | None  # the one that was there
    path: str
    tags: list[Any]


def take_in_faces(store: Store, batches: Iterable[pa.Table]) -> None:
    """Those of contents that the catalogue lacks, wherever they may lie."""
    for rows in _in_even_batches(batches):
        with store.catalogue.changing():
            store.place_on_new(_add_photos(store.catalogue, rows))


def take_in_files(store: Store, files: dict[int, InputFile], result: Result) -> None:
    """`result` is that of `ScanNewFiles` on these files."""
    catalogue, by_source = store.catalogue, {str(file.location): id for id, file in files.items()}
    query = f"SELECT file, key, id, photo FROM places WHERE file IN {JSON_LIST}"
    former = {(file, key): (place, photo) for file, key, place, photo in catalogue.rows(query, json_list(files))}
    failed, uses = set(), Counter[tuple[int, str]]()
    for rows in _in_even_batches(result.batches()):
        with catalogue.changing():
            new, arrivals = _add_photos(catalogue, rows), []
            photos = _photos_by_digest(catalogue, rows)
            for row in rows.drop_columns("faces").to_pylist():
                file = files[id := by_source[row["source"]]]
                uses[id, row["image_id"]] += 1
                key, photo = numbered(row["image_id"], uses[id, row["image_id"]]), photos.get(row["digest"])
                is_loose = key == file.id
                place, earlier = former.pop((id, key), (None, None))
                catalogue.run(
                    "REPLACE INTO places VALUES (?, ?, ?3, ?3, ?, ?, ?)",
                    place,
                    id,
                    key,
                    photo,
                    row["taken"],
                    row["error"],
                )
                if earlier:
                    catalogue.recount_photos([earlier])
                if photo:
                    arrivals.append(
                        _Arrival(photo, earlier, row["source"] + f"/{key}" * (not is_loose), json.loads(row["tags"]))
                    )
                elif is_loose:
                    failed.add(id)
            _bring_decisions_to(store, arrivals)
            store.place_on_new(new)
            catalogue.recount_photos(photos.values())
    with catalogue.changing():
        catalogue.recount_photos(photo for _, photo in former.values() if photo)
        catalogue.run(f"DELETE FROM places WHERE id IN {JSON_LIST}", json_list(place for place, _ in former.values()))
        for id, file in files.items():
            damage = "\n".join(each for each in result.damage if str(file.location) in each) or None
            state = None if id not in failed else "failed" if is_readable(file) else "unreadable"
            catalogue.run("UPDATE files SET state = ?, damage = ? WHERE id = ?", state, damage, id)
        catalogue.set("is_unfinished", True)


def _in_even_batches(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for table in batches:
        waiting.append(table)
        while sum(map(len, waiting)) >= ROWS_AT_ONCE:
            yield (rows := pa.concat_tables(waiting, promote_options="permissive")).slice(0, ROWS_AT_ONCE)
            waiting = [rows.slice(ROWS_AT_ONCE)]
    if sum(map(len, waiting)):
        yield pa.concat_tables(waiting, promote_options="permissive")


def _photos_by_digest(catalogue: Catalogue, rows: pa.Table) -> dict[str, int]:
    return dict(
        catalogue.rows(
            f"SELECT digest, id FROM photos WHERE digest IN {JSON_LIST}", json_list(rows["digest"].to_pylist())
        )
    )


def _add_photos(catalogue: Catalogue, rows: pa.Table) -> list[int]:
    """Only a face that can be recognised keeps its embedding."""
    known, first = _photos_by_digest(catalogue, rows), (catalogue.value("SELECT max(id) FROM photos") or 0) + 1
    scanned = enumerate(zip(rows["digest"].to_pylist(), rows["width"].to_pylist(), strict=True))
    if not (new := {digest: row for row, (digest, width) in scanned if width and digest not in known}):
        return []
    rows = rows.take(list(new.values()))
    photos = zip(
        range(first, first + len(rows)), *rows.select(["digest", "width", "height"]).to_pydict().values(), strict=True
    )
    catalogue.executemany("INSERT INTO photos (id, digest, width, height, picture) VALUES (?1, ?, ?, ?, ?1)", photos)
    faces = FlatFaces.of(rows)
    is_clear, ids = faces.recognisable & faces.has_embedding, np.empty(len(faces.photo), np.int64)
    ids[~is_clear] = catalogue.ids_without_vector(int(np.sum(~is_clear)))
    if is_clear.any():
        ids[is_clear] = catalogue.add_vectors(faces.packed(is_clear))
    landmarks = faces.landmarks.astype(np.float32).reshape(-1, 10)
    columns = (
        ids.tolist(),
        (first + faces.photo).tolist(),
        *faces.boxes.T.tolist(),
        faces.columns["score"].to_pylist(),
        (is_clear & (faces.widths >= LEAST_WIDTH)).tolist(),
    )
    catalogue.executemany(
        "INSERT INTO faces (id, photo, x1, y1, x2, y2, score, may_group, landmarks) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        zip(*columns, map(bytes, landmarks), strict=True),
    )
    catalogue.set("is_unfinished", True)
    return list(range(first, first + len(rows)))


def _bring_decisions_to(store: Store, arrivals: list[_Arrival]) -> None:
    """The verdicts on other contents with the same pixels, and then the names in their tags."""
    decisions = store.decisions
    if not decisions.value("SELECT 1 FROM verdicts LIMIT 1"):
        arrivals = [each for each in arrivals if each.tags]
    photos = json_list(photo for each in arrivals for photo in (each.photo, each.earlier) if photo)
    facts = {
        id: rest
        for id, *rest in store.catalogue.rows(
            f"SELECT id, digest, width, height FROM photos WHERE id IN {JSON_LIST}", photos
        )
    }
    boxes = defaultdict(list)
    for photo, *box in store.catalogue.rows(
        f"SELECT photo, x1, y1, x2, y2 FROM faces WHERE photo IN {JSON_LIST} AND score", photos
    ):
        boxes[photo].append(box)

    def face(photo: int, path: str, box: list[float]) -> Face:
        return Face(facts[photo][0], path, *facts[photo][1:], *box)

    with decisions.transaction():
        for photo, earlier, path, tags in arrivals:
            faces = [face(photo, path, box) for box in boxes[photo]]
            before = [face(earlier, path, box) for box in boxes[earlier]] if earlier else []
            carry_over(decisions, faces, before)
            for name, area in one_for_each_face([(tidy_name(name), Area(*area)) for name, area in tags]):
                if name:
                    bring_in(decisions, face(photo, path, area.box_in(tuple(facts[photo][1:]))), name, TAG)
