"""The last step: groups, and the photo to keep of each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import Job
from facereduce.jobs.duplicates import keeping
from facereduce.jobs.duplicates.link import components
from facereduce.jobs.duplicates.sign import NUMBERS, SIGNED, TEXTS
from facereduce.toolkit import Output

_VERDICT = {"image_id": pa.string(), "group": pa.string(), "keep": pa.bool_()}
SCHEMA = pa.schema(_VERDICT | TEXTS | NUMBERS | {"reason": pa.string(), "digest": pa.string()})


class PickCopies(Job):
    """One reducer holds a short row for each photo."""

    num_partitions = 1
    output_settings = Output(schema=SCHEMA)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        schema = SIGNED.remove(len(SIGNED) - 1).append(pa.field("copy", pa.string()))
        columns = {
            f.name: batch[f.name] if f.name in batch.column_names else pa.nulls(len(batch), f.type) for f in schema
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
        for members in filter(len, np.split(grouped, np.flatnonzero(np.diff(best[grouped])) + 1)):
            kept, why = keeping.choose(photos.take(members).to_pylist())
            best[members] = members[kept]
            for member, reason in zip(members.tolist(), why, strict=True):
                reasons[member] = reason
        keep = best == np.arange(len(photos))
        self.increment("copies", int(np.sum(~keep)))
        verdict = {"group": digests.take(best), "keep": keep, "reason": reasons}
        return pa.table([verdict[name] if name in verdict else photos[name] for name in SCHEMA.names], schema=SCHEMA)
