"""Proof that a job's own `partition` sent each key to one reducer, in whatever processes it ran.

Beside its rows, a map writes a claim for each key: where it sent that key. Claims go by the engine's own hash, so all
those for one key meet at one reducer.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.values import order_key
from facereduce.cluster.shuffle.file import SpillWriter, hash_partitions
from facereduce.cluster.shuffle.sorting import sorted_tables


def claims_section(partition: int, partitions: int) -> int:
    """In a shuffle file, claims come after all the partitions of rows."""
    return partitions + partition


def write_claims(writer: SpillWriter, keys: list[Any], chosen: np.ndarray, partitions: int) -> None:
    claims = pa.table({"key": pa.array(map(order_key, keys), pa.binary()), "partition": chosen.astype(np.int32)})
    claims = claims.group_by(claims.column_names, use_threads=False).aggregate([])
    hashed = hash_partitions(claims["key"].combine_chunks(), partitions)
    writer.add_to_spill(claims, hashed, claims_section(0, partitions))


def check_claims(claims: Iterable[pa.Table], memory: int) -> None:
    last: list[pa.Table] = []
    for table in sorted_tables(claims, memory):
        keys, chosen = pa.concat_tables([*last, table]).columns
        if pc.any(pc.and_(pc.equal(keys[1:], keys[:-1]), pc.not_equal(chosen[1:], chosen[:-1]))).as_py():
            raise FacereduceError(
                "the job's `partition` gave different answers for one key, which would be reduced twice. Python's "
                "hash() differs from process to process: use zlib.crc32(key.encode()), or leave `partition` out."
            )
        last = [table.slice(len(table) - 1)]
