"""The engine's job for new files. It hashes them and reads their tags, and detects only in contents that are new."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from facereduce import Photos
from facereduce.jobs.faces.job import Faces
from facereduce.jobs.library.tags import tags_in
from facereduce.jobs.results.face_rows import row_schema
from facereduce.jobs.results.sidecars import SidecarFacts
from facereduce.models.core.errors import BadPhoto
from facereduce.models.images.decode import Photo
from facereduce.models.pipeline.catalogue import Models
from facereduce.toolkit import InputFile, Output, Rejection, Sidecar

if TYPE_CHECKING:
    from facereduce.models.pipeline import pipeline

SHORT_DIGEST = 16
# A known content has no size and no faces here. `tags` is JSON: those in the sidecars, and then the photo's own.
SCHEMA = row_schema(embeddings=True).append(pa.field("tags", pa.string()))


class EveryPath(Photos):
    """A link is one more place of its photo. The library gives the ids, since it knows all that may clash."""

    keeps_keys = True

    def choose(self, files: list[InputFile]) -> list[InputFile]:
        return files


class ScanNewFiles(Faces):
    scan_columns = *Faces.scan_columns, "tags"  # type: ignore[assignment]

    def __init__(self, models: Models, known: str, **options: Any) -> None:
        """`known` has the first `SHORT_DIGEST` characters of each digest whose faces the library has."""
        super().__init__(keep_embeddings=True, photos=EveryPath(), **options)
        self.models, self._known = models, np.sort(_as_numbers(known))
        self.output_settings = Output(private=True, schema=SCHEMA)

    def continue_from(self, about: dict[str, Any]) -> None:
        pass

    def setup(self) -> None:
        """A worker that meets only known contents loads no model."""

    def find_faces(self, batch: pa.Table, search: "pipeline.Search") -> "pipeline.Faces":
        if not hasattr(self, "_pipeline"):
            super().setup()
        return super().find_faces(batch, search)

    def with_sidecars(self, data: bytes, sidecars: list[Sidecar]) -> tuple[bytes, str]:
        content, facts = super().with_sidecars(data, sidecars)
        packets, tags = [each.data for each in sidecars if each.name.lower().endswith(".xmp")], []
        with suppress(BadPhoto):  # which the scan will say
            if packets:
                (photo := Photo(content)).read_tags()
                tags = [tag for packet in packets for tag in tags_in(packet, photo)]
        return content, json.dumps([facts, tags])

    def scan_batch(self, batch: pa.Table) -> pa.Table:
        digests = _as_numbers("".join(digest[:SHORT_DIGEST] for digest in batch["key"].to_pylist()))
        is_known = np.searchsorted(self._known, digests, "left") != np.searchsorted(self._known, digests, "right")
        new = batch.filter(~is_known)
        found = super().scan_batch(new) if len(new) else SCHEMA.empty_table()
        known = pa.Table.from_pylist([{"digest": each} for each in batch["key"].filter(is_known).to_pylist()], SCHEMA)
        rows = pa.concat_tables(each.select(["digest", "width", "height", "faces"]) for each in (found, known))
        contents = dict(zip(batch["key"].to_pylist(), batch["value"], strict=True))
        facts = [_date_and_tags(contents[digest].as_py()) for digest in rows["digest"].to_pylist()]
        for place, name in enumerate(["taken", "tags"]):
            rows = rows.append_column(name, pa.array([each[place] for each in facts], pa.string()))
        return rows

    def map_batch(self, batch: pa.Table) -> pa.Table:
        taken, tags = batch["taken"].to_pylist(), batch["tags"].to_pylist()
        for row, note in enumerate(batch["sidecars"].to_pylist()):
            if note:
                facts, beside = json.loads(note)
                taken[row], tags[row] = (
                    SidecarFacts.of(facts).taken(taken[row]),
                    json.dumps(beside + json.loads(tags[row])),
                )
        own = {"image_id": batch["key"], "error": pa.nulls(len(batch)), "taken": taken, "tags": tags}
        return pa.table([own[name] if name in own else batch[name] for name in SCHEMA.names], schema=SCHEMA)

    def rejected_rows(self, rejections: list[Rejection]) -> pa.Table:
        return pa.Table.from_pylist(super().rejected_rows(rejections).to_pylist(), SCHEMA)

    def fingerprint_fields(self) -> dict[str, Any]:
        return {}  # its output is named after all that it depends on


def _as_numbers(short_digests: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(short_digests), np.uint64)


def _date_and_tags(content: bytes) -> tuple[str | None, str]:
    with suppress(BadPhoto):
        packet = (photo := Photo(content)).read_tags().xmp
        return photo.taken, json.dumps(tags_in(packet, photo) if packet else [])
    return None, "[]"
