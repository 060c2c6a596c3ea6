"""The last step: groups, and the photo to keep of each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import Job
from facereduce.jobs.duplicates import keeping
from facereduce.jobs.duplicates.confirm import VERDICT
from facereduce.jobs.duplicates.link import components
from facereduce.jobs.duplicates.sign import NUMBERS, SIGNED, TEXTS
from facereduce.toolkit import Output, photo_digest

_VERDICT = {"image_id": pa.string(), "group": pa.string(), "keep": pa.bool_()}
SCHEMA = pa.schema(_VERDICT | TEXTS | NUMBERS | {"reason": pa.string(), "digest": pa.string()})


class PickCopies(Job):
    """One reducer holds a short row for each photo."""

    num_partitions = 1
    output_settings = Output(schema=SCHEMA)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        schema = pa.schema([*SIGNED.remove(len(SIGNED) - 1), *pa.schema(VERDICT)])
        columns = {
            f.name: batch[f.name].cast(f.type) if f.name in batch.column_names else pa.nulls(len(batch), f.type)
            for f in schema
        }
        return pa.table({"everyone": np.zeros(len(batch), np.int8)} | columns)

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        links, photos = batch.filter(batch["copy"].is_valid()), batch.filter(batch["copy"].is_null())
        photos = photos.sort_by([("image_id", "ascending"), ("source", "ascending")]).combine_chunks()
        digests = photos["digest"].combine_chunks()
        same_bytes, first, second = (
            pc.index_in(each, digests).to_numpy() for each in (digests, links["digest"], links["copy"])
        )
        pictures = components(len(photos), first, second)[same_bytes]
        facts = photos.drop_columns(list(VERDICT))
        compared = links.take(pc.index_in(digests, links["copy"].combine_chunks()))
        for name in VERDICT:
            facts = facts.append_column(name, compared[name])
        best, reasons = _verdicts(facts, pictures)
        keep = best == np.arange(len(photos))
        self.increment("copies", int(np.sum(~keep)))
        verdict = {"group": _group_names(photos, np.flatnonzero(keep)).take(best), "keep": keep, "reason": reasons}
        return pa.table([verdict[name] if name in verdict else photos[name] for name in SCHEMA.names], schema=SCHEMA)


def _verdicts(photos: pa.Table, pictures: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """For each photo, the place of the one that is kept in its stead, or its own, and the reason."""
    best, are_read = np.arange(len(photos)), photos["error"].is_null().to_pylist()
    reasons = ["it has no copy" if is_read else "it could not be read" for is_read in are_read]
    grouped = np.flatnonzero(np.bincount(pictures)[pictures] > 1)
    if not len(grouped := grouped[pictures[grouped].argsort(kind="stable")]):
        return best, reasons
    partners = keeping.raw_pairs(photos["source"].to_pylist(), photos["image_id"].to_pylist())
    photos = photos.append_column("is_paired", pa.array(np.isin(best, list(partners))))
    for members in np.split(grouped, np.flatnonzero(np.diff(pictures[grouped])) + 1):
        for member, (kept, reason) in zip(members, keeping.choose(photos.take(members).to_pylist()), strict=True):
            best[member], reasons[member] = members[kept], reason
    for half, other in partners.items():
        if best[half] != half and best[other] == other:
            best[half], reasons[half] = half, f"it makes a RAW+JPEG pair with {photos['image_id'][other]}"
    return best, reasons


def _group_names(photos: pa.Table, kept: np.ndarray) -> pa.Array:
    """For each photo that is kept, its digest. If several with the same bytes are, each later one has another name."""
    names, taken = photos["digest"].to_pylist(), set()
    for place in kept.tolist():
        if names[place] in taken:
            names[place] = photo_digest(f"{names[place]}{photos['image_id'][place]}".encode())
        taken.add(names[place])
    return pa.array(names, pa.string())
