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
        best = components(len(photos), first, second)[same_bytes]  # so far, only the first of each group
        reasons = [
            "it has no copy" if is_read else "it could not be read" for is_read in photos["error"].is_null().to_pylist()
        ]
        grouped = np.flatnonzero(np.bincount(best)[best] > 1)
        grouped = grouped[best[grouped].argsort(kind="stable")]
        sets = list(filter(len, np.split(grouped, np.flatnonzero(np.diff(best[grouped])) + 1)))
        compared = links.select(list(VERDICT)).take(pc.index_in(digests, links["copy"].combine_chunks()))
        facts = photos.drop_columns(list(VERDICT))
        for name in VERDICT:
            facts = facts.append_column(name, compared[name])
        partners = keeping.raw_pairs(photos["source"].to_pylist(), photos["image_id"].to_pylist()) if sets else {}
        for members in sets:
            rows = [
                row | {"is_paired": at in partners}
                for at, row in zip(members, facts.take(members).to_pylist(), strict=True)
            ]
            for member, (kept, reason) in zip(members.tolist(), keeping.choose(rows), strict=True):
                best[member], reasons[member] = members[kept], reason
        for half, other in partners.items():
            if best[half] != half and best[other] == other:
                best[half], reasons[half] = half, f"it makes a RAW+JPEG pair with {photos['image_id'][other]}"
        keep = best == np.arange(len(photos))
        self.increment("copies", int(np.sum(~keep)))
        verdict = {"group": _group_names(photos, np.flatnonzero(keep)).take(best), "keep": keep, "reason": reasons}
        return pa.table([verdict[name] if name in verdict else photos[name] for name in SCHEMA.names], schema=SCHEMA)


def _group_names(photos: pa.Table, kept: np.ndarray) -> pa.Array:
    """For each photo that is kept, its digest. If several with the same bytes are, each later one has another name."""
    names, taken = photos["digest"].to_pylist(), set()
    for place in kept.tolist():
        if names[place] in taken:
            names[place] = photo_digest(f"{names[place]}{photos['image_id'][place]}".encode())
        taken.add(names[place])
    return pa.array(names, pa.string())
