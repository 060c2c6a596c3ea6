"""The face row, which `faces` writes and the jobs after it read."""

import io
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from facereduce import FacereduceError, Records
from facereduce.jobs.results.forgotten import Forgotten
from facereduce.jobs.results.spots import Spot, Spots
from facereduce.models.detectors.mtcnn import Mtcnn
from facereduce.models.people.gallery import Gallery, Nearest
from facereduce.models.people.packing import pack
from facereduce.toolkit import ExtendedJob, InputFile, Kind, Location, Piece, Tally, about_file, key_starts, sniff

_FACE = {
    "box": pa.list_(pa.float64()),
    "score": pa.float64(),
    "landmarks": pa.list_(pa.list_(pa.float64())),
    "name": pa.string(),
    "similarity": pa.float64(),
}
_EMBEDDING = {"embedding": pa.list_(pa.float32())}
_RECOGNISABLE = {"recognisable": pa.bool_()}  # beside each embedding, from format 2 on
_CONFIRMED = {"confirmed": pa.bool_()}  # in a library
_DATED = {"taken": pa.string(), "digest": pa.string()}  # of each photo, from format 2 on


def row_schema(embeddings: bool, recognisable: bool = True, dated: bool = True, confirmed: bool = False) -> pa.Schema:
    optional = (_EMBEDDING, embeddings), (_RECOGNISABLE, embeddings and recognisable), (_CONFIRMED, confirmed)
    face = pa.struct(_FACE | {name: kind for fields, is_there in optional if is_there for name, kind in fields.items()})
    columns = {"image_id": pa.string(), "source": pa.string(), "width": pa.int32(), "height": pa.int32()}
    return pa.schema(columns | {"error": pa.string(), "faces": pa.list_(face)} | (_DATED if dated else {}))


def nested(array: np.ndarray) -> pa.Array:
    """[N, a, b] as N lists of a lists of b numbers."""
    result = pa.array(array.ravel())
    for size in reversed(array.shape[1:]):
        result = pa.ListArray.from_arrays(np.arange(0, len(result) + 1, size, dtype=np.int32), result)
    return result


