"""One pass over face rows that keeps only what a page can show."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.jobs.results.corrections import Corrections
from facereduce.jobs.results.face_rows import FlatFaces, first_of_each_key

Row = dict[str, Any]
MOST_FACES = 1200
MOST_PEOPLE = 300
FACES_PER_PERSON = 24
SAMPLE_PHOTOS = 12
MOST_ERRORS = 200
PHOTO_COLUMNS = "image_id", "source", "width", "height", "digest"
CONFIRMED = 2.0  # as a certainty: above any cosine


@dataclass
class Survey:
    totals: Counter[str] = field(default_factory=Counter)
    faces_of: Counter[str] = field(default_factory=Counter)
    least_certain: dict[str, list[Row]] = field(default_factory=dict)  # for the people with the most faces
    samples: list[Row] = field(default_factory=list)
    errors: list[Row] = field(default_factory=list)
    rows_wanted: list[Row] = field(default_factory=list)  # those with the ids that were asked for
    has_similarities: bool = False


def survey(batches: Iterable[pa.Table], corrections: Corrections, wanted_ids: set[str]) -> Survey:
    result, random = Survey(), np.random.default_rng(0)
    named: list[pa.Table] = []
    samples: list[tuple[float, Row]] = []
    unsorted, wanted = 0, pa.array(wanted_ids, pa.string())
    for rows in batches:
        faces = FlatFaces.of(rows)
        rows = _without_embeddings(rows, faces)
        names, counts = faces.columns["name"], np.bincount(faces.photo, minlength=len(rows))
        failed = rows.select(["image_id", "source", "error"]).filter(rows["error"].is_valid())
        result.totals.update(photos=len(rows), faces=len(names), named=len(names) - names.null_count)
        result.totals.update(with_faces=int(np.count_nonzero(counts)), errors=len(failed))
        result.errors += failed.slice(0, MOST_ERRORS - len(result.errors)).to_pylist()
        result.faces_of.update(
            {each["values"]: each["counts"] for each in pc.value_counts(names.drop_null()).to_pylist()}
        )
        result.has_similarities |= faces.columns["similarity"].null_count < len(names)
        result.rows_wanted += rows.filter(pc.is_in(rows["image_id"], wanted)).to_pylist()

        # A random sample of the photos with names, or else of those with faces.
        has_name = np.bincount(faces.photo, names.is_valid().to_numpy(zero_copy_only=False), len(rows)) > 0
        draws = random.random(len(rows)) + has_name + (counts > 0) - 9 * rows["error"].is_valid().to_numpy()
        chosen = [at for at in np.argsort(-draws)[:SAMPLE_PHOTOS] if draws[at] >= 0]
        samples += zip(draws[chosen].tolist(), rows.take(pa.array(chosen, pa.int64())).to_pylist(), strict=True)
        samples = sorted(samples, key=lambda sample: -sample[0])[:SAMPLE_PHOTOS]

        named.append(_named_faces(rows, faces, corrections))
        if (unsorted := unsorted + len(named[-1])) > max(200_000, len(named[0])):
            named, unsorted = [_least_certain(named, FACES_PER_PERSON)], 0

    result.samples = [row for _, row in samples]
    result.least_certain = {name: [] for name, _ in result.faces_of.most_common(MOST_PEOPLE)}
    if result.least_certain:
        shown = _least_certain(named, min(FACES_PER_PERSON, MOST_FACES // len(result.least_certain)))
        for face in shown.filter(pc.is_in(shown["name"], pa.array(result.least_certain))).to_pylist():
            result.least_certain[face["name"]].append(face)
    return result


def _without_embeddings(rows: pa.Table, faces: FlatFaces) -> pa.Table:
    shown = pa.struct((name, faces.columns[name].type) for name in ("box", "name", "similarity"))
    column = faces.as_column(len(rows), pa.schema({"faces": pa.list_(shown)}))
    rows = rows.drop_columns("faces").append_column("faces", column)
    return rows if "digest" in rows.column_names else rows.append_column("digest", pa.nulls(len(rows), pa.string()))


def _named_faces(rows: pa.Table, faces: FlatFaces, corrections: Corrections) -> pa.Table:
    names, certainty = faces.columns["name"], faces.columns["similarity"].fill_null(CONFIRMED).to_numpy().copy()
    for line, face in corrections.matches(faces, rows):
        certainty[face] = CONFIRMED if line.name == names[face].as_py() else certainty[face]
    columns = {"name": names, "certainty": certainty, "box": faces.columns["box"]}
    return pa.table(columns | {name: rows[name].take(faces.photo) for name in PHOTO_COLUMNS}).filter(names.is_valid())


def _least_certain(tables: list[pa.Table], per_person: int) -> pa.Table:
    faces = pa.concat_tables(tables, promote_options="permissive").sort_by(
        [("name", "ascending"), ("certainty", "ascending")]
    )
    return first_of_each_key(faces, per_person)
