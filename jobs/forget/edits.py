"""What forgetting does to each kind of output."""

from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.jobs.export.crops import crop_name
from facereduce.jobs.results.face_rows import FlatFaces, count_faces, matrix
from facereduce.jobs.results.forgotten import Forgotten
from facereduce.jobs.results.names import mentions


class Forgetting:
    """As it stands, it drops the rows that are the person's, in an output with a row for each face."""

    things = "rows"

    def __init__(self, forgotten: Forgotten, names: Collection[str]) -> None:
        self._forgotten, self._names = forgotten, names

    def count(self, rows: pa.Table) -> int:
        return int(self._is_theirs(rows).sum())

    def rows(self, rows: pa.Table) -> pa.Table:
        return rows.filter(~self._is_theirs(rows))

    def about(self, about: dict[str, Any]) -> dict[str, Any]:
        if "warnings" not in (gallery := about.get("gallery") or {}):
            return about
        warnings = [warning for warning in gallery["warnings"] if not mentions(warning, self._names)]
        return about | {"gallery": gallery | {"warnings": warnings}}

    def counters(self, rows: pa.Table) -> dict[str, int]:
        return {}

    def drops_file(self, path: str, note: Any) -> bool:
        return False

    def _is_theirs(self, rows: pa.Table) -> np.ndarray:
        is_theirs = np.zeros(len(rows), bool)
        if "name" in rows.column_names:
            is_theirs |= self._forgotten.among_names(rows["name"].combine_chunks())
        faces = zip(rows["image_id"].to_pylist(), self._boxes(rows).tolist(), strict=True)
        return is_theirs | np.array([self._forgotten.spots.holds_face(*face) for face in faces], bool)

    def _boxes(self, rows: pa.Table) -> np.ndarray:
        return matrix(rows["box"]).reshape(-1, 4)


class InFaceRows(Forgetting):
    things = "faces' names and embeddings"

    def count(self, rows: pa.Table) -> int:
        faces = FlatFaces.of(rows)
        holds = [faces.columns[name].is_valid() for name in faces.columns.keys() & {"name", "similarity", "embedding"}]
        return int((faces.forgotten_among(self._forgotten, rows) & np.any(holds, axis=0)).sum())

    def rows(self, rows: pa.Table) -> pa.Table:
        if not self.count(rows):
            return rows
        faces = FlatFaces.of(rows)
        if rows.column_names[0] == "digest":  # a scan, whose name a correction may have overruled
            faces.blank(self._forgotten.among_names(faces.columns["name"]), "name", "similarity")
        faces.forget(self._forgotten, rows)
        place = rows.schema.get_field_index("faces")
        return rows.set_column(place, rows.field(place), faces.as_column(len(rows), rows.schema).cast(rows[place].type))

    def counters(self, rows: pa.Table) -> dict[str, int]:
        return count_faces(rows)


class InFlatTable(Forgetting):
    things = "faces' names"

    def count(self, rows: pa.Table) -> int:
        return int((self._is_theirs(rows) & pc.or_(rows["name"].is_valid(), rows["similarity"].is_valid())).sum())

    def rows(self, rows: pa.Table) -> pa.Table:
        others = pa.array(np.arange(len(rows)), mask=self._is_theirs(rows))
        for place in map(rows.schema.get_field_index, ("name", "similarity")):
            rows = rows.set_column(place, rows.field(place), rows[place].take(others))
        return rows

    def _boxes(self, rows: pa.Table) -> np.ndarray:
        return np.stack([rows[edge].to_numpy() for edge in ("x1", "y1", "x2", "y2")], axis=1)


class InIndex(Forgetting):
    things = "entries under their name"

    def _is_theirs(self, rows: pa.Table) -> np.ndarray:
        is_name = pc.starts_with(rows["key"], "name\0")
        names = pc.if_else(is_name, pc.utf8_slice_codeunits(rows["key"], len("name\0")), None)
        return self._forgotten.among_names(names.combine_chunks())


class InCrops(Forgetting):
    things = "rows of crops"

    def __init__(self, forgotten: Forgotten, names: Collection[str]) -> None:
        super().__init__(forgotten, names)
        self._counted: set[str] = set()

    def count(self, rows: pa.Table) -> int:
        """It also learns which files are theirs under somebody else's name."""
        theirs = rows.filter(self._is_theirs(rows))
        self._counted.update(map(crop_name, theirs["image_id"].to_pylist(), theirs["face"].to_pylist()))
        return len(theirs)

    def drops_file(self, path: str, note: Any) -> bool:
        folder, _, name = path.partition("/")
        is_by_note = note and self._forgotten.spots.holds_face(
            note["image_id"], note["box"], note["digest"]
        )  # it may have no row
        return bool(self._forgotten.has_name(unquote(folder)) or name in self._counted or is_by_note)


BY_JOB: dict[str, type[Forgetting]] = {
    "Group": Forgetting,
    "ExportFaces": InFlatTable,
    "ExportCrops": InCrops,
    "ExportGroups": InCrops,
    "ExportXmp": Forgetting,
}


def edit_for(job: str, about: dict[str, Any]) -> type[Forgetting] | None:
    """None if it holds no names, embeddings or crops."""
    return InFaceRows if "embeddings" in about else InIndex if about.get("whole_names") else BY_JOB.get(job)