def matrix(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """N lists of one length as [N, length]."""
    return pc.list_flatten(lists).to_numpy().reshape(len(lists), -1 if len(lists) else 0)


def digests_of(rows: pa.Table) -> list[str | None]:
    """Rows of format 1 have none."""
    return rows["digest"].to_pylist() if "digest" in rows.column_names else [None] * len(rows)


def first_of_each_key(table: pa.Table, count: int) -> pa.Table:
    """Of a table that is sorted by its first column."""
    starts = key_starts(table)
    return table.filter(np.arange(len(table)) - np.repeat(starts, np.diff(starts, append=len(table))) < count)


class FlatFaces:
    """The faces of some rows as flat columns."""

    def __init__(self, photo: np.ndarray, columns: dict[str, pa.Array]) -> None:
        self.photo, self.columns = photo, columns  # `photo` is each face's row

    @classmethod
    def of(cls, rows: pa.Table) -> "FlatFaces":
        lists = rows["faces"].combine_chunks()
        faces = lists.flatten()
        photo = np.repeat(np.arange(len(rows)), lists.value_lengths().fill_null(0).to_numpy())
        return cls(photo, {field.name: faces.field(field.name) for field in faces.type})

    @property
    def boxes(self) -> np.ndarray:
        return matrix(self.columns["box"]).reshape(-1, 4)

    @property
    def landmarks(self) -> np.ndarray:
        """[faces, 5, 2], with zeros for a face that has none, as when only a tag shows it."""
        points, column = np.zeros((len(self.photo), 5, 2)), self.columns["landmarks"]
        points[column.is_valid().to_numpy(False)] = (
            pc.list_flatten(pc.list_flatten(column)).to_numpy().reshape(-1, 5, 2)
        )
        return points

    @property
    def widths(self) -> np.ndarray:
        return self.boxes[:, 2] - self.boxes[:, 0]

    @property
    def places(self) -> np.ndarray:
        """Each face's place in its row's list."""
        return np.arange(len(self.photo)) - np.searchsorted(self.photo, self.photo)

    @property
    def recognisable(self) -> np.ndarray:
        if "recognisable" in self.columns:
            return self.columns["recognisable"].to_numpy(zero_copy_only=False)
        # Format 1 has only MTCNN's boxes and scores to go by.
        return (self.widths >= 24) & (self.columns["score"].to_numpy() >= Mtcnn.likely_score) & self.has_embedding

    @property
    def has_embedding(self) -> np.ndarray:
        """A face that was forgotten has none."""
        return self.columns["embedding"].is_valid().to_numpy(zero_copy_only=False)

    @property
    def embeddings(self) -> np.ndarray:
        """[faces, length], with zeros for a face that has none."""
        present = matrix(self.columns["embedding"].drop_null())
        if len(present) == len(self.photo):
            return present
        vectors = np.zeros((len(self.photo), present.shape[1]), np.float32)
        vectors[self.has_embedding] = present
        return vectors

    def packed(self, chosen: np.ndarray) -> np.ndarray:
        return pack(self.embeddings[chosen], self.landmarks[chosen])

    def cosines_with(self, vector: np.ndarray) -> np.ndarray:
        """Minus infinity for a face that has no embedding."""
        if not self.has_embedding.any():
            return np.full(len(self.photo), -np.inf, np.float32)
        return np.where(self.has_embedding, self.embeddings @ vector, -np.inf)

    def at(self, spots: Spots, rows: pa.Table) -> Iterator[tuple[Spot, int]]:
        """Each spot that means one of these faces, with that face. `rows` begin with the id."""
        if not spots.all:
            return
        boxes, starts = self.boxes.tolist(), np.searchsorted(self.photo, np.arange(len(rows) + 1)).tolist()
        for image_id, digest, (start, stop) in zip(
            rows[0].to_pylist(), digests_of(rows), pairwise(starts), strict=True
        ):
            yield from ((spot, start + at) for spot, at in spots.in_photo(image_id or "", digest, boxes[start:stop]))

    def forgotten_among(self, forgotten: Forgotten, rows: pa.Table) -> np.ndarray:
        is_gone = np.zeros(len(self.photo), bool)
        if "name" in self.columns:
            is_gone |= forgotten.among_names(self.columns["name"])
        is_gone[[face for _, face in self.at(forgotten.spots, rows)]] = True
        return is_gone

    def forget(self, forgotten: Forgotten, rows: pa.Table) -> None:
        """Such a face keeps its box and its place, so that the others in its photo stay as they are."""
        if forgotten and (is_gone := self.forgotten_among(forgotten, rows)).any():
            self.blank(is_gone, "name", "similarity", "embedding")
            if "recognisable" in self.columns:
                self.columns["recognisable"] = pa.array(self.recognisable & ~is_gone)

    def blank(self, which: np.ndarray, *columns: str) -> None:
        others = pa.array(np.arange(len(which)), mask=which)
        self.columns |= {name: self.columns[name].take(others) for name in columns if name in self.columns}

    def name_from(self, gallery: Gallery, closest: Nearest) -> None:
        names, cosines = gallery.name(closest, self.photo, self.recognisable)
        self.columns |= {"name": pa.array(names, pa.string()), "similarity": pa.array(cosines.astype(float).round(4))}

    def as_column(self, rows: int, schema: pa.Schema) -> pa.Array:
        face = schema.field("faces").type.value_type
        columns = [self.columns.get(field.name, pa.nulls(len(self.photo))).cast(field.type) for field in face]
        offsets = np.searchsorted(self.photo, np.arange(rows + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(columns, fields=list(face)))


class FaceJob(ExtendedJob):
    """It never brings back someone whom its output has forgotten."""

    forgotten = Forgotten()

    def begin_at(self, state: Location) -> None:
        self.forgotten = Forgotten.at(state)

    def faces_of(self, rows: pa.Table) -> FlatFaces:
        (faces := FlatFaces.of(rows)).forget(self.forgotten, rows)
        return faces

    def fingerprint_fields(self) -> dict[str, Any]:
        return self.other_fields("forgotten")


def count_faces(rows: pa.Table) -> dict[str, int]:
    names = FlatFaces.of(rows).columns["name"]
    return {"faces": len(names), "faces_named": len(names) - names.null_count}


class FaceRows(Records):
    """The output of `faces` or `match`: a folder, or a merged Parquet or JSON Lines file."""

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        is_parquet = sniff(piece.file) is Kind.PARQUET
        if not is_parquet and piece.file.content_suffix != ".jsonl":
            raise _not_face_rows(piece.file)
        for table in super().read(piece, tally):
            rows = table if is_parquet else _from_json(table["value"].to_pylist(), piece.file)
            if rows.column_names not in (row_schema(False).names, row_schema(False, dated=False).names):
                raise _not_face_rows(piece.file)
            yield rows


def _from_json(lines: list[str], file: InputFile) -> pa.Table:
    text = "\n".join(lines).encode()
    schema = row_schema(*(b'"%s":' % name in text for name in (b"embedding", b"recognisable", b"taken", b"confirmed")))
    parse = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error")
    try:
        return pyarrow.json.read_json(io.BytesIO(text), pyarrow.json.ReadOptions(False, len(text) + 1), parse)
    except pa.ArrowInvalid:
        raise _not_face_rows(file) from None


def is_face_rows(file: InputFile) -> bool:
    try:
        return next(FaceRows().read_files([file]), None) is not None
    except FacereduceError:
        return False


def about_embeddings(files: list[InputFile]) -> dict[str, Any]:
    """What these results recorded, once it is sure that they all hold embeddings of one model."""
    recorded = [about_file(file) for file in files]
    for file, about in zip(files, recorded, strict=True):
        if not about.get("embeddings"):
            raise FacereduceError(
                f"{file.location} holds no embeddings of a recorded model. Run `faces` with --keep-embeddings."
            )
    if len({about["model"]["sha256"] for about in recorded}) != 1:
        raise FacereduceError("these results hold embeddings of different models, which cannot be compared.")
    shared = {column: all(about.get(column) for about in recorded) for column in ("recognisable", "dated")}
    return upgraded(recorded[-1]) | shared


def upgraded(about: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not record what had only one value then."""
    unsaid = {"detector": {"name": "mtcnn"}, "turned": False, "recognisable": False, "dated": False}
    return unsaid | about | {"model": about.get("model") and {"name": "facenet"} | about["model"]}


def _not_face_rows(file: InputFile) -> FacereduceError:
    return FacereduceError(f"{file.location} is not the output of `faces`, as a folder, .parquet or .jsonl.")
